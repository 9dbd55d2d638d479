//! Where one node stands with its pool's target, and what it has yet to do.

use super::{
    commands::{self, Reboots, Start},
    deadlines,
    edit::Edit,
    input::Input,
    node::NodeState,
    reconcile::drain_to_run,
};
use crate::{
    api::MachineConfigPoolStatus,
    node::{Assignment, Attempt, Phase, Progress, State, Transition, Unavailability},
};

/// In a reboot's token, this separates its cause from the retry that it belongs to.
const RETRY_MARK: char = '+';

/// What the pool wants of its members.
pub(super) struct Goal<'a> {
    pub target: &'a str,
    pub retry: Option<&'a str>,
    pub reboots: Reboots<'a>,
    pub start: Option<Start<'a>>,
    reboots_on_demand: bool,
}

/// Work that a member has yet to be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work<'a> {
    Update,
    /// Someone asked for the reboot, with this token.
    Reboot(&'a str),
    /// The node asked for the reboot, or a reboot failed before a retry.
    OwnReboot(&'a str),
}

pub(super) struct Member<'a> {
    pub node: &'a NodeState,
    pub progress: Progress,
    /// Whether it has been given the target, with any values for its templates.
    pub has_target: bool,
    /// Whether it has been given the target with its present values.
    pub on_target: bool,
    /// Whether the target failed on it since the last retry.
    pub failed: bool,
    pub work: Option<Work<'a>>,
    /// Whether it is long overdue with the next report on its update.
    pub silent: bool,
    /// Whether it has not been Ready for longer than an update and its undo may take.
    pub is_long_down: bool,
}

/// A reboot's cause, and the retry that it belongs to.
fn split_reboot(token: &str) -> (&str, Option<&str>) {
    let parts = token.rsplit_once(RETRY_MARK);
    parts.map_or((token, None), |(cause, retry)| (cause, Some(retry)))
}

impl<'a> Goal<'a> {
    pub fn of(input: &Input<'a>, target: &'a str) -> Self {
        Self {
            target,
            retry: commands::retry_token(input.pool),
            reboots: Reboots::of(input.pool),
            start: Start::of(input.pool),
            reboots_on_demand: input.pool.spec.rollout.reboot_when.is_some(),
        }
    }

    pub fn assess(&self, input: &Input<'_>, node: &'a NodeState) -> Member<'a> {
        let progress = node.progress();
        let (has_target, on_target) = (
            node.is_given(self.target),
            node.is_given_with_present_values(self.target),
        );
        let (reboot, retry) = match node.assignment().and_then(|a| a.attempt.as_ref()) {
            None => (None, None),
            Some(Attempt::Retry(token)) => (None, Some(token.as_str())),
            Some(Attempt::Reboot(token)) => {
                let (cause, retry) = split_reboot(token);
                (Some(cause), retry)
            }
        };
        let has_failed = matches!(progress, Progress::Failed | Progress::UndoFailed);
        let failed = has_target && has_failed && (self.retry.is_none() || retry == self.retry);
        let work = match progress {
            Progress::Unannounced => None,
            _ if !on_target => Some(Work::Update),
            Progress::Busy => None,
            _ if failed => None,
            _ if has_failed => Some(reboot.map_or(Work::Update, Work::OwnReboot)),
            _ => self.requested_reboot(node).map(Work::Reboot).or_else(|| {
                // A node that still asks with the token of its last reboot gets no second one.
                let asked = node.view.reboot_required.as_deref();
                let fresh = |token: &&str| self.reboots_on_demand && reboot != Some(cause(token));
                asked.filter(fresh).map(cause).map(Work::OwnReboot)
            }),
        };
        Member {
            node,
            progress,
            has_target,
            on_target,
            failed,
            work,
            silent: deadlines::is_silent(input.pool, input.previous, node, input.now),
            is_long_down: deadlines::long_down_at(input.pool, node)
                .is_some_and(|at| at <= input.now),
        }
    }

    /// Whether `refit start` names the node.
    pub fn names(&self, node: &NodeState) -> bool {
        self.start
            .as_ref()
            .is_some_and(|start| start.names(&node.name))
    }

    /// Whether `refit start` is in effect for the node.
    pub fn starts(&self, node: &NodeState) -> bool {
        self.start
            .as_ref()
            .is_some_and(|start| start.covers(&node.name))
    }

    /// The token of a reboot that someone asked for, and the node has not been given.
    pub fn requested_reboot(&self, node: &NodeState) -> Option<&'a str> {
        let token = self.reboots.token(&node.name, node.created);
        token.filter(|&token| node.view.rebooted.as_deref() != Some(token))
    }

    /// The write that hands out the work.
    pub fn assign(&self, node: &NodeState, work: Work<'_>) -> Edit {
        let attempt = match (work, self.retry) {
            (Work::Update, retry) => retry.map(|token| Attempt::Retry(token.to_owned())),
            (Work::Reboot(cause) | Work::OwnReboot(cause), retry) => {
                let retry = retry.map(|token| format!("{RETRY_MARK}{token}"));
                Some(Attempt::Reboot(format!(
                    "{cause}{}",
                    retry.unwrap_or_default()
                )))
            }
        };
        let mut edit = Edit::assign(node, self.target, attempt);
        if let Work::Reboot(token) = work {
            let served = Transition::Rebooted(Some(token.to_owned()));
            edit.transitions.push(served);
        }
        edit
    }
}

