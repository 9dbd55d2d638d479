//! The daemon while its connection to the API server changes.

use std::time::Duration;

use anyhow::Result;
use refit_proto::node::Phase;
use refit_tests::{Cluster, manifests};
use serde_json::json;

use crate::{mentions, set_trial};

#[tokio::test]
async fn an_outage_in_the_trial_does_not_fail_a_good_config() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    // This check holds the trial open until the outage has begun.
    let held = [
        "sh",
        "-c",
        "test ! -e /etc/motd.d/good || test -e /run/released",
    ];
    set_trial(
        &cluster,
        json!({"timeout": "12s", "checks": [{"command": held}]}),
    )
    .await?;
    let config = manifests::files("50-motd", &[("/etc/motd.d/good", "good")]);
    let target = cluster.apply_config(&config).await?;
    node.wait_view("the trial", |view| view.phase == Some(Phase::Verifying))
        .await?;
    cluster.stop_api_server().await;
    node.write("/run/released", "").await?;

    node.eventually("the undo to outlast its timeout", async || {
        mentions(
            &node.read("/var/lib/refit/journal.json").await?,
            &["awaitingServer"],
        )
    })
    .await?;
    assert!(!node.exists("/etc/motd.d/good").await?);
    cluster.restart_api_server().await?;
    assert_eq!(cluster.wait_updated("worker").await?, target);
    assert_eq!(node.read("/etc/motd.d/good").await?, "good");
    Ok(())
}

#[tokio::test]
async fn the_kubelet_s_certificate_rotates_under_the_daemon() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let daemon = node.unit("refitd", "InvocationID").await?;
    let logged = async |words| {
        node.eventually(words, async || mentions(&node.log(), &[words]))
            .await
    };
    // This check holds the trial open until the certificate has been replaced.
    let held = [
        "sh",
        "-c",
        "test ! -e /etc/kubernetes/kubelet.conf.d || test -e /run/released",
    ];
    set_trial(&cluster, json!({"checks": [{"command": held}]})).await?;
    cluster
        .apply_config(&manifests::kubelet_config("pods", json!({"maxPods": 150})))
        .await?;
    node.wait_view("the trial", |view| view.phase == Some(Phase::Verifying))
        .await?;

    cluster
        .rotate_certificate(node, Some(Duration::from_secs(3)))
        .await?;
    logged("the credentials have changed").await?;
    node.eventually("the certificate's end", async || {
        // A change to its Node makes the daemon ask.
        for verb in ["cordon", "uncordon"] {
            cluster.kubectl(&[verb, node.name()]).run().await?;
        }
        mentions(&node.log(), &["(status 401)"])
    })
    .await?;
    cluster.rotate_certificate(node, None).await?;
    // A kubelet that rotates by itself also drops its connections.
    node.sh("systemctl restart kubelet; touch /run/released")
        .await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.pod_capacity().await?, 150);
    assert_eq!(node.unit("refitd", "InvocationID").await?, daemon);
    Ok(())
}
