//! What happens after a trial, in two pools that share a change: faults that come
//! late, outages, and nodes that are deleted in their update.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::{Timestamp, ToSpan};
use kube::ResourceExt;
use serde_json::json;

use super::machine::Machine;
use crate::{
    api::{MachineConfigPool, MachineConfigPoolStatus, PoolConfiguration, RolloutOutcome},
    node::{
        Assignment, Drain, DrainRequest, Features, GoBack, Outcome, Phase, Progress, Transition,
        Unhealthy,
    },
    render::{Parts, changes_nothing},
    rollout::{
        ControlPlane, Edit, Input, Labelling, NodeProblem, NodeState, Render, commands, decide_all,
        drain_to_run, is_silent, reconcile_node,
    },
};

const TICKS: usize = 400;
const FINDING: &str = "image pull: refused";

fn config(pool: &str, version: u32) -> String {
    format!("rendered-{pool}-{version:032x}")
}

/// Why a check fails now on the nodes that run the new config.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Config,
    Outage,
}

#[derive(Default)]
struct Node {
    machine: Machine,
    times_back: usize,
}

impl Node {
    fn request(&self, verb: Drain) -> Transition {
        let config = self.machine.state.desired().unwrap().to_owned();
        Transition::Request(DrainRequest { verb, config })
    }

    /// The daemon's next step, in an update or in its watch.
    fn step(&mut self, pool: &str, cause: Option<Cause>) {
        let view = self.machine.state.view.clone();
        let is_watching =
            view.progress() == Progress::Idle && view.current == Some(config(pool, 1));
        let report = |kind: fn(String) -> _| Transition::Unhealthy(Some(kind(FINDING.into())));
        let write = match (&view.unhealthy, cause) {
            _ if view.is_going_back() => self.go_back(pool, cause),
            _ if !is_watching => {
                self.machine.step(|_| Outcome::Done);
                return;
            }
            (_, None) => vec![Transition::Unhealthy(None)],
            (None, _) => vec![report(Unhealthy::Failing)],
            (Some(Unhealthy::Failing(_)), _) => vec![report(Unhealthy::Suspect)],
            (Some(Unhealthy::Suspect(_)), _) if view.go_back.is_some() => {
                vec![
                    Transition::Work(Phase::Draining),
                    self.request(Drain::Drain),
                ]
            }
            _ => Vec::new(),
        };
        self.machine.write(&write);
    }

    fn go_back(&mut self, pool: &str, cause: Option<Cause>) -> Vec<Transition> {
        let view = &self.machine.state.view;
        if view.pending_drain().is_some() {
            return Vec::new();
        }
        if view.phase == Some(Phase::Draining) {
            self.times_back += 1;
            return vec![
                Transition::Work(Phase::Uncordoning),
                self.request(Drain::Uncordon),
            ];
        }
        let is_proved = self.times_back > 1 || view.go_back == Some(GoBack::Follow);
        let reason = FINDING.to_owned();
        let (outcome, version, report) = match cause {
            Some(Cause::Config) if is_proved => (
                Outcome::RolledBack { reason },
                0,
                Some(Unhealthy::Blamed(FINDING.into())),
            ),
            Some(Cause::Config) => (Outcome::Done, 1, Some(Unhealthy::Failing(reason))),
            Some(Cause::Outage) => (Outcome::Done, 1, Some(Unhealthy::Excused(reason))),
            None => (Outcome::Done, 1, None),
        };
        let end = Transition::End {
            assignment: view.assignment.clone().unwrap(),
            outcome,
            current: Some(config(pool, version)),
        };
        vec![end, Transition::Unhealthy(report)]
    }

    fn is_unavailable(&self) -> bool {
        let view = &self.machine.state.view;
        let may_go_back = view.go_back.is_some()
            && matches!(
                view.unhealthy,
                Some(Unhealthy::Failing(_) | Unhealthy::Suspect(_))
            );
        self.machine.is_unavailable() || may_go_back
    }
}

struct Pool {
    object: MachineConfigPool,
    status: MachineConfigPoolStatus,
    nodes: Vec<Node>,
    deleted: Vec<NodeState>,
    budget: usize,
}

impl Pool {
    fn new(name: &str, size: usize, budget: usize) -> Self {
        let spec = serde_json::from_value(json!({ "maxUnavailable": budget })).unwrap();
        let mut object = MachineConfigPool::new(name, spec);
        object.spec.configuration = PoolConfiguration::new(&config(name, 0), ["source"]);
        let node = |number| {
            let mut node = Node::default();
            node.machine.state.name = format!("{name}-{number:02}");
            let assignment = Assignment::to(config(name, 0));
            let given = Transition::Assign(Some(assignment.clone()));
            let end = Transition::End {
                current: Some(assignment.config.clone()),
                assignment,
                outcome: Outcome::Done,
            };
            node.machine.write(&[given, end]);
            node
        };
        Self {
            object,
            status: MachineConfigPoolStatus::default(),
            nodes: (0..size).map(node).collect(),
            deleted: Vec::new(),
            budget,
        }
    }

