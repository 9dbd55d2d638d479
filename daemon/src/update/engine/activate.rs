//! The steps that put written files into effect: through services, or through a reboot.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use refit_proto::{api, text};

use super::{Engine, Next, POLL, Run};
use crate::{
    operation::{
        Direction, Kind,
        schedule::{self, Task},
    },
    store::{Restored, State, Step, operations::Job},
    update::Effects,
};

/// Lets the cluster hear of the reboot before it happens.
const REBOOT_DELAY: Duration = Duration::from_secs(1);
pub(super) const REBOOT_POLL: Duration = Duration::from_secs(5);

impl<M: Effects> Run<'_, M> {
    /// Whether the update, or its undo, takes effect through a reboot.
    pub(super) async fn reboots(&self) -> Result<bool> {
        let State::Undoing { undo, restored, .. } = &self.update.state else {
            return Ok(self.transaction.reboots());
        };
        let mut boot_differs = false;
        if undo.in_new_boot() {
            for operation in &self.transaction.operations {
                boot_differs =
                    boot_differs || operation.is_in_boot(self.machine, undo.commit_began())?;
            }
        }
        let needed = *restored == Restored::ExceptUnmounted
            || boot_differs && (self.transaction.reboots() || self.machine.in_emergency().await);
        Ok(needed && self.update.may_reboot())
    }
}

impl<M: Effects> Engine<'_, M> {
    pub(super) async fn activate(&mut self, run: Run<'_, M>, reboots: bool) -> Result<Next> {
        let (operations, state) = (&run.transaction.operations, &run.update.state);
        let (tasks, next) = match state {
            _ if reboots => (schedule::before_reboot(operations), Step::Rebooting),
            State::Undoing { undo, .. }
                if !undo.reached_services(run.transaction.reboots())
                    && !operations.iter().any(Kind::changes_packages) =>
            {
                (schedule::cancellation(operations), Step::Verifying)
            }
            _ => (
                schedule::activation(operations, state.direction()),
                Step::Verifying,
            ),
        };
        let mounts = &run.transaction.activation_mounts;
        if next == Step::Verifying && run.unmounted(mounts).await?.is_none() {
            return Ok(Next::After(POLL));
        }
        self.run_tasks(&run, tasks).await?;
        self.go_to(run.update, next)
    }

    /// Only a new boot leads on from here.
    pub(super) async fn reboot(&mut self, run: Run<'_, M>) -> Result<Next> {
        let (machine, trial, now) = (run.machine, run.trial, run.machine.now());
        let undoing = run.update.state.direction() == Direction::Undo;
        let waited = now.since(&run.update.since);
        let asked = match self.scratch.reboot_asked.as_ref().map(|at| now.since(at)) {
            None if waited < REBOOT_DELAY => return Ok(Next::After(REBOOT_DELAY - waited)),
            None => {
                if !undoing && waited < trial.inhibitor_timeout {
                    let holders = machine.inhibitors().await.join(", ");
                    if !holders.is_empty() {
                        tracing::info!("the reboot waits for {}", text::printable(&holders));
                        return Ok(Next::After(REBOOT_POLL));
                    }
                }
                tracing::info!("rebooting");
                machine.reboot(false).await
            }
            Some(since) if since < trial.reboot_timeout => return Ok(Next::After(REBOOT_POLL)),
            // A unit may take minutes to stop. systemd itself forces a shutdown that takes 30.
            Some(_) if !undoing && machine.is_shutting_down().await => {
                return Ok(Next::After(REBOOT_POLL));
            }
            Some(_) => {
                let timeout = api::Duration(trial.reboot_timeout);
                Err(anyhow!("it had not begun after {timeout}"))
            }
        };
        if let Err(error) = asked {
            self.amend(|journal| journal.failed_reboots += 1)?;
            ensure!(undoing, "reboot: {error:#}");
            tracing::warn!("forcing the reboot: {error:#}");
            machine.reboot(true).await?;
        }
        self.scratch.reboot_asked = Some(now);
        Ok(Next::After(REBOOT_POLL))
    }

    /// Does the work that needs units stopped, before the new boot has started
    /// them. So they run up to the shutdown, and the kubelet can end its pods gracefully.
    pub(super) async fn prepare_boot(&mut self, run: Run<'_, M>) -> Result<Next> {
        // A mount that never comes may be what the update removed.
        if run
            .unmounted(&run.transaction.activation_mounts)
            .await?
            .is_none()
        {
            return Ok(Next::After(POLL));
        }
        let operations = &run.transaction.operations;
        let mut tasks: Vec<_> = operations.iter().map(Task::WhileStopped).collect();
        // The boot does not wait for a mount or an error, so a unit may have started too early.
        for unit in schedule::interrupted(operations, run.update.state.direction()) {
            if !run.machine.unit(unit).await?.is_inactive() {
                tasks.push(Task::Job(Job::Restart, unit));
            }
        }
        self.run_tasks(&run, tasks).await?;
        self.go_to(run.update, Step::Verifying)
    }

    /// Starts the units that a reboot was to restart and has not run, such as
    /// one that a socket or a timer starts. Returns whether there were any.
    pub(super) async fn start_untried(&mut self, run: &Run<'_, M>) -> Result<bool> {
        if !run.transaction.reboots() || std::mem::replace(&mut self.scratch.tried_units, true) {
            return Ok(false);
        }
        let mut tasks = Vec::new();
        for unit in run
            .transaction
            .operations
            .iter()
            .flat_map(Kind::tried_after_boot)
        {
            let state = run.machine.unit(unit).await?;
            if state.exists() && state.is_inactive() && !state.has_run() {
                tasks.push(Task::Job(Job::Start, unit));
            }
        }
        let any = !tasks.is_empty();
        self.run_tasks(run, tasks).await.map(|()| any)
    }
}
