//! The originals of a node that was provisioned with its config.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::{
    disk::{Item, Tree},
    machine::Machine,
    platform::packages,
    store::{Record, Subject},
};

/// What Ignition wrote is not an original: it must go when its config does. Where
/// the file belongs to the distribution it stays, as what it replaced is lost.
pub async fn forget_originals(
    tree: Tree<'_>,
    machine: &impl Machine,
    record: &mut Record,
) -> Result<()> {
    let mut provisioned = BTreeSet::new();
    for (path, managed) in &record.paths {
        // A link that enables one of the distribution's units may have been there before.
        let ours = match (&managed.original, &managed.subject) {
            (Item::Link { target, .. }, Some(Subject::Unit(_))) => target == "/dev/null",
            (original, _) => matches!(original, Item::File { .. } | Item::Link { .. }),
        };
        let written = ours && managed.original.satisfies(&managed.wanted);
        if written && !is_distributed(tree, machine, path).await? {
            provisioned.insert(path.clone());
        }
    }
    for (path, managed) in &mut record.paths {
        let links_to_provisioned =
            matches!(&managed.original, Item::Link { target, .. } if provisioned.contains(target));
        if provisioned.contains(path) || links_to_provisioned {
            managed.original = Item::Absent;
        }
    }
    Ok(())
}

async fn is_distributed(tree: Tree<'_>, machine: &impl Machine, path: &str) -> Result<bool> {
    // Every system has these, though no package may list them.
    const BASIC: [&str; 5] = [
        "/etc/fstab",
        "/etc/hostname",
        "/etc/hosts",
        "/etc/localtime",
        "/etc/resolv.conf",
    ];
    if BASIC.contains(&path) || tree.stat(&format!("/usr{path}"))?.is_some() {
        return Ok(true);
    }
    packages::has_owner(machine, path).await
}
