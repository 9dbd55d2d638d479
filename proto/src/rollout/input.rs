//! What a decision about a pool is made from.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{gates::GateReading, membership::Exclusion, node::NodeState};
use crate::{
    api::{MachineConfigPool, MachineConfigPoolStatus},
    node::Features,
};

/// What became of a pool's sources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Render {
    /// Rendering cannot start, for this reason.
    Waiting(String),
    /// Rendering failed, and `spec.configuration` is the last good target, if any.
    Failed(String),
    /// `spec.configuration` belongs to an earlier change of the sources, and the next pass tells more.
    Outdated,
    /// `spec.configuration` is what the sources say.
    Done,
}

/// How a node's drain is going.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DrainReport {
    pub since: Timestamp,
    /// The pod that blocked the last eviction, with its PodDisruptionBudget.
    pub blocker: Option<String>,
}

/// Everything that a decision depends on.
pub struct Input<'a> {
    pub pool: &'a MachineConfigPool,
    /// The status from the last decision, which may be newer than the pool's.
    pub previous: &'a MachineConfigPoolStatus,
    pub render: &'a Render,
    /// Whether nodes may be touched at all.
    pub enabled: bool,
    /// In the order of their names.
    pub members: &'a [&'a NodeState],
    pub excluded: &'a [(&'a str, &'a Exclusion)],
    /// The members whose Nodes were deleted since the last decision, as they last were.
    pub deleted: &'a [NodeState],
    /// Whether the cluster has a Node of this name, in any pool.
    pub node_exists: &'a dyn Fn(&str) -> bool,
    /// Whether moving from a config, or from the empty one, to another is known to change nothing.
    pub changes_nothing: &'a dyn Fn(Option<&str>, &str) -> bool,
    /// What a daemon must support to be given the config of this name.
    pub required_features: &'a dyn Fn(&str) -> Features,
    pub gates: Option<&'a GateReading>,
    /// The drains that have not ended, by node.
    pub drains: &'a BTreeMap<&'a str, &'a DrainReport>,
    /// How long a node has lately taken.
    pub pace: Option<Duration>,
    /// Where the agent runs. That node goes last among its equals.
    pub own_node: Option<&'a str>,
    pub now: Timestamp,
}

impl Input<'_> {
    /// Whether the node has an assignment that may change its host.
    pub(super) fn is_changed_by_assignment(&self, node: &NodeState) -> bool {
        let current = node.view.current.as_deref();
        node.desired()
            .is_some_and(|config| !(self.changes_nothing)(current, config))
    }
}
