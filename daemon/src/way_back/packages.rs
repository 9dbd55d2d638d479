//! Which packages go back, and to which version.

use std::collections::{BTreeMap, BTreeSet};

use super::Leaving;
use crate::{
    apt::{Installed, Relation, Relations, is_older},
    store::{Deb, ManagedPackage, ManagedPackages, PackageChange},
};

/// How the undo of a trial takes away a package that the update installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// The package's config files stay, as the node had them before.
    KeepingConfigFiles,
    /// The package's config files go too. Its purge script does not run, because that script
    /// deletes data which the node may have had before the update.
    WithConfigFiles,
}

pub fn after_trial(change: &PackageChange) -> Removal {
    if change.is_new {
        Removal::WithConfigFiles
    } else {
        Removal::KeepingConfigFiles
    }
}

/// A package that Refit has changed, and that the new config does not name.
#[derive(Clone, Copy)]
pub struct Dropped<'a> {
    pub package: &'a ManagedPackage,
    pub installed: Option<&'a str>,
    /// Whether it is a kernel, or has a program such as the kubelet. Without it the node would run an older one.
    pub is_node_software: bool,
    pub leaving: Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDrop<'a> {
    /// The package stays as it is, and is no longer Refit's.
    Keep,
    /// The package goes, unless another package needs it.
    Remove,
    Restore(&'a Deb),
}

pub fn on_drop(dropped: Dropped<'_>) -> OnDrop<'_> {
    let Dropped {
        package,
        installed,
        is_node_software,
        leaving,
    } = dropped;
    let previous = leaving
        .earlier(package.previous.as_ref(), package.present.as_ref())
        .or(package.original.as_ref());
    let is_withdrawn = leaving != Leaving::Dropped && Deb::version_of(previous) != installed;
    match &package.original {
        None if !is_node_software => OnDrop::Remove,
        _ if !package.is_as_left(installed) => OnDrop::Keep,
        _ if is_withdrawn => previous.map_or(OnDrop::Remove, OnDrop::Restore),
        Some(original)
            if !is_node_software
                && installed.is_none_or(|now| is_older(now, &original.version)) =>
        {
            OnDrop::Restore(original)
        }
        _ => OnDrop::Keep,
    }
}

/// The dependencies that can go back with a package.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Companions {
    /// The packages of one source must have equal versions, so these have to go back.
    pub required: BTreeMap<String, Deb>,
    /// These changed in the same update, and go back unless another package needs their present version.
    pub optional: BTreeMap<String, Deb>,
}

/// `unnamed` are the packages that Refit has changed and that neither config names.
pub fn companions(
    unnamed: &ManagedPackages,
    installed: &Installed,
    name: &str,
    target: &Deb,
) -> Companions {
    let mut companions = Companions::default();
    for (other, package) in unnamed
        .iter()
        .filter(|(other, package)| package.is_as_left(installed.version(other)))
    {
        let mut earlier = package
            .earlier_versions()
            .filter(|deb| Some(*deb) != package.present.as_ref());
        if let Some(deb) = package
            .earlier_versions()
            .find(|deb| deb.version == target.version)
        {
            companions.required.insert(other.clone(), deb.clone());
        } else if let Some(deb) = earlier
            .next()
            .filter(|_| package.changed_with.contains(name))
        {
            companions.optional.insert(other.clone(), deb.clone());
        }
    }
    companions
}

/// The packages that are not at the version from which their change leads back.
pub fn changed_by_others(back: &[PackageChange], installed: &Installed) -> BTreeSet<String> {
    let differs = |change: &&PackageChange| {
        installed.version(&change.name) != Deb::version_of(change.before.as_ref())
    };
    back.iter()
        .filter(differs)
        .map(|change| change.name.clone())
        .collect()
}

/// The packages of `back` that must stay as they are, for every dependency to hold that holds now.
/// In `back`, `None` is a removal.
pub fn needed(
    installed: &BTreeMap<String, Relations>,
    mut back: BTreeMap<String, Option<Relations>>,
) -> BTreeSet<String> {
    let mut needed = BTreeSet::new();
    while let Some(name) = first_breaking_change(installed, &back) {
        back.remove(&name);
        needed.insert(name);
    }
    needed
}

