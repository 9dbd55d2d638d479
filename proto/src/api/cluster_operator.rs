//! ClusterOperator: an operator's health, and where to look when it fails.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Condition, names,
    schema::{any_object, null_as_default},
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "config.openshift.io",
    version = "v1",
    kind = "ClusterOperator",
    shortname = "co",
    status = "ClusterOperatorStatus",
    derive = "PartialEq",
    derive = "Default",
    doc = "The health of an operator. Refit's is named `machine-config`.",
    printcolumn(
        name = "Version",
        type_ = "string",
        json_path = r#".status.versions[?(@.name=="operator")].version"#
    ),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Available")].status"#
    ),
    printcolumn(
        name = "Progressing",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Progressing")].status"#
    ),
    printcolumn(
        name = "Degraded",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Degraded")].status"#
    ),
    printcolumn(
        name = "Since",
        type_ = "date",
        json_path = r#".status.conditions[?(@.type=="Available")].lastTransitionTime"#
    )
)]
pub struct ClusterOperatorSpec {}

/// What the operator reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterOperatorStatus {
    /// `Available`, `Progressing`, `Degraded`, `Upgradeable` and `Disabled`.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub conditions: Vec<Condition>,
    /// The versions of the operator and of what it runs.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub versions: Vec<OperandVersion>,
    /// What to collect for a bug report.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub related_objects: Vec<RelatedObject>,
    /// Free for other operators to use. Refit writes nothing here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub extension: Option<Value>,
}

impl ClusterOperatorStatus {
    pub const AVAILABLE: &str = "Available";
    pub const PROGRESSING: &str = "Progressing";
    pub const DEGRADED: &str = "Degraded";
    pub const UPGRADEABLE: &str = "Upgradeable";
    pub const DISABLED: &str = "Disabled";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OperandVersion {
    /// What has the version; `operator` for the operator itself.
    pub name: String,
    /// The version.
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RelatedObject {
    /// The API group; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// The resource, in the plural.
    pub resource: String,
    /// The namespace, if the resource has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object; empty for all of the resource.
    #[serde(default)]
    pub name: String,
}

/// Everything that describes an installation of Refit.
pub fn related_objects() -> Vec<RelatedObject> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    const ADMISSION: &str = "admissionregistration.k8s.io";
    use names::{AGENT, DAEMON, GROUP, NAMESPACE, NODE_POLICY};
    [
        ("", "namespaces", "", NAMESPACE),
        ("", "nodes", "", ""),
        ("apps", "deployments", NAMESPACE, AGENT),
        ("apps", "daemonsets", NAMESPACE, DAEMON),
        ("coordination.k8s.io", "leases", NAMESPACE, AGENT),
        (GROUP, "controllerconfigs", "", ""),
        (GROUP, "machineconfigpools", "", ""),
        (GROUP, "machineconfigpoolhistories", "", ""),
        (GROUP, "machineconfigs", "", ""),
        (GROUP, "machineconfignodes", "", ""),
        (GROUP, "kubeletconfigs", "", ""),
        (GROUP, "containerruntimeconfigs", "", ""),
        ("operator.openshift.io", "machineconfigurations", "", ""),
        (RBAC, "clusterroles", "", AGENT),
        (RBAC, "clusterroles", "", DAEMON),
        (RBAC, "clusterrolebindings", "", AGENT),
        (RBAC, "clusterrolebindings", "", DAEMON),
        (ADMISSION, "validatingadmissionpolicies", "", NODE_POLICY),
        (
            ADMISSION,
            "validatingadmissionpolicybindings",
            "",
            NODE_POLICY,
        ),
    ]
    .map(|(group, resource, namespace, name)| RelatedObject {
        group: group.to_owned(),
        resource: resource.to_owned(),
        namespace: namespace.to_owned(),
        name: name.to_owned(),
    })
    .into()
}
