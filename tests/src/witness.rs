//! Sees every change to the Nodes, and to the pods in `default`, so that a test
//! can say what never happened.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher, watcher::Event},
};
use refit_proto::node::{NodeView, Progress, State, keys::SCALE_DOWN_DISABLED};
use tokio::task::JoinHandle;

use crate::{Lab, eventually, lab::is_ready};

/// What has been seen.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// The nodes that were ever updating.
    pub worked: BTreeSet<String>,
    /// The nodes that were ever cordoned.
    pub cordoned: BTreeSet<String>,
    /// The nodes that were ever cordoned with no annotation against scale-down.
    pub exposed: BTreeSet<String>,
    /// The most nodes that were updating, cordoned or not Ready at one time.
    pub most_unavailable: usize,
    /// The fewest pods that were ready, and not terminating, at one time.
    pub fewest_pods: usize,
}

/// Watches until it is dropped.
pub struct Witness {
    observer: Arc<Mutex<Observer>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Observer {
    seen: Seen,
    nodes: BTreeMap<String, NodeSummary>,
    pods: BTreeSet<String>,
    /// How many of the two watches have listed their objects.
    listed: usize,
}

/// The parts of a Node whose changes count.
struct NodeSummary {
    view: NodeView,
    cordoned: bool,
    ready: bool,
    boot: String,
    capacity: String,
}

enum Change {
    Node(Box<Event<Node>>),
    Pod(Box<Event<Pod>>),
}

impl Witness {
    pub async fn start(lab: &Lab) -> Result<Self> {
        Self::telling(lab, |_, _| {}).await
    }

    /// Also calls `report` with a node's name and a few words, for each thing that happens to it.
    pub async fn telling(lab: &Lab, report: impl Fn(&str, &str) + Send + 'static) -> Result<Self> {
        let nodes = watcher(Api::all(lab.client()), Default::default());
        let pods = watcher(Api::default_namespaced(lab.client()), Default::default());
        let nodes = nodes
            .default_backoff()
            .map(|e| e.map(Box::new).map(Change::Node));
        let pods = pods
            .default_backoff()
            .map(|e| e.map(Box::new).map(Change::Pod));
        let mut changes = stream::select(nodes, pods).boxed();

        let observer = Arc::new(Mutex::new(Observer::default()));
        let shared = observer.clone();
        let task = tokio::spawn(async move {
            // After an error the watcher starts again by itself.
            while let Some(change) = changes.next().await {
                match change {
                    Ok(Change::Node(event)) => lock(&shared).node(*event, &report),
                    Ok(Change::Pod(event)) => lock(&shared).pod(*event),
                    Err(_) => {}
                }
            }
        });
        eventually("the first lists", async || {
            anyhow::ensure!(lock(&observer).listed >= 2);
            Ok(())
        })
        .await?;
        let witness = Self { observer, task };
        witness.take();
        Ok(witness)
    }

    /// What it has seen since the last call.
    pub fn take(&self) -> Seen {
        let mut observer = lock(&self.observer);
        let fresh = Seen {
            fewest_pods: observer.pods.len(),
            ..Seen::default()
        };
        std::mem::replace(&mut observer.seen, fresh)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn lock(observer: &Mutex<Observer>) -> MutexGuard<'_, Observer> {
    observer.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Observer {
    fn node(&mut self, event: Event<Node>, report: &impl Fn(&str, &str)) {
        let node = match event {
            Event::Apply(node) | Event::InitApply(node) => node,
            Event::InitDone => return self.listed += 1,
            Event::Delete(_) | Event::Init => return,
        };
        let name = node.name_any();
        let now = NodeSummary::of(&node);
        if let Some(before) = self.nodes.get(&name) {
            for change in now.changes_since(before) {
                report(&name, &change);
            }
        }
        if now.view.progress() == Progress::Busy {
            self.seen.worked.insert(name.clone());
        }
        if now.cordoned {
            self.seen.cordoned.insert(name.clone());
            if !node.annotations().contains_key(SCALE_DOWN_DISABLED) {
                self.seen.exposed.insert(name.clone());
            }
        }
        self.nodes.insert(name, now);
        let out = self
            .nodes
            .values()
            .filter(|node| node.is_unavailable())
            .count();
        self.seen.most_unavailable = self.seen.most_unavailable.max(out);
    }

    fn pod(&mut self, event: Event<Pod>) {
        match event {
            Event::Apply(pod) | Event::InitApply(pod) if is_serving(&pod) => {
                self.pods.insert(pod.name_any());
            }
            Event::Apply(pod) | Event::InitApply(pod) | Event::Delete(pod) => {
                self.pods.remove(&pod.name_any());
            }
            Event::InitDone => self.listed += 1,
            Event::Init => {}
        }
        self.seen.fewest_pods = self.seen.fewest_pods.min(self.pods.len());
    }
}

/// Whether a pod is ready, and not terminating.
pub fn is_serving(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    let mut conditions = conditions.flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

impl NodeSummary {
    fn of(node: &Node) -> Self {
        let status = node.status.clone().unwrap_or_default();
        let capacity = status.capacity.unwrap_or_default().remove("pods");
        Self {
            view: NodeView::read(node.annotations()),
            cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true),
            ready: is_ready(node),
            boot: status.node_info.unwrap_or_default().boot_id,
            capacity: capacity.unwrap_or_default().0,
        }
    }

    fn is_unavailable(&self) -> bool {
        self.cordoned || !self.ready || self.view.progress() == Progress::Busy
    }

    fn changes_since(&self, before: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        if self.cordoned != before.cordoned {
            let word = if self.cordoned {
                "cordoned"
            } else {
                "uncordoned"
            };
            changes.push(word.to_owned());
        }
        if self.boot != before.boot {
            changes.push("has rebooted".to_owned());
        }
        if self.capacity != before.capacity {
            changes.push(format!("has a capacity of {} pods", self.capacity));
        }
        if self.view.phase != before.view.phase {
            changes.extend(self.view.phase.map(|phase| phase.to_string()));
        }
        if self.view.state != before.view.state && self.view.state != Some(State::Working) {
            changes.extend(self.view.state.map(|state| state.to_string()));
        }
        changes
    }
}
