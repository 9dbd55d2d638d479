//! The order in which a pool's nodes go.

use super::node::NodeState;
use crate::api::Rollout;

/// A node's place among those that are neither failed nor at work. Of two with the
/// same place, the first by name goes first. `own_node` is the node that runs the agent.
pub fn place_in_queue<'a>(
    policy: &Rollout,
    own_node: Option<&str>,
    node: &'a NodeState,
) -> impl Ord + use<'a> {
    let zone = (node.zone().is_none(), node.zone());
    let label = policy
        .order_by
        .as_ref()
        .and_then(|key| node.labels.get(key));
    let number = label.and_then(|value| value.parse::<i64>().ok());
    (
        policy.one_zone_at_a_time.then_some(zone),
        (label.is_none(), number.is_none(), number, label),
        own_node == Some(&node.name),
        zone,
        node.created,
    )
}
