//! `cargo xtask bench`: one change over simulated nodes, against the floor.

mod daemon;
mod floor;
mod measure;
mod meters;

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};
use refit_tests::lab::tools;

use self::measure::Figures;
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
    /// Measure the daemon on one real node instead
    #[arg(long, conflicts_with = "nodes")]
    daemon: bool,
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
    let mut all = Vec::new();
    for nodes in args.nodes {
        all.push(measure::measure(nodes as usize).await?);
    }
    print(&all);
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

fn print(all: &[Figures]) {
    let row = |title: &str, cell: fn(&Figures) -> String| {
        let cells: String = all
            .iter()
            .map(|figures| format!(" {:>9} |", cell(figures)))
            .collect();
        println!("| {title:<38} |{cells}");
    };
    row("Nodes", |f| f.nodes.to_string());
    println!("|{}|{}", "-".repeat(40), "----------:|".repeat(all.len()));
    row("Change applied to first node assigned", |f| {
        format!("{:.2} s", f.first.as_secs_f64())
    });
    row("Whole rollout", |f| {
        format!("{:.1} s", f.whole.as_secs_f64())
    });
    row("Floor", |f| format!("{:.1} s", f.floor.as_secs_f64()));
    row("Whole rollout / floor", |f| {
        format!("{:.2}", f.whole.div_duration_f64(f.floor))
    });
    row("Agent's API requests a node", |f| {
        format!("{:.1}", f.requests / f.nodes as f64)
    });
    row("Agent's CPU a node", |f| {
        format!("{:.1} ms", f.cpu.as_secs_f64() * 1e3 / f.nodes as f64)
    });
    row("Agent's peak memory", |f| {
        format!("{:.1} MiB", f.peak_kib as f64 / 1024.0)
    });
    row("One list of a node's pods", |f| {
        format!("{} ms", f.pod_list.as_millis())
    });
    row("Most nodes out at once", |f| f.most_out.to_string());
}
