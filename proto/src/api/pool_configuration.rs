//! A pool's reference to a rendered config, in its spec and in its status.

use k8s_openapi::api::core::v1::ObjectReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A rendered config, and what it was made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolConfiguration {
    /// The rendered MachineConfig.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The MachineConfigs that it was rendered from, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<ObjectReference>,
}

impl PoolConfiguration {
    /// A rendered config that was made from the MachineConfigs of these names.
    pub fn new(name: &str, sources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let reference = |name: String| ObjectReference {
            api_version: Some("machineconfiguration.openshift.io/v1".to_owned()),
            kind: Some("MachineConfig".to_owned()),
            name: Some(name),
            ..ObjectReference::default()
        };
        Self {
            name: name.to_owned(),
            source: sources.into_iter().map(|s| reference(s.into())).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.name.is_empty() && self.source.is_empty()
    }
}
