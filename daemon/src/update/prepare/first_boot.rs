//! The originals of a node that was born with its config.

use std::collections::BTreeSet;

use anyhow::Result;
use refit_proto::plan::Subject;

use crate::{
    disk::{Item, Tree},
    machine::Machine,
    store::Record,
};

/// What Ignition wrote is no original: it must go when its config does. Where
/// the file belongs to the distribution it stays, as what it replaced is lost.
pub async fn disown(tree: Tree<'_>, machine: &impl Machine, record: &mut Record) -> Result<()> {
    let mut born = BTreeSet::new();
    for (path, held) in &record.paths {
        // A link that enables one of the distribution's units may have been there before.
        let ours = match (&held.original, &held.subject) {
            (Item::Link { target, .. }, Some(Subject::Unit(_))) => target == "/dev/null",
            (original, _) => matches!(original, Item::File { .. } | Item::Link { .. }),
        };
        let written = ours && held.original.satisfies(&held.wanted);
        if written && !is_distributed(tree, machine, path).await? {
            born.insert(path.clone());
        }
    }
    for (path, held) in &mut record.paths {
        let leads_to_one =
            matches!(&held.original, Item::Link { target, .. } if born.contains(target));
        if born.contains(path) || leads_to_one {
            held.original = Item::Absent;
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
    for (program, flag) in [("dpkg-query", "--search"), ("rpm", "-qf")] {
        if machine.has_program(program) && machine.run(program, &[flag, path]).await.is_ok() {
            return Ok(true);
        }
    }
    Ok(false)
}
