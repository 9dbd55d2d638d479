//! Drains of real pods, by a real kubelet.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use refit_proto::node::{Drain, keys::SCALE_DOWN_DISABLED};
use refit_tests::{Cluster, Node, Witness, consistently, eventually, lab::PAUSE_IMAGE, manifests};
use serde_json::json;

use crate::{PATH, version};

async fn start_with_a_slow_pod() -> Result<Cluster> {
    let cluster = Cluster::start(1).await?;
    cluster.apply(&slow_pod()).await?;
    Ok(cluster)
}

#[tokio::test]
async fn a_budget_blocks_until_the_config_is_deleted() -> Result<()> {
    let cluster = &start_with_a_slow_pod().await?;
    let node = &cluster.nodes[0];
    let witness = Witness::start(cluster).await?;
    let boot = node.boot_id().await?;
    let pod = running_pod(cluster).await?;
    cluster.apply(&manifests::budget("slow", 1)).await?;
    cluster.apply_config(&version("1")).await?;
    wait_blocked(cluster, &pod).await?;
    assert!(node.is_cordoned().await?);

    cluster.roll_back(&version("1")).await?;
    assert_released(node).await?;
    assert_eq!(running_pod(cluster).await?, pod);
    assert_eq!(node.boot_id().await?, boot);
    assert!(!node.exists(PATH).await?);
    let seen = witness.take();
    assert!(seen.exposed.is_empty(), "{seen:#?}");
    Ok(())
}

#[tokio::test]
async fn a_budget_and_then_a_slow_pod_hold_the_drain() -> Result<()> {
    let cluster = &start_with_a_slow_pod().await?;
    let node = &cluster.nodes[0];
    let witness = Witness::start(cluster).await?;
    let boot = node.boot_id().await?;
    let pod = running_pod(cluster).await?;
    cluster.apply(&manifests::budget("slow", 1)).await?;
    cluster.apply_config(&version("1")).await?;
    wait_blocked(cluster, &pod).await?;

    cluster.delete(&manifests::budget("slow", 1)).await?;
    wait_evicted(cluster, &pod).await?;
    stays_untouched(node, &boot).await?;
    let_the_pod_end(node).await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.read(PATH).await?, "1");
    assert_ne!(node.boot_id().await?, boot);
    assert_released(node).await?;
    let seen = witness.take();
    assert!(seen.exposed.is_empty(), "{seen:#?}");
    Ok(())
}

/// With the agent frozen, only the daemon's own check before the reboot can notice.
#[tokio::test]
async fn an_uncordon_after_the_drain_stops_the_reboot() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    cluster.roll_out(&version("1")).await?;
    cluster.apply(&slow_pod()).await?;
    let agent = cluster.agent.as_ref().context("no agent")?;
    let boot = node.boot_id().await?;
    let pod = running_pod(cluster).await?;
    let target = cluster.apply_config(&version("2")).await?;
    wait_evicted(cluster, &pod).await?;
    node.sh("systemctl kill --signal STOP refitd").await?;
    let_the_pod_end(node).await?;
    node.wait_view("the drain's end", |view| {
        let applied = view.last_applied_drain.as_ref();
        applied.is_some_and(|drain| drain.verb == Drain::Drain && drain.config == target)
    })
    .await?;

    agent.freeze()?;
    node.sh("rm /run/gate/open").await?;
    cluster.kubectl(&["uncordon", node.name()]).run().await?;
    let newcomer = running_pod(cluster).await?;
    node.sh("systemctl kill --signal CONT refitd").await?;
    stays_untouched(node, &boot).await?;

    agent.thaw()?;
    wait_evicted(cluster, &newcomer).await?;
    assert_eq!(node.read(PATH).await?, "1");
    let_the_pod_end(node).await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.read(PATH).await?, "2");
    assert_released(node).await
}

