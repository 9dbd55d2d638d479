//! What it takes to move a node from one config to another: the changes, and
//! for each the least disruptive actions that are safe.

mod action;
mod files;
mod kubelet;
mod node;
mod policy;
mod preview;
mod software;
mod sysctl;
mod table;
mod units;
mod uses;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use action::{Action, Disruption, Rules, Service};
pub use files::{reads_contents, unit_of_file};
pub use kubelet::kubelet_settings;
pub use node::{OnNode, Software};
pub use preview::{Effect, Preview, SoftwareEffect};
pub use software::Component;
pub use sysctl::sysctl_settings;
pub use table::{is_containerd_file, is_sysctl_file, is_trust_anchor, rules_of};
pub use units::belongs_to_boot;
pub use uses::Uses;

use self::policy::{from_on_change, from_policy};
use crate::{
    api::NodeDisruptionPolicy,
    config::{Entry, HostPath, NodeConfig, UnitName},
    paths::KUBELET_DROP_IN,
};

/// The thing that changes.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(tag = "type", content = "name", rename_all = "camelCase")]
pub enum Subject {
    Path(HostPath),
    #[display("unit {_0}")]
    Unit(UnitName),
    #[display("credentials of user {_0}")]
    User(String),
    /// A top-level key of the kubelet's drop-in.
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
    #[display("extension {_0}")]
    Extension(String),
    #[display("the real-time kernel")]
    KernelType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Added,
    Modified,
    Removed,
}

impl ChangeKind {
    /// What an update does to a subject that is no software.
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

    /// All of the most disruptive changes, unless none needs an action.
    pub fn forcing(&self) -> impl Iterator<Item = &Change> {
        let most = Some(self.disruption()).filter(|most| *most != Disruption::None);
        let changes = self.changes.iter();
        changes.filter(move |change| Some(change.disruption()) == most)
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
        let all = actions.clone();
        actions.retain(|action| !all.iter().any(|other| action.yields_to(other)));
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
    Comparison::new(old, new, policy, &OnNode::default()).plan()
}

/// The actions for one change.
#[derive(Default)]
struct Cost {
    actions: Vec<Action>,
    /// Why one of them is a reboot that the user did not ask for.
    reason: Option<String>,
}

impl Cost {
    fn reboot(reason: impl ToString) -> Self {
        Self {
            actions: vec![Action::Reboot],
            reason: Some(reason.to_string()),
        }
    }

    /// The cost of a unit, as that of a file that it uses.
    fn on_behalf_of(mut self, unit: &UnitName) -> Self {
        self.reason = self.reason.map(|why| format!("{unit} uses it, and {why}"));
        self
    }
}

impl From<Vec<Action>> for Cost {
    fn from(actions: Vec<Action>) -> Self {
        let reason = None;
        Self { actions, reason }
    }
}

impl FromIterator<Self> for Cost {
    fn from_iter<I: IntoIterator<Item = Self>>(costs: I) -> Self {
        let mut sum = Self::default();
        for cost in costs {
            sum.actions.retain(|action| !cost.actions.contains(action));
            sum.actions.extend(cost.actions);
            sum.reason = sum.reason.or(cost.reason);
        }
        sum
    }
}

/// Two configs, and all that decides what their differences cost.
pub struct Comparison<'a> {
    old: &'a NodeConfig,
    new: &'a NodeConfig,
    policy: &'a NodeDisruptionPolicy,
    node: &'a OnNode,
    /// What the units of the two configs use.
    uses: Uses,
}

impl<'a> Comparison<'a> {
    pub fn new(
        old: &'a NodeConfig,
        new: &'a NodeConfig,
        policy: &'a NodeDisruptionPolicy,
        node: &'a OnNode,
    ) -> Self {
        let uses = Uses::by_units_of([old, new]);
        Self {
            old,
            new,
            policy,
            node,
            uses,
        }
    }

    /// All differences between the two configs.
    fn changes(&self) -> Vec<Change> {
        let (old, new) = (self.old, self.new);
        let mut changes = Vec::new();
        let mut note = |subject, kind, actions| {
            changes.push(Change {
                subject,
                kind,
                actions,
            });
        };
        for (path, kind) in self.changed_paths() {
            let settings = (**path == *KUBELET_DROP_IN).then(|| kubelet::changes(old, new));
            match settings.filter(|settings| !settings.is_empty()) {
                Some(settings) => {
                    for (key, kind, needed) in settings {
                        let actions = [needed, self.added_for_kubelet()].concat();
                        note(Subject::KubeletSetting(key), kind, actions);
                    }
                }
                None => note(Subject::Path(path.clone()), kind, self.path(path).actions),
            }
        }
        for (name, kind) in differences(&old.units, &new.units) {
            note(Subject::Unit(name.clone()), kind, self.unit(name).actions);
        }
        for (name, kind) in differences(&old.groups, &new.groups) {
            note(Subject::Group(name.clone()), kind, Vec::new());
        }
        for (name, kind) in differences(&old.accounts, &new.accounts) {
            note(Subject::Account(name.clone()), kind, Vec::new());
        }
        for (name, kind) in differences(&old.users, &new.users) {
            let rule = self.policy.sshkey.as_ref();
            let actions = rule.map_or_else(Vec::new, |rule| from_policy(&rule.actions));
            note(Subject::User(name.clone()), kind, actions);
        }
        if old.kernel_arguments != new.kernel_arguments {
            let kind = match (&*old.kernel_arguments, &*new.kernel_arguments) {
                ([], _) => ChangeKind::Added,
                (_, []) => ChangeKind::Removed,
                _ => ChangeKind::Modified,
            };
            note(Subject::KernelArguments, kind, vec![Action::Reboot]);
        }
        software::note_changes(old, new, note);
        changes
    }

    /// Why a change of the subject reboots, and how to avoid that where it can be avoided.
    pub fn why_reboot(&self, subject: &Subject) -> Option<String> {
        match subject {
            Subject::Path(path) => self.path(path).reason,
            Subject::Unit(name) => self.unit(name).reason,
            _ => None,
        }
    }

    /// The paths at which an entry or a block differs.
    fn changed_paths(&self) -> BTreeMap<&HostPath, ChangeKind> {
        let (old, new) = (self.old, self.new);
        let mut paths: BTreeMap<_, _> = differences(&old.paths, &new.paths).collect();
        for (path, kind) in &mut paths {
            if new.paths.get(*path) == Some(&Entry::Absent) {
                *kind = ChangeKind::Removed;
            } else if old.paths.get(*path) == Some(&Entry::Absent) {
                *kind = ChangeKind::Added;
            }
        }
        let blocks = differences(&old.blocks, &new.blocks);
        paths.extend(blocks.map(|(path, _)| (path, ChangeKind::Modified)));
        paths
    }

    /// A policy for the drop-in's exact path adds to what a setting needs, and so does its
    /// `onChange`. Neither can take away, or a setting would be reported as applied and not be.
    fn added_for_kubelet(&self) -> Vec<Action> {
        let mut rules = self.policy.files.iter();
        let rule = rules.find(|rule| rule.path == KUBELET_DROP_IN);
        let by_policy = rule.map(|rule| from_policy(&rule.actions));
        let by_entry = self.new.on_change.get(KUBELET_DROP_IN).map(from_on_change);
        by_entry.or(by_policy).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests;
