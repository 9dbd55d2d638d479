//! MachineConfigNode: one node's configs, its present step and its last results.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, schema::is_default};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineConfigNode",
    shortname = "mcn",
    status = "MachineConfigNodeStatus",
    derive = "PartialEq",
    derive = "Default",
    doc = "The state and the history of the Node of the same name. The agent writes it, and nothing acts on it.",
    printcolumn = r#"{"name":"PoolName","type":"string","jsonPath":".spec.pool.name"}"#,
    printcolumn = r#"{"name":"DesiredConfig","type":"string","jsonPath":".spec.configVersion.desired"}"#,
    printcolumn = r#"{"name":"CurrentConfig","type":"string","jsonPath":".status.configVersion.current"}"#,
    printcolumn = r#"{"name":"Updated","type":"string","jsonPath":".status.conditions[?(@.type==\"Updated\")].status"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Updated\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Step","type":"string","priority":1,"jsonPath":".status.step"}"#,
    printcolumn = r#"{"name":"UpdatePrepared","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"UpdatePrepared\")].status"}"#,
    printcolumn = r#"{"name":"UpdateExecuted","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"UpdateExecuted\")].status"}"#,
    printcolumn = r#"{"name":"UpdatePostActionComplete","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"UpdatePostActionComplete\")].status"}"#,
    printcolumn = r#"{"name":"UpdateComplete","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"UpdateComplete\")].status"}"#,
    printcolumn = r#"{"name":"Resumed","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Resumed\")].status"}"#,
    printcolumn = r#"{"name":"UpdatedFilesAndOS","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"AppliedFilesAndOS\")].status"}"#,
    printcolumn = r#"{"name":"CordonedNode","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Cordoned\")].status"}"#,
    printcolumn = r#"{"name":"DrainedNode","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Drained\")].status"}"#,
    printcolumn = r#"{"name":"RebootedNode","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"RebootedNode\")].status"}"#,
    printcolumn = r#"{"name":"UncordonedNode","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Uncordoned\")].status"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineConfigNodeSpec {
    /// The Node.
    pub node: NamedObject,
    /// Its pool.
    pub pool: NamedObject,
    /// What it is to run.
    pub config_version: DesiredConfigVersion,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NamedObject {
    /// Its name. Empty if there is none.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DesiredConfigVersion {
    /// The rendered config that the node was last given. Empty before the first.
    pub desired: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigVersions {
    /// The rendered config that the node runs. Empty before the first.
    pub current: String,
    /// The one that it was last given.
    pub desired: String,
}

/// What the node's annotations said, a moment ago.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineConfigNodeStatus {
    /// Always the object's generation.
    #[serde(default)]
    pub observed_generation: i64,
    /// What it runs, and is to run.
    #[serde(default)]
    pub config_version: ConfigVersions,
    /// `Updated` and `NodeDegraded`, and upstream's conditions for the steps of an update: `Unknown` during the step, and `True` after it until the update ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// During an update: `Assigned`, or the node's `refit/phase`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// How far its download has got, or what it is waiting for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Whether `refit pause --node` holds it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// What its last update found that stopped nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What differs from its config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<String>,
    /// The results of its last ten updates and reboots, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<NodeResult>,
}

/// How one update or reboot ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    /// The rendered config. One with templates is `NAME@HASH`.
    pub config: String,
    /// `retry-TOKEN` or `reboot-TOKEN`, unless it was the first try at an update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
    /// `Done`, `Refused`, `RolledBack`, `UndoFailed`, or `Superseded` if it was replaced or called off.
    pub outcome: NodeOutcome,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What it found that stopped nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// When the node was given it, unless the agent has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When it ended, unless no agent was watching.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeOutcome {
    Done,
    Refused,
    RolledBack,
    UndoFailed,
    Superseded,
}
