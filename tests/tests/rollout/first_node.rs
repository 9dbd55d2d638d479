//! The first node of a rollout, and the controllers that delete nodes.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use refit_proto::{node::keys, simulated::Disruption};
use refit_tests::{lab::Options, scenarios};
use serde_json::json;

use crate::simulated::{SimCluster, all_at_once, mentions, rolled_back};

#[tokio::test]
async fn one_node_goes_first_and_its_loss_counts() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        a_bad_config_reaches_one_node(&cluster),
        the_others_follow_within_the_budget(&cluster),
        two_deleted_nodes_halt_the_pool(&cluster),
        karpenter_is_kept_off_a_drained_node(&cluster),
    ]
    .concurrently()
    .await
}

async fn a_bad_config_reaches_one_node(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("bad", 30, json!({"maxUnavailable": "10%"}))
        .await?;
    cluster
        .fleet
        .set_behaviour("bad-", |daemon| daemon.failure = rolled_back("it broke"));
    pool.change("a").await?;
    pool.waits("Halted", &["bad-0", "it broke"]).await?;
    pool.stops_at(&[0]).await
}

async fn the_others_follow_within_the_budget(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("good", 5, json!({"maxUnavailable": 3}))
        .await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.waits("Canary", &["good-0 tries the target first"])
        .await?;
    cluster
        .fleet
        .set_behaviour("good-0", |daemon| daemon.stalled = false);
    pool.stops_at(&[0, 1, 2, 3]).await?;
    let marked = (0..5).filter(|n| cluster.fleet.view(&pool.node(*n)).is_first);
    ensure!(marked.collect::<Vec<_>>() == [0]);
    Ok(())
}

async fn two_deleted_nodes_halt_the_pool(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("lost", 6, json!({"maxUnavailable": 2}))
        .await?;
    cluster.fleet.set_behaviour("lost-", |daemon| {
        (daemon.disruption, daemon.stalled) = (Disruption::None, true);
    });
    cluster
        .fleet
        .set_behaviour("lost-0", |daemon| daemon.disruption = Disruption::Drain);
    pool.change("a").await?;
    // A node that is still draining is no evidence.
    pool.drained(0).await?;
    cluster.fleet.remove("lost-0").await?;

    pool.waits("Nodes", &["lost-1 (Applying)"]).await?;
    cluster.fleet.remove("lost-1").await?;
    pool.waits("Canary", &["lost-1 was deleted", "lost-2 goes alone"])
        .await?;
    mentions(&pool.refit("status", &[]).await?, &["Lost", "lost-1"])?;
    pool.waits("Nodes", &["lost-2 (Applying)"]).await?;
    cluster.fleet.remove("lost-2").await?;
    pool.waits("Halted", &["lost-1, lost-2", "Cluster API", "Karpenter"])
        .await?;
    pool.stops_at(&[0, 1, 2]).await?;

    pool.stall(false);
    pool.refit("retry", &[]).await?;
    pool.updated().await.map(drop)
}

async fn karpenter_is_kept_off_a_drained_node(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("marked", 2, all_at_once(2)).await?;
    let theirs = json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: "true"}}});
    cluster.fleet.patch("marked-1", theirs).await?;
    let is_marked = async |n| {
        let node = cluster.fleet.object(&pool.node(n)).await?;
        anyhow::Ok(
            node.annotations()
                .get(keys::DO_NOT_DISRUPT)
                .is_some_and(|mark| mark == "true"),
        )
    };
    pool.stall(true);
    pool.change("a").await?;
    pool.drained(0).await?;
    ensure!(is_marked(0).await?);
    pool.stall(false);
    pool.updated().await?;
    ensure!(!is_marked(0).await? && is_marked(1).await?);
    Ok(())
}