    fn states(&self) -> impl Iterator<Item = &NodeState> {
        self.nodes.iter().map(|node| &node.machine.state)
    }

    fn count_on_target(&self) -> usize {
        let runs_it = |node: &&NodeState| node.view.current.as_deref() == self.object.target();
        self.states().filter(runs_it).count()
    }

    fn is_halted(&self) -> bool {
        self.status
            .failed_target
            .as_ref()
            .is_some_and(|failed| failed.halted)
    }

    /// Deletes a node that has begun to change its host, and returns whether there was one.
    fn lose_node(&mut self, is_seen: bool) -> bool {
        let is_rebooting = |node: &NodeState| node.view.phase == Some(Phase::Rebooting);
        let Some(at) = self.states().position(is_rebooting) else {
            return false;
        };
        let state = self.nodes.remove(at).machine.state;
        self.deleted.extend(is_seen.then_some(state));
        true
    }
}

struct Cluster {
    pools: Vec<Pool>,
    now: Timestamp,
    random: Rng,
    seed: u64,
}

impl Cluster {
    /// The pools are done on one config, and have just got the next.
    fn new(seed: u64, names: &[&str]) -> Self {
        let mut random = Rng::with_seed(seed);
        let pool = |name: &&str| Pool::new(name, random.usize(8..=12), random.usize(1..=4));
        let mut cluster = Self {
            pools: names.iter().map(pool).collect(),
            now: Timestamp::UNIX_EPOCH,
            random,
            seed,
        };
        cluster.decide();
        cluster.now += 1.hour();
        for pool in &mut cluster.pools {
            let target = config(pool.object.name(), 1);
            pool.object.spec.configuration = PoolConfiguration::new(&target, ["source"]);
        }
        cluster
    }

    fn states(&self) -> impl Iterator<Item = &NodeState> {
        self.pools.iter().flat_map(Pool::states)
    }

    fn decisions(&self) -> Vec<(MachineConfigPoolStatus, Vec<(String, Edit)>)> {
        let members: Vec<Vec<_>> = self
            .pools
            .iter()
            .map(|pool| pool.states().collect())
            .collect();
        let (drains, required_features) = (BTreeMap::new(), |_: &str| Features::default());
        let node_exists = |name: &str| self.states().any(|node| node.name == name);
        let inputs = self
            .pools
            .iter()
            .zip(&members)
            .map(|(pool, members)| Input {
                pool: &pool.object,
                previous: &pool.status,
                render: &Render::Done,
                enabled: true,
                members,
                excluded: &[],
                deleted: &pool.deleted,
                node_exists: &node_exists,
                changes_nothing: &changes_nothing,
                required_features: &required_features,
                gates: None,
                drains: &drains,
                pace: None,
                own_node: None,
                now: self.now,
            });
        let inputs: Vec<_> = inputs.collect();
        let parts = |config: &str| Parts::read(&format!("0,{}", &config[config.len() - 1..]));
        let decisions = decide_all(&inputs, &parts, &mut ControlPlane::default()).into_iter();
        let owned = decisions.map(|decision| {
            let edits = decision.edits.into_iter();
            (
                decision.status,
                edits.map(|(name, edit)| (name.to_owned(), edit)).collect(),
            )
        });
        owned.collect()
    }

