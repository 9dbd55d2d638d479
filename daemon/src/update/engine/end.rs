//! The end of an update: what the journal says once it is kept or undone.

use anyhow::Result;
use refit_proto::node::Outcome;

use super::{Engine, Next, Run, Scratch};
use crate::{
    operation::{Direction, Kind},
    store::{Current, Ended, Record, State, Transaction, Update},
    update::{Effects, reboot_request},
};

impl<M: Effects> Engine<'_, M> {
    pub(super) fn keep(&mut self, run: Run<'_, M>) -> Result<Next> {
        let (node, operations) = (self.node(&run), run.transaction.operations.iter());
        let notes: Vec<_> = operations
            .flat_map(|operation| operation.notes(&node))
            .collect();
        self.scratch.notes.extend(notes);
        self.end(run.update, run.transaction)
    }

    /// Makes the new config the current one, or closes the undo.
    pub(super) fn end(&mut self, update: Update, transaction: &Transaction) -> Result<Next> {
        if let Some(experiment) = update.experiment.clone() {
            return self.end_experiment(&update, experiment, transaction);
        }
        if let Some(result) = update.repair_of.clone() {
            return self.end_repair(&update, result, transaction);
        }
        let asked = transaction.reboot_when.as_deref();
        let asked = asked.filter(|_| transaction.reboots());
        let answered = asked.map(|path| reboot_request::token(self.host.tree(), path));
        let notes = [&transaction.notes[..], &self.scratch.notes].concat();
        let direction = update.state.direction();
        let ending = direction.pick("undone", "kept");
        tracing::info!(config = %update.assignment, "the update is {ending}");
        let fallback = self.fallback_after(&update, transaction)?;
        let watch = match direction {
            Direction::Apply => self.watch_after(&update, transaction)?,
            Direction::Undo => self.journal.watch.clone(),
        };
        let is_mixed = self.stays_mixed(&update, transaction)?;
        self.amend(|journal| {
            (journal.update, journal.fallback) = (None, fallback);
            (journal.watch, journal.suspicion) = (watch, None);
            journal.repair_awaits_reboot &= !update.assignment.is_reboot();
            let Some(outcome) = update.outcome(journal.config_name()) else {
                return;
            };
            if direction == Direction::Apply {
                let (name, record) = (update.assignment.config.clone(), transaction.record.clone());
                journal.forget_unrestored(transaction);
                journal.current = Some(Current {
                    name,
                    is_mixed,
                    record,
                });
            }
            // A failed undo was counted when it failed.
            let counted = matches!(update.state, State::UndoFailed { .. });
            journal.rollbacks += u64::from(outcome != Outcome::Done && !counted);
            if let Some(token) = answered {
                journal.answered_reboot = token;
            }
            journal.last = Some(Ended::new(update.assignment, outcome, notes));
        })?;
        Ok(self.forget_update())
    }

    /// A reboot on the node's own copy of its config leaves the entries that stayed after a failed boot.
    fn stays_mixed(&self, update: &Update, transaction: &Transaction) -> Result<bool> {
        let (store, current) = (self.host.store, self.journal.current.as_ref());
        let is_kept = update.state.direction() == Direction::Apply;
        let was_mixed = current
            .is_some_and(|current| current.is_mixed && current.name == update.assignment.config);
        Ok(is_kept
            && was_mixed
            && store.value::<Record>(&transaction.record)?.config
                == store.record(&self.journal)?.config)
    }

    pub(super) fn forget_update(&mut self) -> Next {
        (self.transaction, self.boot_check, self.scratch) = (None, None, Scratch::default());
        self.watching = None;
        self.load_secrets(None);
        self.collect_garbage(false);
        Next::Now
    }
}
