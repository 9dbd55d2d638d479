//! The managed paths that packages have files for. While Refit manages such a path, its
//! package can be installed or upgraded, and the original is then no longer the file to go back to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use refit_proto::{block, paths::is_within};

use super::{
    Originals, PackageWork,
    originals::{decides_contents, dropped, store_file},
    packages::setup,
};
use crate::{
    disk::{Item, Kind, Meta},
    mailbox::Resolved,
    platform::packages::{self, Listed, Repositories, checksum_of},
    store::{Config, Record, SharedFile, Store, Subject},
    update::Host,
    view::View,
    way_back::files::{Checksums, Gets, on_drop},
};

/// A path that Refit is letting go of, or whose blocks it is about to write.
struct Released {
    path: String,
    has_blocks: bool,
    /// What the path gets if its package has not changed. For a file with blocks, the file without them.
    original: Item,
    original_checksum: Option<String>,
    /// What Refit left at the path.
    wanted: Item,
}

/// A path that is to get its package's file, of which the disk has no copy.
pub struct Missing {
    released: Released,
    listed: Listed,
}

fn checksum_in_store(store: &Store, item: &Item) -> Result<Option<String>> {
    item.contents()
        .map(|digest| Ok(checksum_of(store.open(digest)?)?))
        .transpose()
}

fn checksum_on_disk(store: &Store, path: &str) -> Result<Option<String>> {
    let is_file = store.tree.kind(path)? == Some(Kind::File);
    is_file
        .then(|| Ok(checksum_of(store.tree.open(path)?)?))
        .transpose()
}

impl Released {
    /// `None` if the file is gone, or if its markers are damaged, which the update refuses by itself.
    fn without_blocks(store: &Store, path: &str, file: &SharedFile) -> Result<Option<Self>> {
        let Some((text, stat)) = store.tree.read(path)?.zip(store.tree.stat(path)?) else {
            return Ok(None);
        };
        let rest = file
            .blocks
            .keys()
            .try_fold(text, |text, name| block::write(&text, name, None));
        let Ok(mut rest) = rest else {
            return Ok(None);
        };
        rest.pop_if(|last| file.added_line_break && *last == b'\n');
        let is_absent = file.created && rest.is_empty();
        let item = Item::File {
            contents: crate::disk::Digest::of(&rest),
            meta: stat.meta,
        };
        Ok(Some(Self {
            path: path.to_owned(),
            has_blocks: true,
            original_checksum: (!is_absent).then(|| checksum_of(&*rest)).transpose()?,
            original: if is_absent {
                Item::Absent
            } else {
                item.clone()
            },
            wanted: item,
        }))
    }

    fn give(self, item: Item, originals: &mut Originals) {
        let files = if self.has_blocks {
            &mut originals.beneath_blocks
        } else {
            &mut originals.paths
        };
        files.insert(self.path, item);
    }

    /// The package's file, from where the package manager has left it on the disk.
    fn copy_on_disk(&self, store: &Store, listed: &Listed) -> Result<Option<Item>> {
        for place in packages::places_of(store.tree, &self.path, listed)? {
            let place = store.tree.resolve(&place)?;
            if checksum_on_disk(store, &place)?.as_ref() == Some(&listed.checksum)
                && let Item::File { contents, meta } = store_file(store, &place)?
            {
                // The copy that was set aside has the mode and owner of the managed file.
                let meta = match self.original.meta() {
                    _ if place == self.path && !listed.is_config => meta,
                    Some(original) => original.clone(),
                    None => Meta::root(0o644 | meta.mode & 0o111),
                };
                return Ok(Some(Item::File { contents, meta }));
            }
        }
        Ok(None)
    }
}

fn released(
    store: &Store,
    old: &Record,
    config: &Config,
    work: &PackageWork,
) -> Result<Vec<Released>> {
    let mut found = Vec::new();
    for (_, path, managed) in dropped(old, config) {
        if matches!(managed.original, Item::Absent | Item::File { .. }) {
            let (original, wanted) = (managed.original.clone(), managed.wanted.clone());
            found.push(Released {
                path: path.clone(),
                has_blocks: false,
                original_checksum: None,
                original,
                wanted,
            });
        }
    }
    let before = store.config(old)?.blocks;
    for (path, file) in &old.shared {
        let Subject::Path(given) = &file.subject else {
            continue;
        };
        let blocks = config.blocks.get(given);
        let is_written = blocks != before.get(given) || work.config_files.contains_key(path);
        if blocks.is_none() || file.created && is_written {
            found.extend(Released::without_blocks(store, path, file)?);
        }
    }
    // What a package of this update writes at a path is the original there in any case.
    found.retain(|released| !work.files.contains_key(&released.path));
    Ok(found)
}

