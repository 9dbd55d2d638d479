//! Refusing an update after which this node's next boot would not start the guard.
//!
//! Rendering refuses what would do that on any node. Here the node is compared
//! with what it will be, so nothing that it boots with today is refused.

pub mod dry_run;
pub mod mounts;
pub mod requirements;

use anyhow::Result;
use refit_proto::{early_boot, paths};

use super::Update;
use crate::{platform::systemd, view::View};

pub fn is_affected<M>(update: &Update<M>) -> bool {
    let mut paths = update.edits.iter().map(|edit| &edit.path);
    paths.any(|path| path.contains("/systemd/") || path == mounts::FSTAB)
}

/// Repeats the check that rendering makes of units' settings, since rendering cannot see through a link.
pub fn check_settings<M>(update: &Update<M>) -> Result<()> {
    let (view, after) = (update.desired, update.after);
    let paths = update.edits.iter().map(|edit| &edit.path);
    // What is put back is the node's own.
    for path in
        paths.filter(|path| view.wants.contains_key(*path) || view.shared.contains_key(*path))
    {
        check_file(after, path)?;
        if paths::below_unit_directory(path).is_some() && after.link(path)?.is_some() {
            for name in after.list(path)? {
                check_file(after, &format!("{path}/{name}"))?;
            }
        }
    }
    Ok(())
}

fn check_file(view: &View, path: &str) -> Result<()> {
    if early_boot::applies_to(path) {
        early_boot::check(path, systemd::text(view, path)?.as_bytes())?;
    }
    Ok(())
}
