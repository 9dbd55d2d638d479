//! What `refit undo` keeps from a pool, as the pool's annotations record it.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{MachineConfigPool, Revision, SourceRef},
    secret,
};

pub const UNDO: &str = "refit/undo";
pub const HOLDS: &str = "refit/holds";

/// One change that is taken back. The holds of one source form a chain: the first starts at the
/// source's present revision, and the pool gets the revision at which the last one ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub source: SourceRef,
    /// The revision that the change made. `None` if it removed the source.
    pub from: Option<Revision>,
    /// The revision before the change. `None` if the source was new.
    pub to: Option<Revision>,
    /// The change's `id` in the pool's history.
    pub change: Option<i64>,
    /// Who gave the last command about the hold.
    pub user: Option<String>,
    /// Set by `refit retry`. The agent then removes the hold in the write that sets the next target,
    /// so other pools never see the change as neither undone nor under way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lifted: bool,
    /// The pool's target when the command was given.
    pub undone_target: String,
    /// The target that took its place. The agent adds this in the write that sets that target.
    pub restored_target: Option<String>,
}

impl Hold {
    pub fn is_of_same_change(&self, other: &Self) -> bool {
        (&self.source, &self.from, &self.to) == (&other.source, &other.from, &other.to)
    }

    /// The SourceRevisions and the copies of Secrets that the hold needs.
    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        self.from.iter().chain(&self.to)
    }

    pub fn secret_copies(&self) -> impl Iterator<Item = String> {
        let versions = self
            .revisions()
            .flat_map(|revision| revision.versions().into_values());
        versions.map(secret::copy_name)
    }

    /// What the pool has in place of the source.
    pub fn effect(&self) -> String {
        let source = &self.source;
        match (&self.from, &self.to) {
            (_, None) => format!("{source} is left out"),
            (None, _) => format!("{source} is kept as it was before its removal"),
            _ if source.is_secret() => format!("{source} keeps its earlier values"),
            _ => format!("{source} is held at an earlier revision"),
        }
    }
}

/// The pool's holds, oldest first.
pub fn holds(pool: &MachineConfigPool) -> Vec<Hold> {
    let text = pool.annotations().get(HOLDS);
    let holds = text.and_then(|text| serde_json::from_str(text).ok());
    holds.unwrap_or_default()
}

/// The value of [`HOLDS`] in a merge patch.
pub(crate) fn annotation(holds: &[Hold]) -> Value {
    let text = serde_json::to_string(holds).ok();
    text.filter(|_| !holds.is_empty()).into()
}

/// The last hold of each source, which says what the pool gets.
pub fn last_of_each(holds: &[Hold]) -> impl Iterator<Item = &Hold> {
    let is_last = |at: usize, hold: &Hold| {
        holds[at + 1..]
            .iter()
            .all(|later| later.source != hold.source)
    };
    let numbered = holds.iter().enumerate();
    numbered.filter_map(move |(at, hold)| is_last(at, hold).then_some(hold))
}

/// An undo of changes that have no revisions. It holds the entries in which two rendered configs differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pin<'a> {
    /// The undone config.
    pub from: &'a str,
    /// The config whose entries the nodes get instead.
    pub to: &'a str,
}

pub fn pin(pool: &MachineConfigPool) -> Option<Pin<'_>> {
    let (from, to) = pool.annotations().get(UNDO)?.split_once('/')?;
    let is_name = crate::api::names::is_object_name;
    (is_name(from) && is_name(to)).then_some(Pin { from, to })
}

pub fn is_held(pool: &MachineConfigPool) -> bool {
    pin(pool).is_some() || !holds(pool).is_empty()
}

/// Whether the agent has yet to give the pool its target after an undo, or after a hold was lifted.
pub fn is_pending(pool: &MachineConfigPool) -> bool {
    pin(pool).is_some_and(|pin| Some(pin.from) == pool.target())
        || holds(pool)
            .iter()
            .any(|hold| hold.lifted || hold.restored_target.is_none())
}

/// Each undone target with the one that took its place, for the undos that are in force.
pub fn replaced_targets(pool: &MachineConfigPool) -> Vec<(String, String)> {
    let pinned = pin(pool).map(|pin| (pin.from.to_owned(), pin.to.to_owned()));
    let held = holds(pool).into_iter();
    let held = held.filter_map(|hold| Some((hold.undone_target, hold.restored_target?)));
    let all = pinned.into_iter().chain(held);
    all.filter(|(undone, restored)| undone != restored)
        .collect()
}

/// The config for a new node that is not to have an untried target. That is the last completed one,
/// unless it has been undone: then it is the target, if the undo made that.
pub fn last_good<'a>(pool: &'a MachineConfigPool, completed: &'a str) -> Option<&'a str> {
    let mut replaced = replaced_targets(pool).into_iter();
    match replaced.find(|(undone, _)| undone == completed && pool.target() != Some(completed)) {
        Some((_, restored)) => pool.target().filter(|target| *target == restored),
        None => Some(completed).filter(|name| !name.is_empty()),
    }
}

/// What is held and for how long, unless nothing is.
pub fn describe(pool: &MachineConfigPool) -> Option<String> {
    let holds = holds(pool);
    let effects = last_of_each(&holds).map(Hold::effect);
    let pinned =
        pin(pool).map(|Pin { from, to }| format!("what {from} changed is held as in {to}"));
    let effects = crate::text::some_of(effects.chain(pinned), 5);
    (!effects.is_empty()).then(|| {
        format!(
            "after `refit undo`, {effects}. An edit of the source ends its hold, and so does `refit retry {}` when there is no failure to retry",
            pool.name()
        )
    })
}
