//! Nodes as they come from the API server, without the bulk: the images, the
//! managed fields and all that a heartbeat changes are skipped while parsing.

use std::{collections::BTreeMap, pin::pin};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::{Node, NodeAddress, Taint},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event},
};
use refit_proto::{
    node::NodeView,
    rollout::{NodeProblem, NodeState, UNCONFIGURED_TAINT},
    template::NodeValues,
};
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::cache;

/// A page is in memory twice before it is parsed, and a Node has some 15 kB.
pub const PAGE_SIZE: u32 = 50;
const EVENTS_AHEAD: usize = 32;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Node)]
#[serde(from = "RawNode")]
pub struct SlimNode {
    /// Only the name, the UID and the resource version.
    pub metadata: ObjectMeta,
    pub labels: Labels,
    pub facts: Facts,
    /// Without labels, since the pools decide which of them matter.
    pub state: NodeState,
}

/// What else a template can read of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub address: Option<String>,
    pub arch: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

/// All labels of a node, in a quarter of the memory that a map takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    /// The API server allows neither separator in a label.
    fn pack(labels: &BTreeMap<String, String>) -> Self {
        let pairs = labels
            .iter()
            .flat_map(|(key, value)| [key, "=", value, ","]);
        Self(pairs.collect::<String>().into())
    }

    pub fn unpack(&self, keep: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
        let pairs = self.0.split(',').filter_map(|pair| pair.split_once('='));
        let kept = pairs.filter(|(key, _)| keep(key));
        kept.map(|(key, value)| (key.into(), value.into()))
            .collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    metadata: RawMetadata,
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMetadata {
    name: String,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    conditions: Vec<RawCondition>,
    addresses: Vec<NodeAddress>,
    node_info: RawInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawInfo {
    architecture: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawCondition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

impl From<RawNode> for SlimNode {
    fn from(raw: RawNode) -> Self {
        let RawNode {
            metadata,
            spec,
            status,
        } = raw;
        let (ours, others): (Vec<_>, _) = spec
            .taints
            .into_iter()
            .partition(|taint| taint.key == UNCONFIGURED_TAINT);
        let problems = status.conditions.iter().filter_map(|condition| {
            let problem = NodeProblem::of(&condition.r#type, &condition.status)?;
            Some((
                problem,
                condition.last_transition_time.as_ref().map(|at| at.0),
            ))
        });
        let problem = problems.min();
        Self {
            labels: Labels::pack(&metadata.labels),
            state: NodeState {
                name: metadata.name.clone(),
                created: metadata
                    .creation_timestamp
                    .map(|at| at.0)
                    .unwrap_or_default(),
                unschedulable: spec.unschedulable,
                condition: problem.map(|(problem, _)| problem),
                not_ready_since: problem.and_then(|(problem, since)| {
                    since.filter(|_| problem == NodeProblem::NotReady)
                }),
                unconfigured: (!ours.is_empty()).then_some(others),
                view: NodeView::read(&metadata.annotations),
                ..NodeState::default()
            },
            facts: Facts {
                address: NodeValues::address_among(&status.addresses),
                arch: status.node_info.architecture,
                annotations: metadata.annotations,
            },
            metadata: ObjectMeta {
                name: Some(metadata.name),
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                ..ObjectMeta::default()
            },
        }
    }
}

/// Lists and then watches all Nodes, until the receiver is dropped.
pub fn watch(client: &Client) -> mpsc::Receiver<Event<SlimNode>> {
    let (sender, receiver) = mpsc::channel(EVENTS_AHEAD);
    let events = cache::events(Api::all(client.clone()), watcher::Config::default());
    tokio::spawn(async move {
        let mut events = pin!(events.take_until(sender.closed()));
        while let Some(event) = events.next().await {
            sender.send(event).await.ok();
        }
    });
    receiver
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(heartbeat: &str, ready: &str) -> SlimNode {
        let node = json!({
            "metadata": { "name": "a", "labels": { "role": "", "example.com/rack": "7" } },
            "status": {
                "conditions": [{ "type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat }],
                "images": [{ "names": [heartbeat] }],
            },
        });
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn a_heartbeat_changes_nothing() {
        assert_eq!(node("1", "True").state, node("2", "True").state);
        assert_eq!(
            node("1", "Unknown").state.problem(),
            Some(NodeProblem::NotReady)
        );
    }

    #[test]
    fn labels_come_back_as_they_were() {
        let labels = node("1", "True").labels.unpack(|_| true);
        assert_eq!(
            json!(labels),
            json!({ "role": "", "example.com/rack": "7" })
        );
    }
}
