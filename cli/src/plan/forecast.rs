//! What each pool and each node would do. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_proto::{
    api::{MachineConfigPool, NodeDisruptionPolicy, selects},
    config::NodeConfig,
    manifest::Objects,
    node::{Feature, Features, NodeView, Progress, config_name},
    paths::CRIO_DROP_IN_PREFIX,
    plan::{Comparison, Disruption, OnNode, plan},
    problem::{ObjectRef, Problem, Problems, Severity},
    render::{self, Change, Inputs, Parts, Rendered},
    rollout::{NodeState, commands, describe_missing_features, membership, place_in_queue},
    template::NodeValues,
    text::some_of,
};

use super::{
    diff::Differ,
    order::{self, Changing},
    overlay::Proposal,
    report::{ChangeReport, Cost, Group, Outcome, PoolPlan, Report},
    values,
};
use crate::secrets;

/// The cluster as it is.
pub struct Live {
    pub objects: Objects,
    pub nodes: Vec<Member>,
    /// The node that runs the leading agent.
    pub agent_node: Option<String>,
    /// Rendered configs by name.
    pub configs: BTreeMap<String, NodeConfig>,
}

pub struct Member {
    pub state: NodeState,
    pub runs_containerd: bool,
    pub values: NodeValues,
}

impl From<Node> for Member {
    fn from(node: Node) -> Self {
        let info = node
            .status
            .as_ref()
            .and_then(|status| status.node_info.as_ref());
        Self {
            runs_containerd: info
                .is_some_and(|i| i.container_runtime_version.starts_with("containerd")),
            values: NodeValues::of(&node),
            state: NodeState {
                name: node.name_any(),
                view: NodeView::read(node.annotations()),
                created: node
                    .creation_timestamp()
                    .map(|time| time.0)
                    .unwrap_or_default(),
                labels: node.metadata.labels.unwrap_or_default(),
                ..NodeState::default()
            },
        }
    }
}

/// A node, and whether the proposal moves it to its pool.
type Placed<'a> = (&'a Member, bool);

struct Forecast<'a> {
    live: &'a Live,
    proposal: &'a Proposal,
    before: Inputs<'a>,
    after: Inputs<'a>,
    touched: Inputs<'a>,
    policy: NodeDisruptionPolicy,
    /// The one node to plan for.
    node: Option<&'a str>,
    show_secrets: bool,
    problems: Vec<Problem>,
    changing: Vec<Changing>,
}

pub fn forecast(
    live: &Live,
    proposal: &Proposal,
    node: Option<&str>,
    show_secrets: bool,
) -> Report {
    let mut forecast = Forecast {
        live,
        proposal,
        before: live.objects.inputs(),
        after: proposal.after.inputs(),
        touched: proposal.touched.inputs(),
        policy: proposal.after.policy(),
        node,
        show_secrets,
        problems: Vec::new(),
        changing: Vec::new(),
    };
    forecast.check_sources();
    let mut members = forecast.place_nodes();
    let mut pools = Vec::new();
    for pool in forecast.after.pools.clone() {
        pools.push(forecast.pool(pool, &members.remove(pool.name()).unwrap_or_default()));
    }
    for (plan, pool) in pools.iter_mut().zip(&forecast.after.pools) {
        plan.notes.extend(order::notes(
            pool,
            &forecast.after.pools,
            &forecast.changing,
        ));
    }
    let deleted = forecast.before.pools.iter();
    let deleted = deleted.filter(|pool| !proposal.after.0.contains_key(&ObjectRef::of(**pool)));
    pools.extend(deleted.map(|pool| PoolPlan {
        name: pool.name_any(),
        outcome: Outcome::Deleted,
        from: pool.target().map(str::to_owned),
        ..PoolPlan::default()
    }));
    if let Some(node) = node {
        let mut own = forecast
            .live
            .nodes
            .iter()
            .filter(|it| it.state.name == node);
        let own = own
            .find_map(|it| membership(forecast.after.pools.iter().copied(), &it.state.labels).pool);
        pools.retain(|pool| Some(&pool.name) == own.as_ref());
        if own.is_none() {
            forecast.problems.push(Problem::error(
                format!("{node} would be in no pool"),
                "let one select it",
            ));
        }
    }
    let problems = forecast.problems;
    Report { pools, problems }
}

impl<'a> Forecast<'a> {
    fn is_touched(&self, object: &ObjectRef) -> bool {
        self.proposal.touched.0.contains_key(object)
    }

