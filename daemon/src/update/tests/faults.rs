//! Faults in updates of every kind, in their undos and in their recovery. Each
//! run must end with all of the old config or all of the new.

use std::{cell::RefCell, collections::BTreeSet};

use refit_proto::node::Outcome;

use super::{
    configs::{self, Change},
    node::{Node, request},
    snapshot::Snapshot,
};
use crate::{
    disk::{
        Tree,
        memory::{Fault, Faults},
    },
    mailbox::Request,
    store::{
        Store, Transaction,
        operations::{Loader, Operation},
    },
};

const FAULTS: [Fault; 4] = [Fault::Kill, Fault::PowerCut, Fault::Error, Fault::Full];

struct Scenario {
    name: String,
    start: Node,
    request: Request,
    /// The node before the update, and after it with no fault.
    old: Snapshot,
    new: Snapshot,
    /// The calls that the update makes with no fault.
    calls: Faults,
}

impl Scenario {
    async fn new(start: &Node, changes: &[Change], bad: Option<Change>) -> Self {
        let name = format!("{changes:?} with bad {bad:?}");
        let (clean, request) = (
            start.clone(),
            request("second", configs::with(changes, bad)),
        );
        clean.finish(&request).await;
        let (old, new) = (Snapshot::of(start), Snapshot::of(&clean));
        match (clean.outcome(), bad) {
            (Outcome::Done, None) => assert_ne!(old, new, "{name}"),
            (Outcome::RolledBack { .. }, Some(_)) => new.assert_like(&old, &name),
            (outcome, _) => panic!("{outcome:?}: {name}"),
        }
        Self {
            name,
            start: start.clone(),
            request,
            old,
            new,
            calls: clean.disk.faults,
        }
    }

    /// Returns the calls that there were.
    async fn run(&self, faults: &[(usize, Fault)], seed: u64) -> Faults {
        let mut node = self.start.clone();
        node.seed = seed;
        node.disk.faults.planned.replace(faults.to_vec());
        let rested = node.run(&self.request, |_| false).await;
        let context = format!("{faults:?}, seed {seed}, {}", self.name);
        assert!(rested && node.boots.get() <= 6, "{context}");
        if faults.iter().all(|(_, fault)| *fault != Fault::Full) {
            let outcome = node.outcome();
            let refused = matches!(outcome, Outcome::Refused { .. });
            assert!(!refused, "{outcome:?} for a transient fault: {context}");
        }
        let mut found = Snapshot::of(&node);
        let expected = if found.current == self.old.current {
            &self.old
        } else {
            &self.new
        };
        if faults.iter().any(|(_, fault)| *fault == Fault::PowerCut) {
            found.allow_stopped_idle_app(expected);
        }
        found.assert_like(expected, &context);
        node.disk.faults
    }
}

/// To die or to run out of space at a read is to do so at the next call.
pub fn each_fault(calls: &Faults, from: usize) -> Vec<(usize, Fault)> {
    let all = (from..calls.count.get()).flat_map(|at| FAULTS.map(|fault| (at, fault)));
    let reads = calls.reads.borrow();
    all.filter(|(at, fault)| *fault == Fault::Error || !reads.contains(at))
        .collect()
}

/// `cargo xtask test --sample` sets this, so that each commit meets other faults.
fn sample_seed() -> u64 {
    std::env::var("REFIT_SEED").map_or(0, |seed| seed.parse().unwrap())
}

/// The simulations run one part in so many. `cargo xtask test --slow` runs them whole.
pub fn thinning() -> usize {
    std::env::var("REFIT_THINNING").map_or(41, |divisor| divisor.parse().unwrap())
}

