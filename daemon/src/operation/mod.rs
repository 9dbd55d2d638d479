//! The kinds of change that an update is made of.
//!
//! Each kind has its data in `store::operations`, and here a module that
//! implements [`Kind`]. `schedule` puts the work of all kinds in order, and the
//! engine runs that without knowing any kind by name.

mod accounts;
mod checkpoints;
mod daemon_reload;
mod kernel;
mod kernel_arguments;
pub mod load;
pub mod login;
mod marks;
mod packages;
mod paths;
pub mod schedule;
mod service;
pub mod sysctls;
mod trust;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ambassador::{delegatable_trait, delegate_remote};
use anyhow::Result;
use refit_proto::paths::is_within;

pub use crate::store::operations::Direction;
use crate::{
    disk::Digest,
    machine::Machine,
    platform::os,
    store::{Checkpoints, Kubelet, Store, operations::*},
    view::View,
};

/// What [`Kind::write`] works with.
pub struct Writer<'a, M> {
    pub store: &'a Store<'a>,
    /// `None` under `--root`.
    pub machine: Option<&'a M>,
    pub direction: Direction,
    /// Mount points that are missing. An undo leaves what is below them for later.
    pub unmounted: &'a [&'a String],
    /// Whether an undo must also take back [`Kind::commit`].
    pub commit_began: bool,
}

impl<M: Machine> Writer<'_, M> {
    /// Gives the paths that the update creates their SELinux labels.
    async fn label(&self, paths: &[&str]) -> Result<()> {
        match (self.machine, self.direction) {
            (Some(machine), Direction::Apply) => os::label(machine, paths).await,
            _ => Ok(()),
        }
    }

    fn can_reach(&self, path: &str) -> bool {
        !self.unmounted.iter().any(|mount| is_within(path, mount))
    }
}

/// The running node, for all that follows the writing.
pub struct Node<'a, M> {
    pub store: &'a Store<'a>,
    pub machine: &'a M,
    pub direction: Direction,
}

/// What the operations add to a trial.
#[derive(Default)]
pub struct Checks {
    /// Units that must not fail.
    pub units: BTreeSet<String>,
    /// The checks of the static pods that must be replaced.
    pub replaced: BTreeMap<String, String>,
    pub stable_for: Duration,
    /// Whether the update could keep pods from working.
    pub workloads: bool,
    /// Whether the update runs a unit that could leave anything behind.
    pub runs_any_unit: bool,
}

impl Checks {
    /// A bad setting stops a service within a second or two of its start.
    const AFTER_START: Duration = Duration::from_secs(3);
    /// The kubelet and the runtime, and what changes things under them, get longer.
    const AFTER_ACTION: Duration = Duration::from_secs(4);

    fn hold_for(&mut self, time: Duration) {
        self.stable_for = self.stable_for.max(time);
    }
}

/// A kind of operation. A kind implements only the methods that concern it.
/// Each effect must be safe to repeat, since the guard can die at any point.
#[allow(unused_variables, reason = "the defaults do nothing")]
#[delegatable_trait]
pub trait Kind {
    /// The paths that [`Kind::write`] replaces, with their contents in the store.
    fn files(&self, direction: Direction) -> Vec<(&str, Option<&Digest>)> {
        Vec::new()
    }

    /// Whether [`Kind::write`] may run packages' scripts, which can restart services, and can fail for good.
    fn changes_packages(&self) -> bool {
        false
    }

    /// Other directories that it writes in, which must be mounted.
    fn directories(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The directories that [`Kind::while_stopped`] works in.
    fn directories_while_stopped(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The units to stop before the change, and to start, reload or restart
    /// after it. A reboot takes the place of both.
    fn jobs(&self, direction: Direction) -> Vec<(Job, &str)> {
        Vec::new()
    }

    /// The units that must have run before a trial with a reboot can pass.
    fn tried_after_boot(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Adds to the trial, whether or not the update reboots. `view` is the tree
    /// after the update, and `kubelet` its kubelet.
    fn add_checks(
        &self,
        checks: &mut Checks,
        view: &View,
        kubelet: Option<&Kubelet>,
    ) -> Result<()> {
        Ok(())
    }

    /// Changes the disk, durably. It may run early in a boot, before any service.
    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        Ok(())
    }

    /// Work that needs its units stopped: between their stop and their start,
    /// or early in the next boot.
    fn while_stopped(&self, node: &Node<impl Machine>) -> Result<()> {
        Ok(())
    }

    /// Puts the change into effect, where no reboot follows.
    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        Ok(())
    }

    /// Does what the reboot that follows would not do by itself.
    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        Ok(())
    }

    /// Fails the trial at once if the change is not in effect.
    fn verify(&self, machine: &impl Machine) -> Result<()> {
        Ok(())
    }

    /// Whether a boot that began during the update has the change in it, so
    /// that only another boot takes it out.
    fn is_in_boot(&self, machine: &impl Machine, commit_began: bool) -> Result<bool> {
        Ok(!self.files(Direction::Apply).is_empty())
    }

    fn needs_commit(&self) -> bool {
        false
    }

    /// Makes permanent what was in effect for the trial only.
    async fn commit(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        Ok(())
    }

    /// What the user should know once the update is kept.
    fn notes(&self, node: &Node<impl Machine>) -> Vec<String> {
        Vec::new()
    }
}

/// An operation does what its kind does.
#[delegate_remote]
#[delegate(Kind)]
enum Operation {
    Paths(Paths),
    Login(LoginEdit),
    DaemonReload(DaemonReload),
    Trust(Trust),
    Sysctls(Sysctls),
    Service(Service),
    Checkpoints(Checkpoints),
    KernelArguments(KernelArguments),
    Load(Load),
    Accounts(Accounts),
    Packages(Packages),
    Marks(Marks),
    Kernel(Kernel),
}
