//! The commands that control a pool's rollout.

use anyhow::{Result, ensure};
use refit_tests::{lab::Options, scenarios};
use serde_json::{Value, json};

use crate::simulated::{Pool, SimCluster, rolled_back};

#[tokio::test]
async fn commands_control_a_rollout() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        pause_and_resume(&cluster),
        retry(&cluster),
        reboot(&cluster),
        reboot_and_cancel(&cluster),
        undo_and_history(&cluster),
    ]
    .concurrently()
    .await
}

async fn pause_and_resume(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("pause", 3, json!({})).await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.drained(0).await?;
    pool.refit("pause", &[]).await?;
    pool.waits("Paused", &["refit resume pause"]).await?;
    pool.stall(false);
    pool.wait_status("the first node to finish", |status| {
        status.ready_machine_count == 1
    })
    .await?;
    pool.stops_at(&[0]).await?;
    pool.refit("resume", &[]).await?;
    pool.refit("wait", &["--timeout=90s"]).await?;
    pool.updated().await.map(drop)
}

async fn retry(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("retry", 3, json!({})).await?;
    cluster.fleet.set_behaviour("retry-0", |daemon| {
        daemon.failure = rolled_back("a mirror was down")
    });
    pool.change("a").await?;
    let waited = cluster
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
    cluster
        .fleet
        .set_behaviour("retry-0", |daemon| daemon.failure = None);
    pool.refit("retry", &[]).await?;
    pool.updated().await?;
    ensure!(pool.started() == [0, 0, 0, 1, 2], "{:?}", pool.started());
    Ok(())
}

async fn reboot(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("reboot", 3, json!({})).await?;
    pool.refit("reboot", &["--node", "reboot-1"]).await?;
    pool.updated().await?;
    pool.stops_at(&[1]).await?;
    pool.refit("reboot", &[]).await?;
    pool.updated().await?;
    pool.stops_at(&[1, 0, 1, 2]).await?;
    ensure!(pool.record().most_unavailable == 1);
    cluster.event("reboot-2", "RebootAssigned", &[]).await
}

async fn reboot_and_cancel(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("cancel", 3, json!({})).await?;
    pool.stall(true);
    pool.refit("reboot", &[]).await?;
    pool.drained(0).await?;
    pool.waits("Budget", &["cancel-0"]).await?;
    let shown = pool.refit("status", &[]).await?;
    ensure!(shown.contains("2 nodes yet to start"), "{shown}");
    pool.refit("reboot", &["--cancel"]).await?;
    pool.wait_status("no node to wait for the budget", |status| {
        let mut waits = status.rollout.waiting_for.iter();
        waits.all(|wait| wait.reason != "Budget")
    })
    .await?;
    pool.stall(false);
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

async fn undo_and_history(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("undo", 2, json!({})).await?;
    let empty = pool.updated().await?;
    let good = pool.change("good").await?;
    pool.updated().await?;
    let unwanted = pool.change("unwanted").await?;
    pool.updated().await?;

    pool.refit("undo", &[]).await?;
    ensure!(pool.updated().await? == good);
    pool.condition("Pinned", &[&unwanted, &good]).await?;
    let expected = json!([
        [good, "Completed"],
        [unwanted, "Undone"],
        [good, "Completed"],
        [empty, "Completed"]
    ]);
    let found = history(&pool).await?;
    ensure!(found == expected, "{found}");
    ensure!(pool.refit("history", &[]).await?.contains(&pool.source()));

    // A GitOps controller touches the source, which still says the same.
    cluster
        .kubectl(&["annotate", "mc", &pool.source(), "synced=again"])
        .run()
        .await?;
    cluster.fleet.clear_record("undo");
    pool.stops_at(&[]).await?;
    let fixed = pool.change("fixed").await?;
    ensure!(pool.updated().await? == fixed && fixed != unwanted);
    Ok(())
}