/// A daemon's token, cut so that it comes back from [`split_reboot`] as it went in.
fn cause(token: &str) -> &str {
    token.split(RETRY_MARK).next().unwrap_or(token)
}

impl Member<'_> {
    pub fn is_updated(&self) -> bool {
        self.on_target && self.progress == Progress::Idle
    }

    /// Whether it runs the target, if perhaps with values that have since changed.
    pub fn runs_target(&self) -> bool {
        self.has_target && self.progress == Progress::Idle
    }

    /// Whether its templates' values have changed since it was given the target.
    pub fn has_new_values(&self) -> bool {
        self.has_target && !self.on_target
    }

    pub fn is_busy(&self) -> bool {
        self.progress == Progress::Busy
    }

    /// Whether it is paused, with no update under way. Its pool does not wait for it.
    pub fn is_left_out(&self) -> bool {
        self.node.view.paused && !self.is_busy()
    }

    /// The work that it is to get.
    pub fn pending_work(&self) -> Option<Work<'_>> {
        self.work.filter(|_| !self.node.view.paused)
    }

    pub fn is_new(&self) -> bool {
        self.node.unconfigured.is_some()
    }

    pub fn is_rebooting(&self) -> bool {
        self.is_busy()
            && self.node.assignment().is_some_and(Assignment::is_reboot)
            && !self.node.view.is_going_back()
    }

    /// Why the node is unavailable, unless the cause is a cordon or an update.
    pub fn unavailability(&self) -> Option<Unavailability> {
        let view = &self.node.view;
        let undo_failed = view.phase == Some(Phase::UndoFailed);
        if undo_failed || self.silent || self.node.failed_workloads().is_some() {
            Some(Unavailability::Failure)
        } else {
            self.node.problem().map(|_| Unavailability::Condition)
        }
    }

    /// Whether it was already unavailable when it got its assignment.
    pub fn was_unavailable(&self) -> bool {
        match self.node.sent {
            Some(_) => self.unavailability().is_some(),
            None => self.node.view.was_unavailable.is_some(),
        }
    }

    /// Whether it has an assignment, and has yet to change its host for it.
    pub fn is_untouched(&self) -> bool {
        let waits = self.node.view.state == Some(State::Done)
            || self.node.is_downloading()
            || self.node.is_waiting()
            || drain_to_run(self.node).is_some();
        self.is_busy() && self.node.sent.is_none() && waits && !self.node.view.is_going_back()
    }

    /// A new node takes no pods yet, so the pool loses nothing while it is unavailable.
    pub fn holds_budget(&self) -> bool {
        self.node.is_unavailable() && !self.is_new()
    }
}

/// The member of this name. `members` are in the order of their names.
pub(super) fn find<'m, 'a>(members: &'m [Member<'a>], name: &str) -> Option<&'m Member<'a>> {
    let found = members.binary_search_by(|member| member.node.name.as_str().cmp(name));
    members.get(found.ok()?)
}

/// The members whose reports on their workloads are about the target. A node that
/// got the target because of a failure may still report the earlier failure.
pub(super) fn checked<'m, 'a>(members: &'m [Member<'a>]) -> impl Iterator<Item = &'m Member<'a>> {
    let updated = members.iter().filter(|member| member.runs_target());
    updated.filter(|member| member.node.view.was_unavailable != Some(Unavailability::Failure))
}

/// Whether a member that lacks the target is paused, and the last wave has yet to begin.
/// The rollout cannot end without it then, or a resume would skip the remaining waves and soaks.
pub(super) fn awaits_paused(members: &[Member<'_>], status: &MachineConfigPoolStatus) -> bool {
    let wave = status.rollout.wave.as_ref();
    wave.is_some_and(|wave| (wave.size as usize) < members.len())
        && members
            .iter()
            .any(|member| member.is_left_out() && !member.is_updated())
}
