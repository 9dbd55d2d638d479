//! MachineConfigPool: which nodes get which configs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Condition, Drift, FailedTarget, HistoryEntry, MachineConfigPoolStatus, NodeCount,
    PoolConfiguration, Rollout, schema::is_default,
};

/// A set of nodes, and the configs that they run.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineConfigPool",
    shortname = "mcp",
    status = "MachineConfigPoolStatus",
    derive = "PartialEq",
    doc = "A set of nodes, and the configs that they run.",
    printcolumn = r#"{"name":"Config","type":"string","jsonPath":".status.configuration.name"}"#,
    printcolumn = r#"{"name":"Updated","type":"string","jsonPath":".status.conditions[?(@.type==\"Updated\")].status"}"#,
    printcolumn = r#"{"name":"Updating","type":"string","jsonPath":".status.conditions[?(@.type==\"Updating\")].status"}"#,
    printcolumn = r#"{"name":"Degraded","type":"string","jsonPath":".status.conditions[?(@.type==\"Degraded\")].status"}"#,
    printcolumn = r#"{"name":"MachineCount","type":"number","jsonPath":".status.machineCount"}"#,
    printcolumn = r#"{"name":"ReadyMachineCount","type":"number","jsonPath":".status.readyMachineCount"}"#,
    printcolumn = r#"{"name":"UpdatedMachineCount","type":"number","jsonPath":".status.updatedMachineCount"}"#,
    printcolumn = r#"{"name":"DegradedMachineCount","type":"number","jsonPath":".status.degradedMachineCount"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Waiting","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Waiting\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MachineConfigPoolSpec {
    /// Selects the pool's MachineConfigs. An empty one selects none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_config_selector: Option<LabelSelector>,
    /// Selects the pool's nodes. An empty one selects none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// Starts no more updates. Those under way go on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// How many nodes may be out at once: a number, or a percentage, rounded down. Default and least: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<NodeCount>,
    /// The target: the rendered config that the nodes are to run. The agent writes it.
    #[serde(default, skip_serializing_if = "PoolConfiguration::is_empty")]
    pub configuration: PoolConfiguration,
    /// When and in which order nodes are updated, and how an update is checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// What nodes do when a managed path changes outside Refit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Drift,
    /// Must be empty: Refit does not pin images.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.size() == 0",
        "message": "Refit does not pin images; remove pinnedImageSets",
    }]))]
    pub pinned_image_sets: Option<Vec<PinnedImageSet>>,
}

/// A reference to one of upstream's PinnedImageSets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PinnedImageSet {
    /// Its name.
    pub name: String,
}

impl MachineConfigPool {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The rendered config that the nodes are to run, once there is one.
    pub fn target(&self) -> Option<&str> {
        Some(self.spec.configuration.name.as_str()).filter(|name| !name.is_empty())
    }

    /// The pool's condition of that kind, if it is true.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        Condition::holding(&self.status.as_ref()?.conditions, kind)
    }

    pub fn failed_target(&self) -> Option<&FailedTarget> {
        self.status.as_ref()?.failed_target.as_ref()
    }

    /// The recent targets, newest first.
    pub fn history(&self) -> &[HistoryEntry] {
        self.status.as_ref().map_or(&[], |status| &status.history)
    }

    /// The last target that reached the whole pool, but for members that are down or paused.
    pub fn last_reached(&self) -> Option<&str> {
        let status = self.status.as_ref()?;
        [&*status.nearly_completed, &status.configuration.name]
            .into_iter()
            .find(|name| !name.is_empty())
    }

    /// How many of `members` nodes may be out at once.
    pub fn budget(&self, members: usize) -> usize {
        let asked = self.spec.max_unavailable;
        asked.map_or(1, |count| count.rounded_down(members).max(1))
    }
}
