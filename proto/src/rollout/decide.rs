//! One decision for each pool: what to write on its nodes, and its next status.

use kube::ResourceExt;

use super::{
    admission::{self, Block},
    after::{describe_cycle, describe_unknown},
    commands,
    control_plane::ControlPlane,
    decision::{Decision, NAMED},
    edit::Edit,
    input::{Input, Render},
    losses,
    member::{Goal, Member, Work},
    order::{Order, PoolProgress},
    reconcile::drain_to_run,
    record, report, silence,
    time::after,
    watch::{self, Watches},
    waves,
};
use crate::{
    api::{OnTimeout, WaitReason},
    node::Unavailability,
    render::Parts,
};

/// Decides for all pools, and returns the decisions in the order of `inputs`.
/// `parts` says what the rendered config of a name consists of.
pub fn decide_all<'a>(
    inputs: &[Input<'a>],
    parts: &dyn Fn(&str) -> Parts,
    control_plane: &mut ControlPlane,
) -> Vec<Decision<'a>> {
    let mut pools: Vec<_> = inputs.iter().map(assess).collect();
    let mut watches = Watches::default();
    for pool in &pools {
        watches.add(&pool.members, &pool.decision.status);
    }
    let progress = inputs.iter().zip(&pools);
    let progress = progress.map(|(input, pool)| {
        PoolProgress::of(input, &pool.members, &pool.decision.status, &watches)
    });
    let mut order = Order::new(progress.collect(), parts);
    for at in order.sequence() {
        let (Some(input), Some(pool)) = (inputs.get(at), pools.get_mut(at)) else {
            continue;
        };
        let AssessedPool {
            goal,
            members,
            decision,
        } = pool;
        let unknown = describe_unknown(input.pool, inputs.iter().map(|input| input.pool));
        if input.enabled && input.pool.target().is_some() {
            let mut allowance = order.allowance(at);
            allowance.block = allowance.block.or(unknown.clone().map(Block::After));
            let failed_elsewhere = matches!(allowance.block, Some(Block::Failed(_)));
            let is_stopped = failed_elsewhere || record::is_halted(&decision.status);
            let admitted = admission::admit(
                input,
                goal,
                members,
                allowance,
                control_plane,
                &mut watches,
                decision,
            );
            order.note(at, admitted);
            end_commands(input, goal, members, is_stopped, decision);
        }
        let cycle = describe_cycle(input.pool, inputs.iter().map(|input| input.pool));
        for mistake in [cycle, unknown].into_iter().flatten() {
            let mut waits = decision.status.rollout.waiting_for.iter();
            if waits.all(|wait| wait.message != mistake) {
                decision.wait(WaitReason::After, &mistake, None);
            }
        }
        report::write(input, members, parts, decision);
    }
    pools.into_iter().map(|pool| pool.decision).collect()
}

/// Finds the commands that have no more effect.
fn end_commands(
    input: &Input,
    goal: &Goal,
    members: &[Member],
    is_stopped: bool,
    decision: &mut Decision,
) {
    let members = || members.iter().filter(|member| !member.is_left_out());
    let reboots =
        |member: &Member| member.is_rebooting() || goal.requested_reboot(member.node).is_some();
    let reboots_ended = !goal.reboots.is_empty() && !members().any(reboots);
    let updates = |member: &Member| {
        member.work == Some(Work::Update) || member.is_busy() && !member.is_rebooting()
    };
    // After a failure, a retry days later must not go past the windows.
    let is_starting =
        !is_stopped && members().any(|member| goal.starts(member.node) && updates(member));
    let ended = [
        (commands::REBOOT, reboots_ended),
        (commands::START, !is_starting),
        (commands::ABORT, !input.pool.spec.paused),
    ];
    let annotations = input.pool.annotations();
    let ended = ended
        .into_iter()
        .filter(|(key, is_over)| *is_over && annotations.contains_key(*key));
    decision.ended_commands = ended.map(|(key, _)| key).collect();
}

/// A pool before any work is handed out.
struct AssessedPool<'a> {
    goal: Goal<'a>,
    members: Vec<Member<'a>>,
    decision: Decision<'a>,
}

/// Records what has happened in one pool, which needs no look at the others.
fn assess<'a>(input: &Input<'a>) -> AssessedPool<'a> {
    let mut decision = Decision {
        status: input.previous.clone(),
        ..Decision::default()
    };
    decision.status.rollout.waiting_for.clear();
    match input.render {
        Render::Waiting(why) | Render::Failed(why) => decision.wait(WaitReason::Render, why, None),
        Render::Outdated | Render::Done if input.pool.target().is_none() => {
            decision.wait(
                WaitReason::Render,
                "the pool has no rendered config yet",
                None,
            );
        }
        Render::Outdated | Render::Done => {}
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
        record::begin(input, &goal, &members, &mut decision);
        silence::note(input, &members, &mut decision);
        losses::note(input, &members, &mut decision);
        watch::note(input, &members, &mut decision);
        record::failures(input, &members, &mut decision);
        waves::advance(input, &members, &mut decision);
        record::update_outcome(input, &members, &mut decision);
        withdraw(input, &goal, &members, &mut decision);
        drains(input, &members, &mut decision);
    }
    AssessedPool {
        goal,
        members,
        decision,
    }
}

/// Takes work back from nodes that have yet to touch their hosts. After a halt or an abort,
/// all such nodes lose their work, since a drain may end hours later. So does a paused node.
/// A node that got the target only because it was unavailable rejoins the queue if it recovers.
fn withdraw<'a>(
    input: &Input<'a>,
    goal: &Goal,
    members: &[Member<'a>],
    decision: &mut Decision<'a>,
) {
    let (halted, aborted) = (
        record::is_halted(&decision.status),
        commands::is_aborted(input.pool),
    );
    for member in members.iter().filter(|member| member.is_untouched()) {
        let node = member.node;
        let recovered = node.view.was_unavailable == Some(Unavailability::Condition)
            && member.unavailability().is_none();
        // A node that has failed is at work only to try new values.
        let is_halted = halted && !record::has_failed(&decision.status, &node.name);
        // A paused pool still gives a new node its last good config.
        let is_spared = member.is_new() && node.is_given(&decision.status.configuration.name)
            || goal.starts(node) && !member.is_rebooting();
        let is_stopped = node.view.paused || aborted && !is_spared;
        let moves = input.is_changed_by_assignment(node);
        if is_stopped && (moves || member.is_rebooting())
            || moves && member.has_target && (is_halted || recovered)
        {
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
        // A node that goes back has no assignment to lose, and so keeps waiting.
        let on_timeout = match policy.on_timeout {
            OnTimeout::Skip if node.view.is_going_back() => OnTimeout::Wait,
            action => action,
        };
        if on_timeout == OnTimeout::Skip && deadline <= input.now {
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
            let ends = on_timeout != OnTimeout::Wait && input.now < deadline;
            let message = format!("draining {name}: {blocker}");
            decision.wait(WaitReason::Drain, &message, ends.then_some(deadline));
        }
    }
}
