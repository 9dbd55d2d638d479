//! Which packages an update changes, and what that does to the node's files.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Context, Result, ensure};
use refit_proto::{
    paths::{UNIT_DIR, below_unit_directory, is_within},
    text,
    unit_file::Settings,
};

use super::{distribution::Distribution, network};
use crate::{
    apt::{self, Installed, Request, Setup, Solution},
    disk::{Item, Kind, parent},
    layout::{self, View},
    machine::Machine,
    mailbox::{Pending, Resolved},
    store::{ManagedPackages, Objects, PackageChange, PackageFallback, Record, Store},
    update::Host,
};

#[derive(Default)]
pub struct PackageWork {
    pub changes: Vec<PackageChange>,
    /// What Refit manages afterwards, if that is not what it managed before.
    pub managed: Option<ManagedPackages>,
    /// What the changes put on the disk and take from it, by paths with no links in them.
    pub files: Rc<BTreeMap<String, Item>>,
    /// By path, the package that each of those comes from.
    pub owners: BTreeMap<String, String>,
    /// The size of all new files, and of those in `/boot`.
    pub bytes: u64,
    pub boot_bytes: u64,
    pub builds_initramfs: bool,
    pub notes: Vec<String>,
    /// The packages that the changes were chosen for.
    pub based_on: Option<Installed>,
}

/// Adds the packages of `pending` to the config.
pub async fn fetch<M: Machine>(
    host: &Host<'_, M>,
    old: &Record,
    resolved: &mut Resolved,
    pending: &Pending,
    repair: bool,
) -> Result<PackageWork> {
    let (store, mut work) = (host.store, PackageWork::default());
    let before = store.config(old)?.packages;
    let is_asked = !pending.extensions.is_empty() || pending.realtime_kernel;
    if !is_asked && resolved.config.packages == before && (!repair || before.is_empty()) {
        return Ok(work);
    }
    let Some(machine) = host.machine else {
        work.notes
            .push("packages are changed only on a running node, which tries them first".into());
        resolved.config.packages = before;
        return Ok(work);
    };
    ensure!(
        machine.has_program("apt-get") && machine.has_program("dpkg"),
        "packages, extensions and kernelType need apt, and this node has none; Refit does not run \
         dnf, zypper or rpm-ostree, so install them in the node's image"
    );
    let mut installed = machine.installed_packages().await?;
    let distribution = Distribution {
        os_release: &store.tree.text("/etc/os-release")?.unwrap_or_default(),
        architecture: &installed.architecture,
        kernel_release: &machine.facts()?.kernel_release,
    };
    for name in distribution.packages(pending) {
        let package = resolved.config.packages.entry(name.clone()).or_default();
        ensure!(
            !package.absent,
            "extensions or kernelType need the package {name}, which the config lists as absent; keep one of the two"
        );
    }
    let named = &resolved.config.packages;
    let ask = |installed: &Installed| {
        // What Refit installed and something else has removed is no longer Refit's.
        let mut managed = old.packages.clone();
        managed.retain(|name, it| it.original.is_some() || installed.get(name).is_some());
        (
            Request::new([&before, named], &managed, installed, repair),
            managed,
        )
    };
    let (mut request, mut managed) = ask(&installed);
    // dpkg lists a package that an undo could not remove at the version that failed.
    let is_broken = installed
        .unfinished()
        .iter()
        .any(|it| named.contains_key(*it));
    let mut solution = Solution::default();
    if !request.is_empty() || is_broken {
        drop(machine.lock_packages(true).await?);
        installed = machine.installed_packages().await?;
        let unfinished = text::some_of(installed.unfinished(), 5);
        ensure!(
            unfinished.is_empty(),
            "dpkg has not finished {unfinished}; run `dpkg --configure -a` on the node"
        );
        (request, managed) = ask(&installed);
        let setup = setup(host, old, resolved).await?;
        let solving = machine.solve_packages(store, &request, &installed, &setup);
        solution = solving.await.context("packages")?;
    }
    let displaced = solution.give_back(store.tree, &managed, &old.paths)?;
    work.add(store, solution)?;
    work.managed = Some(apt::managed_after(
        &managed,
        &work.changes,
        named,
        displaced,
    ));
    work.notes = request.notes;
    let is_changed = |name: &String| work.changes.iter().any(|it| it.name == *name);
    let kept = request
        .release
        .iter()
        .filter(|name| before.contains_key(*name) && !is_changed(name));
    let kept = kept.map(|name| format!("the package {name} stays, since another package needs it"));
    let kernels = request.keep.iter().filter(|(name, it)| {
        name.starts_with("linux-image") && !it.absent && !before.contains_key(*name)
    });
    let kernels = kernels.map(|(name, _)| {
        format!("{name} was installed already, so the node's default kernel stays")
    });
    let notes = Vec::from_iter(kept.chain(kernels));
    work.notes.extend(notes);
    work.based_on = Some(installed);
    Ok(work)
}

