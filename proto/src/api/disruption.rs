//! MachineConfiguration: users' additions to the table of what a change costs.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the one MachineConfiguration that is read.
pub const MACHINE_CONFIGURATION: &str = "cluster";

/// Cluster-wide settings. Only the object named `cluster` is read.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operator.openshift.io",
    version = "v1",
    kind = "MachineConfiguration",
    derive = "PartialEq",
    doc = "Cluster-wide settings for updates of nodes."
)]
#[serde(rename_all = "camelCase")]
pub struct MachineConfigurationSpec {
    /// What to do, in place of a reboot, when certain things change.
    #[serde(default)]
    pub node_disruption_policy: NodeDisruptionPolicy,
    /// Accepted for upstream's manifests. It has no effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub management_state: Option<String>,
    /// Accepted for upstream's manifests. It has no effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_level: Option<String>,
    /// Accepted for upstream's manifests. It has no effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_log_level: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeDisruptionPolicy {
    /// Rules for a path and all below it. The longest path wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub files: Vec<FilePolicy>,
    /// Rules for a unit and its drop-ins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub units: Vec<UnitPolicy>,
    /// The rule for SSH keys and password hashes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sshkey: Option<SshKeyPolicy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FilePolicy {
    /// A file or a directory, with no globs.
    pub path: String,
    /// What to do, in order.
    pub actions: PolicyActions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnitPolicy {
    /// The unit, with its type suffix.
    #[schemars(pattern(UNIT_NAME))]
    pub name: String,
    /// What to do, in order.
    pub actions: PolicyActions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SshKeyPolicy {
    /// What to do, in order.
    pub actions: PolicyActions,
}

pub(super) const UNIT_NAME: &str = r"^[a-zA-Z0-9:._\\@-]+\.(service|socket|device|mount|automount|swap|target|path|timer|slice|scope)$";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, schema_with = "actions_schema", description = "")]
pub struct PolicyActions(pub Vec<PolicyAction>);

fn actions_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "array",
        "maxItems": 10,
        "items": PolicyAction::json_schema(generator),
        "x-kubernetes-validations": [{
            "rule": "self.size() < 2 || !self.exists(a, a.type == 'Reboot' || a.type == 'None')",
            "message": "Reboot and None must each stand alone",
        }],
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.reload) == (self.type == 'Reload') && has(self.restart) == (self.type == 'Restart')")
    .message("set reload.serviceName for type Reload and restart.serviceName for type Restart, and for no other type"))]
pub struct PolicyAction {
    /// What to do.
    #[serde(rename = "type")]
    pub kind: PolicyActionType,
    /// The unit to reload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<PolicyService>,
    /// The unit to restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<PolicyService>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PolicyActionType {
    Reboot,
    None,
    Drain,
    DaemonReload,
    Reload,
    Restart,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyService {
    /// The unit, with its type suffix.
    #[schemars(pattern(UNIT_NAME))]
    pub service_name: String,
}
