//! The commands that control a pool's rollout.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use refit_proto::rollout::UNCONFIGURED_TAINT;
use refit_tests::{fleet::SimNode, lab::Options, manifests, scenarios};
use serde_json::{Value, json};

use crate::simulated::{Pool, SimCluster, all_at_once, eventually, mentions, rolled_back};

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

#[tokio::test]
async fn commands_hurry_stop_and_compare_rollouts() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        start_goes_past_all_but_the_budget(&cluster),
        start_ends_with_a_halt(&cluster),
        start_ends_with_a_pause_from_git(&cluster),
        abort_calls_off_what_has_not_begun(&cluster),
        an_edit_that_keeps_the_undone_change_is_announced(&cluster),
        targets_that_no_node_ran_displace_none_that_one_did(&cluster),
    ]
    .concurrently()
    .await
}

async fn start_is_over(pool: &Pool<'_>) -> Result<()> {
    eventually("the end of the start", async || {
        let shown = pool.refit("status", &[]).await?;
        ensure!(!shown.contains("Started"), "{shown}");
        Ok(())
    })
    .await
}

async fn start_goes_past_all_but_the_budget(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("start", 4, json!({})).await?;
    let closed_day = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72);
    let rollout = json!({
        "windows": [{"days": [closed_day.strftime("%a").to_string()], "start": "01:00", "end": "02:00"}],
        "waves": [1, 2],
        "soak": "24h",
        "gates": [{"workload": {"kind": "Deployment", "namespace": "default", "name": "missing"}}],
    });
    pool.patch(json!({"paused": true, "rollout": rollout}))
        .await?;
    let target = pool.change("a").await?;
    pool.refit("start", &["--node=start-2"]).await?;
    pool.stops_at(&[2]).await?;
    cluster
        .event("start", "Started", &[&target, "start-2"])
        .await?;
    start_is_over(&pool).await?;
    mentions(
        &pool.refit("start", &["--node=start-2"]).await?,
        &["Nothing to start"],
    )?;

    pool.stall(true);
    pool.refit("start", &[]).await?;
    pool.drained(0).await?;
    mentions(&pool.refit("status", &[]).await?, &["Started", "all nodes"])?;
    pool.stall(false);
    pool.updated().await?;
    ensure!(pool.record().most_unavailable == 1);
    start_is_over(&pool).await?;
    pool.change("b").await?;
    pool.stops_at(&[2, 0, 1, 3]).await
}

async fn start_ends_with_a_halt(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("halt", 2, json!({})).await?;
    cluster
        .fleet
        .set_behaviour("halt-0", |daemon| daemon.failure = rolled_back("it broke"));
    pool.refit("pause", &[]).await?;
    pool.change("a").await?;
    pool.refit("start", &[]).await?;
    pool.waits("Halted", &["halt-0"]).await?;
    start_is_over(&pool).await?;
    let refused = pool.refit("start", &[]).await.unwrap_err();
    mentions(&format!("{refused:#}"), &["it broke", "refit retry halt"])?;
    pool.refit("retry", &[]).await?;
    pool.stops_at(&[0]).await?;

    cluster
        .fleet
        .set_behaviour("halt-0", |daemon| daemon.failure = None);
    pool.refit("start", &["--node=halt-0"]).await?;
    pool.stops_at(&[0, 0]).await
}

async fn start_ends_with_a_pause_from_git(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("git", 2, json!({})).await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.refit("start", &[]).await?;
    pool.drained(0).await?;
    pool.patch(json!({"paused": true})).await?;
    start_is_over(&pool).await?;
    pool.stall(false);
    pool.stops_at(&[0]).await
}

