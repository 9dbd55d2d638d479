//! Packages. dpkg installs them from the store, so neither way needs a network.
//! Their own scripts start, restart and stop their services.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use refit_proto::text;

use super::{Checks, Direction, Kind, Writer};
use crate::{
    apt::{Installed, State},
    disk::{self, OnError},
    layout::View,
    machine::Machine,
    store::{Deb, Kubelet, PackageChange, Store, operations::Packages},
    sys::progress,
    way_back::packages::{self as rules, Removal},
};

/// Where packages and their scripts write, as far as that is ever a file system of its own.
pub(super) const DIRECTORIES: [&str; 8] = [
    "/boot",
    "/etc",
    "/opt/cni/bin",
    "/tmp",
    "/usr/local",
    "/var/cache",
    "/var/lib/dpkg",
    "/var/log",
];

/// apt has checked the whole change, and dpkg sees one step of it at a time.
const FORCE: &str =
    "--force-confold,confdef,depends,depends-version,breaks,conflicts,hold,remove-reinstreq";

/// One run of dpkg.
#[derive(Debug, PartialEq, Eq)]
struct Call {
    verb: &'static str,
    words: Vec<String>,
}

fn target(change: &PackageChange, direction: Direction) -> Option<&Deb> {
    direction.pick(&change.before, &change.after).as_ref()
}

/// What is left to do, however far an earlier attempt got.
fn calls(
    changes: &[PackageChange],
    direction: Direction,
    installed: &Installed,
    file: impl Fn(&Deb) -> String,
) -> Vec<Call> {
    let mut changes = Vec::from_iter(changes);
    if direction == Direction::Undo {
        changes.reverse();
    }
    let mut calls = Vec::<Call>::new();
    let mut add = |verb, word| match calls.last_mut().filter(|last| last.verb == verb) {
        Some(last) => last.words.push(word),
        None => calls.push(Call {
            verb,
            words: vec![word],
        }),
    };
    let mut unpacked = Vec::new();
    for change in changes {
        match (
            target(change, direction),
            installed.packages.get(&change.name),
        ) {
            (Some(deb), Some(now))
                if now.version == deb.version
                    && matches!(now.state, State::Installed | State::Triggered) => {}
            (Some(deb), _) => {
                add("--unpack", file(deb));
                unpacked.push(&change.name);
            }

            (None, Some(now)) if now.state != State::Removed => add("--remove", now.id.clone()),
            (None, _) => {}
        }
        for name in change
            .then_configure
            .iter()
            .filter(|it| direction == Direction::Apply && unpacked.contains(it))
        {
            let native = installed.packages.get(name).map(|it| it.id.clone());
            add("--configure", native.unwrap_or(name.clone()));
        }
    }
    calls
}

/// The removed packages that an undo has yet to rid of their config files, by dpkg's names.
fn with_config_files_left<'a>(
    changes: &[PackageChange],
    direction: Direction,
    installed: &'a Installed,
) -> Vec<&'a str> {
    let is_due = |change: &&PackageChange| {
        direction == Direction::Undo && rules::after_trial(change) == Removal::WithConfigFiles
    };
    let known = changes
        .iter()
        .filter(is_due)
        .filter_map(|change| installed.packages.get(&change.name));
    known
        .filter(|now| now.state == State::Removed)
        .map(|now| &*now.id)
        .collect()
}

/// Has dpkg delete a removed package's config files and forget the package, with none of its scripts.
/// If only the files were deleted, dpkg would take that for someone's wish, and a later install would lack them.
async fn remove_config_files(store: &Store<'_>, machine: &impl Machine, id: &str) -> Result<()> {
    for script in machine
        .run("dpkg-query", &["--control-path", id, "postrm"])
        .await?
        .lines()
    {
        store.tree.delete(&store.tree.resolve(script)?)?;
    }
    machine
        .change_packages("dpkg", &[FORCE, "--purge", id])
        .await
}

/// dpkg lifts a hold as it unpacks, and knows nothing of dependencies that apt may remove.
fn marks(changes: &[PackageChange], installed: &Installed) -> Vec<Call> {
    let (mut held, mut automatic) = (Vec::new(), Vec::new());
    for change in changes {
        if let Some(now) = installed.get(&change.name) {
            held.extend((change.is_held && !now.is_held).then(|| change.name.clone()));
            automatic
                .extend((change.is_automatic && !now.is_automatic).then(|| change.name.clone()));
        }
    }
    let calls = [("hold", held), ("auto", automatic)].map(|(verb, words)| Call { verb, words });
    calls
        .into_iter()
        .filter(|call| !call.words.is_empty())
        .collect()
}

