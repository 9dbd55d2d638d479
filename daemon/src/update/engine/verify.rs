//! The states that only watch the node.

use std::time::Duration;

use anyhow::Result;
use refit_proto::node::Outcome;

use super::{Engine, Next, Run};
use crate::{
    health::{Finding, Level, Observe, Verdict},
    mailbox::Order,
    operation::{Direction, Kind},
    store::{Cause, Ended, Restored, State, Trial, Undo, UndoReboot, Update},
    sys::watchdog,
};

/// The check that the daemon itself has come back.
pub(super) const SYNC_CHECK: &str = "refitd";

const POLL: Duration = Duration::from_millis(500);
/// A booting node has better uses for its processors.
pub(super) const BOOT_POLL: Duration = Duration::from_secs(2);
/// For a wait that can last for days.
pub(super) const SLOW_POLL: Duration = Duration::from_secs(5);
/// From when on the node says what a trial waits for. A good trial seldom costs that write to its Node.
const LONG: Duration = Duration::from_secs(15);

/// The failed check, what it found, and the cause from the log.
pub(super) async fn explain(machine: &impl Observe, finding: &Finding, within: Duration) -> String {
    let cause = match &finding.log {
        Some(log) => machine.cause(log, within).await,
        None => None,
    };
    let cause = cause.map(|cause| format!(". The log says: {cause}"));
    let Finding { check, detail, .. } = finding;
    format!("{check}: {detail}{}", cause.unwrap_or_default())
}

/// A check that guards nothing, as a misspelt one does, must not look as if it did.
fn note_if_ignored(finding: &Finding, trial: &Trial) -> Option<String> {
    let Finding { check, detail, .. } = finding;
    if finding.level == Level::Unknown {
        return Some(format!("{check} is unknown: {detail}"));
    }
    (finding.level.is_unhealthy() && trial.excused.contains(check))
        .then(|| format!("{check} was failing before the update, and did not count: {detail}"))
}

fn server_is_reachable(findings: &[Finding]) -> bool {
    findings.iter().all(|f| f.level != Level::Unreachable)
}

/// Whether the API server is unreachable, and nothing else is wrong.
fn only_unreachable(findings: &[Finding], trial: &Trial) -> bool {
    let counted = findings
        .iter()
        .filter(|f| !trial.excused.contains(&f.check));
    let levels: Vec<_> = counted.map(|finding| finding.level).collect();
    let has = |level| levels.contains(&level);
    has(Level::Unreachable) && !has(Level::Failing) && !has(Level::Failed)
}

