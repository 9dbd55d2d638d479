//! Processing the events of the watches.

use std::{collections::BTreeMap, mem};

use kube::{ResourceExt, runtime::watcher::Event};
use refit_proto::{
    api::MachineConfigPool,
    node::{Progress, State},
    rollout::{Membership, NodeState, membership, stamp},
};

use super::{Controller, node::Tracked, pool::Pool, slim::SlimNode};
use crate::cache;

/// Whether a change to a pool leaves each node where it is.
fn same_placement(old: &MachineConfigPool, new: &MachineConfigPool) -> bool {
    old.spec.node_selector == new.spec.node_selector
        && old.spec.rollout.order_by == new.spec.rollout.order_by
}

/// Finds the node's pool, and unpacks the labels that decisions read.
fn assign_pool(node: &mut Tracked, pools: &BTreeMap<String, Pool>, unreadable: &[String]) {
    let pools = || pools.values().map(|pool| &*pool.object);
    let orders = |key: &str| pools().any(|pool| pool.spec.rollout.order_by.as_deref() == Some(key));
    node.state.labels = node
        .labels
        .unpack(|key| NodeState::reads_label(key) || orders(key));
    // The member of a pool that cannot be read must not fall to another, and get its config.
    let stamp = node.state.view.pool.as_ref();
    node.membership = match stamp.filter(|stamp| unreadable.contains(&stamp.name)) {
        Some(stamp) => Membership {
            pool: Some(stamp.name.clone()),
            ..Membership::default()
        },
        None => membership(pools(), &node.labels.unpack(|_| true)),
    };
}

impl Controller {
    /// Catches up with the pools, and with how their rendering stands.
    pub(super) fn observe_pools(&mut self) {
        let store = self.context.pools.borrow_and_update().clone();
        let renders = self.context.renders.borrow_and_update().clone();
        let unreadable: Vec<_> = store.unreadable.into_keys().collect();
        let mut moved = unreadable != self.unreadable_pools;
        let mut restamped = renders.touch_nodes != self.renders.touch_nodes;
        let mut known = mem::take(&mut self.pools);
        for (name, object) in store.objects {
            if object.metadata.deletion_timestamp.is_some() {
                continue;
            }
            let stamp = stamp(&object, &renders.policy);
            let pool = match known
                .remove(&name)
                .filter(|pool| pool.object.uid() == object.uid())
            {
                Some(mut pool) => {
                    moved |= !same_placement(&pool.object, &object);
                    restamped |= pool.stamp != stamp
                        || pool.object.spec.rollout.drain.load_balancer_delay
                            != object.spec.rollout.drain.load_balancer_delay;
                    pool.observe(&object);
                    pool.stamp = stamp;
                    pool
                }
                None => {
                    moved = true;
                    Pool::new(object, stamp)
                }
            };
            self.pools.insert(name, pool);
        }
        moved |= !known.is_empty();
        (self.pools_synced, self.unreadable_pools, self.renders) =
            (store.synced, unreadable, renders);
        for (name, node) in &mut self.nodes {
            if moved {
                let before = node.membership.pool.take();
                assign_pool(node, &self.pools, &self.unreadable_pools);
                if node.membership.pool != before {
                    self.reports.push(node);
                }
            }
            if moved || restamped {
                self.to_write.push(name);
            }
            if !self.renders.touch_nodes {
                node.drain = None;
            } else if moved || restamped {
                node.follow_drain();
                self.to_drain.push(name);
            }
        }
        // A pause or a new target must stop the writes that have yet to be sent.
        self.decide_first = true;
    }

    pub(super) fn observe_event(&mut self, event: Event<SlimNode>) {
        match event {
            Event::Init => {
                self.nodes_synced = false;
                self.nodes.values_mut().for_each(|node| node.listed = false);
            }
            Event::InitApply(node) | Event::Apply(node) => self.observe_node(node),
            Event::InitDone => {
                let gone = self.nodes.iter().filter(|(_, node)| !node.listed);
                let gone: Vec<_> = gone.map(|(name, _)| name.clone()).collect();
                gone.iter().for_each(|name| self.forget_node(name));
                (self.nodes_synced, self.decide_first) = (true, true);
            }
            Event::Delete(node) => {
                let (name, uid) = (node.name_any(), node.uid().unwrap_or_default());
                if self.nodes.get(&name).is_some_and(|known| known.uid == uid) {
                    self.forget_node(&name);
                }
            }
        }
    }

    /// Drops a Node that was deleted. Its pool's next decision learns how it stood.
    pub(super) fn forget_node(&mut self, name: &str) {
        self.changed = true;
        if let Some(node) = self.nodes.remove(name)
            && let Some(pool) = node.membership.pool
        {
            self.deleted.entry(pool).or_default().push(node.state);
        }
    }

    /// Records a copy of a Node, unless the answer to a write has brought a newer one.
    pub(super) fn observe_node(&mut self, mut seen: SlimNode) {
        let (name, uid) = (seen.name_any(), seen.uid().unwrap_or_default());
        let version = cache::version(&seen.metadata);
        let node = self.nodes.entry(name.clone()).or_default();
        node.listed = true;
        // The same version may be listed again, for more of its annotations.
        if version < node.version {
            return;
        }
        let is_new = node.uid != uid;
        if is_new {
            let replaced = mem::replace(&mut **node, Tracked::new(uid));
            if let Some(pool) = replaced.membership.pool {
                self.deleted.entry(pool).or_default().push(replaced.state);
            }
        }
        node.version = version;
        let annotations = mem::take(&mut seen.facts.annotations).into_iter();
        seen.facts.annotations = annotations
            .filter(|(key, _)| self.annotations.has(key))
            .collect();
        let has_new_values = seen.labels != node.labels || seen.facts != node.facts;
        let state = NodeState {
            expansions: node.state.expansions.clone(),
            labels: node.state.labels.clone(),
            sent: node.state.sent.clone(),
            sent_go_back: node.state.sent_go_back,
            write_error: node.state.write_error.clone(),
            ..seen.state
        };
        if state == node.state && !has_new_values {
            return;
        }
        let before = mem::replace(&mut node.state, state).view;
        if has_new_values {
            (node.facts, node.values_version) = (seen.facts, version);
            node.state.expansions.clear();
        }
        if is_new || seen.labels != node.labels {
            node.labels = seen.labels;
            assign_pool(node, &self.pools, &self.unreadable_pools);
        }
        self.reports.note(node, Some(&before).filter(|_| !is_new));
        node.decided = None;
        if self.renders.touch_nodes {
            node.follow_drain();
        }
        if node.drain.is_some() {
            self.to_drain.push(&name);
        }
        self.to_write.push(&name);
        self.changed = true;

        let view = &node.state.view;
        let pool = node
            .membership
            .pool
            .as_ref()
            .and_then(|pool| self.pools.get_mut(pool));
        let Some(pool) = pool else { return };
        if let Some(paths) = view
            .drift
            .as_ref()
            .filter(|_| view.drift != before.drift && self.nodes_synced)
        {
            let message = format!("{name} differs from its config: {paths}");
            self.context
                .events
                .warning(node.reference(), "ConfigDriftDetected", message);
        }
        if before.progress() != Progress::Busy || view.progress() == Progress::Busy {
            return;
        }
        if view.state == Some(State::Degraded) {
            self.context
                .metrics
                .rollbacks
                .with([pool.object.name()])
                .inc();
        }
        if let Some(start) = node.assigned_at.take() {
            pool.note_pace(start.elapsed());
        }
    }
}
