//! Whether the file systems can take an update, and its undo.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use refit_proto::paths::is_within;

use super::inputs::Inputs;
use crate::{
    disk::{Digest, FileSystem, Floors, SMALL_CHANGE, Space, Tree, parent},
    machine::{Facts, Machine},
    operation::{Direction, Kind},
    platform::kubernetes::eviction,
    store::Transaction,
    sys,
    view::View,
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

/// What an update writes to one file system.
struct Need<'a> {
    space: Space,
    bytes: u64,
    /// The directory that gets the most.
    directory: &'a str,
}

fn by_file_system<'a>(
    tree: Tree,
    by_directory: BTreeMap<&'a str, u64>,
) -> Result<BTreeMap<FileSystem, Need<'a>>> {
    let mut largest_first: Vec<_> = by_directory.into_iter().collect();
    largest_first.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    let mut needs = BTreeMap::new();
    for (directory, bytes) in largest_first {
        let space = tree.space(directory)?;
        // A file system may be read-only at one of its mount points.
        Floors::default().check(directory, space, 0)?;
        let first = Need {
            space,
            bytes: 0,
            directory,
        };
        needs.entry(space.file_system).or_insert(first).bytes += bytes;
    }
    Ok(needs)
}

/// Returns the bytes to set aside, so that the undo can write on a disk that has filled up.
///
/// An update must leave the kubelet's eviction threshold free, unless the node is going back
/// to what it has stored, or the update brings next to nothing that the node does not have.
pub fn check(
    inputs: &Inputs<'_, impl Machine>,
    view: &View,
    transaction: &Transaction,
) -> Result<u64> {
    let (machine, fetched) = (inputs.machine, inputs.fetched);
    let is_going_back = inputs.purpose.is_going_back() || fetched.is_going_back;
    let (store, objects) = (view.store, &view.objects);
    let size = |digest: &Digest| anyhow::Ok(BLOCK + store.size(digest, objects)?);
    let files = |direction| {
        let operations = transaction.operations.iter();
        operations.flat_map(move |operation| operation.files(direction))
    };
    let mut reserve = JOURNAL_AND_LOGINS;
    for digest in files(Direction::Undo).filter_map(|(_, contents)| contents) {
        reserve += size(digest)?;
    }
    let mut to_store = 0;
    for digest in objects.digests() {
        to_store += if store.has(digest)? { 0 } else { size(digest)? };
    }
    let downloads = fetched.downloads.iter().map(|path| view.locate(path));
    let downloads = downloads.collect::<Result<BTreeSet<_>>>()?;
    let mut brought = to_store + fetched.packages.bytes;
    let mut by_directory = BTreeMap::from([(&*store.directory, to_store)]);
    by_directory.extend(super::packages::space(store.tree, &fetched.packages)?);
    for (path, contents) in files(Direction::Apply) {
        let bytes = contents.map_or(Ok(BLOCK), size)?;
        *by_directory.entry(parent(path)).or_default() += bytes;
        brought += if downloads.contains(path) { bytes } else { 0 };
    }

    let mut floors = match eviction::floors(store, machine) {
        // A kubelet config that cannot be read may be why the boot failed.
        Err(error) if is_going_back && !sys::is_transient(&error) => Floors::default(),
        floors => floors?,
    };
    let mut needs = by_file_system(store.tree, by_directory)?;
    if let Some(need) = needs.get_mut(&store.tree.space(&store.directory)?.file_system) {
        let spare = floors.headroom(need.space).saturating_sub(need.bytes);
        need.bytes += reserve;
        // The reserve alone must start no eviction. An undo can use the space below the threshold.
        reserve = reserve.min(spare.max(JOURNAL_AND_LOGINS));
    }
    if is_going_back || brought <= SMALL_CHANGE {
        floors = Floors::default();
    }
    for need in needs.values() {
        floors.check(need.directory, need.space, need.bytes)?;
    }
    Ok(reserve)
}
