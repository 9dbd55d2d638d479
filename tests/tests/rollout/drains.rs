//! Cordons and evictions, with the real disruption controller.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use refit_proto::node::{Drain, DrainRequest, NodeView, Progress, Transition, keys};
use refit_tests::{lab::Options, manifests};
use serde_json::{Value, json};

use crate::stage::{Pool, Stage, rolled_back};

#[tokio::test]
async fn drains_respect_pods_and_people() -> Result<()> {
    let options = Options {
        controllers: Some("disruption"),
        ..Options::default()
    };
    let (stage, _agent) = Stage::start(options).await?;
    side_by_side!(&stage;
        a_budget_blocks_one_drain_until_it_is_removed,
        skip_comes_back_last,
        force_overrides_the_budget_and_says_so,
        a_node_is_drained_only_when_its_pods_are_gone,
        an_uncordon_is_noticed,
        the_marks_of_others_stay,
        deleting_the_config_releases_the_cordon,
        a_halt_spares_a_node_that_is_still_draining,
        a_node_cannot_have_itself_drained,
    )
}

/// Runs a pod of the pool's name on its first node, under a budget that never lets it go.
async fn pin_pod(stage: &Stage, pool: &Pool<'_>) -> Result<()> {
    stage.run_pod(&pool.name, &pool.node(0), |_| ()).await?;
    stage.apply(&manifests::budget(&pool.name, 1)).await
}

async fn a_budget_blocks_one_drain_until_it_is_removed(stage: &Stage) -> Result<()> {
    let spec = json!({"maxUnavailable": 2, "rollout": {"drain": {"timeout": "1s"}}});
    let pool = stage.pool_of("blocked", 4, spec).await?;
    pin_pod(stage, &pool).await?;
    stage.run_pod("free", "blocked-1", |_| ()).await?;
    pool.change("a").await?;
    let named = [
        "blocked-0",
        "pod default/blocked",
        "PodDisruptionBudget default/blocked",
    ];
    pool.waits("Drain", &named).await?;
    pool.status_that("the others to go ahead", |status| {
        status.ready_machine_count == 3
    })
    .await?;
    stage.event("blocked-0", "DrainBlocked", &named).await?;
    stage.event("blocked-0", "DrainTimedOut", &named).await?;
    stage.metric(r#"mcc_drain_err{node="blocked-0"} 1"#).await?;
    ensure!(stage.has_pod("blocked").await? && !stage.has_pod("free").await?);

    stage.delete(&manifests::budget("blocked", 1)).await?;
    pool.updated().await?;
    ensure!(!stage.has_pod("blocked").await?);
    Ok(())
}

async fn skip_comes_back_last(stage: &Stage) -> Result<()> {
    let spec = json!({"rollout": {"drain": {"timeout": "2s", "onTimeout": "Skip"}}});
    let pool = stage.pool_of("skip", 3, spec).await?;
    pin_pod(stage, &pool).await?;
    pool.hold(true);
    pool.change("a").await?;
    stage
        .event("skip", "DrainSkipped", &["skip-0", "pod default/skip"])
        .await?;
    pool.drained(1).await?;
    ensure!(!pool.is_cordoned(0).await? && stage.has_pod("skip").await?);
    stage.end_pod("skip").await?;
    pool.hold(false);
    pool.updated().await?;
    ensure!(
        pool.started() == [0, 1, 2, 0] && pool.record().most_unavailable == 1,
        "{:?}",
        pool.record()
    );
    Ok(())
}

async fn force_overrides_the_budget_and_says_so(stage: &Stage) -> Result<()> {
    let spec = json!({"rollout": {"drain": {"timeout": "1h", "onTimeout": "Force"}}});
    let pool = stage.pool_of("force", 1, spec).await?;
    pin_pod(stage, &pool).await?;
    pool.change("a").await?;
    let wait = pool.waits("Drain", &["pod default/force"]).await?;
    ensure!(wait.until.is_some() && stage.has_pod("force").await?);
    pool.patch(json!({"rollout": {"drain": {"timeout": "1s"}}}))
        .await?;
    pool.updated().await?;
    ensure!(!stage.has_pod("force").await?);
    stage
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

async fn a_node_is_drained_only_when_its_pods_are_gone(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("slow", 1, json!({})).await?;
    let slow = |pod: &mut Value| {
        owned_by("ReplicaSet", pod);
        pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    };
    stage.run_pod("slow", "slow-0", slow).await?;
    stage
        .run_pod("per-node", "slow-0", |pod| owned_by("DaemonSet", pod))
        .await?;
    let mirror = |pod: &mut Value| {
        pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "x"})
    };
    stage.run_pod("static", "slow-0", mirror).await?;
    pool.change("a").await?;
    pool.waits("Drain", &["pod default/slow to shut down"])
        .await?;
    pool.stops_at(&[0]).await?;
    ensure!(stage.fleet.view("slow-0").pending_drain().is_some());

    // The first newcomer may have raced the cordon. The second ignores it.
    stage.run_pod("late", "slow-0", slow).await?;
    stage.end_pod("slow").await?;
    pool.waits("Drain", &["for pod default/late to shut down"])
        .await?;
    stage.run_pod("stubborn", "slow-0", slow).await?;
    stage.end_pod("late").await?;
    pool.updated().await?;
    ensure!(stage.has_pod("per-node").await? && stage.has_pod("static").await?);
    Ok(())
}

