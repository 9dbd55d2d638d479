//! One decision for a pool: what to write on its nodes, and its next status.

use super::{
    admission,
    control_plane::ControlPlane,
    decision::{Decision, NAMED},
    edit::Edit,
    input::{Input, Render},
    member::{Goal, Member},
    reconcile::drain_to_run,
    record, report,
    time::after,
    waves,
};
use crate::{
    api::{OnTimeout, WaitReason},
    node::State,
};

/// Decides for one pool. Pools share `control_plane`, since its nodes may be in several.
pub fn decide<'a>(input: &Input<'a>, control_plane: &mut ControlPlane) -> Decision<'a> {
    let mut decision = Decision {
        status: input.previous.clone(),
        ..Decision::default()
    };
    decision.status.rollout.waiting_for.clear();
    match input.render {
        Render::Waiting(why) | Render::Failed(why) => decision.wait(WaitReason::Render, why, None),
        Render::Done if input.pool.target().is_none() => {
            decision.wait(
                WaitReason::Render,
                "the pool has no rendered config yet",
                None,
            );
        }
        Render::Done => {}
    }
    let goal = Goal::of(input, input.pool.target().unwrap_or_default());
    let members: Vec<_> = input.members.iter().map(|n| goal.assess(n)).collect();
    if !input.enabled {
        let why = "Refit touches no node until its ControllerConfig exists and names a supported platform";
        decision.wait(WaitReason::Disabled, why, None);
    } else if input.pool.target().is_some() {
        record::begin(input, &goal, &mut decision);
        record::failures(input, &members, &mut decision);
        waves::advance(input, &members, &mut decision);
        record::update_outcome(input, &members, &mut decision);
        if record::is_halted(&decision.status) {
            withdraw_halted_target(input, &goal, &members, &mut decision);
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
fn withdraw_halted_target<'a>(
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
            decision.wait(WaitReason::Drain, &message, ends.then_some(deadline));
        }
    }
}
