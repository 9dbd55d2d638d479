//! One change, rolled over a whole cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::{Api, api::PostParams};
use refit_proto::api::{MachineConfig, names::WORKER};
use refit_tests::manifests;

use super::{
    fleet::{self, IdleCluster},
    usage::{self, ApiMetrics, CpuTimes},
};

pub struct Rollout {
    pub first: Duration,
    pub whole: Duration,
    pub requests: f64,
    pub agent_cpu: Duration,
    pub others: CpuTimes,
    pub peak_kib: u64,
    pub most_unavailable: usize,
}

pub async fn measure(nodes: usize) -> Result<Rollout> {
    let cluster = fleet::start(nodes, "rollout").await?;
    let IdleCluster { lab, target, .. } = &cluster;
    let change: MachineConfig =
        serde_saphyr::from_str(&manifests::files("50-bench", &[("/etc/bench", "on")]))?;
    let pid = cluster.agent.pid()?;
    let requests = ApiMetrics::read(lab).await?.requests()?;
    let (agent_cpu, others) = (usage::cpu(pid)?, CpuTimes::read(lab).await?);

    let start = Instant::now();
    Api::all(lab.client())
        .create(&PostParams::default(), &change)
        .await?;
    fleet::updated(lab, nodes, target).await?;
    let whole = start.elapsed();

    let agent_cpu = usage::cpu(pid)? - agent_cpu;
    let others = CpuTimes::read(lab).await?.since(&others);
    let record = cluster.fleet.record(WORKER);
    let (started, most_unavailable) = (record.started.len(), record.most_unavailable);
    ensure!(started == nodes, "{started} updates for {nodes} nodes");
    ensure!(
        most_unavailable <= (nodes / 10).max(1),
        "{most_unavailable} nodes were unavailable at once"
    );
    Ok(Rollout {
        first: record.first_started_at.context("no node was assigned")? - start,
        whole,
        requests: ApiMetrics::read(lab).await?.requests()? - requests,
        agent_cpu,
        others,
        peak_kib: usage::peak_kib(pid)?,
        most_unavailable,
    })
}