    /// The problems of applied objects that no pool's rendering would meet.
    fn check_sources(&mut self) {
        for verdict in render::verdicts(&self.after) {
            let mut winners = verdict.overridden.keys().map(|lost| &lost.winner);
            if self.is_touched(&verdict.object) || winners.any(|winner| self.is_touched(winner)) {
                self.problems.extend(verdict.override_warnings());
                self.problems.extend(verdict.problems);
            }
        }
        for config in &self.after.machine_configs {
            let mut selectors = self
                .after
                .pools
                .iter()
                .map(|p| &p.spec.machine_config_selector);
            if self.is_touched(&ObjectRef::of(*config))
                && render::is_source(config)
                && !selectors.any(|selector| selects(selector.as_ref(), config.labels()))
            {
                self.problems.push(render::unselected(config));
                self.problems.extend(render::examine(config).1);
            }
        }
    }

    fn place_nodes(&mut self) -> BTreeMap<String, Vec<Placed<'a>>> {
        let (mut members, mut orphans) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for node in &self.live.nodes {
            let pool_in =
                |inputs: &Inputs| membership(inputs.pools.iter().copied(), &node.state.labels).pool;
            match (pool_in(&self.before), pool_in(&self.after)) {
                (old, Some(new)) => {
                    let moves = old.as_ref() != Some(&new);
                    members.entry(new).or_default().push((node, moves));
                }
                (Some(_), None) => orphans.push(&node.state.name),
                (None, None) => {}
            }
        }
        if !orphans.is_empty() {
            self.problems.push(Problem::warning(
                format!(
                    "{} would be in no pool, and get no more updates",
                    some_of(orphans, 5)
                ),
                "let exactly one custom pool, or a default one, select each node",
            ));
        }
        members
    }

    fn pool(&mut self, pool: &MachineConfigPool, members: &[Placed]) -> PoolPlan {
        let mut report = PoolPlan {
            name: pool.name_any(),
            from: pool.target().map(str::to_owned),
            to: pool.target().map(str::to_owned),
            max_unavailable: pool.budget(members.len()),
            ..PoolPlan::default()
        };
        let Some((name, new)) = self.target(pool, &mut report.notes) else {
            report.outcome = Outcome::Refused;
            return report;
        };
        let (old_name, old) = self.present_target(pool).unzip();
        let (retargeted, old) = (old_name.as_ref() != Some(&name), old.unwrap_or_default());
        (report.from, report.to) = (old_name, Some(name.clone()));
        report.secrets = new.secrets().map(|(_, secret)| secret.clone()).collect();
        if report.secrets.iter().any(|it| it.version.is_none()) {
            report.notes.push(
                "the target will have another name, since the agent has yet to copy a Secret"
                    .into(),
            );
        }
        if let Some(node) = self.node {
            let own = members.iter().find(|(it, _)| it.state.name == node);
            own.into_iter()
                .for_each(|(node, _)| self.plan_node(&mut report, node, &new));
            report.notes.extend(holds(pool, !report.changes.is_empty()));
            return report;
        }

        let all = Vec::from_iter(members.iter().map(|(node, _)| *node));
        let (mut able, lacking) = values::sort_out(&all, &name, &new);
        report.notes.extend(lacking);
        let joining = members.iter().filter(|(_, moves)| *moves);
        let joining = BTreeSet::from_iter(joining.map(|(node, _)| &node.state.name));
        able.retain(|(node, _)| retargeted || joining.contains(&node.state.name));
        let agent_node = self.live.agent_node.as_deref();
        able.sort_by_key(|(node, _)| place_in_queue(&pool.spec.rollout, agent_node, &node.state));
        if !retargeted && able.is_empty() {
            return report;
        }
        let moving = Vec::from_iter(able.iter().map(|(node, _)| *node));
        able.retain(|(node, wanted)| node.state.view.current.as_ref() != Some(wanted));
        let behind = Vec::from_iter(able.into_iter().map(|(node, _)| node));

        report.outcome = Outcome::Changed;
        report.changes = self.changes(&old, &new);
        self.add_groups(&mut report, &behind, &new);
        report.node_count = report.nodes.len();
        if report.node_count > 0 {
            self.changing.push(Changing {
                pool: pool.name_any(),
                change: Change::between(&Parts::of(&old), &Parts::of(&new)),
            });
        }
        let worst = report
            .groups
            .iter()
            .map(|g| &g.cost)
            .max_by_key(|cost| cost.action);
        report.cost = match worst {
            Some(cost) => cost.clone(),
            None if moving.len() > behind.len() => Cost::default(),
            None => self.cost(&old, &new),
        };
        self.check_runtime(pool, &moving, &new);
        let changes_nodes = !report.changes.is_empty() || report.cost.action != Disruption::None;
        report.notes.extend(holds(pool, changes_nodes));
        report
    }

    /// From what the node runs, with its own values on both sides.
    fn plan_node(&mut self, report: &mut PoolPlan, node: &Member, declared: &NodeConfig) {
        report.from = node
            .state
            .view
            .current
            .as_deref()
            .map(config_name)
            .map(Into::into);
        let Some(new) = self.expanded(declared, node) else {
            report.outcome = Outcome::Refused;
            return;
        };
        let running = report
            .from
            .as_ref()
            .and_then(|name| self.live.configs.get(name));
        let old = running
            .map(|it| values::as_running(it, node))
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

    fn changes(&self, old: &NodeConfig, new: &NodeConfig) -> Vec<ChangeReport> {
        let differ = Differ::new(old, new, self.show_secrets);
        let changes = plan(old, new, &self.policy).changes;
        changes.iter().map(|it| differ.describe(it)).collect()
    }

    /// With the versions of Secrets that the cluster's targets have.
    fn render(&self, inputs: &Inputs, pool: &MachineConfigPool) -> Result<Rendered, Problems> {
        let pools = [pool].into_iter().chain(self.before.pools.iter().copied());
        let known = pools.filter_map(|pool| self.live.configs.get(secrets::last_rendered(pool)?));
        let rendered = render::render(inputs, pool)?;
        Ok(secrets::with_versions_of(
            rendered,
            pool,
            &Vec::from_iter(known),
        ))
    }

    fn cost(&self, old: &NodeConfig, new: &NodeConfig) -> Cost {
        Cost::of(&Comparison::new(old, new, &self.policy, &OnNode::default()))
    }

    /// The pool's target afterwards, unless its sources do not render.
    fn target(
        &mut self,
        pool: &MachineConfigPool,
        notes: &mut Vec<String>,
    ) -> Option<(String, NodeConfig)> {
        let concerned = self.is_touched(&ObjectRef::of(pool))
            || self.before.controller != self.after.controller
            || render::has_sources(&self.touched, pool);
        let rendered = match self.render(&self.after, pool) {
            Ok(rendered) => rendered,
            Err(Problems(problems)) => {
                // A pool that is broken already, and that this change leaves alone, does not fail it.
                let excused = !concerned && render::render(&self.before, pool).is_err();
                let least = if excused {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                self.problems
                    .extend(problems.into_iter().map(|problem| Problem {
                        severity: problem.severity.max(least),
                        ..problem
                    }));
                return None;
            }
        };
        let known = render::render(&self.before, pool)
            .map(|r| r.warnings)
            .unwrap_or_default();
        for warning in rendered.warnings {
            if warning.object.as_ref().is_some_and(|o| self.is_touched(o))
                || !known.contains(&warning)
            {
                self.problems.push(warning);
            }
        }
        if self.after.controller.restore {
            notes.push("the ControllerConfig's spec.restore overrides all configs".to_owned());
        }
        let pin = commands::pin(pool).filter(|pin| pin.from == rendered.name);
        match pin.and_then(|pin| self.live.configs.get_key_value(pin.to)) {
            Some((name, config)) => {
                notes.push("`refit undo` holds the pool on an earlier target".to_owned());
                Some((name.clone(), config.clone()))
            }
            None => Some((rendered.name, rendered.config)),
        }
    }

    /// Where the agent has published none yet, the one that it is about to.
    fn present_target(&self, pool: &MachineConfigPool) -> Option<(String, NodeConfig)> {
        if let Some((name, config)) = pool
            .target()
            .and_then(|t| self.live.configs.get_key_value(t))
        {
            return Some((name.clone(), config.clone()));
        }
        let existing = self.before.pools.iter().find(|p| p.name() == pool.name())?;
        let rendered = self.render(&self.before, existing).ok()?;
        Some((rendered.name, rendered.config))
    }

    /// Each node starts from what it runs, which need not be its pool's target.
    fn add_groups(&mut self, report: &mut PoolPlan, behind: &[&Member], new: &NodeConfig) {
        let (mut starts, mut silent) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let required = Features::of(&Feature::needed_by(new));
        let (able, unable): (Vec<&Member>, Vec<_>) = behind
            .iter()
            .partition(|node| node.state.view.features.covers(&required));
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
                .entry(
                    node.state
                        .view
                        .current
                        .as_deref()
                        .map(config_name)
                        .map(str::to_owned),
                )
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

    fn check_runtime(&mut self, pool: &MachineConfigPool, moving: &[&Member], new: &NodeConfig) {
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

/// What in the pool's own spec would delay the rollout.
fn holds(pool: &MachineConfigPool, changes_nodes: bool) -> impl Iterator<Item = String> {
    let windows = &pool.spec.rollout.windows;
    let paused = pool
        .spec
        .paused
        .then(|| format!("the pool is paused until `refit resume {}`", pool.name()));
    let windowed = !windows.is_empty() && changes_nodes;
    let windowed =
        windowed.then(|| format!("the pool has maintenance windows: {}", some_of(windows, 3)));
    paused.into_iter().chain(windowed)
}