impl<M: Observe> Engine<'_, M> {
    async fn evaluate(&mut self, run: &Run<'_, M>) -> (Verdict, Vec<Finding>) {
        let (update, trial) = (&run.update, run.trial);
        let mut findings = run.machine.observe(trial.probes(update)).await;
        if let Some(workloads) = &trial.workloads {
            let for_undo = workloads.for_undo();
            let workloads = update.state.direction().pick(&for_undo, workloads);
            let found = self
                .scratch
                .workloads
                .observe(workloads, trial.probes(update), &findings);
            let found = watchdog::during(found).await;
            findings.extend(found);
        }
        // A node that can start no pod may look healthy, and could never be sent a fix.
        let needs_sync = trial.from_cluster && update.state.direction() == Direction::Apply;
        if needs_sync && !self.sync_is_up && server_is_reachable(&findings) {
            let detail =
                "it has not reached the cluster since the boot; see whether its pod can start";
            findings.push(Finding::good(SYNC_CHECK).with(Level::Failing, detail));
        }
        for finding in &mut findings {
            finding.detail = self.redact(&finding.detail);
        }
        let scratch = &mut self.scratch;
        scratch.notes = Vec::from_iter(findings.iter().filter_map(|f| note_if_ignored(f, trial)));
        let failing = findings.iter().filter(|f| f.level.is_unhealthy());
        scratch.excused = failing
            .filter_map(|f| trial.excused.get(&f.check).cloned())
            .collect();
        let evaluator = scratch.evaluator.get_or_insert_with(|| {
            let mut evaluator = trial.evaluator(update);
            // The last config that booted is still to be tried, so a failed undo is not the end.
            evaluator.wait_for_timeout &= update.boots == 0 || self.journal.fallback.is_none();
            evaluator
        });
        let elapsed = run.machine.now().since(&update.since);
        let verdict = evaluator.evaluate(&findings, elapsed);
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
            scratch.workloads.end(trial.probes(update)).await;
        }
        (verdict, findings)
    }

    pub(super) async fn verify(&mut self, run: Run<'_, M>) -> Result<Next> {
        let operations = &run.transaction.operations;

        let undo = match run.update.state.clone() {
            State::Undoing {
                undo,
                restored: Restored::All,
                ..
            } => Some(undo),
            State::Undoing { undo, .. } => {
                return self.enter(run.update, State::Restoring { undo, again: true });
            }
            _ => {
                operations.iter().try_for_each(|o| o.verify(run.machine))?;
                None
            }
        };

        let (finding, findings) = match self.evaluate(&run).await {
            (Verdict::Undecided, _) if run.update.boots > 0 => return Ok(Next::After(BOOT_POLL)),
            (Verdict::Undecided, _) => {
                let elapsed = run.machine.now().since(&run.update.since);
                let left = self
                    .scratch
                    .evaluator
                    .as_ref()
                    .and_then(|it| it.left_to_hold(elapsed));
                return Ok(Next::After(left.map_or(POLL, |left| left.min(POLL))));
            }
            (Verdict::Healthy, _) if undo.is_some() => {
                return self.end(run.update, run.transaction);
            }
            (Verdict::Healthy, _) if self.start_untried(&run).await? => {
                self.scratch.evaluator = None;
                return Ok(Next::Now);
            }
            (Verdict::Healthy, _) if operations.iter().any(Kind::needs_commit) => {
                return self.enter(run.update, State::Committing);
            }
            (Verdict::Healthy, _) => return self.keep(run),
            (Verdict::Unhealthy(finding), findings) => (finding, findings),
        };
        let (update, now) = (run.update, run.machine.now());
        // The cause may date from the activation, just before this step.
        let within = now.since(&update.since) + SLOW_POLL;
        let reason = self.redact(&explain(run.machine, &finding, within).await);
        let outage = only_unreachable(&findings, run.trial);
        let Some(undo) = undo else {
            let cause = match outage {
                true => Cause::ServerUnreachable,
                false => Cause::Failed,
            };
            return self.undo(update, cause, reason);
        };
        let can_ask = run.trial.from_cluster && server_is_reachable(&findings);
        let reboot = match can_ask && !run.transaction.drains() {
            true => UndoReboot::AfterDrain,
            false => UndoReboot::AtOnce,
        };
        if let Some(state) = update
            .undo_by_reboot(&undo, reboot)
            .filter(|_| run.trial.undo_may_reboot)
        {
            tracing::warn!("the undo goes on to a reboot, because still: {reason}");
            return self.enter(update, state);
        }
        let state = update.after_failed_undo(&undo, outage);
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
        let state = run.update.after_failed_undo(&undo, false);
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
                journal.last = Some(Ended {
                    assignment: update.assignment.clone(),
                    outcome: Outcome::UndoFailed { reason },
                    notes: Vec::new(),
                });
            }
            journal.update = Some(update.enter(state, now));
        })?;
        Ok(Next::Now)
    }

    /// Waits, for however long, until the API server is back or other work comes.
    pub(super) async fn await_server(
        &mut self,
        run: Run<'_, M>,
        reason: String,
        other: Option<&Order>,
    ) -> Result<Next> {
        if other.is_some() {
            return self.end(run.update, run.transaction);
        }
        let (verdict, findings) = self.evaluate(&run).await;
        let (update, now) = (run.update, run.machine.now());
        let is_overdue = now.since(&update.since) > run.trial.timeout(&update) * 2;
        match verdict {
            Verdict::Healthy => {
                tracing::info!("the API server is back; trying {} again", update.assignment);
                self.record(update.retry(now))
            }
            // The server is back and the node is not healthy, so the undo is verified anew.
            Verdict::Unhealthy(_) if is_overdue && server_is_reachable(&findings) => {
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
