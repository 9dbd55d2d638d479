//! What a pool remembers of its targets: when they began, where they failed, how they ended.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    blame,
    decision::Decision,
    input::Input,
    member::{self, Goal, Member},
    time::{after, micro_time, whole_second},
};
use crate::{
    api::{
        FailedNode, FailedTarget, HistoryEntry, MachineConfigPoolStatus, PoolConfiguration,
        RolloutOutcome, RolloutStatus, Trial,
    },
    hold,
    node::{Progress, template_hash},
    text,
};

/// Objects that are applied together arrive within this, and so cost one update.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// A failed change may have a copy for each pool, and whoever deletes one copy deletes the others within this.
const SETTLE_TIME_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// How many targets are kept that a node ran, and how many that none did.
const HISTORY_LENGTH: usize = 10;
const NEVER_RAN_LENGTH: usize = 5;
/// With [`REASON_LIMIT`], keeps the status far below the size that etcd takes.
const FAILURES_BEYOND_LIMIT: usize = 20;
const REASON_LIMIT: usize = 400;

/// When the delay after a change of target ends, if it has not.
pub(super) fn settles_at(rollout: &RolloutStatus, now: Timestamp) -> Option<Timestamp> {
    let end = after(rollout.started_at.as_ref()?.0, SETTLE_TIME);
    (now < end).then_some(end)
}

/// The same for the other pools, which wait longer if the target has replaced a failed one.
pub(super) fn others_settle_at(
    status: &MachineConfigPoolStatus,
    now: Timestamp,
) -> Option<Timestamp> {
    let delay = match status.history.get(1).map(|entry| entry.outcome) {
        Some(RolloutOutcome::Failed) => SETTLE_TIME_AFTER_FAILURE,
        _ => SETTLE_TIME,
    };
    Some(after(status.rollout.started_at.as_ref()?.0, delay)).filter(|end| now < *end)
}

/// Resets the status after a new target or a retry.
pub(super) fn begin(
    input: &Input<'_>,
    goal: &Goal<'_>,
    members: &[Member<'_>],
    decision: &mut Decision<'_>,
) {
    let status = &mut decision.status;
    let target = goal.target;
    if status.rollout.target != target {
        close_last(input, members, status);
        let sources = input.pool.spec.configuration.source_names();
        let entry = HistoryEntry {
            name: target.to_owned(),
            sources: sources.map(str::to_owned).collect(),
            packed_sources: None,
            never_ran: false,
            started_at: whole_second(input.now),
            ended_at: None,
            outcome: RolloutOutcome::InProgress,
            message: String::new(),
        };
        status.history.insert(0, entry);
        shorten(&mut status.history);
        status.failed_target = None;
        status.rollout = RolloutStatus {
            target: target.to_owned(),
            started_at: Some(micro_time(input.now)),
            waiting_for: std::mem::take(&mut status.rollout.waiting_for),
            ..RolloutStatus::default()
        };
        decision.info("RolloutStarted", &format!("the target is now {target}"));
    } else if goal.retry.is_some() && status.rollout.observed_retry.as_deref() != goal.retry {
        status.failed_target = None;
        status.rollout.lost_nodes.clear();
        decision.info("RolloutRetried", &format!("trying {target} again"));
    }
    decision.status.rollout.observed_retry = goal.retry.map(str::to_owned);
}

fn close_last(input: &Input<'_>, members: &[Member<'_>], status: &mut MachineConfigPoolStatus) {
    let Some(last) = status.history.first_mut() else {
        return;
    };
    let in_progress = last.outcome == RolloutOutcome::InProgress;
    let runs_last = |member: &Member<'_>| {
        member.node.view.current_name() == Some(&last.name)
            || member.is_busy() && member.node.is_given(&last.name)
    };
    last.never_ran = last.outcome != RolloutOutcome::Completed && !members.iter().any(runs_last);
    let target = input.pool.target().unwrap_or_default();
    let mut replaced = hold::replaced_targets(input.pool).into_iter();
    if replaced.any(|(undone, restored)| undone == last.name && restored == target)
        || hold::pin(input.pool).is_some_and(|pin| pin.to == target || pin.from == last.name)
    {
        last.outcome = RolloutOutcome::Undone;
    } else if in_progress && settles_at(&status.rollout, input.now).is_some() {
        // No node ever saw this target.
        status.history.remove(0);
        return;
    } else if in_progress {
        last.outcome = RolloutOutcome::Superseded;
    }
    last.ended_at.get_or_insert(whole_second(input.now));
}

