//! MachineConfig: files, units and kernel arguments for the nodes of a pool.

use kube::{CustomResource, ResourceExt};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    MachineConfigStatus, PlainFile, PlainPackage, PlainUnit, names,
    schema::{any_object, null_as_default},
};
use crate::limits;

/// Ignition's sections, which belong under `spec.config` and often end up under `spec`.
pub const STRAY_KEYS: [&str; 4] = ["ignition", "passwd", "storage", "systemd"];

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineConfig",
    shortname = "mc",
    status = "MachineConfigStatus",
    derive = "PartialEq",
    derive = "Default",
    doc = "Files, units, packages, accounts, SSH keys and kernel arguments for the nodes of each pool that selects it.",
    printcolumn(
        name = "GeneratedByController",
        type_ = "string",
        json_path = r".metadata.annotations.machineconfiguration\.openshift\.io/generated-by-controller-version"
    ),
    printcolumn(
        name = "IgnitionVersion",
        type_ = "string",
        json_path = ".spec.config.ignition.version"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn = r#"{"name":"Ready","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = refuse_strays)]
pub struct MachineConfigSpec {
    /// Files, or blocks of lines in them, as plain text.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = limits::PATHS))]
    pub files: Vec<PlainFile>,
    /// systemd units, which are started, restarted and stopped on the running node.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = limits::PATHS))]
    pub units: Vec<PlainUnit>,
    /// The distribution's packages, through apt.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(max = limits::PACKAGES))]
    pub packages: Vec<PlainPackage>,
    /// An Ignition config, of version 2.0 to 2.2 or 3.0 to 3.6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub config: Option<Value>,
    /// Arguments to add to the kernel's command line, in order.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub kernel_arguments: Vec<String>,
    /// `ipsec`, `kerberos`, `kernel-devel`, `sysstat`, `two-node-ha` or `usbguard`, each as the distribution's packages.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub extensions: Vec<String>,
    /// `default`, or `realtime` for the distribution's real-time kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_type: Option<String>,
    /// Refused if true: a running node cannot switch to FIPS mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fips: Option<bool>,
    /// Refused unless empty: Refit does not replace the operating system.
    #[serde(
        default,
        rename = "osImageURL",
        skip_serializing_if = "Option::is_none"
    )]
    pub os_image_url: Option<String>,
    /// Refused unless empty: packages come from the node's repositories.
    #[serde(
        default,
        rename = "baseOSExtensionsContainerImage",
        skip_serializing_if = "Option::is_none"
    )]
    pub base_os_extensions_container_image: Option<String>,
    /// Accepted because published manifests have it. It has no effect, as upstream: pools choose nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub selector: Option<Value>,
}

/// Declares the misplaced keys only to refuse them. Undeclared, they would be dropped
/// in silence for clients that ask for no strict validation, such as Helm.
fn refuse_strays(schema: &mut Schema) {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else {
        return;
    };
    for key in STRAY_KEYS {
        let stray = json!({
            "description": format!("Refused: it belongs under `spec.config.{key}`."),
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "x-kubernetes-validations": [{
                "rule": "false",
                "message": format!("{key} belongs under spec.config; indent it one level more"),
            }],
        });
        properties.insert(key.to_owned(), stray);
    }
}

impl MachineConfig {
    /// Whether the agent wrote it, for people and nodes to read.
    pub fn is_generated(&self) -> bool {
        self.labels().contains_key(names::GENERATED_LABEL)
    }
}
