//! Faults in mid-rollout. After each, the budget has held, the rollout has
//! finished, and no node is cordoned.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use refit_proto::node::Progress;
use refit_tests::{
    fleet::POOL_LABEL,
    lab::{Options, Process},
};
use serde_json::json;

use crate::{
    relay::{Fault, Relay},
    stage::{Pool, Stage, eventually},
};

const BUDGET: usize = 2;

async fn pool_of<'a>(stage: &'a Stage, name: &str, size: usize) -> Result<Pool<'a>> {
    stage
        .pool_of(name, size, json!({"maxUnavailable": BUDGET}))
        .await
}

/// A pool of six whose first two nodes are drained, and held there.
async fn in_mid_rollout<'a>(stage: &'a Stage, name: &str) -> Result<Pool<'a>> {
    let pool = pool_of(stage, name, 6).await?;
    pool.hold(true);
    pool.change(name).await?;
    pool.drained(0).await?;
    pool.drained(1).await?;
    Ok(pool)
}

/// `updated` also says that no member is unschedulable.
async fn ends_well(pool: &Pool<'_>) -> Result<()> {
    pool.hold(false);
    pool.updated().await?;
    ensure!(
        pool.record().most_unavailable <= BUDGET,
        "{:?}",
        pool.record()
    );
    Ok(())
}

async fn logs(agent: &Process, text: &str) -> Result<()> {
    eventually(text, async || {
        agent
            .log()
            .contains(text)
            .then_some(())
            .context("not in the log")
    })
    .await
}

#[tokio::test]
async fn the_agent_dies_or_freezes() -> Result<()> {
    let stage = Stage::without_agent(Options::default()).await?;
    killed_at_random_points(&stage).await.context("killed")?;
    frozen_past_its_lease(&stage).await.context("frozen")
}

async fn killed_at_random_points(stage: &Stage) -> Result<()> {
    const SIZE: usize = 40;
    let identity = stage.service_account("refit-system", "refit-agent").await?;
    let start = || {
        stage
            .agent(&["--lease-duration=2s"])
            .identity(&identity)
            .spawn("refit-agent")
    };
    let mut agent = start()?;
    let pool = pool_of(stage, "killed", SIZE).await?;
    pool.change("a").await?;
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..6 {
        // Each agent gets as far as one more node, and a random way into its steps.
        let (before, deadline) = (
            pool.started().len(),
            Instant::now() + Duration::from_secs(90),
        );
        while before < SIZE && pool.started().len() == before {
            ensure!(
                Instant::now() < deadline,
                "no progress after a kill: {:?}",
                pool.record()
            );
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(0..150))).await;
        agent.kill();
        agent = start()?;
    }
    ends_well(&pool).await?;
    ensure!(
        pool.started().len() == SIZE,
        "a node was updated twice: {:?}",
        pool.started()
    );
    agent.terminate().await.map(drop)
}

async fn frozen_past_its_lease(stage: &Stage) -> Result<()> {
    let identity = stage.service_account("refit-system", "refit-agent").await?;
    let start = |name| {
        stage
            .agent(&["--lease-duration=4s"])
            .identity(&identity)
            .spawn(name)
    };
    let frozen = start("frozen-agent")?;
    let pool = in_mid_rollout(stage, "frozen").await?;
    frozen.freeze()?;
    let _successor = start("next-agent")?;
    for node in ["frozen-0", "frozen-1"] {
        stage
            .fleet
            .set_behaviour(node, |daemon| daemon.stalled = false);
    }
    pool.drained(2).await?;
    pool.drained(3).await?;
    // It wakes up to the news that its two nodes are done.
    frozen.thaw()?;
    logs(&frozen, "lost the Lease").await?;
    pool.stops_at(&[0, 1, 2, 3]).await?;
    ends_well(&pool).await
}

#[tokio::test]
async fn the_control_plane_falters() -> Result<()> {
    let stage = Stage::without_agent(Options::default()).await?;
    let relay = Relay::start(&stage).await?;
    // One term must outlast each fault, or a fresh cache would hide it.
    let agent = relay.start_agent(&stage, &["--lease-duration=5m"])?;
    side_by_side!(&stage;
        a_node_is_cut_off,
        a_node_is_deleted_and_one_registers_again,
        a_node_moves_to_another_pool,
        the_pool_is_deleted,
    )?;
    for (name, fault) in [
        ("stale", Fault::DelayWatch),
        ("unanswered", Fault::LoseAnswers),
    ] {
        writes_go_unseen(&stage, &relay, name, fault)
            .await
            .context(name)?;
    }
    the_server_is_overloaded(&stage, &relay)
        .await
        .context("overloaded")?;
    history_is_compacted_and_the_server_restarts(&stage, &relay, &agent)
        .await
        .context("restart")
}

/// While the agent cannot see its own assignments, the order changes, so that
/// one which forgot them would pick two more nodes.
async fn writes_go_unseen(stage: &Stage, relay: &Relay, name: &str, fault: Fault) -> Result<()> {
    let spec = json!({"maxUnavailable": BUDGET});
    let pool = stage
        .pool_with(name, 6, spec, |n, node| {
            node.label("rank", &(9 - n).to_string())
        })
        .await?;
    pool.hold(true);
    // Keeps the agent from learning anything through a conflict.
    stage
        .fleet
        .set_behaviour(name, |daemon| daemon.offline = true);
    relay.fault.send_replace(fault);
    pool.change("a").await?;
    pool.waits("Budget", &[]).await?;
    pool.patch(json!({"rollout": {"orderBy": "rank"}})).await?;
    pool.stops_at(&[0, 1]).await?;
    stage
        .fleet
        .set_behaviour(name, |daemon| daemon.offline = false);
    relay.fault.send_replace(Fault::None);
    ends_well(&pool).await
}

