//! The packages that an update changes, and what that does to the node's files.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::Result;
use refit_proto::{
    config::Package,
    paths::{UNIT_DIR, below_unit_directory, is_within},
    unit_file::Settings,
};

use crate::{
    disk::{Item, parent},
    platform::packages::{Installed, Solution},
    store::{
        ManagedPackages, Objects, PackageChange, PackageFallback, Record, Store, operations::Marks,
    },
    view::View,
};

#[derive(Default)]
pub struct PackageWork {
    pub changes: Vec<PackageChange>,
    /// What Refit manages afterwards, if that is not what it managed before.
    pub managed: Option<ManagedPackages>,
    /// What the changes put on the disk and take from it, by paths with no links in them.
    pub files: Rc<BTreeMap<String, Item>>,
    /// The packages' config files for paths that have a file already, which may stay as it is.
    pub config_files: BTreeMap<String, Item>,
    pub marks: Marks,
    /// The packages that Refit has marked manual afterwards, if those are not the same as before.
    pub marked_manual: Option<BTreeSet<String>>,
    /// Whether all the versions that are asked for are earlier ones from the store.
    pub is_going_back: bool,
    /// Whether some of the changes are in place already, because an undo could not take them back.
    pub retries_unrestored: bool,
    /// By path, the package that each of `files` comes from.
    pub owners: BTreeMap<String, String>,
    /// The size of all new files, and of those in `/boot`.
    pub bytes: u64,
    pub boot_bytes: u64,
    pub builds_initramfs: bool,
    pub notes: Vec<String>,
    /// The packages that the changes were chosen for.
    pub based_on: Option<Installed>,
}

/// The links with which a package enables its new unit.
fn enabling_links(store: &Store, path: &str, item: &Item) -> Result<Vec<String>> {
    let name = below_unit_directory(path).filter(|name| !name.contains(['/', '@']));
    let Some((name, digest)) = name.zip(item.contents()) else {
        return Ok(Vec::new());
    };
    let text = String::from_utf8_lossy(&store.read(digest, &Objects::default())?).into_owned();
    let settings = Settings::of([&text]);
    let targets = settings.words("Install", "WantedBy");
    Ok(targets
        .map(|target| format!("{UNIT_DIR}/{target}.wants/{name}"))
        .collect())
}

impl PackageWork {
    /// The way back to the last config that booted. A managed file that a package overwrites is written again.
    pub fn back(way_back: PackageFallback, staying: &BTreeSet<String>, record: &Record) -> Self {
        let PackageFallback {
            mut changes,
            mut managed,
            mut owners,
        } = way_back;
        changes.retain(|change| !staying.contains(&change.name));
        owners.retain(|_, name| !staying.contains(name));
        for name in staying {
            managed.remove(name);
            managed.extend(
                record
                    .packages
                    .get(name)
                    .map(|package| (name.clone(), package.clone())),
            );
        }
        let original =
            |path: &String| Some((path.clone(), record.paths.get(path)?.original.clone()));
        let mut files: BTreeMap<_, _> = owners.keys().filter_map(original).collect();
        let displaced = changes
            .iter_mut()
            .flat_map(|change| &mut change.displaced[1]);
        for (path, item) in displaced.filter(|(path, _)| !is_within(path, "/etc")) {
            // What was there may have been an earlier config's, and not the node's own.
            let mut packages = record.packages.values();
            if let Some(own) = packages.find_map(|package| package.displaced.get(path)) {
                item.clone_from(own);
            }
            files.insert(path.clone(), item.clone());
        }
        Self {
            files: Rc::new(files),
            changes,
            managed: Some(managed),
            owners,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, store: &Store, solution: Solution) -> Result<()> {
        let (live, mut files) = (View::live(store), BTreeMap::new());
        for (package, contents) in solution.contents {
            self.bytes += contents.bytes;
            self.boot_bytes += contents.boot_bytes;
            self.builds_initramfs |= contents.builds_initramfs;
            for (given, item) in contents.items {
                let path = live.locate(&given)?;
                let exists = store.tree.stat(&path)?.is_some();
                // A directory stays as it is, and so does a config file that was edited.
                let stays = exists && (item.is_directory() || is_within(&path, "/etc"));
                let has_moved = item == Item::Absent && files.contains_key(&path);
                if stays && item.contents().is_some() {
                    self.config_files.insert(path.clone(), item.clone());
                }
                if stays || has_moved || parent(&path) == "/" {
                    continue;
                }
                for link in enabling_links(store, &given, &item)?
                    .into_iter()
                    .filter(|_| !exists)
                {
                    files.insert(live.locate(&link)?, Item::link(&given));
                }
                self.owners.insert(path.clone(), package.clone());
                files.insert(path, item);
            }
        }
        files.extend(
            solution
                .changes
                .iter()
                .flat_map(|change| change.displaced[1].clone()),
        );
        (self.changes, self.files) = (solution.changes, Rc::new(files));
        Ok(())
    }

    /// Marks the packages of `named` manual, and gives those that are no longer named their old mark.
    /// `marked` are the packages that Refit has marked manual so far.
    pub(super) fn set_marks(
        &mut self,
        marked: &BTreeSet<String>,
        named: &BTreeMap<String, Package>,
        installed: &Installed,
    ) {
        let is_wanted = |name: &&String| named.get(*name).is_some_and(|entry| !entry.absent);
        let is_automatic = |name: &&String| installed.get(name).is_some_and(|now| now.is_automatic);
        self.marks = Marks {
            manual: named
                .keys()
                .filter(is_wanted)
                .filter(is_automatic)
                .cloned()
                .collect(),
            automatic: marked
                .iter()
                .filter(|name| !is_wanted(name) && !is_automatic(name))
                .cloned()
                .collect(),
        };
        self.marked_manual = Some(
            marked
                .iter()
                .filter(is_wanted)
                .chain(&self.marks.manual)
                .cloned()
                .collect(),
        );
    }

    /// The node's own file that comes back at a path.
    pub fn given_back(&self, path: &str) -> Option<&Item> {
        self.changes
            .iter()
            .find_map(|change| change.displaced[1].get(path))
    }

    /// The change of the package that brings the file.
    pub fn change_of(&self, path: &str) -> Option<&PackageChange> {
        let name = self.owners.get(path)?;
        self.changes.iter().find(|change| change.name == *name)
    }
}
