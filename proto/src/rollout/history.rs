//! A pool's history of changes: what each pass adds to it, and what it keeps.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::time::whole_second;
use crate::{
    api::{
        ChangeResult, HistoryEntry, MachineConfigPool, MachineConfigPoolHistorySpec, Revision,
        RolloutOutcome, SourceAction, SourceChange, SourceRef,
    },
    hold::{self, Hold},
    text,
};

/// Secrets have a share of their own, so that rotations push out no other change.
const CONFIG_CHANGES: usize = 200;
const SECRET_CHANGES: usize = 50;
/// Nor does one Secret push out the others.
const CHANGES_OF_ONE_SECRET: usize = 10;
/// How many earlier revisions are kept of one source, and how large those of one pool may be together.
const REVISIONS_OF_ONE_SOURCE: usize = 5;
const REVISION_BYTES: usize = 16 << 20;
const MESSAGE_LIMIT: usize = 300;
/// A rollout starts within this time of its change being recorded, even across a change of leader.
const LONGEST_DELAY: SignedDuration = SignedDuration::from_mins(10);

pub type Revisions = BTreeMap<SourceRef, Revision>;

/// The last write to a source.
#[derive(Clone, Debug)]
pub struct Write {
    pub manager: Option<String>,
    pub time: Option<Timestamp>,
}

/// What the agent has found for one pool.
pub struct Observation<'a> {
    pub pool: &'a MachineConfigPool,
    /// The revisions that the pool uses, after its holds. Secrets are among them only if it renders.
    pub sources: Revisions,
    pub holds: &'a [Hold],
    /// The target, or why there is none.
    pub rendered: Result<&'a str, &'a str>,
    pub last_write: &'a dyn Fn(&SourceRef) -> Option<Write>,
    pub now: Timestamp,
}

pub fn parse_sources(lines: &str) -> Revisions {
    let entries = lines.lines().filter_map(|line| {
        let (source, revision) = line.split_once(' ')?;
        Some((source.parse().ok()?, Revision(revision.to_owned())))
    });
    entries.collect()
}

/// The history with what has changed since it was written. A first history has no changes.
pub fn record(
    previous: Option<&MachineConfigPoolHistorySpec>,
    mut seen: Observation<'_>,
) -> MachineConfigPoolHistorySpec {
    let mut history = previous.cloned().unwrap_or_default();
    update_results(&mut history.changes, seen.pool);
    let known = parse_sources(&history.sources);
    if seen.rendered.is_err() {
        let secrets = known.iter().filter(|(source, _)| source.is_secret());
        seen.sources
            .extend(secrets.map(|(source, revision)| (source.clone(), revision.clone())));
    }
    if previous.is_some() {
        add_changes(&mut history, &known, &seen);
    }
    if let Ok(target) = seen.rendered {
        target.clone_into(&mut history.target);
    }
    let lines = seen.sources.iter();
    let lines = lines.map(|(source, revision)| format!("{source} {}\n", revision.0));
    history.sources = lines.collect();
    shorten(&mut history.changes);
    history
}

fn add_changes(history: &mut MachineConfigPoolHistorySpec, known: &Revisions, seen: &Observation) {
    let sources: BTreeSet<_> = known.keys().chain(seen.sources.keys()).collect();
    let mut found: Vec<_> = sources
        .into_iter()
        .filter_map(|source| change_of(source, known, seen))
        .collect();
    // Changes that arrive together are in the order of their writes, as far as that is known.
    found.sort_by_cached_key(|change| {
        (seen.last_write)(&change.source).and_then(|write| write.time)
    });
    for mut change in found {
        let next = history.changes.first().map_or(0, |newest| newest.id + 1);
        change.id = next.max(seen.now.as_millisecond());
        history.changes.insert(0, change);
    }
    let mut newer_sources = BTreeSet::new();
    for change in &mut history.changes {
        change.undone |= seen.holds.iter().any(|hold| hold.change == Some(change.id));
        let is_present = newer_sources.insert(change.source.clone());
        // A change that did not render may now get its target, once another source is mended.
        if let Ok(target) = seen.rendered
            && is_present
            && change.result == ChangeResult::NotRendered
        {
            change.message.clear();
            target.clone_into(&mut change.target);
            change.result = if target == history.target {
                ChangeResult::NoEffect
            } else {
                ChangeResult::InProgress
            };
        }
    }
}

