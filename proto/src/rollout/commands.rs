//! The commands that control a pool. Each is a JSON merge patch for it.
//!
//! All but `pause` are annotations that no manifest in Git
//! names, so a GitOps controller leaves them alone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{HistoryEntry, MachineConfigPool, PoolConfiguration, RolloutOutcome},
    node::keys::Key,
    text,
};

pub const RETRY: &str = "refit/retry";
pub const REBOOT: &str = "refit/reboot";
pub const UNDO: &str = "refit/undo";
pub const START: &str = "refit/start";
pub const ABORT: &str = "refit/abort";

/// The annotations that the commands set on a pool.
pub const ANNOTATIONS: &[Key] = &[
    Key {
        name: RETRY,
        meaning: "`CONFIG/TOKEN`: a new token tries that target again where it failed.",
    },
    Key {
        name: REBOOT,
        meaning: "`NODE=TOKEN,…`, with `*` for every node: reboots that are asked for. The agent removes it when they are over.",
    },
    Key {
        name: UNDO,
        meaning: "`FROM/TO`: while the sources render to `FROM`, the target is `TO`.",
    },
    Key {
        name: START,
        meaning: "`CONFIG/NODE,…`, with `*` for every node: these get that target past windows, soak and gates. With `/paused` at its end, past the pool's pause too. The agent removes it when they have it, when the change fails, and when the target changes.",
    },
    Key {
        name: ABORT,
        meaning: "While it is `true` and the pool is paused, updates that have not changed their node are called off. The agent removes it when the pool is resumed.",
    },
];

const EVERY_NODE: &str = "*";
/// Ends a `start` that was given in a pause. Any other is overruled by a pause, whoever sets it.
const PAST_PAUSE: &str = "/paused";

/// Why a command does not apply to a pool.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("pool {0} has no rendered config yet")]
    NoTarget(String),
    #[error("pool {0} has no failed or undone target, so there is nothing to retry")]
    NothingFailed(String),
    #[error("pool {0} has no earlier target that reached all its nodes")]
    NoEarlierTarget(String),
    #[error(
        "pool {0} has just got another target; look at it with `refit diff {0}`, and try again"
    )]
    NewTarget(String),
}

/// An undo that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin<'a> {
    /// What the sources render to.
    pub from: &'a str,
    /// What the nodes get instead.
    pub to: &'a str,
}

/// A `refit start` that is in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start<'a>(BTreeSet<&'a str>);

impl<'a> Start<'a> {
    pub fn of(pool: &'a MachineConfigPool) -> Option<Self> {
        let (config, nodes) = annotation(pool, START)?.split_once('/')?;
        let nodes = nodes
            .strip_suffix(PAST_PAUSE)
            .or((!pool.spec.paused).then_some(nodes))?;
        (Some(config) == pool.target()).then(|| Self(nodes.split(',').collect()))
    }

    pub fn is_for_all(&self) -> bool {
        self.0.contains(EVERY_NODE)
    }

    pub fn names(&self, node: &str) -> bool {
        self.0.contains(node)
    }

    pub fn covers(&self, node: &str) -> bool {
        self.is_for_all() || self.names(node)
    }

    /// Whom it is for.
    pub fn describe(&self) -> String {
        match self.is_for_all() {
            true => "all nodes".to_owned(),
            false => text::some_of(&self.0, 5),
        }
    }
}

/// The reboots that were asked for, as a token for each node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reboots<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Reboots<'a> {
    pub fn of(pool: &'a MachineConfigPool) -> Self {
        let entries = annotation(pool, REBOOT).unwrap_or_default().split(',');
        let pairs = entries.filter_map(|entry| entry.split_once('='));
        Self(pairs.filter(|(_, token)| is_token(token)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The request that applies to a node. One for the whole pool skips the
    /// nodes that joined after it, or an autoscaler could keep it from ending.
    pub fn token(&self, node: &str, created: Timestamp) -> Option<&'a str> {
        let joined_later =
            |token: &str| token.parse().is_ok_and(|at| created.as_millisecond() > at);
        let for_all = || self.0.get(EVERY_NODE).filter(|token| !joined_later(token));
        self.0.get(node).or_else(for_all).copied()
    }
}

/// Tokens are embedded in other annotations, so they must hold no separators.
fn is_token(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn annotation<'a>(pool: &'a MachineConfigPool, key: &str) -> Option<&'a str> {
    pool.annotations().get(key).map(String::as_str)
}

