//! One change that reaches several pools.

use anyhow::{Result, ensure};
use refit_tests::{lab::Options, manifests, scenarios};
use serde_json::json;

use crate::simulated::{Pool, SimCluster, all_at_once, rolled_back};

#[tokio::test]
async fn pools_that_share_a_change_take_turns() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        a_paused_pool_holds_no_other(&cluster),
        after_gives_the_order(&cluster),
        a_cycle_is_reported(&cluster),
        a_misspelt_name_holds_the_pool(&cluster),
    ]
    .concurrently()
    .await
}

/// Gives each pool the same file, from a source of its own.
async fn share(path: &str, pools: &[&Pool<'_>]) -> Result<()> {
    for pool in pools {
        pool.change_file(path, "shared").await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_worker_is_the_canary_under_any_leader() -> Result<()> {
    let (cluster, agent) = SimCluster::start(Options::default()).await?;
    let spec = all_at_once(2);
    let role = "node-role.kubernetes.io/control-plane";
    let master = cluster.existing("master");
    cluster.fleet.add([master.sim(0).label(role, "")]).await?;
    master
        .wait_status("its member", |status| status.ready_machine_count == 1)
        .await?;
    let web = cluster.pool_of("web", 2, spec.clone()).await?;
    let zoo = cluster.pool_of("zoo", 2, spec.clone()).await?;
    let apart = cluster.pool_of("apart", 1, spec).await?;
    let selector = json!({"matchLabels": {refit_proto::api::names::ROLE_LABEL: "worker"}});
    for pool in [&master, &web, &zoo] {
        pool.patch(json!({"machineConfigSelector": selector}))
            .await?;
    }
    cluster
        .fleet
        .set_behaviour("web-", |daemon| daemon.failure = rolled_back("it broke"));
    web.stall(true);
    let shared = manifests::files("50-shared", &[("/etc/shared", "a")]);
    let plan = cluster
        .refit(&["plan", "-f"])
        .arg(cluster.write("shared.yaml", shared.clone())?);
    let plan = plan.output().await?.stdout;
    ensure!(plan.contains("shares this change with web, zoo"), "{plan}");

    cluster.apply(&shared).await?;
    for pool in [&master, &web, &zoo] {
        pool.waits("Canary", &["web-0", "tries the change first"])
            .await?;
    }
    drop(agent);
    let _agent = cluster.start_agent(&[]).await?;
    web.stall(false);
    for pool in [&master, &zoo] {
        pool.waits(
            "FailedElsewhere",
            &["failed in pool web", "web-0: it broke"],
        )
        .await?;
    }
    apart.change("a").await?;
    apart.updated().await?;
    web.stops_at(&[0]).await?;
    let waited = cluster
        .refit(&["wait", "zoo", "--timeout=1m"])
        .output()
        .await?;
    ensure!(
        waited
            .stderr
            .contains("pool zoo has failed: the same change"),
        "{waited:?}"
    );
    web.refit("undo", &[]).await?;
    for pool in [&master, &zoo] {
        pool.waits("FailedElsewhere", &["undone in pool web"])
            .await?;
    }
    web.updated().await?;
    ensure!(master.started().is_empty() && zoo.started().is_empty());

    cluster
        .fleet
        .set_behaviour("web-", |daemon| daemon.failure = None);
    zoo.stall(true);
    web.refit("retry", &[]).await?;
    zoo.stops_at(&[0, 1]).await?;
    master.updated().await?;
    web.updated().await.map(drop)
}

async fn a_paused_pool_holds_no_other(cluster: &SimCluster) -> Result<()> {
    let paused = cluster.pool_of("asleep", 1, json!({})).await?;
    paused.refit("pause", &[]).await?;
    let empty = cluster.pool_of("bare", 0, json!({})).await?;
    let awake = cluster.pool_of("up", 2, all_at_once(2)).await?;
    awake.stall(true);
    share("/etc/paused", &[&paused, &empty, &awake]).await?;
    awake.stops_at(&[0, 1]).await
}

async fn after_gives_the_order(cluster: &SimCluster) -> Result<()> {
    let staging = cluster.pool_of("staging", 2, json!({})).await?;
    let live = cluster
        .pool_of("live", 1, json!({"rollout": {"after": ["staging"]}}))
        .await?;
    cluster
        .fleet
        .set_behaviour("staging-1", |daemon| daemon.stalled = true);
    share("/etc/ordered", &[&staging, &live]).await?;
    staging.stops_at(&[0, 1]).await?;
    live.waits("After", &["pool staging"]).await?;
    live.stops_at(&[]).await?;
    staging.stall(false);
    live.updated().await.map(drop)
}

async fn a_misspelt_name_holds_the_pool(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("shop", 1, json!({})).await?;
    pool.patch(json!({"rollout": {"after": ["stagng"]}}))
        .await?;
    pool.change("a").await?;
    pool.waits("After", &["there is no pool stagng"]).await?;
    pool.stops_at(&[]).await?;
    pool.patch(json!({"rollout": {"after": null}})).await?;
    pool.updated().await.map(drop)
}

async fn a_cycle_is_reported(cluster: &SimCluster) -> Result<()> {
    let hen = cluster
        .pool_of("hen", 1, json!({"rollout": {"after": ["egg"]}}))
        .await?;
    let egg = cluster
        .pool_of("egg", 1, json!({"rollout": {"after": ["hen"]}}))
        .await?;
    hen.waits("After", &["a cycle: hen after egg after hen"])
        .await?;
    egg.waits("After", &["a cycle: egg after hen after egg"])
        .await?;
    egg.patch(json!({"rollout": {"after": null}})).await?;
    hen.wait_status("no cycle", |status| status.rollout.waiting_for.is_empty())
        .await
        .map(drop)
}
