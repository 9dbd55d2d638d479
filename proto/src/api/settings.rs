//! KubeletConfig and ContainerRuntimeConfig: settings that select their pools.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Condition,
    schema::{any_object, null_as_default},
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "KubeletConfig",
    status = "SettingsStatus",
    derive = "PartialEq",
    derive = "Default",
    doc = "Kubelet settings for the nodes of the pools that it selects."
)]
#[serde(rename_all = "camelCase")]
pub struct KubeletConfigSpec {
    /// Selects pools by their labels. It must not be empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_config_pool_selector: Option<LabelSelector>,
    /// Fields of a KubeletConfiguration, laid over each node's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub kubelet_config: Option<Value>,
    /// The kubelet's verbosity, from 0 to 10.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_level: Option<i64>,
    /// Whether each node sizes `systemReserved` from its own memory and cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto_sizing_reserved: Option<bool>,
    /// The TLS versions and ciphers that the kubelet serves with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_security_profile: Option<TlsSecurityProfile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TlsSecurityProfile {
    /// Which profile. Default `Intermediate`.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<TlsProfileType>,
    /// The settings of type `Custom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom: Option<CustomTlsProfile>,
    /// Empty. It may accompany type `Old`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old: Option<Empty>,
    /// Empty. It may accompany type `Intermediate`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intermediate: Option<Empty>,
    /// Empty. It may accompany type `Modern`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modern: Option<Empty>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TlsProfileType {
    Old,
    Intermediate,
    Modern,
    Custom,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CustomTlsProfile {
    /// Cipher suites, by their OpenSSL or IANA names.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub ciphers: Vec<String>,
    /// `VersionTLS10`, `VersionTLS11`, `VersionTLS12` or `VersionTLS13`.
    #[serde(
        default,
        rename = "minTLSVersion",
        skip_serializing_if = "Option::is_none"
    )]
    pub min_tls_version: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "ContainerRuntimeConfig",
    shortname = "ctrcfg",
    status = "SettingsStatus",
    derive = "PartialEq",
    derive = "Default",
    doc = "CRI-O settings for the nodes of the pools that it selects."
)]
#[serde(rename_all = "camelCase")]
pub struct ContainerRuntimeConfigSpec {
    /// Selects pools by their labels. It must not be empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_config_pool_selector: Option<LabelSelector>,
    /// The settings.
    pub container_runtime_config: ContainerRuntimeSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerRuntimeSettings {
    /// The most processes in a container: 0, or at least 20.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pids_limit: Option<i64>,
    /// `fatal`, `panic`, `error`, `warn`, `info`, `debug` or `trace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_level: Option<String>,
    /// The largest log of a container, as a quantity above 8192. A negative one sets no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_size_max: Option<Size>,
    /// The largest writable layer of a container, as a quantity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlay_size: Option<Size>,
    /// `crun` or `runc`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_runtime: Option<String>,
}

/// A number of bytes, or a quantity such as `10Gi`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a number of bytes, or a quantity such as 10Gi"
)]
#[schemars(inline, schema_with = "size_schema", description = "")]
pub enum Size {
    Int(i64),
    String(String),
}

fn size_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true })
}

/// Whether the settings were taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SettingsStatus {
    /// The generation that the conditions describe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Accepted`, `Overridden`, `Ready`, `Reconciling` and `Stalled`, and last either `Success` or `Failure`.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub conditions: Vec<Condition>,
    /// For each pool that has finished that generation, the rendered config with which it did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rolled_out_in: Vec<Arc<str>>,
}

impl SettingsStatus {
    pub const ACCEPTED: &str = "Accepted";
    pub const OVERRIDDEN: &str = "Overridden";
    pub const SUCCESS: &str = "Success";
    pub const FAILURE: &str = "Failure";
}
