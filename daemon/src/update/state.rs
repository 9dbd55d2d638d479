//! The transitions between an update's states. Pure: the time is passed in.
//! `docs/architecture.md` has the diagram.

use refit_proto::node::{Assignment, Outcome, Phase};

use crate::{
    disk::Digest,
    operation::Direction,
    store::{
        BootedOn, Cause, Experiment, Journal, Moment, Reached, Restored, State, Step, Undo,
        UndoReboot, Update,
    },
};

/// One boot is planned. The others allow for power cuts, and end a reboot loop.
const MAX_BOOTS: u32 = 4;
/// Ends an update that kills the guard each time.
const MAX_STARTS: u32 = 10;
/// Further attempts at a config that may have failed only for an outage.
const MAX_RETRIES: u32 = 2;

impl Journal {
    pub fn current_is_mixed(&self) -> bool {
        self.current
            .as_ref()
            .is_some_and(|current| current.is_mixed)
    }

    pub fn experiment(&self) -> Option<&Experiment> {
        self.update.as_ref()?.experiment.as_ref()
    }
}

impl Update {
    pub fn begin(assignment: Assignment, transaction: Digest, now: Moment) -> Self {
        Self {
            assignment,
            transaction,
            state: State::Writing,
            since: now,
            starts: 0,
            boots: 0,
            retries: 0,
            repair_of: None,
            experiment: None,
            at_verdict: Default::default(),
        }
    }

    pub fn enter(self, state: State, since: Moment) -> Self {
        Self {
            state,
            since,
            ..self
        }
    }

    /// Begins the undo.
    pub fn undo(self, cause: Cause, reason: String, now: Moment) -> Self {
        let booted_on = match self.boots {
            0 => BootedOn::Old,
            _ => BootedOn::New,
        };
        let reached = match self.state {
            State::Committing
            | State::Trying {
                commit_began: true, ..
            } => Reached::Commit(booted_on),
            _ if booted_on == BootedOn::New => Reached::Boot(booted_on),
            State::Writing => Reached::Files,
            _ => Reached::Activation,
        };
        let undo = Undo {
            cause,
            reason,
            reached,
            reboot: None,
        };
        Self {
            starts: 0,
            boots: 0,
            ..self.enter(State::Restoring { undo, again: false }, now)
        }
    }

    /// Continues after the guard, or the whole node, has started again.
    pub fn resume(mut self, now: Moment) -> Self {
        self.starts = self.starts.saturating_add(1);
        if now.boot != self.since.boot {
            self.boots = self.boots.saturating_add(1);
            let state = self.state.clone().after_boot();
            self = self.enter(state, now.clone());
        }
        let reason = match self.state.direction() {
            Direction::Undo => return self,
            _ if self.boots > MAX_BOOTS => format!("the node booted {} times", self.boots),
            _ if self.starts > MAX_STARTS => format!("the guard started {} times", self.starts),
            _ => return self,
        };
        let reason = format!("{reason} before the update was done");
        self.undo(Cause::Failed, reason, now)
    }

    /// Whether an undo may reboot once more.
    pub fn may_reboot(&self) -> bool {
        self.boots < MAX_BOOTS
    }

    /// The state in which an undo reboots because the old files have not helped. `None` if it may not reboot.
    pub fn undo_by_reboot(&self, undo: &Undo, reboot: UndoReboot) -> Option<State> {
        let is_untried = undo.reboot.is_none() && self.boots == 0 && undo.reached_services(false);
        (is_untried && undo.cause != Cause::Superseded).then(|| State::Undoing {
            step: Step::Rebooting,
            undo: Undo {
                reboot: Some(reboot),
                ..undo.clone()
            },
            restored: Restored::All,
        })
    }

    /// Whether the update is to be tried again now that its undo has made the node healthy.
    /// An outage may have ended meanwhile, so such a failure counts only if it repeats.
    pub fn needs_repeating(&self, undo: &Undo) -> bool {
        undo.cause == Cause::MayBeOutage && self.retries == 0
    }

    /// What follows an undo after which the node is not healthy.
    pub fn after_failed_undo(&self, undo: &Undo, may_be_outage: bool) -> State {
        let reason = undo.reason.clone();
        if may_be_outage && undo.cause == Cause::MayBeOutage && self.retries < MAX_RETRIES {
            State::AwaitingServer { reason }
        } else {
            State::UndoFailed { reason }
        }
    }

    pub fn retry(self, now: Moment) -> Self {
        Self {
            retries: self.retries + 1,
            repair_of: self.repair_of,
            ..Self::begin(self.assignment, self.transaction, now)
        }
    }

    /// The result if the update ends in its present state, on a node whose
    /// config is `current`. `None` if other work replaces the update.
    pub fn outcome(&self, current: Option<&str>) -> Option<Outcome> {
        let is_current = current == Some(&self.assignment.config) && !self.assignment.is_reboot();
        let reason = match &self.state {
            State::Writing | State::Trying { .. } | State::Committing => {
                return Some(Outcome::Done);
            }
            // The node was sent back to the config that it has, and is healthy again.
            State::UndoFailed { .. } if is_current => return Some(Outcome::Done),
            State::UndoFailed { reason } => reason,
            State::AwaitingServer { .. } => return None,
            State::Restoring { undo, .. } | State::Undoing { undo, .. } => match undo.cause {
                Cause::Superseded => return None,
                Cause::Failed | Cause::MayBeOutage => &undo.reason,
            },
        };
        let reason = reason.clone();
        Some(Outcome::RolledBack { reason })
    }
}

