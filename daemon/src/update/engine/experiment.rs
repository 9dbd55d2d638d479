//! Going back in a watch. The attempt is an update to the earlier config, whose trial is passed
//! only if the fault has ended. Its undo is the return to the current config.

use std::time::Duration;

use anyhow::{Context, Result};
use refit_proto::{
    api::CheckId,
    node::{Assignment, GoBack, Outcome},
};

use super::{Engine, Next, Run, verify::explain};
use crate::{
    health::Observe,
    mailbox::Request,
    operation::Direction,
    store::{
        Cause, Ended, Experiment, SecretValues, State, Suspicion, Transaction, Trial, Update,
        Watch, operations::Job,
    },
    sys,
    update::{Purpose, fallback_config},
    way_back::watch::{self, Circumstances, Licence},
};

/// The trial of the earlier config. Of the checks that can be skipped, only those that fail now say whether it helps.
fn terms(own: Trial, watched: &Trial, watch: &Watch, experiment: &Experiment) -> Trial {
    let says_nothing = |id: &CheckId| !experiment.failing.contains(id) && *id != CheckId::NewPod;
    let mut terms = Trial {
        stable_for: own.stable_for.max(Duration::from_secs(5)),
        before: own.before,
        after: own.after,
        replaced: own.replaced,
        watchdog: own.watchdog,
        excused: &watched.excused | &watch.excused,
        skip: CheckId::skippable().filter(says_nothing).collect(),
        undo_may_reboot: false,
        ..watched.clone().for_watch(true)
    };
    for probes in [&mut terms.before, &mut terms.after] {
        probes.node.clone_from(&watched.after.node);
        probes.checks.clone_from(&watched.after.checks);
        probes.units.extend(watched.after.units.iter().cloned());
    }
    terms
}