async fn setup(host: &Host<'_, impl Machine>, old: &Record, resolved: &Resolved) -> Result<Setup> {
    let store = host.store;
    let (config, mut view) = (&resolved.config, View::new(store, &old.paths));
    view.objects = resolved.contents.clone();
    layout::lay_out_within(&mut view, config, old, &apt::DIRECTORIES).await?;
    let (mut files, mut left) = (
        BTreeMap::new(),
        Vec::from(apt::DIRECTORIES.map(str::to_owned)),
    );
    while let Some(path) = left.pop() {
        if view.kind(&view.locate(&path)?)? == Some(Kind::Directory) {
            left.extend(
                view.list(&path)?
                    .iter()
                    .map(|name| format!("{path}/{name}")),
            );
        } else if let Some((bytes, meta)) = view.read(&path)?.zip(view.meta(&view.resolve(&path)?)?)
        {
            // The copy's directories are open to all.
            let is_hidden = view
                .meta(&view.resolve(parent(&path))?)?
                .is_some_and(|it| it.mode & 0o001 == 0);
            files.insert(
                path,
                (bytes.into(), if is_hidden { 0o600 } else { meta.mode }),
            );
        }
    }
    let stored = old
        .packages
        .iter()
        .filter_map(|(name, it)| Some((name.clone(), it.present.clone()?)));
    let paths = config
        .paths
        .keys()
        .chain(config.blocks.keys())
        .chain(old.paths.keys());
    Ok(Setup {
        files,
        network: network::of(host, old, resolved)?,
        stored: stored.collect(),
        managed_paths: paths.cloned().collect(),
    })
}

/// The links with which Debian enables a new unit.
fn enabling_links(store: &Store, path: &str, item: &Item) -> Result<Vec<String>> {
    let name = below_unit_directory(path).filter(|name| !name.contains(['/', '@']));
    let Some((name, digest)) = name.zip(item.contents()) else {
        return Ok(Vec::new());
    };
    let text = String::from_utf8_lossy(&store.read(digest, &Objects::default())?).into_owned();
    let settings = Settings::of([&text]);
    let targets = settings.words("Install", "WantedBy");
    Ok(targets
        .map(|target| format!("{UNIT_DIR}/{target}.wants/{name}"))
        .collect())
}

impl PackageWork {
    /// The way back to the last config that booted. A managed file that dpkg overwrites is written again.
    pub fn back(
        PackageFallback {
            mut changes,
            managed,
            owners,
        }: PackageFallback,
        record: &Record,
    ) -> Self {
        let original =
            |path: &String| Some((path.clone(), record.paths.get(path)?.original.clone()));
        let mut files = BTreeMap::from_iter(owners.keys().filter_map(original));
        let displaced = changes.iter_mut().flat_map(|it| &mut it.displaced[1]);
        for (path, item) in displaced.filter(|(path, _)| !is_within(path, "/etc")) {
            // What was there may have been an earlier config's, and not the node's own.
            let mut packages = record.packages.values();
            if let Some(own) = packages.find_map(|it| it.displaced.get(path)) {
                item.clone_from(own);
            }
            files.insert(path.clone(), item.clone());
        }
        Self {
            files: Rc::new(files),
            changes,
            managed: Some(managed),
            owners,
            ..Self::default()
        }
    }

    fn add(&mut self, store: &Store, solution: Solution) -> Result<()> {
        let (live, mut files) = (View::live(store), BTreeMap::new());
        for (package, contents) in solution.contents {
            self.bytes += contents.bytes;
            self.boot_bytes += contents.boot_bytes;
            self.builds_initramfs |= contents.builds_initramfs;
            for (given, item) in contents.items {
                let path = live.locate(&given)?;
                let exists = store.tree.stat(&path)?.is_some();
                // dpkg leaves a directory as it is, and a config file that was edited.
                let stays = exists && (item.is_directory() || is_within(&path, "/etc"));
                let has_moved = item == Item::Absent && files.contains_key(&path);
                if stays || has_moved || parent(&path) == "/" {
                    continue;
                }
                for link in enabling_links(store, &given, &item)?
                    .into_iter()
                    .filter(|_| !exists)
                {
                    files.insert(live.locate(&link)?, Item::link(&given));
                }
                self.owners.insert(path.clone(), package.clone());
                files.insert(path, item);
            }
        }
        files.extend(
            solution
                .changes
                .iter()
                .flat_map(|it| it.displaced[1].clone()),
        );
        (self.changes, self.files) = (solution.changes, Rc::new(files));
        Ok(())
    }

    /// The node's own file that comes back at a path.
    pub fn given_back(&self, path: &str) -> Option<&Item> {
        self.changes.iter().find_map(|it| it.displaced[1].get(path))
    }

    /// The change of the package that brings the file.
    pub fn change_of(&self, path: &str) -> Option<&PackageChange> {
        let name = self.owners.get(path)?;
        self.changes.iter().find(|change| change.name == *name)
    }
}
