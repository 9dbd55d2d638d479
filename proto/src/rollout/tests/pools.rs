//! One change that reaches several pools, under agents that come and go.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use jiff::{Timestamp, ToSpan};
use kube::ResourceExt;
use serde_json::json;

use super::machine::Machine;
use crate::{
    api::{
        Condition, MachineConfigPool, MachineConfigPoolStatus, PoolConfiguration, Readiness, Wait,
        WaitReason,
    },
    node::{Assignment, Features, Outcome, Progress, Transition},
    render::{Parts, changes_nothing},
    rollout::{
        ControlPlane, Edit, Input, Labelling, NodeState, Render, commands, decide_all,
        drain_to_run, reconcile_node,
    },
};

const TICKS: usize = 300;
const NAMES: [&str; 4] = ["edge", "gpu", "master", "worker"];

struct Pool {
    object: MachineConfigPool,
    /// The agent's status, which the object gets only now and then.
    status: MachineConfigPoolStatus,
    machines: Vec<Machine>,
    /// If not, it gets a change of its own.
    shares: bool,
    render: Render,
}

/// 0 is what all pools start on, 1 the shared change, and 2 another.
fn config(pool: &str, version: u32) -> String {
    format!("rendered-{pool}-{version:032x}")
}

fn parts(config: &str) -> Parts {
    Parts::read(&format!("0,{}", &config[config.len() - 1..]))
}

impl Pool {
    fn new(at: usize, random: &mut Rng) -> Self {
        let name = NAMES[at];
        let spec = json!({
            "maxUnavailable": random.u8(1..=3),
            "rollout": {
                "waves": random.choice([json!([]), json!([]), json!([2])]),
                "soak": random.choice(["0s", "20s"]),
                // Only earlier pools, so that there is no cycle.
                "after": NAMES[..at].iter().filter(|_| random.u8(..6) == 0).collect::<Vec<_>>(),
            },
        });
        let mut object = MachineConfigPool::new(name, serde_json::from_value(spec).unwrap());
        object.spec.configuration = PoolConfiguration::new(&config(name, 0), ["source"]);
        let machines = (0..random.usize(..=3)).map(|number| {
            let role = (name == "master").then_some("node-role.kubernetes.io/control-plane");
            let mut machine = Machine::new(NodeState {
                name: format!("{name}-{number}"),
                labels: role
                    .map(|role| (role.into(), String::new()))
                    .into_iter()
                    .collect(),
                ..NodeState::default()
            });
            let (assignment, current) = (Assignment::to(config(name, 0)), Some(config(name, 0)));
            let (given, outcome) = (Transition::Assign(Some(assignment.clone())), Outcome::Done);
            machine.write(&[
                given,
                Transition::End {
                    assignment,
                    outcome,
                    current,
                },
            ]);
            machine
        });
        Self {
            machines: machines.collect(),
            object,
            status: MachineConfigPoolStatus::default(),
            render: Render::Done,
            shares: name != "edge" || random.bool(),
        }
    }

    /// The nodes that have been given the target.
    fn given(&self) -> impl Iterator<Item = &NodeState> {
        let nodes = self.machines.iter().map(|machine| &machine.state);
        nodes.filter(|node| node.desired() == self.object.target())
    }

    fn done(&self) -> usize {
        self.given()
            .filter(|node| node.progress() == Progress::Idle)
            .count()
    }

    fn is_finished(&self) -> bool {
        self.done() == self.machines.len()
    }

    fn follows(&self, other: &Self) -> bool {
        let mut after = self.object.spec.rollout.after.iter();
        self.shares && other.shares && after.any(|name| name == other.object.name())
    }
}

