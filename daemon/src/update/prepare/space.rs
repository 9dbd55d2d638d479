//! Whether the file systems can take an update, and its undo.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use refit_proto::paths::is_within;

use crate::{
    disk::{self, Digest, Tree, parent},
    layout::View,
    machine::Facts,
    operation::{Direction, Kind},
    store::Transaction,
    update::fetch::PackageWork,
};

/// What even the smallest file takes.
const BLOCK: u64 = 4096;
const JOURNAL_AND_LOGINS: u64 = 256 << 10;

/// Notes the mount points that the operations need, other than `/`.
pub fn note_mounts(transaction: &mut Transaction, facts: &Facts) {
    let holding = |paths: Vec<&str>| -> BTreeSet<String> {
        let needed = |mount: &&String| *mount != "/" && paths.iter().any(|p| is_within(p, mount));
        facts.mounts.iter().filter(needed).cloned().collect()
    };
    let operations = || transaction.operations.iter();
    let files = operations().flat_map(|operation| operation.files(Direction::Apply));
    let directories = operations().flat_map(Kind::directories);
    let written = holding(files.map(|(path, _)| path).chain(directories).collect());
    let activated = holding(
        operations()
            .flat_map(Kind::directories_while_stopped)
            .collect(),
    );
    (transaction.mounts, transaction.activation_mounts) = (written, activated);
}

fn existing_directory<'a>(tree: Tree, mut path: &'a str) -> Result<&'a str> {
    while path != "/" && tree.kind(path)? != Some(disk::Kind::Directory) {
        path = parent(path);
    }
    Ok(path)
}

/// Returns the bytes to set aside, so that the undo can write on a disk that has filled up.
pub fn check(view: &View, transaction: &Transaction, work: &PackageWork) -> Result<u64> {
    let (store, objects) = (view.store, &view.objects);
    let of_packages = super::packages::space(store.tree, work)?;
    let size = |digest: &Digest| Ok::<_, anyhow::Error>(BLOCK + store.size(digest, objects)?);
    let files = |direction| {
        transaction
            .operations
            .iter()
            .flat_map(move |o| o.files(direction))
    };
    let mut reserve = JOURNAL_AND_LOGINS;
    for digest in files(Direction::Undo).filter_map(|(_, contents)| contents) {
        reserve += size(digest)?;
    }
    let mut in_store = reserve;
    for digest in objects.digests() {
        in_store += if store.has(digest)? { 0 } else { size(digest)? };
    }
    let mut needs = BTreeMap::from([(&*store.directory, in_store)]);
    needs.extend(of_packages);
    for (path, contents) in files(Direction::Apply) {
        *needs.entry(parent(path)).or_default() += contents.map_or(Ok(BLOCK), size)?;
    }
    for (directory, bytes) in needs {
        let place = existing_directory(store.tree, directory)?;
        let free = store.tree.0.free_space(place);
        let free = free.with_context(|| format!("cannot write in {directory}"))?;
        ensure!(
            free >= bytes,
            "{directory} has {} KiB free, and the update needs {}; make room",
            free / 1024,
            bytes / 1024
        );
    }
    Ok(reserve)
}
