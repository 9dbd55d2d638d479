//! Going back in a watch. The attempt is an update to the earlier config, whose trial is passed
//! only if the fault has ended. Its undo is the return to the current config.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use refit_proto::{
    api::{CheckId, Fault},
    node::{Assignment, GoBack, Outcome},
};

use super::{Engine, Next, Run, verify::explain};
use crate::{
    mailbox::Request,
    operation::Direction,
    store::{
        Cause, Ended, Experiment, SecretValues, State, Suspicion, Transaction, Trial, Update,
        Watch, operations::Job,
    },
    sys,
    update::{Effects, Prepared, Purpose, fallback_config},
    way_back::watch::{self, Circumstances, INTERVAL, Licence},
};

/// The kubelet reports pressure for five minutes after its end.
const UNTIL_PRESSURE_ENDS: Duration = Duration::from_secs(6 * 60);
/// Limits the attempts to go back that fail for a reason other than the fault.
const MAX_INCONCLUSIVE_ATTEMPTS: u32 = 3;

/// The trial of the earlier config. It asks whether the suspected check passes there.
fn terms(own: Trial, watched: &Trial, watch: &Watch, experiment: &Experiment) -> Trial {
    let Experiment {
        suspect, others, ..
    } = experiment;
    let is_irrelevant = |id: &CheckId| {
        ![suspect.id, CheckId::NewPod].contains(id) && others.iter().all(|other| other.id != *id)
    };
    let mut excused = &watch.excused | &watch.acquitted;
    excused.extend(others.iter().map(|other| other.check.clone()));
    // The earlier config is known to let Refit's daemon run.
    excused.insert(CheckId::Daemon.label().into());
    let mut terms = Trial {
        stable_for: own.stable_for.max(Duration::from_secs(5)),
        before: own.before,
        after: own.after,
        replaced: own.replaced,
        watchdog: own.watchdog,
        excused,
        skip: CheckId::skippable().filter(is_irrelevant).collect(),
        undo_may_reboot: false,
        ..watched.clone().for_watch(true)
    };
    if suspect.id == CheckId::Conditions {
        terms.timeout = terms.timeout.max(UNTIL_PRESSURE_ENDS);
        terms.reboot_timeout = terms.reboot_timeout.max(UNTIL_PRESSURE_ENDS);
    }
    for probes in [&mut terms.before, &mut terms.after] {
        probes.node.clone_from(&watched.after.node);
        probes.checks.clone_from(&watched.after.checks);
        probes.units.extend(watched.after.units.iter().cloned());
    }
    terms
}

