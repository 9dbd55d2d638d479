//! Managed files that others change.

use anyhow::{Result, ensure};
use refit_proto::node::NodeView;
use refit_tests::{Cluster, Node, manifests};
use serde_json::{Value, json};

use crate::{mentions, wait_event};

const PATH: &str = "/etc/motd.d/managed";

fn config(text: &str) -> String {
    manifests::files("50-motd", &[(PATH, text)])
}

async fn wait_drift(node: &Node, drifted: bool) -> Result<NodeView> {
    node.wait_view("drift", |view| view.drift.is_some() == drifted)
        .await
}

#[tokio::test]
async fn drift_is_reported_and_blocks_no_update() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let boot = node.boot_id().await?;
    cluster.roll_out(&config("1")).await?;

    node.write(PATH, "edited").await?;
    assert_eq!(wait_drift(node, true).await?.drift.unwrap(), PATH);
    wait_event(&cluster, &["node-1", PATH]).await?;
    node.eventually("the pool's condition", async || {
        let conditions = cluster
            .pool("worker")
            .await?
            .status
            .unwrap_or_default()
            .conditions;
        mentions(&format!("{conditions:?}"), &["node-1", PATH])
    })
    .await?;
    assert_eq!(node.read(PATH).await?, "edited");

    cluster.roll_out(&config("2")).await?;
    wait_drift(node, false).await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

#[tokio::test]
async fn drift_is_repaired_until_another_writer_keeps_coming_back() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let boot = node.boot_id().await?;
    let restored = async || {
        node.eventually("a repair", async || {
            ensure!(node.read(PATH).await? == "2");
            Ok(())
        })
        .await
    };
    cluster.roll_out(&config("2")).await?;

    // What changed while the guard was stopped is noticed when it starts.
    node.sh(&format!(
        "systemctl stop refit-guard; chmod 600 {PATH}; systemctl start refit-guard"
    ))
    .await?;
    wait_drift(node, true).await?;

    cluster
        .patch_pool("worker", json!({"drift": {"mode": "Repair"}}))
        .await?;
    wait_drift(node, false).await?;
    assert_eq!(node.sh(&format!("stat -c %a {PATH}")).await?, "644");
    node.sh("mv /etc/motd.d /etc/moved").await?;
    restored().await?;
    node.write(PATH, "rival").await?;
    restored().await?;

    node.write(PATH, "rival").await?;
    mentions(
        &wait_drift(node, true).await?.drift.unwrap(),
        &[PATH, "repairs have stopped"],
    )?;
    assert_eq!(node.read(PATH).await?, "rival");
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

#[tokio::test]
async fn drift_is_shown_on_the_node_and_repaired_on_request() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let unit = |name: &str, lines: &str| {
        let text = format!("{lines}\n[Install]\nWantedBy=multi-user.target\n");
        json!({"name": name, "enabled": true, "text": text})
    };
    let units = [
        unit("stays.service", "[Service]\nExecStart=sleep infinity"),
        unit("once.service", "[Service]\nType=oneshot\nExecStart=true"),
        unit(
            "skipped.service",
            "[Unit]\nConditionPathExists=/missing\n[Service]\nExecStart=sleep infinity",
        ),
    ];
    let spec = json!({"units": units, "files": [{"path": PATH, "text": "managed\n"}]});
    let target = cluster
        .roll_out(&manifests::machine_config("50-drift", spec))
        .await?;
    let repair = cluster.refit(&["repair", "--node", node.name()]);
    mentions(&repair.clone().run().await?, &["Nothing has drifted"])?;

    node.sh("kill -9 $(systemctl show -P MainPID stays)")
        .await?;
    assert_eq!(
        wait_drift(node, true).await?.drift.unwrap(),
        "stays.service (not running)"
    );
    node.write(PATH, "edited\n").await?;
    mentions(
        &node.sh("refitd status").await?,
        &[&target, "Done", PATH, "stays.service"],
    )?;
    mentions(&node.sh("refitd diff").await?, &[PATH, "-managed\n+edited"])?;

    mentions(&repair.run().await?, &["matches its config"])?;
    assert_eq!(node.read(PATH).await?, "managed\n");
    assert_eq!(node.unit("stays", "ActiveState").await?, "active");
    wait_event(&cluster, &["node-1 repairs"]).await?;

    // It was once, and a restart or a boot is no drift.
    node.write(PATH, "edited again").await?;
    assert_eq!(wait_drift(node, true).await?.drift.unwrap(), PATH);
    node.reboot().await?;
    node.sh("systemctl restart stays").await?;
    let status: Value = serde_json::from_str(&node.sh("refitd status -o json").await?)?;
    assert_eq!(
        [&status["driftedPaths"], &status["stoppedUnits"]],
        [&json!([PATH]), &json!([])]
    );
    assert_eq!(node.view().await?.drift.unwrap(), PATH);
    Ok(())
}
