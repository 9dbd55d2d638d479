//! Refusing an update after which this node's next boot would not start the guard.
//!
//! Rendering refuses what would do that on any node. Here the node is compared
//! with what it will be, so nothing that it boots with today is refused.

mod dry_run;
mod mounts;
mod requirements;
mod unit;

use anyhow::Result;
use refit_proto::{early_boot, paths};

pub(super) use self::dry_run::verify;
use super::View;
use crate::{machine::Machine, store::operations::PathEdit};

/// `after` is the tree with the `edits` that `view` led to. Returns a note on what could not be checked.
pub async fn check(
    machine: &impl Machine,
    view: &View<'_>,
    after: &View<'_>,
    edits: &[PathEdit],
) -> Result<Option<String>> {
    let concerns_boot = |path: &str| path.contains("/systemd/") || path == mounts::FSTAB;
    if !edits.iter().any(|edit| concerns_boot(&edit.path)) {
        return Ok(None);
    }
    let before = View::live(view.store);
    // Rendering cannot see through a link. What is put back is the node's own.
    let wanted = edits.iter().map(|edit| &edit.path);
    for path in
        wanted.filter(|path| view.wants.contains_key(*path) || view.shared.contains_key(*path))
    {
        check_settings(after, path)?;
        if paths::below_unit_directory(path).is_some() && after.link(path)?.is_some() {
            for name in after.list(path)? {
                check_settings(after, &format!("{path}/{name}"))?;
            }
        }
    }
    mounts::check(&before, after)?;
    requirements::check(&before, after)?;
    dry_run::check(machine, &before, after).await
}

fn check_settings(view: &View, path: &str) -> Result<()> {
    if early_boot::applies_to(path) {
        early_boot::check(path, unit::text(view, path)?.as_bytes())?;
    }
    Ok(())
}
