//! The states that only watch the node.

use std::time::Duration;

use anyhow::Result;
use refit_proto::{api::CheckId, node::Outcome, text};

use super::{Engine, Next, Run};
use crate::{
    health::{Finding, Level, Verdict, has_fault_on_node, may_be_outage, server_is_reachable},
    mailbox::Order,
    operation::{Direction, Kind},
    store::{AtVerdict, Cause, Ended, Record, State, Trial, Undo, UndoReboot, Update},
    update::Effects,
};

const POLL: Duration = Duration::from_millis(500);
/// A booting node has better uses for its processors.
pub(super) const BOOT_POLL: Duration = Duration::from_secs(2);
/// For a wait that can last for days.
pub(super) const SLOW_POLL: Duration = Duration::from_secs(5);
/// After this long the node reports what its trial waits for. Most trials end sooner, which saves a write to the Node.
const LONG: Duration = Duration::from_secs(15);
/// How long a cluster may need after an outage until it starts pods again.
const RECOVERY: Duration = Duration::from_secs(180);

/// The failed check, what it found, and the cause from the log.
pub(super) async fn explain(machine: &impl Effects, finding: &Finding, within: Duration) -> String {
    let cause = match &finding.log {
        Some(log) => machine.cause(log, within).await,
        None => None,
    };
    let cause = cause.map(|cause| format!(". The log says: {cause}"));
    format!(
        "{finding}{}{}",
        cause.unwrap_or_default(),
        advice_to_skip(finding.id)
    )
}

/// Suggests skipping the check, if a change could be meant to make it fail.
fn advice_to_skip(id: CheckId) -> String {
    use CheckId::{Conditions, NewPod, Pods, PoolChecks, StaticPods, Units};
    let is_never_meant = matches!(
        id,
        Conditions | NewPod | Pods | PoolChecks | StaticPods | Units
    );
    if id.can_be_skipped() && !is_never_meant {
        format!(". If the change is meant to do this, add {id} to the pool's rollout.trial.skip")
    } else {
        String::new()
    }
}

/// Notes a check that did not count, such as a misspelt check, so that nobody relies on it.
fn note_if_ignored(finding: &Finding, trial: &Trial) -> Option<String> {
    let Finding { check, detail, .. } = finding;
    if finding.level == Level::Unknown {
        return Some(format!("{check} is unknown: {detail}"));
    }
    (finding.level.is_unhealthy() && trial.excused.contains(check))
        .then(|| format!("{check} was failing before the update, and did not count: {detail}"))
}

