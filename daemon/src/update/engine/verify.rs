//! The steps that only watch the node.

use std::time::Duration;

use anyhow::Result;
use refit_proto::node::Outcome;

use super::{Engine, Next};
use crate::{
    boot,
    health::{Finding, Level, Verdict},
    machine::Machine,
    store::{Ended, Script, Step, Trial, Undo, Update},
    update::Order,
};

const POLL: Duration = Duration::from_millis(500);
/// A booting node has better uses for its processors.
const BOOT_POLL: Duration = Duration::from_secs(2);
/// For a wait that can last for days.
const SLOW_POLL: Duration = Duration::from_secs(5);

/// The failed check, what it found, and the cause from the log.
async fn explain(machine: &impl Machine, finding: &Finding, within: Duration) -> String {
    let cause = match &finding.log {
        Some(log) => machine.cause(log, within).await,
        None => None,
    };
    let cause = cause.map(|cause| format!(". The log says: {cause}"));
    format!(
        "{}: {}{}",
        finding.check,
        finding.detail,
        cause.unwrap_or_default()
    )
}

/// A check that guards nothing, as a misspelt one does, must not look as if it did.
fn unjudged(finding: &Finding, trial: &Trial) -> Option<String> {
    let Finding { check, detail, .. } = finding;
    if finding.level == Level::Unknown {
        return Some(format!("{check} is unknown: {detail}"));
    }
    (finding.level.is_failing() && trial.excused.contains(check))
        .then(|| format!("{check} was failing before the update, and did not count: {detail}"))
}

/// Whether the API server is away, and nothing else is wrong.
fn only_away(findings: &[Finding], trial: &Trial) -> bool {
    let counted = findings
        .iter()
        .filter(|f| !trial.excused.contains(&f.check));
    let levels: Vec<_> = counted.map(|finding| finding.level).collect();
    levels.contains(&Level::Away)
        && !levels
            .iter()
            .any(|l| matches!(l, Level::Bad | Level::Broken))
}

impl<M: Machine> Engine<'_, M> {
    async fn weigh(
        &mut self,
        machine: &M,
        update: &Update,
        trial: &Trial,
    ) -> (Verdict, Vec<Finding>) {
        let mut findings = machine.observe(trial.probes(update)).await;
        // A node that can start no pod may look well, and could never be sent a cure.
        let reachable = findings.iter().all(|finding| finding.level != Level::Away);
        if trial.from_cluster && update.undo.is_none() && reachable && !self.heard {
            let detail =
                "it has not reached the cluster since the boot; see whether its pod can start";
            findings.push(Finding::good("refitd").but(Level::Bad, detail));
        }
        self.step.notes = findings.iter().filter_map(|f| unjudged(f, trial)).collect();
        let judge = self.step.judge.get_or_insert_with(|| trial.judge(update));
        (
            judge.weigh(&findings, machine.now().since(&update.since)),
            findings,
        )
    }

    pub(super) async fn verify(
        &mut self,
        machine: &M,
        update: Update,
        script: &Script,
        trial: &Trial,
    ) -> Result<Next> {
        if update.undo.as_ref().is_some_and(|undo| undo.incomplete) {
            return self.go_to(update, Step::Switch);
        }
        if let Some(change) = script.kernel.as_ref().filter(|_| update.undo.is_none()) {
            boot::verify(&machine.facts()?, change)?;
        }
        let (finding, findings) = match self.weigh(machine, &update, trial).await {
            (Verdict::Undecided, _) if update.boots > 0 => return Ok(Next::After(BOOT_POLL)),
            (Verdict::Undecided, _) => return Ok(Next::After(POLL)),
            (Verdict::Healthy, _) if update.undo.is_some() || script.kernel.is_none() => {
                return self.end(update, script);
            }
            (Verdict::Healthy, _) => return self.go_to(update, Step::Commit),
            (Verdict::Failed(finding), findings) => (finding, findings),
        };
        let now = machine.now();
        // The cause may date from the actions, just before this step.
        let within = now.since(&update.since) + SLOW_POLL;
        let (reason, away) = (
            explain(machine, &finding, within).await,
            only_away(&findings, trial),
        );
        let Some(undo) = &update.undo else {
            tracing::warn!("undoing the update to {}: {reason}", update.assignment);
            let undo = Undo {
                reason,
                server_was_away: away,
                ..Undo::default()
            };
            return self.record(update.undone(undo, now));
        };
        let step = update.after_failed_undo(away);
        let reason = format!(
            "{}. The old config is back, and still: {reason}",
            undo.reason
        );
        tracing::error!("{reason}");
        let last = Ended {
            assignment: update.assignment.clone(),
            outcome: Outcome::UndoFailed { reason },
            notes: Vec::new(),
        };
        self.amend(|journal| {
            journal.update = Some(update.at(step, now));
            if step == Step::GivenUp {
                journal.rollbacks += 1;
                journal.last = Some(last);
            }
        })?;
        Ok(Next::Now)
    }

    /// Waits, for however long, until the node is healthy on its old config.
    pub(super) async fn watch(
        &mut self,
        machine: &M,
        mut update: Update,
        script: &Script,
        trial: &Trial,
        other: Option<&Order>,
    ) -> Result<Next> {
        let (verdict, findings) = self.weigh(machine, &update, trial).await;
        let back = findings.iter().all(|finding| finding.level != Level::Away);
        match (update.step, verdict) {
            (Step::GivenUp, Verdict::Healthy) => self.end(update, script),
            (Step::AwaitServer, _) if other.is_some() => {
                update
                    .undo
                    .iter_mut()
                    .for_each(|undo| undo.superseded = true);
                self.end(update, script)
            }
            (Step::AwaitServer, Verdict::Healthy) => {
                tracing::info!("the API server is back; trying {} again", update.assignment);
                self.record(update.retried(machine.now()))
            }
            (Step::AwaitServer, Verdict::Failed(_))
                if back && machine.now().since(&update.since) > trial.timeout(&update) * 2 =>
            {
                // The server is back and the node is not well, so the undo is judged anew.
                self.go_to(update, Step::Verify)
            }
            _ => Ok(Next::After(SLOW_POLL)),
        }
    }
}