/// Of each `stride` faults, one is injected.
async fn survives_faults(loader: Loader, changes: &[Change], bad: Option<Change>, stride: usize) {
    let scenario = Scenario::new(&Node::new(loader).await, changes, bad).await;
    let (mut dice, mut runs) = (fastrand::Rng::with_seed(sample_seed()), 0);
    let first = sample_seed() as usize % stride;
    for (at, fault) in each_fault(&scenario.calls, 0)
        .into_iter()
        .skip(first)
        .step_by(stride)
    {
        let count = scenario.run(&[(at, fault)], 0).await.count.get();
        runs += 1;
        // A second fault, somewhere in the recovery from the first.
        if count > at + 1 && dice.u8(..3) == 0 {
            let second = (dice.usize(at + 1..count), FAULTS[dice.usize(..4)]);
            scenario.run(&[(at, fault), second], dice.u64(1..)).await;
            runs += 1;
        }
    }
    // A fault at every call of one recovery.
    let points = scenario.calls.count.get();
    let cut = points * 7 / 8;
    let recovery = scenario.run(&[(cut, Fault::PowerCut)], 1).await;
    for second in each_fault(&recovery, cut + 1)
        .into_iter()
        .skip(first)
        .step_by(stride)
    {
        scenario.run(&[(cut, Fault::PowerCut), second], 1).await;
        runs += 1;
    }
    let points = points + recovery.count.get() - cut - 1;
    println!("{points} fault points, {runs} runs");
}

fn all_changes() -> Vec<Change> {
    [&Change::WITHOUT_REBOOT[..], &Change::WITH_REBOOT].concat()
}

/// Every change at once, with and without those that reboot, kept and undone.
/// Then kernel arguments alone, for the third boot loader, a package whose script
/// fails, and a kernel that is kept and one that panics.
async fn eight_updates(stride: usize) {
    let (without, all) = (&Change::WITHOUT_REBOOT[..], &all_changes()[..]);
    for (loader, changes, bad) in [
        (Loader::Debian, without, None),
        (Loader::Debian, without, Some(Change::KubeletSetting)),
        (Loader::Debian, all, None),
        (Loader::Bls, all, Some(Change::Sshd)),
        (Loader::SystemdBoot, &[Change::KernelArgument], None),
        (Loader::Debian, &[], Some(Change::Package)),
        (
            Loader::Debian,
            &[Change::Kernel, Change::KernelArgument],
            None,
        ),
        (Loader::Debian, &[Change::Package], Some(Change::Kernel)),
    ] {
        survives_faults(loader, changes, bad, stride).await;
    }
}

#[tokio::test]
async fn a_sample_of_all_faults() {
    eight_updates(13 * thinning()).await;
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn every_fault_at_every_call() {
    eight_updates(1).await;
}

#[tokio::test]
async fn seeded_updates_of_all_kinds_together() {
    const RUNS_EACH: u64 = 4;
    let updates = 200 / thinning() as u64;
    let nodes = [
        Node::new(Loader::Debian).await,
        Node::new(Loader::Bls).await,
        Node::new(Loader::SystemdBoot).await,
    ];
    for seed in 0..updates {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (changes, bad) = configs::generate(&mut dice);
        let scenario = Scenario::new(&nodes[dice.usize(..nodes.len())], &changes, bad).await;
        let calls = scenario.calls.count.get();
        for _ in 0..RUNS_EACH {
            let faults = [(); 2].map(|()| (dice.usize(..calls), FAULTS[dice.usize(..4)]));
            scenario.run(&faults, dice.u64(..)).await;
        }
    }
    println!("{updates} seeded updates, {} runs", updates * RUNS_EACH);
}

/// A new kind fails this test until a [`Change`] gives rise to it.
#[tokio::test]
async fn the_changes_cover_every_kind_of_operation() {
    let node = Node::new(Loader::Debian).await;
    let update = RefCell::new(None);
    let changes = [all_changes(), vec![Change::Kernel]].concat();
    let all = request("all", configs::with(&changes, None));
    let begun = |journal: &crate::store::Journal| {
        update.replace(journal.update.clone());
        journal.update.is_some()
    };
    assert!(node.run(&all, begun).await);
    let store = Store::at(Tree(&node.disk)).unwrap();
    let transaction: Transaction = store.value(&update.take().unwrap().transaction).unwrap();
    let tag = |operation| {
        let value = serde_json::to_value(operation).unwrap();
        value.as_object().unwrap().keys().next().unwrap().clone()
    };
    let covered: BTreeSet<_> = transaction.operations.iter().map(tag).collect();
    // The error for an unknown variant lists all that there are.
    let error = serde_json::from_str::<Operation>("\"\"")
        .unwrap_err()
        .to_string();
    let all = error.split('`').skip(3).step_by(2).map(str::to_owned);
    // Format 2 had this name for some `checkpoints`.
    assert_eq!(covered, all.filter(|tag| tag != "kubeletUpgrade").collect());
}
