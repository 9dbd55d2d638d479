//! A fresh cluster of simulated nodes, each idle on its first, empty config.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::{Api, api::ListParams};
use refit_proto::{
    api::{MachineConfigNode, MachineConfigPool, names::WORKER},
    rollout::{self, Verdict},
};
use refit_tests::{
    Lab,
    fleet::{Fleet, SimNode},
    lab::{Options, Process},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

const IMAGES: usize = 50;
/// Five times as often as a kubelet posts a status that has not changed.
const HEARTBEAT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
/// A list of all MachineConfigNodes is no small request.
const REPORT_POLL_PER_NODE: Duration = Duration::from_millis(2);
const TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct IdleCluster {
    pub fleet: Fleet,
    pub agent: Process,
    /// The empty config that every node is on.
    pub target: String,
    pub lab: Lab,
}

pub async fn start(nodes: usize, purpose: &str) -> Result<IdleCluster> {
    eprintln!("{nodes} nodes: a cluster for the {purpose}");
    let lab = Lab::start(Options {
        name: Some(format!("bench-{nodes}-{purpose}")),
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
    let agent = lab.start_agent(&[]).await?;
    let target = updated(&lab, nodes, "").await?;
    reported(&lab, nodes, &target).await?;
    eprintln!("{nodes} nodes: measuring the {purpose}");
    Ok(IdleCluster {
        fleet,
        agent,
        target,
        lab,
    })
}

/// Waits until all nodes are done on another target than `old`, and returns that.
pub async fn updated(lab: &Lab, nodes: usize, old: &str) -> Result<String> {
    let pools = Api::<MachineConfigPool>::all(lab.client());
    let poll = async {
        loop {
            let pool = pools.get(WORKER).await?;
            let all = pool
                .status
                .as_ref()
                .is_some_and(|status| status.ready_machine_count as usize == nodes);
            if all
                && pool.spec.configuration.name != old
                && rollout::verdict(&pool) == Verdict::Done
            {
                return Ok(pool.spec.configuration.name);
            }
            sleep(POLL).await;
        }
    };
    timeout(TIMEOUT, poll)
        .await
        .context("the pool was never updated")?
}

/// Waits until every node's MachineConfigNode shows the target.
pub async fn reported(lab: &Lab, nodes: usize, target: &str) -> Result<()> {
    let api = Api::<MachineConfigNode>::all(lab.client());
    let poll = async {
        loop {
            let all = api.list(&ListParams::default()).await?;
            let statuses = all.iter().filter_map(|report| report.status.as_ref());
            if statuses
                .filter(|status| status.config_version.current == target)
                .count()
                == nodes
            {
                return Ok(());
            }
            sleep(POLL + REPORT_POLL_PER_NODE * nodes as u32).await;
        }
    };
    timeout(TIMEOUT, poll)
        .await
        .context("the MachineConfigNodes were never written")?
}
