//! The commands that steer a pool.

use anyhow::{Result, ensure};
use refit_tests::lab::Options;
use serde_json::{Value, json};

use crate::{
    membership::*,
    stage::{Pool, Stage, rolled_back},
};

#[tokio::test]
async fn commands_steer_and_nodes_find_their_pools() -> Result<()> {
    let (stage, _agent) = Stage::start(Options::default()).await?;
    side_by_side!(&stage;
        pause_and_resume,
        retry,
        reboot,
        reboot_and_cancel,
        undo_and_history,
        a_new_node_is_configured_before_it_takes_pods,
        the_control_plane_keeps_its_majority,
        a_node_in_two_pools_is_named_by_both,
        a_node_without_a_daemon_is_named,
        a_node_whose_daemon_has_gone_is_named,
        missing_rendered_configs_stop_nothing,
        drift_is_reported_and_blocks_nothing,
    )?;
    the_members_of_an_unreadable_pool_get_no_other_config(&stage).await
}

async fn pause_and_resume(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("pause", 3, json!({})).await?;
    pool.hold(true);
    pool.change("a").await?;
    pool.drained(0).await?;
    pool.refit("pause", &[]).await?;
    pool.waits("Paused", &["refit resume pause"]).await?;
    pool.hold(false);
    pool.status_that("the first node to finish", |status| {
        status.ready_machine_count == 1
    })
    .await?;
    pool.stops_at(&[0]).await?;
    pool.refit("resume", &[]).await?;
    pool.refit("wait", &["--timeout=90s"]).await?;
    pool.updated().await.map(drop)
}

async fn retry(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("retry", 3, json!({})).await?;
    stage.fleet.set_behaviour("retry-0", |daemon| {
        daemon.failure = rolled_back("a mirror was down")
    });
    pool.change("a").await?;
    let waited = stage
        .refit(&["wait", "retry", "--timeout=90s"])
        .output()
        .await?;
    ensure!(
        waited.code == 1 && waited.stderr.contains("a mirror was down"),
        "{waited:?}"
    );
    pool.stops_at(&[0]).await?;

    // A retry that fails the same way halts again.
    pool.refit("retry", &[]).await?;
    pool.stops_at(&[0, 0]).await?;
    pool.waits("Halted", &["retry-0"]).await?;
    stage
        .fleet
        .set_behaviour("retry-0", |daemon| daemon.failure = None);
    pool.refit("retry", &[]).await?;
    pool.updated().await?;
    ensure!(pool.started() == [0, 0, 0, 1, 2], "{:?}", pool.started());
    Ok(())
}

async fn reboot(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("reboot", 3, json!({})).await?;
    pool.refit("reboot", &["--node", "reboot-1"]).await?;
    pool.updated().await?;
    pool.stops_at(&[1]).await?;
    pool.refit("reboot", &[]).await?;
    pool.updated().await?;
    pool.stops_at(&[1, 0, 1, 2]).await?;
    ensure!(pool.record().most_unavailable == 1);
    stage.event("reboot-2", "RebootAssigned", &[]).await
}

async fn reboot_and_cancel(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("cancel", 3, json!({})).await?;
    pool.hold(true);
    pool.refit("reboot", &[]).await?;
    pool.drained(0).await?;
    pool.waits("Budget", &["cancel-0"]).await?;
    let shown = pool.refit("status", &[]).await?;
    ensure!(shown.contains("2 nodes yet to start"), "{shown}");
    pool.refit("reboot", &["--cancel"]).await?;
    pool.status_that("no node to wait for the budget", |status| {
        let mut waits = status.rollout.waiting_for.iter();
        waits.all(|wait| wait.reason != "Budget")
    })
    .await?;
    pool.hold(false);
    pool.updated().await?;
    pool.stops_at(&[0]).await
}

/// Each target with its outcome, newest first.
async fn history(pool: &Pool<'_>) -> Result<Value> {
    let printed: Value = serde_json::from_str(&pool.refit("history", &["-o", "json"]).await?)?;
    let entries = printed["history"].as_array().unwrap().iter();
    Ok(entries
        .map(|entry| json!([entry["name"], entry["outcome"]]))
        .collect())
}

async fn undo_and_history(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("undo", 2, json!({})).await?;
    let empty = pool.updated().await?;
    let good = pool.change("good").await?;
    pool.updated().await?;
    let regretted = pool.change("regretted").await?;
    pool.updated().await?;

    pool.refit("undo", &[]).await?;
    ensure!(pool.updated().await? == good);
    pool.condition("Pinned", &[&regretted, &good]).await?;
    let expected = json!([
        [good, "Completed"],
        [regretted, "Undone"],
        [good, "Completed"],
        [empty, "Completed"]
    ]);
    let found = history(&pool).await?;
    ensure!(found == expected, "{found}");
    ensure!(pool.refit("history", &[]).await?.contains(&pool.source()));

    // A GitOps controller touches the source, which still says the same.
    stage
        .kubectl(&["annotate", "mc", &pool.source(), "synced=again"])
        .run()
        .await?;
    stage.fleet.clear_record("undo");
    pool.stops_at(&[]).await?;
    let fixed = pool.change("fixed").await?;
    ensure!(pool.updated().await? == fixed && fixed != regretted);
    Ok(())
}
