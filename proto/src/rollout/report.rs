//! A pool's counts and progress.

use std::time::Duration;

use super::{
    admission::unavailable_in_update,
    conditions::{self, is_degraded},
    deadlines,
    decision::{Decision, NAMED},
    edit::Edit,
    input::Input,
    member::{Member, Work},
    node::{ASSIGNED, NodeState},
    notes, record, silence,
    time::{after, whole_second},
    waves,
};
use crate::{
    api::{ActiveNode, RolloutOutcome, WaitReason},
    node::{Progress, State},
    render::Parts,
    text,
};

/// More would not fit on a screen, and would make the status grow with the pool.
const ACTIVE_NODES_SHOWN: usize = 20;
/// The estimate counts a soak down in these steps, each of which costs a write.
const COUNTDOWN_STEP: Duration = Duration::from_secs(60);
/// Twice the longest pause between a daemon's tries to reach the cluster.
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(20);

/// Upstream's meaning, which is wider than holding budget.
fn is_unavailable(member: &Member<'_>) -> bool {
    let done = member.progress == Progress::Idle && member.node.assignment().is_some();
    let failing = matches!(member.progress, Progress::Failed | Progress::UndoFailed);
    !member.node.is_healthy() || !(done || failing)
}

/// A node that stays cordoned or down keeps a pool from finishing for weeks, while the others have long had its target.
fn has_reached_the_working_members(members: &[Member<'_>]) -> bool {
    let is_unavailable = |member: &Member<'_>| {
        member.is_left_out()
            || member.progress == Progress::Unannounced
            || !member.node.is_healthy()
    };
    let is_updating = |member: &Member<'_>| {
        member.is_busy() && member.node.view.state == Some(State::Working) && !member.silent
    };
    let updated = members.iter().filter(|member| member.is_updated()).count();
    updated * 2 > members.len()
        && members
            .iter()
            .all(|member| member.is_updated() || is_unavailable(member) && !is_updating(member))
}

