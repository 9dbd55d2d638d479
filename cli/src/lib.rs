//! Refit's command line. Each command is a module with its `Args` and a `run`.
//!
//! Exit status: 0 done, 1 refused or failed, 2 wrong usage.

mod check;
mod cluster;
mod control;
mod convert;
mod deadline;
mod deploy;
mod diff;
mod gather;
mod history;
mod input;
mod install;
mod layout;
mod lease;
mod live;
mod manifests;
mod output;
mod plan;
mod pools;
mod render;
mod secrets;
mod status;
mod uninstall;
mod validate;
mod wait;

use std::{env, path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use refit_support::{completions, logging::LogFormat};

use crate::cluster::Cluster;
pub use crate::manifests::built_in as built_in_manifests;

/// Manages the operating system configuration of Kubernetes nodes.
#[derive(Debug, Parser)]
#[command(name = "refit", version)]
pub struct Cli {
    #[command(flatten)]
    cluster: Cluster,
    /// How progress, warnings and errors are written to standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        value_enum,
        default_value_t
    )]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Install or upgrade Refit on the cluster
    Install(install::Args),
    /// Print what `install` applies, for kubectl or Git
    Manifests(manifests::Args),
    /// Remove Refit from the cluster; the nodes and your objects stay as they are
    Uninstall(uninstall::Args),
    /// Check manifests offline, and report every problem with its file and line
    Validate(validate::Args),
    /// Print the config that manifests come to for one pool, offline
    Render(render::Args),
    /// Print Butane files as MachineConfigs, for kubectl or Git
    Convert(convert::Args),
    /// Show what applying manifests would do to the cluster; it writes nothing
    Plan(plan::Args),
    /// Show how far each pool is and what holds it up, or where one node stands
    Status(status::Args),
    /// Have a node make its checks with no update, and show which of them protect it
    Check(check::Args),
    /// Wait until a pool's nodes run what its sources say; exits 1 if the rollout fails
    Wait(wait::Args),
    /// Start no more updates in a pool, or keep one node on its config
    Pause(control::PauseArgs),
    /// Let a paused pool or node go on
    Resume(control::PauseArgs),
    /// Hand out a pool's target now, past pause, windows, soak and gates, but within its budget
    Start(control::StartArgs),
    /// Pause a pool, and call off the updates that have not yet changed their node
    Abort(control::Args),
    /// Try a pool's failed target again, or lift the holds of an undo
    Retry(control::RetryArgs),
    /// Take back a pool's last change, and hold that source until it is edited
    Undo(control::UndoArgs),
    /// Drain and reboot a pool's nodes, within its budget, windows and gates
    Reboot(control::RebootArgs),
    /// Put a node's drifted packages and paths right and start its stopped units, once
    Repair(control::RepairArgs),
    /// Show who changed a pool's sources and its recent targets, or a node's recent updates, and how each ended
    History(history::Args),
    /// Show what differs between two of a pool's targets
    Diff(diff::Args),
    /// Collect what a bug report needs, without secrets or file contents. Log lines stay, with whatever a failed unit printed
    MustGather(gather::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete for
        shell: completions::Shell,
    },
}

/// The command line's definition, for completions and the reference.
pub fn command() -> clap::Command {
    Cli::command()
}

impl Cli {
    /// Reads the arguments, or exits. Under the name `kubectl-refit`, the help says `kubectl refit`.
    pub fn from_arguments() -> Self {
        let mut arguments: Vec<_> = env::args_os().collect();
        if let Some(program) = arguments.first_mut()
            && Path::new(program).ends_with("kubectl-refit")
        {
            *program = "kubectl refit".into();
        }
        Self::parse_from(arguments)
    }

    /// Runs the command, and prints its error if it has one.
    pub async fn run(self) -> ExitCode {
        output::set_log_format(self.log_format);
        match self.command.run(&self.cluster).await {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                output::error(&error);
                ExitCode::FAILURE
            }
        }
    }
}

impl Command {
    async fn run(self, cluster: &Cluster) -> Result<()> {
        let client = || cluster.client();
        match self {
            Self::Install(args) => install::run(args, &client()?).await,
            Self::Manifests(args) => manifests::run(&args),
            Self::Uninstall(args) => uninstall::run(args, &client()?).await,
            Self::Wait(args) => wait::run(args, &client()?).await,
            Self::Validate(args) => validate::run(&args),
            Self::Render(args) => render::run(&args),
            Self::Convert(args) => convert::run(&args),
            Self::Plan(args) => plan::run(args, cluster).await,
            Self::Status(args) => status::run(args, &client()?).await,
            Self::Check(args) => check::run(args, &client()?).await,
            Self::Pause(args) => control::pause(args, true, &client()?).await,
            Self::Resume(args) => control::pause(args, false, &client()?).await,
            Self::Start(args) => control::start(args, &client()?).await,
            Self::Abort(args) => control::abort(args, &client()?).await,
            Self::Repair(args) => control::repair(args, &client()?).await,
            Self::Diff(args) => diff::run(args, &client()?).await,
            Self::Retry(args) => control::retry(args, &client()?).await,
            Self::Undo(args) => control::undo(args, &client()?).await,
            Self::Reboot(args) => control::reboot(args, &client()?).await,
            Self::History(args) => history::run(args, &client()?).await,
            Self::MustGather(args) => gather::run(args, &client()?).await,
            Self::Completions { shell } => output::print(&completions::script(shell, command())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