async fn abort_calls_off_what_has_not_begun(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("abort", 3, all_at_once(2)).await?;
    let before = pool.updated().await?;
    let slow_to_end = |pod: &mut Value| pod["spec"]["terminationGracePeriodSeconds"] = json!(3600);
    cluster.run_pod("abort", "abort-1", slow_to_end).await?;
    cluster
        .fleet
        .set_behaviour("abort-0", |daemon| daemon.stalled = true);
    let target = pool.change("a").await?;
    pool.drained(0).await?;
    pool.waits("Drain", &["abort-1"]).await?;

    pool.refit("abort", &[]).await?;
    pool.wait_view(1, "released", |view| {
        view.desired() == Some(&before) && !view.cordoned_by_refit
    })
    .await?;
    cluster.event("abort", "Aborted", &[]).await?;
    eventually("the history", async || {
        let history = cluster.refit(&["history", "--node=abort-1"]).run().await?;
        mentions(
            &history,
            &[&target, "Superseded", "called off in the step Draining"],
        )
    })
    .await?;
    pool.stall(false);
    pool.wait_view(0, "updated", |view| view.current.as_ref() == Some(&target))
        .await?;
    mentions(&pool.refit("status", &[]).await?, &["Paused", "Aborted"])?;
    ensure!(cluster.fleet.view("abort-2").desired() == Some(&*before));

    // A new node still gets the last good config, here the target.
    pool.revert().await?;
    cluster
        .fleet
        .add([SimNode {
            taints: vec![UNCONFIGURED_TAINT.into()],
            ..pool.sim(3)
        }])
        .await?;
    pool.wait_view(3, "configured", |view| {
        view.current.as_ref() == Some(&before)
    })
    .await?;
    ensure!(pool.started().iter().filter(|number| **number == 3).count() <= 1);

    cluster.end_pod("abort").await?;
    pool.refit("resume", &[]).await?;
    pool.updated().await?;
    ensure!(!pool.refit("status", &[]).await?.contains("Aborted"));
    Ok(())
}

async fn an_edit_that_keeps_the_undone_change_is_announced(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("again", 1, json!({})).await?;
    let good = pool.change("good").await?;
    pool.updated().await?;
    let unwanted = pool.change("unwanted").await?;
    pool.updated().await?;
    mentions(
        &pool.refit("diff", &[]).await?,
        &[&good, &unwanted, "-good", "+unwanted"],
    )?;
    pool.refit("undo", &[]).await?;
    pool.updated().await?;

    let files = [
        ("/etc/example-again", "unwanted"),
        ("/etc/motd.d/again", "a"),
    ];
    let edited = manifests::files(&pool.source(), &files).replace("worker", "again");
    let plan = cluster.refit(&["plan", "-f", "-"]).stdin(edited.clone());
    let plan = plan.output().await?;
    mentions(&plan.stderr, &["ends the hold", "MachineConfig/50-again"])?;
    mentions(&plan.stdout, &["+unwanted"])?;
    let latest = cluster.retarget("again", cluster.apply(&edited)).await?;
    pool.updated().await?;
    mentions(
        &pool.refit("status", &[]).await?,
        &["Warning", &unwanted, "were undone"],
    )?;
    let hash = &unwanted["rendered-again-".len()..][..8];
    let diff: Value =
        serde_json::from_str(&pool.refit("diff", &[hash, &latest, "-o=json"]).await?)?;
    ensure!(
        diff["from"] == unwanted && diff["changes"].as_array().unwrap().len() == 1,
        "{diff}"
    );

    // The pool goes back to what it had, and not to the revision that was undone.
    pool.refit("undo", &[]).await?;
    ensure!(pool.updated().await? == good);
    ensure!(!pool.refit("status", &[]).await?.contains("Warning"));
    Ok(())
}

async fn targets_that_no_node_ran_displace_none_that_one_did(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("kept", 1, json!({})).await?;
    let mut ran = vec![pool.updated().await?];
    for text in ["a", "b"] {
        pool.change(text).await?;
        ran.push(pool.updated().await?);
    }
    pool.refit("pause", &[]).await?;
    let mut others = Vec::new();
    for round in 0..12 {
        let target = pool.change(&round.to_string()).await?;
        let has_settled =
            |since: jiff::Timestamp| since.duration_until(jiff::Timestamp::now()).as_secs() >= 1;
        pool.wait_status("the target to settle", |status| {
            status.rollout.target == target
                && status
                    .rollout
                    .started_at
                    .as_ref()
                    .is_some_and(|time| has_settled(time.0))
        })
        .await?;
        others.push(target);
    }
    let expected: BTreeSet<_> = ran.into_iter().chain(others.split_off(6)).collect();
    eventually("pruning", async || {
        let all = pool.configs().list(&Default::default()).await?;
        let names = all.into_iter().filter_map(|config| config.metadata.name);
        let left: BTreeSet<_> = names
            .filter(|name| name.starts_with("rendered-kept-"))
            .collect();
        ensure!(left == expected, "{left:#?} in place of {expected:#?}");
        Ok(())
    })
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
    pool.condition("Pinned", &["MachineConfig/50-undo"]).await?;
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
