//! The software that a pool's nodes are to take back, although a dropped entry otherwise keeps its version.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Entries that an earlier target had and this one lacks, because `refit undo` took them back or because they never reached the whole pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawn {
    /// The packages that go back to the version that each node had before.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub packages: BTreeSet<String>,
    /// The paths of the programs, such as the kubelet, that go back to the version that each node had before.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub programs: BTreeSet<String>,
}

impl Withdrawn {
    pub fn is_empty(&self) -> bool {
        self.packages.is_empty() && self.programs.is_empty()
    }
}
