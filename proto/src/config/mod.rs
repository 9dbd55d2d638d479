//! The decoded meaning of a rendered config: what a node should look like.
//!
//! Rendering produces a [`NodeConfig`] and the daemon consumes one.

mod accounts;
mod bytes;
mod download;
mod names;
mod packages;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use accounts::{Group, UserAccount};
pub use bytes::Bytes;
pub use download::{Checksum, Download, Image, Location, Url};
pub use names::{HostPath, InvalidName, UnitName};
pub use packages::{EXTENSIONS, KERNEL_FLAVOUR, Package};

use crate::secret::SecretRef;

/// Everything Refit manages on a node. The default is the empty config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeConfig {
    pub paths: BTreeMap<HostPath, Entry>,
    pub units: BTreeMap<UnitName, Unit>,
    pub users: BTreeMap<String, User>,
    /// One argument each, in order, with repeats and quotes kept.
    pub kernel_arguments: Vec<String>,
    /// By path and name, the blocks in files that others write too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub blocks: BTreeMap<HostPath, BTreeMap<String, Block>>,
    /// For those of `paths` that say what a change takes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub on_change: BTreeMap<HostPath, OnChange>,
    /// The users and groups that must exist.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub accounts: BTreeMap<String, UserAccount>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, Group>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, Package>,
    /// Names from [`EXTENSIONS`].
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub extensions: BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub realtime_kernel: bool,
}

impl NodeConfig {
    /// Every reference to a Secret: for a file's contents, or for its download.
    pub fn secrets(&self) -> impl Iterator<Item = (&HostPath, &SecretRef)> {
        let downloads = self.downloads();
        let credentials = downloads.flat_map(|(path, all)| {
            all.iter()
                .filter_map(move |download| Some((path, download.secret.as_ref()?)))
        });
        self.secret_files().chain(credentials)
    }

    /// The files whose contents each node finds for itself.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&HostPath, &Source)> {
        let paths = self.paths.iter();
        paths.filter_map(|(path, entry)| Some((path, entry.source()?)))
    }

    pub fn downloads(&self) -> impl Iterator<Item = (&HostPath, &[Download])> {
        self.sources().filter_map(|(path, source)| match source {
            Source::Download(all) => Some((path, &all[..])),
            _ => None,
        })
    }

    /// Whether it asks anything of the package manager.
    pub fn has_packages(&self) -> bool {
        !self.packages.is_empty() || !self.extensions.is_empty() || self.realtime_kernel
    }

    /// The files whose contents come from a Secret.
    pub fn secret_files(&self) -> impl Iterator<Item = (&HostPath, &SecretRef)> {
        self.sources().filter_map(|(path, source)| match source {
            Source::Secret(secret) => Some((path, secret)),
            _ => None,
        })
    }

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
    /// No file or link.
    Absent,
    Attributes(Attributes),
    /// A file whose contents each node finds for itself.
    Unresolved {
        source: Source,
        mode: u32,
        owner: Owner,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Template(String),
    Secret(SecretRef),
    /// Sorted by processor.
    Download(Vec<Download>),
}

/// A file with no given contents, or a directory with no given mode or owner. It is
/// created if it is missing. Otherwise all that is unset stays as the node has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attributes {
    pub directory: bool,
    pub mode: Option<u32>,
    pub user: Option<Account>,
    pub group: Option<Account>,
}

/// Marked lines in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    /// Whole lines. `None` is a block that must not exist.
    pub text: Option<String>,
    /// Whether `text` has yet to be expanded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_template: bool,
    pub on_change: Option<OnChange>,
}

/// What puts a change of a file into effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnChange {
    pub restart: Vec<UnitName>,
    pub reload: Vec<UnitName>,
    pub drain: bool,
    pub reboot: bool,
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

    pub(crate) fn source(&self) -> Option<&Source> {
        match self {
            Self::Unresolved { source, .. } => Some(source),
            _ => None,
        }
    }

    pub fn is_directory(&self) -> bool {
        match self {
            Self::Attributes(attributes) => attributes.directory,
            entry => matches!(entry, Self::Directory { .. }),
        }
    }

    /// The mode, if it gives one.
    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. }
            | Self::Directory { mode, .. }
            | Self::Unresolved { mode, .. } => Some(*mode),
            Self::Attributes(attributes) => attributes.mode,
            Self::Link { .. } | Self::Absent => None,
        }
    }
}

/// A path's user and group. The default is root's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    /// By file name. An empty one hides a package's drop-in of that name.
    pub drop_ins: BTreeMap<String, String>,
    /// Whether it comes from `spec.units`, and so is started and stopped with no reboot.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
    /// Whether `contents` have yet to be expanded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_template: bool,
}

impl Unit {
    /// The texts of the unit file and its drop-ins, in the order in which systemd reads them.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let texts = self.contents.iter().chain(self.drop_ins.values());
        texts.map(String::as_str)
    }
}

/// Login settings of an account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub struct User {
    /// One line each.
    pub ssh_keys: Vec<String>,
    pub password_hash: Option<Bytes>,
}
