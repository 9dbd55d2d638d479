//! What only a node can know, and how that enters the comparison of two configs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Change, ChangeKind, Comparison, Component, Plan, Subject, Uses};
use crate::{
    config::{HostPath, NodeConfig, UnitName},
    paths::{AUTO_SIZING, KUBELET_DROP_IN},
};

/// The default is a node that has exactly the old config, and of which nothing else is known.
#[derive(Clone, Debug, Default)]
pub struct OnNode {
    /// The subjects that the node does not have as the new config wants them.
    pub differing: Option<BTreeSet<Subject>>,
    /// What the node's own units use.
    pub uses: Uses,
    /// The units that belong to this node's boot, and why.
    pub boot_units: BTreeMap<UnitName, String>,
    /// The paths that need more here than the table says, and why.
    pub needs_reboot: BTreeMap<HostPath, String>,
    /// The paths that nothing reads here.
    pub unread: BTreeSet<HostPath>,
    /// The packages and programs that the update replaces, dependencies included.
    pub software: BTreeMap<Subject, Software>,
    /// Whether the kubelet has room for fewer pods afterwards, wherever its old limit came from.
    pub lowers_max_pods: bool,
}

/// What a package or a program turns out to be on a node. No policy lowers its cost.
#[derive(Clone, Debug)]
pub struct Software {
    pub kind: ChangeKind,
    pub components: Vec<Component>,
    pub has_units: bool,
    /// Whether the new version cannot take over what the old version is running.
    pub needs_reboot: bool,
}

impl Software {
    pub fn new(kind: ChangeKind) -> Self {
        Self {
            kind,
            components: Vec::new(),
            has_units: false,
            needs_reboot: false,
        }
    }

    fn actions(&self) -> Vec<Action> {
        let mut actions: Vec<_> = self
            .components
            .iter()
            .flat_map(|component| component.actions())
            .collect();
        actions.extend(self.has_units.then_some(Action::DaemonReload));
        actions.extend(self.needs_reboot.then_some(Action::Reboot));
        actions
    }
}

/// The kubelet's settings share their files, so they differ together. They are named by the flag that leads to the files.
fn group(subject: &Subject) -> Subject {
    match subject {
        Subject::Path(path) if ![KUBELET_DROP_IN, AUTO_SIZING].contains(&&**path) => {
            subject.clone()
        }
        Subject::Path(_) | Subject::KubeletSetting(_) => {
            Subject::KubeletSetting("--config-dir".into())
        }
        subject => subject.clone(),
    }
}

/// Makes sure that the subject has a change with these actions.
fn require(changes: &mut Vec<Change>, subject: Subject, actions: Vec<Action>) -> &mut Change {
    let at = changes
        .iter()
        .position(|change| change.subject == subject)
        .unwrap_or_else(|| {
            changes.push(Change {
                subject,
                kind: ChangeKind::Modified,
                actions: Vec::new(),
            });
            changes.len() - 1
        });
    let change = &mut changes[at];
    for action in actions {
        if !change.actions.contains(&action) {
            change.actions.push(action);
        }
    }
    change.actions.sort_by_key(Action::order);
    change
}

impl Comparison<'_> {
    pub fn plan(&self) -> Plan {
        let mut changes = match &self.node.differing {
            Some(differing) => self.changes_of(differing),
            None => self.changes(),
        };
        if self.node.lowers_max_pods {
            require(
                &mut changes,
                Subject::KubeletSetting("maxPods".into()),
                Component::Kubelet.actions(),
            );
        }
        for (subject, software) in &self.node.software {
            let change = require(&mut changes, subject.clone(), software.actions());
            if matches!(subject, Subject::Package(_)) {
                change.kind = software.kind;
            }
        }
        Plan { changes }
    }

    /// A subject that differs although the two configs agree on it costs what adding it would.
    fn changes_of(&self, differing: &BTreeSet<Subject>) -> Vec<Change> {
        let mut open: BTreeSet<_> = differing.iter().map(group).collect();
        let (empty, mut changes) = (NodeConfig::default(), Vec::new());
        for (from, to) in [(self.old, self.new), (&empty, self.new), (self.old, &empty)] {
            if open.is_empty() {
                break;
            }
            let mut found = Comparison::new(from, to, self.policy, self.node).changes();
            found.retain(|change| open.contains(&group(&change.subject)));
            for change in &found {
                open.remove(&group(&change.subject));
            }
            changes.extend(found);
        }
        // Neither config names these subjects: what differs is what Refit added for a config.
        for subject in open {
            let actions = match subject {
                Subject::KernelArguments => vec![Action::Reboot],
                Subject::KubeletSetting(_) => Component::Kubelet.actions(),
                _ => continue,
            };
            require(&mut changes, subject, actions);
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Entry, plan::Disruption};

    fn with_file(path: &str, text: &str) -> NodeConfig {
        let mut config = NodeConfig::default();
        config
            .paths
            .insert(path.parse().unwrap(), Entry::plain_file(text));
        config
    }

    #[test]
    fn the_facts_of_a_node_decide_the_disruption() {
        let unknown = with_file("/etc/unknown.conf", "");
        let path = Subject::Path("/etc/unknown.conf".parse().unwrap());
        let (empty, more_pods) = (
            NodeConfig::default(),
            with_file(KUBELET_DROP_IN, r#"{"maxPods": 150}"#),
        );
        let differing = |subjects: &[Subject]| OnNode {
            differing: Some(subjects.iter().cloned().collect()),
            ..OnNode::default()
        };
        let package = |components: &[Component], needs_reboot| {
            let software = Software {
                components: components.to_vec(),
                needs_reboot,
                ..Software::new(ChangeKind::Added)
            };
            OnNode {
                software: [(Subject::Package("dependency".into()), software)].into(),
                ..OnNode::default()
            }
        };
        let had_more_pods = OnNode {
            lowers_max_pods: true,
            ..OnNode::default()
        };
        for (case, old, new, node, expected) in [
            (
                "a file that is in place",
                &empty,
                &unknown,
                differing(&[]),
                Disruption::None,
            ),
            (
                "a file that has drifted",
                &unknown,
                &unknown,
                differing(&[path]),
                Disruption::Reboot,
            ),
            (
                "old kernel arguments",
                &empty,
                &empty,
                differing(&[Subject::KernelArguments]),
                Disruption::Reboot,
            ),
            (
                "a limit above the default",
                &empty,
                &more_pods,
                had_more_pods,
                Disruption::Drain,
            ),
            (
                "a library",
                &empty,
                &empty,
                package(&[], false),
                Disruption::None,
            ),
            (
                "a kubelet",
                &empty,
                &empty,
                package(&[Component::Kubelet], false),
                Disruption::Drain,
            ),
            (
                "an older kubelet",
                &empty,
                &empty,
                package(&[Component::Kubelet], true),
                Disruption::Reboot,
            ),
        ] {
            let plan = Comparison::new(old, new, &Default::default(), &node).plan();
            assert_eq!(plan.disruption(), expected, "{case}");
        }
    }
}
