//! Starting requests, and processing their answers.

use std::sync::Arc;

use kube::{Api, ResourceExt};
use refit_proto::{
    api::{DrainPolicy, MachineConfigPool, OnTimeout},
    node::Transition,
    rollout::{Edit, GateReading},
    template::Templates,
};
use tokio::{task::Id, time::Instant};

use super::{
    Controller,
    drain::{self, Step},
    evict::{self, Kubelet, Tried},
    failure::{Failure, FailureKind, has_code},
    node::Tracked,
    pool::Pool,
    templates::Expanded,
    write::{self, Written},
};
use crate::events::Events;

/// The end of something that ran beside the loop.
pub enum Job {
    NodeWritten {
        name: String,
        uid: String,
        result: kube::Result<Box<Written>>,
    },
    DrainTried {
        name: String,
        task: Id,
        result: Result<Tried, Failure>,
    },
    PoolWritten {
        asked: Arc<MachineConfigPool>,
        result: kube::Result<Box<MachineConfigPool>>,
    },
    GatesRead {
        asked: Arc<MachineConfigPool>,
        reading: GateReading,
    },
    TemplatesLoaded {
        config: Arc<str>,
        result: Option<Result<Arc<Templates>, String>>,
    },
    Expanded {
        config: Arc<str>,
        nodes: Vec<Expanded>,
    },
}

impl Controller {
    pub(super) fn start_writes(&mut self) {
        while self.writes.len() < write::CONCURRENCY
            && let Some(name) = self.to_write.pop()
        {
            let Some(node) = self.nodes.get_mut(&name) else {
                continue;
            };
            let (stamp, pool) = match node
                .membership
                .pool
                .as_ref()
                .map(|pool| self.pools.get_mut(pool))
            {
                Some(Some(pool)) => (Some(pool.stamp.clone()), Some(pool)),
                Some(None) => (node.state.view.pool.clone(), None),
                None => (None, None),
            };
            let (had_sent, had_failed) = (
                node.state.sent.is_some() || node.state.sent_go_back.is_some(),
                node.state.write_error.is_some(),
            );
            let labelling = pool.as_ref().map(|pool| pool.labelling(&node.state));
            let begun = node.begin_write(stamp.as_ref(), labelling.unwrap_or_default());
            self.changed |= had_sent || had_failed;
            let Some((edit, patch)) = begun else { continue };
            if let Some(pool) = pool.filter(|_| edit.assignment().is_some()) {
                pool.pass_gates();
            }
            let (api, uid) = (Api::all(self.context.client.clone()), node.uid.clone());
            self.writes.spawn(async move {
                let result = write::patch(&api, &name, &patch).await.map(Box::new);
                Job::NodeWritten { name, uid, result }
            });
        }
    }

    pub(super) fn start_drains(&mut self) {
        while self.drains.len() < drain::CONCURRENCY
            && let Some(name) = self.to_drain.pop()
        {
            let policy = self.drain_policy(&name);
            let is_silent = |node: &Tracked| {
                let pool = node.pool(&self.pools);
                pool.is_some_and(|pool| pool.labelling(&node.state).silent)
            };
            let all = self.nodes.values().filter(|node| !is_silent(node));
            let all = all.map(|node| &node.state);
            let kubelet = self
                .nodes
                .get(&name)
                .map(|node| Kubelet::of(&node.state, all));
            let node = self
                .nodes
                .get_mut(&name)
                .filter(|node| node.membership.pool.is_some());
            let Some((kubelet, drain)) = kubelet.zip(node.and_then(|node| node.drain.as_mut()))
            else {
                continue;
            };
            if !matches!(drain.step, Step::Due(moment) if moment <= Instant::now()) {
                continue;
            }
            if let Some(end) = drain.delayed_until(policy) {
                self.to_drain.push_at(end, &name);
                continue;
            }
            let (client, to_evict) = (self.context.client.clone(), drain.to_evict.clone());
            let force = drain.timed_out_with(OnTimeout::Force, policy);
            drain.step = Step::Trying(self.drains.spawn(async move {
                let result = evict::try_once(&client, &name, to_evict, force, kubelet).await;
                Job::DrainTried {
                    name,
                    task: tokio::task::id(),
                    result,
                }
            }));
        }
    }

    fn drain_policy(&self, node: &str) -> DrainPolicy {
        let pool = self.nodes.get(node).and_then(|node| node.pool(&self.pools));
        pool.map(|pool| pool.object.spec.rollout.drain)
            .unwrap_or_default()
    }