impl State {
    pub fn direction(&self) -> Direction {
        match self.undo_reason() {
            None => Direction::Apply,
            Some(_) => Direction::Undo,
        }
    }

    pub fn undo_reason(&self) -> Option<&str> {
        match self {
            Self::Writing | Self::Trying { .. } | Self::Committing => None,
            Self::Restoring { undo, .. } | Self::Undoing { undo, .. } => Some(&undo.reason),
            Self::AwaitingServer { reason } | Self::UndoFailed { reason } => Some(reason),
        }
    }

    pub fn step(&self) -> Option<Step> {
        match self {
            Self::Trying { step, .. } | Self::Undoing { step, .. } => Some(*step),
            _ => None,
        }
    }

    /// The same trial or undo, at another of its steps.
    pub fn at(mut self, next: Step) -> Self {
        if let Self::Trying { step, .. } | Self::Undoing { step, .. } = &mut self {
            *step = next;
        }
        self
    }

    /// Whether the undo is over, and the node only waits to become healthy.
    pub fn only_waits(&self) -> bool {
        matches!(self, Self::AwaitingServer { .. } | Self::UndoFailed { .. })
    }

    /// Whether a boot must wait for this state's work before it starts services.
    pub fn precedes_services(&self) -> bool {
        matches!(self, Self::Writing | Self::Restoring { .. }) || self.step() == Some(Step::Booting)
    }

    /// An undo that was waiting for an outage to end, to be verified anew.
    pub fn verifying_undo(reason: String) -> Self {
        let undo = Undo {
            cause: Cause::MayBeOutage,
            reason,
            reached: Reached::Boot(BootedOn::Old),
            reboot: None,
        };
        Self::Undoing {
            step: Step::Verifying,
            undo,
            restored: Restored::All,
        }
    }

    fn after_boot(self) -> Self {
        let booted = |step| match step {
            Step::Rebooting => Step::Booting,
            step => step,
        };
        match self {
            Self::Trying { step, commit_began } => Self::Trying {
                step: booted(step),
                commit_began,
            },
            // What was in effect for the trial only is gone, and may not be permanent yet.
            Self::Committing => Self::Trying {
                step: Step::Activating,
                commit_began: true,
            },
            Self::Restoring { undo, again } => Self::Restoring {
                undo: undo.booted_on(BootedOn::New),
                again,
            },
            Self::Undoing {
                undo,
                restored: Restored::ExceptUnmounted,
                ..
            } => Self::Restoring {
                undo: undo.booted_on(BootedOn::Old),
                again: false,
            },
            Self::Undoing {
                step,
                undo,
                restored,
            } => Self::Undoing {
                step: booted(step),
                undo: undo.booted_on(BootedOn::Old),
                restored,
            },
            Self::Writing | Self::AwaitingServer { .. } | Self::UndoFailed { .. } => self,
        }
    }

    pub fn phase(&self) -> Phase {
        match self {
            Self::Writing => Phase::Applying,
            Self::Trying { step, .. } => match step {
                Step::Activating => Phase::Applying,
                Step::Rebooting => Phase::Rebooting,
                Step::Booting | Step::Verifying => Phase::Verifying,
            },
            Self::Committing => Phase::Verifying,
            Self::Restoring { .. } | Self::Undoing { .. } => Phase::RollingBack,
            Self::AwaitingServer { .. } => Phase::Waiting,
            Self::UndoFailed { .. } => Phase::UndoFailed,
        }
    }

    /// For the log.
    pub fn name(&self) -> String {
        match self {
            Self::Writing => "update: Writing".into(),
            Self::Trying { step, .. } => format!("update: {step:?}"),
            Self::Committing => "update: Committing".into(),
            Self::Restoring { .. } => "undo: Restoring".into(),
            Self::Undoing { step, .. } => format!("undo: {step:?}"),
            Self::AwaitingServer { .. } => "undo: AwaitingServer".into(),
            Self::UndoFailed { .. } => "undo: UndoFailed".into(),
        }
    }
}

impl Undo {
    fn booted_on(self, files: BootedOn) -> Self {
        let reached = match self.reached {
            Reached::Commit(_) => Reached::Commit(files),
            Reached::Files | Reached::Activation | Reached::Boot(_) => Reached::Boot(files),
        };
        Self { reached, ..self }
    }

    pub fn commit_began(&self) -> bool {
        matches!(self.reached, Reached::Commit(_))
    }

    /// Whether the running boot began on the new files.
    pub fn in_new_boot(&self) -> bool {
        matches!(
            self.reached,
            Reached::Boot(BootedOn::New) | Reached::Commit(BootedOn::New)
        )
    }

    /// Whether services may have run on the new files. `reboots` is whether the
    /// update meant to leave their restart to a reboot.
    pub fn reached_services(&self, reboots: bool) -> bool {
        match self.reached {
            Reached::Files => false,
            Reached::Activation => !reboots,
            Reached::Boot(_) | Reached::Commit(_) => true,
        }
    }
}
