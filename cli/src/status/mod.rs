//! `refit status`: how far each pool is, and what holds it up.
//!
//! It reads the pools and no Node, so it costs the same at any size of cluster.

mod heading;
mod report;
mod rows;
mod view;
mod watch;

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use self::report::Report;
use crate::{
    cluster::Cluster,
    layout::{self, Layout},
    lease,
    output::{self, Format},
    pools,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show only this pool
    pool: Option<String>,
    /// Keep showing it as it changes, until interrupted
    #[arg(short, long)]
    watch: bool,
    /// How to print it; with --watch, JSON comes as one line for each change
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

/// Everything that `status` shows at one moment.
#[derive(Debug, Default, PartialEq, Serialize)]
struct Snapshot {
    pools: Vec<Report>,
    /// Why the pools' status may not be the truth.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

impl Snapshot {
    async fn read(client: &Client, only: Option<&str>) -> Result<Self> {
        let all = pools::all(client).await?;
        let pools = match only {
            Some(name) => vec![Report::of(pools::find(&all, name)?)],
            None => all.iter().map(Report::of).collect(),
        };
        let warning = if all.is_empty() {
            Some("there are no pools; `refit install` creates the default ones".to_owned())
        } else {
            lease::absence(client).await
        };
        Ok(Self { pools, warning })
    }
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<()> {
    let client = &cluster.client()?;
    let snapshot = Snapshot::read(client, args.pool.as_deref()).await?;
    if args.watch {
        return watch::run(client, &args, snapshot).await;
    }
    if let Some(warning) = &snapshot.warning {
        output::warn(warning);
    }
    match args.output {
        Format::Json => output::print_json(&snapshot),
        Format::Text => {
            let blocks = view::blocks(&snapshot.pools, Layout::detect(), Timestamp::now());
            output::print(&layout::join(&blocks.join(&String::new())))
        }
    }
}
