//! Nodes that are out, fall silent, or report failing workloads.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use refit_proto::{
    node::{Transition, Unhealthy, keys},
    simulated::Disruption,
};
use refit_tests::{lab::Options, manifests, scenarios};
use serde_json::json;

use crate::simulated::{Pool, SimCluster, eventually};

#[tokio::test]
async fn the_cure_arrives_and_silence_is_a_failure() -> Result<()> {
    let options = Options {
        controllers: Some("disruption"),
        ..Options::default()
    };
    let (cluster, _agent) = SimCluster::start(options).await?;
    scenarios![
        going_back_reaches_all_nodes_that_are_out(&cluster),
        an_untried_target_goes_to_one_node_at_a_time(&cluster),
        a_node_that_is_off_passes_its_turn_on(&cluster),
        a_node_that_is_off_holds_no_wave(&cluster),
        a_cured_node_is_no_canary(&cluster),
        a_budget_holds_a_dead_node_until_its_pod_is_lost(&cluster),
        failing_workloads_hold_the_soak_and_then_fail_it(&cluster),
        silence_halts_until_the_node_returns(&cluster),
    ]
    .concurrently()
    .await
}

async fn set_ready(
    cluster: &SimCluster,
    pool: &Pool<'_>,
    nodes: &[usize],
    ready: bool,
) -> Result<()> {
    for n in nodes {
        cluster.fleet.set_ready(&pool.node(*n), ready).await?;
    }
    Ok(())
}

async fn going_back_reaches_all_nodes_that_are_out(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("back", 4, json!({})).await?;
    pool.change("a").await?;
    pool.updated().await?;
    cluster.fleet.clear_record("back");
    set_ready(cluster, &pool, &[1, 2, 3], false).await?;
    cluster.kubectl(&["cordon", "back-3"]).run().await?;
    let gate =
        json!({"workload": {"kind": "Deployment", "namespace": "default", "name": "absent"}});
    pool.patch(json!({"paused": true, "rollout": {"waves": [1], "gates": [gate]}}))
        .await?;
    pool.stall(true);
    pool.revert().await?;
    pool.waits("Paused", &[]).await?;
    pool.stops_at(&[]).await?;
    pool.refit("resume", &[]).await?;
    pool.stops_at(&[1, 2]).await
}

async fn an_untried_target_goes_to_one_node_at_a_time(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("blip", 3, json!({"maxUnavailable": 2}))
        .await?;
    set_ready(cluster, &pool, &[0, 1, 2], false).await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.waits("Canary", &["one at a time", "blip-0 goes before blip-1"])
        .await?;
    pool.stops_at(&[0]).await?;
    pool.stall(false);
    pool.wait_status("all to have it", |status| status.updated_machine_count == 3)
        .await?;
    ensure!(pool.record().most_unavailable == 1, "{:?}", pool.record());
    Ok(())
}

async fn a_node_that_is_off_passes_its_turn_on(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("turn", 2, json!({})).await?;
    cluster
        .fleet
        .set_behaviour("turn-0", |daemon| daemon.offline = true);
    set_ready(cluster, &pool, &[0, 1], false).await?;
    let target = pool.change("a").await?;
    pool.wait_view(1, "cured", |view| view.current.as_ref() == Some(&target))
        .await?;
    ensure!(
        pool.started()[..2] == [0, 1] && pool.record().most_unavailable == 1,
        "{:?}",
        pool.record()
    );
    Ok(())
}

async fn a_node_that_is_off_holds_no_wave(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"maxUnavailable": 2, "rollout": {"waves": [1], "soak": "1s"}});
    let pool = cluster.pool_of("off", 4, spec).await?;
    cluster
        .fleet
        .set_behaviour("off-0", |daemon| daemon.offline = true);
    set_ready(cluster, &pool, &[0], false).await?;
    let target = pool.change("a").await?;
    let status = pool
        .wait_status("the others", |status| status.updated_machine_count == 3)
        .await?;
    ensure!(status.failed_target.is_none());
    ensure!(cluster.fleet.view("off-0").desired() == Some(target.as_str()));

    // It returns in health, and so waits for its turn like any other.
    pool.refit("pause", &[]).await?;
    pool.wait_status("the pause", |_| true).await?;
    set_ready(cluster, &pool, &[0], true).await?;
    pool.wait_view(0, "without the target", |view| {
        view.desired() != Some(target.as_str())
    })
    .await?;
    cluster
        .fleet
        .set_behaviour("off-0", |daemon| daemon.offline = false);
    pool.refit("resume", &[]).await?;
    pool.updated().await.map(drop)
}

