//! Cordons and evictions, with the real disruption controller.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use refit_proto::node::{Drain, DrainRequest, NodeView, Progress, Transition, keys};
use refit_tests::{lab::Options, manifests, scenarios};
use serde_json::{Value, json};

use crate::simulated::{Pool, SimCluster, all_at_once, rolled_back};

#[tokio::test]
async fn drains_respect_budgets_and_manual_cordons() -> Result<()> {
    let options = Options {
        controllers: Some("disruption"),
        ..Options::default()
    };
    let (cluster, _agent) = SimCluster::start(options).await?;
    scenarios![
        a_budget_blocks_one_drain_until_it_is_removed(&cluster),
        skip_comes_back_last(&cluster),
        force_overrides_the_budget_and_says_so(&cluster),
        a_node_is_drained_only_when_its_pods_are_gone(&cluster),
        an_uncordon_is_noticed(&cluster),
        a_cordon_and_annotation_of_others_stay(&cluster),
        deleting_the_config_releases_the_cordon(&cluster),
        a_halt_releases_a_node_that_is_still_draining(&cluster),
        a_node_cannot_have_itself_drained(&cluster),
        labels_of_others_stay(&cluster),
    ]
    .concurrently()
    .await
}

/// Runs a pod of the pool's name on its first node, under a budget that never lets it go.
async fn run_unevictable_pod(cluster: &SimCluster, pool: &Pool<'_>) -> Result<()> {
    cluster.run_pod(&pool.name, &pool.node(0), |_| ()).await?;
    cluster.apply(&manifests::budget(&pool.name, 1)).await
}

async fn a_budget_blocks_one_drain_until_it_is_removed(cluster: &SimCluster) -> Result<()> {
    let spec =
        json!({"maxUnavailable": 2, "rollout": {"waves": ["100%"], "drain": {"timeout": "1s"}}});
    let pool = cluster.pool_of("blocked", 4, spec).await?;
    run_unevictable_pod(cluster, &pool).await?;
    cluster.run_pod("free", "blocked-1", |_| ()).await?;
    pool.change("a").await?;
    let named = [
        "blocked-0",
        "pod default/blocked",
        "PodDisruptionBudget default/blocked",
    ];
    pool.waits("Drain", &named).await?;
    pool.wait_status("the others to go ahead", |status| {
        status.ready_machine_count == 3
    })
    .await?;
    cluster.event("blocked-0", "DrainBlocked", &named).await?;
    cluster.event("blocked-0", "DrainTimedOut", &named).await?;
    cluster
        .metric(r#"mcc_drain_err{node="blocked-0"} 1"#)
        .await?;
    ensure!(cluster.has_pod("blocked").await? && !cluster.has_pod("free").await?);

    cluster.delete(&manifests::budget("blocked", 1)).await?;
    pool.updated().await?;
    ensure!(!cluster.has_pod("blocked").await?);
    Ok(())
}

async fn skip_comes_back_last(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"rollout": {"drain": {"timeout": "2s", "onTimeout": "Skip"}}});
    let pool = cluster.pool_of("skip", 3, spec).await?;
    run_unevictable_pod(cluster, &pool).await?;
    pool.stall(true);
    pool.change("a").await?;
    cluster
        .event("skip", "DrainSkipped", &["skip-0", "pod default/skip"])
        .await?;
    pool.drained(1).await?;
    ensure!(!pool.is_cordoned(0).await? && cluster.has_pod("skip").await?);
    cluster.end_pod("skip").await?;
    pool.stall(false);
    pool.updated().await?;
    ensure!(
        pool.started() == [0, 1, 2, 0] && pool.record().most_unavailable == 1,
        "{:?}",
        pool.record()
    );
    Ok(())
}

