//! What a rendered config consists of, in a form that is small enough for an
//! annotation. It tells whether two pools are given the same change, whichever
//! sources that came from.

use std::{collections::BTreeSet, fmt};

use serde_json::{Map, Value};
use sha2::Digest;

use super::name::{Records, each_common_part};
use crate::{
    config::{Entry, NodeConfig},
    paths::KUBELET_DROP_IN,
};

/// At nine bytes each, a seventh of what an object's annotations may hold.
const LIMIT: usize = 4096;

/// A short hash of each path, block, unit, account, package, kernel argument and kubelet setting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parts(BTreeSet<u32>);

fn hash(write: impl FnOnce(&mut Records)) -> u32 {
    let mut records = Records::default();
    write(&mut records);
    let digest = records.0.finalize();
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}

/// All of a pool's KubeletConfigs end up in one file, so its settings count one by one.
fn kubelet_settings(path: &str, entry: &Entry) -> Option<Map<String, Value>> {
    let Entry::File { contents, .. } = entry else {
        return None;
    };
    let contents = (path == KUBELET_DROP_IN).then_some(&**contents)?;
    let mut settings: Map<String, Value> = serde_json::from_slice(contents).ok()?;
    settings.retain(|key, _| !["apiVersion", "kind"].contains(&key.as_str()));
    Some(settings)
}

impl Parts {
    pub fn of(config: &NodeConfig) -> Self {
        let mut parts = BTreeSet::new();
        for (path, entry) in &config.paths {
            match kubelet_settings(path, entry) {
                Some(settings) => parts.extend(settings.iter().map(|(key, value)| {
                    hash(|records| records.put("kubelet-setting", format!("{key}={value}")))
                })),
                None => parts.extend([hash(|records| records.path(path, entry))]),
            }
        }
        each_common_part(config, |write| parts.extend([hash(write)]));
        if config.realtime_kernel {
            parts.insert(hash(|records| records.put("realtime-kernel", "")));
        }
        Self(parts.into_iter().take(LIMIT).collect())
    }

    /// Reads an annotation, and skips what is malformed.
    pub fn read(annotation: &str) -> Self {
        let parts = annotation.split(',');
        Self(
            parts
                .filter_map(|part| u32::from_str_radix(part, 16).ok())
                .collect(),
        )
    }
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(|part| format!("{part:08x}")).collect();
        f.write_str(&parts.join(","))
    }
}

/// The parts that come and go between two configs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    added: BTreeSet<u32>,
    removed: BTreeSet<u32>,
}

impl Change {
    pub fn between(before: &Parts, after: &Parts) -> Self {
        Self {
            added: &after.0 - &before.0,
            removed: &before.0 - &after.0,
        }
    }

    /// Whether both add the same part, or both remove it.
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.added.is_disjoint(&other.added) || !self.removed.is_disjoint(&other.removed)
    }

    /// Whether `other` brings this change back. Removing an entry does not bring back an edit of it.
    pub fn is_repeated_by(&self, other: &Self) -> bool {
        if self.added.is_empty() {
            self.overlaps(other)
        } else {
            !self.added.is_disjoint(&other.added)
        }
    }

    /// What is left of this change that `other` does not make.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        Self {
            added: &self.added - &other.added,
            removed: &self.removed - &other.removed,
        }
    }
}
