//! Faults that show after the trial.

use anyhow::{Result, ensure};
use refit_proto::{
    api::RolloutOutcome,
    node::{Progress, Unhealthy},
};
use refit_tests::{Cluster, Node, eventually, manifests};
use serde_json::json;

use crate::{mentions, plain, set_trial, wait_event};

async fn reason_for_going_back(node: &Node) -> Result<String> {
    let view = node.wait_view("the node to go back for good", |view| {
        view.progress() == Progress::Failed
    });
    Ok(view.await?.reason.unwrap_or_default())
}

async fn is_halted(cluster: &Cluster) -> Result<bool> {
    let failed = cluster
        .pool("worker")
        .await?
        .status
        .and_then(|status| status.failed_target);
    Ok(failed.is_some_and(|failed| failed.halted))
}

#[tokio::test]
async fn every_node_goes_back_from_a_unit_that_stops_the_kubelet_later() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let old = cluster.wait_updated("worker").await?;
    set_trial(&cluster, json!({"timeout": "10s"})).await?;
    // The unit strikes once the test lets it, and at once when it is started again after a trial.
    let script = "until test -e /run/late && ! /var/lib/refit/bin/refitd status | grep -q ^Update; do sleep 1; done; systemctl stop kubelet; sleep 1h";
    let text = format!(
        "[Service]\nExecStart=/bin/sh -c '{script}'\n[Install]\nWantedBy=multi-user.target\n"
    );
    let config = plain(json!({"units": [{"name": "late.service", "enabled": true, "text": text}]}));
    cluster.roll_out(&config).await?;
    for node in &cluster.nodes {
        node.write("/run/late", "").await?;
    }
    for node in &cluster.nodes {
        mentions(
            &reason_for_going_back(node).await?,
            &["kubelet: ", "began after the trial"],
        )?;
        assert_eq!(node.view().await?.current.as_ref(), Some(&old));
        assert_eq!(node.unit("kubelet", "ActiveState").await?, "active");
        assert!(!node.is_cordoned().await?);
    }
    let status = cluster.pool("worker").await?.status.unwrap_or_default();
    let failed = status.failed_target.unwrap_or_default();
    assert!(failed.halted && failed.source.is_some(), "{failed:?}");
    assert_eq!(status.history[0].outcome, RolloutOutcome::Failed);
    assert_eq!(status.configuration.name, old);
    assert_eq!(cluster.roll_back(&config).await?, old);
    Ok(())
}

/// Two nodes, of which the first soaks for an hour with a check of the pool's own.
async fn soaking(check: &str) -> Result<(Cluster, String)> {
    let cluster = Cluster::start(2).await?;
    let old = cluster.wait_updated("worker").await?;
    let trial = json!({"timeout": "12s", "watch": "0s", "checks": [{"name": "app", "command": ["sh", "-c", check]}]});
    let rollout =
        json!({"waves": [1], "soak": "1h", "orderBy": "kubernetes.io/hostname", "trial": trial});
    cluster
        .patch_pool("worker", json!({"rollout": rollout}))
        .await?;
    let config = manifests::kubelet_config("pods", json!({"maxPods": 130}));
    let target = cluster.apply_config(&config).await?;
    cluster.nodes[0].wait_ended(&target).await?;
    Ok((cluster, old))
}

#[tokio::test]
async fn a_check_that_the_config_makes_fail_in_a_soak_halts_the_rollout() -> Result<()> {
    let check = "! grep -qs 130 /etc/kubernetes/kubelet.conf.d/* || ! test -e /run/late";
    let (cluster, old) = soaking(check).await?;
    let [first, other] = [&cluster.nodes[0], &cluster.nodes[1]];
    first.write("/run/late", "").await?;
    first
        .wait_view("the report", |view| {
            matches!(view.unhealthy, Some(Unhealthy::Failing(_)))
        })
        .await?;
    mentions(&reason_for_going_back(first).await?, &["check app: "])?;
    assert!(first.log().contains("to see whether this ends"));
    assert_eq!(first.view().await?.current.as_ref(), Some(&old));
    eventually("the halt", async || {
        ensure!(is_halted(&cluster).await?);
        Ok(())
    })
    .await?;
    assert_eq!(other.view().await?.desired(), Some(&*old));
    Ok(())
}

#[tokio::test]
async fn a_check_that_fails_for_its_own_reasons_leaves_the_config_and_holds_the_soak() -> Result<()>
{
    let (cluster, old) = soaking("! test -e /run/broken").await?;
    let [first, other] = [&cluster.nodes[0], &cluster.nodes[1]];
    first.write("/run/broken", "").await?;
    first
        .wait_view("the acquittal", |view| {
            matches!(view.unhealthy, Some(Unhealthy::Excused(_)))
                && view.progress() == Progress::Idle
        })
        .await?;
    wait_event(&cluster, &["did not help, so the config stays"]).await?;
    assert!(!first.is_cordoned().await? && !is_halted(&cluster).await?);
    assert_eq!(other.view().await?.desired(), Some(&*old));
    first.sh("rm /run/broken").await?;
    first
        .wait_view("the recovery", |view| view.unhealthy.is_none())
        .await?;
    first
        .eventually("its capacity", async || {
            ensure!(first.pod_capacity().await? == 130);
            Ok(())
        })
        .await
}
