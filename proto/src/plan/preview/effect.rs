//! What a node does with one package or node program.

use std::cmp::Ordering;

use debversion::Version;
use serde::Serialize;

use super::versions::{self, Series};
use crate::{
    api::Withdrawn,
    config::{EXTENSIONS, Entry, HostPath, NodeConfig, Package, Source},
    plan::{Component, Subject, software::is_same_download},
};

const KERNEL: &str = "linux-image-";

const ANY_VERSION: &str = "a node that has it already keeps its version";
const OTHER_VERSION: &str = "an upgrade or a downgrade where a node has another version";
const UNKNOWN_RUNTIME: &str = "an upgrade or a downgrade where a node has another version, \
    with a reboot if that is another minor version";
const KEPT: &str = "each node keeps the version that it has";
const STAYS_ABSENT: &str = "it does not come back";
const DROPPED: &str =
    "kept where a node had it before Refit or another package needs it, and removed elsewhere";
const DROPPED_PIN: &str = "kept where a node had it before Refit or another package needs it, \
    and removed elsewhere; a version that the pin lowered is raised again";
const RETURNS: &str = "only where the entry had removed it";
const WITHDRAWN: &str = "the entry was undone or never reached the whole pool, \
    so each node gets back what it had before";
const RUNTIME_REBOOTS: &str =
    "containerd changes its minor or major version, and may lose track of running containers";
const KUBELET_REBOOTS: &str =
    "an older minor version of the kubelet cannot take over the running pods";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Effect {
    Install,
    Upgrade,
    Downgrade,
    Keep,
    Remove,
    /// It depends on whether the node had the package before Refit.
    #[strum(serialize = "keep or remove")]
    KeepOrRemove,
    /// The node goes back to what it had before the entry.
    Restore,
}

