//! What a plan knows of the cluster.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use refit_proto::{
    config::NodeConfig, manifest::Objects, render::Earlier, rollout::NodeState,
    template::NodeValues,
};

pub struct Live {
    pub objects: Objects,
    pub nodes: Vec<Member>,
    /// The node that runs the leading agent.
    pub agent_node: Option<String>,
    /// Rendered configs by name.
    pub configs: BTreeMap<String, NodeConfig>,
    /// By pool, what its holds refer to.
    pub earlier: BTreeMap<String, Earlier>,
}

pub struct Member {
    pub state: NodeState,
    pub runs_containerd: bool,
    pub values: NodeValues,
}

impl From<Node> for Member {
    fn from(node: Node) -> Self {
        let info = node
            .status
            .as_ref()
            .and_then(|status| status.node_info.as_ref());
        Self {
            runs_containerd: info
                .is_some_and(|i| i.container_runtime_version.starts_with("containerd")),
            values: NodeValues::of(&node),
            state: crate::pools::state_of(&node),
        }
    }
}
