//! Packages. They are installed from the store, so neither way needs a network.
//! Their own scripts start, restart and stop their services.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Checks, Direction, Kind, Writer};
use crate::{
    disk::{self, OnError},
    machine::Machine,
    platform::packages::{self, CHANGED_DIRECTORIES, PackageManager, is_of_kernel},
    store::{Kubelet, PackageChange, Store, operations::Packages},
    view::View,
};

/// Puts the packages, and the files that they overwrite, on one side of their changes.
pub(super) async fn converge(
    store: &Store<'_>,
    machine: &impl Machine,
    changes: &[PackageChange],
    direction: Direction,
) -> Result<()> {
    let converged = packages::manager(store, machine)?
        .converge(changes, direction)
        .await;
    if direction == Direction::Apply && converged.is_err() {
        return converged;
    }
    let displaced = changes
        .iter()
        .flat_map(|change| direction.pick(&change.displaced[0], &change.displaced[1]));
    let displaced: BTreeMap<_, _> = displaced.map(|(path, item)| (&**path, item)).collect();
    disk::converge(
        store.tree,
        &displaced.into_iter().collect::<Vec<_>>(),
        |digest| store.open(digest),
        OnError::GoOn,
    )?;
    // The package manager flushes its own files, and not what the scripts write.
    for directory in CHANGED_DIRECTORIES {
        if store.tree.stat(directory)?.is_some() {
            machine.flush(directory).await?;
        }
    }
    converged
}

impl Kind for Packages {
    fn changes_packages(&self) -> bool {
        true
    }

    fn directories(&self) -> Vec<&str> {
        CHANGED_DIRECTORIES.into()
    }

    fn add_checks(&self, checks: &mut Checks, _: &View, kubelet: Option<&Kubelet>) -> Result<()> {
        let is_known = |unit: &String| kubelet.is_some_and(|kubelet| kubelet.has_unit(unit));
        checks.units.extend(self.units.iter().cloned());
        checks.runs_any_unit |= !self.units.iter().all(is_known);
        checks.workloads = true;
        checks.hold_for(Checks::AFTER_START);
        Ok(())
    }

    /// Under `--root` the packages are left to the node's own guard.
    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        match writer.machine.filter(|_| {
            CHANGED_DIRECTORIES
                .iter()
                .all(|directory| writer.can_reach(directory))
        }) {
            Some(machine) => converge(writer.store, machine, &self.changes, writer.direction).await,
            None => Ok(()),
        }
    }

    /// A kernel's packages do not count, since the kernel's own operation answers for them.
    fn is_in_boot(&self, _: &impl Machine, _: bool) -> Result<bool> {
        Ok(!self.changes.iter().all(|change| is_of_kernel(&change.name)))
    }
}