/// Drops the oldest entries, but never the last one that reached all nodes.
fn shorten(history: &mut Vec<HistoryEntry>) {
    let (mut ran, mut never_ran, mut has_good) = (0, 0, false);
    history.retain(|entry| {
        let is_good = entry.outcome == RolloutOutcome::Completed;
        let is_last_good = is_good && !std::mem::replace(&mut has_good, true);
        let (count, limit) = if entry.never_ran {
            (&mut never_ran, NEVER_RAN_LENGTH)
        } else {
            (&mut ran, HISTORY_LENGTH)
        };
        *count += 1;
        *count <= limit || is_last_good
    });
}

/// The config that `refit undo` took back and its replacement, until a later target is also replaced.
/// `history` begins with the target in question.
pub(super) fn last_undo(history: &[HistoryEntry]) -> Option<(&str, &str)> {
    let mut pairs = history.get(1..)?.windows(2);
    let found = pairs.find(|pair| {
        pair[1].outcome == RolloutOutcome::Undone || pair[0].outcome == RolloutOutcome::Completed
    })?;
    (found[1].outcome == RolloutOutcome::Undone).then(|| (&*found[1].name, &*found[0].name))
}

/// Notes the failures that members report.
pub(super) fn failures(input: &Input<'_>, members: &[Member<'_>], decision: &mut Decision<'_>) {
    forget_failures_on_other_values(members, &mut decision.status);
    for node in members.iter().filter(|m| m.failed).map(|m| m.node) {
        if node.view.blames_config() && !has_failed(&decision.status, &node.name) {
            revoke_completion(input, &mut decision.status);
        }
        let reason = node.view.reason.as_deref().unwrap_or("it gave no reason");
        fail(input, &node.name, reason, decision);
    }
    for member in member::checked(members) {
        if let Some(why) = member.node.failed_workloads() {
            fail(input, &member.node.name, why, decision);
        }
    }
    count_failures(input, decision);
}

/// A pool completes before its nodes' watches end. A target that fails in those watches is not one
/// to give to new nodes or to return to. The watch of a node that joins much later revokes nothing.
fn revoke_completion(input: &Input<'_>, status: &mut MachineConfigPoolStatus) {
    let Some((entry, earlier)) = status.history.split_first_mut() else {
        return;
    };
    let watch = input.pool.spec.rollout.trial.watch().0;
    let is_watched = entry.ended_at.as_ref().is_some_and(|ended| {
        input.now
            < after(
                ended.0,
                watch.saturating_add(Trial::LONGEST_WATCH_EXTENSION),
            )
    });
    if entry.outcome != RolloutOutcome::Completed || !is_watched {
        return;
    }
    (entry.outcome, entry.ended_at) = (RolloutOutcome::InProgress, None);
    status.configuration = earlier
        .iter()
        .find(|entry| entry.outcome == RolloutOutcome::Completed)
        .map(|entry| PoolConfiguration::new(&entry.name, entry.source_names()))
        .unwrap_or_default();
}

