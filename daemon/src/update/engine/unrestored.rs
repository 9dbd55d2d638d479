//! Keeping on record the packages that an undo could not take back.

use anyhow::Result;

use super::{Engine, Run};
use crate::{
    platform::packages,
    store::{Journal, PackageFile, Transaction, Unrestored},
    update::Effects,
};

impl<M: Effects> Engine<'_, M> {
    pub(super) async fn record_unrestored(&mut self, run: &Run<'_, M>) -> Result<()> {
        let Some(packages) = run.transaction.packages() else {
            return Ok(());
        };
        let mut changes = packages.changes.clone();
        // If the package database cannot be read now, the check for drift sorts them out later.
        if let Ok(installed) = packages::installed(self.host.store, run.machine).await {
            changes.retain(|change| {
                !installed.has(
                    &change.name,
                    PackageFile::version_of(change.before.as_ref()),
                )
            });
        }
        self.amend(|journal| {
            let excused = run.trial.excused.clone();
            let left = journal.unrestored.get_or_insert(Unrestored {
                excused,
                ..Unrestored::default()
            });
            left.changes
                .retain(|earlier| changes.iter().all(|change| change.name != earlier.name));
            left.changes.extend(changes);
            left.units.retain(|unit| !packages.units.contains(unit));
            left.units.extend(packages.units.clone());
        })
    }
}

impl Journal {
    /// A package whose change has passed a trial is as it should be.
    pub(super) fn forget_unrestored(&mut self, kept: &Transaction) {
        if let Some((left, packages)) = self.unrestored.as_mut().zip(kept.packages()) {
            left.changes.retain(|earlier| {
                packages
                    .changes
                    .iter()
                    .all(|change| change.name != earlier.name)
            });
        }
        self.unrestored.take_if(|left| left.changes.is_empty());
    }
}