async fn the_server_is_overloaded(stage: &Stage, relay: &Relay) -> Result<()> {
    let pool = pool_of(stage, "overload", 6).await?;
    relay.fault.send_replace(Fault::Overload);
    let (before, start) = (relay.node_writes(), Instant::now());
    pool.change("a").await?;
    pool.waits("Write", &["cannot write to overload-0"]).await?;
    pool.stops_at(&[]).await?;
    let (tries, seconds) = (
        relay.node_writes() - before,
        start.elapsed().as_secs() as usize,
    );
    ensure!(
        tries <= BUDGET * (seconds + 1),
        "{tries} writes in {seconds} s"
    );
    relay.fault.send_replace(Fault::None);
    ends_well(&pool).await
}

async fn history_is_compacted_and_the_server_restarts(
    stage: &Stage,
    relay: &Relay,
    agent: &Process,
) -> Result<()> {
    let pool = in_mid_rollout(stage, "restart").await?;
    relay.fault.send_replace(Fault::BreakWatch);
    // Only a new list can tell the agent of these.
    stage.fleet.remove("restart-1").await?;
    stage
        .fleet
        .set_behaviour("restart-0", |daemon| daemon.stalled = false);
    pool.view_that(0, "waiting for its uncordon", |view| {
        view.pending_drain().is_some()
    })
    .await?;
    stage.compact_etcd().await?;
    stage.restart_api_server().await?;
    relay.fault.send_replace(Fault::None);
    logs(agent, "too old resource version").await?;
    pool.drained(2).await?;
    pool.drained(3).await?;
    ends_well(&pool).await
}

async fn a_node_is_cut_off(stage: &Stage) -> Result<()> {
    let pool = in_mid_rollout(stage, "cut").await?;
    stage
        .fleet
        .set_behaviour("cut-0", |daemon| daemon.offline = true);
    stage.fleet.set_ready("cut-0", false).await?;
    pool.hold(false);
    pool.status_that("the others to finish", |status| {
        status.ready_machine_count == 5
    })
    .await?;
    pool.waits("Nodes", &["cut-0 (Draining, not Ready)"])
        .await?;
    stage.fleet.set_ready("cut-0", true).await?;
    stage
        .fleet
        .set_behaviour("cut-0", |daemon| daemon.offline = false);
    ends_well(&pool).await
}

async fn a_node_is_deleted_and_one_registers_again(stage: &Stage) -> Result<()> {
    let pool = in_mid_rollout(stage, "gone").await?;
    stage.fleet.remove("gone-0").await?;
    stage.fleet.remove("gone-1").await?;
    stage.fleet.add([pool.sim(1)]).await?;
    pool.stops_at(&[0, 1, 2, 3]).await?;
    ends_well(&pool).await?;
    pool.status_that("five members", |status| status.ready_machine_count == 5)
        .await
        .map(drop)
}

async fn a_node_moves_to_another_pool(stage: &Stage) -> Result<()> {
    let (from, to) = (
        in_mid_rollout(stage, "from").await?,
        pool_of(stage, "to", 2).await?,
    );
    to.change("to").await?;
    let target = to.updated().await?;
    stage
        .fleet
        .patch(
            "from-0",
            json!({"metadata": {"labels": {POOL_LABEL: "to"}}}),
        )
        .await?;
    from.view_that(0, "given the other target", |view| {
        view.desired() == Some(&target)
    })
    .await?;
    ends_well(&from).await?;
    ends_well(&to).await?;
    to.status_that("three members", |status| status.ready_machine_count == 3)
        .await
        .map(drop)
}

/// Its nodes fall to `worker`, or with a label that `worker` shuns, to no pool at all.
async fn the_pool_is_deleted(stage: &Stage) -> Result<()> {
    let worker = stage.existing("worker");
    let shunned = json!([{"key": "shunned", "operator": "DoesNotExist"}]);
    worker
        .patch(json!({"maxUnavailable": BUDGET, "nodeSelector": {"matchExpressions": shunned}}))
        .await?;
    let pool = pool_of(stage, "doomed", 4).await?;
    stage
        .fleet
        .patch("doomed-0", json!({"metadata": {"labels": {"shunned": ""}}}))
        .await?;
    let lingers =
        |pod: &mut serde_json::Value| pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    stage.run_pod("lingering", "doomed-0", lingers).await?;
    pool.hold(true);
    pool.change("a").await?;
    pool.drained(1).await?;
    pool.waits("Drain", &["doomed-0"]).await?;

    stage.kubectl(&["delete", "mcp", "doomed"]).run().await?;
    worker
        .status_that("three members", |status| status.ready_machine_count == 3)
        .await?;
    ends_well(&worker).await?;
    pool.view_that(0, "let go", |view| {
        view.pool.is_none() && view.progress() == Progress::Idle
    })
    .await?;
    ensure!(!pool.is_cordoned(0).await?);
    Ok(())
}
