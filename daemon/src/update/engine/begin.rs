//! From an order to an update in the journal, or to an answer that needs none.

use std::time::Duration;

use anyhow::{Result, bail};
use refit_proto::{
    api::CheckId,
    node::{Assignment, Outcome},
};

use super::{Engine, Next};
use crate::{
    disk::Digest,
    health::{self, workloads},
    mailbox::{Order, Origin, Request, Resolved, Target},
    store::{Current, Ended, Journal, Moment, State, Transaction, Update},
    sys,
    update::{Effects, Fetched, prepare},
};

const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// Allows for three calls that systemd does not answer. After it, an error is no longer transient.
const RETRY_FOR: Duration = Duration::from_secs(300);

enum Start {
    AwaitDrain,
    AwaitDownload,
    /// The node needs no change. The digest names the record to make current.
    Nothing(Option<Digest>, Vec<String>),
    /// The digest is that of the stored transaction.
    Update(Digest),
}

impl<M: Effects> Engine<'_, M> {
    /// `failing_since` is when the first of earlier attempts at this order failed.
    pub(super) async fn begin(
        &mut self,
        request: &Request,
        order: &Order,
        failing_since: Option<Moment>,
    ) -> Result<Next> {
        let assignment = order.assignment.clone();
        let current = self.journal.current.as_ref();
        if order.target == Target::Current && current.is_none_or(|c| c.name != assignment.config) {
            // The order crossed a commit, or was meant for another guard. A new one will bring the config.
            return Ok(Next::Idle);
        }
        if self.host.store.has_unsaved_conversion() {
            // From here on, garbage can be collected. If this fails, so will the update's own writes.
            self.amend_or_warn(|_| {});
        }
        if let Target::Resolved(resolved) = &order.target {
            self.load_secrets(Some(resolved));
        }
        let started = match self.stage(request, order).await {
            Ok(Start::AwaitDrain) => {
                (self.draining, self.needs_drain) = (Some(assignment), Some(request.clone()));
                return Ok(if self.is_checking_itself() {
                    Next::Now
                } else {
                    Next::Idle
                });
            }
            Ok(Start::AwaitDownload) => return Ok(Next::Now),
            Ok(Start::Nothing(record, notes)) => self.amend(|journal| {
                if let Some(record) = record {
                    let name = assignment.config.clone();
                    journal.current = Some(Current {
                        name,
                        is_mixed: false,
                        record,
                    });
                }
                journal.suspicion = None;
                answer(journal, assignment, Outcome::Done, notes);
            }),
            Ok(Start::Update(transaction)) => {
                self.transaction = None;
                let update = Update::begin(assignment, transaction, self.now());
                self.record(update).map(drop)
            }
            Err(error) => Err(error),
        };
        if let Err(error) = started {
            let (assignment, now) = (order.assignment.clone(), self.now());
            let since = failing_since.unwrap_or(now.clone());
            let may_retry = self.host.machine.is_some() && now.since(&since) < RETRY_FOR;
            let reason = self.redact(&format!("{error:#}"));
            let tries_again = may_retry && sys::is_transient(&error);
            // What was stored may be what has filled the disk.
            self.collect_garbage(tries_again);
            if tries_again {
                tracing::warn!("cannot prepare {assignment}, and will try again: {reason}");
                self.retrying = Some((assignment, since));
                return Ok(Next::After(RETRY_PAUSE));
            }
            self.refuse(assignment, reason);
        }
        self.collect_garbage(false);
        Ok(Next::Now)
    }

    /// The refusal is reported even if the journal cannot be saved.
    fn refuse(&mut self, assignment: Assignment, reason: String) {
        tracing::warn!("refusing {assignment}: {reason}");
        let outcome = Outcome::Refused { reason };
        self.journal.suspicion = None;
        answer(&mut self.journal, assignment, outcome, Vec::new());
        self.amend_or_warn(|_| {});
    }

    /// Checks the order, and stores all that its update will need.
    async fn stage(&mut self, request: &Request, order: &Order) -> Result<Start> {
        let store = self.host.store;
        let own_copy;
        let resolved = match &order.target {
            Target::Resolved(resolved) => resolved,
            Target::Unusable(why) => bail!("{why}"),
            Target::Current if order.assignment.is_reboot() => {
                own_copy = Resolved::stored(store.current_config(&self.journal)?);
                &own_copy
            }
            Target::Current => return Ok(Start::Nothing(None, Vec::new())),
        };
        let Some(fetched) = self.fetch(order, &request.policy, resolved).await? else {
            return Ok(Start::AwaitDownload);
        };
        let mut prepared = prepare(&self.host, &self.journal, request, order, &fetched).await?;
        for note in &mut prepared.transaction.notes {
            *note = self.redact(note);
        }
        if prepared.transaction.is_empty() {
            store.put(&prepared.objects)?;
            let Transaction { record, notes, .. } = prepared.transaction;
            return Ok(Start::Nothing(Some(record), notes));
        }
        let transaction = &mut prepared.transaction;
        match order.origin {
            _ if order.drained || !transaction.drains() => {}
            Origin::FirstBoot => {
                bail!("the node lacks parts of its first config that need a drain")
            }
            Origin::Cluster | Origin::Local => {
                self.note_usage(&order.assignment, transaction).await;
                return Ok(Start::AwaitDrain);
            }
        }
        let noted = self
            .usage_before_drain
            .as_ref()
            .filter(|(noted_for, _)| *noted_for == order.assignment);
        let workloads = transaction
            .trial
            .as_mut()
            .and_then(|trial| trial.workloads.as_mut());
        if let Some(((_, room), workloads)) = noted.zip(workloads) {
            workloads.room.clone_from(room);
        }
        self.take_baseline(request, &fetched, transaction).await?;
        prepared.save(store).map(Start::Update)
    }

    /// Remembers what the pods take before the drain evicts them.
    async fn note_usage(&mut self, assignment: &Assignment, transaction: &Transaction) {
        let is_noted = self
            .usage_before_drain
            .as_ref()
            .is_some_and(|(noted_for, _)| noted_for == assignment);
        let trial = transaction.trial.as_ref();
        if let Some(trial) = trial.filter(|trial| trial.workloads.is_some() && !is_noted) {
            match workloads::room_in_use(&trial.before).await {
                Ok(room) => self.usage_before_drain = Some((assignment.clone(), room)),
                Err(error) => tracing::warn!("cannot tell how much room the pods take: {error:#}"),
            }
        }
    }

    /// Notes in the transaction's trial what works before the update.
    pub(super) async fn take_baseline(
        &self,
        request: &Request,
        fetched: &Fetched,
        transaction: &mut Transaction,
    ) -> Result<()> {
        let keeps_pod = !transaction.reboots();
        if let Some((machine, trial)) = self.host.machine.zip(transaction.trial.as_mut()) {
            let mut baseline = health::baseline(machine, trial, keeps_pod).await?;
            transaction.notes.append(&mut baseline.notes);
            trial.start_from(baseline)?;
            if let Some(left) = self
                .journal
                .unrestored
                .as_ref()
                .filter(|_| fetched.packages.retries_unrestored)
            {
                // What fails now may be the doing of the packages that are on trial again.
                trial.excused.retain(|check| left.excused.contains(check));
                trial.after.units.extend(left.units.clone());
            }
            if request.from_standby {
                trial.excused.insert(CheckId::Daemon.label().into());
            }
        }
        Ok(())
    }
}

/// Ends an assignment that changed nothing. That cannot have fixed a node whose
/// undo failed, so such a node stays as it is, unless someone asked for a retry.
fn answer(journal: &mut Journal, assignment: Assignment, mut outcome: Outcome, notes: Vec<String>) {
    journal.update.take_if(|_| assignment.attempt.is_some());
    if let Some((update, last)) = journal.update.as_mut().zip(journal.last.take()) {
        (update.assignment, update.repair_of) = (assignment.clone(), None);
        if let Outcome::Refused { reason } = outcome {
            update.state = State::UndoFailed { reason };
        }
        outcome = last.outcome;
    }
    journal.last = Some(Ended::new(assignment, outcome, notes));
}
