//! Reading format 1, at rest or at any step of an update or undo.
//!
//! That format stored some of `refit-proto`'s types as they were. The fixtures
//! in `daemon/tests/fixtures` keep those readable.

mod script;

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::{config::NodeConfig, node::Assignment};
use serde::Deserialize;

use super::{
    self as store, BootedOn, Cause, Config, Current, Ended, Login, LoginText, ManagedArguments,
    ManagedLogin, ManagedPath, Moment, Objects, Reached, Restored, State, Store,
};
use crate::disk::Digest;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    current: Option<Current>,
    update: Option<Update>,
    last: Option<Ended>,
    rollbacks: u64,
    failed_reboots: u64,
    answered_reboot: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update {
    assignment: Assignment,
    script: Digest,
    step: Step,
    since: Moment,
    undo: Option<Undo>,
    starts: u32,
    boots: u32,
    acted: bool,
    booted_new: bool,
    committing: bool,
    retries: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    Switch,
    Act,
    Reboot,
    Verify,
    Commit,
    AwaitServer,
    GivenUp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Undo {
    reason: String,
    superseded: bool,
    server_was_away: bool,
    partial: bool,
    incomplete: bool,
}

#[derive(Deserialize)]
struct Record {
    config: Option<Digest>,
    paths: BTreeMap<String, ManagedPath>,
    parts: Vec<Part>,
    kernel: ManagedArguments,
}

#[derive(Deserialize)]
struct Part {
    part: Login,
    original: LoginText,
    wanted: LoginText,
}

impl Journal {
    pub fn is_busy(&self) -> bool {
        let update = self.update.as_ref();
        update.is_some_and(|update| update.step != Step::GivenUp)
    }

    /// The same in the present format. What it then refers to is added to `objects`.
    pub fn convert(self, store: &Store, objects: &mut Objects) -> Result<store::Journal> {
        let mut current = self.current;
        if let Some(current) = &mut current {
            current.record = convert_record(store, &current.record, objects)?;
        }
        let update = self.update.map(|update| update.convert(store, objects));
        Ok(store::Journal {
            current,
            update: update.transpose()?,
            last: self.last,
            rollbacks: self.rollbacks,
            failed_reboots: self.failed_reboots,
            answered_reboot: self.answered_reboot,
            ..store::Journal::default()
        })
    }
}

fn convert_record(store: &Store, digest: &Digest, objects: &mut Objects) -> Result<Digest> {
    let old: Record = store.value(digest)?;
    let config = old.config.map(|digest| {
        let config = Config::resolve(store.value::<NodeConfig>(&digest)?, objects)?;
        // The store has nearly all contents already, so they need not stay in memory.
        for digest in config.contents() {
            if store.has(digest)? {
                objects.remove(digest);
            }
        }
        objects.add_value(&config)
    });
    let logins = old.parts.into_iter().map(|part| ManagedLogin {
        login: part.part,
        original: part.original,
        wanted: part.wanted,
        stale: None,
    });
    let record = store::Record {
        config: config.transpose()?,
        paths: old.paths,
        logins: logins.collect(),
        kernel: old.kernel,
        ..store::Record::default()
    };
    objects.add_value(&record)
}

impl Update {
    fn convert(self, store: &Store, objects: &mut Objects) -> Result<store::Update> {
        let mut transaction = store
            .value::<script::Script>(&self.script)?
            .convert(store)?;
        // After a failed undo the new record is never needed again, and may be gone.
        if self.step != Step::GivenUp {
            transaction.record = convert_record(store, &transaction.record, objects)?;
        }
        Ok(store::Update {
            transaction: objects.add_value(&transaction)?,
            state: self.state(),
            assignment: self.assignment,
            since: self.since,
            starts: self.starts,
            boots: self.boots,
            retries: self.retries,
            repair_of: None,
            experiment: None,
            at_verdict: Default::default(),
        })
    }

    fn state(&self) -> State {
        let step = match self.step {
            Step::Act => store::Step::Activating,
            Step::Reboot => store::Step::Rebooting,
            _ => store::Step::Verifying,
        };
        let Some(old) = &self.undo else {
            let commit_began = self.committing;
            return match self.step {
                Step::Switch => State::Writing,
                Step::Commit => State::Committing,
                _ => State::Trying { step, commit_began },
            };
        };
        let reason = old.reason.clone();
        let undo = store::Undo {
            reason: reason.clone(),
            reached: self.reached(),
            reboot: None,
            cause: match (old.superseded, old.server_was_away) {
                (true, _) => Cause::Superseded,
                (false, true) => Cause::MayBeOutage,
                (false, false) => Cause::Failed,
            },
        };
        let restored = match (old.partial, old.incomplete) {
            (true, _) => Restored::ExceptUnmounted,
            (false, true) => Restored::ExceptErrors,
            (false, false) => Restored::All,
        };
        match self.step {
            Step::Switch => State::Restoring {
                undo,
                again: old.incomplete,
            },
            Step::AwaitServer => State::AwaitingServer { reason },
            Step::GivenUp => State::UndoFailed { reason },
            _ => State::Undoing {
                step,
                undo,
                restored,
            },
        }
    }

    fn reached(&self) -> Reached {
        let booted_on = if self.booted_new {
            BootedOn::New
        } else {
            BootedOn::Old
        };
        if self.committing {
            Reached::Commit(booted_on)
        } else if self.booted_new || self.boots > 0 {
            Reached::Boot(booted_on)
        } else if self.acted {
            Reached::Activation
        } else {
            Reached::Files
        }
    }
}
