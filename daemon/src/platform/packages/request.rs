//! What to ask of the package manager. Pure.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::config::Package;

use super::Installed;
use crate::store::PackageFile;

type Packages = BTreeMap<String, Package>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The entries that the node must come to satisfy.
    pub change: Packages,
    /// The entries that the node satisfies, and must go on satisfying.
    pub keep: Packages,
    /// The earlier versions that come from the store.
    pub restore: BTreeMap<String, PackageFile>,
    /// What Refit installed and the config does not name. Each goes unless another package needs it.
    pub release: BTreeSet<String>,
    /// What the config no longer names, and stays. The package manager may still remove such a package for one that conflicts with it.
    pub let_go: BTreeSet<String>,
}

impl Request {
    /// An entry that something else has changed, and is wanted as before, is put right only to `repair` it.
    pub fn for_entries([old, new]: [&Packages; 2], installed: &Installed, repair: bool) -> Self {
        let mut request = Self::default();
        for (name, package) in new {
            let is_asked = repair
                || old
                    .get(name)
                    .is_none_or(|before| !before.asks_the_same(package));
            if package.allows(installed.version(name)) {
                request.keep.insert(name.clone(), package.clone());
            } else if is_asked {
                request.change.insert(name.clone(), package.clone());
            }
        }
        request
    }

    /// Whether each requested version comes from the store.
    pub fn only_restores(&self) -> bool {
        !self.restore.is_empty()
            && self
                .change
                .keys()
                .all(|name| self.restore.contains_key(name))
    }

    pub fn is_empty(&self) -> bool {
        self.change.is_empty() && self.restore.is_empty() && self.release.is_empty()
    }
}
