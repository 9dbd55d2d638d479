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
pub mod kubelet_upgrade;
mod load;
pub mod login;
mod marks;
mod packages;
mod paths;
pub mod schedule;
mod selinux;
mod service;
pub mod sysctls;
pub mod trust;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use refit_proto::paths::is_within;

use crate::{
    disk::{Digest, Tree},
    layout::View,
    machine::Machine,
    store::{
        Kubelet, Store,
        operations::{Job, Operation},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Apply,
    Undo,
}

impl Direction {
    /// The side of a change that this direction leads to.
    pub fn pick<T>(self, before: T, after: T) -> T {
        match self {
            Self::Apply => after,
            Self::Undo => before,
        }
    }
}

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

impl<M> Writer<'_, M> {
    fn can_reach(&self, path: &str) -> bool {
        !self.unmounted.iter().any(|mount| is_within(path, mount))
    }
}

/// The running node, for all that follows the writing.
pub struct Node<'a, M> {
    pub store: &'a Store<'a>,
    pub tree: Tree<'a>,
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

/// Evaluates the expression for whichever kind the operation is.
macro_rules! dispatch {
    ($operation:expr, $kind:ident => $call:expr) => {
        match $operation {
            Operation::Paths($kind) => $call,
            Operation::Login($kind) => $call,
            Operation::DaemonReload($kind) => $call,
            Operation::Trust($kind) => $call,
            Operation::Sysctls($kind) => $call,
            Operation::Service($kind) => $call,
            Operation::Checkpoints($kind) => $call,
            Operation::KernelArguments($kind) => $call,
            Operation::Load($kind) => $call,
            Operation::Accounts($kind) => $call,
            Operation::Packages($kind) => $call,
            Operation::Marks($kind) => $call,
            Operation::Kernel($kind) => $call,
            Operation::KubeletUpgrade($kind) => $call,
        }
    };
}

impl Kind for Operation {
    fn files(&self, direction: Direction) -> Vec<(&str, Option<&Digest>)> {
        dispatch!(self, kind => kind.files(direction))
    }

    fn changes_packages(&self) -> bool {
        dispatch!(self, kind => kind.changes_packages())
    }

    fn directories(&self) -> Vec<&str> {
        dispatch!(self, kind => kind.directories())
    }

    fn directories_while_stopped(&self) -> Vec<&str> {
        dispatch!(self, kind => kind.directories_while_stopped())
    }

    fn tried_after_boot(&self) -> Vec<&str> {
        dispatch!(self, kind => kind.tried_after_boot())
    }

    fn jobs(&self, direction: Direction) -> Vec<(Job, &str)> {
        dispatch!(self, kind => kind.jobs(direction))
    }

    fn add_checks(
        &self,
        checks: &mut Checks,
        view: &View,
        kubelet: Option<&Kubelet>,
    ) -> Result<()> {
        dispatch!(self, kind => kind.add_checks(checks, view, kubelet))
    }

    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        dispatch!(self, kind => kind.write(writer).await)
    }

    fn while_stopped(&self, node: &Node<impl Machine>) -> Result<()> {
        dispatch!(self, kind => kind.while_stopped(node))
    }

    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        dispatch!(self, kind => kind.activate(node).await)
    }

    async fn before_reboot(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        dispatch!(self, kind => kind.before_reboot(node).await)
    }

    fn verify(&self, machine: &impl Machine) -> Result<()> {
        dispatch!(self, kind => kind.verify(machine))
    }

    fn is_in_boot(&self, machine: &impl Machine, commit_began: bool) -> Result<bool> {
        dispatch!(self, kind => kind.is_in_boot(machine, commit_began))
    }

    fn needs_commit(&self) -> bool {
        dispatch!(self, kind => kind.needs_commit())
    }

    async fn commit(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        dispatch!(self, kind => kind.commit(node).await)
    }

    fn notes(&self, node: &Node<impl Machine>) -> Vec<String> {
        dispatch!(self, kind => kind.notes(node))
    }
}
