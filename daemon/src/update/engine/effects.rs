//! The steps that change the node.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use refit_proto::text;

use super::{Engine, Next};
use crate::{
    boot::{self, Boot},
    disk::parent,
    machine::Machine,
    store::{Script, Step, Trial, Update},
    update::{actions::Actor, files},
};

/// The guard starts before most file systems are mounted. systemd waits 90 s for a device.
const MOUNT_TIMEOUT: Duration = Duration::from_secs(120);
/// Lets the cluster hear of the reboot before it happens.
const FAREWELL: Duration = Duration::from_secs(1);
/// After so many, what has been restored is put into effect, and the rest tried again later.
const RESTORE_TRIES: u32 = 3;
const POLL: Duration = Duration::from_secs(1);

impl<M: Machine> Engine<'_, M> {
    /// With no trial to make, the files are all there is to an update.
    pub(super) fn step_offline(&mut self, update: Update, script: &Script) -> Result<Next> {
        let store = self.host.store;
        match (&update.undo, &script.trial) {
            (None, None) => files::switch(store, script)?,
            (None, Some(_)) => bail!("it was recovered while the node was not running"),
            (Some(_), _) => {
                store.release()?;
                files::restore(store, script, &[])?;
            }
        }
        match script.trial {
            // The boot loader and the services are left to the node's own guard.
            Some(_) => Ok(Next::Idle),
            None => self.end(update, script),
        }
    }

    pub(super) async fn switch(
        &mut self,
        machine: &M,
        mut update: Update,
        script: &Script,
    ) -> Result<Next> {
        let (store, tree, facts) = (self.host.store, self.host.tree(), machine.facts()?);
        let missing: Vec<_> = script.mounts.difference(&facts.mounts).collect();
        if !missing.is_empty()
            && machine.now().since(&update.since) < MOUNT_TIMEOUT
            && !machine.in_emergency().await
        {
            return Ok(Next::After(POLL));
        }
        let unmounted = || format!("{} is not mounted", text::some_of(&missing, 3));
        let Some(undo) = &mut update.undo else {
            ensure!(missing.is_empty(), unmounted());
            files::switch(store, script)?;
            files::label(machine, script).await?;
            return self.go_to(update, Step::Act);
        };
        undo.partial = !missing.is_empty();
        let restored = async {
            files::thaw(tree, machine, script.paths().map(parent))?;
            store.release()?;
            files::restore(store, script, &missing)?;
            if !missing.is_empty() {
                ensure!(update.reboots(script, true), unmounted());
            } else if let Some(change) = &script.kernel {
                let boot = Boot { tree, machine };
                boot.disarm(change.loader).await?;
                if update.committing {
                    boot.set_default(change, &change.before).await?;
                }
            }
            Ok(())
        };
        let restored = restored.await;
        self.step.errors = self.step.errors.saturating_add(restored.is_err().into());
        let known = update.undo.as_ref().is_some_and(|undo| undo.incomplete);
        match restored {
            Err(error) if known || self.step.errors < RESTORE_TRIES => return Err(error),
            Err(ref error) => tracing::error!("going on with what could be restored: {error:#}"),
            Ok(()) => {}
        }
        update
            .undo
            .iter_mut()
            .for_each(|undo| undo.incomplete = restored.is_err());
        self.go_to(update, Step::Act)
    }

    pub(super) async fn act(
        &mut self,
        machine: &M,
        update: Update,
        script: &Script,
        trial: &Trial,
    ) -> Result<Next> {
        let (tree, undoing) = (self.host.tree(), update.undo.is_some());
        let on_new_arguments = script.kernel.is_some()
            && (update.committing || boot::is_trial_boot(&machine.facts()?));
        let booted_otherwise = update.booted_new
            && (script.changes_files() || on_new_arguments)
            && (script.reboots() || machine.in_emergency().await);
        let reboots = update.reboots(script, booted_otherwise);
        if update.acted || update.booted_new {
            let actor = Actor {
                tree,
                machine,
                script,
                kubelet: trial.probes(&update).kubelet.as_ref(),
                timeout: trial.timeout(&update),
                undoing,
            };
            actor.act(reboots).await?;
        }
        if let Some(change) = script.kernel.as_ref().filter(|_| !undoing) {
            Boot { tree, machine }.arm(change).await?;
        }
        self.go_to(update, if reboots { Step::Reboot } else { Step::Verify })
    }

    /// Only a new boot leads on from here.
    pub(super) async fn reboot(
        &mut self,
        machine: &M,
        update: Update,
        trial: &Trial,
    ) -> Result<Next> {
        let (now, undoing) = (machine.now(), update.undo.is_some());
        let waited = now.since(&update.since);
        let asked = match self
            .step
            .reboot_asked
            .as_ref()
            .map(|asked| now.since(asked))
        {
            None if waited < FAREWELL => return Ok(Next::After(FAREWELL - waited)),
            None => {
                if !undoing && waited < trial.inhibitor_timeout.0 {
                    let holders = machine.inhibitors().await;
                    if !holders.is_empty() {
                        tracing::info!(
                            "the reboot waits for {}",
                            text::printable(&holders.join(", "))
                        );
                        return Ok(Next::After(POLL * 5));
                    }
                }
                tracing::info!("rebooting");
                machine.reboot(false).await
            }
            Some(since) if since < trial.reboot_timeout.0 => return Ok(Next::After(POLL * 5)),
            Some(_) => Err(anyhow::anyhow!(
                "it had not begun after {}",
                trial.reboot_timeout
            )),
        };
        if let Err(error) = asked {
            self.amend(|journal| journal.failed_reboots += 1)?;
            ensure!(undoing, "reboot: {error:#}");
            tracing::warn!("forcing the reboot: {error:#}");
            machine.reboot(true).await?;
        }
        self.step.reboot_asked = Some(now);
        Ok(Next::After(POLL * 5))
    }

    pub(super) async fn commit(
        &mut self,
        machine: &M,
        update: Update,
        script: &Script,
    ) -> Result<Next> {
        if let Some(change) = &script.kernel {
            let tree = self.host.tree();
            let boot = Boot { tree, machine };
            boot.disarm(change.loader).await?;
            boot.set_default(change, &change.after).await?;
        }
        self.end(update, script)
    }
}
