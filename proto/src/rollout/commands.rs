//! The commands that control a pool. Each is a JSON merge patch for it.
//!
//! All but `pause` are annotations that no manifest in Git
//! names, so a GitOps controller leaves them alone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    api::{HistoryEntry, MachineConfigPool, PoolConfiguration, SourceRef},
    hold::{self, HOLDS, Hold, UNDO},
    node::keys::Key,
    text,
};

pub const RETRY: &str = "refit/retry";
pub const REBOOT: &str = "refit/reboot";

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
        name: HOLDS,
        meaning: "A JSON list of the changes that `refit undo` has taken back. The agent removes a source's entries when the source is edited, or when `refit retry` has marked them as lifted.",
    },
    Key {
        name: UNDO,
        meaning: "`FROM/TO`: while the sources render to `FROM`, the target is `TO`. When other entries change, those in which the two differ stay as in `TO`, each until it is edited. `refit undo` uses this for changes that have no revisions.",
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
    #[error(
        "pool {0} has no change to take back, and no earlier target that reached all its nodes"
    )]
    NothingToUndo(String),
    #[error(
        "pool {pool} has no change of {name} to take back; `refit history {pool}` lists its changes"
    )]
    NoChange { pool: String, name: String },
    #[error("{name} is not held in pool {pool}; `refit status {pool}` lists what is")]
    NotHeld { pool: String, name: String },
    #[error(
        "nothing has failed in pool {pool}, which holds {held}; to bring an undone change back, name it with `refit retry {pool} --source KIND/NAME`"
    )]
    WhichHold { pool: String, held: String },
    #[error("the earlier revision of {0} is no longer kept; correct the source itself")]
    RevisionGone(String),
    #[error("pool {0} can hold at most {1} changes; correct some of the held sources first")]
    TooManyHolds(String, usize),
    #[error(
        "pool {0} has just got another target; look at it with `refit diff {0}`, and try again"
    )]
    NewTarget(String),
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

    /// The nodes that the command covers.
    pub fn describe(&self) -> String {
        if self.is_for_all() {
            "all nodes".to_owned()
        } else {
            text::some_of(&self.0, 5)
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
pub(super) fn if_unchanged(pool: &MachineConfigPool, annotations: Value) -> Value {
    json!({ "metadata": { "resourceVersion": pool.resource_version(), "annotations": annotations } })
}

pub(super) fn target(pool: &MachineConfigPool) -> Result<&str, Refusal> {
    let target = pool.target();
    target.ok_or_else(|| Refusal::NoTarget(pool.name().to_owned()))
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
    let names = all.into_iter().collect::<Vec<_>>().join(",");
    let value = format!("{}/{names}{suffix}", target(pool)?);
    Ok(if_unchanged(pool, json!({ START: value })))
}

/// Removes the annotations of commands that are over.
pub fn end(pool: &MachineConfigPool, annotations: &[&str]) -> Value {
    let removals = annotations.iter().map(|key| (*key, Value::Null));
    if_unchanged(pool, removals.collect())
}

/// What `refit retry` does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retry {
    pub patch: Value,
    /// What it no longer holds. Empty if it tries the failed target again.
    pub released: Vec<String>,
}

/// Lifts the hold of `source`. With none named, it tries the failed target again under the pool's rules, or else lifts the pin or the only hold.
pub fn retry(
    pool: &MachineConfigPool,
    source: Option<&SourceRef>,
    user: Option<&str>,
    now: Timestamp,
) -> Result<Retry, Refusal> {
    let failed = pool.failed_target();
    let failed = failed.filter(|failed| Some(&*failed.name) == pool.target());
    let again = |config: &str| format!("{config}/{}", now.as_millisecond());
    let rollout = pool.status.as_ref().map(|status| &status.rollout);
    let after_loss =
        rollout.filter(|rollout| !rollout.lost_nodes.is_empty() && !hold::is_held(pool));
    let failed = failed
        .map(|failed| &failed.name)
        .or(after_loss.map(|rollout| &rollout.target));
    if let Some(failed) = failed.filter(|_| source.is_none()) {
        let patch = if_unchanged(pool, json!({ RETRY: again(failed), START: null }));
        let released = Vec::new();
        return Ok(Retry { patch, released });
    }
    let (mut holds, mut lifted) = (hold::holds(pool), Vec::new());
    let pin = hold::pin(pool).filter(|_| source.is_none());
    let held: Vec<_> = hold::last_of_each(&holds)
        .map(|hold| hold.source.clone())
        .collect();
    // A retry that is given twice is not meant to bring back what was undone weeks ago.
    let is_repeated = annotation(pool, RETRY)
        .and_then(|retry| retry.split_once('/'))
        .is_some_and(|(config, _)| Some(config) == pool.target());
    let chosen = match (source, &*held) {
        (Some(source), _) => Some(source),
        (None, _) if pin.is_some() || held.is_empty() => None,
        (None, [only]) if !is_repeated => Some(only),
        (None, _) => {
            let (pool, held) = (pool.name().to_owned(), text::some_of(&held, 5));
            return Err(Refusal::WhichHold { pool, held });
        }
    };
    for hold in &mut holds {
        if chosen == Some(&hold.source) {
            (hold.lifted, hold.user) = (true, user.map(str::to_owned));
            lifted.push(hold.clone());
        }
    }
    // The undone target may come back, and nodes remember that it failed.
    let undone = lifted.first().map(|hold| &*hold.undone_target);
    let undone = undone.or(pin.map(|pin| pin.from)).ok_or_else(|| {
        let pool = pool.name().to_owned();
        match source.map(ToString::to_string) {
            Some(name) => Refusal::NotHeld { pool, name },
            None => Refusal::NothingFailed(pool),
        }
    })?;
    let mut annotations = json!({ RETRY: again(undone), HOLDS: hold::annotation(&holds) });
    let mut released: Vec<_> = hold::last_of_each(&lifted)
        .map(|hold| hold.source.to_string())
        .collect();
    if let Some(pin) = pin {
        annotations[UNDO] = Value::Null;
        released.push(format!("what {} changed", pin.from));
    }
    let patch = if_unchanged(pool, annotations);
    Ok(Retry { patch, released })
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

/// A past target, with the sources that the history has for it.
pub fn recorded(pool: &MachineConfigPool, name: &str) -> PoolConfiguration {
    let entry = pool.history().iter().find(|entry| entry.name == name);
    PoolConfiguration::new(name, entry.into_iter().flat_map(HistoryEntry::source_names))
}

/// What the renderer must write on a pool, if anything. `target` is `None` if the sources do not render.
/// The holds that no longer stand end in the same write, and so does the pin unless `keeps_pin`.
pub fn retarget(
    pool: &MachineConfigPool,
    target: Option<&PoolConfiguration>,
    standing: &[Hold],
    keeps_pin: bool,
) -> Option<Value> {
    let (before, mut annotations) = (hold::holds(pool), serde_json::Map::new());
    let mut holds = before.clone();
    holds.retain(|hold| !hold.lifted && standing.iter().any(|other| other.is_of_same_change(hold)));
    for hold in holds
        .iter_mut()
        .filter(|hold| hold.restored_target.is_none())
    {
        hold.restored_target = target.map(|target| target.name.clone());
    }
    if holds != before {
        annotations.insert(HOLDS.to_owned(), hold::annotation(&holds));
    }
    if !keeps_pin && hold::pin(pool).is_some() {
        annotations.insert(UNDO.to_owned(), Value::Null);
    }
    let target = target.filter(|target| !target.is_like(&pool.spec.configuration));
    if target.is_none() && annotations.is_empty() {
        return None;
    }
    let mut patch = if_unchanged(pool, annotations.into());
    if let Some(target) = target.map(PoolConfiguration::unpacked) {
        let mut fields = json!({ "name": target.name, "source": target.source });
        if Some(&*target.name) != pool.target() {
            // A merge patch leaves the keys that it does not name.
            let list = |entries: &BTreeSet<_>| json!((!entries.is_empty()).then_some(entries));
            let withdrawn = &target.withdrawn;
            let lists = json!({ "packages": list(&withdrawn.packages), "programs": list(&withdrawn.programs) });
            fields["withdrawn"] = json!((!withdrawn.is_empty()).then_some(lists));
            fields["changed"] = json!((!target.changed.is_empty()).then_some(&target.changed));
        }
        patch["spec"] = json!({ "configuration": fields });
    }
    Some(patch)
}

/// The rendered configs that must not be pruned for this pool's sake.
pub fn referenced_configs(pool: &MachineConfigPool) -> BTreeSet<String> {
    let updated = pool.status.iter().map(|s| s.configuration.name.as_str());
    let past = pool.history().iter().map(|entry| entry.name.as_str());
    let own = updated
        .chain(past)
        .chain(pool.target())
        .chain(pool.last_reached())
        .map(str::to_owned);
    let undone = hold::replaced_targets(pool).into_iter();
    let all = own.chain(undone.flat_map(|(undone, restored)| [undone, restored]));
    all.filter(|name| !name.is_empty()).collect()
}
