//! All that an update needs from the network and from the package database. It comes
//! before the drain, and changes nothing but the store.

mod dropped_packages;
mod managed_packages;
mod network;
mod originals;
mod package_files;
mod package_work;
mod packages;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use refit_proto::api::Withdrawn;

pub use originals::{Originals, is_compiled};
pub use package_work::PackageWork;

use super::Host;
use crate::{
    download::{self, Http},
    mailbox::{PendingFile, Resolved},
    platform::packages::Repositories,
    store::{Entry, Journal},
    way_back::Leaving,
};

/// A config with nothing left to fetch.
pub struct Fetched {
    pub resolved: Resolved,
    pub packages: PackageWork,
    pub originals: Originals,
    /// The paths whose contents are downloads.
    pub downloads: BTreeSet<String>,
    /// Whether software goes back to versions that the store has. The newer ones may be what fills the disk.
    pub is_going_back: bool,
}

/// What an update does besides going from one config to the next.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// Whether packages that have drifted are put right.
    pub repairs_packages: bool,
    pub withdrawn: &'a Withdrawn,
}

impl Fetched {
    /// For a config that needs nothing from the network, and changes no package.
    pub fn as_it_is(resolved: Resolved) -> Self {
        let (packages, originals, downloads) = Default::default();
        Self {
            resolved,
            packages,
            originals,
            downloads,
            is_going_back: false,
        }
    }

    /// For going back after a failed boot or in a watch, which has only what is on the node.
    pub fn for_going_back<M>(
        host: &Host<'_, M>,
        journal: &Journal,
        resolved: Resolved,
        packages: PackageWork,
    ) -> Result<Self> {
        let (store, mut originals) = (host.store, Originals::default());
        let old = store.record(journal)?;
        originals.find_programs(store, &old, &resolved.config, |_| Leaving::FailedBoot)?;
        let missing =
            package_files::find(store, &old, &resolved.config, &packages, &mut originals)?;
        missing
            .into_iter()
            .for_each(|file| file.leave_outdated(&mut originals));
        Ok(Self {
            packages,
            originals,
            ..Self::as_it_is(resolved)
        })
    }
}

pub async fn fetch<M: Repositories>(
    host: &Host<'_, M>,
    journal: &Journal,
    resolved: &Resolved,
    terms: Terms<'_>,
) -> Result<Fetched> {
    let (store, mut resolved) = (host.store, resolved.clone());
    let (mut old, pending) = (
        store.record(journal)?,
        std::mem::take(&mut resolved.pending),
    );
    let mut is_going_back = false;
    if !pending.downloads.is_empty() {
        let network = network::of(host, &old, &resolved)?;
        for (path, PendingFile { job, mode, owner }) in pending.downloads.clone() {
            let contents = match host.machine {
                Some(machine) => machine.download(store, &network, &job).await,
                None => download::fetch(store, &Http::new(&network), &network.floors, &job),
            };
            let contents = contents.with_context(|| path.clone())?;
            let mut previous = old.paths.values().flat_map(|managed| &managed.previous);
            is_going_back |= previous.any(|item| item.contents() == Some(&contents));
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
    let mut originals = Originals::default();
    let leaving = |path: &str| Leaving::of(path, &terms.withdrawn.programs);
    originals.find_programs(store, &old, &resolved.config, leaving)?;
    originals.apply_to(&mut old);
    let packages = packages::fetch(host, journal, &old, &mut resolved, &pending, terms).await?;
    for file in package_files::find(store, &old, &resolved.config, &packages, &mut originals)? {
        file.fetch(host, &old, &resolved, &mut originals).await;
    }
    let downloads = pending.downloads.into_keys().collect();
    Ok(Fetched {
        is_going_back: is_going_back || packages.is_going_back,
        resolved,
        packages,
        originals,
        downloads,
    })
}
