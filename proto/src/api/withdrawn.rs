//! The software that a pool's nodes are to take back, although a dropped entry otherwise keeps its version.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Versions of entries that an earlier target had and this one lacks, because `refit undo` took them back or because they never reached the whole pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawn {
    /// A node whose config has one of these packages at this version goes back to the version that it had before, unless the target names another.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub packages: BTreeSet<WithdrawnEntry>,
    /// The same for the files of programs such as the kubelet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub programs: BTreeSet<WithdrawnEntry>,
}

/// One version of an entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct WithdrawnEntry {
    /// The package's name, or the program's path.
    pub name: String,
    /// The version that the entry asked for, or `absent`. For a program it is a hash of the entry.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// Whether `refit undo` took the entry back. Otherwise it was dropped before it had reached the whole pool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
}

impl Withdrawn {
    pub fn is_empty(&self) -> bool {
        self.packages.is_empty() && self.programs.is_empty()
    }

    pub fn has_package(&self, name: &str) -> bool {
        self.packages.iter().any(|entry| entry.name == name)
    }

    pub fn has_program(&self, path: &str) -> bool {
        self.programs.iter().any(|entry| entry.name == path)
    }
}

impl WithdrawnEntry {
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            undone: false,
        }
    }

    /// The same, as `refit undo` has taken it back.
    #[must_use]
    pub fn undone(self) -> Self {
        Self {
            undone: true,
            ..self
        }
    }
}
