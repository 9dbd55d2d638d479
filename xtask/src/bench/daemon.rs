//! The daemon on one real node: how fast it is, and what it costs when idle.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use refit_proto::api::names::WORKER;
use refit_tests::{
    Cluster, Lab, Node, NodeOptions,
    lab::{Kubernetes, Options},
    manifests,
};
use serde_json::{Value, json};

const RUNS: u32 = 3;
const IDLE_PERIOD: Duration = Duration::from_secs(60);
const UNITS: [&str; 2] = ["refitd", "refit-guard"];
const LARGE_MIB: u32 = 512;
const DOWNLOAD_MIB: usize = 1024;
const CORDON_POLL: Duration = Duration::from_millis(100);
const JOURNAL: &str = "/var/lib/refit/journal.json";
const MANAGED: &str = "/etc/motd.d/managed";

/// A number from one of the files in a unit's `/proc/PID`.
async fn counter(node: &Node, unit: &str, file: &str, name: &str) -> Result<u64> {
    let pid = node.unit(unit, "MainPID").await?;
    let text = node.read(&format!("/proc/{pid}/{file}")).await?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value
        .with_context(|| format!("{file} has no {name}"))?
        .parse()?)
}

/// Wake-ups, nanoseconds of CPU and bytes written to the disk, of `refitd run` and the guard together.
async fn work(node: &Node) -> Result<[u64; 3]> {
    let mut sums = [0; 3];
    for unit in UNITS {
        sums[0] += counter(node, unit, "status", "voluntary_ctxt_switches:").await?;
        sums[1] += counter(node, unit, "schedstat", "").await?;
        sums[2] += counter(node, unit, "io", "write_bytes:").await?;
    }
    Ok(sums)
}

async fn modified(node: &Node, path: &str) -> Result<f64> {
    let stat = node.command("stat").args(["-c", "%.3Y", path]);
    Ok(stat.run().await?.trim().parse()?)
}

pub async fn run() -> Result<()> {
    let options = Options {
        name: Some("bench-daemon".to_owned()),
        ..Options::cluster()
    };
    let nodes = [NodeOptions::with_refitd()];
    let cluster = Cluster::with_host_services(Lab::start(options).await?, &nodes).await?;
    let node = &cluster.nodes[0];
    cluster
        .roll_out(&manifests::files("50-motd", &[(MANAGED, "managed")]))
        .await?;

    let (mut change, mut drift) = (Duration::ZERO, 0.0);
    for run in 1..=RUNS {
        let began = Instant::now();
        cluster
            .roll_out(&manifests::kubelet_config(
                "pods",
                json!({"maxPods": 110 + run}),
            ))
            .await?;
        change = change.max(began.elapsed());
        for (text, drifted) in [("edited", true), ("managed", false)] {
            node.write(MANAGED, text).await?;
            node.wait_view("drift", |view| view.drift.is_some() == drifted)
                .await?;
            let seen = modified(node, "/run/refit/report.json").await?;
            drift = f64::max(drift, seen - modified(node, MANAGED).await?);
        }
    }
    println!("Kubelet change, from apply to the pool's count: {change:.1?}, slowest of {RUNS}");
    println!(
        "Drift, from the write to the guard's report: {drift:.2}s, slowest of {}",
        RUNS * 2
    );

    everyday_changes(&cluster).await?;

    outlive_a_watch(&cluster, node).await?;
    for unit in UNITS {
        // From here on, `Referenced` counts the pages that the process touches.
        let clear = format!("of=/proc/{}/clear_refs", node.unit(unit, "MainPID").await?);
        node.command("dd").arg(clear).stdin("1").run().await?;
    }
    let before = work(node).await?;
    tokio::time::sleep(IDLE_PERIOD).await;
    let after = work(node).await?;
    let [wakes, cpu, written] = [0, 1, 2].map(|at| after[at] - before[at]);
    let cpu = Duration::from_nanos(cpu);
    println!(
        "Idle for {IDLE_PERIOD:?}: {wakes} wake-ups, {cpu:.1?} of CPU, {written} bytes written"
    );
    for unit in UNITS {
        let mib = async |name| {
            let kib = counter(node, unit, "smaps_rollup", name).await?;
            anyhow::Ok(format!("{:.1} MiB", kib as f64 / 1024.0))
        };
        let (all, own) = (mib("Rss:").await?, mib("Anonymous:").await?);
        let used = mib("Referenced:").await?;
        println!("{unit}: {all} resident, {own} not the program's file, {used} touched when idle");
    }
    large_download(&cluster, node).await?;
    large_file(&cluster, node).await?;
    kubelet_upgrade(&cluster, node).await
}

