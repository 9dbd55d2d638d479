//! Packages: what a config asks for, what an update changes, and what the node had.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{OnChange, operations::Packages};
use crate::disk::{Digest, Item};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Package {
    /// `None` is any version.
    pub version: Option<String>,
    pub absent: bool,
    pub on_change: Option<OnChange>,
}

/// One version of a package, and its file in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deb {
    pub version: String,
    pub file: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageChange {
    pub name: String,
    pub before: Option<Deb>,
    pub after: Option<Deb>,
    /// Whether the node had not even its config files, so that an undo purges it.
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedPackage {
    pub original: Option<Deb>,
    /// What Refit left. The next update's undo needs it, and the repository may have dropped it by then.
    pub present: Option<Deb>,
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

impl PackageChange {
    /// Whether it is a kernel, its modules or its headers, or stands for those.
    pub fn is_of_kernel(&self) -> bool {
        [
            "linux-base-",
            "linux-binary",
            "linux-headers",
            "linux-image",
            "linux-modules",
        ]
        .iter()
        .any(|start| self.name.starts_with(start))
    }
}

impl ManagedPackage {
    pub fn files(&self) -> impl Iterator<Item = &Digest> {
        let debs = self
            .original
            .iter()
            .chain(&self.present)
            .map(|deb| &deb.file);
        debs.chain(self.displaced.values().filter_map(Item::contents))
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
            if let Some(at) = self.changes.iter().position(|it| it.name == change.name) {
                let PackageChange {
                    after,
                    displaced: [_, displaced],
                    ..
                } = self.changes.remove(at);
                back.after = after;
                back.displaced[1].extend(displaced);
            }
            self.changes.insert(0, back);
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Digest> {
        let changes = self.changes.iter();
        let debs = changes
            .clone()
            .flat_map(|it| it.before.iter().chain(&it.after));
        let displaced = changes
            .flat_map(|it| &it.displaced)
            .flat_map(Displaced::values);
        debs.map(|deb| &deb.file)
            .chain(displaced.filter_map(Item::contents))
            .chain(self.managed.values().flat_map(ManagedPackage::files))
    }
}
