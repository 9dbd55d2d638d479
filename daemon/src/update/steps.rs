//! Which step of an update comes next. Pure: the time is passed in.
//!
//! ```text
//! Switch -> Act -> [Reboot] -> Verify -> Commit
//!    any failure:  Switch -> Act -> [Reboot] -> Verify -> [AwaitServer | GivenUp]
//! ```

use refit_proto::node::{Assignment, Phase};

use crate::{
    disk::Digest,
    store::{Moment, Script, Step, Undo, Update},
};

/// One boot is planned. The others allow for power cuts, and end a reboot loop.
const MAX_BOOTS: u32 = 4;
/// Ends an update that kills the guard each time.
const MAX_STARTS: u32 = 10;
/// Further tries of a config that may have failed only for an absent API server.
const MAX_RETRIES: u32 = 2;

impl Update {
    pub fn begin(assignment: Assignment, script: Digest, now: Moment) -> Self {
        Self {
            assignment,
            script,
            step: Step::Switch,
            since: now,
            undo: None,
            starts: 0,
            boots: 0,
            acted: false,
            booted_new: false,
            committing: false,
            retries: 0,
        }
    }

    pub fn at(self, step: Step, since: Moment) -> Self {
        Self {
            step,
            since,
            acted: self.acted || step == Step::Act && self.undo.is_none(),
            committing: self.committing || step == Step::Commit,
            ..self
        }
    }

    pub fn undone(self, undo: Undo, now: Moment) -> Self {
        Self {
            undo: Some(undo),
            starts: 0,
            boots: 0,
            ..self.at(Step::Switch, now)
        }
    }

    pub fn failed(self, reason: String, now: Moment) -> Self {
        let undo = Undo {
            reason,
            ..Undo::default()
        };
        self.undone(undo, now)
    }

    /// Takes up the update after the guard, or the whole node, has started again.
    pub fn resumed(mut self, script: &Script, now: Moment) -> Self {
        self.starts = self.starts.saturating_add(1);
        if now.boot != self.since.boot {
            self.boots = self.boots.saturating_add(1);
            let partial = self.undo.as_ref().is_some_and(|undo| undo.partial);
            let step = match self.step {
                _ if partial => Step::Switch,
                Step::Reboot => Step::Verify,
                // The one-shot entry is spent, and the default may still be the old one.
                Step::Commit if script.kernel.is_some() => Step::Act,
                step => step,
            };
            self.booted_new = match self.undo {
                Some(_) => self.step == Step::Switch,
                None => true,
            };
            self = self.at(step, now.clone());
        }
        let reason = match self.undo {
            None if self.boots > MAX_BOOTS => format!("the node booted {} times", self.boots),
            None if self.starts > MAX_STARTS => format!("the guard started {} times", self.starts),
            _ => return self,
        };
        self.failed(format!("{reason} before the update was done"), now)
    }

    /// `booted_otherwise` is whether the running boot differs from one on the old config.
    pub fn reboots(&self, script: &Script, booted_otherwise: bool) -> bool {
        match &self.undo {
            None => script.reboots(),
            Some(undo) => self.boots < MAX_BOOTS && (undo.partial || booted_otherwise),
        }
    }

    /// What follows an undo after which the node is not healthy.
    pub fn after_failed_undo(&self, only_server_is_away: bool) -> Step {
        let may_be_innocent = self.undo.as_ref().is_some_and(|undo| undo.server_was_away);
        match only_server_is_away && may_be_innocent && self.retries < MAX_RETRIES {
            true => Step::AwaitServer,
            false => Step::GivenUp,
        }
    }

    pub fn retried(self, now: Moment) -> Self {
        Self {
            retries: self.retries + 1,
            ..Self::begin(self.assignment, self.script, now)
        }
    }

    pub fn phase(&self) -> Phase {
        match self.step {
            Step::GivenUp => Phase::UndoFailed,
            _ if self.undo.is_some() => Phase::RollingBack,
            Step::Switch | Step::Act => Phase::Applying,
            Step::Reboot => Phase::Rebooting,
            Step::Verify | Step::Commit | Step::AwaitServer => Phase::Verifying,
        }
    }
}
