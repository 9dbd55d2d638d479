//! Nodes that began an update and have not been heard from since.

use jiff::Timestamp;

use super::{
    deadlines::{awaited_since, limit},
    decision::Decision,
    edit::Edit,
    input::Input,
    member::Member,
    node::NodeState,
    record,
    time::after,
};
use crate::{
    api::{self, FailedNode, MachineConfigPool},
    node::Transition,
};

/// The last thing that a silent node said.
pub(super) fn describe(pool: &MachineConfigPool, node: &NodeState) -> String {
    let (limit, phase) = (api::Duration(limit(pool)), node.phase());
    format!(
        "it has been silent for over {limit}, and its last report was {phase}; \
         look at its console, or delete the Node if it is gone for good"
    )
}

/// Counts silence as a failure of the target, until the node reports again.
pub(super) fn note<'a>(input: &Input<'a>, members: &[Member<'a>], decision: &mut Decision<'a>) {
    let status = &mut decision.status;
    if let Some(failed) = &mut status.failed_target {
        let is_back = |name: &str| members.iter().any(|m| m.node.name == name && !m.silent);
        failed
            .nodes
            .retain(|node| !(node.silent && is_back(&node.name)));
    }
    status
        .failed_target
        .take_if(|failed| failed.nodes.is_empty());

    let started = status
        .rollout
        .started_at
        .as_ref()
        .map(|at| at.0.as_second());
    for member in members.iter().filter(|member| member.silent) {
        let node = member.node;
        // A node that an earlier target silenced must not halt the fix.
        let since = awaited_since(input.previous, node).map(Timestamp::as_second);
        if member.has_target && since >= started {
            let failure = FailedNode {
                name: node.name.clone(),
                reason: describe(input.pool, node),
                silent: true,
                lost: false,
                template_hash: None,
            };
            record::add_failure(input, failure, decision);
        }
        if node.view.excluded_from_remediation {
            let lift = Edit::of(Transition::ExcludeFromRemediation(false));
            decision.edits.push((&node.name, lift));
        }
    }
}

/// Asks for a decision when the next node would count as silent.
pub(super) fn set_alarm(input: &Input<'_>, decision: &mut Decision<'_>) {
    let active = decision.status.rollout.active_nodes.iter();
    let due =
        active.filter_map(|node| Some(after(node.awaited_since.as_ref()?.0, limit(input.pool))));
    if let Some(next) = due.filter(|due| input.now < *due).min() {
        decision.wake(next);
    }
}
