//! The states that write files: the new ones, or the old ones again.

use std::{
    collections::BTreeSet,
    io::{self, ErrorKind},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use refit_proto::text;

use super::{Engine, Next, POLL, Run};
use crate::{
    disk::{Tree, parent},
    machine::Machine,
    operation::{Direction, Kind, Writer, schedule},
    store::{Restored, State, Step, Transaction, Undo, Update},
    update::Effects,
};

/// The guard starts before most file systems are mounted. systemd waits 90 s for a device.
const MOUNT_TIMEOUT: Duration = Duration::from_secs(120);
/// After this many attempts, the restored files are put into effect, and the rest is tried again later.
const RESTORE_ATTEMPTS: u32 = 3;

/// A config can leave a boot with read-only file systems. Returns whether any was remounted.
pub(super) fn remount_writable<'a>(
    tree: Tree,
    machine: &impl Machine,
    directories: impl IntoIterator<Item = &'a str>,
) -> Result<bool> {
    let mut remounted = false;
    for directory in directories.into_iter().collect::<BTreeSet<_>>() {
        let space = tree.0.free_space(directory);
        if space.is_err_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem) {
            machine.make_writable(directory)?;
            remounted = true;
        }
    }
    Ok(remounted)
}

/// Marks the error of an undo in which all but the package manager or a package's script has worked.
#[derive(Debug, derive_more::Display)]
#[display("The packages could not all be put back")]
struct PackagesLeft;

/// Whether this is a disk error. A timeout, as of a script that hangs, is not one.
fn is_disk_error(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() != ErrorKind::TimedOut)
}

/// An update stops at its first error. An undo restores all that it can, and then reports it.
async fn write_all(transaction: &Transaction, writer: Writer<'_, impl Machine>) -> Result<()> {
    let (mut disk_result, mut package_result) = (Ok(()), Ok(()));
    for operation in schedule::writes(&transaction.operations, writer.direction) {
        match operation.write(&writer).await {
            written if writer.direction == Direction::Apply => written?,
            Err(error) if operation.changes_packages() && !is_disk_error(&error) => {
                package_result = package_result.and(Err(error.context(PackagesLeft)));
            }
            written => disk_result = disk_result.and(written),
        }
    }
    disk_result.and(package_result)
}

fn not_mounted(mounts: &[&String]) -> String {
    format!("{} is not mounted", text::some_of(mounts, 3))
}

impl<'r, M: Effects> Run<'r, M> {
    /// Which of these mount points are missing. `None` while they may yet appear.
    pub(super) async fn unmounted(
        &self,
        mounts: impl IntoIterator<Item = &'r String>,
    ) -> Result<Option<Vec<&'r String>>> {
        let mut missing: Vec<_> = mounts.into_iter().collect();
        if !missing.is_empty() {
            let present = self.machine.facts()?.mounts;
            missing.retain(|mount| !present.contains(*mount));
        }
        let waits = !missing.is_empty()
            && self.machine.now().since(&self.update.since) < MOUNT_TIMEOUT
            && !self.machine.in_emergency().await;
        Ok((!waits).then_some(missing))
    }
}

impl<M: Effects> Engine<'_, M> {
    fn writer<'w>(&'w self, state: &State, unmounted: &'w [&'w String]) -> Writer<'w, M> {
        Writer {
            store: self.host.store,
            machine: self.host.machine,
            direction: state.direction(),
            unmounted,
            commit_began: matches!(state, State::Restoring { undo, .. } if undo.commit_began()),
        }
    }

    /// With no running node, the files are all there is to an update.
    pub(super) async fn write_offline(
        &mut self,
        update: Update,
        transaction: &Transaction,
    ) -> Result<Next> {
        let has_trial = transaction.trial.is_some();
        match update.state {
            State::AwaitingServer { .. } | State::UndoFailed { .. } => return Ok(Next::Idle),
            State::Restoring { .. } | State::Undoing { .. } => self.host.store.release_reserve()?,
            _ if has_trial => bail!("it was recovered while the node was not running"),
            _ => {}
        }
        write_all(transaction, self.writer(&update.state, &[])).await?;
        if has_trial {
            Ok(Next::Idle)
        } else {
            self.end(update, transaction)
        }
    }

    pub(super) async fn write(&mut self, run: Run<'_, M>) -> Result<Next> {
        let transaction = run.transaction;
        let Some(unmounted) = run.unmounted(&transaction.mounts).await? else {
            return Ok(Next::After(POLL));
        };
        ensure!(unmounted.is_empty(), not_mounted(&unmounted));
        if !transaction.reboots() {
            let removals = schedule::removals(&transaction.operations, Direction::Apply);
            self.run_tasks(&run, removals).await?;
        }
        write_all(transaction, self.writer(&run.update.state, &[])).await?;
        let (step, commit_began) = (Step::Activating, false);
        self.enter(run.update, State::Trying { step, commit_began })
    }

    /// Gives up the undo if some packages cannot be put back.
    pub(super) async fn restore(
        &mut self,
        run: Run<'_, M>,
        undo: Undo,
        again: bool,
    ) -> Result<Next> {
        let transaction = run.transaction;
        let Some(unmounted) = run.unmounted(&transaction.mounts).await? else {
            return Ok(Next::After(POLL));
        };
        if !transaction.reboots() && undo.reached_services(false) {
            let removals = schedule::removals(&transaction.operations, Direction::Undo);
            self.run_tasks(&run, removals).await?;
        }
        let waits_for_boot = !unmounted.is_empty() && run.update.may_reboot();
        let result = async {
            let operations = transaction.operations.iter();
            let files = operations.flat_map(|operation| operation.files(Direction::Undo));
            let directories = files.map(|(path, _)| parent(path));
            remount_writable(self.host.tree(), run.machine, directories)?;
            self.host.store.release_reserve()?;
            write_all(transaction, self.writer(&run.update.state, &unmounted)).await?;
            ensure!(
                unmounted.is_empty() || waits_for_boot,
                not_mounted(&unmounted)
            );
            Ok(())
        };
        let result = result.await;
        if let Err(error) = &result {
            self.scratch.errors = self.scratch.errors.saturating_add(1);
            if again && self.scratch.errors >= RESTORE_ATTEMPTS && error.is::<PackagesLeft>() {
                // A script would fail for ever, and no other config could begin meanwhile.
                self.record_unrestored(&run).await?;
                let reason = self.redact(&format!("{}. {error:#}", undo.reason));
                if self.journal.going_back().is_some() {
                    return self.end_return(&reason);
                }
                let state = State::UndoFailed {
                    reason: reason.clone(),
                };
                return self.give_up(run.update, state, reason);
            }
            if again || self.scratch.errors < RESTORE_ATTEMPTS {
                return result.map(|()| Next::Now);
            }
            tracing::error!("going on with what could be restored: {error:#}");
        }
        let restored = match result {
            _ if waits_for_boot => Restored::ExceptUnmounted,
            Ok(()) => Restored::All,
            Err(_) => Restored::ExceptErrors,
        };
        let state = State::Undoing {
            step: Step::Activating,
            undo,
            restored,
        };
        self.enter(run.update, state)
    }
}