impl<M: Effects> Engine<'_, M> {
    async fn evaluate(&mut self, run: &Run<'_, M>) -> (Verdict, Vec<Finding>) {
        let (update, trial) = (&run.update, run.trial);
        let (terms, probes) = (trial.terms(update), trial.probes(update));
        let mut findings = self
            .scratch
            .checker
            .observe(run.machine, &terms, probes)
            .await;
        // A node that can start no pod may look healthy, and could never be sent a fix.
        let needs_sync = trial.from_cluster && update.state.direction() == Direction::Apply;
        if needs_sync && !self.sync_is_up && server_is_reachable(&findings) {
            let detail =
                "it has not reached the cluster since the boot; see whether its pod can start";
            findings.push(Finding::good(CheckId::Daemon).with(Level::Failing, detail));
        }
        for finding in &mut findings {
            finding.detail = self.redact(&finding.detail);
        }
        let scratch = &mut self.scratch;
        scratch.notes = findings
            .iter()
            .filter_map(|finding| note_if_ignored(finding, trial))
            .collect();
        let evaluator = scratch.evaluator.get_or_insert_with(|| {
            let mut evaluator = trial.evaluator(update);
            // The last config that booted is still to be tried, so a failed undo is not the end.
            evaluator.wait_for_timeout &=
                update.boots == 0 || self.journal.fallback.is_none() || update.experiment.is_some();
            evaluator
        });
        let elapsed = run.machine.now().since(&update.since);
        let verdict = evaluator.evaluate(&findings, elapsed);
        if elapsed > LONG
            && (!server_is_reachable(&findings) || may_be_outage(&findings, &trial.excused))
        {
            scratch.outage_seen = Some(run.machine.now());
        }
        let counts = |f: &&Finding| f.level.is_unhealthy() && !trial.excused.contains(&f.check);
        let mut before = std::mem::take(&mut scratch.awaited);
        for Finding { check, detail, .. } in
            findings.iter().filter(counts).filter(|_| elapsed > LONG)
        {
            let found = before.remove(check).unwrap_or_else(|| {
                tracing::info!("waiting for the check {check}: {detail}");
                format!("{check}: {detail}")
            });
            scratch.awaited.insert(check.clone(), found);
        }
        // A state that waits for health keeps its probe pod, or it would start one at every poll.
        let is_final = verdict == Verdict::Healthy
            || verdict != Verdict::Undecided && update.state.step().is_some();
        if is_final {
            // The undo needs the old pod, to see whether a reboot must follow.
            let is_needed = verdict != Verdict::Healthy
                && update.state.direction() == Direction::Apply
                && trial.undo_may_reboot;
            let old_pod = terms.old_pod().filter(|_| !is_needed);
            scratch.checker.end(probes, old_pod).await;
        }
        (verdict, findings)
    }

    /// The update's files that the boot has changed, as cloud-init does with some.
    fn changed_by_boot(&self, run: &Run<'_, M>) -> Result<Option<Finding>> {
        if run.update.boots == 0 || !run.trial.makes(CheckId::Files) {
            return Ok(None);
        }
        let record: Record = self.host.store.value(&run.transaction.record)?;
        let operations = run.transaction.operations.iter();
        let written = operations.flat_map(|operation| operation.files(Direction::Apply));
        let changed = written
            .map(|(path, _)| path)
            .filter(|path| !record.is_intact(self.host.tree(), path));
        let changed = text::some_of(changed, 5);
        let detail = format!("the boot has changed {changed}; stop the program that writes there");
        Ok(
            (!changed.is_empty())
                .then(|| Finding::good(CheckId::Files).with(Level::Failed, detail)),
        )
    }

    pub(super) async fn verify(&mut self, mut run: Run<'_, M>) -> Result<Next> {
        let operations = &run.transaction.operations;

        let undo = match run.update.state.clone() {
            // The fault was there before the experiment, and the watch goes on looking at it.
            State::Undoing { .. } if run.update.experiment.is_some() => {
                return self.end(run.update, run.transaction);
            }
            State::Undoing { undo, .. } => Some(undo),
            _ => {
                operations.iter().try_for_each(|o| o.verify(run.machine))?;
                self.start_stopped_kubelet(&run).await?;
                None
            }
        };

        let (mut verdict, mut findings) = self.evaluate(&run).await;
        if verdict == Verdict::Healthy
            && undo.is_none()
            && let Some(finding) = self.changed_by_boot(&run)?
        {
            findings.push(finding.clone());
            verdict = Verdict::Unhealthy(finding);
        }
        if undo.is_none() {
            let failing = findings
                .iter()
                .filter(|f| f.level.is_unhealthy() && f.level != Level::Starting);
            run.update.at_verdict = AtVerdict {
                failing: failing.map(|finding| finding.check.clone()).collect(),
                lacks_witness: findings.iter().any(Finding::lacks_witness),
            };
        }
        let finding = match verdict {
            Verdict::Undecided if run.update.boots > 0 => return Ok(Next::After(BOOT_POLL)),
            Verdict::Undecided => {
                let elapsed = run.machine.now().since(&run.update.since);
                let left = self
                    .scratch
                    .evaluator
                    .as_ref()
                    .and_then(|evaluator| evaluator.left_to_hold(elapsed));
                return Ok(Next::After(left.map_or(POLL, |left| left.min(POLL))));
            }
            Verdict::Healthy
                if undo
                    .as_ref()
                    .is_some_and(|undo| run.update.needs_repeating(undo)) =>
            {
                tracing::info!(
                    "an outage may have ended meanwhile; trying {} again",
                    run.update.assignment
                );
                return self.record(run.update.retry(run.machine.now()));
            }
            Verdict::Healthy if undo.is_some() => {
                return self.end(run.update, run.transaction);
            }
            Verdict::Healthy if self.start_untried(&run).await? => {
                self.scratch.evaluator = None;
                return Ok(Next::Now);
            }
            Verdict::Healthy if operations.iter().any(Kind::needs_commit) => {
                let notes = std::mem::take(&mut self.scratch.notes);
                let next = self.enter(run.update, State::Committing);
                self.scratch.notes = notes;
                return next;
            }
            Verdict::Healthy => return self.keep(run),
            Verdict::Unhealthy(finding) => finding,
        };
        let (update, now) = (run.update, run.machine.now());
        // The cause may date from the activation, just before this step.
        let within = now.since(&update.since) + SLOW_POLL;
        let reason = self.redact(&explain(run.machine, &finding, within).await);
        let outage = may_be_outage(&findings, &run.trial.excused);
        let was_outage = self.scratch.outage_seen.as_ref();
        let is_recovering = was_outage.is_some_and(|then| now.since(then) < RECOVERY)
            && !has_fault_on_node(&findings, &run.trial.excused);
        let Some(undo) = undo else {
            let cause = if outage || is_recovering {
                Cause::MayBeOutage
            } else {
                Cause::Failed
            };
            return self.undo(update, cause, reason);
        };
        let can_ask = run.trial.from_cluster && server_is_reachable(&findings);
        let reboot = if can_ask && !run.transaction.drains() {
            UndoReboot::AfterDrain
        } else {
            UndoReboot::AtOnce
        };
        if let Some(state) = update
            .undo_by_reboot(&undo, reboot)
            .filter(|_| run.trial.undo_may_reboot)
        {
            tracing::warn!("the undo goes on to a reboot, because still: {reason}");
            return self.enter(update, state);
        }
        let state = update.after_failed_undo(&undo, outage || is_recovering);
        // A node that lacks only a registry or the like can run pods, and must not stay cordoned.
        if outage && server_is_reachable(&findings) && matches!(state, State::UndoFailed { .. }) {
            self.scratch
                .notes
                .push(format!("the old config is back, and still: {reason}"));
            return self.end(update, run.transaction);
        }
        let reason = format!(
            "{}. The old config is back, and still: {reason}",
            undo.reason
        );
        self.give_up(update, state, reason)
    }

    /// Holds back the reboot of an undo until the node is drained. Other work ends the wait.
    pub(super) fn await_drain(
        &mut self,
        run: Run<'_, M>,
        undo: Undo,
        other: Option<&Order>,
    ) -> Result<Next> {
        if other.is_none() && run.machine.now().since(&run.update.since) < run.trial.reboot_timeout
        {
            self.draining = Some(run.update.assignment);
            return Ok(Next::After(SLOW_POLL));
        }
        let state = run.update.after_failed_undo(&undo, true);
        let reason = format!(
            "{}. The old config is back and has not helped, and the node was not drained for a reboot",
            undo.reason
        );
        self.give_up(run.update, state, reason)
    }

    /// Goes on to a state that only waits.
    pub(super) fn give_up(&mut self, update: Update, state: State, reason: String) -> Result<Next> {
        let now = self.now();
        tracing::error!("{reason}");
        self.amend(|journal| {
            if matches!(state, State::UndoFailed { .. }) {
                journal.rollbacks += 1;
                journal.last = Some(Ended::new(
                    update.assignment.clone(),
                    Outcome::UndoFailed { reason },
                    Vec::new(),
                ));
            }
            journal.update = Some(update.enter(state, now));
        })?;
        Ok(Next::Now)
    }

    /// Waits, for however long, until the outage has ended or other work comes.
    pub(super) async fn await_server(
        &mut self,
        run: Run<'_, M>,
        reason: String,
        other: Option<&Order>,
    ) -> Result<Next> {
        if other.is_some() {
            self.scratch.checker.end(&run.trial.before, None).await;
            return self.end(run.update, run.transaction);
        }
        let (verdict, _) = self.evaluate(&run).await;
        let (update, now) = (run.update, run.machine.now());
        let outage_ended = self.scratch.outage_seen.as_ref().unwrap_or(&update.since);
        let is_overdue = now.since(outage_ended) > RECOVERY;
        match verdict {
            Verdict::Healthy => {
                tracing::info!("the outage has ended; trying {} again", update.assignment);
                self.record(update.retry(now))
            }
            // The outage has ended and the node is not healthy, so the undo is verified anew.
            Verdict::Unhealthy(_) if is_overdue => {
                self.enter(update, State::verifying_undo(reason))
            }
            _ => Ok(Next::After(SLOW_POLL)),
        }
    }

    /// Waits, for however long, until the node is healthy on its old config.
    pub(super) async fn await_health(&mut self, run: Run<'_, M>) -> Result<Next> {
        match self.evaluate(&run).await.0 {
            Verdict::Healthy => self.end(run.update, run.transaction),
            _ => Ok(Next::After(SLOW_POLL)),
        }
    }
}
