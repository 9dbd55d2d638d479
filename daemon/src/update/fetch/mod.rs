//! All that an update needs from the network. It comes before the drain, and
//! changes nothing but the store.

mod distribution;
mod network;
mod packages;

use std::collections::BTreeSet;

use anyhow::{Context, Result};

pub use packages::PackageWork;

use super::Host;
use crate::{
    download::{self, Http},
    machine::Machine,
    mailbox::{PendingFile, Resolved},
    store::{Entry, Journal},
};

/// A config with nothing left to fetch.
pub struct Fetched {
    pub resolved: Resolved,
    pub packages: PackageWork,
    /// The paths whose contents are downloads.
    pub downloads: BTreeSet<String>,
}

impl Fetched {
    /// For a config that needs nothing from the network, and changes no package.
    pub fn as_it_is(resolved: Resolved) -> Self {
        let (packages, downloads) = Default::default();
        Self {
            resolved,
            packages,
            downloads,
        }
    }
}

/// `repair` is whether packages that something else has changed are put right.
pub async fn fetch<M: Machine>(
    host: &Host<'_, M>,
    journal: &Journal,
    resolved: &Resolved,
    repair: bool,
) -> Result<Fetched> {
    let (store, mut resolved) = (host.store, resolved.clone());
    let (old, pending) = (
        store.record(journal)?,
        std::mem::take(&mut resolved.pending),
    );
    if !pending.downloads.is_empty() {
        let network = network::of(host, &old, &resolved)?;
        for (path, PendingFile { job, mode, owner }) in pending.downloads.clone() {
            let contents = match host.machine {
                Some(machine) => machine.download(store, &network, &job).await,
                None => download::fetch(store, &Http::new(&network), &network.floors, &job),
            };
            let contents = contents.with_context(|| path.clone())?;
            resolved.config.paths.insert(
                path,
                Entry::File {
                    contents,
                    mode,
                    owner,
                },
            );
        }
    }
    let packages = packages::fetch(host, &old, &mut resolved, &pending, repair).await?;
    let downloads = pending.downloads.into_keys().collect();
    Ok(Fetched {
        resolved,
        packages,
        downloads,
    })
}
