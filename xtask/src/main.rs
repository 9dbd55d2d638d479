//! Development tasks. Run them as `cargo xtask TASK`.

mod bench;
mod cargo;
mod check;
mod demo;
mod dist;
mod generate;
mod mutate;
mod soak;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development tasks.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show Refit at work on three real nodes (needs root)
    Demo(demo::Args),
    /// Check the formatting, and run Clippy and every test that needs no lab
    Check,
    /// Run the unit, property and cluster tests (needs root)
    Test(test::Args),
    /// Build the static binaries, the image and the packages into target/dist
    Dist(dist::Args),
    /// Write the CRDs and the chart's objects in deploy/, and the reference in docs/
    Generate,
    /// Roll out many changes in a row, and check that nothing grows (needs root)
    Soak(soak::Args),
    /// Apply spoiled configs to real nodes, and check that none harms a node for good (needs root)
    Mutate(mutate::Args),
    /// Measure one rollout over 100, 1,000 and 5,000 simulated nodes (needs root)
    Bench(bench::Args),
}

impl Task {
    async fn run(self) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Check => check::run().await,
            Self::Test(args) => test::run(args).await,
            Self::Bench(args) => bench::run(args).await,
            Self::Dist(args) => dist::run(args),
            Self::Generate => generate::run(),
            Self::Mutate(args) => mutate::run(args).await,
            Self::Soak(args) => soak::run(args).await,
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    match Task::parse().run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
