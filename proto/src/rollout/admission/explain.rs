//! Explains why the remaining members were not assigned.

use super::{Admission, Block, Hold};
use crate::{
    api::WaitReason,
    rollout::{
        blame,
        decision::{Decision, NAMED},
        expansion::{Expansion, describe_missing_values},
        features::describe_missing_features,
        gates::{GateNeed, GateReading},
        member::Member,
        node::NodeState,
        record, rejoin, waves,
    },
    text,
};

impl<'a> Admission<'_, 'a> {
    pub(super) fn explain(self, members: &[Member<'a>], decision: &mut Decision<'a>) {
        let input = self.input;
        let described = |nodes: &[&NodeState]| text::some_of(nodes, NAMED);
        if let Some(failed) = decision.status.failed_target.as_ref().filter(|f| f.halted) {
            // A retry does not reach a silent node, whose reason has its own remedy.
            let remedy = if failed.nodes.iter().all(|node| node.silent) {
                String::new()
            } else {
                let pool = input.pool.name();
                let advice = blame::undo_advice(pool, Some(failed));
                format!("; fix or delete its source, or run `refit retry {pool}`; {advice}")
            };
            let message = format!("halted: {}{remedy}", record::describe(failed));
            decision.wait(WaitReason::Halted, &message, None);
        }
        let mut gate_need = None;
        for (hold, nodes) in &self.held {
            let (reason, message, until) = match hold {
                Hold::Halted | Hold::Occupied => continue,
                Hold::Wave => {
                    waves::explain(input, members, decision);
                    continue;
                }
                Hold::MissingValue => {
                    let reasons = nodes.iter().filter_map(|node| {
                        node.expansions
                            .iter()
                            .find_map(|(_, expansion)| match expansion {
                                Expansion::Failed(why) => Some((&*node.name, &**why)),
                                Expansion::Pending | Expansion::Done { .. } => None,
                            })
                    });
                    for message in describe_missing_values(reasons).iter().take(NAMED) {
                        decision.wait(WaitReason::MissingValue, message, None);
                    }
                    continue;
                }
                Hold::Paused => {
                    let resume = format!(
                        "the pool is paused; run `refit resume {}`",
                        input.pool.name()
                    );
                    (WaitReason::Paused, resume, None)
                }
                Hold::NodePaused => {
                    let wave = decision.status.rollout.wave.as_ref();
                    if wave.is_some_and(|wave| wave.soaking_since.is_some())
                        && !self.held.contains_key(&Hold::Wave)
                    {
                        waves::explain(input, members, decision);
                    }
                    let names = text::some_of(nodes.iter().map(|node| &node.name), NAMED);
                    let which = if nodes.len() == 1 { &names } else { "NAME" };
                    let message = format!("paused: {names}; run `refit resume --node {which}`");
                    (WaitReason::NodePaused, message, None)
                }
                Hold::Watch => {
                    let failures = self.allowance.failing_checks.as_deref().unwrap_or_default();
                    let message = format!("no node starts while a check fails on {failures}");
                    (WaitReason::Watch, message, None)
                }
                Hold::GoBack => {
                    let message = format!(
                        "the budget, the zone rule or the control plane's majority keeps {} from going back",
                        described(nodes)
                    );
                    (WaitReason::Watch, message, None)
                }
                Hold::Settling => (
                    WaitReason::Settling,
                    "the target has just changed".into(),
                    self.allowance.settles_at,
                ),
                Hold::Labels => {
                    let (message, until) = rejoin::describe_wait(nodes);
                    (WaitReason::Labels, message, until)
                }
                Hold::Window => {
                    let (message, opens) = self.closed_window.clone().unwrap_or_default();
                    (WaitReason::Window, message, opens)
                }
                Hold::OtherPool => match &self.allowance.block {
                    Some(Block::After(why)) => (WaitReason::After, why.clone(), None),
                    Some(Block::Failed(why)) => (WaitReason::FailedElsewhere, why.clone(), None),
                    Some(Block::Unrendered(why)) => (WaitReason::Render, why.clone(), None),
                    Some(Block::Canary(why)) => (WaitReason::Canary, why.clone(), None),
                    None => {
                        let node = self.canary.as_deref().unwrap_or_default();
                        let message =
                            format!("{node} tries the change first, for all pools that share it");
                        (WaitReason::Canary, message, None)
                    }
                },
                Hold::FirstNode => (WaitReason::Canary, self.first.describe(), None),
                Hold::OtherUnavailable => {
                    let first = self
                        .trying_unavailable
                        .as_ref()
                        .or(self.allowance.unavailable_elsewhere.as_ref());
                    let message = format!(
                        "no healthy node has passed the target, so nodes that are out get it one at a time: {} goes before {}",
                        first.map_or("another", String::as_str),
                        described(nodes)
                    );
                    (WaitReason::Canary, message, None)
                }
                Hold::Gate | Hold::GateUnread | Hold::PodGate => {
                    *gate_need.get_or_insert(false) |= *hold == Hold::GateUnread;
                    (
                        WaitReason::Gate,
                        gate_message(input.gates, *hold, nodes),
                        None,
                    )
                }
                Hold::Budget => {
                    let budget = input.pool.budget(members.len());
                    let nodes = described(&self.unavailable);
                    (
                        WaitReason::Budget,
                        format!("maxUnavailable allows {budget} out, taken by {nodes}"),
                        None,
                    )
                }
                Hold::Zone => {
                    let zones = self
                        .unavailable_zones
                        .iter()
                        .map(|zone| zone.unwrap_or("(none)"));
                    let zones = text::some_of(zones, NAMED);
                    let nodes = described(&self.unavailable);
                    (
                        WaitReason::Zone,
                        format!("one zone at a time, and these nodes of {zones} are out: {nodes}"),
                        None,
                    )
                }
                Hold::ControlPlane => {
                    let nodes = text::some_of(&self.control_plane.unavailable, NAMED);
                    let message = format!(
                        "the control plane must keep a majority, and these nodes are out: {nodes}"
                    );
                    (WaitReason::ControlPlane, message, None)
                }
                Hold::TargetUnsupported | Hold::LastGoodUnsupported => {
                    let (config, required) = match hold {
                        Hold::TargetUnsupported => {
                            (&decision.status.rollout.target, &self.target_needs)
                        }
                        _ => (&decision.status.configuration.name, &self.last_good_needs),
                    };
                    let nodes = nodes.iter().map(|node| (&*node.name, &node.view.features));
                    let message = describe_missing_features(config, required, nodes);
                    (WaitReason::MissingFeature, message, None)
                }
                Hold::Unhealthy => {
                    let message =
                        format!("only healthy nodes are updated, not {}", described(nodes));
                    (WaitReason::Unhealthy, message, None)
                }
            };
            decision.wait(reason, &message, until);
        }
        decision.gates = gate_need.map(|urgent| GateNeed {
            slots: self.spare,
            urgent,
        });
    }
}

fn gate_message(reading: Option<&GateReading>, hold: Hold, nodes: &[&NodeState]) -> String {
    match (hold, reading) {
        (Hold::Gate, Some(reading)) => reading.closed.clone().unwrap_or_default(),
        (Hold::PodGate, Some(reading)) => text::some_of(
            nodes.iter().filter_map(|n| reading.held.get(&n.name)),
            NAMED,
        ),
        _ => "reading the gates".to_owned(),
    }
}
