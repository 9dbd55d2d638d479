//! What each pool and each node would do. Nothing here does I/O.

mod nodes;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use refit_proto::{
    api::{MachineConfigPool, NodeDisruptionPolicy, Withdrawn, selects},
    config::NodeConfig,
    plan::{ChangeKind, Disruption, Preview, Subject},
    problem::{ObjectRef, Problem},
    render::{self, Change, Inputs, Parts},
    rollout::{membership, place_in_queue},
    text::some_of,
};

use super::{
    diff::Differ,
    live::{Live, Member},
    order::{self, Changing},
    overlay::Proposal,
    report::{ChangeReport, Cost, Outcome, PoolPlan, Report},
    software, values,
};

/// A node, and whether the proposal moves it to its pool.
type Placed<'a> = (&'a Member, bool);

struct Forecast<'a> {
    live: &'a Live,
    proposal: &'a Proposal,
    before: Inputs<'a>,
    after: Inputs<'a>,
    touched: Inputs<'a>,
    policy: NodeDisruptionPolicy,
    /// The software that the nodes of the pool at hand take back if its entry is dropped.
    withdrawn: Withdrawn,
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
        withdrawn: Withdrawn::default(),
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
        let own = live.nodes.iter().find(|member| member.state.name == node);
        let after = forecast.after.pools.iter().copied();
        let own = own.and_then(|member| membership(after, &member.state.labels).pool);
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
        self.withdrawn = self.withdrawn_in(pool.name(), retargeted, [&old, &new]);
        (report.from, report.to) = (old_name, Some(name.clone()));
        report.secrets = new.secrets().map(|(_, secret)| secret.clone()).collect();
        if report.secrets.iter().any(|secret| secret.version.is_none()) {
            report.notes.push(
                "the target will have another name, since the agent has yet to copy a Secret"
                    .into(),
            );
        }
        if let Some(node) = self.node {
            if let Some((node, _)) = members.iter().find(|(member, _)| member.state.name == node) {
                self.plan_node(&mut report, node, &new);
                let paused = || {
                    format!(
                        "the node is paused until `refit resume --node {}`",
                        node.state.name
                    )
                };
                report.notes.extend(node.state.view.paused.then(paused));
            }
            report
                .notes
                .extend(delays(pool, !report.changes.is_empty()));
            return report;
        }

        let all = members.iter().map(|(node, _)| *node);
        let (paused, all): (Vec<_>, Vec<_>) = all.partition(|node| node.state.view.paused);
        if retargeted && !paused.is_empty() {
            let names = some_of(paused.iter().map(|node| &node.state.name), 5);
            report.notes.push(format!(
                "these nodes are paused, and keep their configs: {names}"
            ));
        }
        let (mut able, lacking) = values::partition_by_values(&all, &name, &new);
        report.notes.extend(lacking);
        let joining = members.iter().filter(|(_, moves)| *moves);
        let joining: BTreeSet<_> = joining.map(|(node, _)| &node.state.name).collect();
        able.retain(|(node, _)| retargeted || joining.contains(&node.state.name));
        let agent_node = self.live.agent_node.as_deref();
        able.sort_by_key(|(node, _)| place_in_queue(&pool.spec.rollout, agent_node, &node.state));
        if !retargeted && able.is_empty() {
            return report;
        }
        let moving: Vec<_> = able.iter().map(|(node, _)| *node).collect();
        able.retain(|(node, wanted)| node.state.view.current.as_ref() != Some(wanted));
        let behind: Vec<_> = able.into_iter().map(|(node, _)| node).collect();

        report.outcome = Outcome::Changed;
        report.changes = self.changes(&old, &new);
        report.notes.extend(existing_accounts(&report.changes));
        self.add_groups(&mut report, &behind, &new);
        report.node_count = report.nodes.len();
        report.one_node_first = retargeted
            && pool.spec.rollout.waves.is_empty()
            && report.node_count.min(report.max_unavailable) > 1;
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
        report.notes.extend(delays(pool, changes_nodes));
        report
    }

    /// The software that the pool's target withdraws afterwards.
    fn withdrawn_in(&self, name: &str, retargeted: bool, targets: [&NodeConfig; 2]) -> Withdrawn {
        let Some(pool) = self.before.pools.iter().find(|pool| pool.name() == name) else {
            return Withdrawn::default();
        };
        if !retargeted {
            return pool.spec.configuration.withdrawn.clone();
        }
        let empty = NodeConfig::default();
        let completed = pool
            .last_reached()
            .map_or(Some(&empty), |name| self.live.configs.get(name));
        software::withdrawn_between(pool, targets, completed)
    }

    fn changes(&self, old: &NodeConfig, new: &NodeConfig) -> Vec<ChangeReport> {
        Differ::new(old, new, self.show_secrets).describe_all(&self.preview(old, new))
    }

    fn cost(&self, old: &NodeConfig, new: &NodeConfig) -> Cost {
        Cost::of(&self.preview(old, new))
    }

    fn preview(&self, old: &NodeConfig, new: &NodeConfig) -> Preview {
        Preview::new(old, new, &self.policy, &self.withdrawn)
    }
}

/// A plan cannot know which accounts the nodes have of their own.
fn existing_accounts(changes: &[ChangeReport]) -> impl Iterator<Item = String> {
    let notes = [
        (
            ChangeKind::Added,
            "an account that a node has already is changed, and leaves the groups that `groups` omits",
        ),
        (
            ChangeKind::Removed,
            "an account that a node had before Refit stays, and gets its earlier settings back",
        ),
    ];
    let applies = |kind| {
        changes
            .iter()
            .any(|change| matches!(change.subject, Subject::Account(_)) && change.kind == kind)
    };
    notes
        .into_iter()
        .filter(move |(kind, _)| applies(*kind))
        .map(|(_, note)| note.to_owned())
}

/// What in the pool's own spec would delay the rollout.
fn delays(pool: &MachineConfigPool, changes_nodes: bool) -> impl Iterator<Item = String> {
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
