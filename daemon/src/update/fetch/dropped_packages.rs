//! Adds to a request for packages what follows from the entries that go back or leave the config.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use refit_proto::{api::Withdrawn, config::Package, plan::Component};

use crate::{
    platform::packages::{Installed, PackageManager, Request, is_realtime_kernel, kernel_named},
    store::{ManagedPackage, ManagedPackages, PackageFile},
    way_back::{
        Leaving,
        packages::{Companions, Dropped, OnDrop, companions, on_drop},
    },
};

pub struct Entries<'a, M> {
    pub manager: &'a M,
    /// The config's entries before the update and after it.
    pub old: &'a BTreeMap<String, Package>,
    pub new: &'a BTreeMap<String, Package>,
    pub managed: &'a ManagedPackages,
    pub marked_manual: &'a BTreeSet<String>,
    pub withdrawn: &'a Withdrawn,
    pub installed: &'a Installed,
}

impl<M: PackageManager> Entries<'_, M> {
    /// A kernel does not count if another takes its place, or if `kernelType` no longer asks for its kind.
    async fn is_node_software(&self, name: &str) -> Result<bool> {
        if kernel_named(name).is_some() {
            let is_replaced = self.new.iter().any(|(other, entry)| {
                kernel_named(other).is_some() && !entry.absent && !self.old.contains_key(other)
            });
            return Ok(!is_replaced && !is_realtime_kernel(name));
        }
        let Some(status) = self.installed.get(name) else {
            return Ok(false);
        };
        let paths = self.manager.paths_of(&status.id).await?;
        Ok(paths.iter().any(|path| Component::at_path(path).is_some()))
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
                    .find(|file| Some(&file.version) == entry.version.as_ref());
                request
                    .restore
                    .extend(stored.map(|file| (name.clone(), file.clone())));
            } else if self.old.contains_key(name) && !self.new.contains_key(name) {
                let dropped = Dropped {
                    package,
                    installed: self.installed.version(name),
                    is_node_software: self.is_node_software(name).await?,
                    is_downgraded: self
                        .installed
                        .version(name)
                        .zip(package.original.as_ref())
                        .is_some_and(|(now, original)| {
                            self.manager.is_older(now, &original.version)
                        }),
                    leaving: Leaving::of(name, &self.withdrawn.packages),
                };
                match on_drop(dropped) {
                    OnDrop::Remove => {
                        removes = true;
                        continue;
                    }
                    OnDrop::Restore(file)
                        if dropped.leaving == Leaving::Dropped
                            && self.lowers_a_companion(name, file) =>
                    {
                        notes.push(format!("the package {name} is not put back at {}, because that would downgrade other packages", file.version));
                    }
                    OnDrop::Restore(file) => {
                        drop(request.restore.insert(name.clone(), file.clone()))
                    }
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
        for name in forgotten {
            if let Some(version) = self.installed.version(name) {
                notes.push(format!("the package {name} stays at {version}, since the node has no record of an earlier version; to go back, name one"));
            }
        }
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

    fn companions(&self, name: &str, target: &PackageFile) -> Companions {
        let mut unnamed = self.managed.clone();
        unnamed.retain(|name, _| !self.old.contains_key(name) && !self.new.contains_key(name));
        companions(&unnamed, self.installed, name, target)
    }

    fn is_downgrade(&self, name: &str, target: &PackageFile) -> bool {
        self.installed
            .version(name)
            .is_some_and(|now| self.manager.is_older(&target.version, now))
    }

    fn lowers_a_companion(&self, name: &str, target: &PackageFile) -> bool {
        let required = self.companions(name, target).required;
        required
            .iter()
            .any(|(other, file)| self.is_downgrade(other, file))
    }

    async fn add_companions(&self, request: &mut Request) -> Result<()> {
        let mut optional = BTreeMap::<String, PackageFile>::new();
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
                .map(|(name, file)| (name, Some(file)));
            let needed = self.manager.needed(self.installed, back.collect()).await?;
            optional
                .retain(|name, _| !needed.contains(name) && !request.restore.contains_key(name));
            request.restore.extend(optional);
        }
        Ok(())
    }
}
