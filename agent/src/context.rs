//! The state that `configs`, `rollout` and `operator` share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Client, api::PartialObjectMeta};
use refit_proto::api::{MachineConfig, MachineConfigPool};
pub use refit_proto::rollout::Render;
use tokio::sync::watch;

use crate::{cache::Cache, events::Events, metrics::Metrics};

/// A MachineConfig of the agent's own. Its contents are not worth a second copy in memory.
pub type Published = PartialObjectMeta<MachineConfig>;

/// What a rollout works with, for one term as the leader.
#[derive(Clone)]
pub struct Context {
    /// Fenced by the Lease. It does not retry.
    pub client: Client,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub pools: Cache<MachineConfigPool>,
    pub published: Cache<Published>,
    pub renders: watch::Receiver<Renders>,
    /// The rendered configs that nodes name; `None` until every node is known.
    pub in_use: watch::Sender<Option<BTreeSet<String>>>,
    /// By pool, who may read which copies of Secrets; `None` until that is known.
    pub grants: watch::Sender<Option<BTreeMap<String, Grant>>>,
}

/// Who may read what, in one pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub copies: BTreeSet<String>,
    pub nodes: Vec<String>,
}

/// How rendering stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Renders {
    /// False with no ControllerConfig, and on a platform that is not enabled.
    pub touch_nodes: bool,
    /// Changes whenever the cluster's disruption policy does.
    pub policy: String,
    /// A pool that is absent has not been looked at yet.
    pub pools: BTreeMap<String, Render>,
    /// Whether the sources have changed, and some pools have yet to get their new targets.
    pub is_retargeting: bool,
}

/// What the agent keeps failing to do, if anything.
pub type SyncError = watch::Sender<Option<String>>;

/// Wakes the receivers only for a change.
pub fn update<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| std::mem::replace(current, value) != *current);
}
