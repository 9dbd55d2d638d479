//! Whether the file systems can take an update, and its undo.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use refit_proto::paths::is_within;

use crate::{
    disk::{Item, Kind, Tree, parent},
    machine::Facts,
    store::{Objects, Script, Store},
};

/// What even the smallest file takes.
const BLOCK: usize = 4096;

/// The mount points that the script needs, other than `/`.
pub fn mounts(script: &Script, facts: &Facts) -> BTreeSet<String> {
    let boot = script.kernel.iter().map(|kernel| kernel.loader.directory());
    let paths: Vec<_> = script.paths().chain(boot).collect();
    let needed = |mount: &&String| *mount != "/" && paths.iter().any(|p| is_within(p, mount));
    facts.mounts.iter().filter(needed).cloned().collect()
}

fn existing_directory<'a>(tree: Tree, mut path: &'a str) -> Result<&'a str> {
    while path != "/" && tree.kind(path)? != Some(Kind::Directory) {
        path = parent(path);
    }
    Ok(path)
}

pub fn check(store: &Store, script: &Script, objects: &Objects) -> Result<()> {
    let size = |item: &Item| {
        let contents = item.contents().and_then(|digest| objects.get(digest));
        BLOCK + contents.map_or(0, |bytes| bytes.len())
    };
    let edits = script
        .edits
        .iter()
        .map(|edit| (&*edit.path, size(&edit.after)));
    let parts = script
        .part_edits
        .iter()
        .map(|edit| (edit.part.path(), BLOCK));
    let mut needs = BTreeMap::from([(&*store.directory, objects.size() + script.reserve(objects))]);
    for (path, bytes) in edits.chain(parts) {
        *needs.entry(parent(path)).or_default() += bytes;
    }
    for (directory, bytes) in needs {
        let place = existing_directory(store.tree, directory)?;
        let room = store.tree.0.room(place);
        let room = room.with_context(|| format!("cannot write in {directory}"))?;
        ensure!(
            room >= bytes as u64,
            "{directory} has {} KiB free, and the update needs {}; make room",
            room / 1024,
            bytes / 1024
        );
    }
    Ok(())
}
