//! What one node's cordon and marks should be, whatever happened before.

use sha2::{Digest, Sha256};

use super::{edit::Edit, node::NodeState};
use crate::{
    api::MachineConfigPool,
    node::{Drain, DrainRequest, NodeView, Phase, PoolStamp, Progress, State, Transition, keys},
};

/// What tells a pool's daemons to reread their policy. `cluster_policy`
/// stands for the part that is not in the pool.
pub fn stamp(pool: &MachineConfigPool, cluster_policy: &str) -> PoolStamp {
    let spec = &pool.spec;
    let (trial, reboot_when) = (&spec.rollout.trial, &spec.rollout.reboot_when);
    let policy = serde_json::json!([trial, reboot_when, spec.drift, cluster_policy]);
    PoolStamp {
        name: pool.name().to_owned(),
        policy: hex::encode(&Sha256::digest(policy.to_string())[..8]),
    }
}

/// The daemon's request for a drain, if the drain is for work that the node was given or allowed.
/// Otherwise any node could have itself drained, outside every budget.
fn granted_drain(view: &NodeView) -> Option<&DrainRequest> {
    let request = view.desired_drain.as_ref()?;
    let assignment = view.assignment.as_ref()?;
    let moves = view.desired() != view.current.as_deref();
    let reboots = assignment.is_reboot() && view.ended.as_ref() != Some(assignment);
    let is_for_assignment =
        request.config == assignment.config && (moves || reboots || view.cordoned_by_refit);
    let granted = request.verb == Drain::Drain
        && view.progress() == Progress::Busy
        && (is_for_assignment || view.go_back.is_some());
    granted.then_some(request)
}

/// The drain for which pods should be evicted now: the node is cordoned, and waits.
pub fn drain_to_run(node: &NodeState) -> Option<&DrainRequest> {
    let waits = node.unschedulable && node.view.pending_drain().is_some();
    granted_drain(&node.view).filter(|_| waits)
}

/// What a node's pool says about its labels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Labelling {
    /// Whether a drain takes the node out of load balancers.
    pub leaves_load_balancers: bool,
    /// Whether the node has fallen silent, so that it may be fenced.
    pub silent: bool,
}

/// Brings a node's cordon and marks in line with its annotations. `drained`
/// says that the pods were seen gone since the node was last schedulable.
pub fn reconcile_node(
    node: &NodeState,
    stamp: Option<&PoolStamp>,
    drained: bool,
    labelling: Labelling,
) -> Edit {
    let view = &node.view;
    let progress = view.progress();
    let pending = view.pending_drain();
    let uncordon = pending.filter(|request| request.verb == Drain::Uncordon);
    let asks_for_drain = view.desired_drain.iter().any(|r| r.verb == Drain::Drain);
    let stays_cordoned = match progress {
        Progress::UndoFailed => true,
        Progress::Busy if granted_drain(view).is_some() => true,
        Progress::Busy => view.cordoned_by_refit && uncordon.is_none(),
        // A daemon that writes only upstream's annotations tries again by itself.
        Progress::Failed => view.cordoned_by_refit && asks_for_drain && view.ended.is_none(),
        Progress::Idle | Progress::Unannounced => false,
    };

    let mut edit = if stays_cordoned {
        cordon(node)
    } else {
        uncordon_node(node)
    };
    let steps = &mut edit.transitions;
    steps.extend(labels(node, stays_cordoned, labelling));
    if let Some(request) = uncordon.or(drain_to_run(node).filter(|_| drained)) {
        steps.push(Transition::Fulfil(Some(request.clone())));
    } else if reported_drained(view) && !node.unschedulable {
        // Pods may have come back.
        steps.push(Transition::Fulfil(None));
    }
    if view.go_back.is_some() && view.go_back_in_use().is_none() {
        steps.push(Transition::GoBack(None));
    }
    if progress != Progress::Unannounced && view.pool.as_ref() != stamp {
        steps.push(Transition::Policy(stamp.cloned()));
    }
    edit
}

/// The labels come and go with the cordon, and so cost no write of their own.
/// An update with no drain is kept from fencing only once the node looks unhealthy.
fn labels(
    node: &NodeState,
    stays_cordoned: bool,
    pool: Labelling,
) -> impl Iterator<Item = Transition> {
    let view = &node.view;
    let on_trial = view.state == Some(State::Working)
        && !matches!(
            view.phase,
            Some(Phase::Downloading | Phase::Waiting | Phase::Uncordoning)
        );
    let at_risk = on_trial && (view.excluded_from_remediation || node.problem().is_some());
    let unfenced = view.progress() == Progress::Busy && !pool.silent && (stays_cordoned || at_risk);
    // A label that someone else set is neither taken over nor removed.
    let change = |wanted: bool, ours: bool, label: &str| {
        if wanted {
            (!node.labels.contains_key(label)).then_some(true)
        } else {
            ours.then_some(false)
        }
    };
    let balancers = change(
        stays_cordoned && pool.leaves_load_balancers,
        view.excluded_from_load_balancers,
        keys::EXCLUDE_FROM_LOAD_BALANCERS_LABEL,
    );
    let fencing = change(
        unfenced,
        view.excluded_from_remediation,
        keys::EXCLUDE_FROM_REMEDIATION_LABEL,
    );
    let balancers = balancers.map(Transition::ExcludeFromLoadBalancers);
    balancers
        .into_iter()
        .chain(fencing.map(Transition::ExcludeFromRemediation))
}

/// Cordons the node and protects it from the autoscaler and Karpenter, unless someone else has.
fn cordon(node: &NodeState) -> Edit {
    let mut edit = Edit::default();
    if !node.unschedulable {
        edit.unschedulable = Some(true);
        edit.transitions.push(Transition::Cordon(true));
    }
    if !node.view.scale_down_disabled {
        edit.transitions.push(Transition::Protect(true));
    }
    if !node.view.has_karpenter_mark {
        edit.transitions
            .push(Transition::ProtectFromKarpenter(true));
    }
    edit
}

/// Removes Refit's own cordon and marks, and nobody else's.
fn uncordon_node(node: &NodeState) -> Edit {
    let mut edit = Edit::default();
    if node.view.cordoned_by_refit {
        edit.unschedulable = Some(false);
        edit.transitions.push(Transition::Cordon(false));
    }
    if node.view.protected_by_refit {
        edit.transitions.push(Transition::Protect(false));
    }
    if node.view.karpenter_marked_by_refit {
        edit.transitions
            .push(Transition::ProtectFromKarpenter(false));
    }
    edit
}

/// What to write when Refit leaves the cluster. A daemon that waits for a
/// drain would wait for ever, so it loses its assignment.
pub fn release(node: &NodeState) -> Edit {
    let view = &node.view;
    let mut edit = uncordon_node(node);
    if view.excluded_from_load_balancers {
        edit.transitions
            .push(Transition::ExcludeFromLoadBalancers(false));
    }
    if view.excluded_from_remediation {
        edit.transitions
            .push(Transition::ExcludeFromRemediation(false));
    }
    if granted_drain(view).is_some() && view.pending_drain().is_some() {
        edit.merge(Edit::withdraw(node));
    }
    if reported_drained(view) {
        edit.transitions.push(Transition::Fulfil(None));
    }
    if view.pool.is_some() {
        edit.transitions.push(Transition::Policy(None));
    }
    edit
}

fn reported_drained(view: &NodeView) -> bool {
    let last = view.last_applied_drain.as_ref();
    last.is_some_and(|request| request.verb == Drain::Drain)
}