/// Completes the decision's status.
pub(super) fn write(
    input: &Input<'_>,
    members: &[Member<'_>],
    parts: &dyn Fn(&str) -> Parts,
    decision: &mut Decision<'_>,
) {
    let count = |test: fn(&Member<'_>) -> bool| members.iter().filter(|m| test(m)).count() as u32;
    let status = &mut decision.status;
    status.observed_generation = input.pool.metadata.generation.unwrap_or_default();
    status.machine_count = members.len() as u32;
    status.updated_machine_count = count(|m| m.is_updated());
    status.ready_machine_count = count(|m| m.is_updated() && m.node.is_healthy());
    status.unavailable_machine_count = count(is_unavailable);
    status.degraded_machine_count = count(is_degraded);
    status.notes = notes::gather(members);
    let updated =
        input.pool.target().is_some() && status.ready_machine_count == status.machine_count;
    let is_completed = status.history.first().is_some_and(|entry| {
        Some(&*entry.name) == input.pool.target() && entry.outcome == RolloutOutcome::Completed
    });
    let is_settled = |m: &Member<'_>| m.is_left_out() || m.is_updated() && m.node.is_healthy();
    let finished = updated || is_completed && members.iter().all(is_settled);
    if finished && !record::is_halted(status) {
        status.configuration = input.pool.spec.configuration.clone();
        status.nearly_completed.clear();
    } else if status.failed_target.is_none() && has_reached_the_working_members(members) {
        status
            .nearly_completed
            .clone_from(&input.pool.spec.configuration.name);
    }

    let rollout = &mut status.rollout;
    rollout.budget = input.pool.budget(members.len()) as u32;
    rollout.pending_count = count(|m| m.pending_work().is_some() && !m.is_busy());
    rollout.pending_reboot_count =
        count(|m| m.pending_work().is_some_and(|work| work != Work::Update));
    rollout.active_count = count(|m| m.is_busy());
    decision.status.rollout.active_nodes = active_nodes(input, members, decision);

    silence::set_alarm(input, decision);
    estimate(input, decision);
    report_unresponsive(input, decision);
    report_unfinished(members, decision);
    conditions::write(input, members, parts, finished, &mut decision.status);
}

/// A node keeps its place until it ends, since the list is the only clock of its silence.
/// Those that are waited for in vain give way to those that are at work.
fn active_nodes(
    input: &Input<'_>,
    members: &[Member<'_>],
    decision: &Decision<'_>,
) -> Vec<ActiveNode> {
    let before = &input.previous.rollout.active_nodes;
    let trying_unavailable = unavailable_in_update(input, members)
        .next()
        .map(|m| &m.node.name);
    let mut active: Vec<_> = members.iter().filter(|member| member.is_busy()).collect();
    active.sort_by_cached_key(|member| {
        let is_listed = before.iter().any(|known| known.name == member.node.name);
        (
            trying_unavailable != Some(&member.node.name),
            !deadlines::is_awaited(member.node),
            !is_listed,
        )
    });
    active.truncate(ACTIVE_NODES_SHOWN);
    active.sort_by_key(|member| &member.node.name);
    let shown = active.iter().map(|member| {
        let mut shown = active_node(input, member.node);
        let mut edits = decision.edits.iter();
        let is_given_work =
            |(name, edit): &(&str, Edit)| *name == shown.name && edit.assignment().is_some();
        if shown.phase == ASSIGNED && edits.any(is_given_work) {
            shown.since = Some(whole_second(input.now));
        }
        shown
    });
    shown.collect()
}

fn active_node(input: &Input<'_>, node: &NodeState) -> ActiveNode {
    let (name, phase) = (node.name.clone(), node.phase().to_owned());
    let mut before = input.previous.rollout.active_nodes.iter();
    let before = before.find(|known| known.name == name && known.phase == phase);
    let since = before.and_then(|known| known.since.clone());
    let awaited_since = deadlines::awaited_since(input.previous, node).unwrap_or(input.now);
    ActiveNode {
        awaited_since: deadlines::is_awaited(node).then(|| whole_second(awaited_since)),
        since: since.or(Some(whole_second(input.now))),
        detail: node.view.phase_detail.clone(),
        name,
        phase,
    }
}

/// Names the members whose daemons have announced themselves, but do not start their assignment.
fn report_unresponsive(input: &Input<'_>, decision: &mut Decision<'_>) {
    let active = decision.status.rollout.active_nodes.iter();
    let assigned = active.filter(|node| node.phase == ASSIGNED);
    let due = assigned.filter_map(|node| {
        Some((
            after(node.since.as_ref()?.0, UNRESPONSIVE_AFTER),
            &node.name,
        ))
    });
    let (unresponsive, early): (Vec<_>, Vec<_>) = due.partition(|(due, _)| *due <= input.now);
    let next = early.iter().map(|(due, _)| *due).min();
    let nodes = text::some_of(unresponsive.iter().map(|(_, name)| name), NAMED);
    if !nodes.is_empty() {
        let message =
            format!("the daemon has not started its update on {nodes}; check that it is running");
        decision.wait(WaitReason::NoDaemon, &message, None);
    }
    if let Some(next) = next {
        decision.wake(next);
    }
}

fn estimate(input: &Input<'_>, decision: &mut Decision<'_>) {
    let policy = &input.pool.spec.rollout;
    let status = &decision.status;
    let rollout = &status.rollout;
    let left = rollout.pending_count + rollout.active_count;
    let moving = left > 0 && !input.pool.spec.paused && !record::is_halted(status);
    let Some(pace) = input.pace.filter(|_| moving) else {
        decision.status.rollout.seconds_left = None;
        return;
    };
    let mut time = pace.as_secs_f64() * f64::from(left.div_ceil(rollout.budget));
    if let (Some(wave), Some(soak)) = (&rollout.wave, policy.soak) {
        time += soak.0.as_secs_f64() * waves::soaks_ahead(policy, wave, input.members.len()) as f64;
        if let Some(end) = waves::soak_end(policy, wave) {
            let step = soak.0.min(COUNTDOWN_STEP).as_secs_f64().max(1.0);
            time += (end.duration_since(input.now).as_secs_f64() / step).ceil() * step;
            decision.wake(after(input.now, COUNTDOWN_STEP));
        }
    }
    decision.status.rollout.seconds_left = Some(time.ceil() as u32);
}

/// Names the members that keep the pool from being updated although no rule blocks them.
fn report_unfinished(members: &[Member<'_>], decision: &mut Decision<'_>) {
    let mut name = |reason: WaitReason, lead: &str, test: fn(&Member<'_>) -> bool| {
        let nodes = members.iter().filter(|m| test(m)).map(|m| m.node);
        let nodes = text::some_of(nodes, NAMED);
        let mut waits = decision.status.rollout.waiting_for.iter();
        let covered = waits.any(|wait| match reason {
            WaitReason::Nodes => matches!(
                wait.known_reason(),
                Some(WaitReason::Budget | WaitReason::Zone | WaitReason::Soak)
            ),
            WaitReason::Failed => wait.known_reason() == Some(WaitReason::Halted),
            _ => false,
        });
        if !nodes.is_empty() && !covered {
            decision.wait(reason, &format!("{lead} {nodes}"), None);
        }
    };
    name(
        WaitReason::NoDaemon,
        "no daemon has announced itself on",
        |m| m.progress == Progress::Unannounced,
    );
    name(WaitReason::Failed, "the target failed on", |m| m.failed);
    name(WaitReason::Unhealthy, "updated, but not healthy:", |m| {
        m.is_updated() && !m.node.is_healthy()
    });
    name(WaitReason::Nodes, "in progress:", |m| m.is_busy());
    let mut nodes = members.iter().map(|member| member.node);
    if let Some((node, error)) = nodes.find_map(|n| Some((&n.name, n.write_error.as_ref()?))) {
        decision.wait(
            WaitReason::Write,
            &format!("cannot write to {node}: {error}"),
            None,
        );
    }
}
