//! What a template can know of a node.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, NodeAddress};
use serde::{Deserialize, Serialize};

use crate::node::keys;

/// The value of `node` in a template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeValues {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl NodeValues {
    pub fn of(node: &Node) -> Self {
        let status = node.status.as_ref();
        let info = status.and_then(|status| status.node_info.as_ref());
        let addresses = status.and_then(|status| status.addresses.as_deref());
        Self {
            name: node.metadata.name.clone().unwrap_or_default(),
            address: Self::address_among(addresses.unwrap_or_default()),
            arch: info.map(|info| info.architecture.clone()),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            annotations: node.metadata.annotations.clone().unwrap_or_default(),
        }
    }

    /// The first internal address, or else the first external one.
    pub fn address_among(addresses: &[NodeAddress]) -> Option<String> {
        let first = |kind: &str| addresses.iter().find(|address| address.type_ == kind);
        let found = first("InternalIP").or_else(|| first("ExternalIP"));
        found.map(|address| address.address.clone())
    }
}

/// Whether an update changes this label or annotation. A template that read it would start the next update.
pub(super) fn is_written_by_refit(key: &str) -> bool {
    let marks = [
        keys::SCALE_DOWN_DISABLED,
        keys::DO_NOT_DISRUPT,
        keys::EXCLUDE_FROM_LOAD_BALANCERS_LABEL,
        keys::EXCLUDE_FROM_REMEDIATION_LABEL,
    ];
    let mut protocol = keys::AGENT.iter().chain(keys::DAEMON);
    marks.contains(&key) || protocol.any(|known| known.name == key)
}

/// Some keys of labels or annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keys {
    all: bool,
    named: BTreeSet<String>,
}

impl Keys {
    pub fn has(&self, key: &str) -> bool {
        self.named.contains(key) || self.all && !is_written_by_refit(key)
    }

    /// Adds the other's keys, and says whether one was new.
    pub fn add(&mut self, other: &Self) -> bool {
        let is_new = !self.all && (other.all || !other.named.is_subset(&self.named));
        self.all |= other.all;
        self.named.extend(other.named.iter().cloned());
        is_new
    }

    fn insert(&mut self, key: Option<&String>) {
        self.all |= key.is_none();
        self.named.extend(key.cloned());
    }
}

/// A value that a template reads. A key of `None` stands for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Input {
    Address,
    Arch,
    Label(Option<String>),
    Annotation(Option<String>),
}

impl Input {
    /// What it is called, if the node lacks it.
    pub fn missing_from(&self, node: &NodeValues) -> Option<String> {
        match self {
            Self::Address if node.address.is_none() => Some("address".into()),
            Self::Arch if node.arch.is_none() => Some("architecture".into()),
            Self::Label(Some(key)) if !node.labels.contains_key(key) => {
                Some(format!("label {key}"))
            }
            Self::Annotation(Some(key)) if !node.annotations.contains_key(key) => {
                Some(format!("annotation {key}"))
            }
            _ => None,
        }
    }
}

/// The values that some templates read.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    address: bool,
    arch: bool,
    pub labels: Keys,
    pub annotations: Keys,
}

impl Inputs {
    pub(super) fn insert(&mut self, input: &Input) {
        match input {
            Input::Address => self.address = true,
            Input::Arch => self.arch = true,
            Input::Label(key) => self.labels.insert(key.as_ref()),
            Input::Annotation(key) => self.annotations.insert(key.as_ref()),
        }
    }

    /// Leaves out what is not read.
    pub fn select(&self, mut node: NodeValues) -> NodeValues {
        let by_label = || node.labels.get("kubernetes.io/arch").cloned();
        let arch = node.arch.filter(|arch| !arch.is_empty()).or_else(by_label);
        node.arch = arch.filter(|_| self.arch);
        node.address = node.address.filter(|_| self.address);
        node.labels.retain(|key, _| self.labels.has(key));
        node.annotations.retain(|key, _| self.annotations.has(key));
        node
    }

    /// A node that has every value which is read by name.
    pub(super) fn example(&self) -> NodeValues {
        let all = |keys: &Keys| {
            let named = keys.named.iter();
            named.map(|key| (key.clone(), "1".into())).collect()
        };
        NodeValues {
            name: "node-1".into(),
            address: Some("192.0.2.1".into()),
            arch: Some("amd64".into()),
            labels: all(&self.labels),
            annotations: all(&self.annotations),
        }
    }
}