/// Decides for all pools, and returns the writes by pool and node.
fn decide(pools: &mut [Pool], now: Timestamp) -> Vec<(usize, String, Edit)> {
    let members = pools
        .iter()
        .map(|pool| pool.machines.iter().map(|m| &m.state).collect::<Vec<_>>());
    let (members, drains): (Vec<_>, _) = (members.collect(), BTreeMap::new());
    let required_features = |_: &str| Features::default();
    let inputs = pools.iter().zip(&members).map(|(pool, members)| Input {
        pool: &pool.object,
        previous: &pool.status,
        render: &pool.render,
        enabled: true,
        members,
        excluded: &[],
        deleted: &[],
        node_exists: &|_| true,
        changes_nothing: &changes_nothing,
        required_features: &required_features,
        gates: None,
        drains: &drains,
        pace: None,
        own_node: None,
        now,
    });
    let nodes = members.iter().flatten().copied();
    let mut plane = ControlPlane::of(nodes.filter(|node| node.is_control_plane()));
    let (mut edits, mut statuses) = (Vec::new(), Vec::new());
    for (at, decision) in decide_all(&inputs.collect::<Vec<_>>(), &parts, &mut plane)
        .into_iter()
        .enumerate()
    {
        edits.extend(
            decision
                .edits
                .into_iter()
                .map(|(node, edit)| (at, node.to_owned(), edit)),
        );
        statuses.push(decision.status);
    }
    for (pool, status) in pools.iter_mut().zip(statuses) {
        pool.status = status;
    }
    edits
}

/// The rules for giving the target to a node of `pool`.
fn check(pools: &[Pool], pool: &Pool) {
    assert!(!pool.object.spec.paused, "a paused pool started");
    let waits = |pool: &Pool| {
        pools
            .iter()
            .any(|other| pool.follows(other) && !other.is_finished())
    };
    assert!(
        !waits(pool),
        "a pool started before one that it follows had finished"
    );
    let sharing = || pools.iter().filter(|other| other.shares);
    let active =
        || sharing().filter(|other| !other.object.spec.paused && !other.machines.is_empty());
    if !pool.shares || active().count() < 2 || sharing().any(|other| other.done() > 0) {
        return;
    }
    assert!(
        sharing().all(|other| other.given().next().is_none()),
        "two nodes got an untried change"
    );
    let mut workers = active().filter(|other| other.object.name() != "master");
    assert!(
        pool.object.name() != "master" || workers.all(waits),
        "the control plane went before a worker"
    );
}

fn simulate(seed: u64, reasons: &mut HashSet<(u64, WaitReason)>) {
    let random = &mut Rng::with_seed(seed);
    let mut pools: Vec<_> = (0..NAMES.len()).map(|at| Pool::new(at, random)).collect();
    let (mut now, is_bad) = (Timestamp::UNIX_EPOCH, random.bool());
    decide(&mut pools, now);
    now += 1.hour();
    for pool in &mut pools {
        pool.object.status = Some(pool.status.clone());
        let target = config(pool.object.name(), if pool.shares { 1 } else { 2 });
        pool.object.spec.configuration = PoolConfiguration::new(&target, ["source"]);
        pool.object.spec.paused = random.u8(..6) == 0;
    }
    for _ in 0..TICKS {
        for (at, node, edit) in decide(&mut pools, now) {
            if edit.assignment().map(|work| &*work.config) == pools[at].object.target() {
                check(&pools, &pools[at]);
            }
            let machine = pools[at].machines.iter_mut().find(|m| m.state.name == node);
            machine.unwrap().apply(&edit);
        }
        let new_leader = random.u8(..10) == 0;
        for pool in &mut pools {
            let waits = pool.status.rollout.waiting_for.iter();
            reasons.extend(
                waits
                    .filter_map(Wait::known_reason)
                    .map(|reason| (seed, reason)),
            );
            if new_leader {
                pool.status = pool.object.status.clone().unwrap();
            } else if random.bool() {
                pool.object.status = Some(pool.status.clone());
            }
            let outcome = if is_bad && pool.shares {
                Outcome::RolledBack {
                    reason: "it failed".into(),
                }
            } else {
                Outcome::Done
            };
            for machine in pool.machines.iter_mut().filter(|_| random.u8(..4) > 0) {
                let drained = drain_to_run(&machine.state).is_some();
                let edit = reconcile_node(&machine.state, None, drained, Labelling::default());
                if !edit.is_empty() {
                    machine.apply(&edit);
                }
                machine.step(|_| outcome.clone());
            }
        }
        now += 2.seconds();
    }
    decide(&mut pools, now);
    for pool in pools.iter().filter(|pool| !pool.is_finished()) {
        let (name, waits) = (pool.object.name(), &pool.status.rollout.waiting_for);
        let follows = pools
            .iter()
            .any(|other| pool.follows(other) && !other.is_finished());
        let may_wait = pool.object.spec.paused || follows || (is_bad && pool.shares);
        assert!(
            may_wait && !waits.is_empty(),
            "seed {seed}: {name} did not finish: {waits:?}"
        );
    }
    start_where_it_has_not_failed(seed, &mut pools, now);
    delete_the_source(seed, &mut pools, now);
}

