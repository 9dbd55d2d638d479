//! One decision for each pool.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    sync::LazyLock,
    time::Duration,
};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use refit_proto::{
    api::names,
    node::{Feature, Features, Progress, config_name},
    render::{Parts, changes_nothing},
    rollout::{ControlPlane, Decision, DrainReport, Exclusion, Input, NodeState, decide_all},
};
use tokio::time::Instant;

use super::{
    Controller, Job, gates,
    pool::{Next, Pool},
};
use crate::{
    cache::{Cache, pack},
    context::{Grant, Published, update},
    secrets::copies,
};

/// A decision looks at every node, so a larger cluster gets fewer decisions.
const INTERVAL: Duration = Duration::from_millis(5);
const INTERVAL_PER_NODE: Duration = Duration::from_micros(50);
/// A wait for a time of day is checked this often, in case the clock is set.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The node that this agent runs on. The Deployment sets the variable.
static OWN_NODE: LazyLock<Option<String>> = LazyLock::new(|| env::var("NODE_NAME").ok());

/// The nodes that one pool's decision is about.
#[derive(Default)]
struct PoolNodes<'a> {
    members: Vec<&'a NodeState>,
    excluded: Vec<(&'a str, &'a Exclusion)>,
    drains: BTreeMap<&'a str, &'a DrainReport>,
}

/// What a daemon needs for the config, if that is in the cache.
pub(super) fn listed_features(published: &Cache<Published>, config: &str) -> Option<Features> {
    let published = published.borrow();
    let annotations = published.objects.get(config)?.annotations();
    let listed = annotations.get(names::REQUIRED_FEATURES_ANNOTATION);
    Some(Features::read(listed.map(String::as_str)))
}

/// A config that is not in the cache counts as empty.
fn parts(published: &Cache<Published>, config: &str) -> Parts {
    let published = published.borrow();
    let object = published.objects.get(config);
    let listed = object.and_then(|object| object.annotations().get(names::PARTS_ANNOTATION));
    listed.map(|text| Parts::read(text)).unwrap_or_default()
}

impl Controller {
    pub(super) fn decide(&mut self) {
        self.pools.values_mut().for_each(|pool| pool.expire_gates());
        self.update_expansions();
        let mut by_pool = BTreeMap::<&str, PoolNodes<'_>>::new();
        for (name, node) in &self.nodes {
            for (pool, why) in &node.membership.excluded_from {
                by_pool.entry(pool).or_default().excluded.push((name, why));
            }
            let Some(pool) = &node.membership.pool else {
                continue;
            };
            let nodes = by_pool.entry(pool).or_default();
            nodes.members.push(&node.state);
            nodes.drains.extend(
                node.drain
                    .as_ref()
                    .map(|drain| (name.as_str(), &drain.report)),
            );
        }
        let states = self.nodes.values().map(|node| &node.state);
        let mut control_plane = ControlPlane::of(states.filter(|node| node.is_control_plane()));
        // Of a config that is not in the cache, anything may be true.
        let required_features = |config: &str| {
            listed_features(&self.context.published, config)
                .unwrap_or_else(|| Features::of(Feature::ALL))
        };
        let deleted = std::mem::take(&mut self.deleted);
        let node_exists = |name: &str| self.nodes.contains_key(name);
        let no_nodes = PoolNodes::default();
        let now = Timestamp::now();
        let mut inputs = Vec::new();
        for (name, pool) in &self.pools {
            let Some(render) = self.renders.pools.get(name) else {
                continue;
            };
            let nodes = by_pool.get(name.as_str()).unwrap_or(&no_nodes);
            inputs.push(Input {
                pool: &pool.object,
                previous: &pool.status,
                render,
                enabled: self.renders.touch_nodes,
                members: &nodes.members,
                excluded: &nodes.excluded,
                deleted: deleted.get(name).map_or(&[], Vec::as_slice),
                node_exists: &node_exists,
                changes_nothing: &changes_nothing,
                required_features: &required_features,
                gates: pool.gates(),
                drains: &nodes.drains,
                pace: pool.pace,
                own_node: OWN_NODE.as_deref(),
                now,
            });
        }
        let parts = |config: &str| parts(&self.context.published, config);
        let decided = decide_all(&inputs, &parts, &mut control_plane);
        let (mut edits, mut decisions) = (Vec::new(), Vec::new());
        for (input, mut decision) in inputs.iter().zip(decided) {
            edits.extend(
                decision
                    .edits
                    .drain(..)
                    .map(|(node, edit)| (node.to_owned(), edit)),
            );
            decisions.push((
                input.pool.name().to_owned(),
                Decision {
                    edits: Vec::new(),
                    ..decision
                },
            ));
        }

        self.nodes.values_mut().for_each(|node| node.decided = None);
        for (name, edit) in edits {
            if let Some(node) = self.nodes.get_mut(&name) {
                node.decided.get_or_insert_default().merge(edit);
                self.to_write.push(&name);
            }
        }
        (self.changed, self.decide_first, self.decide_at) = (false, false, None);
        self.debounce_until =
            Instant::now() + INTERVAL + INTERVAL_PER_NODE * self.nodes.len() as u32;
        for (name, decision) in decisions {
            self.carry_out(name, decision);
        }
        self.publish_in_use();
        self.publish_grants();
        self.publish_metrics();
    }