impl Call {
    async fn run(&self, machine: &impl Machine, program: &str, options: &[&str]) -> Result<()> {
        let words = self.words.iter().map(String::as_str);
        let arguments = Vec::from_iter(options.iter().copied().chain([self.verb]).chain(words));
        machine.change_packages(program, &arguments).await
    }
}

/// An undo goes on past an error, and is judged by its result.
async fn run_dpkg(
    store: &Store<'_>,
    machine: &impl Machine,
    changes: &[PackageChange],
    direction: Direction,
) -> Result<()> {
    let left = |installed: &Installed| {
        calls(changes, direction, installed, |deb| {
            store.object_path(&deb.file)
        })
    };
    let is_done = |installed: &Installed| {
        left(installed).is_empty()
            && marks(changes, installed).is_empty()
            && with_config_files_left(changes, direction, installed).is_empty()
    };
    // An update that never got the lock has nothing to undo, and need not wait for it again.
    let installed = machine.installed_packages().await?;
    if is_done(&installed) && installed.unfinished().is_empty() {
        return Ok(());
    }
    let _lock = machine.lock_packages(false).await?;
    progress::say(format!(
        "dpkg is changing {}",
        text::some_of(changes.iter().map(|it| &it.name), 5)
    ));
    for deb in changes.iter().filter_map(|it| target(it, direction)) {
        let path = store.object_path(&deb.file);
        ensure!(
            store.has_intact(&deb.file)?,
            "{path} is missing or damaged; restore it from a backup"
        );
    }
    let mut calls = left(&machine.installed_packages().await?);
    calls.push(Call {
        verb: "--configure",
        words: vec!["--pending".to_owned()],
    });
    let mut result = Ok(());
    for call in calls {
        if result.is_ok() || direction == Direction::Undo {
            result = result.and(call.run(machine, "dpkg", &[FORCE]).await);
        }
    }
    let installed = machine.installed_packages().await?;
    for id in with_config_files_left(changes, direction, &installed) {
        remove_config_files(store, machine, id).await?;
    }
    let unfinished = installed.unfinished();
    if direction == Direction::Apply || !left(&installed).is_empty() || !unfinished.is_empty() {
        result?;
    }
    ensure!(
        unfinished.is_empty(),
        "dpkg has not finished {}",
        text::some_of(unfinished, 5)
    );
    for call in marks(changes, &installed) {
        call.run(machine, "apt-mark", &[]).await?;
    }
    Ok(())
}

/// Puts the packages, and the files that they overwrite, on one side of their changes.
pub(super) async fn converge(
    store: &Store<'_>,
    machine: &impl Machine,
    changes: &[PackageChange],
    direction: Direction,
) -> Result<()> {
    let of_dpkg = run_dpkg(store, machine, changes, direction).await;
    if direction == Direction::Apply && of_dpkg.is_err() {
        return of_dpkg;
    }
    let displaced = changes
        .iter()
        .flat_map(|it| direction.pick(&it.displaced[0], &it.displaced[1]));
    let displaced = BTreeMap::from_iter(displaced.map(|(path, item)| (&**path, item)));
    disk::converge(
        store.tree,
        &Vec::from_iter(displaced),
        |it| store.open(it),
        OnError::GoOn,
    )?;
    // dpkg flushes its own files, and not what the scripts write.
    let mut arguments = vec!["--file-system"];
    for directory in DIRECTORIES {
        arguments.extend(store.tree.stat(directory)?.map(|_| directory));
    }
    machine.run("sync", &arguments).await.and(of_dpkg)
}

impl Kind for Packages {
    fn changes_packages(&self) -> bool {
        true
    }

    fn directories(&self) -> Vec<&str> {
        DIRECTORIES.into()
    }

    fn add_checks(&self, checks: &mut Checks, _: &View, kubelet: Option<&Kubelet>) -> Result<()> {
        let is_known = |unit: &String| {
            kubelet.is_some_and(|it| it.unit == *unit || it.runtime_unit.as_ref() == Some(unit))
        };
        checks.units.extend(self.units.iter().cloned());
        checks.runs_any_unit |= !self.units.iter().all(is_known);
        checks.workloads = true;
        checks.hold_for(Checks::AFTER_START);
        Ok(())
    }

    /// Under `--root` they are left to the node's own guard.
    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        match writer
            .machine
            .filter(|_| DIRECTORIES.iter().all(|it| writer.can_reach(it)))
        {
            Some(machine) => converge(writer.store, machine, &self.changes, writer.direction).await,
            None => Ok(()),
        }
    }

    /// A kernel says that for itself.
    fn is_in_boot(&self, _: &impl Machine, _: bool) -> Result<bool> {
        Ok(!self.changes.iter().all(PackageChange::is_of_kernel))
    }
}