/// Makes a patch fail with a conflict if the pool has changed since it was read.
fn if_unchanged(pool: &MachineConfigPool, annotations: Value) -> Value {
    json!({ "metadata": { "resourceVersion": pool.resource_version(), "annotations": annotations } })
}

fn with_target(mut patch: Value, target: &PoolConfiguration) -> Value {
    let PoolConfiguration { name, source, .. } = target.unpacked();
    patch["spec"] = json!({ "configuration": { "name": name, "source": source } });
    patch
}

fn target(pool: &MachineConfigPool) -> Result<&str, Refusal> {
    let target = pool.target();
    target.ok_or_else(|| Refusal::NoTarget(pool.name().to_owned()))
}

fn history(pool: &MachineConfigPool) -> &[HistoryEntry] {
    pool.status.as_ref().map_or(&[], |status| &status.history)
}

pub fn pin(pool: &MachineConfigPool) -> Option<Pin<'_>> {
    let (from, to) = annotation(pool, UNDO)?.split_once('/')?;
    Some(Pin { from, to }).filter(|_| !from.is_empty() && !to.is_empty())
}

/// The token of the latest retry of the present target.
pub fn retry_token(pool: &MachineConfigPool) -> Option<&str> {
    let (config, token) = annotation(pool, RETRY)?.split_once('/')?;
    (Some(config) == pool.target() && is_token(token)).then_some(token)
}

pub fn is_aborted(pool: &MachineConfigPool) -> bool {
    pool.spec.paused && annotation(pool, ABORT) == Some("true")
}

/// Pauses, which ends a `start`, or resumes, which ends an `abort`.
pub fn pause(paused: bool) -> Value {
    let ended = if paused { START } else { ABORT };
    json!({ "metadata": { "annotations": { ended: null } }, "spec": { "paused": paused } })
}

/// Pauses, and calls off the updates that have not changed their node.
pub fn abort() -> Value {
    let mut patch = pause(true);
    patch["metadata"]["annotations"][ABORT] = "true".into();
    patch
}

/// Hands the present target to these members, or with none named to all of them.
pub fn start(pool: &MachineConfigPool, nodes: &[String]) -> Result<Value, Refusal> {
    let mut all = Start::of(pool).map(|start| start.0).unwrap_or_default();
    all.extend(nodes.iter().map(String::as_str));
    all.extend(nodes.is_empty().then_some(EVERY_NODE));
    let suffix = if pool.spec.paused { PAST_PAUSE } else { "" };
    let value = format!(
        "{}/{}{suffix}",
        target(pool)?,
        Vec::from_iter(all).join(",")
    );
    Ok(if_unchanged(pool, json!({ START: value })))
}

/// Removes the annotations of commands that are over.
pub fn end(pool: &MachineConfigPool, annotations: &[&str]) -> Value {
    let removals = annotations.iter().map(|key| (*key, Value::Null));
    if_unchanged(pool, removals.collect())
}

/// Tries the failed target again under the pool's rules, or else lifts an undo.
pub fn retry(pool: &MachineConfigPool, now: Timestamp) -> Result<Value, Refusal> {
    let target = target(pool)?;
    let failed = pool.status.as_ref().and_then(|s| s.failed_target.as_ref());
    let again = |config| format!("{config}/{}", now.as_millisecond());
    if failed.is_some_and(|failed| failed.name == target) {
        Ok(if_unchanged(
            pool,
            json!({ RETRY: again(target), START: null }),
        ))
    } else if let Some(pin) = pin(pool) {
        let patch = if_unchanged(pool, json!({ RETRY: again(pin.from), UNDO: null }));
        Ok(with_target(patch, &recorded(pool, pin.from)))
    } else {
        Err(Refusal::NothingFailed(pool.name().to_owned()))
    }
}

