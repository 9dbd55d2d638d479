//! From a config's packages to the changes that the package manager chooses for them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use refit_proto::config::Package;

use super::{
    PackageWork, Terms, dropped_packages::Entries, managed_packages::managed_after, network,
};
use crate::{
    disk::{Kind, parent},
    layout,
    machine::Machine,
    mailbox::{Pending, Resolved},
    platform::packages::{
        self, Installed, PackageManager, REPOSITORY_DIRECTORIES, Repositories, Request, Setup,
        Solution, kernel_named,
    },
    store::{Journal, PackageChange, PackageFile, Record},
    update::Host,
    view::View,
    way_back::Leaving,
};

/// Adds the packages of `pending` to the config.
pub async fn fetch<M: Repositories>(
    host: &Host<'_, M>,
    journal: &Journal,
    old: &Record,
    resolved: &mut Resolved,
    pending: &Pending,
    terms: Terms<'_>,
) -> Result<PackageWork> {
    let (store, mut work) = (host.store, PackageWork::default());
    let before = store.config(old)?.packages;
    let is_asked = !pending.extensions.is_empty() || pending.realtime_kernel;
    let repair = terms.repairs_packages && (!before.is_empty() || journal.unrestored.is_some());
    let marked = &old.marked_manual.clone().unwrap_or_default();
    if !is_asked && resolved.config.packages == before && !repair {
        if let Some(machine) = host
            .machine
            .filter(|_| old.marked_manual.is_none() && !before.is_empty())
        {
            work.set_marks(marked, &before, &packages::installed(store, machine).await?);
        }
        return Ok(work);
    }
    let Some(machine) = host.machine else {
        work.notes
            .push("packages are changed only on a running node, which tries them first".into());
        resolved.config.packages = before;
        return Ok(work);
    };
    let manager = &packages::manager(store, machine)?;
    manager.check_programs()?;
    let mut installed = manager.installed().await?;
    for name in
        manager.extension_packages(&pending.extensions, pending.realtime_kernel, &installed)?
    {
        let package = resolved.config.packages.entry(name.clone()).or_default();
        ensure!(
            !package.absent,
            "extensions or kernelType need the package {name}, which the config lists as absent; keep one of the two"
        );
    }
    let named = &resolved.config.packages;
    let unrestored = journal.unrestored.iter().flat_map(|left| &left.changes);
    let ask = async |installed: &Installed| {
        // What Refit installed and something else has removed is no longer Refit's.
        let mut managed = old.packages.clone();
        managed.retain(|name, package| {
            package.original.is_some() || installed.get(name).is_some() || named.contains_key(name)
        });
        let mut request = Request::for_entries([&before, named], installed, repair);
        let entries = Entries {
            manager,
            old: &before,
            new: named,
            managed: &managed,
            marked_manual: marked,
            withdrawn: terms.withdrawn,
            installed,
        };
        let notes = entries.complete(&mut request).await?;
        if repair {
            let left = unrestored
                .clone()
                .filter(|change| is_in_place(change, installed));
            left.for_each(|change| ask_to_take_back(change, named, &mut request));
        }
        anyhow::Ok((request, managed, notes))
    };
    let (mut request, mut managed, mut notes) = ask(&installed).await?;
    // A package that an undo could not remove is listed at the version that failed.
    let is_broken = installed
        .unfinished()
        .iter()
        .any(|name| named.contains_key(*name));
    let mut solution = Solution::default();
    if !request.is_empty() || is_broken {
        installed = manager.installed_at_rest().await?;
        (request, managed, notes) = ask(&installed).await?;
        let mut setup = setup(host, old, resolved).await?;
        work.is_going_back = request.only_restores();
        if work.is_going_back {
            setup.network.floors = Default::default();
        }
        let solving = machine.solve(store, &request, &installed, &setup);
        solution = solving.await.context("packages")?;
    }
    let displaced = solution.give_back(store.tree, &managed, &old.paths)?;
    work.add(store, solution)?;
    // A version that failed its trial and could not be taken back does not pass just by being installed.
    let is_asked_again = |change: &PackageChange| {
        request
            .keep
            .get(&change.name)
            .is_some_and(|entry| before.get(&change.name) != Some(entry))
    };
    let mut in_place: Vec<_> = unrestored
        .filter(|change| is_in_place(change, &installed))
        .cloned()
        .collect();
    in_place.retain(|left| work.changes.iter().all(|change| change.name != left.name));
    work.retries_unrestored = in_place.iter().any(is_asked_again);
    work.changes
        .extend(in_place.into_iter().filter(|_| work.retries_unrestored));

    let is_undone =
        |name: &&String| Leaving::of(name, &terms.withdrawn.packages) == Leaving::Undone;
    let with_undone = |name: &&String| {
        managed
            .get(*name)
            .is_some_and(|package| package.changed_with.iter().any(|name| is_undone(&name)))
    };
    let undone = named
        .keys()
        .filter(is_undone)
        .chain(request.restore.keys().filter(with_undone))
        .cloned()
        .collect();
    let mut managed = managed_after(
        &managed,
        &work.changes,
        [&before, named],
        &undone,
        displaced,
    );
    managed.retain(|name, _| !request.let_go.contains(name));
    work.set_marks(marked, named, &installed);
    (work.managed, work.notes) = (Some(managed), notes);
    let is_changed = |name: &String| work.changes.iter().any(|change| change.name == *name);
    let kept = request
        .release
        .iter()
        .filter(|name| before.contains_key(*name) && !is_changed(name));
    let kept = kept.map(|name| format!("the package {name} stays, since another package needs it"));
    let kernels = request.keep.iter().filter(|(name, package)| {
        kernel_named(name).is_some() && !package.absent && !before.contains_key(*name)
    });
    let kernels = kernels.map(|(name, _)| {
        format!("{name} was installed already, so the node's default kernel stays")
    });
    let notes: Vec<_> = kept.chain(kernels).collect();
    work.notes.extend(notes);
    work.based_on = Some(installed);
    Ok(work)
}

fn is_in_place(change: &PackageChange, installed: &Installed) -> bool {
    installed.version(&change.name) == PackageFile::version_of(change.after.as_ref())
}

/// Asks for what an undo could not restore, unless the config now asks for something else.
fn ask_to_take_back(
    change: &PackageChange,
    named: &BTreeMap<String, Package>,
    request: &mut Request,
) {
    let name = change.name.clone();
    if named
        .get(&name)
        .is_none_or(|entry| entry.allows(PackageFile::version_of(change.before.as_ref())))
    {
        match &change.before {
            Some(file) => drop(request.restore.insert(name, file.clone())),
            None => drop(request.change.insert(
                name,
                Package {
                    absent: true,
                    ..Package::default()
                },
            )),
        }
    }
}

pub(super) async fn setup(
    host: &Host<'_, impl Machine>,
    old: &Record,
    resolved: &Resolved,
) -> Result<Setup> {
    let store = host.store;
    let (config, mut view) = (&resolved.config, View::new(store, &old.paths));
    view.objects = resolved.contents.clone();
    layout::lay_out_within(&mut view, config, old, &REPOSITORY_DIRECTORIES).await?;
    let (mut files, mut left) = (
        BTreeMap::new(),
        Vec::from(REPOSITORY_DIRECTORIES.map(str::to_owned)),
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
                .is_some_and(|meta| meta.mode & 0o001 == 0);
            files.insert(
                path,
                (bytes.into(), if is_hidden { 0o600 } else { meta.mode }),
            );
        }
    }
    let stored = old
        .packages
        .iter()
        .filter_map(|(name, package)| Some((name.clone(), package.present.clone()?)));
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
