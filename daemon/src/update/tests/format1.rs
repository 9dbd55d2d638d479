//! Taking over from a guard of format 1, at every step of its updates and undos.
//!
//! Each fixture is one update that the engine of commit 4507020 made on its
//! simulated node. After a heading, each line has what changed up to a write of
//! the journal: the first is the node before Refit, and the second is at rest.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use refit_proto::{config::NodeConfig, node::Outcome, paths::KUBELET_DROP_IN};
use serde::Deserialize;

use super::{
    configs::POISON,
    node::{Node, request},
    snapshot::Snapshot,
    system::CHECKPOINT,
};
use crate::{
    disk::{Body, Meta, Tree},
    store::{
        FORMAT,
        operations::{Job, Loader},
    },
};

#[derive(Deserialize)]
struct Heading {
    loader: Loader,
    assigned: String,
    config: NodeConfig,
}

#[derive(Deserialize)]
struct Line {
    files: BTreeMap<String, Option<(Entry, Meta)>>,
    events: Vec<Event>,
    millis: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Entry {
    File(String),
    Link(String),
    Directory,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Event {
    Boot(String),
    Stop(String),
    Restart(String),
    Sysctl(String, String),
    UpdateTrust,
}

fn replay(node: &Node, line: Line) {
    let (disk, tree) = (&node.disk, Tree(&node.disk));
    for path in line.files.keys().rev() {
        tree.discard(path).unwrap();
    }
    for (path, entry) in line.files {
        match entry {
            Some((Entry::File(text), meta)) => {
                tree.create(&path, Body::File(&mut text.as_bytes()), &meta)
            }
            Some((Entry::Link(target), meta)) => tree.create(&path, Body::Link(&target), &meta),
            Some((Entry::Directory, meta)) => tree.create(&path, Body::Directory, &meta),
            None => Ok(()),
        }
        .unwrap();
    }
    for event in line.events {
        let system = || node.system.borrow_mut();
        match event {
            Event::Boot(command_line) => {
                // The recorded node had no checkpoints that a boot could trip over.
                tree.discard(CHECKPOINT).unwrap();
                node.boot_with(command_line);
                node.start_services();
            }
            Event::Stop(unit) => {
                system().job(disk, Job::Stop, &unit).unwrap();
                // That release stopped the kubelet only to remove this.
                tree.discard(CHECKPOINT).unwrap();
            }
            Event::Restart(unit) => system().job(disk, Job::Restart, &unit).unwrap(),
            Event::Sysctl(key, value) => drop(system().sysctls.insert(key, value)),
            Event::UpdateTrust => system().update_trust(disk),
        }
    }
    disk.flush_all();
    node.clock.set(Duration::from_millis(line.millis));
}

/// Returns how many states it took over.
async fn take_over_at_every_step(path: &Path) -> usize {
    let text = fs::read_to_string(path).unwrap();
    let (heading, lines) = text.split_once('\n').unwrap();
    let heading: Heading = serde_json::from_str(heading).unwrap();
    let config = &heading.config;
    let drop_in = String::from_utf8_lossy(config.file(KUBELET_DROP_IN).unwrap_or_default());
    let is_bad = format!("{drop_in}{:?}", config.units).contains(POISON);
    let (node, order) = (
        Node::blank(heading.loader),
        request(&heading.assigned, heading.config),
    );
    let mut states = Vec::new();
    for line in lines.lines() {
        replay(&node, serde_json::from_str(line).unwrap());
        states.push(node.clone());
    }
    let (pristine, old) = (Snapshot::of(&states[0]), Snapshot::of(&states[1]));

    for (index, state) in states.iter().enumerate().skip(1) {
        for boots in [false, true] {
            let context = format!("{}, state {index}, boot: {boots}", path.display());
            let node = state.clone();
            if boots {
                node.boot();
            }
            assert!(node.run(&order, |_| false).await, "{context}");
            let found = Snapshot::of(&node);
            match (node.outcome(), &*found.current) {
                (Outcome::Done, "second") => assert!(!is_bad, "{context}"),
                (Outcome::Done | Outcome::RolledBack { .. }, "first") => {
                    found.assert_like(&old, &context)
                }
                (outcome, current) => panic!("{outcome:?} on {current}: {context}"),
            }
            node.finish(&request("empty", NodeConfig::default())).await;
            Snapshot::of(&node).assert_like(&pristine, &context);
            let journal = node.disk.peek("/var/lib/refit/journal.json").unwrap().bytes;
            let journal: serde_json::Value = serde_json::from_slice(&journal).unwrap();
            assert_eq!(journal["format"], FORMAT);
        }
    }
    states.len() - 1
}

#[tokio::test]
async fn every_state_of_format_1_ends_properly_and_gives_back_its_originals() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1-steps");
    let mut states = 0;
    for entry in fs::read_dir(directory).unwrap() {
        states += take_over_at_every_step(&entry.unwrap().path()).await;
    }
    assert_eq!(states, 90);
}