fn first_breaking_change<'a>(
    installed: &'a BTreeMap<String, Relations>,
    back: &'a BTreeMap<String, Option<Relations>>,
) -> Option<String> {
    let unchanged = installed
        .iter()
        .filter(|(name, _)| !back.contains_key(*name));
    let changed = back
        .iter()
        .filter_map(|(name, package)| Some((name, package.as_ref()?)));
    let after: Vec<_> = changed.chain(unchanged).collect();
    let mut offering = BTreeMap::<&str, Vec<_>>::new();
    for &(name, package) in &after {
        for offered in package.offered_names() {
            offering.entry(offered).or_default().push((name, package));
        }
    }
    let if_changed = |name: &'_ String| back.contains_key(name).then(|| name.clone());
    after.iter().find_map(|&(name, package)| {
        let meeting = |relation: &'a Relation| {
            let candidates = offering.get(&*relation.name).into_iter().flatten();
            candidates
                .filter(move |(_, other)| other.meets(relation))
                .map(|(other, _)| *other)
        };
        let mut unmet = package
            .needs
            .iter()
            .filter(|any| any.iter().flat_map(meeting).next().is_none());
        let of_dependency = unmet.find_map(|any| {
            let met_it = |other: &&String| {
                installed
                    .get(*other)
                    .is_some_and(|now| any.iter().any(|relation| now.meets(relation)))
            };
            back.keys()
                .find(met_it)
                .cloned()
                .or_else(|| if_changed(name))
        });
        of_dependency.or_else(|| {
            let mut excluded = package.excludes.iter().flat_map(meeting);
            excluded.find_map(|other| {
                if_changed(name)
                    .or(if_changed(other))
                    .filter(|_| other != name)
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::{
        Leaving::{Undone, Unfinished},
        *,
    };
    use crate::disk::Digest;

    fn deb(version: &str) -> Option<Deb> {
        let file = Digest::of(b"");
        (!version.is_empty()).then(|| Deb {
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
            (["2.36-9", "", "2.36-10", "2.36-10"], false, DROPPED, "keep"),
            (["2.36-10", "", "2.36-9", "2.36-9"], false, DROPPED, "2.36-10"),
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
                original: deb(original),
                previous: deb(previous),
                present: deb(present),
                ..ManagedPackage::default()
            };
            let installed = Some(installed).filter(|version| !version.is_empty());
            let found = match on_drop(Dropped {
                package: &package,
                installed,
                is_node_software,
                leaving,
            }) {
                OnDrop::Keep => "keep",
                OnDrop::Remove => "remove",
                OnDrop::Restore(deb) => &deb.version,
            };
            assert_eq!(found, expected, "{case:?}");
        }
    }

    /// Each package is its name, version, dependencies, conflicts and what it provides. A name alone is a removal.
    fn staying(installed: &[&str], back: &[&str]) -> String {
        let parse = |text: &&str| {
            let (name, rest) = text.split_once(';').unwrap_or((text, ""));
            let line = format!("{name};all;{rest};;;").replace(';', "\t");
            (
                name.to_owned(),
                Relations::parse(&line).filter(|_| !rest.is_empty()),
            )
        };
        let installed = installed
            .iter()
            .map(parse)
            .map(|(name, package)| (name, package.unwrap()));
        let names: Vec<_> = needed(&installed.collect(), back.iter().map(parse).collect())
            .into_iter()
            .collect();
        names.join(" ")
    }

    #[test]
    fn what_another_package_needs_stays() {
        let pair = ["app;2;lib (= 2)", "lib;2"];
        let back = ["app;1;lib (= 1)", "lib;1"];
        assert_eq!(staying(&pair, &back), "");
        assert_eq!(
            staying(&[pair[0], pair[1], "tool;1;lib:any (>= 2~rc1)"], &back),
            "app lib"
        );
        assert_eq!(
            staying(&[pair[0], pair[1], "tool;1;app"], &["app", "lib"]),
            "app lib"
        );
        assert_eq!(staying(&["a;1", "b;1", "tool;1;a | b"], &["a"]), "");
        assert_eq!(
            staying(&["mta;1;;mail;mail", "tool;1;mail"], &["mta"]),
            "mta"
        );
        assert_eq!(staying(&["lib;2", "tool;1;;lib (<< 2)"], &["lib;1"]), "lib");
        assert_eq!(staying(&["lib;2", "broken;1;missing"], &["lib;1"]), "");
    }
}
