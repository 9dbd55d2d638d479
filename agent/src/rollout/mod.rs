//! Moves nodes to their pools' targets.
//!
//! One loop owns all state. It processes watch events (`observe`),
//! asks [`refit_proto::rollout`] what to do (`pass`), and runs a bounded number
//! of requests beside itself (`jobs`). The answer to a write counts at once, so
//! the budget holds however far a watch falls behind. Nothing here outlives a
//! term: the nodes' annotations and the pools' status are the only memory.

mod drain;
mod evict;
mod failure;
mod gates;
mod jobs;
mod node;
mod observe;
mod pass;
mod pods;
mod pool;
mod prometheus;
mod queue;
mod reports;
mod slim;
mod templates;
mod write;

use std::{collections::BTreeMap, future, sync::Arc};

use refit_proto::{rollout::NodeState, template::Keys};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{self, Instant},
};

use self::{
    jobs::Job, node::Tracked, pool::Pool, queue::Queue, reports::Reports, templates::Compiled,
};
use crate::context::{Context, Renders};
pub use write::release;

struct Controller {
    context: Context,
    renders: Renders,
    pools: BTreeMap<String, Pool>,
    unreadable_pools: Vec<String>,
    pools_synced: bool,
    nodes: BTreeMap<String, Box<Tracked>>,
    nodes_synced: bool,
    /// By pool, the members that were deleted since the last decision.
    deleted: BTreeMap<String, Vec<NodeState>>,
    /// By rendered config.
    templates: BTreeMap<Arc<str>, Compiled>,
    /// The annotations that are kept of each node, for templates.
    annotations: Keys,
    /// Whether more annotations are needed than when the nodes were listed.
    must_list_nodes: bool,

    /// Whether anything has changed since the last decision.
    changed: bool,
    /// Whether no request may start before the next decision.
    decide_first: bool,
    /// When to decide even if nothing changes.
    decide_at: Option<Instant>,
    /// Before this, changes to nodes do not trigger a decision.
    debounce_until: Instant,
    /// The API server has asked for no requests before this.
    back_off_until: Instant,

    /// Nodes that may need a write.
    to_write: Queue,
    /// Nodes whose drain may be due for a try.
    to_drain: Queue,
    writes: JoinSet<Job>,
    drains: JoinSet<Job>,
    pool_jobs: JoinSet<Job>,
    pool_writes: Arc<Semaphore>,
    reports: Reports,
}

/// Runs until it is dropped, which stops all its requests, or until the context's senders are gone.
pub async fn run(context: Context) {
    let mut node_events = slim::watch(&context.client);
    let mut this = Controller::new(context);
    this.observe_pools();
    loop {
        if std::mem::take(&mut this.must_list_nodes) {
            node_events = slim::watch(&this.context.client);
        }
        let wake = this.act();
        tokio::select! {
            changed = this.context.pools.changed() => match changed {
                Ok(()) => this.observe_pools(),
                Err(_) => return,
            },
            changed = this.context.renders.changed() => match changed {
                Ok(()) => this.observe_pools(),
                Err(_) => return,
            },
            changed = this.context.published.changed() => match changed {
                Ok(()) => this.changed = true,
                Err(_) => return,
            },
            Some(event) = node_events.recv() => this.observe_event(event),
            // A job that gives no result was stopped on purpose.
            Some(job) = this.writes.join_next() => job.into_iter().for_each(|job| this.finish(job)),
            Some(job) = this.drains.join_next() => job.into_iter().for_each(|job| this.finish(job)),
            Some(job) = this.pool_jobs.join_next() => job.into_iter().for_each(|job| this.finish(job)),
            Some(Ok(report)) = this.reports.writing.join_next() => this.reported(report),
            () = sleep_until(wake) => {}
        }
    }
}

async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => time::sleep_until(moment).await,
        None => future::pending().await,
    }
}

impl Controller {
    fn new(context: Context) -> Self {
        Self {
            context,
            renders: Renders::default(),
            pools: BTreeMap::new(),
            unreadable_pools: Vec::new(),
            pools_synced: false,
            nodes: BTreeMap::new(),
            nodes_synced: false,
            deleted: BTreeMap::new(),
            templates: BTreeMap::new(),
            annotations: Keys::default(),
            must_list_nodes: false,
            changed: false,
            decide_first: true,
            decide_at: None,
            debounce_until: Instant::now(),
            back_off_until: Instant::now(),
            to_write: Queue::default(),
            to_drain: Queue::default(),
            writes: JoinSet::new(),
            drains: JoinSet::new(),
            pool_jobs: JoinSet::new(),
            pool_writes: Semaphore::new(pool::CONCURRENCY).into(),
            reports: Reports::default(),
        }
    }

    /// Does what is due, and returns when more will be.
    fn act(&mut self) -> Option<Instant> {
        // With many large pools, the writes of their statuses would double the time for new targets.
        if !self.pools_synced || !self.nodes_synced || self.renders.is_retargeting {
            return None;
        }
        let now = Instant::now();
        if now < self.back_off_until {
            return Some(self.back_off_until);
        }
        if self.decide_first || self.next_decision().is_some_and(|moment| moment <= now) {
            self.decide();
        }
        if !self.renders.touch_nodes {
            return self.next_decision();
        }
        self.start_writes();
        self.start_drains();
        let writes = self
            .to_write
            .due()
            .filter(|_| self.writes.len() < write::CONCURRENCY);
        let drains = self
            .to_drain
            .due()
            .filter(|_| self.drains.len() < drain::CONCURRENCY);
        let report = self.start_report();
        [self.next_decision(), writes, drains, report]
            .into_iter()
            .flatten()
            .min()
    }

    fn next_decision(&self) -> Option<Instant> {
        let for_changes = self.changed.then_some(self.debounce_until);
        for_changes.into_iter().chain(self.decide_at).min()
    }
}