impl<M: Observe> Engine<'_, M> {
    /// Goes back if a fault has lasted and the node may act. Returns whether it has begun to.
    pub(super) async fn begin_experiment(
        &mut self,
        request: &Request,
        watch: Watch,
        draining: Option<Assignment>,
        now: Duration,
    ) -> Result<bool> {
        let (Some(machine), Some(watching), Some(last)) =
            (self.host.machine, &self.watching, &self.journal.last)
        else {
            return Ok(false);
        };
        let (assignment, is_repeat) = (last.assignment.clone(), watch.suspicion.is_some());
        let (problems, watched) = (&watching.problems, &watching.trial);
        let Some(problem) = problems.lasting(&watch.acquitted, watched.timeout, is_repeat, now)
        else {
            return Ok(false);
        };
        let circumstances = Circumstances {
            permission: request.go_back,
            is_paused: request.policy.is_paused,
            is_cut_off: problems.is_cut_off,
            is_first: watched.is_first,
            is_repeat,
            runs_control_plane: self.runs_control_plane(watched)?,
        };
        let Some(licence) = watch::licence(problem, circumstances, now) else {
            return Ok(false);
        };
        let is_drained =
            draining.is_some() && request.order.as_ref().is_some_and(|order| order.drained);
        let may_disrupt =
            licence == Licence::WithoutDrain || licence == Licence::AfterDrain && is_drained;
        if watching.needs_drain && !may_disrupt {
            self.draining = (licence == Licence::AfterDrain).then_some(assignment);
            return Ok(false);
        }

        let lasted = now.saturating_sub(problem.since);
        let mut experiment = Experiment {
            suspicion: Suspicion {
                config: self.journal.config_name().unwrap_or_default().to_owned(),
                reason: self.redact(&explain(machine, &problem.finding, lasted).await),
                began_after: problem.since,
                needs_reboot: watch.needs_reboot,
            },
            failing: problems.ids(),
            is_final: is_repeat || request.go_back == Some(GoBack::Follow),
            is_undrained: licence == Licence::WithoutDrain,
            secrets: SecretValues::Present,
        };
        let purpose = Purpose::Experiment {
            reboots: watch.needs_reboot,
        };
        let prepared = fallback_config::prepare(
            &self.host,
            &self.journal,
            &watch.earlier,
            (request, purpose),
            &mut experiment.secrets,
            |text: &str| self.redact(text),
        );
        let mut prepared = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) if sys::is_transient(&error) => return Err(error),
            Err(error) => {
                let note = self.redact(&format!(
                    "the node cannot go back to {}: {error:#}",
                    watch.earlier.shown_name()
                ));
                self.watching
                    .iter_mut()
                    .for_each(|watching| watching.is_stuck = true);
                return self.amend(|journal| journal.add_note(note)).map(|()| false);
            }
        };
        if prepared.transaction.drains() && !may_disrupt {
            self.watching
                .iter_mut()
                .for_each(|watching| watching.needs_drain = true);
            self.draining = (licence == Licence::AfterDrain).then_some(assignment);
            return Ok(false);
        }
        let trial = prepared.transaction.trial.take();
        prepared.transaction.trial = trial.map(|own| terms(own, watched, &watch, &experiment));
        tracing::warn!(
            "going back to {}, to see whether this ends: {}",
            watch.earlier.shown_name(),
            experiment.suspicion.reason
        );
        let update = Update::begin(assignment, prepared.save(self.host.store)?, self.now());
        self.interrupt_watch().await;
        self.transaction = None;
        self.record(Update {
            experiment: Some(experiment),
            ..update
        })?;
        Ok(true)
    }

    /// Starts the runtime and the kubelet, once. The earlier files alone do not start what the config has stopped.
    pub(super) async fn revive_for_experiment(&mut self, run: &Run<'_, M>) {
        let kubelet = run
            .trial
            .after
            .kubelet
            .as_ref()
            .filter(|_| run.update.experiment.is_some() && run.update.boots == 0);
        let Some(kubelet) =
            kubelet.filter(|_| !std::mem::replace(&mut self.scratch.has_revived, true))
        else {
            return;
        };
        for unit in kubelet.runtime_unit.iter().chain([&kubelet.unit]) {
            if let Err(error) = run.machine.job(Job::Start, unit, run.trial.timeout).await {
                tracing::warn!("{}", self.redact(&format!("{error:#}")));
            }
        }
    }

    pub(super) fn end_experiment(
        &mut self,
        update: &Update,
        experiment: Experiment,
        transaction: &Transaction,
    ) -> Result<Next> {
        let watch = self.journal.watch.clone();
        let watch = watch.context("the journal is damaged: it has no record of the watch")?;
        match update.state.direction() {
            Direction::Apply => {
                self.going_back_has_helped(update, experiment, &watch, transaction)?
            }
            Direction::Undo => {
                self.going_back_has_not_helped(update, experiment, watch, transaction)?
            }
        }
        Ok(self.forget_update())
    }

    fn going_back_has_helped(
        &mut self,
        update: &Update,
        experiment: Experiment,
        watch: &Watch,
        transaction: &Transaction,
    ) -> Result<()> {
        let current = self.back_on(&watch.earlier, transaction)?;
        let fallback = self.fallback_after(update, transaction)?;
        let Experiment {
            suspicion,
            is_final,
            secrets,
            ..
        } = experiment;
        let secrets = match secrets {
            SecretValues::Old => {
                " It has the old values of its Secrets again, because nothing else had changed."
            }
            SecretValues::Present => "",
        };
        let reason = format!(
            "{}. This began after the trial, and ended when the node went back to {}.{secrets}",
            suspicion.reason,
            watch.earlier.shown_name()
        );
        tracing::warn!("{reason}");
        self.amend(|journal| {
            (journal.update, journal.watch, journal.fallback) = (None, None, fallback);
            journal.forget_unrestored(transaction);
            journal.current = Some(current);
            journal.rollbacks += u64::from(is_final);
            // With no answer to its assignment, the node takes the config again.
            journal.last = is_final.then(|| Ended {
                assignment: update.assignment.clone(),
                outcome: Outcome::RolledBack { reason },
                notes: transaction.notes.clone(),
            });
            journal.suspicion = (!is_final).then_some(suspicion);
        })
    }

    fn going_back_has_not_helped(
        &mut self,
        update: &Update,
        experiment: Experiment,
        mut watch: Watch,
        transaction: &Transaction,
    ) -> Result<()> {
        let is_called_off =
            matches!(&update.state, State::Undoing { undo, .. } if undo.cause == Cause::Superseded);
        let mut note = None;
        if is_called_off {
            tracing::info!("the experiment is called off");
        } else if watch.ran_units && !transaction.reboots() {
            watch.needs_reboot = true;
        } else {
            watch.acquitted.extend(experiment.failing);
            watch.suspicion = None;
            note = Some(format!(
                "a check failed after the trial ({}). Going back to {} did not help, so the config stays",
                experiment.suspicion.reason,
                watch.earlier.shown_name()
            ));
        }
        let has_recovered = matches!(update.state, State::UndoFailed { .. });
        self.amend(|journal| {
            (journal.update, journal.watch) = (None, Some(watch));
            if let Some(last) = journal.last.as_mut().filter(|_| has_recovered) {
                last.outcome = Outcome::Done;
            }
            note.into_iter().for_each(|note| journal.add_note(note));
        })
    }
}