/// Reboots these members, or with none named all of them.
pub fn reboot(
    pool: &MachineConfigPool,
    nodes: &[String],
    now: Timestamp,
) -> Result<Value, Refusal> {
    target(pool)?;
    let token = now.as_millisecond().to_string();
    let mut requests = Reboots::of(pool).0;
    if nodes.is_empty() {
        requests = BTreeMap::from([(EVERY_NODE, token.as_str())]);
    }
    requests.extend(nodes.iter().map(|node| (node.as_str(), token.as_str())));
    let entries = requests.iter().map(|(node, at)| format!("{node}={at}"));
    let value = entries.collect::<Vec<_>>().join(",");
    Ok(if_unchanged(pool, json!({ REBOOT: value })))
}

/// Withdraws the reboots that have not started.
pub fn end_reboots(pool: &MachineConfigPool) -> Value {
    end(pool, &[REBOOT])
}

/// Where [`undo`] would go: the newest other target that reached every node
/// and has not been undone since.
pub fn undo_target(pool: &MachineConfigPool) -> Option<&HistoryEntry> {
    let mut passed_over = vec![pool.target()?];
    passed_over.extend(pin(pool).map(|pin| pin.from));
    history(pool).iter().find(|entry| {
        if entry.outcome == RolloutOutcome::Undone {
            passed_over.push(&entry.name);
        }
        entry.outcome == RolloutOutcome::Completed && !passed_over.contains(&entry.name.as_str())
    })
}

/// Pins the pool to its previous good target until its sources change. The
/// patch sets the target itself, so that it works while the sources do not render.
pub fn undo(pool: &MachineConfigPool) -> Result<Value, Refusal> {
    let from = pin(pool).map_or(target(pool)?, |pin| pin.from);
    let to = undo_target(pool).ok_or_else(|| Refusal::NoEarlierTarget(pool.name().to_owned()))?;
    let patch = if_unchanged(pool, json!({ UNDO: format!("{from}/{}", to.name) }));
    Ok(with_target(patch, &recorded(pool, &to.name)))
}

/// A past target, with the sources that the history has for it.
fn recorded(pool: &MachineConfigPool, name: &str) -> PoolConfiguration {
    let entry = history(pool).iter().find(|entry| entry.name == name);
    PoolConfiguration::new(name, entry.into_iter().flat_map(HistoryEntry::source_names))
}

/// The target of a pool whose sources render to `rendered`.
pub fn target_for(pool: &MachineConfigPool, rendered: &PoolConfiguration) -> PoolConfiguration {
    match pin(pool).filter(|pin| pin.from == rendered.name) {
        Some(pin) if pool.target() == Some(pin.to) => pool.spec.configuration.clone(),
        Some(pin) => recorded(pool, pin.to),
        None => rendered.clone(),
    }
}

/// What the renderer must write, if anything, on a pool whose sources render
/// to `rendered`. An undo holds while that stays the same, and then ends.
pub fn retarget(pool: &MachineConfigPool, rendered: &PoolConfiguration) -> Option<Value> {
    let target = target_for(pool, rendered);
    let expired = pin(pool).is_some_and(|pin| pin.from != rendered.name);
    let annotations = if expired {
        json!({ UNDO: null })
    } else {
        json!({})
    };
    let differs = expired || !target.is_like(&pool.spec.configuration);
    differs.then(|| with_target(if_unchanged(pool, annotations), &target))
}

/// The rendered configs that must not be pruned for this pool's sake.
pub fn referenced_configs(pool: &MachineConfigPool) -> BTreeSet<&str> {
    let updated = pool.status.iter().map(|s| s.configuration.name.as_str());
    let pinned = pin(pool).into_iter().flat_map(|pin| [pin.from, pin.to]);
    let past = history(pool).iter().map(|entry| entry.name.as_str());
    let all = updated.chain(pinned).chain(past).chain(pool.target());
    all.filter(|name| !name.is_empty()).collect()
}