    /// Makes one decision, and checks its writes.
    fn decide(&mut self) {
        let (seed, decisions) = (self.seed, self.decisions());
        let reports = || {
            self.states().filter_map(|node| {
                node.view
                    .unhealthy
                    .as_ref()
                    .filter(|_| !node.view.blames_config())
            })
        };
        let is_excused = reports().any(|report| matches!(report, Unhealthy::Excused(_)));
        let is_held = reports().next().is_some() && !is_excused;
        for (pool, (status, edits)) in self.pools.iter_mut().zip(decisions) {
            pool.status = status;
            pool.deleted.clear();
            for (name, edit) in edits {
                let is_start = edit.assignment().map(|work| &*work.config) == pool.object.target();
                assert!(
                    !(is_start && is_held),
                    "seed {seed}: {name} started while a check failed"
                );
                let is_alone =
                    pool.count_on_target() == 0 || !pool.status.rollout.lost_nodes.is_empty();
                let is_trying = pool.states().any(|node| {
                    node.progress() == Progress::Busy && node.desired() == pool.object.target()
                });
                assert!(
                    !(is_start && is_alone && is_trying),
                    "seed {seed}: {name} did not go alone"
                );
                let has_first = pool.states().any(|node| node.view.is_first);
                let is_first = edit.transitions.contains(&Transition::First);
                assert_eq!(
                    is_first,
                    is_start && (!has_first || !pool.status.rollout.lost_nodes.is_empty()),
                    "seed {seed}: the mark on {name}"
                );
                let node = pool
                    .nodes
                    .iter_mut()
                    .find(|node| node.machine.state.name == name);
                node.unwrap().machine.apply(&edit);
            }
            let out = pool
                .nodes
                .iter()
                .filter(|node| node.is_unavailable())
                .count();
            assert!(out <= pool.budget, "seed {seed}: the budget was exceeded");
        }
        let experiments = self.states().filter(|node| {
            node.view.go_back == Some(GoBack::Experiment)
                && node
                    .view
                    .unhealthy
                    .as_ref()
                    .is_some_and(Unhealthy::is_undecided)
        });
        assert!(
            experiments.count() <= 1,
            "seed {seed}: two experiments at once"
        );
    }

    fn step_nodes(&mut self, cause: Option<Cause>) {
        for pool in &mut self.pools {
            for node in pool.nodes.iter_mut().filter(|_| self.random.u8(..4) > 0) {
                let state = &node.machine.state;
                let edit = reconcile_node(
                    state,
                    None,
                    drain_to_run(state).is_some(),
                    Labelling::default(),
                );
                node.machine.apply(&edit);
                node.step(pool.object.name(), cause);
            }
        }
        self.now += 2.seconds();
    }

    fn run(&mut self, ticks: usize, cause: Option<Cause>) {
        for _ in 0..ticks {
            self.decide();
            self.step_nodes(cause);
        }
    }

    /// Goes on until some nodes, or all of them, have passed their trial.
    fn run_until_some_pass(&mut self) {
        let wanted = self.random.usize(1..=self.states().count());
        let has_passed =
            |pools: &[Pool]| pools.iter().map(Pool::count_on_target).sum::<usize>() >= wanted;
        for _ in 0..TICKS {
            if has_passed(&self.pools) {
                return;
            }
            self.run(1, None);
        }
        panic!("seed {}: the rollout is stuck", self.seed);
    }

    /// Goes on until a node of the first pool is lost. Half of the time, no agent sees the deletion.
    fn run_until_loss(&mut self) {
        for _ in 0..TICKS {
            self.decide();
            if self.pools[0].lose_node(self.random.bool()) {
                return self.decide();
            }
            self.step_nodes(None);
        }
        panic!("seed {}: no node started", self.seed);
    }

    fn assert_finished(&self) {
        for pool in &self.pools {
            let is_done = pool.count_on_target() == pool.nodes.len();
            let is_clean =
                pool.status.failed_target.is_none() && pool.status.rollout.lost_nodes.is_empty();
            assert!(is_done && is_clean, "seed {}: {:?}", self.seed, pool.status);
        }
        self.assert_at_rest();
    }

    fn assert_at_rest(&self) {
        for node in self.states() {
            let is_at_rest = node.view.go_back.is_none() && !node.is_unavailable();
            assert!(is_at_rest, "seed {}: {node:?}", self.seed);
        }
    }
}

#[test]
fn a_config_that_fails_late_leaves_every_node() {
    for seed in 0..super::share_of(40) {
        let mut cluster = Cluster::new(seed, &["gpu", "worker"]);
        cluster.run_until_some_pass();
        cluster.run(TICKS, Some(Cause::Config));
        for pool in &cluster.pools {
            assert_eq!(pool.count_on_target(), 0, "seed {seed}: {:?}", pool.status);
            let tested_twice = pool.nodes.iter().filter(|node| node.times_back > 1);
            assert!(tested_twice.count() <= 1, "seed {seed}");
            assert_eq!(
                pool.status.configuration.name,
                config(pool.object.name(), 0),
                "seed {seed}"
            );
            assert_ne!(
                pool.status.history[0].outcome,
                RolloutOutcome::Completed,
                "seed {seed}"
            );
        }
        assert!(cluster.pools.iter().any(Pool::is_halted), "seed {seed}");
        cluster.assert_at_rest();
    }
}

