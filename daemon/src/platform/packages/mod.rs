//! The node's package manager.
//!
//! Before the drain, [`Repositories`] chooses and downloads packages, and changes nothing but
//! the store. The update and its undo then need only the [`PackageManager`], with no network.

mod apt;
mod displaced;
mod installed;
mod request;
mod solution;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use self::solution::without_usr;
pub use self::{
    apt::{
        CHANGED_DIRECTORIES, MARKS_DIRECTORY, REPOSITORY_DIRECTORIES,
        kernels::{
            image_beside_modules, image_in_boot, is_initramfs, is_of_kernel, is_realtime_kernel,
            kernel_named,
        },
        listing::{DATABASE, checksum_of, listed, places_of},
    },
    installed::{Installed, State, Status},
    request::Request,
    solution::{Contents, Setup, Solution, kernel_at},
};
use crate::{
    machine::{Live, Machine},
    store::{PackageChange, PackageFile, Store, operations::Direction},
    sys,
};

const UNSUPPORTED: &str = "packages, extensions and kernelType need apt, and this node has none; Refit does not run \
    dnf, zypper or rpm-ostree, so install them in the node's image";

/// The file that a package, at its installed version, has for a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// `None` for a file that a package's script installs.
    pub package: Option<String>,
    pub checksum: String,
    /// Whether an upgrade keeps the file once someone has edited it.
    pub is_config: bool,
}

/// What needs no repository.
pub trait PackageManager {
    async fn installed(&self) -> Result<Installed>;
    /// The installed packages, once no other program is changing them. Fails if a change is unfinished.
    async fn installed_at_rest(&self) -> Result<Installed>;
    /// Fails if the node lacks a program that [`Repositories`] needs.
    fn check_programs(&self) -> Result<()>;
    async fn paths_of(&self, package: &str) -> Result<Vec<String>>;
    fn is_older(&self, version: &str, other: &str) -> bool;
    /// The packages that upstream's `extensions` and `kernelType` mean on this node.
    fn extension_packages(
        &self,
        extensions: &BTreeSet<String>,
        realtime_kernel: bool,
        installed: &Installed,
    ) -> Result<Vec<String>>;
    /// Which packages of `back` cannot go to the version given, because other packages need them as they are.
    /// `None` is a removal.
    async fn needed(
        &self,
        installed: &Installed,
        back: BTreeMap<&String, Option<&PackageFile>>,
    ) -> Result<BTreeSet<String>>;
    /// Puts the packages on one side of their changes, however far an earlier attempt got.
    /// An undo goes on past an error, and is judged by its result.
    async fn converge(&self, changes: &[PackageChange], direction: Direction) -> Result<()>;
    /// Marks packages as wanted for their own sake, or as dependencies.
    async fn mark(&self, packages: &[&str], is_automatic: bool) -> Result<()>;
}

/// What needs the node's repositories. Tests simulate it, beside [`Machine`].
pub trait Repositories: Machine {
    /// Chooses the packages for a request, and puts them into the store.
    async fn solve(
        &self,
        store: &Store<'_>,
        request: &Request,
        installed: &Installed,
        setup: &Setup,
    ) -> Result<Solution> {
        apt::solve(store, request, installed, setup).await
    }
    /// The files that an installed package came with, as far as `setup` asks for them.
    async fn shipped_files(
        &self,
        store: &Store<'_>,
        name: &str,
        version: &str,
        setup: &Setup,
    ) -> Result<Contents> {
        apt::shipped(store, name, version, setup).await
    }
}

pub fn manager<'a>(store: &'a Store<'a>, machine: &'a impl Machine) -> Result<impl PackageManager> {
    ensure!(machine.has_program("dpkg"), UNSUPPORTED);
    Ok(apt::Apt { store, machine })
}

pub async fn installed(store: &Store<'_>, machine: &impl Machine) -> Result<Installed> {
    manager(store, machine)?.installed().await
}

impl Repositories for Live {}

/// Whether a package has the path. This also works where Refit cannot change packages.
pub async fn has_owner(machine: &impl Machine, path: &str) -> Result<bool> {
    for (program, flag) in [("dpkg-query", "--search"), ("rpm", "-qf")] {
        if machine.has_program(program) {
            match machine.run(program, &[flag, path]).await {
                Ok(_) => return Ok(true),
                Err(error) if sys::is_transient(&error) => return Err(error),
                Err(_) => {}
            }
        }
    }
    Ok(false)
}
