//! From a config's packages to the changes that apt chooses for them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use refit_proto::text;

use super::{PackageWork, Terms, distribution::Distribution, dropped_packages::Entries, network};
use crate::{
    apt::{self, Installed, Request, Setup, Solution},
    disk::{Kind, parent},
    layout::{self, View},
    machine::Machine,
    mailbox::{Pending, Resolved},
    store::{Deb, Journal, Package, PackageChange, Record},
    update::Host,
    way_back::Leaving,
};

/// Adds the packages of `pending` to the config.
pub async fn fetch<M: Machine>(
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
            work.set_marks(marked, &before, &machine.installed_packages().await?);
        }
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
    let unrestored = journal.unrestored.iter().flat_map(|left| &left.changes);
    let ask = async |installed: &Installed| {
        // What Refit installed and something else has removed is no longer Refit's.
        let mut managed = old.packages.clone();
        managed.retain(|name, it| {
            it.original.is_some() || installed.get(name).is_some() || named.contains_key(name)
        });
        let mut request = Request::for_entries([&before, named], installed, repair);
        let entries = Entries {
            store,
            machine,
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
        (request, managed, notes) = ask(&installed).await?;
        let mut setup = setup(host, old, resolved).await?;
        work.is_going_back = request.only_restores();
        if work.is_going_back {
            setup.network.floors = Default::default();
        }
        let solving = machine.solve_packages(store, &request, &installed, &setup);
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
    let mut managed = apt::managed_after(
        &managed,
        &work.changes,
        [&before, named],
        &undone,
        displaced,
    );
    managed.retain(|name, _| !request.let_go.contains(name));
    work.set_marks(marked, named, &installed);
    (work.managed, work.notes) = (Some(managed), notes);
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

fn is_in_place(change: &PackageChange, installed: &Installed) -> bool {
    installed.version(&change.name) == Deb::version_of(change.after.as_ref())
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
        .is_none_or(|entry| entry.allows(Deb::version_of(change.before.as_ref())))
    {
        match &change.before {
            Some(deb) => drop(request.restore.insert(name, deb.clone())),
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
