//! `cargo xtask bench`: one change over simulated nodes, against the floor.

mod ansible;
mod comparison;
mod daemon;
mod fleet;
mod floor;
mod pools;
mod rollout;
mod table;
mod usage;

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};
use refit_tests::lab::tools;

use self::{rollout::Change, table::Measurements};
use crate::cargo;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The sizes of the clusters, separated by commas
    #[arg(
        long,
        value_name = "COUNTS",
        value_delimiter = ',',
        default_value = "100,1000,5000"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Vec<u32>,
    /// How often to measure each size
    #[arg(long, default_value_t = 1, conflicts_with = "daemon")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// What to roll out. Each kind after the first is measured at the largest size only
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "file,secret-and-template",
        conflicts_with = "daemon"
    )]
    changes: Vec<Change>,
    /// Measure the daemon on one real node instead
    #[arg(long, conflicts_with = "nodes")]
    daemon: bool,
    /// Measure the agent with 50 pools that share 1,000 MachineConfigs instead, over this many changes
    #[arg(long, value_name = "CHANGES", num_args = 0..=1, default_missing_value = "20")]
    #[arg(conflicts_with_all = ["nodes", "daemon", "runs", "changes"], value_parser = clap::value_parser!(u32).range(1..))]
    pools: Option<u32>,
    /// Time three changes on five real nodes instead, beside ansible-core with Mitogen
    #[arg(long, conflicts_with_all = ["nodes", "daemon", "changes", "pools"])]
    ansible: bool,
    /// Measure the programs that are built beside this one, even if they are not optimised
    #[arg(long)]
    as_built: bool,
}

pub async fn run(args: Args) -> Result<()> {
    tools::require_root()?;
    if !args.as_built {
        return run_optimised();
    }
    if args.daemon {
        return daemon::run().await;
    }
    if args.ansible {
        return comparison::run(args.runs).await;
    }
    if let Some(changes) = args.pools {
        return pools::run(changes).await;
    }
    let mut all = Vec::new();
    let largest = args.nodes.iter().max().copied();
    for nodes in args.nodes {
        let kinds = if Some(nodes) == largest {
            usize::MAX
        } else {
            1
        };
        let nodes = nodes as usize;
        for _ in 0..args.runs {
            let floor = floor::measure(nodes).await?;
            for &change in args.changes.iter().take(kinds) {
                let (rollout, floor) = (rollout::measure(nodes, change).await?, floor.clone());
                all.push(Measurements {
                    nodes,
                    change,
                    rollout,
                    floor,
                });
            }
        }
    }
    table::print(&all);
    Ok(())
}

/// The simulated nodes run in this program. Unoptimised, they would raise the floor.
fn run_optimised() -> Result<()> {
    let built = cargo::build(&[
        "--release",
        "--bin=refit",
        "--bin=refit-agent",
        "--bin=refitd",
        "--bin=xtask",
    ])?;
    let xtask = built.iter().find(|program| program.path.ends_with("xtask"));
    let xtask = &xtask.context("cargo did not build xtask")?.path;
    let status = Command::new(xtask)
        .args(env::args_os().skip(1))
        .arg("--as-built")
        .status()?;
    ensure!(status.success(), "the benchmark failed");
    Ok(())
}
