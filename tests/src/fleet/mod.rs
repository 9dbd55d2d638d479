//! Simulated nodes: Node objects on the real API server, each with a daemon
//! that speaks the node protocol and answers at once. Thousands fit in one
//! process, and they need only [`Lab::api`](crate::Lab::api).

mod daemon;
mod object;
mod recorder;

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams, PostParams, WatchParams},
    core::{Request, WatchEvent},
};
use refit_proto::node::{self, NodeView, Transition};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    task::{AbortHandle, JoinSet},
    time::{self, MissedTickBehavior},
};

pub use self::{daemon::Behaviour, object::SimNode, recorder::Record};
use self::{
    daemon::{DaemonTask, Inputs},
    recorder::Recorder,
};

/// The label by which a test's own pool selects its nodes.
pub const POOL_LABEL: &str = "example.com/pool";
/// How many requests all nodes together have in flight.
pub const CONCURRENCY: usize = 32;
const WATCH_PAUSE: Duration = Duration::from_millis(200);

/// Dropping it stops the daemons, and leaves the Nodes.
pub struct Fleet {
    shared: Arc<Shared>,
    tasks: Mutex<JoinSet<()>>,
}

struct Shared {
    client: Client,
    permits: Semaphore,
    members: Mutex<BTreeMap<String, Member>>,
    recorder: Mutex<Recorder>,
}

struct Member {
    inputs: watch::Sender<Inputs>,
    daemon: Option<AbortHandle>,
    ready: bool,
}

/// The part of a Node that a daemon reads.
#[derive(Clone, Deserialize)]
struct PartialNode {
    metadata: Metadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct PartialNodeList {
    metadata: Metadata,
    items: Option<Vec<PartialNode>>,
}

impl PartialNode {
    fn send_to(&self, inputs: &watch::Sender<Inputs>) {
        let version = self.metadata.resource_version.parse().unwrap_or_default();
        inputs.send_if_modified(|known| {
            let newer = version > known.version;
            if newer {
                (known.version, known.view) = (version, NodeView::read(&self.metadata.annotations));
            }
            newer
        });
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn requests() -> Request {
    Request::new("/api/v1/nodes")
}

impl Shared {
    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<PartialNode> {
        let _permit = self.permits.acquire().await?;
        Ok(self.client.request(request).await?)
    }

    async fn patch(&self, name: &str, patch: &Value) -> Result<PartialNode> {
        self.send(requests().patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch))?)
            .await
    }

    async fn heartbeat(&self, name: &str) -> Result<()> {
        let ready = lock(&self.members)
            .get(name)
            .is_some_and(|member| member.ready);
        let patch = Patch::Merge(json!({"status": {"conditions": object::conditions(ready)}}));
        let params = PatchParams {
            field_manager: Some("kubelet".into()),
            ..PatchParams::default()
        };
        self.send(requests().patch_subresource("status", name, &params, &patch)?)
            .await
            .map(drop)
    }

    fn observe(&self, node: &PartialNode) {
        let Metadata {
            name,
            labels,
            annotations,
            ..
        } = &node.metadata;
        lock(&self.recorder).observe(name, labels.get(POOL_LABEL), &NodeView::read(annotations));
        if let Some(member) = lock(&self.members).get(name) {
            node.send_to(&member.inputs);
        }
    }

    /// Lists the Nodes, and watches them until that fails.
    async fn watch_nodes(&self) -> Result<()> {
        let listed: PartialNodeList = self
            .client
            .request(requests().list_metadata(&ListParams::default())?)
            .await?;
        lock(&self.recorder).reset_unavailable();
        listed
            .items
            .iter()
            .flatten()
            .for_each(|node| self.observe(node));
        let mut version = listed.metadata.resource_version;
        loop {
            let request = requests().watch(&WatchParams::default(), &version)?;
            let mut events = pin!(self.client.request_events::<PartialNode>(request).await?);
            while let Some(event) = events.next().await {
                version = match event? {
                    WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                        self.observe(&node);
                        node.metadata.resource_version
                    }
                    WatchEvent::Deleted(node) => {
                        lock(&self.recorder).forget(&node.metadata.name);
                        node.metadata.resource_version
                    }
                    WatchEvent::Bookmark(mark) => mark.metadata.resource_version,
                    WatchEvent::Error(status) => anyhow::bail!(status.message),
                };
            }
        }
    }
}

