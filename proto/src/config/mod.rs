//! The decoded meaning of a rendered config: what a node should look like.
//!
//! Rendering produces a [`NodeConfig`] and the daemon consumes one. Its serde
//! form is part of the node's on-disk format: add only fields with defaults.

mod bytes;
mod names;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use bytes::Bytes;
pub use names::{HostPath, InvalidName, UnitName};

/// Everything Refit manages on a node. The default is the empty config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeConfig {
    pub paths: BTreeMap<HostPath, Entry>,
    pub units: BTreeMap<UnitName, Unit>,
    pub users: BTreeMap<String, User>,
    /// One argument each, in order, with repeats and quotes kept.
    pub kernel_arguments: Vec<String>,
}

impl NodeConfig {
    /// The contents of the regular file at `path`, if the config has one.
    pub fn file(&self, path: &str) -> Option<&[u8]> {
        match self.paths.get(path)? {
            Entry::File { contents, .. } => Some(contents),
            _ => None,
        }
    }
}

/// What stands at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Entry {
    File {
        contents: Bytes,
        mode: u32,
        owner: Owner,
    },
    Directory {
        mode: u32,
        owner: Owner,
    },
    /// A symbolic link.
    Link {
        target: String,
        owner: Owner,
    },
}

impl Entry {
    /// A file that belongs to root, with mode 0644.
    pub fn plain_file(contents: impl Into<Vec<u8>>) -> Self {
        Self::File {
            contents: contents.into().into(),
            mode: 0o644,
            owner: Owner::default(),
        }
    }
}

/// A path's user and group. The default is root's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub user: Account,
    pub group: Account,
}

/// A user or a group. Names are looked up on each node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Account {
    Id(u32),
    Name(String),
}

impl Default for Account {
    fn default() -> Self {
        Self::Id(0)
    }
}

/// A systemd unit. What is unset is left as the node has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Unit {
    pub contents: Option<String>,
    pub enabled: Option<bool>,
    pub mask: Option<bool>,
    /// By file name. Empty contents mean that the file must not exist.
    pub drop_ins: BTreeMap<String, String>,
}

/// Login settings of an account that already exists on the node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct User {
    /// One line each.
    pub ssh_keys: Vec<String>,
    pub password_hash: Option<Bytes>,
}
