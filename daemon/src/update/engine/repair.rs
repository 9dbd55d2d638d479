//! `refit repair` for packages. Unlike a file, a package is put right on trial, since its scripts run.

use anyhow::{Context, Result};
use refit_proto::node::Outcome;

use super::{Engine, Next};
use crate::{
    disk::Digest,
    mailbox::{Request, Resolved},
    store::{Ended, Journal, Transaction, Update},
    sys::progress,
    update::{
        Effects, Purpose,
        fetch::{Terms, fetch},
        prepare,
    },
};

enum Staged {
    NothingToDo,
    /// The agent drains a node only for an assignment, which keeps drains within the pool's budget.
    NeedsDrain,
    /// The digest is that of the stored transaction.
    Update(Digest),
}

impl<M: Effects> Engine<'_, M> {
    /// The token of the last repair whose packages have been handled, or are on trial.
    pub fn repaired(&self) -> Option<&String> {
        self.repaired.as_ref()
    }

    /// `None` if no repair is asked for.
    pub(super) async fn begin_repair(&mut self, request: &Request) -> Result<Option<Next>> {
        if request.repair.is_none() || request.repair == self.repaired || self.journal.is_busy() {
            return Ok(None);
        }
        let staged = self.stage_repair(request).await;
        progress::reset();
        self.repaired.clone_from(&request.repair);
        let mut journal = self.journal.clone();
        journal.repaired.clone_from(&request.repair);
        match staged {
            Ok(Staged::NothingToDo) => return Ok(Some(Next::Now)),
            Ok(Staged::NeedsDrain) => {
                journal.repair_awaits_reboot = true;
                journal.add_note(format!(
                    "the repair of the packages needs a drain; `refit reboot POOL --node {}` completes it, within the pool's budget",
                    request.node
                ));
            }
            Ok(Staged::Update(transaction)) => {
                let result =
                    assignment_result(&journal).context("the node has no config to repair")?;
                let update = Update::begin(result.assignment.clone(), transaction, self.now());
                journal.update = Some(Update {
                    repair_of: Some(result),
                    ..update
                });
                (self.transaction, self.scratch) = Default::default();
            }
            Err(error) => journal
                .add_note(self.redact(&format!("the packages cannot be repaired: {error:#}"))),
        }
        self.amend(|stored| *stored = journal)?;
        self.collect_garbage(true);
        Ok(Some(Next::Now))
    }

    async fn stage_repair(&mut self, request: &Request) -> Result<Staged> {
        let (store, withdrawn) = (self.host.store, &Default::default());
        let own_copy = Resolved::stored(store.current_config(&self.journal)?);
        let terms = Terms {
            repairs_packages: true,
            withdrawn,
        };
        let fetched = fetch(&self.host, &self.journal, &own_copy, terms).await?;
        if fetched.packages.changes.is_empty() && fetched.packages.marks.manual.is_empty() {
            return Ok(Staged::NothingToDo);
        }
        let mut prepared = prepare(
            &self.host,
            &self.journal,
            request,
            Purpose::Repair,
            &fetched,
        )
        .await?;
        if prepared.transaction.drains() {
            return Ok(Staged::NeedsDrain);
        }
        self.take_baseline(request, &fetched, &mut prepared.transaction)
            .await?;
        prepared.save(store).map(Staged::Update)
    }

    /// Ends a repair. Whether it was kept says nothing about the node's assignment.
    pub(super) fn end_repair(
        &mut self,
        update: &Update,
        mut result: Ended,
        transaction: &Transaction,
    ) -> Result<Next> {
        let fallback = self.fallback_after(update, transaction)?;
        result.notes.extend(
            self.scratch
                .notes
                .drain(..)
                .filter(|note| !result.notes.contains(note))
                .collect::<Vec<_>>(),
        );
        self.amend(|journal| {
            (journal.update, journal.fallback, journal.last) = (None, fallback, Some(result));
            match update.state.undo_reason() {
                Some(reason) => {
                    journal.add_note(format!("the repair of the packages was undone: {reason}"))
                }
                None => {
                    journal
                        .current
                        .iter_mut()
                        .for_each(|current| current.record = transaction.record.clone());
                    journal.forget_unrestored(transaction);
                }
            }
        })?;
        Ok(self.forget_update())
    }
}

/// The result of the node's assignment. A repair ends the wait for health after a failed undo.
fn assignment_result(journal: &Journal) -> Option<Ended> {
    let mut last = journal.last.clone()?;
    if let Some(update) = &journal.update {
        if let Some(earlier) = &update.repair_of {
            return Some(earlier.clone());
        }
        last.outcome = update
            .outcome(journal.config_name())
            .unwrap_or(Outcome::Done);
    }
    Some(last)
}