async fn force_overrides_the_budget_and_says_so(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"rollout": {"drain": {"timeout": "1h", "onTimeout": "Force"}}});
    let pool = cluster.pool_of("force", 1, spec).await?;
    run_unevictable_pod(cluster, &pool).await?;
    pool.change("a").await?;
    let wait = pool.waits("Drain", &["pod default/force"]).await?;
    ensure!(wait.until.is_some() && cluster.has_pod("force").await?);
    pool.patch(json!({"rollout": {"drain": {"timeout": "1s"}}}))
        .await?;
    pool.updated().await?;
    ensure!(!cluster.has_pod("force").await?);
    cluster
        .event(
            "force-0",
            "DrainForced",
            &["pod default/force", "PodDisruptionBudget"],
        )
        .await
}

fn owned_by(kind: &str, pod: &mut Value) {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": kind, "controller": true});
    pod["metadata"]["ownerReferences"] = json!([owner]);
}

async fn a_node_is_drained_only_when_its_pods_are_gone(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("slow", 1, json!({})).await?;
    let slow = |pod: &mut Value| {
        owned_by("ReplicaSet", pod);
        pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    };
    cluster.run_pod("slow", "slow-0", slow).await?;
    cluster
        .run_pod("per-node", "slow-0", |pod| owned_by("DaemonSet", pod))
        .await?;
    let mirror = |pod: &mut Value| {
        pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"})
    };
    cluster.run_pod("static", "slow-0", mirror).await?;
    pool.change("a").await?;
    pool.waits("Drain", &["pod default/slow to shut down"])
        .await?;
    pool.stops_at(&[0]).await?;
    ensure!(cluster.fleet.view("slow-0").pending_drain().is_some());

    // The first new pod may have raced the cordon. The second ignores it.
    cluster.run_pod("late", "slow-0", slow).await?;
    cluster.end_pod("slow").await?;
    pool.waits("Drain", &["for pod default/late to shut down"])
        .await?;
    cluster.run_pod("stubborn", "slow-0", slow).await?;
    cluster.end_pod("late").await?;
    pool.updated().await?;
    ensure!(cluster.has_pod("per-node").await? && cluster.has_pod("static").await?);
    Ok(())
}

async fn an_uncordon_is_noticed(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("uncordon", 1, json!({})).await?;
    pool.stall(true);
    pool.change("a").await?;
    let view = pool.drained(0).await?;
    ensure!(
        view.scale_down_disabled,
        "an autoscaler may remove the drained node"
    );

    let slow_to_stop = |pod: &mut Value| pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    cluster
        .run_pod("intruder", "uncordon-0", slow_to_stop)
        .await?;
    cluster.kubectl(&["uncordon", "uncordon-0"]).run().await?;
    pool.waits("Drain", &["pod default/intruder"]).await?;
    ensure!(pool.is_cordoned(0).await?);
    pool.wait_view(0, "no longer marked as drained", |view| {
        view.pending_drain().is_some()
    })
    .await?;
    cluster.end_pod("intruder").await?;
    pool.stall(false);
    pool.updated().await?;
    ensure!(!cluster.fleet.view("uncordon-0").scale_down_disabled);
    Ok(())
}

/// The node is cordoned by hand just after its assignment, and still has a pod.
async fn a_cordon_and_annotation_of_others_stay(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("foreign", 1, json!({})).await?;
    cluster.run_pod("tenant", "foreign-0", |_| ()).await?;
    cluster
        .fleet
        .set_behaviour("foreign-0", |daemon| daemon.offline = true);
    let target = pool.change("a").await?;
    pool.wait_view(0, "assigned", |view| view.desired() == Some(&target))
        .await?;
    let foreign = json!({"metadata": {"annotations": {keys::SCALE_DOWN_DISABLED: "true"}}, "spec": {"unschedulable": true}});
    cluster.fleet.patch("foreign-0", foreign).await?;
    cluster
        .fleet
        .set_behaviour("foreign-0", |daemon| daemon.offline = false);
    pool.waits("Unhealthy", &["foreign-0 (cordoned)"]).await?;
    ensure!(!cluster.has_pod("tenant").await? && pool.is_cordoned(0).await?);
    ensure!(
        cluster
            .fleet
            .object("foreign-0")
            .await?
            .annotations()
            .contains_key(keys::SCALE_DOWN_DISABLED)
    );
    Ok(())
}

