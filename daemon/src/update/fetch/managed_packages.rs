//! Which packages Refit manages after an update, and which of their versions it keeps. Pure.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::config::Package;

use crate::store::{Displaced, ManagedPackage, ManagedPackages, PackageChange};

/// What Refit manages once the changes are made, when the config's entries go from the first to the second.
/// `undone` are the packages that an undo takes to an earlier version.
pub fn managed_after(
    old: &ManagedPackages,
    changes: &[PackageChange],
    [named_before, named]: [&BTreeMap<String, Package>; 2],
    undone: &BTreeSet<String>,
    mut displaced: BTreeMap<String, Displaced>,
) -> ManagedPackages {
    let mut managed = old.clone();
    for (name, package) in &mut managed {
        if named
            .get(name)
            .is_some_and(|entry| named_before.get(name) != Some(entry))
        {
            package.previous.clone_from(&package.present);
        }
    }
    let changed = changes.iter().map(|change| &change.name);
    let changed_entries: BTreeSet<_> = changed
        .filter(|name| named.contains_key(*name))
        .cloned()
        .collect();
    for change in changes {
        // What a repair replaces, or an undo, is no version to go back to.
        let is_repair = named
            .get(&change.name)
            .is_some_and(|entry| named_before.get(&change.name) == Some(entry));
        let package = managed
            .entry(change.name.clone())
            .or_insert(ManagedPackage {
                original: if is_repair {
                    &change.after
                } else {
                    &change.before
                }
                .clone(),
                is_automatic: change.is_automatic,
                ..ManagedPackage::default()
            });
        if undone.contains(&change.name) {
            package.previous.clone_from(&change.after);
        } else if !is_repair {
            package.previous = change
                .before
                .clone()
                .filter(|_| change.before != package.original);
        }
        package.present.clone_from(&change.after);
        if !named.contains_key(&change.name) {
            package.changed_with.clone_from(&changed_entries);
        }
    }
    for (name, package) in &mut managed {
        package.displaced = displaced.remove(name).unwrap_or_default();
    }
    managed.retain(|_, package| match (&package.original, &package.present) {
        (Some(_), Some(present)) => package
            .earlier_versions()
            .any(|file| file.version != present.version),
        (original, present) => original.is_some() || present.is_some(),
    });
    let of_named = managed.iter().filter(|(name, _)| named.contains_key(*name));
    let versions: BTreeSet<_> = of_named
        .flat_map(|(_, package)| package.earlier_versions())
        .map(|file| file.version.clone())
        .collect();
    managed.retain(|_, package| {
        package.original.is_none()
            || package
                .earlier_versions()
                .any(|file| versions.contains(&file.version))
            || package
                .changed_with
                .iter()
                .any(|name| named.contains_key(name))
    });
    managed
}