#[test]
fn an_outage_takes_one_node_back_and_halts_nothing() {
    for seed in 0..super::share_of(40) {
        let mut cluster = Cluster::new(seed, &["gpu", "worker"]);
        cluster.run_until_some_pass();
        let length = cluster.random.usize(50..150);
        cluster.run(length, Some(Cause::Outage));
        for _ in 0..TICKS {
            cluster.run(1, None);
            let mut nodes = cluster.states();
            assert!(
                nodes.all(|node| node.go_back().is_none()),
                "seed {seed}: a late experiment"
            );
        }
        let nodes = cluster.pools.iter().flat_map(|pool| &pool.nodes);
        assert_eq!(
            nodes.map(|node| node.times_back).sum::<usize>(),
            1,
            "seed {seed}"
        );
        cluster.assert_finished();
    }
}

#[test]
fn a_node_that_passes_ends_the_suspicion_of_a_loss() {
    for seed in 0..super::share_of(40) {
        let mut cluster = Cluster::new(seed, &["worker"]);
        for _ in 0..2 {
            cluster.run_until_loss();
            assert_eq!(
                cluster.pools[0].status.rollout.lost_nodes.len(),
                1,
                "seed {seed}"
            );
            let before = cluster.pools[0].count_on_target();
            for _ in 0..TICKS {
                if cluster.pools[0].count_on_target() == before {
                    cluster.run(1, None);
                }
            }
        }
        cluster.run(TICKS, None);
        cluster.assert_finished();
    }
}

#[test]
fn two_losses_in_a_row_halt_the_pool_until_a_retry() {
    for seed in 0..super::share_of(40) {
        let mut cluster = Cluster::new(seed, &["worker"]);
        cluster.pools[0].object.spec.rollout.max_failures = 5;
        cluster.run_until_loss();
        assert!(!cluster.pools[0].is_halted(), "seed {seed}");
        cluster.run_until_loss();
        cluster.run(20, None);
        let pool = &mut cluster.pools[0];
        assert!(
            pool.is_halted() && pool.count_on_target() == 0,
            "seed {seed}"
        );

        pool.object.status = Some(pool.status.clone());
        let retry = commands::retry(&pool.object, None, None, cluster.now).unwrap();
        let token = retry.patch["metadata"]["annotations"][commands::RETRY]
            .as_str()
            .unwrap();
        pool.object
            .annotations_mut()
            .insert(commands::RETRY.into(), token.into());
        cluster.run(TICKS, None);
        cluster.assert_finished();
    }
}

#[test]
fn a_node_that_waits_for_an_outage_to_end_is_in_service_and_not_silent() {
    let mut cluster = Cluster::new(0, &["worker"]);
    let is_rebooting = |node: &NodeState| node.view.phase == Some(Phase::Rebooting);
    for _ in 0..TICKS {
        if !cluster.states().any(is_rebooting) {
            cluster.run(1, None);
        }
    }
    let node = &mut cluster.pools[0].nodes[0];
    let write = [
        Transition::Work(Phase::Waiting),
        node.request(Drain::Uncordon),
    ];
    node.machine.write(&write);
    node.machine.silent = true;
    assert!(node.machine.state.view.excluded_from_remediation);
    cluster.run(20, None);
    cluster.now += 24.hours();
    cluster.decide();
    let pool = &mut cluster.pools[0];
    let node = &pool.nodes[0].machine.state;
    assert!(!is_silent(&pool.object, &pool.status, node, cluster.now) && !pool.is_halted());
    assert!(
        !node.unschedulable && !node.view.excluded_from_remediation,
        "{node:?}"
    );

    pool.nodes[0].machine.write(&[Transition::Pause(true)]);
    cluster.decide();
    let node = &cluster.pools[0].nodes[0].machine.state;
    assert_eq!(node.desired(), node.view.current.as_deref());
}

/// One pool in which every node runs the new config.
fn finished(budget: usize) -> Cluster {
    let mut cluster = Cluster::new(0, &["worker"]);
    cluster.pools[0].set_budget(budget);
    cluster.run(TICKS, None);
    cluster.assert_finished();
    cluster
}

impl Pool {
    fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
        self.object.spec.max_unavailable = serde_json::from_value(json!(budget)).unwrap();
    }

    fn report(&mut self, node: usize, report: Unhealthy) {
        let report = Transition::Unhealthy(Some(report));
        self.nodes[node].machine.write(&[report]);
    }
}

impl Cluster {
    /// The nodes that the next decision lets go back.
    fn allowed_back(&self) -> Vec<String> {
        let edits = self.decisions().remove(0).1.into_iter();
        let allows = |edit: &Edit| {
            let mut steps = edit.transitions.iter();
            steps.any(|step| matches!(step, Transition::GoBack(Some(_))))
        };
        edits
            .filter(|(_, edit)| allows(edit))
            .map(|(name, _)| name)
            .collect()
    }

