//! Installing, upgrading and removing Refit on real nodes, through the image and
//! the Debian package.

use std::{fs, io::Write, time::Duration};

use anyhow::{Context, Result, ensure};
use refit_proto::node::{Progress, State};
use refit_tests::{
    Lab, Node, NodeOptions, consistently, eventually, lab::binary, manifests, scenarios,
};
use serde_json::json;

use crate::{gather, get, names, refused};

const GUARD: &str = "/var/lib/refit/bin/refitd";
const NEXT_IMAGE: &str = "localhost/refit:next";

/// The only node runs the agent that drains it.
#[tokio::test]
async fn the_image_is_installed_used_and_upgraded() -> Result<()> {
    let lab = &Lab::cluster().await?;
    let node = &lab.node(&with_image(lab)?).await?;
    scenarios![
        must_gather_explains_a_missing_image(lab),
        installing_restarts_nothing(lab, node),
        the_agent_drains_and_reboots_its_own_node(lab, node),
        a_dead_kubelet_is_rolled_back(lab, node),
        an_upgrade_restarts_nothing(lab, node),
    ]
    .sequentially()
    .await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_node_joins_with_the_package() -> Result<()> {
    let lab = &Lab::cluster().await?;
    lab.node(&with_image(lab)?).await?;
    lab.refit(&["install"]).run().await?;
    lab.apply(&needs_reboot()).await?;
    wait(lab).await?;

    let node = &lab.node(&NodeOptions::default()).await?;
    scenarios![
        the_package_serves_a_node_without_the_image(lab, node),
        the_package_again_restarts_only_its_service(node),
        a_service_and_a_pod_never_both_act(lab, node),
    ]
    .until_failure()
    .await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn uninstalling_keeps_or_restores_the_nodes() -> Result<()> {
    let lab = &Lab::cluster().await?;
    let nodes = lab.nodes(2, &with_image(lab)?).await?;
    let nodes = [&nodes[0], &nodes[1]];
    nodes[0].write("/etc/motd", "original").await?;
    lab.refit(&["install"]).run().await?;
    lab.apply(&(motd("from the pod") + &needs_reboot())).await?;
    wait(lab).await?;
    scenarios![
        uninstall_leaves_the_nodes_for_the_next_install(lab, nodes),
        a_restore_brings_the_originals_back(lab, nodes),
    ]
    .until_failure()
    .await
}

fn with_image(lab: &Lab) -> Result<NodeOptions> {
    Ok(NodeOptions {
        images: vec![lab.refit_image()?],
        ..NodeOptions::default()
    })
}

fn needs_reboot() -> String {
    manifests::files("50-reboot", &[("/etc/needs-reboot", "a")])
}

/// IDs that change with any reboot, and any restart of the kubelet or the runtime.
async fn run_ids(node: &Node) -> Result<[String; 3]> {
    Ok([
        node.boot_id().await?,
        node.unit("kubelet", "InvocationID").await?,
        node.unit("containerd", "InvocationID").await?,
    ])
}

async fn wait(lab: &Lab) -> Result<()> {
    let wait = lab.refit(&["wait", "worker", "--timeout=5m"]);
    wait.run().await.map(drop)
}

/// A config that needs no drain and no restart.
fn motd(text: &str) -> String {
    manifests::files("50-motd", &[("/etc/motd", text)])
}

async fn must_gather_explains_a_missing_image(lab: &Lab) -> Result<()> {
    let install = ["install", "--image=localhost/refit:missing", "--timeout=0s"];
    let cause = ["Deployment refit-agent", "ImagePull", "refit:missing"];
    eventually("install to name the image", async || {
        refused(lab.refit(&install), &cause).await
    })
    .await?;
    assert_eq!(names(lab, "ds -A").await?, [""; 0]);

    lab.refit(&["must-gather", "--dest-dir=failed"])
        .run()
        .await?;
    let report = gather::read(&lab.dir().join("failed"))?;
    let summary = &report["summary.txt"];
    assert!(cause.iter().all(|word| summary.contains(word)), "{summary}");
    let events = &report["namespaces/refit-system/events.txt"];
    assert!(events.contains("Failed to pull image"), "{events}");
    Ok(())
}

async fn installing_restarts_nothing(lab: &Lab, node: &Node) -> Result<()> {
    let before = run_ids(node).await?;
    lab.refit(&["install", "--image", refit_packaging::IMAGE])
        .run()
        .await?;
    assert!(node.view().await?.state.is_some());
    wait(lab).await?;
    assert_eq!(run_ids(node).await?, before);
    let metrics = node
        .sh("busybox wget -qO- http://127.0.0.1:8797/metrics")
        .await?;
    assert!(metrics.contains(r#"mcd_state{state="Done""#), "{metrics}");
    // The agent is on the host's network too, and so does without the pod network.
    let metrics = node
        .sh("busybox wget -qO- http://127.0.0.1:8798/metrics")
        .await?;
    assert!(metrics.contains("mco_machine_count"), "{metrics}");
    Ok(())
}

async fn the_agent_drains_and_reboots_its_own_node(lab: &Lab, node: &Node) -> Result<()> {
    lab.apply(&manifests::deployment("app", 1, json!({})))
        .await?;
    lab.wait_available("app").await?;
    let (app, own) = (
        names(lab, "pods").await?,
        names(lab, "pods -n refit-system").await?,
    );
    let boot = node.boot_id().await?;

    lab.apply(&needs_reboot()).await?;
    wait(lab).await?;
    assert_ne!(node.boot_id().await?, boot);
    assert_eq!(node.read("/etc/needs-reboot").await?, "a");
    assert!(!node.is_cordoned().await?);
    lab.wait_available("app").await?;
    assert_ne!(names(lab, "pods").await?, app, "the workload was evicted");
    assert_eq!(names(lab, "pods -n refit-system").await?, own);
    lab.kubectl(&["delete", "deploy", "app"])
        .run()
        .await
        .map(drop)
}

async fn a_dead_kubelet_is_rolled_back(lab: &Lab, node: &Node) -> Result<()> {
    let good = node.view().await?.current;
    let contents = "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --no-such-flag\n";
    let unit = json!({"name": "kubelet.service", "dropins": [{"name": "99-bad.conf", "contents": contents}]});
    let bad =
        manifests::machine_config("60-bad", json!({"config": {"systemd": {"units": [unit]}}}));

    lab.apply(&bad).await?;
    let waiting = lab.refit(&["wait", "worker", "--timeout=5m"]);
    refused(waiting, &["pool worker has failed", "node-1", "kubelet"]).await?;
    let view = node.view().await?;
    assert_eq!((view.state, view.current), (Some(State::Degraded), good));
    assert!(!node.is_cordoned().await?);
    node.wait_ready().await?;

    lab.refit(&["must-gather", "--dest-dir=degraded"])
        .run()
        .await?;
    let report = gather::read(&lab.dir().join("degraded"))?;
    assert!(report["summary.txt"].contains("Node node-1: its update failed"));
    for log in ["/agent.log", "/daemon.log"] {
        let mut logs = report.iter().filter(|(name, _)| name.ends_with(log));
        assert!(
            logs.any(|(_, text)| !text.is_empty()),
            "{log} in {:?}",
            report["summary.txt"]
        );
    }

    lab.delete(&bad).await?;
    wait(lab).await
}

/// An image whose `refitd` differs, as that of another release would.
async fn import_next_image(lab: &Lab, node: &Node) -> Result<()> {
    let dir = lab.dir().join("next");
    let archive = dir.join("image.tar");
    if !archive.exists() {
        fs::create_dir(&dir)?;
        for name in refit_packaging::BINARIES {
            fs::copy(binary(name), dir.join(name))?;
        }
        let mut daemon = fs::File::options().append(true).open(dir.join("refitd"))?;
        daemon.write_all(b"next")?;
        refit_packaging::image(&[&dir], &archive)?;
    }
    node.import_image(&archive).await?;
    let tag = [
        "--namespace=k8s.io",
        "images",
        "tag",
        refit_packaging::IMAGE,
        NEXT_IMAGE,
    ];
    node.command("ctr").args(tag).run().await.map(drop)
}

async fn an_upgrade_restarts_nothing(lab: &Lab, node: &Node) -> Result<()> {
    let before = (run_ids(node).await?, node.view().await?.current);
    import_next_image(lab, node).await?;
    lab.refit(&["install", "--image", NEXT_IMAGE]).run().await?;
    let pods = get(lab, "pods -n refit-system").await?;
    for pod in pods["items"].as_array().context("no pods")? {
        let leaving = pod["metadata"]["deletionTimestamp"].is_string();
        assert!(
            leaving || pod["spec"]["containers"][0]["image"] == NEXT_IMAGE,
            "{pod}"
        );
    }
    node.eventually("the new guard", async || {
        let end = node.command("tail").args(["-c4", GUARD]).run().await?;
        ensure!(end == "next", "it is the old one");
        Ok(())
    })
    .await?;
    wait(lab).await?;
    assert_eq!((run_ids(node).await?, node.view().await?.current), before);
    Ok(())
}

async fn the_package_serves_a_node_without_the_image(lab: &Lab, node: &Node) -> Result<()> {
    let boot = node.boot_id().await?;
    node.write("/root/refitd.deb", fs::read(lab.refit_deb()?)?)
        .await?;
    node.sh("dpkg --install /root/refitd.deb").await?;
    wait(lab).await?;
    assert_ne!(node.boot_id().await?, boot);
    assert_eq!(node.read("/etc/needs-reboot").await?, "a");
    assert_eq!(node.unit("refitd", "ActiveState").await?, "active");
    Ok(())
}

/// To dpkg and the package's scripts, this is an upgrade.
async fn the_package_again_restarts_only_its_service(node: &Node) -> Result<()> {
    let before = run_ids(node).await?;
    let service = node.unit("refitd", "InvocationID").await?;
    node.sh("dpkg --install /root/refitd.deb").await?;
    node.eventually("the service's restart", async || {
        ensure!(node.unit("refitd", "InvocationID").await? != service);
        ensure!(node.unit("refitd", "ActiveState").await? == "active");
        Ok(())
    })
    .await?;
    assert_eq!(run_ids(node).await?, before);
    Ok(())
}

async fn a_service_and_a_pod_never_both_act(lab: &Lab, node: &Node) -> Result<()> {
    import_next_image(lab, node).await?;
    // The pod that could not pull the image would try again only after its back-off.
    let stuck = [
        "delete",
        "pod",
        "-n",
        "refit-system",
        "--field-selector=spec.nodeName=node-2",
    ];
    lab.kubectl(&stuck).run().await?;
    lab.refit(&["install"]).run().await?;

    // While the service is frozen, the pod does not act in its place.
    node.sh("systemctl kill --signal=STOP refitd").await?;
    lab.apply(&motd("from the service")).await?;
    node.wait_view("its assignment", |view| view.progress() == Progress::Busy)
        .await?;
    consistently(Duration::from_secs(3), "the pod stands by", async || {
        let view = node.view().await?;
        ensure!(
            view.state == Some(State::Done) && view.progress() == Progress::Busy,
            "{view:?}"
        );
        Ok(())
    })
    .await?;
    node.sh("systemctl kill --signal=CONT refitd").await?;
    wait(lab).await?;
    assert_eq!(node.read("/etc/motd").await?, "from the service");

    node.sh("dpkg --purge refitd").await?;
    lab.apply(&motd("from the pod")).await?;
    wait(lab).await?;
    assert_eq!(node.read("/etc/motd").await?, "from the pod");
    Ok(())
}

async fn uninstall(lab: &Lab, args: &[&str]) -> Result<()> {
    let output = lab.refit(&["uninstall"]).args(args).output().await?;
    ensure!(
        output.code == 0 && !output.stderr.contains("in the agent's place"),
        "{output:#?}"
    );
    eventually("the pods to go", async || {
        let pods = names(lab, "pods -n refit-system").await?;
        ensure!(pods.is_empty(), "{pods:?}");
        Ok(())
    })
    .await?;
    assert_eq!(names(lab, "mc").await?, ["50-motd", "50-reboot"]);
    assert_eq!(names(lab, "controllerconfig,co").await?, [""; 0]);
    Ok(())
}

async fn uninstall_leaves_the_nodes_for_the_next_install(
    lab: &Lab,
    nodes: [&Node; 2],
) -> Result<()> {
    let all_run_ids = async || anyhow::Ok([run_ids(nodes[0]).await?, run_ids(nodes[1]).await?]);
    let before = all_run_ids().await?;
    uninstall(lab, &[]).await?;
    for node in nodes {
        assert_eq!(node.read("/etc/motd").await?, "from the pod");
        assert_eq!(node.view().await?, Default::default());
    }

    // This time as GitOps would, with the Job that creates the ControllerConfig.
    lab.apply(
        &lab.refit(&["manifests", "--image", refit_packaging::IMAGE])
            .run()
            .await?,
    )
    .await?;
    let job = [
        "wait",
        "-n",
        "refit-system",
        "--for=condition=Complete",
        "--timeout=3m",
        "job",
        "--all",
    ];
    lab.kubectl(&job).run().await?;
    for node in nodes {
        node.wait_view("its pool", |view| view.pool.is_some())
            .await?;
    }
    wait(lab).await?;
    assert_eq!(all_run_ids().await?, before);
    Ok(())
}

async fn a_restore_brings_the_originals_back(lab: &Lab, nodes: [&Node; 2]) -> Result<()> {
    uninstall(lab, &["--restore"]).await?;
    assert_eq!(nodes[0].read("/etc/motd").await?, "original");
    for node in nodes {
        assert!(!node.exists("/etc/needs-reboot").await?);
        assert!(!node.is_cordoned().await?);
        node.command(GUARD).arg("uninstall").run().await?;
        assert_eq!(node.unit("refit-guard", "LoadState").await?, "not-found");
    }
    Ok(())
}
