//! Scenarios about which nodes a pool has, and in what state it finds them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan};
use kube::api::DeleteParams;
use refit_proto::{
    api::Condition,
    node::{Feature, NodeView, Transition},
    rollout::UNCONFIGURED_TAINT,
};
use refit_tests::{
    eventually_within,
    fleet::{POOL_LABEL, SimNode},
    lab::Options,
    scenarios,
};
use serde_json::json;

use crate::simulated::{SimCluster, all_at_once, eventually};

#[tokio::test]
async fn pools_take_nodes_in_any_state() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        a_new_node_is_configured_before_it_takes_pods(&cluster),
        the_control_plane_keeps_its_majority(&cluster),
        a_node_that_joins_again_waits_for_its_labels(&cluster),
        a_node_in_two_pools_is_named_by_both(&cluster),
        a_node_without_a_daemon_is_named(&cluster),
        a_node_whose_daemon_has_gone_is_named(&cluster),
        missing_rendered_configs_stop_nothing(&cluster),
        drift_is_reported_and_blocks_nothing(&cluster),
    ]
    .concurrently()
    .await
}

async fn a_new_node_is_configured_before_it_takes_pods(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("new", 2, json!({})).await?;
    // The budget is taken, and then the window closes.
    pool.stall(true);
    let target = pool.change("a").await?;
    pool.drained(0).await?;
    let day = (Timestamp::now() + 72.hours()).strftime("%a").to_string();
    pool.patch(
        json!({"rollout": {"windows": [{"days": [day], "start": "01:00", "end": "02:00"}]}}),
    )
    .await?;
    pool.waits("Window", &[]).await?;

    let taints = vec![UNCONFIGURED_TAINT.to_owned(), "dedicated".to_owned()];
    cluster
        .fleet
        .add([SimNode {
            taints,
            ..pool.sim(2)
        }])
        .await?;
    cluster
        .fleet
        .set_behaviour("new-2", |daemon| daemon.stalled = true);
    let taints = async || {
        let taints = cluster
            .fleet
            .object("new-2")
            .await?
            .spec
            .unwrap()
            .taints
            .unwrap_or_default();
        anyhow::Ok(
            taints
                .into_iter()
                .map(|taint| taint.key)
                .collect::<Vec<_>>(),
        )
    };
    pool.stops_at(&[0, 2]).await?;
    ensure!(taints().await? == [UNCONFIGURED_TAINT, "dedicated"]);
    cluster
        .fleet
        .set_behaviour("new-2", |daemon| daemon.stalled = false);
    eventually("the taint to go", async || {
        ensure!(taints().await? == ["dedicated"]);
        Ok(())
    })
    .await?;
    pool.wait_view(2, "on the target", |view| {
        view.current.as_ref() == Some(&target)
    })
    .await
    .map(drop)
}

async fn the_control_plane_keeps_its_majority(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.existing("master");
    pool.patch(all_at_once("100%")).await?;
    for n in 0..5 {
        cluster
            .fleet
            .add([pool
                .sim(n)
                .label("node-role.kubernetes.io/control-plane", "")])
            .await?;
    }
    pool.wait_status("five members", |status| status.ready_machine_count == 5)
        .await?;
    cluster.kubectl(&["cordon", "master-4"]).run().await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.waits("ControlPlane", &["master-0", "master-4"])
        .await?;
    pool.stops_at(&[0]).await?;
    cluster.kubectl(&["uncordon", "master-4"]).run().await?;
    pool.stops_at(&[0, 1]).await?;
    pool.stall(false);
    pool.updated().await?;
    ensure!(pool.record().most_unavailable == 2, "{:?}", pool.record());
    Ok(())
}

/// Deletes the Node, and registers it again with no pool's label. Its daemon then announces the config that it has.
async fn join_again(cluster: &SimCluster, name: &str, taints: &[&str]) -> Result<()> {
    let current = cluster.fleet.view(name).current;
    cluster.fleet.remove(name).await?;
    let node = SimNode {
        without_daemon: true,
        taints: taints.iter().map(|&key| key.to_owned()).collect(),
        ..SimNode::named(name)
    };
    cluster.fleet.add([node]).await?;
    cluster
        .existing("worker")
        .waits("NoDaemon", &[name])
        .await?;
    let features = Transition::Features(Feature::ALL.to_vec());
    cluster.fleet.write(name, features).await?;
    let announce = Transition::Announce { current };
    cluster.fleet.write(name, announce).await
}

async fn assigned_config(cluster: &SimCluster, name: &str) -> Result<Option<String>> {
    let node = cluster.fleet.object(name).await?;
    let view = NodeView::read(&node.metadata.annotations.unwrap_or_default());
    Ok(view.desired().map(str::to_owned))
}