async fn a_cured_node_is_no_canary(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"rollout": {"waves": [1], "soak": "1h"}});
    let pool = cluster.pool_of("cured", 3, spec).await?;
    set_ready(cluster, &pool, &[2], false).await?;
    let target = pool.change("a").await?;
    pool.wait_view(2, "cured", |view| view.current.as_ref() == Some(&target))
        .await?;
    set_ready(cluster, &pool, &[2], true).await?;
    pool.waits("Soak", &["soaks until"]).await?;
    pool.stops_at(&[0, 2]).await
}

async fn a_budget_holds_a_dead_node_until_its_pod_is_lost(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("dead", 1, json!({})).await?;
    cluster.run_pod("guarded", "dead-0", |_| ()).await?;
    cluster.apply(&manifests::budget("guarded", 1)).await?;
    cluster
        .run_pod("stuck", "dead-0", |pod| {
            pod["spec"]["terminationGracePeriodSeconds"] = json!(600)
        })
        .await?;
    let unready_since = async |since: Timestamp| {
        let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": since});
        let patch = Patch::Merge(json!({"status": {"conditions": [unready]}}));
        let (pods, params) = (cluster.pods(), PatchParams::default());
        pods.patch_status("guarded", &params, &patch).await
    };
    // Its containers may have outlived the kubelet.
    unready_since(Timestamp::now()).await?;
    set_ready(cluster, &pool, &[0], false).await?;
    pool.change("a").await?;
    pool.waits("Drain", &["PodDisruptionBudget default/guarded"])
        .await?;

    unready_since(Timestamp::now() - SignedDuration::from_mins(5)).await?;
    pool.wait_status("the cure", |status| status.updated_machine_count == 1)
        .await?;
    ensure!(
        cluster
            .pods()
            .get("stuck")
            .await?
            .metadata
            .deletion_timestamp
            .is_some()
    );
    Ok(())
}

async fn failing_workloads_hold_the_soak_and_then_fail_it(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"rollout": {"waves": [1], "soak": "1h"}});
    let pool = cluster.pool_of("failing", 2, spec).await?;
    let report = async |found| {
        cluster
            .fleet
            .write("failing-0", Transition::Unhealthy(Some(found)))
            .await
    };
    pool.change("a").await?;
    pool.waits("Soak", &["soaks until"]).await?;
    report(Unhealthy::Failing("no pod starts".into())).await?;
    pool.waits("Soak", &["failing-0: no pod starts"]).await?;
    pool.patch(json!({"rollout": {"soak": "1s"}})).await?;
    pool.stops_at(&[0]).await?;

    report(Unhealthy::Failed("still no pod starts".into())).await?;
    pool.condition("Degraded", &["failing-0: still no pod starts"])
        .await?;
    let fix = pool.revert().await?;
    pool.wait_view(0, "cured", |view| view.current.as_ref() == Some(&fix))
        .await
        .map(drop)
}

async fn silence_halts_until_the_node_returns(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"rollout": {"trial": {"timeout": "1s", "rebootTimeout": "1s"}}});
    let pool = cluster.pool_of("silent", 2, spec).await?;
    cluster.fleet.set_behaviour("silent-0", |daemon| {
        (daemon.disruption, daemon.stalled) = (Disruption::None, true);
    });
    let is_unfenced = async |wanted: bool| {
        eventually("the label against fencing", async || {
            let node = cluster.fleet.object("silent-0").await?;
            ensure!(
                node.labels()
                    .contains_key(keys::EXCLUDE_FROM_REMEDIATION_LABEL)
                    == wanted
            );
            Ok(())
        })
        .await
    };
    pool.change("a").await?;
    pool.waits("Budget", &["silent-0 (Applying)"]).await?;
    set_ready(cluster, &pool, &[0], false).await?;
    is_unfenced(true).await?;

    pool.condition(
        "Degraded",
        &["silent-0", "silent for over 1m4s", "Applying"],
    )
    .await?;
    pool.waits("Halted", &["silent-0"]).await?;
    is_unfenced(false).await?;
    eventually("the ClusterOperator to name the pool", async || {
        let shown = cluster
            .kubectl(&["get", "co", "machine-config", "-o", "json"])
            .run()
            .await?;
        ensure!(shown.contains("halted pools: silent"), "{shown}");
        Ok(())
    })
    .await?;

    set_ready(cluster, &pool, &[0], true).await?;
    pool.stall(false);
    pool.updated().await.map(drop)
}
