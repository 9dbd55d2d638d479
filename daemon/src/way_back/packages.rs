//! Which packages go back, and to which version.

use std::collections::{BTreeMap, BTreeSet};

use super::Leaving;
use crate::{
    platform::packages::Installed,
    store::{ManagedPackage, ManagedPackages, PackageChange, PackageFile},
};

/// A package that Refit has changed, and that the new config does not name.
#[derive(Clone, Copy)]
pub struct Dropped<'a> {
    pub package: &'a ManagedPackage,
    pub installed: Option<&'a str>,
    /// Whether it is a kernel, or has a program such as the kubelet. Without it the node would run an older one.
    pub is_node_software: bool,
    /// Whether the installed version is older than the one that the node had at first.
    pub is_downgraded: bool,
    pub leaving: Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDrop<'a> {
    /// The package stays as it is, and is no longer Refit's.
    Keep,
    /// The package goes, unless another package needs it.
    Remove,
    Restore(&'a PackageFile),
}

pub fn on_drop(dropped: Dropped<'_>) -> OnDrop<'_> {
    let Dropped {
        package,
        installed,
        is_node_software,
        is_downgraded,
        leaving,
    } = dropped;
    let previous = leaving
        .earlier(package.previous.as_ref(), package.present.as_ref())
        .or(package.original.as_ref());
    let is_withdrawn =
        leaving != Leaving::Dropped && PackageFile::version_of(previous) != installed;
    match &package.original {
        None if !is_node_software => OnDrop::Remove,
        _ if !package.is_as_left(installed) => OnDrop::Keep,
        _ if is_withdrawn => previous.map_or(OnDrop::Remove, OnDrop::Restore),
        Some(original) if !is_node_software && (installed.is_none() || is_downgraded) => {
            OnDrop::Restore(original)
        }
        _ => OnDrop::Keep,
    }
}

/// The dependencies that can go back with a package.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Companions {
    /// The packages of one source must have equal versions, so these have to go back.
    pub required: BTreeMap<String, PackageFile>,
    /// These changed in the same update, and go back unless another package needs their present version.
    pub optional: BTreeMap<String, PackageFile>,
}

/// `unnamed` are the packages that Refit has changed and that neither config names.
pub fn companions(
    unnamed: &ManagedPackages,
    installed: &Installed,
    name: &str,
    target: &PackageFile,
) -> Companions {
    let mut companions = Companions::default();
    for (other, package) in unnamed
        .iter()
        .filter(|(other, package)| package.is_as_left(installed.version(other)))
    {
        let mut earlier = package
            .earlier_versions()
            .filter(|file| Some(*file) != package.present.as_ref());
        if let Some(file) = package
            .earlier_versions()
            .find(|file| file.version == target.version)
        {
            companions.required.insert(other.clone(), file.clone());
        } else if let Some(file) = earlier
            .next()
            .filter(|_| package.changed_with.contains(name))
        {
            companions.optional.insert(other.clone(), file.clone());
        }
    }
    companions
}

/// The packages that are not at the version from which their change leads back.
pub fn changed_by_others(back: &[PackageChange], installed: &Installed) -> BTreeSet<String> {
    let differs = |change: &&PackageChange| {
        installed.version(&change.name) != PackageFile::version_of(change.before.as_ref())
    };
    back.iter()
        .filter(differs)
        .map(|change| change.name.clone())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::{
        Leaving::{Undone, Unfinished},
        *,
    };
    use crate::disk::Digest;

    fn file(version: &str) -> Option<PackageFile> {
        let file = Digest::of(b"");
        (!version.is_empty()).then(|| PackageFile {
            version: version.into(),
            file,
        })
    }

    #[test]
    fn a_dropped_entry_lowers_no_version_unless_it_is_withdrawn() {
        const DROPPED: Leaving = Leaving::Dropped;
        #[rustfmt::skip]
        let cases = [
            // Original, previous, as Refit left it, installed, is node software.
            (["1", "", "2", "2"], false, DROPPED, "keep"),
            (["2", "", "1", "1"], false, DROPPED, "2"),
            (["1", "", "", ""], false, DROPPED, "1"),
            (["", "", "1", "1"], false, DROPPED, "remove"),
            (["", "", "1", "1"], true, DROPPED, "keep"),
            (["", "", "1", "1"], true, Undone, "remove"),
            (["", "1", "2", "2"], true, Undone, "1"),
            (["1", "", "2", "2"], false, Undone, "1"),
            (["1", "2", "3", "3"], false, Undone, "2"),
            (["1", "2", "2", "2"], false, Unfinished, "keep"),
            (["1", "2", "2", "2"], false, Undone, "1"),
            (["1", "", "2", "5"], false, Undone, "keep"),
        ];
        for case
        @ ([original, previous, present, installed], is_node_software, leaving, expected) in
            cases
        {
            let package = ManagedPackage {
                original: file(original),
                previous: file(previous),
                present: file(present),
                ..ManagedPackage::default()
            };
            let installed = Some(installed).filter(|version| !version.is_empty());
            let found = match on_drop(Dropped {
                package: &package,
                installed,
                is_node_software,
                is_downgraded: installed.is_some_and(|installed| installed < original),
                leaving,
            }) {
                OnDrop::Keep => "keep",
                OnDrop::Remove => "remove",
                OnDrop::Restore(file) => &file.version,
            };
            assert_eq!(found, expected, "{case:?}");
        }
    }
}
