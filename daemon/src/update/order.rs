//! What is asked of a node. It passes between processes that can be of
//! different releases, so add only fields with defaults.

use refit_proto::{
    api::{DriftMode, MachineConfigPoolSpec, NodeDisruptionPolicy, Trial},
    config::NodeConfig,
    node::Assignment,
};
use serde::{Deserialize, Serialize};

/// The standing wish, not a message: reading it twice does no more than reading it once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub node: String,
    pub policy: Policy,
    /// `None` starts nothing, and stops nothing.
    pub order: Option<Order>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub trial: Trial,
    pub disruption: NodeDisruptionPolicy,
    pub drift: DriftMode,
    pub reboot_when: Option<String>,
}

impl Policy {
    pub fn of(pool: MachineConfigPoolSpec, disruption: NodeDisruptionPolicy) -> Self {
        Self {
            trial: pool.rollout.trial,
            disruption,
            drift: pool.drift.mode,
            reboot_when: pool.rollout.reboot_when.map(|when| when.file_exists),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub assignment: Assignment,
    pub target: Target,
    pub origin: Origin,
    /// Whether the node may be disrupted now.
    pub drained: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Config(NodeConfig),
    /// The node's own copy, if that is still the config that the assignment names.
    Current,
    /// Why the config cannot be had.
    Unusable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Cluster,
    /// The config that the node was born with. Nobody will drain for it.
    FirstBoot,
    /// `refitd apply`, which also writes again what has drifted.
    Local,
}
