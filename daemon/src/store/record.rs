//! What Refit manages on a node, and what was there before.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::{config::Bytes, plan};
use serde::{Deserialize, Serialize};

use super::{ManagedAccounts, ManagedPackage, ManagedPackages};
use crate::disk::{Digest, Item, Tree};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// A [`super::Config`]. `None` is the empty one.
    pub config: Option<Digest>,
    /// By path, with all links resolved.
    pub paths: BTreeMap<String, ManagedPath>,
    pub logins: Vec<ManagedLogin>,
    pub kernel: ManagedArguments,
    /// The files that have blocks of the config, by path with all links resolved.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shared: BTreeMap<String, SharedFile>,
    /// What each sysctl was before a config first set it, by its path below `/proc/sys`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctls: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "ManagedAccounts::is_empty")]
    pub accounts: ManagedAccounts,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: ManagedPackages,
    /// The packages that apt had marked automatic until a config named them. `None` if the marks were never looked at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marked_manual: Option<BTreeSet<String>>,
    /// By path, the MD5 sum that a package had for it when Refit took it. `None` if that was never looked up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed: Option<BTreeMap<String, String>>,
    /// By path, what a dropped entry left there, because the present file of its package could not be had.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outdated: BTreeMap<String, Item>,
}

/// A file of which Refit manages only some blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedFile {
    pub subject: Subject,
    /// By name. `None` is a block that must not exist.
    pub blocks: BTreeMap<String, Option<Digest>>,
    /// What the first block did besides adding its lines, and the last one takes back.
    pub created: bool,
    pub added_line_break: bool,
}

impl SharedFile {
    pub fn has_its_blocks(&self, tree: Tree, path: &str) -> bool {
        let Ok(text) = tree.read(path).map(Option::unwrap_or_default) else {
            return false;
        };
        self.blocks.iter().all(|(name, wanted)| {
            refit_proto::block::read(&text, name).is_ok_and(|live| live.map(Digest::of) == *wanted)
        })
    }
}

impl Record {
    /// Whether the path has all that the config asks of it. That is nothing for a path which the config does not name.
    pub fn is_intact(&self, tree: Tree, path: &str) -> bool {
        let managed = self
            .paths
            .get(path)
            .filter(|managed| managed.subject.is_some());
        managed.is_none_or(|managed| tree.satisfies(path, &managed.wanted))
            && self
                .shared
                .get(path)
                .is_none_or(|file| file.has_its_blocks(tree, path))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Digest> {
        let items = self.paths.values().flat_map(|path| {
            [&path.original, &path.wanted]
                .into_iter()
                .chain(&path.previous)
        });
        let files = self.packages.values().flat_map(ManagedPackage::files);
        items
            .filter_map(Item::contents)
            .chain(files)
            .chain(&self.config)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedPath {
    /// What was there when Refit first took the path.
    pub original: Item,
    pub wanted: Item,
    /// For a program such as the kubelet, what the config before this one had at the path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Item>,
    /// What in the config asks for it. `None` for a directory that only holds other paths.
    pub subject: Option<Subject>,
}

/// A part of a config.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(tag = "type", content = "name", rename_all = "camelCase")]
pub enum Subject {
    Path(String),
    #[display("unit {_0}")]
    Unit(String),
    #[display("user {_0}")]
    User(String),
    #[display("kubelet setting {_0}")]
    KubeletSetting(String),
    #[display("kernel arguments")]
    KernelArguments,
    #[display("account {_0}")]
    Account(String),
    #[display("group {_0}")]
    Group(String),
    #[display("package {_0}")]
    Package(String),
}

impl Subject {
    /// `None` for a name that no config can have.
    pub fn in_plan(&self) -> Option<plan::Subject> {
        Some(match self.clone() {
            Self::Path(path) => plan::Subject::Path(path.parse().ok()?),
            Self::Unit(name) => plan::Subject::Unit(name.parse().ok()?),
            Self::User(name) => plan::Subject::User(name),
            Self::KubeletSetting(key) => plan::Subject::KubeletSetting(key),
            Self::Account(name) => plan::Subject::Account(name),
            Self::Group(name) => plan::Subject::Group(name),
            Self::Package(name) => plan::Subject::Package(name),
            Self::KernelArguments => plan::Subject::KernelArguments,
        })
    }
}

/// Refit's part of a file of credentials that others write too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Login {
    /// A marked block of an `authorized_keys` file.
    Keys {
        user: String,
        path: String,
        /// Who is to own the file, if it must be created.
        uid: u32,
        gid: u32,
    },
    /// One field of `/etc/shadow`.
    Password { user: String, path: String },
}

/// A login's text. `None` when its file, or its line, does not exist.
pub type LoginText = Option<Bytes>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedLogin {
    pub login: Login,
    pub original: LoginText,
    pub wanted: LoginText,
    /// The keys that Refit wrote last, while something keeps it from writing the wanted ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedArguments {
    /// The config's kernel arguments, as far as they are in effect.
    pub wanted: Vec<String>,
    /// What Refit put into the boot loader: none, if it had them all already.
    pub added: Vec<String>,
}
