//! Faults in mid-rollout. After each, the budget has stalled, the rollout has
//! finished, and no node is cordoned.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use refit_proto::node::Progress;
use refit_tests::{
    fleet::POOL_LABEL,
    lab::{Options, Process},
    scenarios,
};
use serde_json::json;

use crate::{
    relay::{Fault, Relay},
    simulated::{Pool, SimCluster, all_at_once, eventually},
};

const BUDGET: usize = 2;

async fn pool_of<'a>(cluster: &'a SimCluster, name: &str, size: usize) -> Result<Pool<'a>> {
    cluster.pool_of(name, size, all_at_once(BUDGET)).await
}

/// A pool of six whose first two nodes are drained, and stalled there.
async fn in_mid_rollout<'a>(cluster: &'a SimCluster, name: &str) -> Result<Pool<'a>> {
    let pool = pool_of(cluster, name, 6).await?;
    pool.stall(true);
    pool.change(name).await?;
    pool.drained(0).await?;
    pool.drained(1).await?;
    Ok(pool)
}

/// `updated` also checks that no member is unschedulable.
async fn finishes_within_the_budget(pool: &Pool<'_>) -> Result<()> {
    pool.stall(false);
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
async fn the_agent_is_killed_at_random_points() -> Result<()> {
    const SIZE: usize = 40;
    let cluster = &SimCluster::without_agent(Options::default()).await?;
    let identity = cluster
        .service_account("refit-system", "refit-agent")
        .await?;
    let start = || {
        cluster
            .agent(&["--lease-duration=2s"])
            .identity(&identity)
            .spawn("refit-agent")
    };
    let mut agent = start()?;
    let pool = pool_of(cluster, "killed", SIZE).await?;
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
    finishes_within_the_budget(&pool).await?;
    ensure!(
        pool.started().len() == SIZE,
        "a node was updated twice: {:?}",
        pool.started()
    );
    agent.terminate().await.map(drop)
}

#[tokio::test]
async fn the_agent_is_frozen_past_its_lease() -> Result<()> {
    let cluster = &SimCluster::without_agent(Options::default()).await?;
    let identity = cluster
        .service_account("refit-system", "refit-agent")
        .await?;
    let start = |name| {
        cluster
            .agent(&["--lease-duration=4s"])
            .identity(&identity)
            .spawn(name)
    };
    let frozen = start("frozen-agent")?;
    let pool = in_mid_rollout(cluster, "frozen").await?;
    frozen.freeze()?;
    let _successor = start("next-agent")?;
    for node in ["frozen-0", "frozen-1"] {
        cluster
            .fleet
            .set_behaviour(node, |daemon| daemon.stalled = false);
    }
    pool.drained(2).await?;
    pool.drained(3).await?;
    // When it resumes, its two nodes are already done.
    frozen.thaw()?;
    logs(&frozen, "lost the Lease").await?;
    pool.stops_at(&[0, 1, 2, 3]).await?;
    finishes_within_the_budget(&pool).await
}

#[tokio::test]
async fn nodes_and_pools_come_and_go() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        a_node_is_cut_off(&cluster),
        a_node_is_deleted_and_one_registers_again(&cluster),
        a_node_moves_to_another_pool(&cluster),
        the_pool_is_deleted(&cluster),
    ]
    .concurrently()
    .await
}

#[tokio::test]
async fn the_api_server_is_unreliable() -> Result<()> {
    let cluster = &SimCluster::without_agent(Options::default()).await?;
    let relay = &Relay::start(cluster).await?;
    // One Lease must outlast each fault, or a fresh cache would hide it.
    let agent = &relay.start_agent(cluster, &["--lease-duration=5m"])?;
    scenarios![
        watches_are_delayed(cluster, relay),
        answers_are_lost(cluster, relay),
        the_server_is_overloaded(cluster, relay),
        history_is_compacted_and_the_server_restarts(cluster, relay, agent),
    ]
    .sequentially()
    .await
}

async fn watches_are_delayed(cluster: &SimCluster, relay: &Relay) -> Result<()> {
    writes_go_unseen(cluster, relay, "stale", Fault::DelayWatch).await
}

async fn answers_are_lost(cluster: &SimCluster, relay: &Relay) -> Result<()> {
    writes_go_unseen(cluster, relay, "unanswered", Fault::LoseAnswers).await
}

/// While the agent cannot see its own assignments, the order changes, so that
/// one which forgot them would pick two more nodes.
async fn writes_go_unseen(
    cluster: &SimCluster,
    relay: &Relay,
    name: &str,
    fault: Fault,
) -> Result<()> {
    let spec = all_at_once(BUDGET);
    let pool = cluster
        .pool_with(name, 6, spec, |n, node| {
            node.label("rank", &(9 - n).to_string())
        })
        .await?;
    pool.stall(true);
    // Keeps the agent from learning anything through a conflict.
    cluster
        .fleet
        .set_behaviour(name, |daemon| daemon.offline = true);
    let injected = relay.inject(fault);
    pool.change("a").await?;
    pool.waits("Budget", &[]).await?;
    pool.patch(json!({"rollout": {"orderBy": "rank"}})).await?;
    pool.stops_at(&[0, 1]).await?;
    cluster
        .fleet
        .set_behaviour(name, |daemon| daemon.offline = false);
    drop(injected);
    finishes_within_the_budget(&pool).await
}

