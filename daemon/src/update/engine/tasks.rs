//! Running the tasks that `operation::schedule` lists.

use anyhow::{Result, anyhow};

use super::{Engine, Run};
use crate::{
    health::Log,
    operation::{Direction, Kind, schedule::Task},
    store::operations::Job,
    update::Effects,
};

/// An undo has nothing to fall back on, so it does not give up at one error.
const UNDO_ATTEMPTS: u32 = 3;

impl<M: Effects> Engine<'_, M> {
    /// An undo goes on past a task that keeps failing: its trial shows whether that matters.
    pub(super) async fn run_tasks(&self, run: &Run<'_, M>, tasks: Vec<Task<'_>>) -> Result<()> {
        let node = self.node(run);
        for task in tasks {
            for _ in 0..UNDO_ATTEMPTS {
                let result = match task {
                    Task::Job(job, unit) => run.job(job, unit).await,
                    Task::WhileStopped(operation) => operation.while_stopped(&node),
                    Task::Activate(operation) => operation.activate(&node).await,
                    Task::BeforeReboot(operation) => operation.before_reboot(&node).await,
                };
                match (result, node.direction) {
                    (Ok(()), _) => break,
                    (Err(error), Direction::Undo) => {
                        tracing::warn!("{}", self.redact(&format!("{error:#}")))
                    }
                    (Err(error), Direction::Apply) => return Err(error),
                }
            }
        }
        Ok(())
    }
}

impl<M: Effects> Run<'_, M> {
    async fn job(&self, job: Job, unit: &str) -> Result<()> {
        let machine = self.machine;
        let state = machine.unit(unit).await?;
        // What is left of a unit that was removed or masked can only be stopped.
        let job = if state.exists() { job } else { Job::Stop };
        if job == Job::Stop && state.is_inactive() {
            return Ok(());
        }
        tracing::info!("{job} {unit}");
        let (began, timeout) = (machine.now(), self.trial.timeout(&self.update));
        let Err(error) = machine.job(job, unit, timeout).await else {
            return Ok(());
        };
        let (log, took) = (Log::Unit(state.id), machine.now().since(&began));
        Err(match machine.cause(&log, took).await {
            Some(cause) => anyhow!("unit {unit}: {error:#}. Its log says: {cause}"),
            None => error.context(format!("unit {unit}")),
        })
    }
}
