//! One decision for each pool: what to write on its nodes, and its next status.

use std::slice;

use super::{
    admission,
    control_plane::ControlPlane,
    decision::{Decision, NAMED},
    edit::Edit,
    input::{Input, Render},
    member::{Goal, Member},
    order::{Block, Order, Standing, describe_cycle, describe_unknown},
    reconcile::drain_to_run,
    record, report, silence,
    time::after,
    waves,
};
use crate::{
    api::{OnTimeout, WaitReason},
    node::Cure,
    render::Parts,
};

/// Decides for one pool, as if it shared its change with no other.
pub fn decide<'a>(input: &Input<'a>, control_plane: &mut ControlPlane) -> Decision<'a> {
    let (inputs, parts) = (slice::from_ref(input), |_: &str| Parts::default());
    let decisions = decide_among(inputs, &parts, &|_| None, control_plane);
    decisions.into_iter().next().unwrap_or_default()
}

/// Decides for all pools, and returns the decisions in the order of `inputs`.
/// `parts` says what the rendered config of a name consists of.
pub fn decide_all<'a>(
    inputs: &[Input<'a>],
    parts: &dyn Fn(&str) -> Parts,
    control_plane: &mut ControlPlane,
) -> Vec<Decision<'a>> {
    let unknown = |input: &Input| describe_unknown(input.pool, inputs.iter().map(|i| i.pool));
    decide_among(inputs, parts, &unknown, control_plane)
}

/// `unknown` names the pools that one should follow, and that do not exist.
fn decide_among<'a>(
    inputs: &[Input<'a>],
    parts: &dyn Fn(&str) -> Parts,
    unknown: &dyn Fn(&Input) -> Option<String>,
    control_plane: &mut ControlPlane,
) -> Vec<Decision<'a>> {
    let mut pools: Vec<_> = inputs.iter().map(take_stock).collect();
    let standings = inputs.iter().zip(&pools);
    let standings =
        standings.map(|(input, pool)| Standing::of(input, &pool.members, &pool.decision.status));
    let mut order = Order::new(standings.collect(), parts);
    for at in order.sequence() {
        let (Some(input), Some(pool)) = (inputs.get(at), pools.get_mut(at)) else {
            continue;
        };
        let Stock {
            goal,
            members,
            decision,
        } = pool;
        let unknown = unknown(input);
        if input.enabled && input.pool.target().is_some() {
            let mut turn = order.turn(at);
            turn.block = turn.block.or(unknown.clone().map(Block::After));
            if let Some(end) = turn.wake_at {
                decision.wake(end);
            }
            let admitted = admission::admit(input, goal, members, turn, control_plane, decision);
            order.note(at, admitted);
            decision.reboots_ended = !goal.reboots.is_empty()
                && !members.iter().any(|member| {
                    member.is_rebooting() || goal.requested_reboot(member.node).is_some()
                });
        }
        let cycle = describe_cycle(input.pool, inputs.iter().map(|input| input.pool));
        for mistake in [cycle, unknown].into_iter().flatten() {
            let mut waits = decision.status.rollout.waiting_for.iter();
            if waits.all(|wait| wait.message != mistake) {
                decision.wait(WaitReason::After, &mistake, None);
            }
        }
        report::write(input, members, decision);
    }
    pools.into_iter().map(|pool| pool.decision).collect()
}

/// A pool before any work is handed out.
struct Stock<'a> {
    goal: Goal<'a>,
    members: Vec<Member<'a>>,
    decision: Decision<'a>,
}

/// Records what has happened in one pool, which needs no look at the others.
fn take_stock<'a>(input: &Input<'a>) -> Stock<'a> {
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
    let members: Vec<_> = input
        .members
        .iter()
        .map(|n| goal.assess(input, n))
        .collect();
    if !input.enabled {
        let why = "Refit touches no node until its ControllerConfig exists and names a supported platform";
        decision.wait(WaitReason::Disabled, why, None);
    } else if input.pool.target().is_some() {
        record::begin(input, &goal, &mut decision);
        silence::note(input, &members, &mut decision);
        record::failures(input, &members, &mut decision);
        waves::advance(input, &members, &mut decision);
        record::update_outcome(input, &members, &mut decision);
        withdraw(input, &members, &mut decision);
        drains(input, &members, &mut decision);
    }
    Stock {
        goal,
        members,
        decision,
    }
}

/// Takes the target back from nodes that have yet to touch their hosts: from all
/// after a halt, since a drain may end hours later, and from one that got it only
/// because it was out, and has recovered by itself. That one now waits for its turn.
fn withdraw<'a>(input: &Input<'a>, members: &[Member<'a>], decision: &mut Decision<'a>) {
    let halted = record::is_halted(&decision.status);
    for member in members.iter().filter(|m| m.has_target && m.is_untouched()) {
        let node = member.node;
        let recovered = node.view.cure == Some(Cure::Condition) && member.sickness().is_none();
        let current = node.view.current.as_deref();
        // A node that has failed is at work only to try new values.
        let is_called_off = halted && !record::has_failed(&decision.status, &node.name);
        let moves = |given| !(input.changes_nothing)(current, given);
        if (is_called_off || recovered) && node.desired().is_some_and(moves) {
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
        let name = &node.name;
        let Some(blocker) = &report.blocker else {
            let evictions = after(report.since, policy.delay());
            if input.now < evictions && named < NAMED {
                named += 1;
                let message = format!("draining {name}: waiting for load balancers to let go");
                decision.wait(WaitReason::Drain, &message, Some(evictions));
            }
            continue;
        };
        let deadline = after(report.since, policy.time_limit());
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
