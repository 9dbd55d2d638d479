//! Nodes that are deleted in their update. Other controllers replace a node that a config has
//! made unhealthy, often before its trial ends, and the next node would then meet the same end.

use super::{decision::Decision, input::Input, member::Member, node::NodeState, record};
use crate::{
    api::{FailedNode, RolloutOutcome},
    node::{Assignment, Phase, State},
};

/// One node may be lost to anything, such as the end of a spot instance.
const LOSSES_TO_HALT: usize = 2;
/// Keeps the status from growing with the pool.
const LOSSES_KEPT: usize = 20;

const REASON: &str = "its Node was deleted in its update, and two in a row have been lost; \
    Cluster API's health checks and Karpenter delete unhealthy nodes, so check whether the config \
    breaks them, and give those controllers a longer timeout than the trial's";

fn has_changed_host(phase: Phase) -> bool {
    use Phase::{Applying, Rebooting, RollingBack, Verifying};
    matches!(phase, Applying | Rebooting | Verifying | RollingBack)
}

/// A node that was already unavailable does not count, since it may have been deleted for that reason.
fn was_trying(node: &NodeState, target: &str) -> bool {
    let view = &node.view;
    node.is_given(target)
        && view.state == Some(State::Working)
        && view.phase.is_some_and(has_changed_host)
        && view.was_unavailable.is_none()
        && !view.is_going_back()
        && !node.assignment().is_some_and(Assignment::is_reboot)
}

/// The members that were lost since the last decision, each with whether it went alone. A node that
/// was deleted while no agent led shows only as an active node that does not exist.
fn newly_lost<'a>(input: &Input<'a>, target: &str) -> impl Iterator<Item = (&'a String, bool)> {
    let seen = input
        .deleted
        .iter()
        .filter(move |node| was_trying(node, target));
    let before = &input.previous.rollout;
    let missed = before.active_nodes.iter().filter(move |active| {
        before.target == target
            && Phase::parse(&active.phase).is_some_and(has_changed_host)
            && !(input.node_exists)(&active.name)
            && input.deleted.iter().all(|node| node.name != active.name)
    });
    seen.map(|node| (&node.name, node.view.is_first))
        .chain(missed.map(|active| (&active.name, before.active_count == 1)))
        .filter(|(name, _)| !record::has_failed(input.previous, name))
}

/// Notes the losses, forgets them when a node passes, and fails the target for two in a row.
pub(super) fn note(input: &Input<'_>, members: &[Member<'_>], decision: &mut Decision<'_>) {
    let status = &mut decision.status;
    let outcome = status.history.first().map(|entry| entry.outcome);
    let is_over = outcome == Some(RolloutOutcome::Completed);
    let updated = members.iter().filter(|member| member.is_updated()).count();
    if is_over || updated > input.previous.updated_machine_count as usize {
        status.rollout.lost_nodes.clear();
    }
    if is_over {
        return;
    }
    let target = input.pool.target().unwrap_or_default();
    for (name, went_alone) in newly_lost(input, target).take(LOSSES_KEPT) {
        // Nodes that were in their updates together may be lost together, as when spot instances end.
        let lost = &mut decision.status.rollout.lost_nodes;
        if lost.is_empty() || went_alone && !input.previous.rollout.lost_nodes.is_empty() {
            lost.push(name.clone());
        }
        let message = format!("{name} was deleted in its update to {target}");
        decision.warn("NodeLost", &message);
    }
    let lost = &mut decision.status.rollout.lost_nodes;
    lost.truncate(LOSSES_KEPT);
    if lost.len() < LOSSES_TO_HALT {
        return;
    }
    for name in lost.clone() {
        let failure = FailedNode {
            name,
            reason: REASON.to_owned(),
            silent: false,
            lost: true,
            template_hash: None,
        };
        record::add_failure(input, failure, decision);
    }
}
