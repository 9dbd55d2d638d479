//! What it takes to move a node from one config to another: the changes, and
//! for each the least disruptive actions that are safe.

mod action;
mod kubelet;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

pub use action::{Action, Disruption, Service};
pub use kubelet::kubelet_settings;
pub use table::{reads_contents, sysctl_settings};

use crate::{
    api::NodeDisruptionPolicy,
    config::{HostPath, NodeConfig, UnitName},
    paths::KUBELET_DROP_IN,
};

/// The thing that changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "type", content = "name", rename_all = "camelCase")]
pub enum Subject {
    Path(HostPath),
    Unit(UnitName),
    User(String),
    /// A top-level key of the kubelet's drop-in.
    KubeletSetting(String),
    KernelArguments,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.fmt(f),
            Self::Unit(name) => write!(f, "unit {name}"),
            Self::User(name) => write!(f, "credentials of user {name}"),
            Self::KubeletSetting(key) => write!(f, "kubelet setting {key}"),
            Self::KernelArguments => f.write_str("kernel arguments"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Added,
    Modified,
    Removed,
}

impl ChangeKind {
    /// What an update does to the subject.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Added => "add",
            Self::Modified => "change",
            Self::Removed => "remove",
        }
    }
}

/// One difference between two configs, and what puts it into effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub subject: Subject,
    pub kind: ChangeKind,
    pub actions: Vec<Action>,
}

impl Change {
    pub fn disruption(&self) -> Disruption {
        let each = self.actions.iter().map(Action::disruption);
        each.max().unwrap_or_default()
    }
}

/// All differences between two configs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub changes: Vec<Change>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// The first of the most disruptive changes.
    pub fn forced_by(&self) -> Option<&Change> {
        self.changes.iter().rev().max_by_key(|c| c.disruption())
    }

    pub fn disruption(&self) -> Disruption {
        self.forced_by().map(Change::disruption).unwrap_or_default()
    }

    pub fn drains(&self) -> bool {
        self.disruption() >= Disruption::Drain
    }

    /// What to do once the files are in place, in order and each once. A
    /// reboot stands in for everything that a boot does anyway.
    pub fn actions(&self) -> Vec<Action> {
        let reboots = self.disruption() == Disruption::Reboot;
        let mut actions = Vec::new();
        for action in self.changes.iter().flat_map(|change| &change.actions) {
            let needed = *action != Action::Drain && (!reboots || action.needed_for_boot());
            if needed && !actions.contains(action) {
                actions.push(action.clone());
            }
        }
        actions.sort_by_key(Action::order);
        actions
    }
}

/// The keys whose values differ between two maps.
fn differences<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, ChangeKind)> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter()
        .filter_map(|key| match (old.get(key), new.get(key)) {
            (None, _) => Some((key, ChangeKind::Added)),
            (_, None) => Some((key, ChangeKind::Removed)),
            (before, after) => (before != after).then_some((key, ChangeKind::Modified)),
        })
}

/// Compares two configs. `policy` extends and overrides the built-in table.
pub fn plan(old: &NodeConfig, new: &NodeConfig, policy: &NodeDisruptionPolicy) -> Plan {
    let mut changes = Vec::new();
    let mut note = |subject, kind, actions| {
        changes.push(Change {
            subject,
            kind,
            actions,
        });
    };
    for (path, kind) in differences(&old.paths, &new.paths) {
        let settings = (**path == *KUBELET_DROP_IN).then(|| kubelet::changes(old, new));
        match settings.filter(|settings| !settings.is_empty()) {
            Some(settings) => {
                for (key, kind, needed) in settings {
                    let actions = table::for_kubelet(needed, policy);
                    note(Subject::KubeletSetting(key), kind, actions);
                }
            }
            None => {
                let actions = table::for_path(path, old, new, policy);
                note(Subject::Path(path.clone()), kind, actions);
            }
        }
    }
    for (name, kind) in differences(&old.units, &new.units) {
        let actions = table::for_unit(name, old, new, policy);
        note(Subject::Unit(name.clone()), kind, actions);
    }
    for (name, kind) in differences(&old.users, &new.users) {
        note(Subject::User(name.clone()), kind, table::for_user(policy));
    }
    if old.kernel_arguments != new.kernel_arguments {
        let kind = match (&*old.kernel_arguments, &*new.kernel_arguments) {
            ([], _) => ChangeKind::Added,
            (_, []) => ChangeKind::Removed,
            _ => ChangeKind::Modified,
        };
        note(Subject::KernelArguments, kind, vec![Action::Reboot]);
    }
    Plan { changes }
}

#[cfg(test)]
mod tests;