fn change_of(source: &SourceRef, known: &Revisions, seen: &Observation) -> Option<SourceChange> {
    let (before, after) = (known.get(source), seen.sources.get(source));
    if before == after {
        return None;
    }
    let (before, after) = if source.is_secret() {
        // A Secret or a key that comes into use is a change of the config that names it.
        let (before, after) = rotated_keys(before?, after?)?;
        (Some(before), Some(after))
    } else {
        (before.cloned(), after.cloned())
    };
    let mut all_holds = hold::holds(seen.pool).into_iter();
    let lifted = all_holds.find(|hold| hold.lifted && hold.source == *source);
    let is_pinned_now =
        hold::pin(seen.pool).is_some_and(|pin| Some(pin.from) == seen.pool.target());
    let manager = || (seen.last_write)(source).and_then(|write| write.manager);
    let (action, by) = match seen.holds.iter().rfind(|hold| hold.source == *source) {
        Some(hold) if hold.to == after || !source.is_secret() => {
            (SourceAction::Held, hold.user.clone())
        }
        None if lifted.is_some() => (SourceAction::Released, lifted.and_then(|hold| hold.user)),
        _ if source.is_secret() && is_pinned_now => (SourceAction::Held, None),
        _ if source.is_secret() => (SourceAction::Rotated, manager()),
        _ if after.is_none() => (SourceAction::Removed, None),
        _ if before.is_none() => (SourceAction::Added, manager()),
        _ => (SourceAction::Edited, manager()),
    };
    Some(SourceChange {
        id: 0,
        time: whole_second(seen.now),
        source: source.clone(),
        action,
        by: by.map(|name| text::truncate(&name, MESSAGE_LIMIT)),
        before,
        after,
        target: String::new(),
        result: ChangeResult::NotRendered,
        message: text::truncate(seen.rendered.err().unwrap_or_default(), MESSAGE_LIMIT),
        undone: false,
    })
}

/// Both revisions, cut down to the keys whose values differ.
fn rotated_keys(before: &Revision, after: &Revision) -> Option<(Revision, Revision)> {
    let (mut old, mut new) = (before.versions(), after.versions());
    old.retain(|key, version| new.get(key).is_some_and(|other| other != version));
    new.retain(|key, _| old.contains_key(key));
    (!old.is_empty()).then(|| (Revision::of_secret(old), Revision::of_secret(new)))
}

/// The rollout that the change began. A pool can have the same target several times.
pub fn rollout_of<'a>(
    change: &SourceChange,
    targets: &'a [HistoryEntry],
) -> Option<&'a HistoryEntry> {
    targets.iter().rfind(|entry| {
        let delay = entry.started_at.0.duration_since(change.time.0);
        change.result != ChangeResult::NoEffect
            && entry.name == change.target
            && (SignedDuration::ZERO..=LONGEST_DELAY).contains(&delay)
    })
}

/// Copies the outcomes of the targets that the pool's status still lists.
pub fn update_results(changes: &mut [SourceChange], pool: &MachineConfigPool) {
    let targets = pool.history();
    let is_open = |change: &&mut SourceChange| {
        matches!(
            change.result,
            ChangeResult::InProgress | ChangeResult::Failed
        )
    };
    for change in changes.iter_mut().filter(is_open) {
        let is_target = pool.target() == Some(&change.target);
        let present = targets
            .first()
            .filter(|entry| is_target && entry.name == change.target);
        let entry = rollout_of(change, targets).or(present);
        let is_failed = change.result == ChangeResult::Failed;
        change.result = match entry.map(|entry| entry.outcome) {
            Some(RolloutOutcome::InProgress) => ChangeResult::InProgress,
            Some(RolloutOutcome::Completed) => ChangeResult::Completed,
            Some(RolloutOutcome::Failed) => ChangeResult::Failed,
            Some(RolloutOutcome::Undone) | None if is_failed => continue,
            None if is_target => continue,
            // The agent records a change a moment before it sets the target.
            None if targets
                .first()
                .is_none_or(|target| target.started_at <= change.time) =>
            {
                continue;
            }
            _ => ChangeResult::Superseded,
        };
        change.message = text::truncate(entry.map_or("", |entry| &entry.message), MESSAGE_LIMIT);
    }
    complete_carried_changes(changes);
}

