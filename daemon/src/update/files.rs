//! Putting a script's paths and logins into their new state, or back.

use std::{collections::BTreeSet, io::ErrorKind};

use anyhow::Result;
use refit_proto::paths::is_within;

use crate::{
    disk::{Item, OnError, Tree, converge},
    machine::Machine,
    store::{Script, Store},
};

pub fn switch(store: &Store, script: &Script) -> Result<()> {
    // A login's file goes before its directory does, and comes after it.
    let logins = |going: bool| {
        let mut parts = script
            .part_edits
            .iter()
            .filter(|edit| edit.after.is_none() == going);
        parts.try_for_each(|edit| edit.part.write(store.tree, &edit.after))
    };
    logins(true)?;
    let targets: Vec<_> = script.edits.iter().map(|e| (&*e.path, &e.after)).collect();
    converge(
        store.tree,
        &targets,
        |digest| store.object(digest),
        OnError::Stop,
    )?;
    logins(false)
}

/// Restores all that it can, other than what lies under the `missing` mount points.
pub fn restore(store: &Store, script: &Script, missing: &[&String]) -> Result<()> {
    let reachable = |path: &str| !missing.iter().any(|mount| is_within(path, mount));
    let logins = |going: bool| -> Vec<_> {
        let parts = script
            .part_edits
            .iter()
            .filter(|edit| edit.before.is_none() == going);
        let parts = parts.filter(|edit| reachable(edit.part.path()));
        parts
            .map(|edit| edit.part.write(store.tree, &edit.before))
            .collect()
    };
    let gone = logins(true);
    let edits = script.edits.iter().filter(|edit| reachable(&edit.path));
    let targets: Vec<_> = edits.map(|edit| (&*edit.path, &edit.before)).collect();
    let paths = converge(
        store.tree,
        &targets,
        |digest| store.object(digest),
        OnError::GoOn,
    );
    gone.into_iter()
        .chain([paths])
        .chain(logins(false))
        .collect()
}

/// A config can leave a boot with read-only file systems. Returns whether one was.
pub fn thaw<'a>(
    tree: Tree,
    machine: &impl Machine,
    directories: impl IntoIterator<Item = &'a str>,
) -> Result<bool> {
    let mut frozen = false;
    for directory in BTreeSet::from_iter(directories) {
        if tree
            .0
            .room(directory)
            .is_err_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem)
        {
            machine.make_writable(directory)?;
            frozen = true;
        }
    }
    Ok(frozen)
}

/// A replaced file keeps its SELinux label. A new one gets the policy's.
pub async fn label(machine: &impl Machine, script: &Script) -> Result<()> {
    if !machine.facts()?.selinux || !machine.has_program("restorecon") {
        return Ok(());
    }
    let edits = script
        .edits
        .iter()
        .filter(|edit| edit.before == Item::Absent);
    let parts = script
        .part_edits
        .iter()
        .filter(|edit| edit.before.is_none());
    let paths: Vec<_> = edits
        .map(|e| &*e.path)
        .chain(parts.map(|e| e.part.path()))
        .collect();
    for paths in paths.chunks(100) {
        machine
            .run("restorecon", &[&["-i"], paths].concat())
            .await?;
    }
    Ok(())
}
