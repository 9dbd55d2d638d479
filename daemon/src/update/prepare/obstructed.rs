//! Managed paths that a user has put behind a link of their own, as by replacing `~/.ssh`.
//!
//! Root follows no such link. The paths are left out of an update, so that one user cannot
//! hold up every other change. They stay in the record, and so are drift until the link is gone.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::text;

use crate::{
    disk::{Kind, Tree, parent},
    store::{Config, ManagedPath, Record, SharedFile, Subject},
};

#[derive(Default)]
pub struct Obstructed {
    paths: BTreeMap<String, ManagedPath>,
    shared: BTreeMap<String, SharedFile>,
}

/// Whether a user's link stands at a directory or above it. `known` has the directories seen so far.
fn is_behind_link<'a>(
    tree: Tree,
    directory: &'a str,
    known: &mut BTreeMap<&'a str, bool>,
) -> Result<bool> {
    // Only a path with no link above it can be looked at.
    let found = match known.get(directory) {
        _ if directory == "/" => return Ok(false),
        Some(found) => return Ok(*found),
        None => {
            is_behind_link(tree, parent(directory), known)?
                || tree
                    .stat(directory)?
                    .is_some_and(|stat| matches!(stat.kind, Kind::Link(_)) && stat.meta.uid != 0)
        }
    };
    known.insert(directory, found);
    Ok(found)
}

impl Obstructed {
    /// Moves such paths out of the record.
    pub fn take_from(tree: Tree, record: &mut Record) -> Result<Self> {
        let (mut known, mut found) = (BTreeMap::new(), Self::default());
        for (path, managed) in &record.paths {
            let is_followed = managed.wanted.is_directory() || managed.wanted.is_attributes();
            if is_behind_link(
                tree,
                if is_followed { path } else { parent(path) },
                &mut known,
            )? {
                found.paths.insert(path.clone(), managed.clone());
            }
        }
        for (path, file) in &record.shared {
            if is_behind_link(tree, path, &mut known)? {
                found.shared.insert(path.clone(), file.clone());
            }
        }
        record
            .paths
            .retain(|path, _| !found.paths.contains_key(path));
        record
            .shared
            .retain(|path, _| !found.shared.contains_key(path));
        Ok(found)
    }

    fn subjects(&self) -> impl Iterator<Item = &Subject> {
        let of_paths = self.paths.values().flat_map(|managed| &managed.subject);
        of_paths.chain(self.shared.values().map(|file| &file.subject))
    }

    /// The config without the entries of these paths.
    pub fn leave_out(&self, mut config: Config) -> Config {
        for subject in self
            .subjects()
            .filter(|subject| matches!(subject, Subject::Path(_)))
        {
            config.take_entry(&Config::default(), subject);
        }
        config
    }

    /// Puts the paths into the new record, and returns a note on them.
    pub fn keep_in(&self, record: &mut Record) -> Option<String> {
        let names = text::some_of(self.subjects(), 5);
        record.paths.extend(self.paths.clone());
        record.shared.extend(self.shared.clone());
        (!names.is_empty()).then(|| format!("{names} was not updated, because a user's symbolic link is in the way; remove that link"))
    }
}
