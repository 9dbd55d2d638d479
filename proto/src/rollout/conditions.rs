//! A pool's conditions.

use super::{
    commands::{self, Start},
    decision::{NAMED, bounded},
    input::{Input, Render},
    member::Member,
    record, silence, verdict,
};
use crate::{
    api::{Condition, MachineConfigPoolStatus, pool_condition as kind},
    hold,
    node::{Progress, State},
    render::{Change, Parts},
    text,
};

pub(super) fn is_degraded(member: &Member<'_>) -> bool {
    let state = member.node.view.state;
    // A paused node gets no retry, and so would keep its pool degraded.
    let is_set_aside = member.is_left_out() && member.progress == Progress::Failed;
    member.silent || !is_set_aside && matches!(state, Some(State::Degraded | State::Unreconcilable))
}

/// `finished` is whether all members are ready on the target, but for paused ones.
pub(super) fn write(
    input: &Input<'_>,
    members: &[Member<'_>],
    parts: &dyn Fn(&str) -> Parts,
    finished: bool,
    status: &mut MachineConfigPoolStatus,
) {
    status.conditions = of_rollout(input, members, status, finished);
    status
        .conditions
        .extend(of_commands(input, members, parts, status));
    status
        .conditions
        .extend(verdict::readiness(status, finished).conditions());
    let dated = status.conditions.drain(..);
    let dated = dated.map(|condition| condition.since(&input.previous.conditions, input.now));
    status.conditions = dated.collect();
}

/// A condition that is true if the message is not empty.
fn condition_if(kind: &str, reason: &str, message: &str) -> Condition {
    let holds = !message.is_empty();
    Condition::new(
        kind,
        holds,
        if holds { reason } else { "" },
        bounded(message),
    )
}

/// Lists what `detail` finds on members, with their names.
fn findings(members: &[Member<'_>], detail: impl Fn(&Member<'_>) -> Option<String>) -> String {
    let found = members.iter().filter_map(|member| {
        let detail = text::truncate(&detail(member)?, 300);
        Some(format!("{}: {detail}", member.node.name))
    });
    text::some_of(found, 3)
}

fn of_rollout(
    input: &Input<'_>,
    members: &[Member<'_>],
    status: &MachineConfigPoolStatus,
    finished: bool,
) -> Vec<Condition> {
    let pool = input.pool;
    let target = pool.target().unwrap_or_default();
    let when = |holds: bool, message: String| if holds { message } else { String::new() };
    let (done, all) = (status.updated_machine_count, status.machine_count);
    let updated = finished && status.ready_machine_count == all;
    let is_held = pool.spec.paused && Start::of(pool).is_none();
    let updating = !finished && !is_held && pool.target().is_some();

    let nodes = findings(members, |member| {
        let reason = member.node.view.reason.as_deref();
        is_degraded(member).then(|| {
            if member.silent {
                silence::describe(pool, member.node)
            } else {
                reason.unwrap_or("it gave no reason").to_owned()
            }
        })
    });
    let render = match input.render {
        Render::Failed(why) => why.as_str(),
        Render::Waiting(_) | Render::Outdated | Render::Done => "",
    };
    let failed = status.failed_target.as_ref().filter(|failed| failed.halted);
    let degraded = match failed {
        _ if !render.is_empty() => condition_if(kind::DEGRADED, "RenderFailed", render),
        Some(failed) => condition_if(kind::DEGRADED, "RolloutHalted", &record::describe(failed)),
        None => condition_if(kind::DEGRADED, "NodeFailed", &nodes),
    };

    let waits = &status.rollout.waiting_for;
    let messages: Vec<_> = waits.iter().map(|wait| wait.message.as_str()).collect();
    let first_reason = waits.first().map_or("", |wait| &wait.reason);
    let excluded = input.excluded.iter();
    let excluded = text::some_of(excluded.map(|(node, why)| format!("{node} {why}")), NAMED);
    let drift = findings(members, |member| member.node.view.drift.clone());
    let checks = findings(members, |member| {
        member.node.watch_report().map(ToString::to_string)
    });
    let mut reports = members.iter().filter_map(super::watch::report);
    let checks_reason = if reports.any(|report| report.is_undecided()) {
        kind::FAILED_AFTER_TRIAL
    } else {
        "NotBlamedOnConfig"
    };
    let asked = pool.spec.max_unavailable;
    let zero = asked.filter(|count| count.rounded_down(members.len().max(1)) == 0);
    let adjusted = zero.map(|count| {
        format!(
            "maxUnavailable {count} comes to 0 nodes and acts as 1; to stop updates, pause the pool"
        )
    });
    vec![
        condition_if(
            kind::UPDATED,
            "AllNodesUpdated",
            &when(updated, format!("all nodes run {target}")),
        ),
        condition_if(
            kind::UPDATING,
            "NodesOutstanding",
            &when(updating, format!("{done} of {all} nodes run {target}")),
        ),
        condition_if(kind::NODE_DEGRADED, "NodeFailed", &nodes),
        condition_if(kind::RENDER_DEGRADED, "RenderFailed", render),
        degraded,
        condition_if(kind::WAITING, first_reason, &messages.join("; ")),
        condition_if(kind::NODES_EXCLUDED, "SelectedButNoMember", &excluded),
        condition_if(kind::DRIFTED, "ConfigDriftDetected", &drift),
        condition_if(kind::CHECKS_FAILING, checks_reason, &checks),
        condition_if(
            kind::BUDGET_ADJUSTED,
            "ZeroActsAsOne",
            &adjusted.unwrap_or_default(),
        ),
    ]
}

/// What people have asked for, while it has an effect.
fn of_commands(
    input: &Input<'_>,
    members: &[Member<'_>],
    parts: &dyn Fn(&str) -> Parts,
    status: &MachineConfigPoolStatus,
) -> [Condition; 5] {
    let (pool, name) = (input.pool, input.pool.name());
    let target = pool.target().unwrap_or_default();
    let pinned = hold::describe(pool);
    // An undo can go back to a target with which an earlier undone change had returned.
    let mut history = &status.history[..];
    let mut replaced = hold::replaced_targets(pool).into_iter();
    if replaced.any(|(_, restored)| restored == target) {
        let before = history
            .iter()
            .skip(1)
            .position(|entry| entry.name == target);
        history = before
            .and_then(|at| history.get(at + 1..))
            .unwrap_or_default();
    }
    let returned = record::last_undo(history).filter(|(undone, restored)| {
        let from_restored = |config| Change::between(&parts(restored), &parts(config));
        *undone != target && from_restored(undone).is_repeated_by(&from_restored(target))
    });
    let returned = returned.map(|(undone, restored)| {
        format!(
            "the target has changes of {undone} again, which were undone; `refit diff {name} \
             {restored}` shows them. Unless that is meant, fix or delete their source"
        )
    });
    let started = Start::of(pool).map(|start| {
        format!(
            "the target goes to {} past pause, windows, soak and gates; `refit pause {name}` ends that",
            start.describe()
        )
    });
    let aborted = commands::is_aborted(pool).then(|| {
        format!(
            "updates that had not changed their node are called off, until `refit resume {name}`"
        )
    });
    let paused = members
        .iter()
        .map(|member| member.node)
        .filter(|node| node.view.paused);
    let paused = text::some_of(paused.map(|node| &node.name), NAMED);
    [
        (kind::PINNED, "Undone", pinned),
        (kind::UNDONE_CHANGE_RETURNED, "SourcesChanged", returned),
        (kind::STARTED, "Requested", started),
        (kind::ABORTED, "Requested", aborted),
        (kind::NODES_PAUSED, "Requested", Some(paused)),
    ]
    .map(|(kind, reason, message)| condition_if(kind, reason, &message.unwrap_or_default()))
}