async fn the_server_is_overloaded(cluster: &SimCluster, relay: &Relay) -> Result<()> {
    let pool = pool_of(cluster, "overload", 6).await?;
    let injected = relay.inject(Fault::Overload);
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
    drop(injected);
    finishes_within_the_budget(&pool).await
}

async fn history_is_compacted_and_the_server_restarts(
    cluster: &SimCluster,
    relay: &Relay,
    agent: &Process,
) -> Result<()> {
    let pool = in_mid_rollout(cluster, "restart").await?;
    let injected = relay.inject(Fault::BreakWatch);
    // Only a new list can tell the agent of these.
    cluster.fleet.remove("restart-1").await?;
    cluster
        .fleet
        .set_behaviour("restart-0", |daemon| daemon.stalled = false);
    pool.wait_view(0, "waiting for its uncordon", |view| {
        view.pending_drain().is_some()
    })
    .await?;
    cluster.compact_etcd().await?;
    cluster.restart_api_server().await?;
    drop(injected);
    logs(agent, "too old resource version").await?;
    pool.drained(2).await?;
    pool.drained(3).await?;
    finishes_within_the_budget(&pool).await
}

async fn a_node_is_cut_off(cluster: &SimCluster) -> Result<()> {
    let pool = in_mid_rollout(cluster, "cut").await?;
    cluster
        .fleet
        .set_behaviour("cut-0", |daemon| daemon.offline = true);
    cluster.fleet.set_ready("cut-0", false).await?;
    pool.stall(false);
    pool.wait_status("the others to finish", |status| {
        status.ready_machine_count == 5
    })
    .await?;
    pool.waits("Nodes", &["cut-0 (Draining, not Ready)"])
        .await?;
    cluster.fleet.set_ready("cut-0", true).await?;
    cluster
        .fleet
        .set_behaviour("cut-0", |daemon| daemon.offline = false);
    finishes_within_the_budget(&pool).await
}

async fn a_node_is_deleted_and_one_registers_again(cluster: &SimCluster) -> Result<()> {
    let pool = in_mid_rollout(cluster, "gone").await?;
    cluster.fleet.remove("gone-0").await?;
    cluster.fleet.remove("gone-1").await?;
    cluster.fleet.add([pool.sim(1)]).await?;
    pool.stops_at(&[0, 1, 2, 3]).await?;
    finishes_within_the_budget(&pool).await?;
    pool.wait_status("five members", |status| status.ready_machine_count == 5)
        .await
        .map(drop)
}

async fn a_node_moves_to_another_pool(cluster: &SimCluster) -> Result<()> {
    let (from, to) = (
        in_mid_rollout(cluster, "from").await?,
        pool_of(cluster, "to", 2).await?,
    );
    to.change("to").await?;
    let target = to.updated().await?;
    cluster
        .fleet
        .patch(
            "from-0",
            json!({"metadata": {"labels": {POOL_LABEL: "to"}}}),
        )
        .await?;
    from.wait_view(0, "given the other target", |view| {
        view.desired() == Some(&target)
    })
    .await?;
    finishes_within_the_budget(&from).await?;
    finishes_within_the_budget(&to).await?;
    to.wait_status("three members", |status| status.ready_machine_count == 3)
        .await
        .map(drop)
}

/// Its nodes fall to `worker`, or with a label that `worker` excludes, to no pool at all.
async fn the_pool_is_deleted(cluster: &SimCluster) -> Result<()> {
    let worker = cluster.existing("worker");
    let excluded = json!([{"key": "excluded", "operator": "DoesNotExist"}]);
    worker
        .patch(json!({"maxUnavailable": BUDGET, "nodeSelector": {"matchExpressions": excluded}}))
        .await?;
    let pool = pool_of(cluster, "doomed", 4).await?;
    cluster
        .fleet
        .patch(
            "doomed-0",
            json!({"metadata": {"labels": {"excluded": ""}}}),
        )
        .await?;
    let slow_to_stop =
        |pod: &mut serde_json::Value| pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    cluster
        .run_pod("lingering", "doomed-0", slow_to_stop)
        .await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.drained(1).await?;
    pool.waits("Drain", &["doomed-0"]).await?;

    cluster.kubectl(&["delete", "mcp", "doomed"]).run().await?;
    worker
        .wait_status("three members", |status| status.ready_machine_count == 3)
        .await?;
    finishes_within_the_budget(&worker).await?;
    pool.wait_view(0, "released", |view| {
        view.pool.is_none() && view.progress() == Progress::Idle
    })
    .await?;
    ensure!(!pool.is_cordoned(0).await?);
    Ok(())
}
