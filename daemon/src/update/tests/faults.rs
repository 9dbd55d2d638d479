//! A fault at every operation of an update, of its undo and of their recovery.

use std::collections::BTreeMap;

use refit_proto::{config::NodeConfig, node::Outcome, paths::STATE_DIR};

use super::{
    configs::{self, POISON},
    node::{Node, request},
};
use crate::{
    boot::command_line,
    disk::memory::{Contents, Fault, Faults},
    store::Loader,
    update::Request,
};

const FAULTS: [Fault; 4] = [Fault::Kill, Fault::PowerCut, Fault::Error, Fault::Full];

/// All that must be old together, or new together.
#[derive(Debug, PartialEq, Eq)]
struct Whole {
    current: String,
    files: BTreeMap<String, Contents>,
    arguments: Vec<String>,
    default_arguments: Vec<String>,
}

fn whole(node: &Node) -> Whole {
    node.disk.faults.planned.take();
    node.disk.make_room();
    let arguments = || {
        let words = command_line::words(&node.running.borrow().command_line);
        Vec::from_iter(words.into_iter().take_while(|word| word != "panic=10"))
    };
    let (mut before, arguments_now) = (node.running.borrow().clone(), arguments());
    // What has been reported must also have been flushed.
    node.disk.cut_power(|| false);
    node.boot();
    before
        .command_line
        .clone_from(&node.running.borrow().command_line);
    assert_eq!(
        before,
        *node.running.borrow(),
        "services run on other files"
    );
    let (journal, mut files) = (node.journal(), node.disk.snapshot(""));
    assert_eq!(journal.update, None);
    files.retain(|path, _| !path.starts_with(STATE_DIR));
    Whole {
        current: journal.current.unwrap().name,
        files,
        arguments: arguments_now,
        default_arguments: arguments(),
    }
}

struct Scenario {
    start: Node,
    request: Request,
    allowed: [Whole; 2],
}

impl Scenario {
    /// Returns the operations that there were.
    async fn run(&self, faults: &[(usize, Fault)], seed: u64) -> Faults {
        let mut node = self.start.clone();
        node.seed = seed;
        node.disk.faults.planned.replace(faults.to_vec());
        let rested = node.run(&self.request, |_| false).await;
        let operations = node.disk.faults.clone();
        let context = format!("{faults:?}, seed {seed}");
        assert!(rested && node.boots.get() <= 6, "{context}");
        let found = whole(&node);
        let like = self
            .allowed
            .iter()
            .find(|whole| whole.current == found.current)
            .unwrap();
        let paths = found.files.keys().chain(like.files.keys());
        let odd =
            Vec::from_iter(paths.filter(|path| found.files.get(*path) != like.files.get(*path)));
        assert!(
            found == *like,
            "mixed: {odd:?} {:?} {context}",
            found.default_arguments
        );
        operations
    }
}

async fn survives_every_fault(loader: Loader, config: NodeConfig, good: bool) {
    let (start, request) = (Node::new(loader).await, request("second", config));
    let clean = start.clone();
    clean.settle(&request).await;
    assert_eq!(
        clean.outcome() == Outcome::Done,
        good,
        "{:?}",
        clean.outcome()
    );
    let operations = clean.disk.faults.clone();
    let allowed = [whole(&start.clone()), whole(&clean)];
    assert_eq!(allowed[0] != allowed[1], good);
    let scenario = Scenario {
        start,
        request,
        allowed,
    };

    let (mut dice, mut runs) = (fastrand::Rng::with_seed(1), 0);
    for (at, fault) in each_fault(&operations, 0) {
        let count = scenario.run(&[(at, fault)], 0).await.count.get();
        runs += 1;
        // A second fault, somewhere in the recovery from the first.
        if count > at + 1 && dice.u8(..3) == 0 {
            let second = (dice.usize(at + 1..count), FAULTS[dice.usize(..4)]);
            scenario.run(&[(at, fault), second], dice.u64(1..)).await;
            runs += 1;
        }
    }
    // A fault at every operation of one recovery.
    let (points, cut) = (operations.count.get(), operations.count.get() * 7 / 8);
    let recovery = scenario.run(&[(cut, Fault::PowerCut)], 1).await;
    for second in each_fault(&recovery, cut + 1) {
        scenario.run(&[(cut, Fault::PowerCut), second], 1).await;
        runs += 1;
    }
    let points = points + recovery.count.get() - cut - 1;
    println!("{points} fault points, {runs} runs");
}

/// To die or to run out of space at a read is to do so at the next operation.
fn each_fault(operations: &Faults, from: usize) -> Vec<(usize, Fault)> {
    let all = (from..operations.count.get()).flat_map(|at| FAULTS.map(|fault| (at, fault)));
    let reads = operations.reads.borrow();
    all.filter(|(at, fault)| *fault == Fault::Error || !reads.contains(at))
        .collect()
}

#[tokio::test]
async fn a_restart() {
    survives_every_fault(Loader::Debian, configs::restarting("fine"), true).await;
}

#[tokio::test]
async fn a_restart_that_is_undone() {
    survives_every_fault(Loader::Debian, configs::restarting(POISON), false).await;
}

#[tokio::test]
async fn a_reboot_with_a_kernel_argument() {
    survives_every_fault(Loader::Debian, configs::rebooting("fine", "a=1"), true).await;
}

#[tokio::test]
async fn a_reboot_that_is_undone() {
    survives_every_fault(Loader::Bls, configs::rebooting(POISON, "a=1"), false).await;
}