    /// How many nodes the next decision gives the target.
    fn starts(&self) -> usize {
        let edits = self.decisions().remove(0).1;
        edits
            .iter()
            .filter(|(_, edit)| edit.assignment().is_some())
            .count()
    }
}

#[test]
fn a_node_that_joins_with_the_target_does_not_stand_in_for_the_first() {
    let mut cluster = Cluster::new(0, &["worker"]);
    cluster.pools[0].set_budget(4);
    let assignment = Assignment::to(config("worker", 1));
    let end = Transition::End {
        current: Some(assignment.config.clone()),
        assignment: assignment.clone(),
        outcome: Outcome::Done,
    };
    cluster.decide();
    cluster.pools[0].nodes[5]
        .machine
        .write(&[Transition::Assign(Some(assignment)), end]);
    cluster.now += 1.minute();
    assert_eq!(cluster.starts(), 1);
}

#[test]
fn two_nodes_under_pressure_do_not_wait_for_each_other() {
    let mut cluster = finished(1);
    let pool = &mut cluster.pools[0];
    for node in [2, 3] {
        pool.nodes[node].machine.state.condition = Some(NodeProblem::DiskPressure);
        pool.report(
            node,
            Unhealthy::Suspect("condition DiskPressure: full".into()),
        );
    }
    assert_eq!(cluster.allowed_back(), ["worker-02"]);
}

#[test]
fn an_excuse_covers_only_the_same_fault_on_other_nodes() {
    for (excused, suspected, is_covered) in [
        ("check disk: gone", "check disk: failed", true),
        ("check disk: gone", "check app: failed", false),
        ("pod a/one: unready", "pod a/two: unready", true),
        ("kubelet: dead", "kubelet: dead", false),
    ] {
        let mut cluster = finished(1);
        cluster.pools[0].report(0, Unhealthy::Excused(excused.into()));
        cluster.pools[0].report(1, Unhealthy::Suspect(suspected.into()));
        assert_eq!(
            cluster.allowed_back().is_empty(),
            is_covered,
            "{excused} {suspected}"
        );
    }
}

#[test]
fn the_report_of_a_node_that_stays_down_holds_nothing_for_ever() {
    let mut cluster = Cluster::new(0, &["worker"]);
    cluster.pools[0].set_budget(3);
    while cluster.pools[0].nodes[0].machine.state.view.current != Some(config("worker", 1)) {
        cluster.run(1, None);
    }
    let (now, pool) = (cluster.now, &mut cluster.pools[0]);
    pool.report(0, Unhealthy::Failing("kubelet: it is stopping".into()));
    let state = &mut pool.nodes[0].machine.state;
    (state.condition, state.not_ready_since) = (Some(NodeProblem::NotReady), Some(now));
    assert_eq!(cluster.starts(), 0);
    cluster.now += 1.hour();
    assert_eq!(cluster.starts(), 1);
}

#[test]
fn nodes_that_are_lost_together_count_as_one() {
    let mut cluster = Cluster::new(0, &["worker"]);
    cluster.pools[0].set_budget(4);
    let rebooting = |pool: &Pool| {
        let nodes = pool.states();
        nodes
            .filter(|node| node.view.phase == Some(Phase::Rebooting))
            .count()
    };
    for _ in 0..TICKS {
        if rebooting(&cluster.pools[0]) < 2 {
            cluster.run(1, None);
        }
    }
    for _ in 0..2 {
        assert!(cluster.pools[0].lose_node(true));
        cluster.decide();
    }
    cluster.run(TICKS, None);
    cluster.assert_finished();
}

#[test]
fn one_outage_that_shows_as_two_checks_takes_one_node_back() {
    let mut cluster = finished(4);
    cluster.pools[0].report(0, Unhealthy::Suspect("API server: refused".into()));
    cluster.pools[0].report(1, Unhealthy::Suspect("Node: not Ready".into()));
    assert_eq!(cluster.allowed_back(), ["worker-00"]);
}

#[test]
fn a_watch_long_after_the_rollout_does_not_take_its_completion_back() {
    for (hours, outcome, version) in [
        (0, RolloutOutcome::Failed, 0),
        (3, RolloutOutcome::Completed, 1),
    ] {
        let mut cluster = finished(2);
        cluster.now += hours.hours();
        cluster.run(TICKS, Some(Cause::Config));
        let status = &cluster.pools[0].status;
        assert_eq!(status.history[0].outcome, outcome);
        assert_eq!(status.configuration.name, config("worker", version));
    }
}