/// A node that has since tried the target with other values is judged by the later attempt.
fn forget_failures_on_other_values(members: &[Member<'_>], status: &mut MachineConfigPoolStatus) {
    status.failed_target.take_if(|failed| {
        failed.nodes.retain(|failure| {
            let ended = member::find(members, &failure.name)
                .filter(|member| !failure.lost && (member.is_updated() || member.failed));
            ended.is_none_or(|member| {
                member.node.desired().and_then(template_hash) == failure.template_hash.as_deref()
            })
        });
        failed.nodes.is_empty()
    });
}

pub(super) fn has_failed(status: &MachineConfigPoolStatus, node: &str) -> bool {
    let mut failed = status.failed_target.iter().flat_map(|target| &target.nodes);
    failed.any(|failed| failed.name == node)
}

pub(super) fn is_halted(status: &MachineConfigPoolStatus) -> bool {
    status.failed_target.as_ref().is_some_and(|f| f.halted)
}

/// Whether all the pool's nodes have run the target before, and it was not undone.
pub(super) fn was_completed(status: &MachineConfigPoolStatus) -> bool {
    let mut entries = status.history.iter();
    entries.any(|entry| {
        entry.name == status.rollout.target && entry.outcome == RolloutOutcome::Completed
    })
}

/// The last config before the target that reached all the pool's nodes.
pub(super) fn baseline(status: &MachineConfigPoolStatus) -> Option<&str> {
    let mut earlier = status.history.iter().skip(1);
    let completed = earlier.find(|entry| entry.outcome == RolloutOutcome::Completed);
    completed.map(|entry| entry.name.as_str())
}

/// Notes one failure of the target, once.
pub(super) fn fail(input: &Input<'_>, node: &str, reason: &str, decision: &mut Decision<'_>) {
    let failure = FailedNode {
        name: node.to_owned(),
        reason: reason.to_owned(),
        silent: false,
        lost: false,
        template_hash: None,
    };
    add_failure(input, failure, decision);
}

pub(super) fn add_failure(input: &Input<'_>, mut failure: FailedNode, decision: &mut Decision<'_>) {
    let status = &mut decision.status;
    if has_failed(status, &failure.name) {
        return;
    }
    // No change is to blame for a silent node, or for a target that the whole pool has run.
    let may_be_the_change = !failure.silent && status.configuration.name != status.rollout.target;
    let failed = status.failed_target.get_or_insert_with(|| FailedTarget {
        name: status.rollout.target.clone(),
        ..FailedTarget::default()
    });
    if failed.nodes.len() > input.pool.spec.rollout.max_failures as usize + FAILURES_BEYOND_LIMIT {
        return;
    }
    let node = input.members.iter().find(|node| node.name == failure.name);
    failure.template_hash = node
        .and_then(|node| template_hash(node.desired()?))
        .map(Into::into);
    failure.reason = text::truncate(&text::printable(&failure.reason), REASON_LIMIT);
    if failed.source.is_none() && may_be_the_change {
        failed.source = blame::source_at_fault(input.pool, &failure.reason);
    }
    let message = format!(
        "{} failed on {}: {}",
        failed.name, failure.name, failure.reason
    );
    failed.nodes.push(failure);
    decision.warn("NodeFailed", &message);
    count_failures(input, decision);
}

/// Halts the rollout, or lets it go on if `maxFailures` has been raised.
fn count_failures(input: &Input<'_>, decision: &mut Decision<'_>) {
    let Some(failed) = &mut decision.status.failed_target else {
        return;
    };
    let was_halted = failed.halted;
    failed.halted = failed.nodes.len() > input.pool.spec.rollout.max_failures as usize
        || failed.nodes.iter().any(|node| node.lost);
    if failed.halted && !was_halted {
        let message = format!("no more nodes get {}", failed.name);
        decision.warn("RolloutHalted", &message);
    }
}

/// Where the target failed, and why it did on the first node.
pub(super) fn describe(failed: &FailedTarget) -> String {
    let nodes = text::some_of(failed.nodes.iter().map(|node| &node.name), 3);
    let reason = failed.nodes.first().map_or("", |node| &node.reason);
    let source = failed.source.as_ref();
    let source = source.map(|source| format!("the change of {source} in "));
    format!(
        "{}{} failed on {nodes}: {reason}",
        source.unwrap_or_default(),
        failed.name
    )
}

/// Updates the outcome of the newest entry of the history.
pub(super) fn update_outcome(
    input: &Input<'_>,
    members: &[Member<'_>],
    decision: &mut Decision<'_>,
) {
    let status = &mut decision.status;
    let awaits_paused = member::awaits_paused(members, status);
    let Some(entry) = status.history.first_mut() else {
        return;
    };
    if entry.outcome == RolloutOutcome::Completed {
        // A node can fail on a target long after its rollout, as at its next boot.
        if let Some(failed) = &status.failed_target {
            entry.message = describe(failed);
        }
        return;
    }
    // A node that is paused or has no daemon must not keep every target from counting as good.
    let counts =
        |m: &&Member<'_>| m.is_updated() || m.progress != Progress::Unannounced && !m.is_left_out();
    let reachable = || members.iter().filter(counts);
    let all_updated =
        reachable().all(Member::is_updated) && (members.is_empty() || reachable().next().is_some());
    let all_ended = reachable().all(|member| member.is_updated() || member.failed);
    let (outcome, message) = match &status.failed_target {
        Some(failed) if failed.halted || (all_ended && !all_updated) => {
            (RolloutOutcome::Failed, describe(failed))
        }
        _ if all_updated && !awaits_paused => (RolloutOutcome::Completed, String::new()),
        _ => (RolloutOutcome::InProgress, String::new()),
    };
    entry.message = message;
    if entry.outcome != outcome {
        entry.outcome = outcome;
        entry.ended_at = (outcome != RolloutOutcome::InProgress).then(|| whole_second(input.now));
    }
    if outcome == RolloutOutcome::Completed {
        let message = format!("the nodes run {}", entry.name);
        status.rollout.wave = None;
        decision.info("RolloutCompleted", &message);
    }
}
