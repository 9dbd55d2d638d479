//! `cargo xtask soak`: many changes in a row on real nodes, with nothing growing.
//!
//! No change reboots, since a new process would hide what the old one leaked.

mod cost;
mod experiments;
mod false_alarms;
mod outages;
mod workloads;

use std::{
    collections::BTreeMap,
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use refit_tests::{
    Cluster, Lab, NodeOptions,
    lab::{Options, tools},
    manifests,
};
use serde_json::json;

use crate::cargo;

/// By now every kind of change has been made, and pruning has begun.
const WARM_UP: u32 = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many changes to roll out [default: 200, or 24 with --workloads]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    changes: Option<u32>,
    /// How many nodes to roll them over [default: 2, or 4 with --workloads]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=6))]
    nodes: Option<u8>,
    /// Instead make changes of all costs under busy workloads and outages, and check that all are kept
    #[arg(long)]
    workloads: bool,
    /// The trial's timeout. After a boot it is twice as long [default: Refit's own]
    #[arg(long, value_name = "SECONDS", requires = "workloads")]
    trial_timeout: Option<u16>,
    /// How long each outage lasts; 0 for none [default: two and a half trial timeouts]
    #[arg(long, value_name = "SECONDS", requires = "workloads")]
    outage: Option<u16>,
}

/// Each measurement by its name, with the most that it may grow by.
type Sample = BTreeMap<String, Measurement>;

struct Measurement {
    value: u64,
    tolerance: u64,
}

pub async fn run(args: Args) -> Result<()> {
    tools::require_root()?;
    if args.workloads {
        cargo::build_programs("dev")?;
        let seconds = |seconds: u16| Duration::from_secs(seconds.into());
        return false_alarms::run(false_alarms::Settings {
            changes: args.changes.unwrap_or(24),
            nodes: args.nodes.unwrap_or(4).into(),
            trial_timeout: args.trial_timeout.map(seconds),
            outage: args.outage.map(seconds),
        })
        .await;
    }
    let changes = args.changes.unwrap_or(200);
    ensure!(changes > WARM_UP, "--changes must be above {WARM_UP}");
    cargo::build_programs("dev")?;
    let options = Options {
        name: Some("soak".to_owned()),
        ..Options::cluster()
    };
    let nodes = vec![NodeOptions::with_refitd(); args.nodes.unwrap_or(2).into()];
    let cluster = Cluster::with_host_services(Lab::start(options).await?, &nodes).await?;
    let all = json!({"maxUnavailable": "100%"});
    cluster.patch_pool("worker", all).await?;

    let started = Instant::now();
    let mut warm = (Sample::new(), Vec::new());
    for number in 1..=changes {
        let done = cluster.roll_out(&change(number)).await;
        done.inspect_err(|_| cluster.show_logs())?;
        if number == WARM_UP {
            warm = (sample(&cluster).await?, processes(&cluster).await?);
        }
        if number % 10 == 0 {
            eprintln!("{number} changes in {} s", started.elapsed().as_secs());
        }
    }
    let (warm, first_processes) = warm;
    let same = first_processes == processes(&cluster).await?;
    ensure!(same, "a daemon or a guard was restarted on the way");

    println!("{:<36}{WARM_UP:>8}{changes:>8}", "After change");
    let mut grown = Vec::new();
    for (name, last) in sample(&cluster).await? {
        let first = warm.get(&name).context("a measurement is missing")?;
        println!("{name:<36}{:>8}{:>8}", first.value, last.value);
        if last.value > first.value + first.tolerance {
            grown.push(name);
        }
    }
    ensure!(grown.is_empty(), "these have grown: {}", grown.join(", "));
    Ok(())
}

/// One in ten restarts the kubelet. The others rewrite a file, and swap another
/// for one at a path never seen before.
fn change(number: u32) -> String {
    if number.is_multiple_of(10) {
        return manifests::kubelet_config("soak", json!({"maxPods": 110 + number}));
    }
    let text = format!("change {number:06}\n").repeat(1000);
    let fresh = format!("/etc/motd.d/soak-{number:06}");
    manifests::files("soak", &[("/etc/motd", &text), (&fresh, &text)])
}

const UNITS: [&str; 2] = ["refitd", "refit-guard"];

async fn processes(cluster: &Cluster) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for node in &cluster.nodes {
        for unit in UNITS {
            ids.push(node.unit(unit, "InvocationID").await?);
        }
    }
    Ok(ids)
}

async fn sample(cluster: &Cluster) -> Result<Sample> {
    let mut sample = Sample::new();
    let mut record = |name: String, value: u64, tolerance: u64| {
        sample.insert(name, Measurement { value, tolerance });
    };

    let agent = cluster.agent.as_ref().context("no agent")?.pid()?;
    let mut running = vec![(
        "agent".to_owned(),
        fs::read_to_string(format!("/proc/{agent}/status"))?,
        fs::read_dir(format!("/proc/{agent}/fd"))?
            .count()
            .try_into()?,
    )];
    for node in &cluster.nodes {
        for unit in UNITS {
            let pid = node.unit(unit, "MainPID").await?;
            let status = node.read(&format!("/proc/{pid}/status")).await?;
            let files = node.sh(&format!("ls /proc/{pid}/fd | wc -l")).await?;
            running.push((format!("{} {unit}", node.name()), status, files.parse()?));
        }
        let size = node.sh("du -sk --exclude=bin /var/lib/refit | cut -f1");
        let name = format!("{} state directory, KiB", node.name());
        record(name, size.await?.parse()?, 64);
    }
    for (name, status, files) in running {
        let heap = status.lines().find_map(|l| l.strip_prefix("RssAnon:"));
        let heap = heap.context("no RssAnon")?.trim_end_matches("kB").trim();
        record(format!("{name} memory, KiB"), heap.parse()?, 2048);
        record(format!("{name} open files"), files, 4);
    }

    let rendered = ["get", "mc", "-l", "refit/generated=rendered", "-o", "name"];
    let rendered = cluster.kubectl(&rendered).run().await?.lines().count();
    record("rendered configs".to_owned(), rendered.try_into()?, 2);
    Ok(sample)
}
