//! Seeing and pausing one node, and its MachineConfigNode.

use anyhow::{Context, Result, ensure};
use kube::Api;
use refit_proto::{
    api::{Condition, MachineConfigNode, MachineConfigNodeStatus, NodeOutcome},
    node::Transition,
};
use refit_tests::{lab::Options, scenarios};
use serde_json::{Value, json};

use crate::simulated::{SimCluster, eventually, mentions, rolled_back};

#[tokio::test]
async fn one_node_is_seen_and_paused() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        the_pool_goes_on_without_a_paused_node(&cluster),
        paused_nodes_skip_no_wave_and_no_soak(&cluster),
        status_and_history_say_what_happened(&cluster),
        wrong_names_are_refused(&cluster),
    ]
    .concurrently()
    .await
}

async fn refit(cluster: &SimCluster, line: &str) -> Result<String> {
    cluster.refit(&[]).args(line.split(' ')).run().await
}

async fn reported(
    cluster: &SimCluster,
    node: &str,
    test: impl Fn(&MachineConfigNodeStatus) -> bool,
) -> Result<MachineConfigNodeStatus> {
    eventually(&format!("the MachineConfigNode {node}"), async || {
        let object = Api::<MachineConfigNode>::all(cluster.client())
            .get(node)
            .await?;
        let status = object.status.context("no status")?;
        ensure!(
            Some(status.observed_generation) == object.metadata.generation && test(&status),
            "{status:#?}"
        );
        Ok(status)
    })
    .await
}

async fn the_pool_goes_on_without_a_paused_node(cluster: &SimCluster) -> Result<()> {
    let pool = cluster
        .pool_of("hold", 3, json!({"rollout": {"waves": [1]}}))
        .await?;
    refit(cluster, "pause --node hold-0").await?;
    cluster.event("hold-0", "Paused", &[]).await?;
    let target = pool.change("a").await?;
    mentions(
        &pool.refit("wait", &["--timeout=90s"]).await?,
        &["2/3", "paused: hold-0"],
    )?;
    pool.refit("reboot", &[]).await?;
    pool.refit("wait", &["--timeout=90s"]).await?;
    pool.stops_at(&[1, 2, 1, 2]).await?;
    mentions(&pool.refit("status", &[]).await?, &["Paused", "hold-0"])?;
    mentions(
        &refit(cluster, "status --node hold-0").await?,
        &["Waiting, paused", &target],
    )?;
    reported(cluster, "hold-0", |status| status.paused).await?;
    let refused = pool.refit("start", &["--node=hold-0"]).await.unwrap_err();
    mentions(&format!("{refused:#}"), &["refit resume --node hold-0"])?;

    refit(cluster, "resume --node hold-0").await?;
    mentions(&pool.refit("wait", &["--timeout=90s"]).await?, &["3/3"])
}

async fn paused_nodes_skip_no_wave_and_no_soak(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("soak", 3, json!({})).await?;
    pool.patch(json!({"rollout": {"waves": [1], "soak": "24h"}}))
        .await?;
    refit(cluster, "pause --node soak-1").await?;
    refit(cluster, "pause --node soak-2").await?;
    pool.change("a").await?;
    pool.waits("Soak", &["wave 1 soaks until"]).await?;
    refit(cluster, "resume --node soak-1").await?;
    pool.stops_at(&[0]).await?;
    pool.patch(json!({"rollout": {"soak": "1s"}})).await?;
    mentions(&pool.refit("wait", &["--timeout=90s"]).await?, &["2/3"])
}

async fn status_and_history_say_what_happened(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("seen", 2, json!({})).await?;
    let empty = pool.updated().await?;
    pool.stall(true);
    cluster.fleet.set_behaviour("seen-0", |daemon| {
        daemon.failure = rolled_back("kubelet: it is down")
    });
    let bad = pool.change("bad").await?;
    let status = reported(cluster, "seen-0", |status| {
        Condition::holding(&status.conditions, "Drained").is_some()
    })
    .await?;
    ensure!(status.config_version.current == empty && status.config_version.desired == bad);
    let shown: Value =
        serde_json::from_str(&refit(cluster, "status --node seen-0 -o json").await?)?;
    ensure!(
        shown["node"]["state"] == "Updating" && shown["node"]["step"] == json!(status.step),
        "{shown}"
    );
    mentions(
        &refit(cluster, "status --node seen-1").await?,
        &["Waiting", "maxUnavailable", "seen-0"],
    )?;

    pool.stall(false);
    pool.waits("Halted", &[]).await?;
    mentions(
        &refit(cluster, "status --node seen-0").await?,
        &["Degraded", "RolledBack", "it is down", "refit retry seen"],
    )?;
    cluster
        .fleet
        .set_behaviour("seen-0", |daemon| daemon.failure = None);
    let good = pool.change("good").await?;
    pool.updated().await?;
    cluster
        .fleet
        .write("seen-0", Transition::Drift(Some("/etc/a".into())))
        .await?;
    let status = reported(cluster, "seen-0", |status| status.drift.is_some()).await?;
    let results: Vec<_> = status
        .history
        .iter()
        .map(|result| (&result.config, result.outcome))
        .collect();
    let expected = [
        (&good, NodeOutcome::Done),
        (&bad, NodeOutcome::RolledBack),
        (&empty, NodeOutcome::Done),
    ];
    ensure!(
        results == expected && status.history[1].started_at.is_some(),
        "{status:#?}"
    );
    mentions(
        &refit(cluster, "history --node seen-0").await?,
        &[&bad, "RolledBack", "it is down", "after"],
    )?;
    let printed: Value =
        serde_json::from_str(&refit(cluster, "history --node seen-0 -o json").await?)?;
    ensure!(printed["history"] == json!(status.history));
    mentions(
        &cluster.kubectl(&["get", "mcn", "seen-0"]).run().await?,
        &["POOLNAME", "seen", &good, "True"],
    )
}

async fn wrong_names_are_refused(cluster: &SimCluster) -> Result<()> {
    for line in [
        "status",
        "history",
        "pause",
        "resume",
        "repair",
        "start worker",
    ] {
        for name in ["nobody", "a/b"] {
            let refused = refit(cluster, &format!("{line} --node {name}"))
                .await
                .unwrap_err();
            mentions(
                &format!("{refused:#}"),
                &[&format!("there is no node {name}")],
            )?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_rollout_needs_no_machine_config_node_and_one_goes_with_its_node() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::cluster()).await?;
    let pool = cluster.pool_of("gone", 2, json!({})).await?;
    cluster
        .kubectl(&[
            "delete",
            "crd",
            "machineconfignodes.machineconfiguration.openshift.io",
        ])
        .run()
        .await?;
    let target = pool.change("a").await?;
    pool.updated().await?;

    cluster.install().await?;
    reported(&cluster, "gone-0", |status| {
        status
            .history
            .first()
            .is_some_and(|result| result.config == target && result.ended_at.is_some())
    })
    .await?;
    cluster.fleet.remove("gone-0").await?;
    eventually("the garbage collector", async || {
        let left = cluster
            .kubectl(&["get", "machineconfignodes", "-o=name"])
            .run()
            .await?;
        ensure!(
            !left.contains("gone-0") && left.contains("gone-1"),
            "{left}"
        );
        Ok(())
    })
    .await
}
