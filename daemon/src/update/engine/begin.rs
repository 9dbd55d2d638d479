//! From an order to an update in the journal, or to an answer that needs none.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use refit_proto::node::{Assignment, Outcome};

use super::{Engine, Next};
use crate::{
    disk::Digest,
    health::{Finding, Level},
    machine::Machine,
    store::{Current, Ended, Journal, Probes, Update},
    update::{Order, Origin, Prepared, Request, Target, prepare},
};

enum Start {
    AwaitDrain,
    /// The node has it all. The digest is that of the record to make current.
    Nothing(Option<Digest>, Vec<String>),
    /// The digest is that of the stored script.
    Update(Digest),
}

impl<M: Machine> Engine<'_, M> {
    pub(super) async fn begin(&mut self, request: &Request, order: &Order) -> Result<Next> {
        let assignment = order.assignment.clone();
        let current = self.journal.current.as_ref();
        if order.target == Target::Current && current.is_none_or(|c| c.name != assignment.config) {
            // The order crossed a commit. A new one will bring the config.
            return Ok(Next::Idle);
        }
        let started = match self.stage(request, order).await {
            Ok(Start::AwaitDrain) => {
                self.draining = Some(assignment);
                return Ok(Next::Idle);
            }
            Ok(Start::Nothing(record, notes)) => self.amend(|journal| {
                if let Some(record) = record {
                    let name = assignment.config.clone();
                    journal.current = Some(Current { name, record });
                }
                answer(journal, assignment, Outcome::Done, notes);
            }),
            Ok(Start::Update(script)) => {
                self.script = None;
                let update = Update::begin(assignment, script, self.now());
                self.record(update).map(drop)
            }
            Err(error) => {
                self.sweep();
                Err(error)
            }
        };
        let kept = started.or_else(|error| self.refuse(&order.assignment, format!("{error:#}")));
        match kept {
            Ok(()) if !self.journal.is_busy() => self.sweep(),
            Ok(()) => {}
            Err(error) => tracing::warn!("{error:#}"),
        }
        Ok(Next::Now)
    }

    /// The answer stands even where the disk cannot take it.
    fn refuse(&mut self, assignment: &Assignment, reason: String) -> Result<()> {
        tracing::warn!("refusing {assignment}: {reason}");
        let outcome = Outcome::Refused { reason };
        answer(&mut self.journal, assignment.clone(), outcome, Vec::new());
        self.amend(|_| {})
    }

    /// Checks the order, and stores all that its update will need.
    async fn stage(&self, request: &Request, order: &Order) -> Result<Start> {
        let store = self.host.store;
        let own_copy;
        let config = match &order.target {
            Target::Config(config) => config,
            Target::Unusable(why) => return Err(anyhow!("{why}")),
            Target::Current if order.assignment.is_reboot() => {
                own_copy = store.config(&store.record(&self.journal)?)?;
                &own_copy
            }
            Target::Current => return Ok(Start::Nothing(None, Vec::new())),
        };
        let Prepared {
            mut script,
            mut objects,
            ..
        } = prepare(&self.host, &self.journal, request, order, config).await?;
        if script.is_empty() {
            store.put(&objects)?;
            return Ok(Start::Nothing(Some(script.record), script.notes));
        }
        match order.origin {
            _ if order.drained || !script.drains => {}
            Origin::FirstBoot => {
                bail!("the node lacks parts of its first config that need a drain")
            }
            Origin::Cluster | Origin::Local => return Ok(Start::AwaitDrain),
        }
        if let Some((machine, trial)) = self.host.machine.zip(script.trial.as_mut()) {
            let findings = baseline(machine, &trial.before).await;
            trial.start_from(findings)?;
        }
        let reserve = script.reserve(&objects);
        let digest = objects.add_value(&script)?;
        store.put(&objects)?;
        store.reserve(reserve)?;
        Ok(Start::Update(digest))
    }
}

/// A check counts as failing before the update only if it fails each time.
async fn baseline(machine: &impl Machine, probes: &Probes) -> Vec<Finding> {
    let mut findings = machine.observe(probes).await;
    for _ in 0..2 {
        if findings.iter().any(|finding| finding.level.is_failing()) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let earlier = std::mem::replace(&mut findings, machine.observe(probes).await);
            for finding in &mut findings {
                if earlier
                    .iter()
                    .any(|e| e.check == finding.check && e.level == Level::Good)
                {
                    finding.level = Level::Good;
                }
            }
        }
    }
    findings
}

/// Ends an assignment that changed nothing. That cannot have mended a node whose
/// undo failed, so such a node stays as it is, unless someone asked for a retry.
fn answer(journal: &mut Journal, assignment: Assignment, mut outcome: Outcome, notes: Vec<String>) {
    journal.update.take_if(|_| assignment.attempt.is_some());
    if let Some((update, last)) = journal.update.as_mut().zip(journal.last.take()) {
        update.assignment = assignment.clone();
        if let Some((undo, Outcome::Refused { reason })) = update.undo.as_mut().zip(Some(outcome)) {
            undo.reason = reason;
        }
        outcome = last.outcome;
    }
    journal.last = Some(Ended {
        assignment,
        outcome,
        notes,
    });
}
