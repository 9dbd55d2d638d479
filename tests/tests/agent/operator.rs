//! The ClusterOperator, `--platforms`, and the ControllerConfig's finalizer.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::Patch};
use refit_proto::{
    api::{
        ClusterOperator, ClusterOperatorStatus, ConditionStatus, ControllerConfig, MachineConfig,
        MachineConfigPool, names, related_objects,
    },
    node::keys,
};
use refit_tests::{Lab, consistently, eventually};
use serde_json::json;

use crate::objects::*;

const ENABLED: [&str; 2] = ["Available AsExpected", "Upgradeable AsExpected"];
const DISABLED: [&str; 3] = [ENABLED[0], ENABLED[1], "Disabled UnsupportedPlatform"];

/// Waits until exactly these conditions are true, with these reasons, in a whole status.
async fn reports(lab: &Lab, expected: &[&str]) -> Result<ClusterOperatorStatus> {
    let status = eventually(&expected.join(", "), async || {
        let operator = api::<ClusterOperator>(lab)
            .get(names::CLUSTER_OPERATOR)
            .await?;
        let status = operator.status.context("no status")?;
        let holding = status
            .conditions
            .iter()
            .filter(|c| c.status == ConditionStatus::True);
        let holding: Vec<_> = holding
            .map(|c| format!("{} {}", c.kind, c.reason))
            .collect();
        ensure!(holding == expected, "{status:#?}");
        Ok(status)
    })
    .await?;
    let kinds: Vec<_> = status.conditions.iter().map(|c| &c.kind).collect();
    assert_eq!(
        kinds,
        [
            "Available",
            "Progressing",
            "Degraded",
            "Upgradeable",
            "Disabled"
        ]
    );
    assert_eq!(
        json!(status.versions),
        json!([{"name": "operator", "version": env!("CARGO_PKG_VERSION")}])
    );
    assert_eq!(status.related_objects, related_objects());
    Ok(status)
}

async fn returns_after_deletion(lab: &Lab, expected: &[&str]) -> Result<()> {
    reports(lab, expected).await?;
    delete::<ClusterOperator>(lab, names::CLUSTER_OPERATOR).await?;
    reports(lab, expected).await.map(drop)
}

/// Registers a node whose daemon has announced itself, and shows that it is left alone.
async fn leaves_a_node_alone(lab: &Lab, name: &str) -> Result<()> {
    create(lab, &node(name, json!({}), json!({keys::STATE: "Done"}))).await?;
    consistently(Duration::from_secs(2), "an untouched node", async || {
        let node = api::<Node>(lab).get(name).await?;
        ensure!(node.annotations().len() == 1, "{node:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_operator_reports_follows_the_platform_and_cleans_up() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    set_controller(lab, json!({"platform": "AWS"})).await?;
    let _agent = lab.start_agent(&["--platforms", "baremetal,None"]).await?;
    returns_after_deletion(lab, &DISABLED).await?;
    leaves_a_node_alone(lab, "early").await?;
    assert_eq!(configs(lab, "").await?, [""; 0]);

    set_controller(lab, json!({"platform": "BareMetal"})).await?;
    returns_after_deletion(lab, &ENABLED).await?;
    eventually("the node's assignment", async || {
        let node = api::<Node>(lab).get("early").await?;
        ensure!(
            node.annotations().contains_key(keys::DESIRED_CONFIG),
            "{node:?}"
        );
        Ok(())
    })
    .await?;
    let wipe =
        Patch::Merge(json!({"status": {"conditions": [], "versions": [], "relatedObjects": []}}));
    api::<ClusterOperator>(lab)
        .patch_status(names::CLUSTER_OPERATOR, &Default::default(), &wipe)
        .await?;
    reports(lab, &ENABLED).await?;

    // Any degraded pool forbids an upgrade; only the control plane's degrades the operator.
    create(lab, &machine_config("bad", "worker", json!({"fips": true}))).await?;
    reports(lab, &[ENABLED[0]]).await?;
    patch::<MachineConfig>(
        lab,
        "bad",
        json!({"metadata": {"labels": {names::ROLE_LABEL: "master"}}}),
    )
    .await?;
    let status = reports(lab, &[ENABLED[0], "Degraded RequiredPoolsFailed"]).await?;
    assert!(
        status.conditions[2].message.contains("MachineConfig/bad"),
        "{status:?}"
    );
    delete::<MachineConfig>(lab, "bad").await?;
    reports(lab, &ENABLED).await?;

    set_controller(lab, json!({"platform": "gcp"})).await?;
    reports(lab, &DISABLED).await?;
    leaves_a_node_alone(lab, "late").await?;
    set_controller(lab, json!({"platform": "none"})).await?;
    reports(lab, &ENABLED).await?;

    deleting_the_controller_config_cleans_up(lab).await?;
    crate::resolver::names_resolve_whatever_modules_the_host_asks_for(lab).await
}

async fn deleting_the_controller_config_cleans_up(lab: &Lab) -> Result<()> {
    let before = target(lab, "worker").await?;
    create(lab, &file("motd", "worker", "1")).await?;
    let config = new_target(lab, "worker", &before).await?;
    let asks = json!({
        keys::STATE: "Working",
        keys::DESIRED_CONFIG: config,
        keys::DESIRED_DRAIN: format!("drain-{config}"),
    });
    create(lab, &node("draining", json!({}), asks)).await?;
    patch::<Node>(lab, "late", json!({"spec": {"unschedulable": true}})).await?;
    let cordoned = async |name| {
        let spec = api::<Node>(lab).get(name).await?.spec.unwrap_or_default();
        anyhow::Ok(spec.unschedulable == Some(true))
    };
    eventually("a cordon", async || {
        cordoned("draining").await?.then_some(()).context("none")
    })
    .await?;

    let controller = api::<ControllerConfig>(lab)
        .get(names::CONTROLLER_CONFIG)
        .await?;
    assert_eq!(controller.finalizers(), [names::FINALIZER]);
    delete::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
    gone::<ControllerConfig>(lab, names::CONTROLLER_CONFIG).await?;
    assert_eq!(
        (cordoned("draining").await?, cordoned("late").await?),
        (false, true)
    );
    assert_eq!(configs(lab, "").await?, ["motd"]);
    assert_eq!(
        api::<MachineConfigPool>(lab).get("worker").await?.target(),
        None
    );
    reports(
        lab,
        &[
            ENABLED[0],
            "Progressing WaitingForControllerConfig",
            ENABLED[1],
        ],
    )
    .await?;

    let again = ControllerConfig::new(names::CONTROLLER_CONFIG, controller.spec);
    create(lab, &again).await?;
    assert_eq!(target(lab, "worker").await?, config);
    Ok(())
}