/// The pool that failed is rendered again long before the others, or its copy of the source is deleted first.
fn delete_the_source(seed: u64, pools: &mut [Pool], now: Timestamp) {
    let has_copies = seed.is_multiple_of(2);
    for pool in pools.iter_mut() {
        if pool.status.failed_target.is_some() {
            let target = config(pool.object.name(), 0);
            pool.object.spec.configuration = PoolConfiguration::new(&target, ["source"]);
        } else if !has_copies {
            pool.render = Render::Outdated;
        }
    }
    for second in (1..if has_copies { 10 } else { 100 }).step_by(4) {
        for (at, node, edit) in decide(pools, now + second.seconds()) {
            let bad = config(pools[at].object.name(), 1);
            let given = edit.assignment().is_some_and(|work| *work.config == bad);
            assert!(!given, "seed {seed}: {node} got the change that failed");
        }
        for pool in pools
            .iter()
            .filter(|pool| pool.object.target() == Some(&config(pool.object.name(), 1)))
        {
            let mut waits = pool.status.rollout.waiting_for.iter();
            let is_brief = waits.any(|wait| wait.message.ends_with("to be rendered"));
            let stalled = Condition::holding(&pool.status.conditions, Readiness::STALLED);
            assert!(!is_brief || stalled.is_none(), "seed {seed}: {stalled:?}");
        }
    }
}

/// `refit start` goes past the wait for other pools, but not past their failure.
fn start_where_it_has_not_failed(seed: u64, pools: &mut [Pool], now: Timestamp) {
    if pools.iter().all(|pool| pool.status.failed_target.is_none()) {
        return;
    }
    for pool in pools.iter_mut().filter(|pool| pool.shares) {
        let patch = commands::start(&pool.object, &[]).unwrap();
        let value = patch["metadata"]["annotations"][commands::START]
            .as_str()
            .unwrap();
        pool.object
            .annotations_mut()
            .insert(commands::START.into(), value.into());
    }
    for (_, node, edit) in decide(pools, now) {
        assert!(
            edit.assignment().is_none(),
            "seed {seed}: {node} was started on a change that failed"
        );
    }
    pools
        .iter_mut()
        .for_each(|pool| pool.object.annotations_mut().clear());
}

#[test]
fn the_pool_that_is_rendered_first_does_not_overtake_the_workers() {
    let random = &mut Rng::with_seed(1);
    let mut pools = [1, 3].map(|at| {
        let mut pools = std::iter::repeat_with(|| Pool::new(at, random));
        let is_plain = |p: &Pool| !p.machines.is_empty() && p.object.spec.rollout.after.is_empty();
        pools.find(is_plain).unwrap()
    });
    let mut now = Timestamp::UNIX_EPOCH;
    decide(&mut pools, now);
    now += 1.hour();
    let mut given = Vec::new();
    pools[1].render = Render::Outdated;
    for tick in 0..10 {
        if let Some(pool) = pools.get_mut(tick / 5) {
            pool.render = Render::Done;
            let target = config(pool.object.name(), 1);
            pool.object.spec.configuration = PoolConfiguration::new(&target, ["source"]);
        }
        given.extend(decide(&mut pools, now).into_iter().map(|(_, node, _)| node));
        now += 2.seconds();
    }
    assert_eq!(given.first().map(String::as_str), Some("worker-0"));
}

#[test]
fn one_node_tries_a_shared_change_first() {
    let mut reasons = HashSet::new();
    (0..super::share_of(200)).for_each(|seed| simulate(seed, &mut reasons));
    for reason in [
        WaitReason::Canary,
        WaitReason::After,
        WaitReason::FailedElsewhere,
    ] {
        let count = reasons.iter().filter(|(_, held)| *held == reason).count();
        assert!(
            count as u64 >= super::share_of(20),
            "only {count} rollouts waited for {reason}"
        );
    }
}
