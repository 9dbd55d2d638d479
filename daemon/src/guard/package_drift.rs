//! Packages that are not as the config asks, by the node's package database.

use std::collections::BTreeMap;

use refit_proto::config::Package;
use serde::Serialize;

use crate::{
    platform::packages::Installed,
    store::{PackageChange, PackageFile, Unrestored},
};

/// `refitd status -o json` prints this: add fields, and change none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[display("package {name} ({problem})")]
pub struct DriftedPackage {
    pub name: String,
    /// `None` if the package is not installed.
    pub installed: Option<String>,
    pub problem: String,
}

/// Whether a change that an undo could not take back is still in place, in whole or in part.
pub fn is_unrestored(change: &PackageChange, installed: &Installed) -> bool {
    let version = installed.version(&change.name);
    version == PackageFile::version_of(change.after.as_ref())
        || !installed.has(&change.name, version)
}

pub fn find(
    entries: &BTreeMap<String, Package>,
    unrestored: Option<&Unrestored>,
    installed: &Installed,
) -> Vec<DriftedPackage> {
    let state = |name: &str| match installed.version(name) {
        None => "it is not installed".to_owned(),
        Some(version) if installed.has(name, Some(version)) => format!("{version} is installed"),
        Some(version) => format!("{} has not finished {version}", installed.installer),
    };
    let mut problems = BTreeMap::new();
    for (name, entry) in entries {
        let version = installed.version(name);
        if !entry.allows(version) || !installed.has(name, version) {
            let wanted = match &entry.version {
                Some(version) => format!(", and the config asks for {version}"),
                None if entry.absent => ", and the config lists it as absent".to_owned(),
                None => String::new(),
            };
            problems.insert(name, state(name) + &wanted);
        }
    }
    let changes = unrestored.into_iter().flat_map(|left| &left.changes);
    for change in changes.filter(|change| is_unrestored(change, installed)) {
        let goal = change
            .before
            .as_ref()
            .map_or("remove it".to_owned(), |file| {
                format!("put back {}", file.version)
            });
        problems.insert(
            &change.name,
            format!("{}, and an undo could not {goal}", state(&change.name)),
        );
    }
    let describe = |(name, problem): (&String, String)| DriftedPackage {
        name: name.clone(),
        installed: installed.version(name).map(str::to_owned),
        problem,
    };
    problems.into_iter().map(describe).collect()
}
