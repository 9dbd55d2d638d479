//! One size of cluster, in a lab of its own.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::{Api, api::PostParams};
use refit_proto::{
    api::{MachineConfig, MachineConfigPool, names::WORKER},
    rollout::steer::{self, Verdict},
};
use refit_tests::{
    Lab,
    fleet::{Fleet, SimNode},
    lab::Options,
    manifests,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    floor,
    meters::{self, Served},
};

const IMAGES: usize = 50;
/// Five times as often as a kubelet posts a status that has not changed.
const HEARTBEAT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(30 * 60);

pub struct Figures {
    pub nodes: usize,
    pub first: Duration,
    pub whole: Duration,
    pub floor: Duration,
    pub requests: f64,
    pub cpu: Duration,
    pub peak_kib: u64,
    pub most_out: usize,
    pub pod_list: Duration,
}

pub async fn measure(nodes: usize) -> Result<Figures> {
    let say = |step| eprintln!("{nodes} nodes: {step}");
    say("registering");
    let lab = Lab::start(Options {
        name: Some(format!("bench-{nodes}")),
        ..Options::default()
    })
    .await?;
    lab.install().await?;
    lab.patch_pool(WORKER, json!({"maxUnavailable": "10%"}))
        .await?;
    let fleet = Fleet::new(lab.admin().client()?);
    let node = |n: usize| {
        let node = SimNode {
            images: IMAGES,
            ..SimNode::named(format!("node-{n:05}"))
        };
        node.label("topology.kubernetes.io/zone", ["a", "b", "c"][n % 3])
    };
    fleet.add((0..nodes).map(node)).await?;
    fleet.start_heartbeats(HEARTBEAT);

    say("adopting");
    let agent = lab.start_agent(&[]).await?;
    let empty = updated(&lab, nodes, "").await?;
    let pid = agent.pid()?;
    let (requests, cpu) = (Served::read(&lab).await?.requests()?, meters::cpu(pid)?);

    say("rolling out");
    let change: MachineConfig =
        serde_saphyr::from_str(&manifests::files("50-bench", &[("/etc/bench", "on")]))?;
    let start = Instant::now();
    Api::all(lab.client())
        .create(&PostParams::default(), &change)
        .await?;
    updated(&lab, nodes, &empty).await?;
    let whole = start.elapsed();
    let served = Served::read(&lab).await?;
    let (requests, pod_list) = (served.requests()? - requests, served.pod_list()?);
    let (cpu, peak_kib) = (meters::cpu(pid)? - cpu, meters::peak_kib(pid)?);
    let record = fleet.record(WORKER);
    let (started, most_out) = (record.started.len(), record.most_out);
    ensure!(started == nodes, "{started} updates for {nodes} nodes");
    ensure!(
        most_out <= (nodes / 10).max(1),
        "{most_out} nodes were out at once"
    );
    let first = record.first_started_at.context("no node was assigned")? - start;
    agent.terminate().await?;

    say("finding the floor");
    let floor = floor::measure(&fleet).await?;
    Ok(Figures {
        nodes,
        first,
        whole,
        floor,
        requests,
        cpu,
        peak_kib,
        most_out,
        pod_list,
    })
}

/// Waits until all nodes are done on another target than `old`, and returns that.
async fn updated(lab: &Lab, nodes: usize, old: &str) -> Result<String> {
    let pools = Api::<MachineConfigPool>::all(lab.client());
    let poll = async {
        loop {
            let pool = pools.get(WORKER).await?;
            let all = pool
                .status
                .as_ref()
                .is_some_and(|status| status.ready_machine_count as usize == nodes);
            if all && pool.spec.configuration.name != old && steer::verdict(&pool) == Verdict::Done
            {
                return Ok(pool.spec.configuration.name);
            }
            sleep(POLL).await;
        }
    };
    timeout(PATIENCE, poll)
        .await
        .context("the pool was never updated")?
}
