//! The node's own files that packages overwrite. A package manager keeps no copy of them.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::paths::is_within;

use super::{Contents, Solution, without_usr};
use crate::{
    disk::{Item, Tree, file_name, locate},
    store::{Displaced, ManagedPackages, ManagedPath, Store},
};

impl Solution {
    /// Stores the files that the packages will overwrite, or purge in an undo, and that no old version would bring back.
    pub(super) fn store_displaced(&mut self, store: &Store) -> Result<()> {
        for change in &mut self.changes {
            let Some(own) = self.contents.get(&change.name) else {
                continue;
            };
            for path in &own.occupied {
                let had_path = |other: &Contents| other.old_paths.contains(without_usr(path));
                if had_path(own) || !is_within(path, "/etc") && self.contents.values().any(had_path)
                {
                    continue;
                }
                let path = locate(path, |directory| store.tree.resolve(directory))?;
                let item = store.tree.item(&path)?;
                if item.contents().is_some() {
                    store.receive(store.tree.open(&path)?)?;
                }
                change.displaced[0].insert(path, item);
            }
        }
        Ok(())
    }

    /// The changed package whose new version has a file at a path with no links in it.
    fn new_owner(&self, tree: Tree, path: &str) -> Result<Option<String>> {
        for (name, contents) in &self.contents {
            let paths = contents.new_paths.iter();
            for own in paths.filter(|own| file_name(own) == file_name(path)) {
                if locate(own, |directory| tree.resolve(directory))? == path {
                    return Ok(Some(name.clone()));
                }
            }
        }
        Ok(None)
    }

    /// Has the changes give back each file whose path no package has any more.
    /// Returns the others, by the package that will have their paths.
    pub fn give_back(
        &mut self,
        tree: Tree,
        packages: &ManagedPackages,
        paths: &BTreeMap<String, ManagedPath>,
    ) -> Result<BTreeMap<String, Displaced>> {
        let mut all = BTreeMap::new();
        for change in &self.changes {
            // Config files outlive their package.
            let files = change.displaced[0].iter();
            for (path, live) in files.filter(|(path, _)| !is_within(path, "/etc")) {
                // What a config has written there is not the node's own.
                let written = paths
                    .get(path)
                    .filter(|managed| !managed.wanted.is_attributes());
                let own = written.map_or(live, |managed| &managed.original);
                if matches!(own, Item::File { .. } | Item::Link { .. }) {
                    all.insert(path.clone(), (change.name.clone(), own.clone()));
                }
            }
        }
        for (name, package) in packages {
            let files = package.displaced.clone().into_iter();
            all.extend(files.map(|(path, item)| (path, (name.clone(), item))));
        }
        let mut kept = BTreeMap::<_, Displaced>::new();
        for (path, (old_owner, item)) in all {
            let new_owner = self.new_owner(tree, &path)?;
            let change = self
                .changes
                .iter_mut()
                .find(|change| change.name == old_owner);
            let files = match (new_owner, change) {
                (None, Some(change)) => &mut change.displaced[1],
                (owner, _) => kept.entry(owner.unwrap_or(old_owner)).or_default(),
            };
            files.insert(path, item);
        }
        Ok(kept)
    }
}
