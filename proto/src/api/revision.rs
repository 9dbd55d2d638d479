//! Sources by kind and name, and SourceRevision: what one of them said at one time.

use std::{collections::BTreeMap, str::FromStr};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{names, schema::any_object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SourceKind {
    MachineConfig,
    KubeletConfig,
    ContainerRuntimeConfig,
    ControllerConfig,
    Secret,
}

/// An object that a pool's target is made from. It is written as `KIND/NAME`.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(try_from = "String", into = "String")]
#[display("{kind:?}/{name}")]
pub struct SourceRef {
    pub kind: SourceKind,
    pub name: String,
}

impl SourceRef {
    pub fn new(kind: SourceKind, name: impl Into<String>) -> Self {
        let name = name.into();
        Self { kind, name }
    }

    pub fn is_secret(&self) -> bool {
        self.kind == SourceKind::Secret
    }
}

/// Takes the kind in any of the forms that kubectl takes.
impl FromStr for SourceRef {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text
            .split_once('/')
            .filter(|(_, name)| names::is_object_name(name))
            .ok_or("write KIND/NAME, such as MachineConfig/99-worker-chrony")?;
        let kind = kind.split('.').next().unwrap_or(kind).to_lowercase();
        let kind = match kind.strip_suffix('s').unwrap_or(&kind) {
            "machineconfig" | "mc" => SourceKind::MachineConfig,
            "kubeletconfig" => SourceKind::KubeletConfig,
            "containerruntimeconfig" | "ctrcfg" => SourceKind::ContainerRuntimeConfig,
            "controllerconfig" => SourceKind::ControllerConfig,
            "secret" => SourceKind::Secret,
            _ => {
                return Err(
                    "the kind is MachineConfig, KubeletConfig, ContainerRuntimeConfig, ControllerConfig or Secret",
                );
            }
        };
        Ok(Self::new(kind, name))
    }
}

impl TryFrom<String> for SourceRef {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<SourceRef> for String {
    fn from(source: SourceRef) -> Self {
        source.to_string()
    }
}

/// Stands for what a source said. For a Secret it is `KEY=VERSION,…`, with the random versions
/// of the copies. For any other source it is `HASH-BYTES`, the name of a [`SourceRevision`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub String);

impl Revision {
    pub fn of_secret<'a>(versions: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let pairs = versions.into_iter();
        let pairs: Vec<_> = pairs.map(|(key, copy)| format!("{key}={copy}")).collect();
        Self(pairs.join(","))
    }

    /// The version of each key. Empty unless the revision is a Secret's.
    pub fn versions(&self) -> BTreeMap<&str, &str> {
        let pairs = self.0.split(',');
        pairs.filter_map(|pair| pair.split_once('=')).collect()
    }

    /// The size of the SourceRevision's contents.
    pub fn bytes(&self) -> usize {
        let bytes = self.0.rsplit('-').next();
        bytes.and_then(|text| text.parse().ok()).unwrap_or_default()
    }
}

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "SourceRevision",
    derive = "PartialEq",
    doc = "What a source said at one time, for `refit undo`. The agent writes it. It never holds a Secret's value.",
    printcolumn = r#"{"name":"Source","type":"string","jsonPath":".spec.source"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct SourceRevisionSpec {
    /// The source, as `KIND/NAME`.
    #[schemars(with = "String")]
    pub source: SourceRef,
    /// A MachineConfig's role label, which decides its place in the order of merging.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The source's `spec`.
    #[schemars(schema_with = "any_object")]
    pub contents: Value,
}

impl SourceRevisionSpec {
    /// Equal contents give an equal revision, so a source that is applied again is not edited.
    pub fn revision(&self) -> Revision {
        let contents = self.contents.to_string();
        let role = self.role.as_deref().unwrap_or_default();
        let digest = Sha256::new()
            .chain_update(format!("{}\n{role}\n", self.source))
            .chain_update(&contents)
            .finalize();
        Revision(format!("{}-{}", hex::encode(&digest[..10]), contents.len()))
    }
}
