//! Where the agent's pods go, and how many there is room for.
//!
//! The agent is root on every node, and root on its node can take its token. So it
//! stays on the control plane, unless it could not be scheduled there.

use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint,
};
use kube::{Api, Client, api::ListParams};
use refit_proto::rollout::UNCONFIGURED_TAINT;
use refit_support::requests;

use super::Object;
use crate::live;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const LINUX: &str = "kubernetes.io/os=linux";
const PAGE_SIZE: u32 = 20;

/// Some nodes, counted until two are found that can run the agent.
#[derive(Clone, Copy, Default)]
struct NodeCount {
    usable: usize,
    tainted: usize,
}

pub struct Placement {
    /// Whether the pods must run on the control plane.
    is_pinned: bool,
    /// The nodes that they may run on.
    nodes: NodeCount,
    /// Whether the cluster has control-plane nodes, and taints keep the agent off all of them.
    is_kept_off_control_plane: bool,
}

impl Placement {
    pub async fn find(client: &Client) -> Result<Self> {
        let control_plane = if has_users_affinity(client).await? {
            NodeCount::default()
        } else {
            count_nodes(client, &format!("{LINUX},{CONTROL_PLANE}")).await?
        };
        let is_pinned = control_plane.usable > 0;
        Ok(Self {
            is_pinned,
            nodes: if is_pinned {
                control_plane
            } else {
                count_nodes(client, LINUX).await?
            },
            is_kept_off_control_plane: !is_pinned && control_plane.tainted > 0,
        })
    }

    /// Two replicas cannot share a node's port, and one that stayed Pending would block every upgrade.
    fn fits_one_replica(&self) -> bool {
        self.nodes.usable == 1
    }

    pub fn apply_to(&self, agent: &mut Object) {
        if self.is_pinned {
            agent.require_nodes(&control_plane_nodes());
        }
        if self.fits_one_replica() {
            agent.set_replicas(1);
        }
    }

    pub fn note(&self) -> Option<&'static str> {
        match (self.is_pinned, self.fits_one_replica()) {
            (true, false) => Some("The agent is kept on the control plane"),
            (true, true) => Some(
                "The agent is kept on the only control-plane node that can run it, so it gets one replica; run `refit install` again when there are more",
            ),
            (false, true) => Some(
                "Only one node can run the agent, so it gets one replica; run `refit install` again when there are more",
            ),
            (false, false) => None,
        }
    }

    pub fn warning(&self) -> Option<&'static str> {
        self.is_kept_off_control_plane.then_some(
            "every control-plane node has a taint that the agent does not tolerate, so it runs on \
             workers, where root can take its token; remove the taint and run `refit install` \
             again, or use the chart with `agent.tolerations`",
        )
    }
}

fn control_plane_nodes() -> NodeSelector {
    let has_role = NodeSelectorRequirement {
        key: CONTROL_PLANE.to_owned(),
        operator: "Exists".to_owned(),
        values: None,
    };
    NodeSelector {
        node_selector_terms: vec![NodeSelectorTerm {
            match_expressions: Some(vec![has_role]),
            match_fields: None,
        }],
    }
}

/// Whether someone has chosen other nodes for the installed agent. An apply would replace their choice.
async fn has_users_affinity(client: &Client) -> Result<bool> {
    let found = live::agent(client).await?;
    let required = found.and_then(|agent| {
        let affinity = agent.spec?.template.spec?.affinity?.node_affinity?;
        affinity.required_during_scheduling_ignored_during_execution
    });
    Ok(required.is_some_and(|nodes| nodes != control_plane_nodes()))
}

/// Whether the agent tolerates the taint, or it soon passes. A node can be out of reach for good.
fn is_harmless(taint: &Taint) -> bool {
    match taint.key.strip_prefix("node.kubernetes.io/") {
        _ if taint.effect == "PreferNoSchedule" => true,
        Some(condition) => !["unreachable", "out-of-service"].contains(&condition),
        None => {
            taint.effect == "NoSchedule"
                && [CONTROL_PLANE, UNCONFIGURED_TAINT].contains(&&*taint.key)
        }
    }
}

async fn count_nodes(client: &Client, selector: &str) -> Result<NodeCount> {
    let api = Api::<Node>::all(client.clone());
    let mut pages = std::pin::pin!(requests::pages(
        &api,
        ListParams::default().labels(selector).limit(PAGE_SIZE)
    ));
    let mut count = NodeCount::default();
    while count.usable < 2
        && let Some(page) = pages.try_next().await?
    {
        for node in page {
            let taints = node.spec.and_then(|spec| spec.taints);
            if taints.iter().flatten().all(is_harmless) {
                count.usable += 1;
            } else {
                count.tainted += 1;
            }
        }
    }
    Ok(count)
}