    pub(super) fn finish(&mut self, job: Job) {
        self.changed = true;
        match job {
            Job::NodeWritten { name, uid, result } => self.node_written(&name, &uid, result),
            Job::DrainTried { name, task, result } => self.drain_tried(&name, task, result),
            Job::PoolWritten { asked, result } => {
                let written = match result {
                    Ok(written) => Some(*written),
                    Err(error) if has_code(&error, 409) || has_code(&error, 404) => None,
                    // The election reports an absent API server, once.
                    Err(error) if refit_support::cluster::is_away(&error) => {
                        self.back_off(&error.into());
                        None
                    }
                    Err(error) => {
                        let failure = Failure::from(error);
                        tracing::warn!(
                            pool = asked.name(),
                            "cannot write to the pool: {}",
                            failure.message
                        );
                        self.back_off(&failure);
                        None
                    }
                };
                if let Some(pool) = self.same_pool(&asked) {
                    pool.end_write(written);
                }
            }
            Job::TemplatesLoaded { config, result } => self.templates_loaded(config, result),
            Job::Expanded { config, nodes } => self.expanded(&config, nodes),
            Job::GatesRead { asked, reading } => {
                if let Some(pool) = self.same_pool(&asked) {
                    pool.end_reading(&asked, reading);
                }
            }
        }
    }

    fn same_pool(&mut self, asked: &MachineConfigPool) -> Option<&mut Pool> {
        self.pools
            .get_mut(asked.name())
            .filter(|pool| pool.object.uid() == asked.uid())
    }

    /// Sends no requests for as long as the API server asks.
    fn back_off(&mut self, failure: &Failure) {
        if let FailureKind::Overloaded(retry_after) = failure.kind {
            self.back_off_until = self.back_off_until.max(Instant::now() + retry_after);
        }
    }

    fn node_written(&mut self, name: &str, uid: &str, result: kube::Result<Box<Written>>) {
        let Some(node) = self.nodes.get_mut(name).filter(|node| node.uid == uid) else {
            return;
        };
        match result.map(|written| *written).map_err(Failure::from) {
            Ok(Written::Applied(seen)) => {
                let edit = node.end_write().unwrap_or_default();
                record_write(&self.context.events, node, &edit);
                self.observe_node(seen);
            }
            Ok(Written::Outdated(seen)) => {
                node.end_write();
                self.observe_node(seen);
            }
            Ok(Written::Gone) => self.forget_node(name),
            Err(failure) => {
                tracing::warn!(node = name, "cannot write to the node: {}", failure.message);
                if let Some(moment) = node.fail_write(failure.clone()) {
                    self.to_write.push_at(moment, name);
                }
                self.back_off(&failure);
            }
        }
        self.to_write.push(name);
    }

    fn drain_tried(&mut self, name: &str, task: Id, result: Result<Tried, Failure>) {
        if let Err(failure) = &result {
            self.back_off(failure);
        }
        let policy = self.drain_policy(name);
        let Some(node) = self.nodes.get_mut(name) else {
            return;
        };
        let reference = node.reference();
        let Some(drain) = &mut node.drain else { return };
        if !matches!(&drain.step, Step::Trying(trying) if trying.id() == task) {
            return;
        }
        drain.note(result, policy, &reference, &self.context.events);
        match drain.step {
            Step::Due(moment) => self.to_drain.push_at(moment, name),
            Step::Trying(_) | Step::Done => self.to_write.push(name),
        }
    }
}

/// Records a write that was applied: one Event for each piece of work.
fn record_write(events: &Events, node: &mut Tracked, edit: &Edit) {
    let name = &node.state.name;
    if let Some(assignment) = edit.assignment() {
        let (reason, message) = if assignment.is_reboot() {
            ("RebootAssigned", format!("{name} is to reboot"))
        } else {
            (
                "ConfigAssigned",
                format!("{name} is to run {}", assignment.config),
            )
        };
        events.normal(node.reference(), reason, message);
        node.assigned_at = Some(Instant::now());
    }
    if let Some(permission) = edit.go_back() {
        let message = format!("{name} {}", permission.describe());
        events.normal(node.reference(), "GoBackAllowed", message);
    }
    for step in &edit.transitions {
        match step {
            Transition::Cordon(true) => tracing::info!(node = name, "cordoned"),
            Transition::Cordon(false) => tracing::info!(node = name, "uncordoned"),
            _ => {}
        }
    }
}
