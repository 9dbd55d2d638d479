//! From a config to the exact files and links that it means on this node.
//!
//! Enabling a unit, masking one and making the kubelet read its drop-in all
//! come down to paths, so that one transaction covers them. Nothing here writes.

mod accounts;
pub mod control_plane;
pub mod early_boot;
pub mod ineffective;
pub mod kubelet;
mod settings;
mod unit_file;
pub mod units;
mod view;
mod wiring;

use anyhow::{Context, Result};
use refit_proto::config::Bytes;

pub use settings::Settings;
pub use unit_file::parse as assignments;
pub use view::View;
pub use wiring::{is_kubelet_subject, kubelet_subject, wire};

use crate::{
    disk::{Item, Meta},
    store::{Config, Entry, Login, Subject},
};

/// Asks the view for the config's paths and units, and returns its logins.
pub fn lay_out(view: &mut View, config: &Config) -> Result<Vec<(Login, Bytes)>> {
    let accounts = accounts::Accounts::read(view)?;
    for (path, entry) in &config.paths {
        let meta = |mode, owner| -> Result<Meta> {
            let (uid, gid) = accounts.ids(owner).with_context(|| path.clone())?;
            Ok(Meta::new(mode, uid, gid))
        };
        let item = match entry {
            Entry::File {
                contents,
                mode,
                owner,
            } => Item::File {
                contents: contents.clone(),
                meta: meta(*mode, owner)?,
            },
            Entry::Directory { mode, owner } => Item::Directory {
                meta: meta(*mode, owner)?,
            },
            Entry::Link { target, owner } => Item::Link {
                target: target.clone(),
                meta: meta(Meta::LINK_MODE, owner)?,
            },
        };
        view.want(path, item, &Subject::Path(path.clone()))?;
    }
    units::lay_out(view, &config.units)?;
    let mut logins = Vec::new();
    for (name, user) in &config.users {
        let own = accounts.logins(view, name, user);
        logins.extend(own.with_context(|| format!("user {name}"))?);
    }
    Ok(logins)
}
