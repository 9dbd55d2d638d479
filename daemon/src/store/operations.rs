//! The data of each kind of operation. What a kind does is in the module of
//! its name under `operation`.

use std::collections::BTreeMap;

use refit_proto::{config::Bytes, plan};
use serde::{Deserialize, Serialize};

use super::{Checkpoints, Login, LoginText, PackageChange};
use crate::disk::Item;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Paths(Paths),
    Login(LoginEdit),
    DaemonReload(DaemonReload),
    Trust(Trust),
    Sysctls(Sysctls),
    Service(Service),
    #[serde(alias = "kubeletUpgrade")]
    Checkpoints(Checkpoints),
    KernelArguments(KernelArguments),
    Load(Load),
    Accounts(Accounts),
    Packages(Packages),
    Marks(Marks),
    Kernel(Kernel),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Apply,
    Undo,
}

impl Direction {
    /// The side of a change that this direction leads to.
    pub fn pick<T>(self, before: T, after: T) -> T {
        match self {
            Self::Apply => after,
            Self::Undo => before,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packages {
    /// In the order that apt chose.
    pub changes: Vec<PackageChange>,
    /// The services and sockets that the new versions have.
    pub units: Vec<String>,
    /// By path, the package of each file that is one of the node's programs, or that a config manages.
    pub owners: BTreeMap<String, String>,
}

/// The packages that get each of apt's two marks. An undo gives them the other one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub manual: Vec<String>,
    pub automatic: Vec<String>,
}

/// Another kernel as the default. [`KernelArguments`] boots it once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kernel {
    /// The releases, as `uname -r` prints them.
    pub before: String,
    pub after: String,
    /// Whether the update installs `after`.
    pub is_new: bool,
    /// The file with which Refit had chosen the default before the update.
    pub old_choice: Option<String>,
    /// Refit's kernel arguments, which become the default in the same moment.
    pub arguments: Vec<String>,
    /// The old kernel's packages, which go only once the new kernel has passed.
    pub removals: Vec<PackageChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accounts {
    /// The rows of one table are together.
    pub rows: Vec<RowEdit>,
}

/// The row of one name in a file such as `/etc/passwd`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowEdit {
    /// The file, with no links in its path.
    pub table: String,
    pub name: String,
    /// Where the row stands while it exists, from 0.
    pub line: usize,
    pub before: Option<Bytes>,
    pub after: Option<Bytes>,
}

/// Files, directories and links. They are one operation so that all are
/// written beside their places before the first is replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Paths {
    /// Sorted by path.
    pub edits: Vec<PathEdit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathEdit {
    pub path: String,
    pub before: Item,
    pub after: Item,
    /// If there are any, the rest of the file belongs to others, who may have changed it since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blocks: Vec<BlockEdit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockEdit {
    pub name: String,
    pub before: Option<Bytes>,
    pub after: Option<Bytes>,
}

/// Has a program put the files of one of its directories into effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub rules: plan::Rules,
    /// The files that the update changes.
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoginEdit {
    pub login: Login,
    pub before: LoginText,
    pub after: LoginText,
    /// The file's owner before and after, where its account has been given other ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owners: Option<[(u32, u32); 2]>,
    /// Refit's keys that have lost their markers, and are taken out of the rest of the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmarked: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonReload {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sysctls {
    /// The sysctl files that the update changes.
    pub files: Vec<String>,
    /// The keys to set, as paths below `/proc/sys`, with their values before
    /// the update. `None` where that cannot be read.
    pub before: BTreeMap<String, Option<String>>,
    /// The keys that no file sets any more, with the values that they go back to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reset: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub unit: String,
    pub apply: Option<Job>,
    pub undo: Job,
    /// Whether the trial starts it, if a reboot took the place of its job and did not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_after_boot: bool,
}

/// A systemd job. Of two that start a unit, the greater does the work of both.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Job {
    Stop,
    Start,
    Reload,
    Restart,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelArguments {
    pub loader: Loader,
    /// For systemd-boot, where the partition with the entries is mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// The release to boot in place of the default entry's kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// The default entry's arguments, less Refit's.
    pub base: Vec<String>,
    pub before: Vec<String>,
    pub after: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Loader {
    /// GRUB with a generated `grub.cfg`.
    Debian,
    /// GRUB with BootLoaderSpec entries and `grubby`.
    Bls,
    SystemdBoot,
}

/// The operations that write, in their order. A login's file is removed before
/// its directory is, and written after it and its account. The boot loader is first so that it
/// is undone last, since its config is generated from files.
pub fn on_disk(
    kernel: Option<KernelArguments>,
    rows: Vec<RowEdit>,
    edits: Vec<PathEdit>,
    logins: Vec<LoginEdit>,
) -> Vec<Operation> {
    let (removed, written): (Vec<_>, Vec<_>) = logins.into_iter().partition(|l| l.after.is_none());
    let paths = (!edits.is_empty()).then_some(Operation::Paths(Paths { edits }));
    let [removed, written] = [removed, written].map(|l| l.into_iter().map(Operation::Login));
    let kernel = kernel.map(Operation::KernelArguments).into_iter();
    let accounts = (!rows.is_empty()).then_some(Operation::Accounts(Accounts { rows }));
    kernel
        .chain(removed)
        .chain(accounts)
        .chain(paths)
        .chain(written)
        .collect()
}

impl Sysctls {
    /// The sysctl files among the edits.
    pub fn files_in(edits: &[PathEdit]) -> Vec<String> {
        let paths = edits.iter().map(|edit| edit.path.clone());
        paths.filter(|path| plan::is_sysctl_file(path)).collect()
    }
}