    /// Does all that a decision asks for, but for its edits.
    fn carry_out(&mut self, name: String, decision: Decision<'_>) {
        let Some(pool) = self.pools.get_mut(&name) else {
            return;
        };
        let events = &self.context.events;
        for event in decision.events {
            let object = pool.object.object_ref(&());
            if event.warning {
                events.warning(object, event.reason, event.message);
            } else {
                events.normal(object, event.reason, event.message);
            }
        }
        pool.status = decision.status;
        pack::status(&mut pool.status);
        // The next work, a reboot say, may take quite another time.
        let rollout = &pool.status.rollout;
        pool.pace
            .take_if(|_| rollout.pending_count + rollout.active_count == 0);
        let mut wakes = Vec::from_iter(decision.wake_at.map(|moment| {
            let left = Duration::try_from(moment.duration_since(Timestamp::now()));
            Instant::now() + left.unwrap_or_default().min(LONGEST_SLEEP)
        }));
        match pool.begin_reading(decision.gates) {
            Next::Now(slots) => {
                let (client, asked) = (self.context.client.clone(), pool.object.clone());
                self.pool_jobs.spawn(async move {
                    let reading = gates::read(&client, &asked.spec.rollout.gates, slots).await;
                    Job::GatesRead { asked, reading }
                });
            }
            Next::At(moment) => wakes.push(moment),
            Next::Nothing => {}
        }
        match pool.begin_write(decision.ended_commands) {
            Next::Now(write) => {
                let (client, asked) = (self.context.client.clone(), pool.object.clone());
                let permits = self.pool_writes.clone();
                self.pool_jobs.spawn(async move {
                    let _permit = permits.acquire().await;
                    let result = write.send(client).await.map(Box::new);
                    Job::PoolWritten { asked, result }
                });
            }
            Next::At(moment) => wakes.push(moment),
            Next::Nothing => {}
        }
        self.decide_at = wakes.into_iter().chain(self.decide_at).min();
    }

    fn publish_in_use(&self) {
        let mut named = BTreeSet::new();
        for node in self.nodes.values().map(|node| &node.state) {
            let configs = [
                node.desired(),
                node.view.desired(),
                node.view.current.as_deref(),
            ];
            named.extend(configs.into_iter().flatten().map(config_name));
        }
        let named = Some(named.into_iter().map(str::to_owned).collect());
        update(&self.context.in_use, named);
    }

    /// The members of a pool may read what its target and its last good config refer to.
    fn publish_grants(&self) {
        let published = self.context.published.borrow();
        let grant = |(name, pool): (&String, &Pool)| {
            let configs = [pool.object.target(), Some(&pool.status.configuration.name)];
            let configs = configs
                .into_iter()
                .filter_map(|config| published.objects.get(config?));
            let copies = configs.flat_map(|config| copies::listed_on(&config.metadata));
            let copies = Some(copies.map(Into::into).collect::<BTreeSet<_>>())
                .filter(|copies| !copies.is_empty())?;
            let members = self
                .nodes
                .iter()
                .filter(|(_, node)| node.membership.pool.as_ref() == Some(name));
            let nodes = members.map(|(node, _)| node.clone()).collect();
            Some((name.clone(), Grant { copies, nodes }))
        };
        let grants = published
            .synced
            .then(|| self.pools.iter().filter_map(grant).collect());
        update(&self.context.grants, grants);
    }

    fn publish_metrics(&self) {
        let metrics = &self.context.metrics;
        metrics.phases.clear();
        metrics.drain_errors.clear();
        metrics.pool_alerts.clear();
        let mut phases = BTreeMap::new();
        for (name, node) in &self.nodes {
            if !node.membership.excluded_from.is_empty() {
                metrics.pool_alerts.with([name]).set(1);
            }
            if node.drain.as_ref().is_some_and(|drain| drain.blocked) {
                metrics.drain_errors.with([name]).set(1);
            }
            if let Some(pool) = &node.membership.pool
                && matches!(node.state.progress(), Progress::Busy | Progress::UndoFailed)
            {
                *phases
                    .entry([pool.as_str(), node.state.phase()])
                    .or_default() += 1;
            }
        }
        for (labels, count) in phases {
            metrics.phases.with(labels).set(count);
        }
    }
}
