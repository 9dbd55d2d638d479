//! Adds to a request for apt what follows from the entries that go back or leave the config.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use refit_proto::{api::Withdrawn, plan::Component};

use super::relations;
use crate::{
    apt::{Installed, Request, is_older},
    machine::Machine,
    store::{Deb, ManagedPackage, ManagedPackages, Package, Store},
    way_back::{
        Leaving,
        packages::{Companions, Dropped, OnDrop, companions, on_drop},
    },
};

const KERNEL: &str = "linux-image-";

pub struct Entries<'a, M> {
    pub store: &'a Store<'a>,
    pub machine: &'a M,
    /// The config's entries before the update and after it.
    pub old: &'a BTreeMap<String, Package>,
    pub new: &'a BTreeMap<String, Package>,
    pub managed: &'a ManagedPackages,
    pub marked_manual: &'a BTreeSet<String>,
    pub withdrawn: &'a Withdrawn,
    pub installed: &'a Installed,
}

impl<M: Machine> Entries<'_, M> {
    /// A kernel does not count if another takes its place, or if `kernelType` no longer asks for its kind.
    async fn is_node_software(&self, name: &str) -> Result<bool> {
        if let Some(release) = name.strip_prefix(KERNEL) {
            let is_replaced = self.new.iter().any(|(other, entry)| {
                other.starts_with(KERNEL) && !entry.absent && !self.old.contains_key(other)
            });
            return Ok(!is_replaced && !release.starts_with("rt-") && release != "realtime");
        }
        let Some(status) = self.installed.get(name) else {
            return Ok(false);
        };
        let files = self
            .machine
            .run("dpkg-query", &["--listfiles", &status.id])
            .await?;
        Ok(files.lines().any(|path| Component::at_path(path).is_some()))
    }

    /// What Refit installed and nothing names. A dependency that someone has since installed by hand is theirs.
    fn is_unwanted(&self, name: &str, package: &ManagedPackage) -> bool {
        let is_ours = self.installed.get(name).is_some_and(|now| {
            !now.is_held
                && (now.is_automatic || !package.is_automatic || self.marked_manual.contains(name))
        });
        is_ours && package.original.is_none() && !self.new.contains_key(name)
    }

    /// Returns the notes.
    pub async fn complete(&self, request: &mut Request) -> Result<Vec<String>> {
        let (mut notes, mut removes) = (Vec::new(), false);
        for (name, package) in self.managed {
            if let Some(entry) = request.change.get(name) {
                // The repository may no longer have a version that a config goes back to.
                let stored = package
                    .earlier_versions()
                    .chain(&package.present)
                    .find(|deb| Some(&deb.version) == entry.version.as_ref());
                request
                    .restore
                    .extend(stored.map(|deb| (name.clone(), deb.clone())));
            } else if self.old.contains_key(name) && !self.new.contains_key(name) {
                let dropped = Dropped {
                    package,
                    installed: self.installed.version(name),
                    is_node_software: self.is_node_software(name).await?,
                    leaving: Leaving::of(name, &self.withdrawn.packages),
                };
                match on_drop(dropped) {
                    OnDrop::Remove => {
                        removes = true;
                        continue;
                    }
                    OnDrop::Restore(deb)
                        if dropped.leaving == Leaving::Dropped
                            && self.lowers_a_companion(name, deb) =>
                    {
                        notes.push(format!("the package {name} is not put back at {}, because that would downgrade other packages", deb.version));
                    }
                    OnDrop::Restore(deb) => drop(request.restore.insert(name.clone(), deb.clone())),
                    OnDrop::Keep => notes.extend(dropped.installed.map(|version| {
                        format!("the package {name} stays at {version}, and is no longer managed")
                    })),
                }
                request.let_go.insert(name.clone());
            }
        }
        let forgotten = self.old.keys().filter(|name| {
            self.withdrawn.has_package(name)
                && !self.new.contains_key(*name)
                && !self.managed.contains_key(*name)
        });
        notes.extend(forgotten.filter_map(|name| {
    let version = self.installed.version(name)?;
    Some(format!("the package {name} stays at {version}, since the node has no record of an earlier version; to go back, name one"))
}));
        self.add_companions(request).await?;
        if removes || !request.is_empty() {
            let unwanted = self.managed.iter().filter(|(name, package)| {
                self.is_unwanted(name, package)
                    && !request.let_go.contains(*name)
                    && !request.restore.contains_key(*name)
            });
            request.release = unwanted.map(|(name, _)| name.clone()).collect();
        }
        Ok(notes)
    }

    fn companions(&self, name: &str, target: &Deb) -> Companions {
        let mut unnamed = self.managed.clone();
        unnamed.retain(|name, _| !self.old.contains_key(name) && !self.new.contains_key(name));
        companions(&unnamed, self.installed, name, target)
    }

    fn is_downgrade(&self, name: &str, target: &Deb) -> bool {
        self.installed
            .version(name)
            .is_some_and(|now| is_older(&target.version, now))
    }

    fn lowers_a_companion(&self, name: &str, target: &Deb) -> bool {
        let required = self.companions(name, target).required;
        required
            .iter()
            .any(|(other, deb)| self.is_downgrade(other, deb))
    }

    async fn add_companions(&self, request: &mut Request) -> Result<()> {
        let mut optional = BTreeMap::<String, Deb>::new();
        for (name, target) in request.restore.clone() {
            let found = self.companions(&name, &target);
            request.restore.extend(found.required);
            optional.extend(
                found
                    .optional
                    .into_iter()
                    .filter(|_| self.is_downgrade(&name, &target)),
            );
        }
        // What a package from a repository will need is not known yet.
        let is_all_known = request.only_restores();
        optional.retain(|name, _| {
            is_all_known && self.installed.get(name).is_some_and(|now| !now.is_held)
        });
        if !optional.is_empty() {
            let back = optional
                .iter()
                .chain(&request.restore)
                .map(|(name, deb)| (name, Some(deb)));
            let needed = relations::needed(self.store, self.machine, self.installed, back).await?;
            optional
                .retain(|name, _| !needed.contains(name) && !request.restore.contains_key(name));
            request.restore.extend(optional);
        }
        Ok(())
    }
}
