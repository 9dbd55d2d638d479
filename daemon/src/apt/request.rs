//! What to ask of apt, and whether its answer may be carried out. Pure.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::Installed;
use crate::store::{Deb, Displaced, ManagedPackage, ManagedPackages, Package, PackageChange};

type Packages = BTreeMap<String, Package>;

/// Without these the node could not boot, or could not undo the update.
const NEVER_REMOVED: [&str; 6] = [
    "apt",
    "dpkg",
    "initramfs-tools",
    "refitd",
    "systemd",
    "systemd-sysv",
];
/// How the names of a boot loader's packages begin.
const BOOT_LOADERS: [&str; 5] = [
    "grub-",
    "grub2-",
    "shim-signed",
    "shim-unsigned",
    "systemd-boot",
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The entries that the node must come to satisfy.
    pub change: Packages,
    /// Those that it satisfies, and must go on satisfying.
    pub keep: Packages,
    /// The earlier versions that come from the store.
    pub restore: BTreeMap<String, Deb>,
    /// What Refit installed and the config does not name. Each goes unless another package needs it.
    pub release: BTreeSet<String>,
    /// What the config no longer names, and stays. apt may still remove such a package for one that conflicts with it.
    pub let_go: BTreeSet<String>,
}

/// One line of apt's simulation.
#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    pub name: String,
    /// `None` is a removal.
    pub version: Option<String>,
    pub then_configure: Vec<String>,
}

impl Package {
    pub fn allows(&self, version: Option<&str>) -> bool {
        match &self.version {
            Some(wanted) => version == Some(wanted),
            None => version.is_none() == self.absent,
        }
    }

    fn asks_the_same(&self, other: &Self) -> bool {
        (&self.version, self.absent) == (&other.version, other.absent)
    }
}

impl Request {
    /// An entry that something else has changed, and is wanted as before, is put right only to `repair` it.
    pub fn for_entries([old, new]: [&Packages; 2], installed: &Installed, repair: bool) -> Self {
        let mut request = Self::default();
        for (name, package) in new {
            let is_asked = repair || old.get(name).is_none_or(|it| !it.asks_the_same(package));
            if package.allows(installed.version(name)) {
                request.keep.insert(name.clone(), package.clone());
            } else if is_asked {
                request.change.insert(name.clone(), package.clone());
            }
        }
        request
    }

    /// Whether each version that it asks for comes from the store.
    pub fn only_restores(&self) -> bool {
        !self.restore.is_empty()
            && self
                .change
                .keys()
                .all(|name| self.restore.contains_key(name))
    }

    pub fn is_empty(&self) -> bool {
        self.change.is_empty() && self.restore.is_empty() && self.release.is_empty()
    }

    /// The words for `apt-get install`, but for the files of `restore`.
    pub(super) fn arguments(&self) -> Vec<String> {
        let pinned = self.keep.iter().filter(|(_, it)| it.version.is_some());
        let word = |(name, package): (&String, &Package)| match &package.version {
            Some(version) => format!("{name}={version}"),
            None if package.absent => format!("{name}-"),
            None => name.clone(),
        };
        self.change.iter().chain(pinned).map(word).collect()
    }

    pub(super) fn check(&self, steps: &[Step], installed: &Installed) -> Result<()> {
        for Step { name, version, .. } in steps {
            let is_named = self.change.contains_key(name) || self.restore.contains_key(name);
            let is_held = installed.packages.get(name).is_some_and(|it| it.is_held);
            if BOOT_LOADERS.iter().any(|start| name.starts_with(start)) {
                bail!(
                    "apt would change {name}, and a boot loader cannot be tried once; do that by hand"
                );
            } else if version.is_none() && NEVER_REMOVED.contains(&&**name) {
                bail!(
                    "apt would remove {name}, which a boot or a rollback needs; change spec.packages"
                );
            } else if version.is_none()
                && !is_named
                && !self.release.contains(name)
                && !self.let_go.contains(name)
            {
                bail!(
                    "apt would remove {name}, which the config does not ask for; if that is meant, list it with `absent: true`"
                );
            } else if is_held && !is_named {
                bail!(
                    "apt would change {name}, which is on hold; if that is meant, list it with its new version"
                );
            }
        }
        for (name, package) in self.change.iter().chain(&self.keep) {
            let step = steps.iter().rfind(|step| step.name == *name);
            let after = step.map_or(installed.version(name), |step| step.version.as_deref());
            ensure!(
                !package.absent || after.is_none(),
                "apt would install {name}, which the config lists as absent; keep one of the two entries"
            );
            ensure!(
                package.allows(after),
                "apt would not install {name} itself; if other packages provide it, name one of them"
            );
        }
        Ok(())
    }
}

