//! What a decision about a pool results in.

use jiff::Timestamp;

use super::{edit::Edit, gates::GateNeed, time::whole_second};
use crate::{
    api::{MachineConfigPoolStatus, Wait, WaitReason},
    text,
};

/// How many nodes a message names before it counts the rest.
pub(super) const NAMED: usize = 5;
const MESSAGE_LIMIT: usize = 1000;

/// An Event to record on the pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Decision<'a> {
    pub status: MachineConfigPoolStatus,
    pub edits: Vec<(&'a str, Edit)>,
    pub events: Vec<Event>,
    /// Whether to read the pool's gates.
    pub gates: Option<GateNeed>,
    /// The annotations of all commands that are over, for [`commands::end`](super::commands::end).
    pub ended_commands: Vec<&'static str>,
    /// When to decide again even if nothing changes.
    pub wake_at: Option<Timestamp>,
}

pub(super) fn bounded(message: &str) -> String {
    text::truncate(&text::printable(message), MESSAGE_LIMIT)
}

impl Decision<'_> {
    pub(super) fn has_edit(&self, node: &str) -> bool {
        self.edits.iter().any(|(name, _)| *name == node)
    }

    pub(super) fn wait(&mut self, reason: WaitReason, message: &str, until: Option<Timestamp>) {
        self.status.rollout.waiting_for.push(Wait {
            reason: reason.to_string(),
            message: bounded(message),
            until: until.map(whole_second),
        });
        if let Some(until) = until {
            self.wake(until);
        }
    }

    pub(super) fn wake(&mut self, at: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub(super) fn info(&mut self, reason: &'static str, message: &str) {
        self.event(false, reason, message);
    }

    pub(super) fn warn(&mut self, reason: &'static str, message: &str) {
        self.event(true, reason, message);
    }

    fn event(&mut self, warning: bool, reason: &'static str, message: &str) {
        self.events.push(Event {
            warning,
            reason,
            message: bounded(message),
        });
    }
}
