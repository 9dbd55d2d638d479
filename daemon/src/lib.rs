//! Refit's node daemon, in two halves that are separate processes.
//!
//! `sync` talks to the cluster and may run in a pod. `guard` runs on the host
//! and alone changes it: `update` drives a list of `operation`s. They meet in the `mailbox`.

mod disk;
mod download;
mod guard;
mod health;
mod layout;
mod local;
mod machine;
mod mailbox;
mod operation;
pub mod parsers;
mod platform;
mod preflight;
mod settings;
mod store;
mod sync;
mod sys;
mod update;
mod view;
mod way_back;

pub use sync::metrics;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use refit_proto::text::printable;
use refit_support::{
    completions,
    logging::{self, LogFormat},
};

/// Applies a config to this node, and undoes it if it does harm.
#[derive(Debug, Parser)]
#[command(name = "refitd", version)]
pub struct Cli {
    /// How to write logs
    #[arg(
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Keep this node on the config that its cluster assigns
    Run(sync::Args),
    /// Apply manifests with no cluster, as one transaction
    Apply(local::ApplyArgs),
    /// Finish or undo an interrupted transaction
    Recover(local::RootArgs),
    /// Show this node's config, step and last result; it needs no cluster
    Status(local::inspect::Args),
    /// Show how the drifted files differ from the config
    Diff(local::inspect::DiffArgs),
    /// Remove the guard; the node keeps its config
    Uninstall {
        /// Where the host's root is mounted, in a pod
        #[arg(long, value_name = "DIR", default_value = "/")]
        host_root: PathBuf,
    },
    /// Be the guard; refit-guard.service runs this
    #[command(hide = true)]
    Guard,
    /// Print copies of Secrets; `run` starts this
    #[command(hide = true)]
    ReadSecrets(sync::secrets::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete for
        shell: completions::Shell,
    },
}

/// The command line, for the reference.
pub fn command() -> clap::Command {
    Cli::command()
}

impl Cli {
    /// Runs the command, and prints its error if it has one.
    pub async fn run(self) -> ExitCode {
        if matches!(self.command, Command::Run(_) | Command::Guard) {
            logging::init(self.log_format);
        }
        let Err(error) = self.command.run().await else {
            return ExitCode::SUCCESS;
        };
        let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
        let text = lines.join("\n");
        writeln!(
            std::io::stderr(),
            "error: {}",
            text.trim_start_matches("error: ")
        )
        .ok();
        ExitCode::FAILURE
    }
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Run(args) => sync::run(args).await,
            Self::Apply(args) => local::apply(args).await,
            Self::Recover(args) => local::recover(args).await,
            Self::Status(args) => local::inspect::status(args).await,
            Self::Diff(args) => local::inspect::diff(&args),
            Self::Uninstall { host_root } => guard::install::remove(&host_root).await,
            Self::Guard => guard::run().await,
            Self::ReadSecrets(args) => sync::secrets::print(args).await,
            Self::Completions { shell } => {
                let script = completions::script(shell, command());
                Ok(std::io::stdout().write_all(script.as_bytes())?)
            }
        }
    }
}
