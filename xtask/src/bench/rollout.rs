//! One change, rolled over a whole cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::{Api, api::PostParams};
use refit_proto::api::{MachineConfig, names::WORKER};
use refit_tests::manifests;
use serde_json::json;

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

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Change {
    File,
    /// One of each, and the template reads a label.
    SecretAndTemplate,
}

impl Change {
    /// Makes the cluster ready for the change, and returns its manifest.
    async fn prepare(self, cluster: &IdleCluster) -> Result<String> {
        if matches!(self, Self::File) {
            return Ok(manifests::files("50-bench", &[("/etc/bench", "on")]));
        }
        cluster
            .lab
            .apply(&manifests::secret("bench", json!({"token": "a token"})))
            .await?;
        let template = "{{ node.name }} is in {{ node.labels['topology.kubernetes.io/zone'] }}\n";
        let files = json!([
            {"path": "/etc/bench", "template": template},
            {"path": "/etc/bench.token", "secret": {"name": "bench", "key": "token"}},
        ]);
        Ok(manifests::machine_config(
            "50-bench",
            json!({"files": files}),
        ))
    }
}

pub async fn measure(nodes: usize, change: Change) -> Result<Rollout> {
    let cluster = fleet::start(nodes, "rollout").await?;
    let IdleCluster { lab, target, .. } = &cluster;
    let change: MachineConfig = serde_saphyr::from_str(&change.prepare(&cluster).await?)?;

    let pid = cluster.agent.pid()?;
    let requests = ApiMetrics::read(lab).await?.requests()?;
    let (agent_cpu, others) = (usage::cpu(pid)?, CpuTimes::read(lab).await?);

    let start = Instant::now();
    Api::all(lab.client())
        .create(&PostParams::default(), &change)
        .await?;
    let target = fleet::updated(lab, nodes, target).await?;
    let whole = start.elapsed();

    let others = CpuTimes::read(lab).await?.since(&others);
    fleet::reported(lab, nodes, &target).await?;
    eprintln!(
        "{nodes} nodes: the MachineConfigNodes were current {:.0?} after the end",
        start.elapsed() - whole
    );
    let agent_cpu = usage::cpu(pid)? - agent_cpu;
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
