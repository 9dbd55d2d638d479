//! One look at a pool: what to write on its nodes, and its next status.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    ControlPlane, Edit, Exclusion, GateNeed, GateReading, NodeState, admission, drain_to_run,
    member::{Goal, Member},
    record, report, waves,
};
use crate::{
    api::{MachineConfigPool, MachineConfigPoolStatus, OnTimeout, Wait},
    node::State,
    text,
};

/// How many nodes a message names before it counts the rest.
pub(super) const NAMED: usize = 5;
const MESSAGE_LIMIT: usize = 1000;

/// What became of a pool's sources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Render {
    /// Rendering cannot start, for this reason.
    Waiting(String),
    /// It failed, and `spec.configuration` is the last good target, if any.
    Failed(String),
    /// `spec.configuration` is what the sources say.
    Done,
}

/// How a node's drain is going.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DrainReport {
    pub since: Timestamp,
    /// The pod, and its budget, that the last try ended on.
    pub blocker: Option<String>,
}

/// Everything that a decision depends on.
pub struct Input<'a> {
    pub pool: &'a MachineConfigPool,
    /// The status from the last decision, which may be newer than the pool's.
    pub previous: &'a MachineConfigPoolStatus,
    pub render: &'a Render,
    /// Whether nodes may be touched at all.
    pub enabled: bool,
    /// In the order of their names.
    pub members: &'a [&'a NodeState],
    pub excluded: &'a [(&'a str, &'a Exclusion)],
    /// Whether moving from a config, or from the empty one, to another is known to change nothing.
    pub changes_nothing: &'a dyn Fn(Option<&str>, &str) -> bool,
    pub gates: Option<&'a GateReading>,
    /// The drains that have not ended, by node.
    pub drains: &'a BTreeMap<&'a str, &'a DrainReport>,
    /// How long a node has lately taken.
    pub pace: Option<Duration>,
    /// Where the agent runs. That node goes last among its equals.
    pub own_node: Option<&'a str>,
    pub now: Timestamp,
}

/// Something to tell about a pool, once.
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
    /// Whether the reboots that were asked for are over.
    pub reboots_ended: bool,
    /// When to decide again even if nothing changes.
    pub wake_at: Option<Timestamp>,
}

pub(super) fn bounded(message: &str) -> String {
    text::truncate(&text::printable(message), MESSAGE_LIMIT)
}

/// The API server keeps no fractions of a `Time`.
pub(super) fn whole_second(moment: Timestamp) -> Time {
    Time(Timestamp::from_second(moment.as_second()).unwrap_or(moment))
}

pub(super) fn after(moment: Timestamp, length: Duration) -> Timestamp {
    moment.checked_add(length).unwrap_or(Timestamp::MAX)
}

impl Decision<'_> {
    pub(super) fn wait(&mut self, reason: &str, message: &str, until: Option<Timestamp>) {
        self.status.rollout.waiting_for.push(Wait {
            reason: reason.to_owned(),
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

    pub(super) fn tell(&mut self, reason: &'static str, message: &str) {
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

/// Decides for one pool. Pools share `control_plane`, since its nodes may be in several.
pub fn decide<'a>(input: &Input<'a>, control_plane: &mut ControlPlane) -> Decision<'a> {
    let mut decision = Decision {
        status: input.previous.clone(),
        ..Decision::default()
    };
    decision.status.rollout.waiting_for.clear();
    match input.render {
        Render::Waiting(why) | Render::Failed(why) => decision.wait("Render", why, None),
        Render::Done if input.pool.target().is_none() => {
            decision.wait("Render", "the pool has no rendered config yet", None);
        }
        Render::Done => {}
    }
    let goal = Goal::of(input, input.pool.target().unwrap_or_default());
    let members: Vec<_> = input.members.iter().map(|n| goal.assess(n)).collect();
    if !input.enabled {
        let why = "Refit touches no node until its ControllerConfig exists and names a supported platform";
        decision.wait("Disabled", why, None);
    } else if input.pool.target().is_some() {
        record::begin(input, &goal, &mut decision);
        record::failures(input, &members, &mut decision);
        waves::advance(input, &members, &mut decision);
        record::conclude(input, &members, &mut decision);
        if record::is_halted(&decision.status) {
            recall(input, &goal, &members, &mut decision);
        }
        drains(input, &members, &mut decision);
        admission::admit(input, &goal, &members, control_plane, &mut decision);
        decision.reboots_ended = !goal.reboots.is_empty()
            && !members.iter().any(|member| {
                member.is_rebooting() || goal.requested_reboot(member.node).is_some()
            });
    }
    report::write(input, &members, &mut decision);
    decision
}

/// Takes a halted target back from the nodes that have yet to touch their hosts.
/// A drain may end hours after the target is known to be bad.
fn recall<'a>(
    input: &Input<'a>,
    goal: &Goal<'a>,
    members: &[Member<'a>],
    decision: &mut Decision<'a>,
) {
    let given = members
        .iter()
        .filter(|m| m.on_target && m.is_busy() && m.node.sent.is_none());
    for node in given.map(|member| member.node) {
        let untouched = node.view.state == Some(State::Done) || drain_to_run(node).is_some();
        if untouched && !(input.changes_nothing)(node.view.current.as_deref(), goal.target) {
            decision.edits.push((&node.name, Edit::withdraw(node)));
        }
    }
}

/// Names what blocks each drain, and gives up on those that `Skip` applies to.
fn drains<'a>(input: &Input<'a>, members: &[Member<'a>], decision: &mut Decision<'a>) {
    let policy = input.pool.spec.rollout.drain;
    let timeout = policy.timeout();
    let mut named = 0;
    for node in members.iter().filter(|m| m.is_busy()).map(|m| m.node) {
        let report = input.drains.get(node.name.as_str());
        let Some(report) = report.filter(|_| drain_to_run(node).is_some()) else {
            continue;
        };
        let Some(blocker) = &report.blocker else {
            continue;
        };
        let deadline = after(report.since, timeout.0);
        let name = &node.name;
        if policy.on_timeout == OnTimeout::Skip && deadline <= input.now {
            decision.edits.push((name, Edit::withdraw(node)));
            let skipped = &mut decision.status.rollout.skipped_nodes;
            if !skipped.contains(name) {
                skipped.push(name.clone());
                let message =
                    format!("{name} was not drained in {timeout} and goes last: {blocker}");
                decision.warn("DrainSkipped", &message);
            }
        } else if named < NAMED {
            named += 1;
            let ends = policy.on_timeout != OnTimeout::Wait && input.now < deadline;
            let message = format!("draining {name}: {blocker}");
            decision.wait("Drain", &message, ends.then_some(deadline));
        }
    }
}