async fn a_node_that_joins_again_waits_for_its_labels(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("back", 2, json!({})).await?;
    pool.change("a").await?;
    let target = pool.updated().await?;
    for (name, taints) in [("back-0", &[][..]), ("back-1", &[UNCONFIGURED_TAINT])] {
        join_again(cluster, name, taints).await?;
        let wait = cluster.existing("worker").waits("Labels", &[name]).await?;
        ensure!(wait.until.is_some(), "{wait:?}");
        ensure!(assigned_config(cluster, name).await?.is_none());

        let label = json!({"metadata": {"labels": {POOL_LABEL: "back"}}});
        cluster.fleet.patch(name, label).await?;
        eventually("its own pool's target", async || {
            ensure!(assigned_config(cluster, name).await?.as_ref() == Some(&target));
            Ok(())
        })
        .await?;
        ensure!(
            cluster
                .fleet
                .object(name)
                .await?
                .spec
                .unwrap()
                .unschedulable
                .is_none()
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_node_whose_label_never_comes_gets_the_config_of_worker() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    let pool = cluster.pool_of("left", 1, json!({})).await?;
    pool.change("a").await?;
    pool.updated().await?;
    join_again(&cluster, "left-0", &[]).await?;
    let wait = cluster
        .existing("worker")
        .waits("Labels", &["left-0"])
        .await?;
    let assigned = eventually_within(Duration::from_secs(150), "an assignment", async || {
        assigned_config(&cluster, "left-0")
            .await?
            .context("it has none")
    })
    .await?;
    ensure!(Timestamp::now() >= wait.until.context("the wait has no end")?.0);
    ensure!(Some(&*assigned) == cluster.pool("worker").await?.target());
    Ok(())
}

async fn a_node_in_two_pools_is_named_by_both(cluster: &SimCluster) -> Result<()> {
    let left = cluster
        .pool_with("left", 1, json!({}), |_, node| node.label("disputed", ""))
        .await?;
    let right = cluster.pool_of("right", 0, json!({})).await?;
    let selector = json!({"matchLabels": null, "matchExpressions": [{"key": "disputed", "operator": "Exists"}]});
    right.patch(json!({"nodeSelector": selector})).await?;
    for pool in [&left, &right] {
        let status = pool
            .condition("NodesExcluded", &["left-0", "left and right"])
            .await?;
        ensure!(status.machine_count == 0);
    }
    cluster.metric(r#"mcc_pool_alert{node="left-0"} 1"#).await
}

async fn a_node_without_a_daemon_is_named(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("silent", 1, json!({})).await?;
    cluster
        .fleet
        .add([SimNode {
            without_daemon: true,
            ..pool.sim(1)
        }])
        .await?;
    pool.change("a").await?;
    pool.waits("NoDaemon", &["silent-1"]).await?;
    pool.stops_at(&[0]).await?;
    ensure!(cluster.fleet.view("silent-1").assignment.is_none());
    Ok(())
}

async fn a_node_whose_daemon_has_gone_is_named(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("mute", 1, json!({})).await?;
    cluster
        .fleet
        .set_behaviour("mute-0", |daemon| daemon.offline = true);
    pool.change("a").await?;
    pool.waits("NoDaemon", &["not started its update on mute-0"])
        .await?;
    cluster
        .fleet
        .set_behaviour("mute-0", |daemon| daemon.offline = false);
    pool.updated().await.map(drop)
}

async fn missing_rendered_configs_stop_nothing(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("missing", 2, json!({})).await?;
    let first = pool.change("a").await?;
    pool.updated().await?;
    pool.patch(json!({"paused": true})).await?;
    pool.change("b").await?;
    pool.configs()
        .delete(&first, &DeleteParams::default())
        .await?;
    cluster
        .fleet
        .set_behaviour("missing-1", |daemon| daemon.offline = true);
    let current = Some("rendered-missing-never-existed".to_owned());
    cluster
        .fleet
        .write("missing-1", Transition::Announce { current })
        .await?;
    cluster
        .fleet
        .set_behaviour("missing-1", |daemon| daemon.offline = false);
    pool.patch(json!({"paused": false})).await?;
    pool.updated().await.map(drop)
}

async fn drift_is_reported_and_blocks_nothing(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("drift", 1, json!({})).await?;
    cluster
        .fleet
        .write("drift-0", Transition::Drift(Some("/etc/motd".to_owned())))
        .await?;
    pool.condition("Drifted", &["drift-0", "/etc/motd"]).await?;
    cluster
        .event("drift-0", "ConfigDriftDetected", &["drift-0", "/etc/motd"])
        .await?;
    pool.change("a").await?;
    pool.updated().await?;
    cluster
        .fleet
        .write("drift-0", Transition::Drift(None))
        .await?;
    pool.wait_status("no drift", |status| {
        Condition::holding(&status.conditions, "Drifted").is_none()
    })
    .await?;
    ensure!(
        cluster
            .events("drift-0", "ConfigDriftDetected")
            .await?
            .len()
            == 1
    );
    Ok(())
}

/// As when a newer CRD allows a value that this agent does not know.
#[tokio::test]
async fn the_members_of_an_unreadable_pool_get_no_other_config() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    let pool = cluster.pool_of("unreadable", 1, json!({})).await?;
    let target = pool.change("a").await?;
    pool.updated().await?;
    let field =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/drift/properties/mode";
    let widen =
        json!([{"op": "add", "path": format!("{field}/enum/-"), "value": "Novel"}]).to_string();
    let crd = "crd/machineconfigpools.machineconfiguration.openshift.io";
    cluster
        .kubectl(&["patch", crd, "--type=json", "-p", &widen])
        .run()
        .await?;
    eventually("the wider schema", async || {
        cluster
            .patch_pool("unreadable", json!({"drift": {"mode": "Novel"}}))
            .await
    })
    .await?;
    pool.stops_at(&[0]).await?;
    let view = cluster.fleet.view("unreadable-0");
    ensure!(view.desired() == Some(target.as_str()) && view.pool.unwrap().name == "unreadable");
    Ok(())
}
