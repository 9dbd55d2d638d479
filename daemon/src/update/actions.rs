//! Carrying out a script's actions, all but the reboot.

use std::time::Duration;

use anyhow::{Result, anyhow};
use refit_proto::plan::{Action, Service};

use super::sysctls;
use crate::{
    disk::Tree,
    health::Log,
    machine::{Job, Machine},
    store::{Kubelet, Script},
};

/// The kubelet does not start while these disagree with its settings.
const MANAGER_STATES: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];

/// An undo has nothing to fall back on, so it does not give up at one error.
const UNDO_TRIES: u32 = 3;

pub fn trust_program(machine: &impl Machine) -> Option<&'static str> {
    let programs = ["update-ca-trust", "update-ca-certificates"];
    programs.into_iter().find(|name| machine.has_program(name))
}

pub struct Actor<'a, M> {
    pub tree: Tree<'a>,
    pub machine: &'a M,
    pub script: &'a Script,
    pub kubelet: Option<&'a Kubelet>,
    pub timeout: Duration,
    pub undoing: bool,
}

impl<M: Machine> Actor<'_, M> {
    /// An undo goes on past an action that keeps failing: its trial shows whether that matters.
    pub async fn act(&self, reboots: bool) -> Result<()> {
        let mut actions = self.script.actions.clone();
        if reboots {
            actions.retain(Action::needed_for_boot);
        } else if self.script.reboots() {
            // The boot that was to read the units and start the kubelet does not come.
            actions.insert(0, Action::DaemonReload);
            if let Some(kubelet) = self.kubelet.filter(|_| self.script.stops_kubelet()) {
                actions.push(Action::Restart(Service::Unit(kubelet.unit.parse()?)));
            }
        }
        for action in actions.iter().filter(|action| **action != Action::Reboot) {
            tracing::info!("{action}");
            for _ in 0..UNDO_TRIES {
                match self.take(action).await {
                    Ok(()) => break,
                    Err(error) if self.undoing => tracing::warn!("{error:#}"),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn take(&self, action: &Action) -> Result<()> {
        match action {
            Action::DaemonReload => self.machine.reload_systemd().await,
            Action::UpdateTrust => self.update_trust().await,
            Action::ApplySysctls => sysctls::apply(self.machine, self.script, self.undoing).await,
            Action::Reload(Service::Unit(unit)) => self.job(Job::Reload, unit).await,
            Action::Restart(Service::Unit(unit)) => self.job(Job::Restart, unit).await,
            Action::ResetKubeletState => self.reset_kubelet_state().await,
            Action::Drain | Action::Reboot | Action::Reload(_) | Action::Restart(_) => Err(
                anyhow!("the script has an action that is not for this step: {action}"),
            ),
        }
    }

    async fn job(&self, job: Job, unit: &str) -> Result<()> {
        let state = self.machine.unit(unit).await?;
        // What is left of a unit that was removed or masked can only be stopped.
        let job = match state.exists() {
            true => job,
            false if state.active == "inactive" => return Ok(()),
            false => Job::Stop,
        };
        let began = self.machine.now();
        let Err(error) = self.machine.job(job, unit, self.timeout).await else {
            return Ok(());
        };
        let (log, took) = (Log::Unit(unit.to_owned()), self.machine.now().since(&began));
        Err(match self.machine.cause(&log, took).await {
            Some(cause) => anyhow!("unit {unit}: {error:#}. Its log says: {cause}"),
            None => error.context(format!("unit {unit}")),
        })
    }

    async fn update_trust(&self) -> Result<()> {
        match trust_program(self.machine) {
            Some(program) => self.machine.run(program, &[]).await.map(drop),
            None => Ok(()),
        }
    }

    async fn reset_kubelet_state(&self) -> Result<()> {
        let Some(kubelet) = self.kubelet else {
            return Ok(());
        };
        self.job(Job::Stop, &kubelet.unit).await?;
        let directory = self.tree.resolve(&kubelet.root_dir)?;
        MANAGER_STATES
            .iter()
            .try_for_each(|name| self.tree.delete(&format!("{directory}/{name}")))
    }
}
