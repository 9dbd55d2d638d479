//! What Refit holds on a node, and what was there before.

use std::collections::BTreeMap;

use refit_proto::{config::Bytes, plan::Subject};
use serde::{Deserialize, Serialize};

use crate::disk::{Digest, Item};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The `NodeConfig`. `None` is the empty one.
    pub config: Option<Digest>,
    /// By path, with all links resolved.
    pub paths: BTreeMap<String, Held>,
    pub parts: Vec<HeldPart>,
    pub kernel: KernelArguments,
}

impl Record {
    pub fn objects(&self) -> impl Iterator<Item = &Digest> {
        let items = self.paths.values().flat_map(|h| [&h.original, &h.wanted]);
        items.filter_map(Item::contents).chain(&self.config)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    /// What was there when Refit first took the path.
    pub original: Item,
    pub wanted: Item,
    /// What in the config asks for it. `None` for a directory that only holds other paths.
    pub subject: Option<Subject>,
}

/// Refit's part of a file that others write too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Part {
    /// A marked block of an `authorized_keys` file.
    Keys {
        user: String,
        path: String,
        uid: u32,
        gid: u32,
    },
    /// One field of `/etc/shadow`.
    Password { user: String, path: String },
}

/// A part's text. `None` when its file, or its line, does not exist.
pub type PartValue = Option<Bytes>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldPart {
    pub part: Part,
    pub original: PartValue,
    pub wanted: PartValue,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelArguments {
    /// The config's, as far as they are in effect.
    pub wanted: Vec<String>,
    /// What Refit put into the boot loader: none, if it had them all already.
    pub added: Vec<String>,
}
