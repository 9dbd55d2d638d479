//! Debian's package manager. apt chooses and downloads packages in a directory
//! of its own, and dpkg installs them from the store.

mod contents;
mod converge;
mod dpkg;
mod extensions;
pub mod kernels;
pub mod listing;
mod relations;
mod repack;
mod shipped;
mod simulation;
mod solve;
#[cfg(test)]
mod tests;
mod workspace;

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Output,
};

use anyhow::{Context, Result, ensure};
use refit_proto::text;

use self::{extensions::Distribution, relations::Relations};
pub use self::{shipped::shipped, solve::solve, workspace::REPOSITORY_DIRECTORIES};
use super::{Installed, PackageManager, UNSUPPORTED};
use crate::{
    machine::Machine,
    platform::os::Os,
    store::{PackageChange, PackageFile, Store, operations::Direction},
};

/// Where packages and their scripts write, as far as that is ever a file system of its own.
pub const CHANGED_DIRECTORIES: [&str; 8] = [
    "/boot",
    "/etc",
    "/opt/cni/bin",
    "/tmp",
    "/usr/local",
    "/var/cache",
    "/var/lib/dpkg",
    "/var/log",
];

pub const MARKS_DIRECTORY: &str = "/var/lib/apt";

pub struct Apt<'a, M> {
    pub store: &'a Store<'a>,
    pub machine: &'a M,
}

impl<M: Machine> Apt<'_, M> {
    async fn relations_of(&self, package: &PackageFile) -> Result<Relations> {
        let file = self.store.object_path(&package.file);
        let line = self
            .machine
            .run("dpkg-deb", &["--show", Relations::FORMAT, &file])
            .await?;
        Relations::parse(&line).with_context(|| format!("dpkg-deb does not describe {file}"))
    }
}

impl<M: Machine> PackageManager for Apt<'_, M> {
    async fn installed(&self) -> Result<Installed> {
        let architecture = self.machine.run("dpkg", &["--print-architecture"]).await?;
        let listing = self
            .machine
            .run("dpkg-query", &["--show", "--showformat", dpkg::FORMAT])
            .await?;
        // Read directly, since an undo must not need apt to work.
        let marks = self
            .store
            .tree
            .text(&format!("{MARKS_DIRECTORY}/extended_states"))?;
        Ok(dpkg::parse_installed(
            architecture.trim(),
            &listing,
            &marks.unwrap_or_default(),
        ))
    }

    async fn installed_at_rest(&self) -> Result<Installed> {
        drop(self.machine.lock(&dpkg::LOCK, true).await?);
        let installed = self.installed().await?;
        let unfinished = text::some_of(installed.unfinished(), 5);
        ensure!(
            unfinished.is_empty(),
            "dpkg has not finished {unfinished}; run `dpkg --configure -a` on the node"
        );
        Ok(installed)
    }

    fn check_programs(&self) -> Result<()> {
        ensure!(self.machine.has_program("apt-get"), UNSUPPORTED);
        Ok(())
    }

    async fn paths_of(&self, package: &str) -> Result<Vec<String>> {
        let listing = self
            .machine
            .run("dpkg-query", &["--listfiles", package])
            .await?;
        Ok(listing.lines().map(str::to_owned).collect())
    }

    fn is_older(&self, version: &str, other: &str) -> bool {
        relations::is_older(version, other)
    }

    fn extension_packages(
        &self,
        extensions: &BTreeSet<String>,
        realtime_kernel: bool,
        installed: &Installed,
    ) -> Result<Vec<String>> {
        let distribution = Distribution {
            os: Os::of(self.store.tree)?,
            architecture: &installed.architecture,
            kernel_release: &self.machine.facts()?.kernel_release,
        };
        Ok(distribution.packages(extensions, realtime_kernel))
    }

    async fn needed(
        &self,
        installed: &Installed,
        back: BTreeMap<&String, Option<&PackageFile>>,
    ) -> Result<BTreeSet<String>> {
        if back.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut wanted = BTreeMap::new();
        for (name, package) in back {
            let relations = match package {
                Some(package) => Some(self.relations_of(package).await?),
                None => None,
            };
            wanted.insert(name.clone(), relations);
        }
        let listing = self
            .machine
            .run("dpkg-query", &["--show", Relations::FORMAT])
            .await?;
        let known = listing.lines().filter_map(Relations::parse);
        let named = known.map(|known| {
            (
                installed.name_of(&known.package, &known.architecture),
                known,
            )
        });
        let present = named.filter(|(name, _)| installed.get(name).is_some());
        Ok(relations::needed(&present.collect(), wanted))
    }

    async fn converge(&self, changes: &[PackageChange], direction: Direction) -> Result<()> {
        converge::converge(self, changes, direction).await
    }

    async fn mark(&self, packages: &[&str], is_automatic: bool) -> Result<()> {
        let _lock = self.machine.lock(&dpkg::LOCK, false).await?;
        let verb = if is_automatic { "auto" } else { "manual" };
        dpkg::run(self.machine, "apt-mark", &[&[verb], packages].concat()).await
    }
}

/// The lines of apt's or dpkg's output that say what went wrong.
fn complaint(output: &Output) -> String {
    const LINES: usize = 5;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let is_unmet = |line: &&str| {
        ["Depends: ", "Conflicts: ", "Breaks: "]
            .iter()
            .any(|relation| line.contains(relation))
    };
    let errors = stderr
        .lines()
        .take_while(|line| !line.starts_with("Errors were encountered"));
    let errors = errors.filter(|line| !line.trim().is_empty() && !line.starts_with("N: "));
    let lines: Vec<_> = stdout
        .lines()
        .filter(is_unmet)
        .chain(errors)
        .map(|line| line.trim().trim_start_matches("E: "))
        .collect();
    let last = lines[lines.len().saturating_sub(LINES)..].join(" ");
    text::excerpt(last.trim_start_matches("dpkg: "), 800)
}
