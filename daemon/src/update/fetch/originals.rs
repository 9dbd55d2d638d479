//! What dropped paths get in place of the original that Refit stored when it took them.

use std::{collections::BTreeMap, io::Read};

use anyhow::Result;
use refit_proto::plan::Component;

use crate::{
    disk::Item,
    store::{Config, Entry, ManagedPath, Record, Store, Subject},
    way_back::{Leaving, files::program_on_drop},
};

/// All paths here have no links in them.
#[derive(Default)]
pub struct Originals {
    pub paths: BTreeMap<String, Item>,
    /// The packages' files that belong beneath the blocks at these paths.
    pub beneath_blocks: BTreeMap<String, Item>,
    /// As in [`Record`]. `None` leaves the record's as they are.
    pub listed: Option<BTreeMap<String, String>>,
    pub outdated: BTreeMap<String, Item>,
    /// The programs that an undo takes to an earlier entry. The undone version is not kept to go back to.
    pub undone: Vec<String>,
    pub notes: Vec<String>,
}

/// Whether an entry decides what is at its path, and not only the attributes there.
pub(super) fn decides_contents(entry: &Entry) -> bool {
    matches!(
        entry,
        Entry::File { .. } | Entry::Link { .. } | Entry::Absent
    )
}

/// Each path whose contents the config no longer decides: as its entry gave it, without links, and its record.
pub(super) fn dropped<'a>(
    old: &'a Record,
    config: &'a Config,
) -> impl Iterator<Item = (&'a str, &'a String, &'a ManagedPath)> {
    old.paths
        .iter()
        .filter_map(|(path, managed)| match &managed.subject {
            _ if managed.wanted.is_attributes() || managed.wanted.is_directory() => None,
            Some(Subject::Path(given))
                if !config.paths.get(given).is_some_and(decides_contents) =>
            {
                Some((&**given, path, managed))
            }
            _ => None,
        })
}

/// Whether the contents are an ELF program, and not a script.
pub fn is_compiled(contents: impl Read) -> Result<bool> {
    let mut start = Vec::new();
    contents.take(4).read_to_end(&mut start)?;
    Ok(start == b"\x7fELF")
}

/// Makes sure that the store has the file at a path, and returns that.
pub(super) fn store_file(store: &Store, path: &str) -> Result<Item> {
    let item = store.tree.item(path)?;
    if let Some(digest) = item.contents()
        && !store.has(digest)?
    {
        store.receive(store.tree.open(path)?)?;
    }
    Ok(item)
}

impl Originals {
    pub fn apply_to(&self, record: &mut Record) {
        for (path, item) in &self.paths {
            if let Some(managed) = record.paths.get_mut(path) {
                managed.original.clone_from(item);
            }
        }
        if self.listed.is_some() {
            record.listed.clone_from(&self.listed);
        }
        record.outdated.extend(self.outdated.clone());
    }

    pub fn forget_undone_in(&self, new: &mut Record) {
        for path in &self.undone {
            if let Some(managed) = new.paths.get_mut(path) {
                managed.previous =
                    Some(managed.wanted.clone()).filter(|item| item.contents().is_some());
            }
        }
    }

    /// Decides which version of each dropped program, such as the kubelet, the node is left with.
    pub(super) fn find_programs(
        &mut self,
        store: &Store,
        old: &Record,
        config: &Config,
        leaving: impl Fn(&str) -> Leaving,
    ) -> Result<()> {
        let tree = store.tree;
        let is_undone = |managed: &ManagedPath| matches!(&managed.subject, Some(Subject::Path(given)) if leaving(given) == Leaving::Undone);
        self.undone = old
            .paths
            .iter()
            .filter(|(_, managed)| is_undone(managed))
            .map(|(path, _)| path.clone())
            .collect();
        for (given, path, managed) in
            dropped(old, config).filter(|(given, ..)| Component::at_path(given).is_some())
        {
            let live = store_file(store, path)?;
            let Some(kept) = program_on_drop(managed, &live, leaving(given))
                .filter(|kept| !kept.satisfies(&managed.original))
            else {
                continue;
            };
            // A script has no version to keep, and may be a wrapper that hides the real program.
            match kept {
                Item::File { contents, .. } if is_compiled(store.open(contents)?)? => {}
                Item::Link { .. } => {
                    let target = tree.resolve(path)?;
                    if tree.kind(&target)? != Some(crate::disk::Kind::File)
                        || !is_compiled(tree.open(&target)?)?
                    {
                        continue;
                    }
                    if old.paths.contains_key(&target) {
                        self.paths
                            .insert(target.clone(), store_file(store, &target)?);
                    }
                }
                _ => continue,
            }
            if *kept == live {
                self.notes.push(format!(
                    "{given} keeps its present version, and is no longer managed"
                ));
            }
            self.paths.insert(path.clone(), kept.clone());
        }
        Ok(())
    }
}
