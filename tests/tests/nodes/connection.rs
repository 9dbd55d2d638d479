//! The daemon while its way to the API server changes.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_proto::node::Phase;
use refit_tests::{Cluster, manifests};
use serde_json::json;

use crate::{mentions, set_trial};

#[tokio::test]
async fn an_outage_in_the_trial_does_not_condemn_a_good_config() -> Result<()> {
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
            &["awaitServer"],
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
    let rotations = async |count| {
        node.eventually("a new client", async || {
            ensure!(node.log().matches("the credentials have changed").count() >= count);
            Ok(())
        })
        .await
    };
    let pem = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    cluster
        .rotate_certificate(node, Some(Duration::from_secs(5)))
        .await?;
    let expiring = cluster.write("expiring.pem", node.read(pem).await?)?;
    rotations(1).await?;
    let config = manifests::kubelet_config("pods", json!({"maxPods": 150}));
    cluster.apply_config(&config).await?;

    // In mid-rollout, the certificate that the daemon has connected with runs out.
    let expiring = expiring.to_str().unwrap();
    let identity = [
        "--client-certificate",
        expiring,
        "--client-key",
        expiring,
        "--user",
        "nobody",
    ];
    node.eventually("the certificate's end", async || {
        let asked = cluster.kubectl(&[&identity[..], &["get", "--raw", "/api"]].concat());
        mentions(&asked.output().await?.stderr, &["must be logged in"])
    })
    .await?;
    cluster.rotate_certificate(node, None).await?;
    // A kubelet that rotates by itself also drops its connections.
    node.sh("systemctl restart kubelet").await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.pod_capacity().await?, 150);
    assert_eq!(node.unit("refitd", "InvocationID").await?, daemon);
    Ok(())
}
