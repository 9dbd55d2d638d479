//! Simulated nodes: Node objects on the real API server, each with a daemon
//! that speaks the node protocol and answers at once. Thousands fit in one
//! process, and they need only [`Lab::api`](crate::Lab::api).

mod daemon;
mod ledger;
mod object;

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

pub use self::{daemon::Behaviour, ledger::Record, object::SimNode};
use self::{
    daemon::{Daemon, Knowledge},
    ledger::Ledger,
};

/// The label by which a test's own pool selects its nodes.
pub const POOL_LABEL: &str = "example.com/pool";
/// How many requests all nodes together have under way.
pub const CONCURRENCY: usize = 32;
const WATCH_PAUSE: Duration = Duration::from_millis(200);

/// Dropping it stops the daemons, and leaves the Nodes.
pub struct Fleet {
    shared: Arc<Shared>,
    tasks: Mutex<JoinSet<()>>,
}

struct Shared {
    client: Client,
    turns: Semaphore,
    members: Mutex<BTreeMap<String, Member>>,
    ledger: Mutex<Ledger>,
}

struct Member {
    knowledge: watch::Sender<Knowledge>,
    daemon: Option<AbortHandle>,
    ready: bool,
}

/// As much of a Node as a daemon reads.
#[derive(Clone, Deserialize)]
struct Seen {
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
struct Listed {
    metadata: Metadata,
    items: Option<Vec<Seen>>,
}

impl Seen {
    fn tell(&self, knowledge: &watch::Sender<Knowledge>) {
        let version = self.metadata.resource_version.parse().unwrap_or_default();
        knowledge.send_if_modified(|known| {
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
    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Seen> {
        let _turn = self.turns.acquire().await?;
        Ok(self.client.request(request).await?)
    }

    async fn patch(&self, name: &str, patch: &Value) -> Result<Seen> {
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

    fn see(&self, seen: &Seen) {
        let Metadata {
            name,
            labels,
            annotations,
            ..
        } = &seen.metadata;
        lock(&self.ledger).note(name, labels.get(POOL_LABEL), &NodeView::read(annotations));
        if let Some(member) = lock(&self.members).get(name) {
            seen.tell(&member.knowledge);
        }
    }

    /// Lists the Nodes, and watches them until that fails.
    async fn follow(&self) -> Result<()> {
        let listed: Listed = self
            .client
            .request(requests().list_metadata(&ListParams::default())?)
            .await?;
        lock(&self.ledger).doubt();
        listed
            .items
            .iter()
            .flatten()
            .for_each(|seen| self.see(seen));
        let mut version = listed.metadata.resource_version;
        loop {
            let request = requests().watch(&WatchParams::default(), &version)?;
            let mut events = pin!(self.client.request_events::<Seen>(request).await?);
            while let Some(event) = events.next().await {
                version = match event? {
                    WatchEvent::Added(seen) | WatchEvent::Modified(seen) => {
                        self.see(&seen);
                        seen.metadata.resource_version
                    }
                    WatchEvent::Deleted(seen) => {
                        lock(&self.ledger).forget(&seen.metadata.name);
                        seen.metadata.resource_version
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
            turns: Semaphore::new(CONCURRENCY),
            members: Mutex::default(),
            ledger: Mutex::default(),
        });
        let (mut tasks, follower) = (JoinSet::new(), shared.clone());
        tasks.spawn(async move {
            // Tests stop the API server on purpose.
            while follower.follow().await.is_err() {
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
        let seen = self
            .shared
            .send(requests().create(&params, node.object().to_string().into())?)
            .await?;
        let knowledge = watch::Sender::default();
        seen.tell(&knowledge);
        let daemon = Daemon {
            name: node.name.clone(),
            shared: self.shared.clone(),
            knowledge: knowledge.clone(),
        };
        let mut members = lock(&self.shared.members);
        let daemon = (!node.silent).then(|| lock(&self.tasks).spawn(daemon.run()));
        members.insert(
            node.name,
            Member {
                knowledge,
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
    pub fn behave(&self, prefix: &str, change: impl Fn(&mut Behaviour)) {
        let members = lock(&self.shared.members);
        for (_, member) in members.iter().filter(|(name, _)| name.starts_with(prefix)) {
            member
                .knowledge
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
        let annotations: node::Patch = transition.patch(&self.view(name));
        self.patch(name, json!({"metadata": {"annotations": annotations}}))
            .await
    }

    /// The node's annotations, as its daemon last saw them.
    pub fn view(&self, name: &str) -> NodeView {
        let members = lock(&self.shared.members);
        members
            .get(name)
            .map(|member| member.knowledge.borrow().view.clone())
            .unwrap_or_default()
    }

    /// The Node, as the API server has it now.
    pub async fn object(&self, name: &str) -> Result<Node> {
        Ok(self.api().get(name).await?)
    }

    /// What has happened in a pool since [`Fleet::clear_record`].
    pub fn record(&self, pool: &str) -> Record {
        lock(&self.shared.ledger).record(pool).clone()
    }

    pub fn clear_record(&self, pool: &str) {
        let mut ledger = lock(&self.shared.ledger);
        let record = ledger.record(pool);
        *record = Record {
            out: std::mem::take(&mut record.out),
            ..Record::default()
        };
    }

    fn api(&self) -> Api<Node> {
        Api::all(self.shared.client.clone())
    }
}
