//! What the sysctls were before a config set them, so that removing one needs no reboot.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use refit_proto::plan::is_sysctl_file;

use super::edits::Edits;
use crate::{
    machine::Machine,
    operation::sysctls::keys,
    store::{Record, operations::Sysctls},
    view::View,
};

#[derive(Default)]
pub struct Removed {
    /// The keys that no file sets any more, with their originals.
    pub reset: BTreeMap<String, String>,
    /// By file, one such key whose original is not known.
    pub unknown: BTreeMap<String, String>,
}

/// Puts the originals of the keys that are set after the update into its record.
pub fn track(
    machine: Option<&impl Machine>,
    next: &View,
    old: &Record,
    edits: &mut Edits,
) -> Result<Removed> {
    edits.record.sysctls.clone_from(&old.sysctls);
    let (edited, mut removed) = (Sysctls::files_in(&edits.paths), Removed::default());
    let Some(machine) = machine.filter(|_| !edited.is_empty()) else {
        return Ok(removed);
    };
    let live = View::live(next.store);
    let managed = old.paths.keys().chain(old.shared.keys());
    let files: BTreeSet<_> = managed
        .filter(|path| is_sysctl_file(path))
        .chain(&edited)
        .collect();
    let (mut before, mut after) = (BTreeMap::new(), BTreeSet::new());
    for path in files.into_iter().filter(|path| path.ends_with(".conf")) {
        before.extend(
            keys(machine, &live, path)?
                .into_iter()
                .map(|key| (key, path)),
        );
        after.extend(keys(machine, next, path)?);
    }
    let originals = &mut edits.record.sysctls;
    for key in after.iter().filter(|key| !before.contains_key(*key)) {
        if let Some(value) = machine.sysctl(key) {
            originals.entry(key.clone()).or_insert(value);
        }
    }
    for (key, path) in before.into_iter().filter(|(key, _)| !after.contains(key)) {
        match originals.remove(&key) {
            Some(value) => removed.reset.insert(key, value),
            None if machine.sysctl(&key).is_none() => None,
            None => removed.unknown.insert(path.clone(), key),
        };
    }
    originals.retain(|key, _| after.contains(key));
    Ok(removed)
}
