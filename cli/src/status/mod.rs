//! `refit status`: how far each pool is, and what holds it up.
//!
//! It reads the pools and at most one Node, so it costs the same at any size of cluster.

mod heading;
mod node;
mod report;
mod rows;
mod view;
mod watch;

use anyhow::Result;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use self::{node::NodeReport, report::Report};
use crate::{
    layout::{self, Layout},
    lease,
    output::{self, Format},
    pools,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show only this pool
    pool: Option<String>,
    /// Show this node in place of the pools: its configs, step, checks, notes and drift
    #[arg(long, value_name = "NAME", conflicts_with = "pool")]
    node: Option<String>,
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
    /// With `--node`. `pools` then has only the node's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<NodeReport>,
    /// Why the pools' status may not be the truth.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

impl Snapshot {
    async fn read(client: &Client, args: &Args) -> Result<Self> {
        let all = pools::all(client).await?;
        let node = match &args.node {
            Some(name) => Some(NodeReport::read(client, name, &all).await?),
            None => None,
        };
        let only = args
            .pool
            .as_ref()
            .or(node.as_ref().and_then(|node| node.pool.as_ref()));
        let pools = match only {
            Some(name) => vec![Report::of(pools::find(&all, name)?)],
            None if node.is_some() => Vec::new(),
            None => all.iter().map(Report::of).collect(),
        };
        let warning = if all.is_empty() {
            Some("there are no pools; `refit install` creates the default ones".to_owned())
        } else {
            lease::absence(client).await
        };
        Ok(Self {
            pools,
            node,
            warning,
        })
    }

    fn blocks(&self, layout: Layout, now: Timestamp) -> Vec<Vec<String>> {
        match &self.node {
            Some(node) => vec![node.lines(layout)],
            None => view::blocks(&self.pools, layout, now),
        }
    }
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    let snapshot = Snapshot::read(client, &args).await?;
    if args.watch {
        return watch::run(client, &args, snapshot).await;
    }
    if let Some(warning) = &snapshot.warning {
        output::warn(warning);
    }
    match args.output {
        Format::Json => output::print_json(&snapshot),
        Format::Text => {
            let blocks = snapshot.blocks(Layout::detect(), Timestamp::now());
            output::print(&layout::join(&blocks.join(&String::new())))
        }
    }
}