impl Effect {
    pub fn verb(self) -> &'static str {
        self.into()
    }

    fn with_detail(self, detail: &'static str) -> SoftwareEffect {
        SoftwareEffect {
            detail: Some(detail),
            ..self.into()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SoftwareEffect {
    pub effect: Effect,
    /// How the effect depends on what a node has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'static str>,
    /// Why the step between the two versions takes a reboot.
    #[serde(skip)]
    pub(super) reboot_reason: Option<&'static str>,
}

impl From<Effect> for SoftwareEffect {
    fn from(effect: Effect) -> Self {
        Self {
            effect,
            detail: None,
            reboot_reason: None,
        }
    }
}

impl SoftwareEffect {
    /// `None` for a subject that is no software, or whose change leaves its version alone.
    pub(super) fn of(
        subject: &Subject,
        old: &NodeConfig,
        new: &NodeConfig,
        withdrawn: &Withdrawn,
    ) -> Option<Self> {
        match subject {
            Subject::Package(name) => {
                let [before, after] = [old, new].map(|config| config.packages.get(name));
                match after {
                    Some(after) => Some(package(name, before, after)),
                    None => Some(dropped_package(name, before?, [old, new], withdrawn)),
                }
            }
            Subject::Path(path) => {
                program(path, old.paths.get(path), new.paths.get(path), withdrawn)
            }
            Subject::Extension(name) if new.extensions.contains(name) => {
                Some(Effect::Install.with_detail(ANY_VERSION))
            }
            Subject::Extension(name) => Some(dropped_extension(name, withdrawn)),
            Subject::KernelType if new.realtime_kernel => Some(Effect::Install.into()),
            Subject::KernelType => Some(Effect::Remove.into()),
            _ => None,
        }
    }
}

fn package(name: &str, before: Option<&Package>, after: &Package) -> SoftwareEffect {
    if after.absent {
        return Effect::Remove.into();
    }
    let before = before.filter(|before| !before.absent);
    match (before, &after.version) {
        (None, None) => Effect::Install.with_detail(ANY_VERSION),
        (Some(_), None) => Effect::Keep.with_detail(KEPT),
        (Some(before), Some(_)) if before.version == after.version => Effect::Keep.into(),
        (_, Some(_)) => {
            let versions = [before, Some(after)].map(|entry| entry?.version.as_ref()?.parse().ok());
            new_version(name, versions)
        }
    }
}

/// Whether nodes keep the package whoever installed it. A kernel does not count if
/// another takes its place, or if it is a real-time kernel.
fn is_node_software(name: &str, [old, new]: [&NodeConfig; 2]) -> bool {
    let Some(release) = name.strip_prefix(KERNEL) else {
        return Component::of_package(name).is_some();
    };
    let is_replaced = new.packages.iter().any(|(other, entry)| {
        other.starts_with(KERNEL) && !entry.absent && !old.packages.contains_key(other)
    });
    !is_replaced && !release.starts_with("rt-") && release != "realtime"
}

fn dropped_package(
    name: &str,
    entry: &Package,
    configs: [&NodeConfig; 2],
    withdrawn: &Withdrawn,
) -> SoftwareEffect {
    if withdrawn.has_package(name) {
        Effect::Restore.with_detail(WITHDRAWN)
    } else if is_node_software(name, configs) {
        Effect::Keep.with_detail(if entry.absent { STAYS_ABSENT } else { KEPT })
    } else if entry.absent {
        Effect::Install.with_detail(RETURNS)
    } else if entry.version.is_some() {
        Effect::KeepOrRemove.with_detail(DROPPED_PIN)
    } else {
        Effect::KeepOrRemove.with_detail(DROPPED)
    }
}

fn dropped_extension(name: &str, withdrawn: &Withdrawn) -> SoftwareEffect {
    let own = EXTENSIONS.iter().filter(|(known, _)| *known == name);
    let mut packages = own.flat_map(|(_, packages)| *packages);
    if packages.any(|package| withdrawn.has_package(package)) {
        Effect::Restore.with_detail(WITHDRAWN)
    } else {
        Effect::KeepOrRemove.with_detail(DROPPED)
    }
}

/// A script in a program's place has no version to keep, and goes like any other file.
fn may_be_compiled(entry: &Entry) -> bool {
    match entry {
        Entry::File { contents, .. } => contents.starts_with(b"\x7fELF"),
        Entry::Unresolved { source, .. } => matches!(source, Source::Download(_)),
        Entry::Link { .. } => true,
        Entry::Directory { .. } | Entry::Attributes(_) | Entry::Absent => false,
    }
}

fn program(
    path: &HostPath,
    before: Option<&Entry>,
    after: Option<&Entry>,
    withdrawn: &Withdrawn,
) -> Option<SoftwareEffect> {
    Component::at_path(path)?;
    match (before, after) {
        (Some(entry), None) if may_be_compiled(entry) => Some(if withdrawn.has_program(path) {
            Effect::Restore.with_detail(WITHDRAWN)
        } else {
            Effect::Keep.with_detail(KEPT)
        }),
        _ if is_same_download(before, after) => Some(Effect::Keep.into()),
        (_, Some(entry)) if matches!(entry.source(), Some(Source::Download(_))) => {
            let name = path.file_name();
            let versions = [before, after].map(|entry| versions::of_download(name, entry?));
            Some(new_version(name, versions))
        }
        _ => None,
    }
}

/// The step from one version of a package or a program to another, as far as the configs show them.
fn new_version(name: &str, versions: [Option<Version>; 2]) -> SoftwareEffect {
    let is_containerd = matches!(name, "containerd" | "containerd.io");
    let [Some(before), Some(after)] = versions else {
        let detail = if is_containerd {
            UNKNOWN_RUNTIME
        } else {
            OTHER_VERSION
        };
        return Effect::Install.with_detail(detail);
    };
    let effect = match after.cmp(&before) {
        Ordering::Greater => Effect::Upgrade,
        Ordering::Less => Effect::Downgrade,
        // Another build of the same version.
        Ordering::Equal => Effect::Install,
    };
    let reboot_reason = match (Series::of(&before), Series::of(&after)) {
        (Some(before), Some(after)) if is_containerd && after != before => Some(RUNTIME_REBOOTS),
        (Some(before), Some(after)) if name == "kubelet" && after < before => Some(KUBELET_REBOOTS),
        _ => None,
    };
    SoftwareEffect {
        reboot_reason,
        ..effect.into()
    }
}
