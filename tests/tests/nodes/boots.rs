//! A change that needed no action is on trial again at the next boot.

use anyhow::Result;
use refit_proto::node::State;
use refit_tests::{Cluster, Node, manifests, scenarios};
use serde_json::json;

use crate::{mentions, wait_status};

/// The kubelet does not start while this exists.
const HARMFUL: &str = "/etc/harmful";

fn with_no_action(name: &str, path: &str) -> String {
    manifests::machine_config(
        name,
        json!({"files": [{"path": path, "text": "a", "onChange": {}}]}),
    )
}

#[tokio::test]
async fn a_node_keeps_the_last_config_that_booted() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let drop_in = format!("[Service]\nRestartSec=1\nExecStartPre=test ! -e {HARMFUL}\n");
    node.write("/etc/systemd/system/kubelet.service.d/own.conf", drop_in)
        .await?;
    scenarios![
        a_broken_kubelet_is_found_at_the_next_boot(cluster, node),
        a_boot_that_fails_for_another_cause_leaves_the_config(cluster, node),
    ]
    .sequentially()
    .await
}

async fn a_broken_kubelet_is_found_at_the_next_boot(cluster: &Cluster, node: &Node) -> Result<()> {
    let (before, config) = (
        node.view().await?.current,
        with_no_action("50-harmful", HARMFUL),
    );
    cluster.roll_out(&config).await?;
    node.sh("systemctl reboot").await?;
    let view = node
        .wait_view("the return", |view| view.state == Some(State::Degraded))
        .await?;
    assert_eq!(view.current, before);
    mentions(
        &view.reason.unwrap_or_default(),
        &["the last config that booted", "kubelet"],
    )?;
    assert!(!node.exists(HARMFUL).await?);
    node.wait_ready().await?;
    wait_status(cluster, &["halted"]).await?;
    cluster.roll_back(&config).await.map(drop)
}

async fn a_boot_that_fails_for_another_cause_leaves_the_config(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let target = cluster
        .roll_out(&with_no_action("50-innocent", "/etc/innocent"))
        .await?;
    node.write(HARMFUL, "").await?;
    node.sh("systemctl reboot").await?;
    let view = node
        .wait_view("its note", |view| {
            view.notes
                .as_ref()
                .is_some_and(|it| it.contains("did not help"))
        })
        .await?;
    assert_eq!(
        (view.current, view.state),
        (Some(target), Some(State::Done))
    );
    assert!(node.exists("/etc/innocent").await?);
    let boot = node.boot_id().await?;
    node.sh(&format!("rm {HARMFUL}")).await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}