/// A cordoned node is given no work, so this cordon comes between the assignment and the drain.
#[tokio::test]
async fn a_manual_cordon_does_not_count_as_a_drain_and_stays() -> Result<()> {
    let cluster = &start_with_a_slow_pod().await?;
    let node = &cluster.nodes[0];
    let boot = node.boot_id().await?;
    let pod = running_pod(cluster).await?;
    node.sh("systemctl kill --signal STOP refitd").await?;
    let target = cluster.apply_config(&version("1")).await?;
    node.wait_view("its assignment", |view| view.desired() == Some(&target))
        .await?;
    cluster.kubectl(&["cordon", node.name()]).run().await?;
    node.sh("systemctl kill --signal CONT refitd").await?;
    wait_evicted(cluster, &pod).await?;
    stays_untouched(node, &boot).await?;

    let_the_pod_end(node).await?;
    assert_eq!(node.wait_ended(&target).await?.current, Some(target));
    assert_eq!(node.read(PATH).await?, "1");
    assert!(node.is_cordoned().await?);
    Ok(())
}

/// A pod that, once told to stop, waits for [`let_the_pod_end`]. A reboot closes its gate again.
fn slow_pod() -> String {
    let script = "trap 'until [ -e /gate/open ]; do /busybox sleep 0.2; done; exit' TERM
        /busybox sleep inf & wait";
    let pod = json!({
        "terminationGracePeriodSeconds": 600,
        "containers": [{
            "name": "slow",
            "image": PAUSE_IMAGE,
            "command": ["/busybox", "sh", "-c", script],
            "volumeMounts": [{"name": "gate", "mountPath": "/gate"}],
        }],
        "volumes": [{"name": "gate", "hostPath": {"path": "/run/gate", "type": "DirectoryOrCreate"}}],
    });
    manifests::deployment("slow", 1, pod)
}

async fn let_the_pod_end(node: &Node) -> Result<()> {
    node.write("/run/gate/open", "").await
}

async fn running_pod(cluster: &Cluster) -> Result<String> {
    let api = Api::<Pod>::default_namespaced(cluster.client());
    eventually("a running pod", async || {
        let pods = api.list(&Default::default()).await?.items;
        let running = pods.iter().find(|pod| {
            let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
            phase == Some("Running") && pod.metadata.deletion_timestamp.is_none()
        });
        Ok(running.context("there is none")?.name_any())
    })
    .await
}

async fn wait_evicted(cluster: &Cluster, pod: &str) -> Result<()> {
    let api = Api::<Pod>::default_namespaced(cluster.client());
    eventually("the eviction", async || {
        let deleted = api.get(pod).await?.metadata.deletion_timestamp;
        deleted.map(drop).context("it is not being deleted")
    })
    .await
}

async fn wait_blocked(cluster: &Cluster, pod: &str) -> Result<()> {
    eventually("the status to name pod and budget", async || {
        let status = cluster.pool("worker").await?.status.unwrap_or_default();
        let waits = status.rollout.waiting_for;
        let named = waits.iter().any(|wait| {
            let rest = wait.message.replace(pod, "");
            rest != wait.message && rest.contains("PodDisruptionBudget") && rest.contains("slow")
        });
        ensure!(named, "{waits:#?}");
        Ok(())
    })
    .await
}

async fn stays_untouched(node: &Node, boot: &str) -> Result<()> {
    let before = node.read(PATH).await.ok();
    consistently(Duration::from_secs(3), "no disruption", async || {
        ensure!(node.boot_id().await? == boot, "it rebooted");
        ensure!(node.read(PATH).await.ok() == before, "the file changed");
        Ok(())
    })
    .await
}

async fn assert_released(node: &Node) -> Result<()> {
    assert!(!node.is_cordoned().await?);
    eventually("the autoscaler's annotation to go", async || {
        let object = node.object().await?;
        ensure!(!object.annotations().contains_key(SCALE_DOWN_DISABLED));
        Ok(())
    })
    .await
}
