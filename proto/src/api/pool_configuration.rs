//! A pool's reference to a rendered config, in its spec and in its status.

use k8s_openapi::api::core::v1::ObjectReference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// No object's name has it.
const SEPARATOR: &str = ",";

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

    pub fn source_names(&self) -> impl Iterator<Item = &str> {
        let names = self.source.iter().filter_map(|it| it.name.as_deref());
        names.flat_map(|packed| packed.split(SEPARATOR))
    }

    /// Whether both name the same config and sources, packed or not.
    pub fn is_like(&self, other: &Self) -> bool {
        let are_same = self.source == other.source || self.source_names().eq(other.source_names());
        self.name == other.name && are_same
    }

    /// The same with all names in one reference, which takes a twentieth of the memory.
    /// It is not for the API server: write [`Self::unpacked`].
    #[must_use]
    pub fn packed(&self) -> Self {
        let names = Vec::from_iter(self.source_names()).join(SEPARATOR);
        Self::new(&self.name, Some(names).filter(|it| !it.is_empty()))
    }

    #[must_use]
    pub fn unpacked(&self) -> Self {
        Self::new(&self.name, self.source_names())
    }
}