async fn deleting_the_config_releases_the_cordon(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("deleted", 3, json!({})).await?;
    run_unevictable_pod(cluster, &pool).await?;
    pool.change("a").await?;
    pool.waits("Drain", &["deleted-0"]).await?;
    pool.revert().await?;
    pool.updated().await?;
    ensure!(
        pool.started() == [0] && !pool.is_cordoned(0).await? && cluster.has_pod("deleted").await?
    );
    Ok(())
}

async fn a_halt_releases_a_node_that_is_still_draining(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("spared", 2, all_at_once(2)).await?;
    run_unevictable_pod(cluster, &pool).await?;
    cluster.fleet.set_behaviour("spared-1", |daemon| {
        daemon.failure = rolled_back("it broke")
    });
    pool.stall(true);
    pool.change("a").await?;
    pool.waits("Drain", &["spared-0"]).await?;
    pool.stall(false);
    pool.waits("Halted", &["spared-1"]).await?;
    let is_back = |view: &NodeView| view.progress() == Progress::Idle && !view.cordoned_by_refit;
    pool.wait_view(0, "back on its old config", is_back).await?;
    ensure!(!pool.is_cordoned(0).await? && cluster.has_pod("spared").await?);
    Ok(())
}

async fn a_node_cannot_have_itself_drained(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("unasked", 1, json!({})).await?;
    cluster.run_pod("bystander", "unasked-0", |_| ()).await?;
    let request = DrainRequest {
        verb: Drain::Drain,
        config: pool.updated().await?,
    };
    cluster
        .fleet
        .write("unasked-0", Transition::Request(request))
        .await?;
    pool.stops_at(&[]).await?;
    ensure!(!pool.is_cordoned(0).await? && cluster.has_pod("bystander").await?);
    Ok(())
}

const LABELS: [&str; 2] = [
    keys::EXCLUDE_FROM_LOAD_BALANCERS_LABEL,
    keys::EXCLUDE_FROM_REMEDIATION_LABEL,
];

async fn count_labels(cluster: &SimCluster, node: &str) -> Result<usize> {
    let node = cluster.fleet.object(node).await?;
    Ok(LABELS
        .iter()
        .filter(|key| node.labels().contains_key(**key))
        .count())
}

async fn labels_of_others_stay(cluster: &SimCluster) -> Result<()> {
    let spec = json!({"maxUnavailable": 2, "rollout": {"waves": ["100%"], "drain": {"loadBalancerDelay": "1s"}}});
    let pool = cluster
        .pool_with("labelled", 2, spec, |n, node| match n {
            0 => node.label(LABELS[0], "").label(LABELS[1], "true"),
            _ => node,
        })
        .await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.drained(1).await?;
    ensure!(count_labels(cluster, "labelled-1").await? == 2);
    pool.stall(false);
    pool.updated().await?;
    ensure!(count_labels(cluster, "labelled-0").await? == 2);
    ensure!(count_labels(cluster, "labelled-1").await? == 0);
    Ok(())
}

#[tokio::test]
async fn an_uninstall_lifts_the_labels() -> Result<()> {
    let (cluster, agent) = SimCluster::start(Options::default()).await?;
    let spec = json!({"rollout": {"drain": {"loadBalancerDelay": "1h"}}});
    let pool = cluster.pool_of("leaving", 1, spec).await?;
    pool.change("a").await?;
    pool.waits("Drain", &["leaving-0", "load balancers"])
        .await?;
    ensure!(count_labels(&cluster, "leaving-0").await? == 2);
    drop(agent);
    cluster.refit(&["uninstall"]).run().await?;
    ensure!(count_labels(&cluster, "leaving-0").await? == 0);
    let node = cluster.fleet.object("leaving-0").await?;
    ensure!(!node.annotations().contains_key(keys::DO_NOT_DISRUPT));
    Ok(())
}
