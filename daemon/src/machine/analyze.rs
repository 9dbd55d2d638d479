//! Asking systemd about unit files that are not in place yet.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use refit_proto::text;

use crate::sys::program;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub enum UnitEntry {
    Text(String),
    Link(String),
}

/// A directory of units, by paths relative to it.
pub type UnitDirectory = BTreeMap<String, UnitEntry>;

fn write(path: &Path, entry: &UnitEntry) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match entry {
        UnitEntry::Text(text) => fs::write(path, text),
        UnitEntry::Link(target) => symlink(target, path),
    }
}

/// What `systemd-analyze verify` says about starting these targets from this directory alone.
pub async fn verify(directory: &UnitDirectory, targets: &[&str]) -> Result<String> {
    let temporary = tempfile::TempDir::with_prefix_in("refit-units-", "/run");
    let temporary = temporary.context("cannot make a directory in /run")?;
    // Only root may enter, because a unit can hold a password.
    fs::set_permissions(&temporary, fs::Permissions::from_mode(0o700))?;
    for (name, entry) in directory {
        write(&temporary.path().join(name), entry)
            .with_context(|| format!("cannot copy {name} to /run"))?;
    }
    let place = temporary.path().display().to_string();
    let targets = Vec::from_iter(targets.iter().map(|target| format!("{place}/{target}")));
    let mut arguments = vec!["verify", "--man=no"];
    arguments.extend(targets.iter().map(String::as_str));
    let variables = [("SYSTEMD_UNIT_PATH", place.as_str())];
    let output = program::output("systemd-analyze", &arguments, &variables, TIMEOUT).await?;
    let said = String::from_utf8_lossy(&output.stderr).replace(&format!("{place}/"), "");
    ensure!(
        output.status.success() || said.contains(".target"),
        "systemd-analyze ended with {}: {}",
        output.status,
        text::truncate(said.trim(), 300)
    );
    Ok(said)
}