/// Reads the output of `apt-get --simulate`.
pub(super) fn steps(simulation: &str) -> Vec<Step> {
    let (mut steps, mut configured) = (Vec::<Step>::new(), Vec::new());
    for line in simulation.lines() {
        let mut words = line.split(' ');
        let (verb, name) = (words.next(), words.next().unwrap_or_default().to_owned());
        let version = match verb {
            Some("Inst") => words
                .find_map(|word| word.strip_prefix('('))
                .map(str::to_owned),
            Some("Remv" | "Purg") => None,
            Some("Conf") => {
                configured.push(name);
                continue;
            }
            _ => continue,
        };
        if let Some(last) = steps.last_mut() {
            last.then_configure = std::mem::take(&mut configured);
        }
        // apt may remove a package for a moment, which dpkg's --force-depends makes needless.
        steps.retain(|step| step.name != name);
        steps.push(Step {
            name,
            version,
            then_configure: Vec::new(),
        });
    }
    steps
}

/// What Refit manages once the changes are made, when the config's entries go from the first to the second.
/// `undone` are the packages that an undo takes to an earlier version.
pub fn managed_after(
    old: &ManagedPackages,
    changes: &[PackageChange],
    [named_before, named]: [&Packages; 2],
    undone: &BTreeSet<String>,
    mut displaced: BTreeMap<String, Displaced>,
) -> ManagedPackages {
    let mut managed = old.clone();
    for (name, package) in &mut managed {
        if named
            .get(name)
            .is_some_and(|entry| named_before.get(name) != Some(entry))
        {
            package.previous.clone_from(&package.present);
        }
    }
    let changed = changes.iter().map(|change| &change.name);
    let changed_entries: BTreeSet<_> = changed
        .filter(|name| named.contains_key(*name))
        .cloned()
        .collect();
    for change in changes {
        // What a repair replaces, or an undo, is no version to go back to.
        let is_repair = named
            .get(&change.name)
            .is_some_and(|entry| named_before.get(&change.name) == Some(entry));
        let package = managed
            .entry(change.name.clone())
            .or_insert(ManagedPackage {
                original: if is_repair {
                    &change.after
                } else {
                    &change.before
                }
                .clone(),
                is_automatic: change.is_automatic,
                ..ManagedPackage::default()
            });
        if undone.contains(&change.name) {
            package.previous.clone_from(&change.after);
        } else if !is_repair {
            package.previous = change
                .before
                .clone()
                .filter(|_| change.before != package.original);
        }
        package.present.clone_from(&change.after);
        if !named.contains_key(&change.name) {
            package.changed_with.clone_from(&changed_entries);
        }
    }
    for (name, package) in &mut managed {
        package.displaced = displaced.remove(name).unwrap_or_default();
    }
    managed.retain(|_, package| match (&package.original, &package.present) {
        (Some(_), Some(present)) => package
            .earlier_versions()
            .any(|deb| deb.version != present.version),
        (original, present) => original.is_some() || present.is_some(),
    });
    let of_named = managed.iter().filter(|(name, _)| named.contains_key(*name));
    let versions: BTreeSet<_> = of_named
        .flat_map(|(_, package)| package.earlier_versions())
        .map(|deb| deb.version.clone())
        .collect();
    managed.retain(|_, package| {
        package.original.is_none()
            || package
                .earlier_versions()
                .any(|deb| versions.contains(&deb.version))
            || package
                .changed_with
                .iter()
                .any(|name| named.contains_key(name))
    });
    managed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pre_dependency_is_configured_before_the_next_package_is_unpacked() {
        let simulation = "Reading package lists...\nRemv old [1]\nInst libc6 [2.36-8] (2.36-9 Debian:12/stable [amd64]) [a:amd64 ]\n\
            Conf libc6 (2.36-9 Debian:12/stable [amd64])\nInst a (1:2 local-deb [all])\nConf a (1:2 local-deb [all])\n";
        let found = steps(simulation);
        let found = found
            .iter()
            .map(|it| (&*it.name, it.version.as_deref(), it.then_configure.len()));
        assert_eq!(
            Vec::from_iter(found),
            [
                ("old", None, 0),
                ("libc6", Some("2.36-9"), 1),
                ("a", Some("1:2"), 0)
            ]
        );
    }
}
