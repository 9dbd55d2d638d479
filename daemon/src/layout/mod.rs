//! From a config to the exact files and links that it means on this node.
//!
//! Enabling a unit, masking one and making the kubelet read its drop-in all
//! come down to paths, so that one transaction covers them. Nothing here writes.

mod accounts;
mod blocks;
mod paths;
mod sshd;
pub mod units;

use anyhow::{Context, Result};
use refit_proto::{config::Bytes, paths::is_within};

pub use accounts::AccountChanges;
pub use blocks::Blocks;

use crate::{
    machine::{Live, Machine},
    store::{Config, Login, Record, Subject},
    view::View,
};

/// What a config means besides the paths that it asks the view for.
pub struct Layout {
    pub logins: Vec<(Login, Bytes)>,
    pub accounts: AccountChanges,
    pub blocks: Blocks,
    pub notes: Vec<String>,
}

/// Only the files and blocks in some directories, for what must be known before the rest can be.
pub async fn lay_out_within(
    view: &mut View<'_>,
    config: &Config,
    old: &Record,
    directories: &[&str],
) -> Result<()> {
    let is_inside = |path: &String| {
        directories
            .iter()
            .any(|directory| is_within(path, directory))
    };
    let (mut part, mut known) = (Config::default(), Record::default());
    (part.paths, part.blocks, known.shared) = (
        config.paths.clone(),
        config.blocks.clone(),
        old.shared.clone(),
    );
    part.paths.retain(|path, _| is_inside(path));
    part.blocks.retain(|path, _| is_inside(path));
    known.shared.retain(|path, _| is_inside(path));
    lay_out(view, None::<&Live>, &part, &known, true)
        .await
        .map(drop)
}

/// `repair` is whether blocks that have drifted are written again. Where an entry names what
/// the node lacks, the error has that entry's [`Subject`] as a context.
pub async fn lay_out(
    view: &mut View<'_>,
    machine: Option<&impl Machine>,
    config: &Config,
    old: &Record,
    repair: bool,
) -> Result<Layout> {
    let mut notes = Vec::new();
    let (accounts, changes) =
        accounts::Accounts::lay_out(view, machine, config, &old.accounts, repair, &mut notes)
            .await?;
    for (path, entry) in &config.paths {
        paths::lay_out(view, &accounts, path, entry)?;
    }
    let blocks = blocks::lay_out(view, config, &old.shared, repair)?;
    notes.extend(units::lay_out(view, &config.units)?);
    for path in config.paths.keys() {
        notes.extend(units::lost_drop_in(view, path)?);
    }
    let mut logins = Vec::new();
    for (name, user) in &config.users {
        if machine.is_none() && accounts.is_to_come(name) {
            notes.push(format!(
                "user {name} waits for the running node, which creates the account"
            ));
            continue;
        }
        let own = accounts.logins(view, name, user);
        logins.extend(own.with_context(|| Subject::User(name.clone()))?);
    }
    accounts::leave_obstructed_directories(view, old)?;
    if config.users.values().any(|user| !user.ssh_keys.is_empty()) {
        notes.extend(sshd::authorized_keys(view)?);
    }
    for (name, shell) in config
        .accounts
        .iter()
        .filter_map(|(name, account)| Some((name, account.shell.as_ref()?)))
    {
        if machine.is_some() && view.meta(&view.resolve(shell)?)?.is_none() {
            notes.push(format!("{name} cannot log in: this node has no {shell}"));
        }
    }
    notes.extend(sshd::overridden(view)?);
    Ok(Layout {
        logins,
        accounts: changes,
        blocks,
        notes,
    })
}