/// A change whose own target was replaced reaches the pool with a later target, unless its source has changed again by then.
fn complete_carried_changes(changes: &mut [SourceChange]) {
    let mut changed_since: Option<BTreeSet<SourceRef>> = None;
    for change in changes {
        if change.result == ChangeResult::Completed {
            changed_since.get_or_insert_default();
        }
        let is_carried = changed_since
            .as_mut()
            .is_some_and(|sources| sources.insert(change.source.clone()));
        if is_carried && change.result == ChangeResult::Superseded && change.message.is_empty() {
            change.result = ChangeResult::Completed;
        }
    }
}

fn shorten(changes: &mut Vec<SourceChange>) {
    let (mut configs, mut secrets) = (0, 0);
    let mut by_secret = BTreeMap::<SourceRef, usize>::new();
    changes.retain(|change| {
        if !change.source.is_secret() {
            configs += 1;
            return configs <= CONFIG_CHANGES;
        }
        let own = by_secret.entry(change.source.clone()).or_default();
        *own += 1;
        secrets += usize::from(*own <= CHANGES_OF_ONE_SECRET);
        *own <= CHANGES_OF_ONE_SECRET && secrets <= SECRET_CHANGES
    });
}

/// The SourceRevisions that an undo can still go back to.
pub fn kept_revisions(changes: &[SourceChange]) -> BTreeSet<&Revision> {
    let (mut kept, mut bytes) = (BTreeSet::new(), 0);
    let mut by_source = BTreeMap::<&SourceRef, usize>::new();
    for change in changes {
        let can_be_undone =
            !change.undone && change.action != SourceAction::Held && !change.source.is_secret();
        let Some(before) = change.before.as_ref().filter(|_| can_be_undone) else {
            continue;
        };
        let count = by_source.entry(&change.source).or_default();
        *count += 1;
        if *count <= REVISIONS_OF_ONE_SOURCE && bytes + before.bytes() <= REVISION_BYTES {
            bytes += before.bytes();
            kept.insert(before);
        }
    }
    kept
}

/// Whether the changes account for each of the pool's targets since the last one that was completed.
/// They do not for a pool's first target, or for one from before the history began.
pub fn is_complete(changes: &[SourceChange], pool: &MachineConfigPool) -> bool {
    let mut unfinished = pool
        .history()
        .iter()
        .take_while(|entry| entry.outcome != RolloutOutcome::Completed);
    unfinished.all(|entry| changes.iter().any(|change| change.target == entry.name))
}

/// The sources that differ from the last target that reached the whole pool, newest first.
pub fn changed_sources(changes: &[SourceChange]) -> Vec<&SourceRef> {
    let recent = changes.iter();
    let mut recent: Vec<_> = recent
        .take_while(|change| change.result != ChangeResult::Completed)
        .collect();
    let mut sources = Vec::new();
    while let Some(newest) = recent.first().copied() {
        let own = || {
            recent
                .iter()
                .filter(|change| change.source == newest.source)
        };
        let is_back = own()
            .next_back()
            .is_some_and(|oldest| oldest.before == newest.after);
        if !is_back && own().any(|change| change.result != ChangeResult::NoEffect) {
            sources.push(&newest.source);
        }
        recent.retain(|change| change.source != newest.source);
    }
    sources
}
