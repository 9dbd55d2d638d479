//! `refit undo`: which changes it takes back, and the patch that holds them.

use serde_json::{Value, json};

use super::{
    commands::{self, Refusal},
    history,
};
use crate::{
    api::{
        ChangeResult, HistoryEntry, MachineConfigPool, MachineConfigPoolHistory, Revision,
        RolloutOutcome, SourceAction, SourceChange, SourceKind, SourceRef,
    },
    hold::{self, HOLDS, Hold, UNDO},
};

/// Keeps the annotation far below the 256 KiB that an object's annotations may hold.
const MOST_HOLDS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Undo {
    pub patch: Value,
    /// What is taken back, as the object of a sentence.
    pub taken_back: String,
    /// The hold that decides what the pool gets, unless the undo is a [`hold::Pin`].
    pub hold: Option<Hold>,
}

/// Takes back the last change of `source`, or else the pool's last change.
pub fn undo(
    pool: &MachineConfigPool,
    history: Option<&MachineConfigPoolHistory>,
    source: Option<&SourceRef>,
    user: Option<&str>,
) -> Result<Undo, Refusal> {
    let mut holds = hold::holds(pool);
    let mut changes = history
        .map(|history| history.spec.changes.clone())
        .unwrap_or_default();
    history::update_results(&mut changes, pool);
    for change in &mut changes {
        change.undone |= holds.iter().any(|hold| hold.change == Some(change.id));
    }
    let new_hold = |source: &SourceRef, from, to, change| Hold {
        source: source.clone(),
        from,
        to,
        change,
        user: user.map(str::to_owned),
        undone_target: pool.spec.configuration.name.clone(),
        restored_target: None,
        lifted: false,
    };
    let chosen = choose(&changes, source);
    let taken_back = match (chosen.last(), source) {
        (Some(oldest), _) => {
            if let Some(before) = oldest
                .before
                .as_ref()
                .filter(|_| !oldest.source.is_secret())
                && !history::kept_revisions(&changes).contains(before)
            {
                return Err(Refusal::RevisionGone(oldest.source.to_string()));
            }
            holds.extend(chosen.iter().map(|change| {
                let (from, to) = (change.after.clone(), change.before.clone());
                new_hold(&change.source, from, to, Some(change.id))
            }));
            let described: Vec<_> = chosen.iter().map(ToString::to_string).collect();
            described.join(", and ")
        }
        (None, Some(source)) => {
            let revision = history.and_then(|history| unfinished_addition(pool, history, source));
            let revision = revision.filter(|_| holds.iter().all(|hold| hold.source != *source));
            let revision = revision.ok_or_else(|| Refusal::NoChange {
                pool: pool.name().to_owned(),
                name: source.to_string(),
            })?;
            holds.push(new_hold(source, Some(revision), None, None));
            format!("the addition of {source}")
        }
        (None, None) => return pin_earlier_target(pool, history),
    };
    if holds.len() > MOST_HOLDS {
        return Err(Refusal::TooManyHolds(pool.name().to_owned(), MOST_HOLDS));
    }
    Ok(Undo {
        patch: commands::if_unchanged(pool, json!({ HOLDS: hold::annotation(&holds) })),
        taken_back,
        hold: holds.pop(),
    })
}

/// The changes of one source to take back, newest first.
///
/// The choice passes over changes that had no effect. It also goes on past a revision that
/// failed and never reached the pool, since that one would only fail again.
fn choose<'a>(changes: &'a [SourceChange], source: Option<&SourceRef>) -> Vec<&'a SourceChange> {
    let standing = || {
        let all = changes.iter();
        all.filter(|change| !change.undone && change.action != SourceAction::Held)
    };
    let of_source =
        |source: &'a SourceRef| standing().filter(move |change| change.source == *source);
    let has_effect = |change: &&'a SourceChange| {
        let present = of_source(&change.source).next().map(|newest| &newest.after);
        change.result != ChangeResult::NoEffect && present != Some(&change.before)
    };
    let mut wanted =
        standing().filter(|change| source.is_none_or(|source| change.source == *source));
    let Some(last) = wanted.find(has_effect) else {
        return Vec::new();
    };
    let completed_before = changes
        .iter()
        .find(|change| change.id < last.id && change.result == ChangeResult::Completed);
    let only_failed = |change: &SourceChange| {
        matches!(
            change.result,
            ChangeResult::Failed | ChangeResult::NotRendered
        ) && !change.source.is_secret()
            && completed_before.is_none_or(|completed| completed.id < change.id)
    };
    let chain = of_source(&last.source);
    let chain = chain.take_while(|change| change.id >= last.id || only_failed(change));
    chain.collect()
}

/// The revision of a MachineConfig that the pool had when its history began, and has never completed.
fn unfinished_addition(
    pool: &MachineConfigPool,
    history: &MachineConfigPoolHistory,
    source: &SourceRef,
) -> Option<Revision> {
    let mut completed = pool
        .status
        .iter()
        .flat_map(|status| status.configuration.source_names());
    if source.kind != SourceKind::MachineConfig || completed.any(|name| name == source.name) {
        return None;
    }
    history::parse_sources(&history.spec.sources).remove(source)
}

/// Takes back changes that the history does not have, such as those from before it began.
fn pin_earlier_target(
    pool: &MachineConfigPool,
    history: Option<&MachineConfigPoolHistory>,
) -> Result<Undo, Refusal> {
    let target = commands::target(pool)?;
    let pin = hold::pin(pool);
    let began = history.and_then(|history| history.metadata.creation_timestamp.as_ref());
    let to = earlier_target(pool)
        .filter(|entry| began.is_none_or(|began| entry.started_at < *began))
        .filter(|_| pin.is_none_or(|pin| pin.to == target))
        .ok_or_else(|| Refusal::NothingToUndo(pool.name().to_owned()))?;
    let (from, to) = (pin.map_or(target, |pin| pin.from), &to.name);
    Ok(Undo {
        patch: commands::if_unchanged(pool, json!({ UNDO: format!("{from}/{to}") })),
        taken_back: format!(
            "all that has changed since {to}, which `refit diff {} {to}` shows",
            pool.name()
        ),
        hold: None,
    })
}

/// The newest other target that reached every node and has not been undone since.
fn earlier_target(pool: &MachineConfigPool) -> Option<&HistoryEntry> {
    let mut passed_over = vec![pool.target()?];
    passed_over.extend(hold::pin(pool).map(|pin| pin.from));
    pool.history().iter().find(|entry| {
        if entry.outcome == RolloutOutcome::Undone {
            passed_over.push(&entry.name);
        }
        entry.outcome == RolloutOutcome::Completed && !passed_over.contains(&entry.name.as_str())
    })
}
