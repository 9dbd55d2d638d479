//! Daemons that are older than the agent get no config that they cannot wholly apply.

use anyhow::{Context, Result, ensure};
use refit_proto::{
    api::{MachineConfig, MachineConfigPool, WaitReason, names},
    node::{Feature, Transition},
    rollout::{self, UNCONFIGURED_TAINT, Verdict},
};
use refit_tests::{
    Lab, eventually,
    fleet::{Fleet, SimNode},
};
use serde_json::{Value, json};

use crate::objects::*;

fn with_unit() -> MachineConfig {
    let systemd = json!({"units": [{"name": "a.service", "enabled": false}]});
    let config = json!({"ignition": {"version": "3.5.0"}, "systemd": systemd});
    machine_config("50-unit", "worker", json!({ "config": config }))
}

async fn announce(fleet: &Fleet, node: &str, features: &[Feature]) -> Result<()> {
    fleet
        .write(node, Transition::Features(features.to_vec()))
        .await
}

async fn updated(lab: &Lab, nodes: u32) -> Result<()> {
    eventually("the pool to be updated", async || {
        let pool = lab.pool("worker").await?;
        let members = pool.status.as_ref().map(|status| status.machine_count);
        ensure!(
            rollout::verdict(&pool) == Verdict::Done && members == Some(nodes),
            "{pool:?}"
        );
        Ok(())
    })
    .await
}

/// Waits until `updated` nodes run the target, and the pool says that `node` lacks units.
async fn held(lab: &Lab, node: &str, config: &str, updated: u32) -> Result<String> {
    let message =
        format!("the daemon cannot apply {config} on {node} (lacks units); upgrade refitd there");
    eventually(&message, async || {
        let status = lab.pool("worker").await?.status.context("no status")?;
        let named = status.rollout.waiting_for.iter().any(|wait| {
            wait.known_reason() == Some(WaitReason::MissingFeature) && wait.message == message
        });
        ensure!(
            named && status.updated_machine_count == updated,
            "{status:?}"
        );
        Ok(())
    })
    .await?;
    Ok(message)
}

async fn assigned(fleet: &Fleet, node: &str, config: &str) -> Result<()> {
    eventually(&format!("{node} to be assigned {config}"), async || {
        let view = fleet.view(node);
        ensure!(view.desired() == Some(config), "{view:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_node_waits_for_a_newer_daemon_and_the_others_go_on() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    let _agent = lab.start_agent(&[]).await?;
    let fleet = &Fleet::new(lab.admin().client()?);
    // The first would be the canary.
    fleet.add([SimNode::named("a-old")]).await?;
    fleet.add(["b", "c"].map(SimNode::named)).await?;
    announce(fleet, "a-old", &[Feature::Files]).await?;
    let waves = json!({"spec": {"rollout": {"waves": [1]}}});
    patch::<MachineConfigPool>(lab, "worker", waves).await?;
    let empty = target(lab, "worker").await?;
    create(lab, &file("motd", "worker", "hello")).await?;
    let files_only = new_target(lab, "worker", &empty).await?;
    updated(lab, 3).await?;

    let plan = lab.refit(&["plan", "-f", "-", "-o", "json"]);
    let plan = plan.stdin(json!(with_unit()).to_string()).run().await?;
    create(lab, &with_unit()).await?;
    let target = new_target(lab, "worker", &files_only).await?;
    let message = held(lab, "a-old", &target, 2).await?;
    assert_eq!(fleet.view("a-old").desired(), Some(files_only.as_str()));

    let plan: Value = serde_json::from_str(&plan)?;
    let mut pools = plan["pools"].as_array().unwrap().iter();
    let plan = pools.find(|pool| pool["name"] == "worker").unwrap();
    assert_eq!(plan["notes"], json!([message]));
    assert_eq!(plan["groups"][0]["nodes"], json!(["b", "c"]));

    announce(fleet, "a-old", Feature::ALL).await?;
    updated(lab, 3).await
}

#[tokio::test]
async fn a_new_node_gets_the_last_good_config_only_if_it_can_apply_it() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    create(lab, &with_unit()).await?;
    let _agent = lab.start_agent(&[]).await?;
    let fleet = &Fleet::new(lab.admin().client()?);
    fleet.add([SimNode::named("a")]).await?;
    updated(lab, 1).await?;
    let good = target(lab, "worker").await?;

    // The target needs nothing, but a paused pool hands out the config before it.
    patch::<MachineConfigPool>(lab, "worker", json!({"spec": {"paused": true}})).await?;
    delete::<MachineConfig>(lab, "50-unit").await?;
    new_target(lab, "worker", &good).await?;
    let new = SimNode {
        taints: vec![UNCONFIGURED_TAINT.to_owned()],
        without_daemon: true,
        ..SimNode::named("new")
    };
    fleet.add([new]).await?;
    announce(fleet, "new", &[Feature::Files]).await?;
    fleet
        .write("new", Transition::Announce { current: None })
        .await?;
    held(lab, "new", &good, 0).await?;
    assert_eq!(fleet.view("new").desired(), None);

    announce(fleet, "new", Feature::ALL).await?;
    assigned(fleet, "new", &good).await
}

#[tokio::test]
async fn a_config_gets_back_its_required_features() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    create(lab, &with_unit()).await?;
    let _agent = lab.start_agent(&[]).await?;
    let target = target(lab, "worker").await?;
    let key = names::REQUIRED_FEATURES_ANNOTATION;
    let remove = json!({"metadata": {"annotations": {key: null}}});
    patch::<MachineConfig>(lab, &target, remove).await?;
    eventually("the annotation to be back", async || {
        let config = json!(api::<MachineConfig>(lab).get(&target).await?);
        ensure!(
            config["metadata"]["annotations"][key] == "units",
            "{config}"
        );
        Ok(())
    })
    .await
}
