//! `refit uninstall`, where it gets no help from an agent.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_proto::node::keys;
use refit_tests::{
    Lab, consistently, eventually,
    fleet::{Fleet, SimNode},
    lab::Process,
    manifests, scenarios,
};
use serde_json::json;

use crate::{get, names, patch, refused};

const NODES: &str = "
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: ours}, spec: {unschedulable: true}}
  - {apiVersion: v1, kind: Node, metadata: {name: theirs}, spec: {unschedulable: true}}
";

#[tokio::test]
async fn uninstall_needs_no_installation_but_a_restore_needs_an_agent() -> Result<()> {
    let lab = Lab::api().await?;
    lab.refit(&["uninstall"]).run().await?;

    lab.install().await?;
    let restore = lab.refit(&["uninstall", "--restore"]);
    refused(restore, &["changed nothing", "needs a running agent"]).await
}

#[tokio::test]
async fn a_restore_outlasts_a_change_of_leader() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    let (agent, fleet) = (
        lab.start_agent(&[]).await?,
        Fleet::new(lab.admin().client()?),
    );
    fleet.add([SimNode::named("a")]).await?;
    lab.apply(&manifests::files("50-mine", &[("/etc/mine", "a")]))
        .await?;
    lab.refit(&["wait", "worker"]).run().await?;

    // The Lease has no holder as the command starts, and again for long in the middle of the restore.
    fleet.set_behaviour("a", |daemon| daemon.stalled = true);
    agent.terminate().await?;
    let mut restore = lab.refit(&["uninstall", "--restore"]).spawn("restore")?;
    eventually("the command to wait", async || {
        ensure!(
            restore.log().contains("no agent is running"),
            "{}",
            restore.log()
        );
        Ok(())
    })
    .await?;
    let agent = lab.start_agent(&[]).await?;
    eventually("the node's drain", async || {
        ensure!(fleet.view("a").cordoned_by_refit, "{}", restore.log());
        Ok(())
    })
    .await?;
    agent.terminate().await?;
    consistently(Duration::from_secs(8), "the command to go on", async || {
        ensure!(restore.is_running(), "{}", restore.log());
        Ok(())
    })
    .await?;
    let _agent = lab.start_agent(&[]).await?;
    fleet.set_behaviour("a", |daemon| daemon.stalled = false);
    assert_eq!(restore.exited().await?, 0, "{}", restore.log());
    for resource in [
        "machineconfignodes",
        "machineconfigpoolhistories",
        "sourcerevisions",
    ] {
        assert_eq!(names(lab, resource).await?, [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn cleans_up_after_an_agent_that_was_killed() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    let agent = lab.start_agent(&["--lease-duration=3s"]).await?;
    lab.apply(&manifests::files("50-mine", &[("/etc/mine", "a")]))
        .await?;
    lab.refit(&["wait", "worker"]).run().await?;
    let target = lab.pool("worker").await?.spec.configuration.name;

    lab.patch_pool("worker", json!({"paused": true})).await?;
    lab.apply(NODES).await?;
    let done = json!({keys::STATE: "Done", keys::CURRENT_CONFIG: target, "note": "kept"});
    patch(
        lab,
        "node ours theirs",
        json!({"metadata": {"annotations": done}}),
    )
    .run()
    .await?;
    scenarios![
        a_paused_pool_refuses_a_restore(lab),
        a_restore_stops_when_the_agent_is_dead(lab, agent),
        uninstall_removes_only_what_is_refit_s(lab),
        the_next_install_has_the_same_target(lab, &target),
    ]
    .sequentially()
    .await
}

async fn a_paused_pool_refuses_a_restore(lab: &Lab) -> Result<()> {
    let restore = lab.refit(&["uninstall", "--restore"]);
    refused(restore, &["changed nothing", "paused", "worker"]).await
}

async fn a_restore_stops_when_the_agent_is_dead(lab: &Lab, agent: Process) -> Result<()> {
    agent.kill();
    let cordon =
        json!({keys::CORDONED: "true", keys::PROTECTED: "true", keys::SCALE_DOWN_DISABLED: "true"});
    patch(
        lab,
        "node ours",
        json!({"metadata": {"annotations": cordon}}),
    )
    .run()
    .await?;
    lab.refit(&["resume", "worker"]).run().await?;
    refused(
        lab.refit(&["uninstall", "--restore"]),
        &["still installed", "needs a running agent"],
    )
    .await
}

async fn uninstall_removes_only_what_is_refit_s(lab: &Lab) -> Result<()> {
    let output = lab.refit(&["uninstall"]).output().await?;
    assert!(
        output.code == 0 && output.stderr.contains("no agent is running"),
        "{output:#?}"
    );
    for (name, cordoned) in [("ours", false), ("theirs", true)] {
        let mut node = get(lab, &format!("node {name}")).await?;
        assert_eq!(node["spec"]["unschedulable"] == true, cordoned);
        let annotations = node["metadata"]["annotations"].as_object_mut().unwrap();
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        assert_eq!(json!(annotations), json!({"note": "kept"}));
    }
    assert_eq!(names(lab, "mc,mcp").await?, ["50-mine", "master", "worker"]);
    assert_eq!(lab.pool("worker").await?.target(), None);
    assert_eq!(
        names(lab, "controllerconfig,co,lease -n refit-system").await?,
        [""; 0]
    );
    let labelled = "sa,clusterroles,clusterrolebindings,roles,rolebindings,\
        validatingadmissionpolicies,validatingadmissionpolicybindings -A -l app.kubernetes.io/name=refit";
    assert_eq!(names(lab, labelled).await?, [""; 0]);
    Ok(())
}

async fn the_next_install_has_the_same_target(lab: &Lab, target: &str) -> Result<()> {
    lab.refit(&["uninstall"]).run().await?;
    lab.install().await?;
    let _agent = lab.start_agent(&[]).await?;
    eventually("the same target", async || {
        ensure!(lab.pool("worker").await?.target() == Some(target));
        Ok(())
    })
    .await
}