/// The checksums that packages have for the paths of the new config, as of when Refit took each path.
fn listed_when_taken(
    store: &Store,
    old: &Record,
    config: &Config,
    work: &PackageWork,
) -> Result<BTreeMap<String, String>> {
    let live = View::live(store);
    let whole = config
        .paths
        .iter()
        .filter(|(_, entry)| decides_contents(entry));
    // A path that cannot be followed is refused later, with a better message.
    let whole = whole.flat_map(|(given, _)| live.locate(given));
    let paths: BTreeSet<_> = whole
        .chain(config.blocks.keys().flat_map(|given| live.resolve(given)))
        .collect();
    let mut listed = old.listed.clone().unwrap_or_default();
    let mut to_look_up = BTreeSet::new();
    for path in paths
        .iter()
        .chain(old.paths.keys())
        .chain(old.shared.keys())
    {
        let managed = old
            .paths
            .get(path)
            .filter(|managed| !managed.wanted.is_attributes());
        let had_file = managed.map(|managed| managed.original.contents().is_some());
        let is_due = match had_file.or(old.shared.get(path).map(|file| !file.created)) {
            Some(had_file) => had_file && old.listed.is_none(),
            None => {
                paths.contains(path)
                    && (is_within(path, "/etc")
                        || store.tree.stat(path).is_ok_and(|stat| stat.is_some()))
            }
        };
        to_look_up.extend(is_due.then(|| path.clone()));
    }
    let found = packages::listed(store.tree, &to_look_up)?;
    listed.extend(found.into_iter().map(|(path, file)| (path, file.checksum)));
    for (path, item) in work
        .files
        .iter()
        .filter(|(path, _)| paths.contains(*path) && work.owners.contains_key(*path))
    {
        listed.extend(checksum_in_store(store, item)?.map(|checksum| (path.clone(), checksum)));
    }
    Ok(listed)
}

/// Adds the packages' files that the node has to `originals`, and returns the others.
pub fn find(
    store: &Store,
    old: &Record,
    config: &Config,
    work: &PackageWork,
    originals: &mut Originals,
) -> Result<Vec<Missing>> {
    let mut when_taken = listed_when_taken(store, old, config, work)?;
    let (mut released, mut missing) = (released(store, old, config, work)?, Vec::new());
    released.retain(|released| !originals.paths.contains_key(&released.path));
    let mut listed = packages::listed(
        store.tree,
        &released
            .iter()
            .map(|released| released.path.clone())
            .collect(),
    )?;
    for mut released in released {
        let path = released.path.clone();
        let (installed, coming) = (listed.remove(&path), work.config_files.get(&path));
        let owner = installed.as_ref().and_then(|file| file.package.as_ref());
        let is_unknown = coming.is_none()
            && work
                .changes
                .iter()
                .any(|change| Some(&change.name) == owner);
        let listed = match coming.map_or(Ok(None), |item| checksum_in_store(store, item))? {
            Some(checksum) => Some(Listed {
                package: None,
                checksum,
                is_config: true,
            }),
            None => installed,
        };
        if is_unknown || listed.is_none() && !when_taken.contains_key(&path) {
            continue;
        }
        if !released.has_blocks {
            released.original_checksum = checksum_in_store(store, &released.original)?;
        }
        let live = checksum_on_disk(store, &path)?;
        let gets = on_drop(Checksums {
            listed: listed.as_ref(),
            listed_when_taken: when_taken.get(&path).map(String::as_str),
            original: released.original_checksum.as_deref(),
            live: live.as_deref(),
            is_untouched: released.has_blocks || store.tree.satisfies(&path, &released.wanted),
        });
        match (gets, listed) {
            (Gets::Nothing, _) => released.give(Item::Absent, originals),
            (Gets::PackagedFile, Some(listed)) => {
                when_taken.insert(path, listed.checksum.clone());
                match coming.map_or_else(
                    || released.copy_on_disk(store, &listed),
                    |item| Ok(Some(item.clone())),
                )? {
                    Some(item) => released.give(item, originals),
                    None => missing.push(Missing { released, listed }),
                }
            }
            _ => {}
        }
    }
    originals.listed = Some(when_taken);
    Ok(missing)
}

impl Missing {
    /// The update does not wait for a repository here: it may be the fix for the file that it drops.
    pub async fn fetch<M: Repositories>(
        self,
        host: &Host<'_, M>,
        old: &Record,
        resolved: &Resolved,
        originals: &mut Originals,
    ) {
        match self.shipped_file(host, old, resolved).await {
            Ok(item) => self.released.give(item, originals),
            Err(error) => {
                originals.notes.push(format!(
                    "the package's present file for {} could not be fetched: {error:#}",
                    self.released.path
                ));
                self.leave_outdated(originals);
            }
        }
    }

    pub fn leave_outdated(self, originals: &mut Originals) {
        let Released { path, original, .. } = self.released;
        originals
            .listed
            .iter_mut()
            .for_each(|listed| drop(listed.remove(&path)));
        originals.outdated.insert(path, original);
    }

    async fn shipped_file<M: Repositories>(
        &self,
        host: &Host<'_, M>,
        old: &Record,
        resolved: &Resolved,
    ) -> Result<Item> {
        let (store, machine) = (host.store, host.machine.context("the node is not running")?);
        let id = self
            .listed
            .package
            .as_ref()
            .context("a package's script makes that file")?;
        let installed = packages::installed(store, machine).await?;
        let found = installed
            .packages
            .iter()
            .find(|(name, status)| *name == id || status.id == *id);
        let (name, status) = found.with_context(|| format!("{id} is not installed"))?;
        let mut setup = setup(host, old, resolved).await?;
        setup.managed_paths.insert(self.released.path.clone());
        let live = View::live(store);
        let mut items = machine
            .shipped_files(store, name, &status.version, &setup)
            .await?
            .items
            .into_iter();
        let found = items.find(|(given, _)| {
            live.locate(given)
                .is_ok_and(|path| path == self.released.path)
        });
        Ok(found
            .with_context(|| format!("{name} {} does not have it", status.version))?
            .1)
    }
}