impl<M: Effects> Engine<'_, M> {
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
        let (problems, watched) = (&watching.problems, &watching.trial);
        // The check must have been made just now, but a drain is not given up between two rounds.
        let is_fresh = |seen| draining.is_some() || now.saturating_sub(seen) < INTERVAL;
        let Some(problem) = watching
            .lasting(&watch)
            .filter(|problem| is_fresh(problem.seen))
        else {
            return Ok(false);
        };
        let (assignment, is_repeat) = (last.assignment.clone(), problem.is_repeat(&watch));
        let circumstances = Circumstances {
            permission: request.go_back,
            is_paused: request.policy.is_paused,
            is_cut_off: problems.is_cut_off,
            is_first: watched.is_first,
            is_repeat,
            runs_control_plane: self.runs_control_plane(watched)?,
            has_order: self.has_order(request),
        };
        let Some(licence) = watch::licence(problem, circumstances) else {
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
        let earlier_suspects = watch
            .suspicion
            .iter()
            .flat_map(|suspicion| &suspicion.checks)
            .copied();
        let others = problems.open.iter();
        let others = others.filter(|other| other.finding.check != problem.finding.check);
        let mut experiment = Experiment {
            suspicion: Suspicion {
                config: self.journal.config_name().unwrap_or_default().to_owned(),
                checks: earlier_suspects.chain([problem.finding.id]).collect(),
                reason: self.redact(&explain(machine, &problem.finding, lasted).await),
                began_after: problem.since,
                needs_reboot: watch.needs_reboot,
            },
            suspect: problem.into(),
            others: others.map(Into::into).collect(),
            is_final: is_repeat || request.go_back == Some(GoBack::Follow),
            is_undrained: licence == Licence::WithoutDrain || circumstances.has_order,
            secrets: SecretValues::Present,
        };
        let may_be_outage = problem.finding.fault == Fault::MayBeOutside && !problems.is_cut_off;
        let prepared =
            self.prepare_experiment(request, &watch, may_be_outage, &mut experiment.secrets);
        let mut prepared = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) if sys::is_transient(&error) => return Err(error),
            Err(error) => {
                let note = self.redact(&format!(
                    "the node cannot go back to {}: {error:#}",
                    watch.earlier.shown_name()
                ));
                if let Some(watching) = &mut self.watching {
                    watching.stuck_on.insert(experiment.suspect.check);
                }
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

    /// The update to the earlier config. The error says why there is none.
    async fn prepare_experiment(
        &self,
        request: &Request,
        watch: &Watch,
        may_be_outage: bool,
        secrets: &mut SecretValues,
    ) -> Result<Prepared> {
        ensure!(
            watch.inconclusive_attempts < MAX_INCONCLUSIVE_ATTEMPTS,
            "{MAX_INCONCLUSIVE_ATTEMPTS} attempts have failed"
        );
        let purpose = Purpose::Experiment {
            reboots: watch.needs_reboot,
        };
        let prepared = fallback_config::prepare(
            &self.host,
            &self.journal,
            &watch.earlier,
            (request, purpose),
            secrets,
            &self.redactor,
        )
        .await?;
        ensure!(
            *secrets == SecretValues::Present || !may_be_outage,
            "it differs only in the values of Secrets, and a possible outage does not bring old values back"
        );
        Ok(prepared)
    }

    /// Starts the runtime and the kubelet, once, in an experiment and in an update that finds them down
    /// in a watch. Neither the earlier files nor a fix start what the watched config has stopped.
    pub(super) async fn start_stopped_kubelet(&mut self, run: &Run<'_, M>) -> Result<()> {
        let is_excused = |id: CheckId| run.trial.excused.contains(id.label());
        let was_down = self.journal.watch.is_some()
            && (is_excused(CheckId::Kubelet) || is_excused(CheckId::Runtime));
        let is_due = (run.update.experiment.is_some() || was_down)
            && run.update.boots == 0
            && !std::mem::replace(&mut self.scratch.tried_kubelet, true);
        let Some(kubelet) = run.trial.after.kubelet.as_ref().filter(|_| is_due) else {
            return Ok(());
        };
        if self.is_under_maintenance(run.machine, run.trial).await? {
            return Ok(());
        }
        for unit in kubelet.runtime_unit.iter().chain([&kubelet.unit]) {
            if let Err(error) = run.machine.job(Job::Start, unit, run.trial.timeout).await {
                tracing::warn!("{}", self.redact(&format!("{error:#}")));
            }
        }
        Ok(())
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
                ". It has the old values of its Secrets again, because nothing else had changed"
            }
            SecretValues::Present => "",
        };
        let reason = format!(
            "{}. This began after the trial, and ended when the node went back to {}, which undid every later change{secrets}",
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
                blame: Some(suspicion.reason.clone()),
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
        let (still_failing, earlier) = (&update.at_verdict.failing, watch.earlier.shown_name());
        let still_fails = still_failing.contains(&experiment.suspect.check);
        watch.failing = [vec![experiment.suspect], experiment.others].concat();
        let mut note = None;
        if is_called_off {
            tracing::info!("the experiment is called off");
        } else if !still_fails {
            watch.inconclusive_attempts += 1;
            let reason = update.state.undo_reason().unwrap_or_default();
            note = Some(format!(
                "an attempt to go back to {earlier} failed: {reason}"
            ));
        } else if watch.ran_units && !transaction.reboots() {
            watch.needs_reboot = true;
        } else {
            let names = watch.failing.iter().map(|failing| &failing.check);
            watch
                .acquitted
                .extend(names.filter(|name| still_failing.contains(*name)).cloned());
            (watch.suspicion, watch.needs_reboot) = (None, false);
            note = Some(format!(
                "a check failed after the trial ({}). Going back to {earlier} did not help, so the config stays",
                experiment.suspicion.reason,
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
