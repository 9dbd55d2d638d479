//! Refit's command line. Each command is a module with its `Args` and a `run`.
//!
//! Exit status: 0 done, 1 refused or failed, 2 wrong usage.

pub mod cluster;
pub mod output;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::cluster::Cluster;

/// Manages the operating system configuration of Kubernetes nodes.
#[derive(Debug, Parser)]
#[command(name = "refit", version)]
pub struct Cli {
    #[command(flatten)]
    cluster: Cluster,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Print a shell's completion script
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

impl Cli {
    /// Runs the command, and prints its error if it has one.
    pub async fn run(self) -> ExitCode {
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
    async fn run(self, _cluster: &Cluster) -> Result<()> {
        match self {
            Self::Completions { shell } => completions(shell),
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics when a write fails, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "refit", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
