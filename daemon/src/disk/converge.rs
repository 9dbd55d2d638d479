//! Putting many paths into a recorded state. An update, its undo, the recovery
//! of either and the repair of drift are all this one function.

use std::{collections::BTreeSet, io};

use anyhow::{Context, Result};
use refit_proto::paths::is_within;

use super::{Body, Digest, Item, Kind, Stream, Tree, parent};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Stop,
    /// Restore all that can be restored, then report the first error.
    GoOn,
}

/// Makes each path what its item says, durably. `targets` is sorted by path.
///
/// Everything is written beside its place before anything is renamed into it,
/// so a full disk shows before anything has changed.
pub fn converge(
    tree: Tree,
    targets: &[(&str, &Item)],
    contents: impl Fn(&Digest) -> Result<Stream>,
    on_error: OnError,
) -> Result<()> {
    let mut first_error = None;
    let mut note = |result: Result<()>| match result {
        Err(error) if on_error == OnError::GoOn => {
            first_error.get_or_insert(error);
            Ok(())
        }
        result => result,
    };
    let (mut pending, mut failed) = (Vec::new(), Vec::new());
    for &(path, item) in targets {
        let staged = stage(tree, path, item, &contents);
        failed.extend(staged.is_err().then_some(path));
        note(staged.map(|switch| pending.extend(switch.then_some((path, item)))))?;
    }
    for (path, item) in pending.into_iter().rev() {
        // What is left in a directory would be taken for someone else's.
        if !failed.iter().any(|below| is_within(below, path)) {
            let switched = switch(tree, path, item);
            failed.extend(switched.is_err().then_some(path));
            note(switched)?;
        }
    }
    // Also where nothing was to do: an earlier attempt may have died before its flush.
    let in_place = targets.iter().filter(|(_, item)| item.is_attributes());
    let in_place: BTreeSet<_> = in_place.map(|(path, _)| *path).collect();
    let touched = targets.iter().flat_map(|&(path, _)| [path, parent(path)]);
    for path in touched.collect::<BTreeSet<_>>() {
        note(tree.kind(path).and_then(|kind| match kind {
            Some(Kind::Directory) => tree.sync(path),
            Some(Kind::File) if in_place.contains(path) => tree.sync(path),
            _ => Ok(()),
        }))?;
    }
    first_error.map_or(Ok(()), Err)
}

/// Does what comes before the switch, and says whether a switch is needed.
fn stage(
    tree: Tree,
    path: &str,
    item: &Item,
    contents: impl Fn(&Digest) -> Result<Stream>,
) -> Result<bool> {
    tree.unstage(path)?;
    // What cannot be read is not what is wanted, and replacing it may still work.
    if tree.satisfies(path, item) {
        return Ok(false);
    }
    if *item != Item::Absent {
        tree.make_directory(parent(path), 0o755)?;
    }
    let set_meta = |meta| {
        let changed = tree.0.set_meta(path, meta);
        changed.with_context(|| format!("cannot set the mode and owner of {path}"))
    };
    match item {
        Item::Absent => {}
        Item::Link { target, meta } => tree.stage(path, Body::Link(target), meta)?,
        Item::File {
            contents: digest,
            meta,
        } => tree.stage(path, Body::File(&mut contents(digest)?), meta)?,
        Item::Directory { meta } if tree.kind(path)? == Some(Kind::Directory) => set_meta(meta)?,
        // Another program may have the file open, so it is not replaced.
        Item::Attributes { meta } if tree.kind(path)? == Some(Kind::File) => {
            return set_meta(meta).map(|()| false);
        }
        Item::Attributes { meta } => tree.stage(path, Body::File(&mut io::empty()), meta)?,
        Item::Directory { meta } => {
            tree.discard(path)?;
            tree.create(path, Body::Directory, meta)?;
        }
    }
    Ok(!item.is_directory())
}

/// Files that others put into a directory are never removed with it.
fn switch(tree: Tree, path: &str, item: &Item) -> Result<()> {
    let in_use = !tree.list(path)?.is_empty();
    match item {
        Item::Absent if in_use => return Ok(()),
        Item::Absent => return tree.discard(path),
        _ if in_use => {
            let moved = tree.0.rename(path, &format!("{path}.refit-kept"));
            moved.with_context(|| format!("cannot move the directory {path} aside"))?;
        }
        _ if tree.kind(path)? == Some(Kind::Directory) => tree.discard(path)?,
        _ => {}
    }
    tree.switch(path)
}
