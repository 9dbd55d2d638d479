//! What a pool's new target comes to on its nodes.

use std::collections::BTreeMap;

use refit_proto::{
    api::MachineConfigPool,
    config::NodeConfig,
    node::{Feature, Features, Progress},
    paths::CRIO_DROP_IN_PREFIX,
    problem::{ObjectRef, Problem},
    rollout::describe_missing_features,
    text::some_of,
};

use super::Forecast;
use crate::plan::{
    live::Member,
    report::{Group, Outcome, PoolPlan},
    values,
};

impl Forecast<'_> {
    /// From what the node runs, with its own values on both sides.
    pub(super) fn plan_node(
        &mut self,
        report: &mut PoolPlan,
        node: &Member,
        declared: &NodeConfig,
    ) {
        report.from = node.state.view.current_name().map(Into::into);
        let Some(new) = self.expanded(declared, node) else {
            (report.outcome, report.is_for_node) = (Outcome::Refused, true);
            return;
        };
        let running = report
            .from
            .as_ref()
            .and_then(|name| self.live.configs.get(name));
        let old = running
            .map(|config| values::as_running(config, node))
            .unwrap_or_default();
        report.changes = self.changes(&old, &new);
        report.outputs = values::outputs(declared, &new, &report.changes, self.show_secrets);
        if !report.changes.is_empty() || report.from != report.to {
            self.add_groups(report, &[node], declared);
            (report.outcome, report.cost) = (Outcome::Changed, self.cost(&old, &new));
            report.node_count = report.nodes.len();
        }
    }

    fn expanded(&mut self, config: &NodeConfig, node: &Member) -> Option<NodeConfig> {
        let refused = |error: &_| {
            Problem::error(
                format!("{} cannot have the config: {error}", node.state.name),
                "",
            )
        };
        let expanded = values::expanded(config, node);
        expanded
            .inspect_err(|error| self.problems.push(refused(error)))
            .ok()
    }

    /// Each node starts from what it runs, which need not be its pool's target.
    pub(super) fn add_groups(
        &mut self,
        report: &mut PoolPlan,
        behind: &[&Member],
        new: &NodeConfig,
    ) {
        let (mut starts, mut silent) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let required = Features::of(&Feature::needed_by(new));
        let (able, unable): (Vec<&Member>, Vec<_>) = behind.iter().partition(|node| {
            node.state.progress() == Progress::Unannounced
                || node.state.view.features.covers(&required)
        });
        if !unable.is_empty() {
            let config = report.to.as_deref().unwrap_or_default();
            let nodes = unable
                .iter()
                .map(|node| (&*node.state.name, &node.state.view.features));
            report
                .notes
                .push(describe_missing_features(config, &required, nodes));
        }
        for node in able {
            report.nodes.push(node.state.name.clone());
            starts
                .entry(node.state.view.current_name().map(str::to_owned))
                .or_default()
                .push(node);
            if node.state.view.progress() == Progress::Unannounced {
                silent.push(&node.state.name);
            }
        }
        if !silent.is_empty() {
            report.notes.push(format!(
                "no daemon has announced itself on {}, so nothing happens there until one does",
                some_of(silent, 5)
            ));
        }
        let empty = NodeConfig::default();
        for (from, nodes) in starts {
            let start = from.as_ref().map_or(&empty, |name| {
                self.live.configs.get(name).unwrap_or_else(|| {
                    report.notes.push(format!(
                        "{name} is gone, so its nodes are shown as if they had no config"
                    ));
                    &empty
                })
            });
            // Values seldom decide what a change costs, so the first node stands for its group.
            let on_node = nodes.first().and_then(|node| {
                Some((values::as_running(start, node), self.expanded(new, node)?))
            });
            let cost =
                on_node.map_or_else(|| self.cost(start, new), |(old, new)| self.cost(&old, &new));
            let nodes = nodes.iter().map(|node| node.state.name.clone()).collect();
            report.groups.push(Group { from, cost, nodes });
        }
    }

    pub(super) fn check_runtime(
        &mut self,
        pool: &MachineConfigPool,
        moving: &[&Member],
        new: &NodeConfig,
    ) {
        let refusing = moving.iter().filter(|node| node.runs_containerd);
        let names: Vec<_> = refusing.map(|node| &node.state.name).collect();
        if !names.is_empty()
            && new
                .paths
                .keys()
                .any(|path| path.starts_with(CRIO_DROP_IN_PREFIX))
        {
            let problem = Problem::error(
                format!(
                    "a ContainerRuntimeConfig is for CRI-O, and would be refused by the containerd nodes {}",
                    some_of(names, 5)
                ),
                "use podPidsLimit and containerLogMaxSize in a KubeletConfig, or write containerd's own config in a MachineConfig",
            );
            self.problems.push(problem.at(&ObjectRef::of(pool), ""));
        }
    }
}
