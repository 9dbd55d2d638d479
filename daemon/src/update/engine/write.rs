//! The states that write files: the new ones, or the old ones again.

use std::{
    collections::BTreeSet,
    fmt,
    io::{self, ErrorKind},
    ops::ControlFlow,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use refit_proto::text;

use super::{Engine, Next, POLL, Run};
use crate::{
    disk::{Tree, parent},
    health::Observe,
    machine::Machine,
    operation::{Direction, Kind, Writer, schedule},
    store::{Restored, State, Step, Transaction, Undo, Update},
};

/// The guard starts before most file systems are mounted. systemd waits 90 s for a device.
const MOUNT_TIMEOUT: Duration = Duration::from_secs(120);
/// After so many, what has been restored is put into effect, and the rest tried again later.
const RESTORE_ATTEMPTS: u32 = 3;

/// A config can leave a boot with read-only file systems. Returns whether one was.
pub(super) fn remount_writable<'a>(
    tree: Tree,
    machine: &impl Machine,
    directories: impl IntoIterator<Item = &'a str>,
) -> Result<bool> {
    let mut remounted = false;
    for directory in BTreeSet::from_iter(directories) {
        let space = tree.0.free_space(directory);
        if space.is_err_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem) {
            machine.make_writable(directory)?;
            remounted = true;
        }
    }
    Ok(remounted)
}

/// Marks the error of an undo in which all but dpkg or a package's script has worked.
#[derive(Debug)]
struct PackagesLeft;

impl fmt::Display for PackagesLeft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("The packages could not all be put back")
    }
}

/// A script that hangs is not.
fn is_of_disk(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|it| it.downcast_ref::<io::Error>());
    causes.any(|it| it.kind() != ErrorKind::TimedOut)
}

/// An update stops at its first error. An undo restores all that it can, and then reports it.
async fn write_all(transaction: &Transaction, writer: Writer<'_, impl Machine>) -> Result<()> {
    let (mut of_disk, mut of_packages) = (Ok(()), Ok(()));
    for operation in schedule::writes(&transaction.operations, writer.direction) {
        match operation.write(&writer).await {
            written if writer.direction == Direction::Apply => written?,
            Err(error) if operation.changes_packages() && !is_of_disk(&error) => {
                of_packages = of_packages.and(Err(error.context(PackagesLeft)));
            }
            written => of_disk = of_disk.and(written),
        }
    }
    of_disk.and(of_packages)
}

fn not_mounted(mounts: &[&String]) -> String {
    format!("{} is not mounted", text::some_of(mounts, 3))
}

impl<'r, M: Observe> Run<'r, M> {
    /// Which of these mount points are missing. `None` while they may yet appear.
    pub(super) async fn unmounted(
        &self,
        mounts: impl IntoIterator<Item = &'r String>,
    ) -> Result<Option<Vec<&'r String>>> {
        let mut missing = Vec::from_iter(mounts);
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

impl<M: Observe> Engine<'_, M> {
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
        match has_trial {
            // The boot loader and the services are left to the node's own guard.
            true => Ok(Next::Idle),
            false => self.end(update, transaction),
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

    /// Breaks off, with the reason, if some packages cannot be put back.
    pub(super) async fn restore(
        &mut self,
        run: &Run<'_, M>,
        undo: Undo,
        again: bool,
    ) -> Result<ControlFlow<String, Next>> {
        let transaction = run.transaction;
        let Some(unmounted) = run.unmounted(&transaction.mounts).await? else {
            return Ok(ControlFlow::Continue(Next::After(POLL)));
        };
        if !transaction.reboots() && undo.reached_services(false) {
            let removals = schedule::removals(&transaction.operations, Direction::Undo);
            self.run_tasks(run, removals).await?;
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
                self.record_unrestored(run).await?;
                return Ok(ControlFlow::Break(
                    self.redact(&format!("{}. {error:#}", undo.reason)),
                ));
            }
            if again || self.scratch.errors < RESTORE_ATTEMPTS {
                return result.map(|()| ControlFlow::Continue(Next::Now));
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
        self.enter(run.update.clone(), state)
            .map(ControlFlow::Continue)
    }
}
