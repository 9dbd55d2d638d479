//! From a config to the exact files and links that it means on this node.
//!
//! Enabling a unit, masking one and making the kubelet read its drop-in all
//! come down to paths, so that one transaction covers them. Nothing here writes.

mod accounts;
pub mod kubelet;
mod unit_file;
pub mod units;
mod view;
mod wiring;

use anyhow::{Context, Result};
use refit_proto::{
    config::{Bytes, Entry, NodeConfig},
    plan::Subject,
};

pub use unit_file::parse as assignments;
pub use view::View;
pub use wiring::{Size, is_kubelet_subject, kubelet_subject, wire};

use crate::{
    disk::{Item, Meta},
    store::Part,
};

/// Asks the view for the config's paths and units, and returns its logins.
pub fn lay_out(view: &mut View, config: &NodeConfig) -> Result<Vec<(Part, Bytes)>> {
    let accounts = accounts::Accounts::read(view)?;
    for (path, entry) in &config.paths {
        let meta = |mode, owner| -> Result<Meta> {
            let (uid, gid) = accounts.ids(owner).with_context(|| path.to_string())?;
            Ok(Meta::new(mode, uid, gid))
        };
        let item = match entry {
            Entry::File {
                contents,
                mode,
                owner,
            } => view.file(contents.clone(), meta(*mode, owner)?),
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
    let mut parts = Vec::new();
    for (name, user) in &config.users {
        let logins = accounts.logins(view, name, user);
        parts.extend(logins.with_context(|| format!("user {name}"))?);
    }
    Ok(parts)
}
