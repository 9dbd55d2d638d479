//! Scenarios about which nodes a pool has, and in what state it finds them.

use anyhow::{Result, ensure};
use jiff::{Timestamp, ToSpan};
use kube::api::DeleteParams;
use refit_proto::{api::Condition, node::Transition, rollout::UNCONFIGURED_TAINT};
use refit_tests::fleet::SimNode;
use serde_json::json;

use crate::stage::{Stage, eventually};

pub async fn a_new_node_is_configured_before_it_takes_pods(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("new", 2, json!({})).await?;
    // The budget is taken, and then the window closes.
    pool.hold(true);
    let target = pool.change("a").await?;
    pool.drained(0).await?;
    let day = (Timestamp::now() + 72.hours()).strftime("%a").to_string();
    pool.patch(
        json!({"rollout": {"windows": [{"days": [day], "start": "01:00", "end": "02:00"}]}}),
    )
    .await?;
    pool.waits("Window", &[]).await?;

    let taints = vec![UNCONFIGURED_TAINT.to_owned(), "dedicated".to_owned()];
    stage
        .fleet
        .add([SimNode {
            taints,
            ..pool.sim(2)
        }])
        .await?;
    stage.fleet.behave("new-2", |daemon| daemon.held = true);
    let taints = async || {
        let taints = stage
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
    stage.fleet.behave("new-2", |daemon| daemon.held = false);
    eventually("the taint to go", async || {
        ensure!(taints().await? == ["dedicated"]);
        Ok(())
    })
    .await?;
    pool.view_that(2, "on the target", |view| {
        view.current.as_ref() == Some(&target)
    })
    .await
    .map(drop)
}

pub async fn the_control_plane_keeps_its_majority(stage: &Stage) -> Result<()> {
    let pool = stage.existing("master");
    pool.patch(json!({"maxUnavailable": "100%"})).await?;
    for n in 0..5 {
        stage
            .fleet
            .add([pool
                .sim(n)
                .label("node-role.kubernetes.io/control-plane", "")])
            .await?;
    }
    pool.status_that("five members", |status| status.ready_machine_count == 5)
        .await?;
    stage.fleet.set_ready("master-4", false).await?;
    pool.hold(true);
    pool.change("a").await?;
    pool.waits("ControlPlane", &["master-0", "master-4"])
        .await?;
    pool.stops_at(&[0]).await?;
    stage.fleet.set_ready("master-4", true).await?;
    pool.stops_at(&[0, 1]).await?;
    pool.hold(false);
    pool.updated().await?;
    ensure!(pool.record().most_out == 2, "{:?}", pool.record());
    Ok(())
}

pub async fn a_node_in_two_pools_is_named_by_both(stage: &Stage) -> Result<()> {
    let left = stage
        .pool_with("left", 1, json!({}), |_, node| node.label("disputed", ""))
        .await?;
    let right = stage.pool_of("right", 0, json!({})).await?;
    let selector = json!({"matchLabels": null, "matchExpressions": [{"key": "disputed", "operator": "Exists"}]});
    right.patch(json!({"nodeSelector": selector})).await?;
    for pool in [&left, &right] {
        let status = pool
            .condition("NodesExcluded", &["left-0", "left and right"])
            .await?;
        ensure!(status.machine_count == 0);
    }
    stage.metric(r#"mcc_pool_alert{node="left-0"} 1"#).await
}

pub async fn a_node_without_a_daemon_is_named(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("silent", 1, json!({})).await?;
    stage
        .fleet
        .add([SimNode {
            silent: true,
            ..pool.sim(1)
        }])
        .await?;
    pool.change("a").await?;
    pool.waits("NoDaemon", &["silent-1"]).await?;
    pool.stops_at(&[0]).await?;
    ensure!(stage.fleet.view("silent-1").assignment.is_none());
    Ok(())
}

pub async fn a_node_whose_daemon_has_gone_is_named(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("mute", 1, json!({})).await?;
    stage.fleet.behave("mute-0", |daemon| daemon.cut_off = true);
    pool.change("a").await?;
    pool.waits("NoDaemon", &["not started its update on mute-0"])
        .await?;
    stage
        .fleet
        .behave("mute-0", |daemon| daemon.cut_off = false);
    pool.updated().await.map(drop)
}

pub async fn missing_rendered_configs_stop_nothing(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("missing", 2, json!({})).await?;
    let first = pool.change("a").await?;
    pool.updated().await?;
    pool.patch(json!({"paused": true})).await?;
    pool.change("b").await?;
    pool.configs()
        .delete(&first, &DeleteParams::default())
        .await?;
    stage
        .fleet
        .behave("missing-1", |daemon| daemon.cut_off = true);
    let current = Some("rendered-missing-never-existed".to_owned());
    stage
        .fleet
        .write("missing-1", Transition::Announce { current })
        .await?;
    stage
        .fleet
        .behave("missing-1", |daemon| daemon.cut_off = false);
    pool.patch(json!({"paused": false})).await?;
    pool.updated().await.map(drop)
}

pub async fn drift_is_reported_and_blocks_nothing(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("drift", 1, json!({})).await?;
    stage
        .fleet
        .write("drift-0", Transition::Drift(Some("/etc/motd".to_owned())))
        .await?;
    pool.condition("Drifted", &["drift-0", "/etc/motd"]).await?;
    stage
        .event("drift-0", "ConfigDriftDetected", &["drift-0", "/etc/motd"])
        .await?;
    pool.change("a").await?;
    pool.updated().await?;
    stage
        .fleet
        .write("drift-0", Transition::Drift(None))
        .await?;
    pool.status_that("no drift", |status| {
        Condition::holding(&status.conditions, "Drifted").is_none()
    })
    .await?;
    ensure!(stage.events("drift-0", "ConfigDriftDetected").await?.len() == 1);
    Ok(())
}

/// As when a newer CRD allows a value that this agent does not know.
pub async fn the_members_of_an_unreadable_pool_get_no_other_config(stage: &Stage) -> Result<()> {
    let pool = stage.pool_of("unreadable", 1, json!({})).await?;
    let target = pool.change("a").await?;
    pool.updated().await?;
    let field =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/drift/properties/mode";
    let widen =
        json!([{"op": "add", "path": format!("{field}/enum/-"), "value": "Novel"}]).to_string();
    let crd = "crd/machineconfigpools.machineconfiguration.openshift.io";
    stage
        .kubectl(&["patch", crd, "--type=json", "-p", &widen])
        .run()
        .await?;
    eventually("the wider schema", async || {
        stage
            .patch_pool("unreadable", json!({"drift": {"mode": "Novel"}}))
            .await
    })
    .await?;
    pool.stops_at(&[0]).await?;
    let view = stage.fleet.view("unreadable-0");
    ensure!(view.desired() == Some(target.as_str()) && view.pool.unwrap().name == "unreadable");
    Ok(())
}
