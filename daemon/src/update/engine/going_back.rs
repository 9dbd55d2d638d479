//! An attempt to boot the last config that booted, and the return from it.

use anyhow::{Context, Result};
use refit_proto::{
    api::CheckId,
    node::{Assignment, Outcome},
};

use super::{
    Engine, Next, Run,
    boot_check::{evaluator, may_be_outage, observe},
    verify::BOOT_POLL,
};
use crate::{
    health::Verdict,
    mailbox::Request,
    operation::Kind,
    store::{
        AttemptResult, Cause, Current, EarlierConfig, Ended, Fallback, Recovery, RecoveryState,
        Restored, SecretValues, State, Transaction, Trial, Update,
    },
    update::{Effects, Purpose, fallback_config},
};

impl<M> Run<'_, M> {
    /// The old config is always booted. The return needs no reboot of its own,
    /// because what follows the return decides whether the node boots again.
    pub(super) fn reboots_to_go_back(&self) -> bool {
        match &self.update.state {
            State::Undoing { restored, .. } => {
                *restored == Restored::ExceptUnmounted && self.update.may_reboot()
            }
            _ => true,
        }
    }
}

impl<M: Effects> Engine<'_, M> {
    /// Begins the attempt, which the cluster sees under the name of the node's last assignment.
    /// `passed` is the trial that the current config passed.
    pub(super) async fn begin_going_back(
        &mut self,
        fallback: Fallback,
        mut recovery: Recovery,
        passed: Trial,
    ) -> Result<()> {
        let request = Request::default();
        let prepared = fallback_config::prepare(
            &self.host,
            &self.journal,
            &fallback.earlier,
            (&request, Purpose::Fallback),
            &mut recovery.secrets,
            &self.redactor,
        );
        let mut prepared = prepared.await?;
        if let Some(trial) = &mut prepared.transaction.trial {
            (trial.before.node, trial.after.node) = (passed.after.node.clone(), passed.after.node);
            trial.timeout = passed.timeout;
            trial.reboot_timeout = fallback.reboot_timeout.unwrap_or(passed.reboot_timeout);
        }
        let digest = prepared.save(self.host.store)?;
        let waiting = self
            .journal
            .update
            .as_ref()
            .map(|update| &update.assignment);
        let last = waiting.or(self.journal.last.as_ref().map(|last| &last.assignment));
        let assignment = last
            .cloned()
            .unwrap_or_else(|| Assignment::to(self.journal.config_name().unwrap_or_default()));
        let update = Box::new(Update::begin(assignment, digest, self.now()));
        recovery.state = RecoveryState::GoingBack {
            update,
            result: None,
        };
        self.amend(|journal| {
            journal.fallback = Some(Fallback {
                recovery: Some(recovery),
                ..fallback
            })
        })?;
        (self.transaction, self.scratch) = Default::default();
        Ok(())
    }

    fn recovery(&self) -> Result<(Fallback, Recovery)> {
        let fallback = self.journal.fallback.clone();
        let recovery = fallback
            .as_ref()
            .and_then(|fallback| fallback.recovery.clone());
        fallback
            .zip(recovery)
            .context("the journal is damaged: it has no record of the failed boot")
    }

    /// Gives the boot on the old config the same checks as the failed boot, or ends the return from that config.
    pub(super) async fn verify_going_back(&mut self, run: Run<'_, M>) -> Result<Next> {
        if let Some(reason) = run.update.state.undo_reason() {
            return self.end_return(reason);
        }
        let (operations, (fallback, recovery)) = (&run.transaction.operations, self.recovery()?);
        operations
            .iter()
            .try_for_each(|operation| operation.verify(run.machine))?;
        // Only the API server can show that it can be reached, or that a Node which was not Ready now is.
        let needs_server = [CheckId::Node, CheckId::ApiServer]
            .map(CheckId::label)
            .contains(&&*recovery.check);
        let (findings, _) = observe(run.machine, run.trial, &fallback, needs_server).await;
        let evaluator = self
            .scratch
            .evaluator
            .get_or_insert_with(|| evaluator(run.trial, &fallback));
        let (result, reason) =
            match evaluator.evaluate(&findings, run.machine.now().since(&run.update.since)) {
                Verdict::Undecided => return Ok(Next::After(BOOT_POLL)),
                Verdict::Healthy if !recovery.is_proved(may_be_outage(&recovery.check)) => (
                    AttemptResult::Helped,
                    "the old config boots, but an outage may have ended meanwhile".to_owned(),
                ),
                Verdict::Healthy if operations.iter().any(Kind::needs_commit) => {
                    return self.enter(run.update, State::Committing);
                }
                Verdict::Healthy => return self.stay_on_old_config(run),
                Verdict::Unhealthy(finding) => {
                    (AttemptResult::DidNotHelp, self.redact(&finding.to_string()))
                }
            };
        tracing::warn!("returning to the current config: {reason}");
        let update = Box::new(run.update.undo(Cause::Failed, reason, self.now()));
        self.amend(|journal| {
            if let Some(state) = journal.recovery_state() {
                *state = RecoveryState::GoingBack {
                    update,
                    result: Some(result),
                };
            }
        })?;
        self.scratch = Default::default();
        Ok(Next::Now)
    }

    pub(super) fn stay_on_old_config(&mut self, run: Run<'_, M>) -> Result<Next> {
        let (store, (fallback, recovery)) = (self.host.store, self.recovery()?);
        let failed = self.journal.config_name().unwrap_or("its config");
        let secrets = match recovery.secrets {
            SecretValues::Old
                if fallback_config::secrets_have_changed(
                    store,
                    &self.journal,
                    &fallback.earlier,
                )? =>
            {
                " It has the old values of its Secrets again, because it did not boot with the present ones."
            }
            _ => "",
        };
        let reason = format!(
            "{failed} failed in more than one boot, and the node is back on {}, the last config that booted.{secrets} {}",
            fallback.earlier.shown_name(),
            recovery.reason
        );
        tracing::warn!("{reason}");
        let current = self.back_on(&fallback.earlier, run.transaction)?;
        self.amend(|journal| {
            (journal.update, journal.fallback, journal.watch) = (None, None, None);
            journal.rollbacks += 1;
            journal.forget_unrestored(run.transaction);
            journal.current = Some(current);
            journal.last = Some(Ended::new(
                run.update.assignment,
                Outcome::RolledBack { reason },
                run.transaction.notes.clone(),
            ));
        })?;
        Ok(self.forget_update())
    }

    /// What the node runs once the transaction has taken it back to an earlier config.
    pub(super) fn back_on(
        &self,
        earlier: &EarlierConfig,
        transaction: &Transaction,
    ) -> Result<Current> {
        let (store, record) = (self.host.store, transaction.record.clone());
        let is_whole =
            store.config(&store.value(&record)?)? == store.config_at(earlier.config.as_ref())?;
        Ok(Current {
            name: earlier.name.clone().unwrap_or_default(),
            is_mixed: earlier.is_mixed || !is_whole,
            record,
        })
    }

    /// The node has its current config's files again. `why` is what ended the attempt.
    pub(super) fn end_return(&mut self, why: &str) -> Result<Next> {
        let (fallback, recovery) = self.recovery()?;
        let result = match &recovery.state {
            RecoveryState::GoingBack { result, .. } => *result,
            RecoveryState::Repeating { .. } | RecoveryState::Checking => None,
        };
        let note = format!(
            "a boot failed ({}). The last config that booted, {}, did not help ({why}), so the node is on {} again",
            recovery.reason,
            fallback.earlier.shown_name(),
            self.journal.config_name().unwrap_or("its config")
        );
        let secrets_have_changed = result == Some(AttemptResult::DidNotHelp)
            && fallback_config::secrets_have_changed(
                self.host.store,
                &self.journal,
                &fallback.earlier,
            )?;
        match recovery.after_return(result, self.now().boot, secrets_have_changed) {
            None => self.abandon_fallback(note)?,
            // The running boot may have begun on the old config, and then does not prove the current config.
            recovery => {
                let updated_since = result != Some(AttemptResult::Helped);
                self.amend(|journal| {
                    journal.fallback = Some(Fallback {
                        recovery,
                        updated_since,
                        ..fallback
                    })
                })?;
            }
        }
        Ok(self.forget_update())
    }

    /// The node stays on its current config, and reboots no more.
    pub(super) fn abandon_fallback(&mut self, note: String) -> Result<()> {
        tracing::warn!("{note}");
        self.amend(|journal| {
            journal.fallback = None;
            journal.add_note(note);
        })
    }
}
