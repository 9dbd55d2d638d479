//! Items that were renamed keep the paths that they were released under.

use std::any::TypeId;

use refit_proto::rollout::{self, NodeState, eviction};

#[test]
fn the_old_names_lead_to_the_same_items() {
    let node = NodeState {
        ailment: Some(rollout::Ailment::NotReady),
        ..NodeState::default()
    };
    assert_eq!(node.problem(), Some(rollout::NodeProblem::NotReady));
    assert_eq!(
        rollout::upkeep(&node, None, false),
        rollout::reconcile_node(&node, None, false)
    );
    assert_eq!(rollout::steer::pause(true), rollout::commands::pause(true));
    assert_eq!(
        TypeId::of::<eviction::Tenant>(),
        TypeId::of::<eviction::PodInfo>()
    );
}