impl Fleet {
    /// A fleet with no nodes yet, which acts as the cluster's administrator.
    pub fn new(client: Client) -> Self {
        let shared = Arc::new(Shared {
            client,
            permits: Semaphore::new(CONCURRENCY),
            members: Mutex::default(),
            recorder: Mutex::default(),
        });
        let (mut tasks, watcher) = (JoinSet::new(), shared.clone());
        tasks.spawn(async move {
            // Tests stop the API server on purpose.
            while watcher.watch_nodes().await.is_err() {
                time::sleep(WATCH_PAUSE).await;
            }
        });
        Self {
            shared,
            tasks: tasks.into(),
        }
    }

    /// Registers the nodes, and starts their daemons.
    pub async fn add(&self, nodes: impl IntoIterator<Item = SimNode>) -> Result<()> {
        let each = stream::iter(nodes).map(|node| self.add_one(node));
        each.buffer_unordered(CONCURRENCY).try_collect().await
    }

    async fn add_one(&self, node: SimNode) -> Result<()> {
        let params = PostParams {
            field_manager: Some("kubelet".into()),
            ..PostParams::default()
        };
        let created = self
            .shared
            .send(requests().create(&params, node.object().to_string().into())?)
            .await?;
        let inputs = watch::Sender::default();
        created.send_to(&inputs);
        let daemon = DaemonTask {
            name: node.name.clone(),
            shared: self.shared.clone(),
            inputs: inputs.clone(),
        };
        let mut members = lock(&self.shared.members);
        let daemon = (!node.without_daemon).then(|| lock(&self.tasks).spawn(daemon.run()));
        members.insert(
            node.name,
            Member {
                inputs,
                daemon,
                ready: true,
            },
        );
        Ok(())
    }

    /// Stops a node's daemon, and deletes its Node.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let member = lock(&self.shared.members)
            .remove(name)
            .context("no such node")?;
        member.daemon.iter().for_each(AbortHandle::abort);
        self.api().delete(name, &Default::default()).await?;
        Ok(())
    }

    /// Has every node report its status once in each `period`, evenly spread.
    pub fn start_heartbeats(&self, period: Duration) {
        let (shared, names) = (self.shared.clone(), self.names());
        let mut ticks = time::interval(period / names.len().max(1) as u32);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
        lock(&self.tasks).spawn(async move {
            let mut beats = JoinSet::new();
            for name in names.into_iter().cycle() {
                ticks.tick().await;
                while beats.try_join_next().is_some() {}
                let shared = shared.clone();
                // As with a kubelet, the next one makes up for one that fails.
                beats.spawn(async move { shared.heartbeat(&name).await.ok() });
            }
        });
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.shared.members).keys().cloned().collect()
    }

    /// Changes how the daemons whose nodes' names start with `prefix` behave.
    pub fn set_behaviour(&self, prefix: &str, change: impl Fn(&mut Behaviour)) {
        let members = lock(&self.shared.members);
        for (_, member) in members.iter().filter(|(name, _)| name.starts_with(prefix)) {
            member
                .inputs
                .send_modify(|known| change(&mut known.behaviour));
        }
    }

    /// Sets the node's `Ready` condition.
    pub async fn set_ready(&self, name: &str, ready: bool) -> Result<()> {
        lock(&self.shared.members)
            .get_mut(name)
            .context("no such node")?
            .ready = ready;
        self.shared.heartbeat(name).await
    }

    /// Merges JSON into a Node.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<()> {
        self.shared.patch(name, &patch).await.map(drop)
    }

    /// Makes one of the protocol's writes, such as [`Transition::Drift`].
    pub async fn write(&self, name: &str, transition: Transition) -> Result<()> {
        let annotations: node::Patch = transition.patch();
        self.patch(name, json!({"metadata": {"annotations": annotations}}))
            .await
    }

    /// The node's annotations, as its daemon last saw them.
    pub fn view(&self, name: &str) -> NodeView {
        let members = lock(&self.shared.members);
        members
            .get(name)
            .map(|member| member.inputs.borrow().view.clone())
            .unwrap_or_default()
    }

    /// The Node, as the API server has it now.
    pub async fn object(&self, name: &str) -> Result<Node> {
        Ok(self.api().get(name).await?)
    }

    /// What has happened in a pool since [`Fleet::clear_record`].
    pub fn record(&self, pool: &str) -> Record {
        lock(&self.shared.recorder).record(pool).clone()
    }

    pub fn clear_record(&self, pool: &str) {
        let mut recorder = lock(&self.shared.recorder);
        let record = recorder.record(pool);
        *record = Record {
            unavailable: std::mem::take(&mut record.unavailable),
            ..Record::default()
        };
    }

    fn api(&self) -> Api<Node> {
        Api::all(self.shared.client.clone())
    }
}