async fn everyday_changes(cluster: &Cluster) -> Result<()> {
    let file = |run| json!({"files": [{"path": "/etc/motd.d/plain", "text": format!("{run}\n")}]});
    let service = |run| {
        let text = format!(
            "[Service]\nEnvironment=RUN={run}\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
        );
        json!({"units": [{"name": "bench.service", "enabled": true, "text": text}]})
    };
    let changes = [
        ("A file with no action", "50-file", file as fn(u32) -> Value),
        ("A service's restart", "50-service", service),
    ];
    for (what, name, spec) in changes {
        cluster
            .roll_out(&manifests::machine_config(name, spec(0)))
            .await?;
        let mut slowest = Duration::ZERO;
        for run in 1..=RUNS {
            let began = Instant::now();
            cluster
                .roll_out(&manifests::machine_config(name, spec(run)))
                .await?;
            slowest = slowest.max(began.elapsed());
        }
        println!("{what}, from apply to the pool's count: {slowest:.1?}, slowest of {RUNS}");
    }
    Ok(())
}

/// Brings the node to rest. The default watch would take ten minutes.
async fn outlive_a_watch(cluster: &Cluster, node: &Node) -> Result<()> {
    let short_watch = json!({"rollout": {"trial": {"watch": "10s"}}});
    cluster.patch_pool(WORKER, short_watch).await?;
    let config = manifests::files("50-last", &[("/etc/motd.d/last", "last")]);
    cluster.roll_out(&config).await?;
    node.eventually("the end of the watch", async || {
        let journal: Value = serde_json::from_str(&node.read(JOURNAL).await?)?;
        ensure!(journal.get("watch").is_none(), "the watch goes on");
        Ok(())
    })
    .await
}

/// Refit takes a large file over and gives it back, so it is copied both ways.
async fn large_file(cluster: &Cluster, node: &Node) -> Result<()> {
    let peak = async || counter(node, "refit-guard", "status", "VmHWM:").await;
    let (path, before) = ("/etc/motd.d/large", peak().await?);
    node.sh(&format!("head -c {LARGE_MIB}M /dev/urandom >{path}"))
        .await?;
    let config = manifests::files("50-large", &[(path, "small")]);
    cluster.roll_out(&config).await?;
    cluster.roll_back(&config).await?;
    let grown = peak().await?.saturating_sub(before);
    println!(
        "A file of {LARGE_MIB} MiB, replaced and restored: the guard's peak grew by {grown} KiB"
    );
    Ok(())
}

async fn large_download(cluster: &Cluster, node: &Node) -> Result<()> {
    let peak = async || {
        let [sync, guard] = UNITS.map(|unit| counter(node, unit, "status", "VmHWM:"));
        anyhow::Ok(sync.await? + guard.await?)
    };
    let (server, before) = (cluster.web_server().await?, peak().await?);
    let file = server.program("/opt/large", vec![0; DOWNLOAD_MIB << 20])?;
    let config = manifests::machine_config("50-download", json!({"files": [file]}));
    cluster.roll_out(&config).await?;
    cluster.roll_back(&config).await?;
    let grown = peak().await?.saturating_sub(before);
    println!("A download of {DOWNLOAD_MIB} MiB: the two processes' peaks grew by {grown} KiB");
    Ok(())
}

/// The node has no pods to evict.
async fn kubelet_upgrade(cluster: &Cluster, node: &Node) -> Result<()> {
    let server = cluster.web_server().await?;
    let config = |version: Kubernetes| {
        let file = server.program(
            "/usr/bin/kubelet",
            std::fs::read(version.programs()?.join("kubelet"))?,
        )?;
        anyhow::Ok(manifests::machine_config(
            "50-kubelet",
            json!({"files": [file]}),
        ))
    };
    let until_cordoned = async |expected| {
        while node.is_cordoned().await? != expected {
            tokio::time::sleep(CORDON_POLL).await;
        }
        anyhow::Ok(Instant::now())
    };
    let (old, new, mut longest) = (
        config(Kubernetes::V1_33)?,
        config(Kubernetes::V1_34)?,
        Duration::ZERO,
    );
    for _ in 0..RUNS {
        cluster.roll_out(&old).await?;
        let cordon = async {
            let began = until_cordoned(true).await?;
            Ok(until_cordoned(false).await? - began)
        };
        longest = longest.max(tokio::try_join!(cordon, cluster.roll_out(&new))?.0);
    }
    println!("A kubelet upgrade from 1.33 to 1.34, cordoned for: {longest:.1?}, slowest of {RUNS}");
    Ok(())
}
