//! Packages: what an update changes, and what the node had.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::operations::Packages;
use crate::disk::{Digest, Item};

/// One version of a package, and its file in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackageFile {
    pub version: String,
    pub file: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageChange {
    pub name: String,
    pub before: Option<PackageFile>,
    pub after: Option<PackageFile>,
    /// Whether the node had not even its config files, so that an undo removes those too.
    pub is_new: bool,
    /// apt's marks, which hold for whichever version is installed.
    pub is_held: bool,
    pub is_automatic: bool,
    /// The packages that must be configured before the next change is unpacked.
    pub then_configure: Vec<String>,
    /// What is at its paths before the change and after it, where that is not its own.
    pub displaced: [Displaced; 2],
}

/// By path, files that dpkg overwrites and keeps no copy of, such as a kubelet from a tarball.
pub type Displaced = BTreeMap<String, Item>;

/// A package that Refit has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedPackage {
    pub original: Option<PackageFile>,
    /// The version before the last change of its entry, for `refit undo`. `None` is the original.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<PackageFile>,
    /// For a dependency, the packages of the config that changed in the same update.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub changed_with: BTreeSet<String>,
    /// What Refit left. The next update's undo needs it, and the repository may have dropped it by then.
    pub present: Option<PackageFile>,
    /// Whether Refit installed it only as a dependency.
    pub is_automatic: bool,
    /// The node's own files at its paths. Each comes back once no package has that path.
    pub displaced: Displaced,
}

pub type ManagedPackages = BTreeMap<String, ManagedPackage>;

/// What takes the packages back to the last config that booted, with no network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackageFallback {
    pub changes: Vec<PackageChange>,
    pub managed: ManagedPackages,
    /// As in [`Packages`].
    pub owners: BTreeMap<String, String>,
}

/// The changes of packages that an undo could not take back. They are drift until they are put right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unrestored {
    pub changes: Vec<PackageChange>,
    /// The units that the failed trial checked and the checks that it excused, for another trial of these versions.
    pub units: Vec<String>,
    pub excused: BTreeSet<String>,
}

impl PackageFile {
    pub fn version_of(file: Option<&Self>) -> Option<&str> {
        file.map(|file| &*file.version)
    }
}

impl PackageChange {
    pub fn files(&self) -> impl Iterator<Item = &Digest> {
        let files = self.before.iter().chain(&self.after).map(|file| &file.file);
        let displaced = self.displaced.iter().flat_map(Displaced::values);
        files.chain(displaced.filter_map(Item::contents))
    }
}

impl ManagedPackage {
    /// Whether the installed version is the one that Refit left.
    pub fn is_as_left(&self, installed: Option<&str>) -> bool {
        installed == PackageFile::version_of(self.present.as_ref())
    }

    /// The versions that the store has besides the present one, the latest first.
    pub fn earlier_versions(&self) -> impl Iterator<Item = &PackageFile> {
        self.previous.iter().chain(&self.original)
    }

    pub fn files(&self) -> impl Iterator<Item = &Digest> {
        let files = self
            .earlier_versions()
            .chain(&self.present)
            .map(|file| &file.file);
        files.chain(self.displaced.values().filter_map(Item::contents))
    }
}

impl PackageFallback {
    /// Adds the way back from a later update.
    pub fn prepend(&mut self, later: &Packages) {
        self.owners.extend(later.owners.clone());
        for change in &later.changes {
            let [before, after] = change.displaced.clone();
            let mut back = PackageChange {
                before: change.after.clone(),
                after: change.before.clone(),
                is_new: false,
                then_configure: Vec::new(),
                displaced: [after, before],
                ..change.clone()
            };
            if let Some(at) = self
                .changes
                .iter()
                .position(|earlier| earlier.name == change.name)
            {
                let earlier = self.changes.remove(at);
                // A version that someone else installed between the two updates is as far back as the package goes.
                if PackageFile::version_of(earlier.before.as_ref())
                    == PackageFile::version_of(change.before.as_ref())
                {
                    let [_, displaced] = earlier.displaced;
                    back.after = earlier.after;
                    back.displaced[1].extend(displaced);
                } else {
                    self.managed.remove(&change.name);
                }
            }
            self.changes.insert(0, back);
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Digest> {
        self.changes
            .iter()
            .flat_map(PackageChange::files)
            .chain(self.managed.values().flat_map(ManagedPackage::files))
    }
}
