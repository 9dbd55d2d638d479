//! A pool's reference to a rendered config, in its spec and in its status.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SourceRef, Withdrawn};

/// Between the names in a packed list of sources. No object's name has it.
pub const SOURCE_SEPARATOR: &str = ",";

/// A rendered config, and what it was made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolConfiguration {
    /// The rendered MachineConfig.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The MachineConfigs that it was rendered from, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<ObjectReference>,
    /// In a target, the dropped software that nodes take back. Any other dropped entry keeps its version.
    #[serde(default, skip_serializing_if = "Withdrawn::is_empty")]
    pub withdrawn: Withdrawn,
    /// In a target, up to ten of the sources that have changed since the pool last completed an update. A failure is traced to one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<ChangedSource>,
    /// The sources' names in one string, in place of `source`. The agent keeps them so, to save memory.
    #[serde(skip)]
    pub packed_sources: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedSource {
    /// The source or Secret, as `KIND/NAME`.
    #[schemars(with = "String")]
    pub source: SourceRef,
    /// Up to thirty of its packages, units and paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<String>,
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
            withdrawn: Withdrawn::default(),
            changed: Vec::new(),
            packed_sources: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.name.is_empty() && self.source.is_empty() && self.packed_sources.is_none()
    }

    pub fn source_names(&self) -> impl Iterator<Item = &str> {
        let plain = self
            .source
            .iter()
            .filter_map(|source| source.name.as_deref());
        plain.chain(
            self.packed_sources
                .iter()
                .flat_map(|packed| packed.split(SOURCE_SEPARATOR)),
        )
    }

    /// Whether both name the same config and sources, packed or not.
    pub fn is_like(&self, other: &Self) -> bool {
        self == other || self.name == other.name && self.source_names().eq(other.source_names())
    }

    #[must_use]
    pub fn unpacked(&self) -> Self {
        Self {
            withdrawn: self.withdrawn.clone(),
            changed: self.changed.clone(),
            ..Self::new(&self.name, self.source_names())
        }
    }
}
