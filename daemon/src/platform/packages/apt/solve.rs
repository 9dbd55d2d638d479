//! From a request to the packages in the store, for the update and for its undo.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use refit_proto::text;

use super::{
    contents, dpkg, repack,
    simulation::{self, Step, steps},
    workspace::Workspace,
};
use crate::{
    platform::packages::{Contents, Installed, Request, Setup, Solution},
    store::{PackageChange, PackageFile, Store},
    sys::progress,
};

/// By name and version.
type Archives = BTreeMap<(String, String), PathBuf>;

struct Solver<'a> {
    store: &'a Store<'a>,
    request: &'a Request,
    installed: &'a Installed,
    setup: &'a Setup,
    apt: Workspace,
}

pub async fn solve(
    store: &Store<'_>,
    request: &Request,
    installed: &Installed,
    setup: &Setup,
) -> Result<Solution> {
    let apt = Workspace::create(setup)?;
    let mut solver = Solver {
        store,
        request,
        installed,
        setup,
        apt,
    };
    solver.read_repositories().await?;
    let steps = solver.download().await?;
    solver.download_present_versions(&steps).await?;
    let (archives, mut solution) = (solver.archives().await?, Solution::default());
    for step in steps {
        progress::check()?;
        progress::say(format!("storing the package {}", step.name));
        let change = solver.change(step, &archives).await?;
        let id = installed.get(&change.name).map(|status| &*status.id);
        let contents = contents::read(
            store,
            &solver.apt,
            id,
            change.after.as_ref(),
            &setup.managed_paths,
        );
        solution
            .contents
            .insert(change.name.clone(), contents.await?);
        solution.changes.push(change);
    }
    let occupied = solution.contents.values().flat_map(Contents::foreign_paths);
    let sizes = occupied.filter_map(|path| Some(fs::symlink_metadata(path).ok()?.len()));
    solver.apt.check_space_in(&store.directory, sizes.sum())?;
    solution.store_displaced(store)?;
    Ok(solution)
}

impl Solver<'_> {
    /// Removing a package, or restoring a stored version, works with no repository.
    async fn read_repositories(&mut self) -> Result<()> {
        let Request {
            change, restore, ..
        } = self.request;
        if change.is_empty()
            && restore
                .keys()
                .all(|name| self.installed.get(name).is_some())
        {
            return Ok(());
        }
        progress::say("reading apt's repositories");
        match self.apt.update().await {
            Err(error) if change.values().all(|package| package.absent) => {
                tracing::warn!("{error:#}")
            }
            updated => updated?,
        }
        Ok(())
    }

    /// Only the packages to be released count as automatic here, so apt removes no other.
    async fn download(&self) -> Result<Vec<Step>> {
        let (request, apt) = (self.request, &self.apt);
        if !request.release.is_empty() {
            apt.run(
                "apt-mark",
                &["auto"],
                &request.release.iter().cloned().collect::<Vec<_>>(),
            )
            .await?;
        }
        let mut words = simulation::arguments(request);
        for deb in request.restore.values() {
            words.push(apt.copy_from(self.store, deb)?);
        }
        let simulating = apt.run(
            "apt-get",
            &["install", "--autoremove", "--simulate"],
            &words,
        );
        let absent = request.change.iter().filter(|(_, package)| package.absent);
        let absent: Vec<_> = absent.map(|(name, _)| name).collect();
        let steps = steps(&match simulating.await {
            Err(error) if !absent.is_empty() => Err(error.context(format!(
                "check that nothing needs {}, which the config removes",
                text::some_of(absent, 5)
            ))),
            printed => printed,
        }?);
        simulation::check(request, &steps, self.installed)?;
        let new = steps.iter().filter(|step| step.version.is_some());
        progress::say(format!(
            "downloading the packages {}",
            text::some_of(new.map(|step| &step.name), 5)
        ));
        apt.download(&["install", "--autoremove"], &words).await?;
        Ok(steps)
    }

    fn stored(&self, name: &str, version: &str) -> Result<Option<PackageFile>> {
        let known = self
            .request
            .restore
            .get(name)
            .into_iter()
            .chain(self.setup.stored.get(name));
        for deb in known.filter(|deb| deb.version == version) {
            if self.store.has_intact(&deb.file)? {
                return Ok(Some(deb.clone()));
            }
        }
        Ok(None)
    }

    /// apt skips a version that no repository has any more. Such a version is repacked from the disk.
    async fn download_present_versions(&self, steps: &[Step]) -> Result<()> {
        let mut words = Vec::new();
        for Step { name, .. } in steps {
            if let Some(version) = self.installed.version(name)
                && self.stored(name, version)?.is_none()
            {
                words.push(format!("{name}={version}"));
            }
        }
        if !words.is_empty() {
            progress::say("downloading the present packages, for an undo");
            if let Err(error) = self.apt.download(&["install", "--reinstall"], &words).await {
                tracing::warn!("{error:#}");
            }
        }
        Ok(())
    }

    async fn archives(&self) -> Result<Archives> {
        let mut archives = Archives::new();
        for entry in fs::read_dir(self.apt.path("archives"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                let format = "--showformat=${Package} ${Architecture} ${Version}";
                let printed =
                    dpkg::query("dpkg-deb", &["--show", format, &path.to_string_lossy()]).await?;
                if let [name, arch, version] = printed.split(' ').collect::<Vec<_>>()[..] {
                    let name = self.installed.name_of(name, arch);
                    archives.insert((name, version.to_owned()), path);
                }
            }
        }
        Ok(archives)
    }

    fn receive(&self, path: &Path, version: &str) -> Result<PackageFile> {
        let bytes = fs::metadata(path)?.len();
        self.apt.check_space_in(&self.store.directory, bytes)?;
        let received = self.store.receive(File::open(path)?);
        let file = received
            .with_context(|| format!("cannot store a package in {}", self.store.directory))?;
        fs::remove_file(path)?;
        let version = version.to_owned();
        Ok(PackageFile { version, file })
    }

    fn find(&self, name: &str, version: &str, archives: &Archives) -> Result<Option<PackageFile>> {
        match archives.get(&(name.to_owned(), version.to_owned())) {
            Some(path) => self.receive(path, version).map(Some),
            None => self.stored(name, version),
        }
    }

    async fn change(&self, step: Step, archives: &Archives) -> Result<PackageChange> {
        let Step {
            name,
            version,
            then_configure,
        } = step;
        let present = self.installed.get(&name);
        let mut before = None;
        if let Some(status) = present {
            before = self.find(&name, &status.version, archives)?;
            if before.is_none() {
                let path = self.apt.path("repacked.deb");
                let packed = repack::repack(&self.apt, &status.id, &path).await;
                packed.with_context(|| format!("cannot keep the package {name} for an undo"))?;
                before = Some(self.receive(&path, &status.version)?);
            }
        }
        let after = version.map(|version| {
            let deb = self.find(&name, &version, archives)?;
            deb.with_context(|| format!("apt has not downloaded {name} {version}; serve its repository over http or https"))
        });
        let is_named =
            self.request.change.contains_key(&name) || self.request.restore.contains_key(&name);
        let known = self.installed.packages.get(&name);
        Ok(PackageChange {
            before,
            after: after.transpose()?,
            is_new: known.is_none(),
            is_held: known.is_some_and(|status| status.is_held),
            is_automatic: present.map_or(!is_named, |status| status.is_automatic),
            then_configure,
            displaced: Default::default(),
            name,
        })
    }
}
