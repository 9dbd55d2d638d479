//! The main job and a rollback, in short, for each platform to go through.

use anyhow::{Context, Result, ensure};
use refit_proto::node::Progress;
use serde_json::json;

use crate::{Cluster, Node, manifests};

/// A kubelet setting, a change that reboots, and one that is undone, on the pool `worker`.
pub async fn run(cluster: &Cluster, workers: &[Node]) -> Result<()> {
    cluster
        .roll_out(&manifests::kubelet_config("pods", json!({"maxPods": 150})))
        .await?;
    let mut boots = Vec::new();
    for node in workers {
        boots.push(node.boot_id().await?);
    }
    cluster
        .roll_out(&manifests::files("50-version", &[("/etc/version", "2")]))
        .await?;
    for (node, boot) in workers.iter().zip(boots) {
        ensure!(node.boot_id().await? != boot && !node.is_cordoned().await?);
        ensure!(node.read("/etc/version").await? == "2" && node.pod_capacity().await? == 150);
    }
    roll_back(cluster).await
}

/// A setting with which the kubelet cannot start, on the pool `worker`.
pub async fn roll_back(cluster: &Cluster) -> Result<()> {
    let greedy = json!({"systemReserved": {"memory": "900Gi"}});
    let reason = undone(
        cluster,
        "worker",
        &manifests::kubelet_config("greedy", greedy),
    )
    .await?;
    let quoted = reason
        .to_lowercase()
        .contains("invalid node allocatable configuration");
    ensure!(reason.starts_with("kubelet: ") && quoted, "{reason}");
    Ok(())
}

/// Applies a config that a node of the pool must refuse or undo, deletes it, and returns the reason.
pub async fn undone(cluster: &Cluster, pool: &str, config: &str) -> Result<String> {
    let target = cluster.retarget(pool, cluster.apply(config)).await?;
    let reason = failure(cluster, &target).await?;
    cluster.retarget(pool, cluster.delete(config)).await?;
    cluster.wait_updated(pool).await?;
    Ok(reason)
}

/// Waits until a node has failed on `target` and is back in service, and returns the reason.
pub async fn failure(cluster: &Cluster, target: &str) -> Result<String> {
    let first = cluster.nodes.first().context("there is no node")?;
    let ended = first.eventually("a node to end the update", async || {
        for node in &cluster.nodes {
            let view = node.view().await?;
            let busy = matches!(view.progress(), Progress::Busy | Progress::Unannounced);
            if view.desired() == Some(target) && !busy {
                return Ok((node, view));
            }
        }
        anyhow::bail!("none has")
    });
    let (node, view) = ended.await?;
    ensure!(view.progress() == Progress::Failed, "{view:#?}");
    node.wait_ready().await?;
    ensure!(!node.is_cordoned().await?, "{} is cordoned", node.name());
    let reason = view.reason.unwrap_or_default();
    println!("{reason}");
    Ok(reason)
}