async fn an_uncordon_is_noticed(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("uncordon", 1, json!({})).await?;
    pool.hold(true);
    pool.change("a").await?;
    let view = pool.drained(0).await?;
    ensure!(
        view.scale_down_disabled,
        "an autoscaler may remove the drained node"
    );

    let lingers = |pod: &mut Value| pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    stage.run_pod("intruder", "uncordon-0", lingers).await?;
    stage.kubectl(&["uncordon", "uncordon-0"]).run().await?;
    pool.waits("Drain", &["pod default/intruder"]).await?;
    ensure!(pool.is_cordoned(0).await?);
    pool.view_that(0, "no longer called drained", |view| {
        view.pending_drain().is_some()
    })
    .await?;
    stage.end_pod("intruder").await?;
    pool.hold(false);
    pool.updated().await?;
    ensure!(!stage.fleet.view("uncordon-0").scale_down_disabled);
    Ok(())
}

/// The node is cordoned by hand just after its assignment, and still has a pod.
async fn the_marks_of_others_stay(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("marks", 1, json!({})).await?;
    stage.run_pod("tenant", "marks-0", |_| ()).await?;
    stage
        .fleet
        .set_behaviour("marks-0", |daemon| daemon.offline = true);
    let target = pool.change("a").await?;
    pool.view_that(0, "assigned", |view| view.desired() == Some(&target))
        .await?;
    let marks = json!({"metadata": {"annotations": {keys::SCALE_DOWN_DISABLED: "true"}}, "spec": {"unschedulable": true}});
    stage.fleet.patch("marks-0", marks).await?;
    stage
        .fleet
        .set_behaviour("marks-0", |daemon| daemon.offline = false);
    pool.waits("Unhealthy", &["marks-0 (cordoned)"]).await?;
    ensure!(!stage.has_pod("tenant").await? && pool.is_cordoned(0).await?);
    ensure!(
        stage
            .fleet
            .object("marks-0")
            .await?
            .annotations()
            .contains_key(keys::SCALE_DOWN_DISABLED)
    );
    Ok(())
}

async fn deleting_the_config_releases_the_cordon(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("deleted", 3, json!({})).await?;
    pin_pod(stage, &pool).await?;
    pool.change("a").await?;
    pool.waits("Drain", &["deleted-0"]).await?;
    pool.revert().await?;
    pool.updated().await?;
    ensure!(
        pool.started() == [0] && !pool.is_cordoned(0).await? && stage.has_pod("deleted").await?
    );
    Ok(())
}

async fn a_halt_spares_a_node_that_is_still_draining(stage: &Stage) -> Result<()> {
    let pool = stage
        .pool_of("spared", 2, json!({"maxUnavailable": 2}))
        .await?;
    pin_pod(stage, &pool).await?;
    stage.fleet.set_behaviour("spared-1", |daemon| {
        daemon.failure = rolled_back("it broke")
    });
    pool.hold(true);
    pool.change("a").await?;
    pool.waits("Drain", &["spared-0"]).await?;
    pool.hold(false);
    pool.waits("Halted", &["spared-1"]).await?;
    let is_back = |view: &NodeView| view.progress() == Progress::Idle && !view.cordoned_by_refit;
    pool.view_that(0, "back on its old config", is_back).await?;
    ensure!(!pool.is_cordoned(0).await? && stage.has_pod("spared").await?);
    Ok(())
}

async fn a_node_cannot_have_itself_drained(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("unasked", 1, json!({})).await?;
    stage.run_pod("bystander", "unasked-0", |_| ()).await?;
    let request = DrainRequest {
        verb: Drain::Drain,
        config: pool.updated().await?,
    };
    stage
        .fleet
        .write("unasked-0", Transition::Request(request))
        .await?;
    pool.stops_at(&[]).await?;
    ensure!(!pool.is_cordoned(0).await? && stage.has_pod("bystander").await?);
    Ok(())
}
