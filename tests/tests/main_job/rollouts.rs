//! Rollouts during which a config is replaced or deleted.

use anyhow::{Result, ensure};
use refit_proto::node::{Phase, keys};
use refit_tests::{Cluster, Witness, eventually, manifests};

use crate::{PATH, version};

/// A container boots so fast that its Node reads Ready throughout.
#[tokio::test]
async fn a_second_config_arrives_during_a_reboot() -> Result<()> {
    let cluster = &Cluster::start(2).await?;
    let witness = Witness::start(cluster).await?;
    cluster.apply_config(&version("1")).await?;
    eventually("a node past its drain", async || {
        for node in &cluster.nodes {
            let view = node.view().await?;
            let started = view.phase.is_some_and(|phase| phase != Phase::Draining);
            if started || node.exists(PATH).await? {
                return Ok(());
            }
        }
        anyhow::bail!("there is none")
    })
    .await?;

    cluster.roll_out(&version("2")).await?;
    for node in &cluster.nodes {
        assert_eq!(node.read(PATH).await?, "2");
        assert!(!node.is_cordoned().await?);
    }
    let seen = witness.take();
    ensure!(seen.most_unavailable == 1, "{seen:#?}");
    Ok(())
}

/// One node names a config that has been deleted, the other one that never existed.
#[tokio::test]
async fn the_current_config_is_lost() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    cluster.roll_out(&version("2")).await?;
    let motd = |text| manifests::files("50-motd", &[("/etc/motd", text)]);
    let boot = cluster.nodes[0].boot_id().await?;
    let current = cluster.wait_updated("worker").await?;
    cluster.refit(&["pause", "worker"]).run().await?;
    cluster.apply_config(&motd("new")).await?;
    cluster.kubectl(&["delete", "mc", &current]).run().await?;
    let never = format!("{}=rendered-worker-never", keys::CURRENT_CONFIG);
    let annotate = ["annotate", "--overwrite", "node", "node-2", &never];
    cluster.kubectl(&annotate).run().await?;

    cluster.refit(&["resume", "worker"]).run().await?;
    cluster.refit(&["wait", "worker"]).run().await?;
    for node in &cluster.nodes {
        assert_eq!(node.read("/etc/motd").await?, "new");
        assert_eq!(node.read(PATH).await?, "2");
    }
    assert_eq!(cluster.nodes[0].boot_id().await?, boot);
    Ok(())
}
