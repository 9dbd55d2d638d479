//! One update as data: all that it takes to do it or to undo it, with no
//! cluster, no settings file and no config to consult.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::{
    api::{Check, Duration},
    plan::Action,
};
use serde::{Deserialize, Serialize};

use super::{Objects, Part, PartValue};
use crate::disk::{Digest, Item};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Script {
    /// The [`super::Record`] that a commit makes current.
    pub record: Digest,
    /// Sorted by path.
    pub edits: Vec<Edit>,
    pub part_edits: Vec<PartEdit>,
    pub kernel: Option<KernelChange>,
    pub drains: bool,
    pub actions: Vec<Action>,
    /// The sysctls that the update sets, with their present values where known.
    pub sysctls: BTreeMap<String, Option<String>>,
    /// The mount points that the edits lie under.
    pub mounts: BTreeSet<String>,
    /// `None` under `--root`.
    pub trial: Option<Trial>,
    pub reboot_when: Option<String>,
    pub notes: Vec<String>,
}

impl Script {
    pub fn reboots(&self) -> bool {
        self.actions.contains(&Action::Reboot)
    }

    pub fn stops_kubelet(&self) -> bool {
        self.actions.contains(&Action::ResetKubeletState)
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_files() && self.actions.is_empty()
    }

    /// Every path that is written.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let parts = self.part_edits.iter().map(|edit| edit.part.path());
        self.edits.iter().map(|edit| &*edit.path).chain(parts)
    }

    /// The bytes to set aside, so that the undo can write on a disk that has filled up.
    pub fn reserve(&self, objects: &Objects) -> usize {
        const BLOCK: usize = 4096;
        const JOURNAL_AND_LOGINS: usize = 256 << 10;
        let old = self
            .edits
            .iter()
            .filter_map(|edit| objects.get(edit.before.contents()?));
        JOURNAL_AND_LOGINS + old.map(|bytes| BLOCK + bytes.len()).sum::<usize>()
    }

    pub fn changes_files(&self) -> bool {
        !self.edits.is_empty() || !self.part_edits.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub path: String,
    pub before: Item,
    pub after: Item,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartEdit {
    pub part: Part,
    pub before: PartValue,
    pub after: PartValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Loader {
    /// GRUB with a generated `grub.cfg`.
    Debian,
    /// GRUB with BootLoaderSpec entries and `grubby`.
    Bls,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelChange {
    pub loader: Loader,
    /// The default entry's arguments, less Refit's.
    pub base: Vec<String>,
    pub before: Vec<String>,
    pub after: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub timeout: Duration,
    pub reboot_timeout: Duration,
    /// How long other programs' shutdown locks may hold up the reboot.
    pub inhibitor_timeout: Duration,
    /// How long every check must pass without a break.
    pub settle: Duration,
    /// What to check on the old config, and on the new.
    pub before: Probes,
    pub after: Probes,
    /// The checks that failed before the update.
    pub excused: BTreeSet<String>,
    /// By check, the version of a static pod that the update replaces.
    pub replaced: BTreeMap<String, String>,
    /// Whether a cluster gave the order, and so must still be heard afterwards.
    #[serde(default)]
    pub from_cluster: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probes {
    pub node: String,
    pub kubelet: Option<Kubelet>,
    /// The units that the update changes.
    pub units: BTreeSet<String>,
    pub checks: Vec<Check>,
}

/// How a node's kubelet is set up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubelet {
    pub unit: String,
    pub kubeconfig: String,
    pub root_dir: String,
    pub healthz: Option<String>,
    pub runtime_socket: String,
    pub runtime_unit: Option<String>,
    pub static_pods: Option<String>,
    /// The `--config-dir` that its unit passes.
    pub config_dir: Option<String>,
    pub max_pods: i64,
}
