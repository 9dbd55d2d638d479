//! A node that a config has made sick still gets the fix.

use anyhow::{Result, ensure};
use refit_proto::api::{Condition, pool_condition};
use refit_tests::{Cluster, Node, eventually, manifests};
use serde_json::json;

use crate::{mentions, set_trial, unit, wait_event};

/// A unit that passes its trial, and runs a command once `/run/now` exists.
fn on_signal(command: &str) -> String {
    let script = format!("until test -e /run/now; do sleep 1; done; {command}");
    let contents =
        format!("[Service]\nExecStart=sh -c \"{script}\"\n[Install]\nWantedBy=multi-user.target\n");
    unit(json!({"name": "later.service", "enabled": true, "contents": contents}))
}

pub async fn wait_condition(cluster: &Cluster, node: &Node, condition: &str) -> Result<()> {
    let (node, wait) = (
        format!("node/{}", node.name()),
        format!("--for=condition={condition}"),
    );
    cluster
        .kubectl(&["wait", &node, &wait, "--timeout=3m"])
        .run()
        .await
        .map(drop)
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_node_whose_runtime_and_daemon_pod_are_dead_gets_the_fix() -> Result<()> {
    let cluster = Cluster::with_image(2).await?;
    let node = &cluster.nodes[0];
    cluster
        .patch_pool("worker", json!({"maxUnavailable": 2}))
        .await?;
    let config = on_signal(
        "systemctl stop containerd; \
        pkill -KILL -f 'refitd ru[n]'; pkill -KILL refit-agent; true",
    );
    cluster.roll_out(&config).await?;
    cluster
        .patch_pool("worker", json!({"maxUnavailable": 1}))
        .await?;

    node.write("/run/now", "").await?;
    wait_condition(&cluster, node, "Ready=False").await?;
    cluster.roll_back(&config).await?;
    assert!(!node.exists("/etc/systemd/system/later.service").await?);
    mentions(&node.log(), &["standing in for it"])?;
    node.eventually("the pod to take over", async || {
        let commands = node.sh("pgrep -a -f 'refitd ru[n]'").await?;
        ensure!(
            commands.contains("--host-root") && !commands.contains("--standby"),
            "{commands}"
        );
        Ok(())
    })
    .await?;

    // After an uninstall the stand-in comes once, and sees that it is not needed.
    cluster.refit(&["uninstall"]).run().await?;
    node.eventually("the stand-in to end for good", async || {
        ensure!(!node.exists("/var/lib/refit/sync-in-pod").await?);
        ensure!(node.sh("pgrep -f 'refitd ru[n]' || true").await?.is_empty());
        Ok(())
    })
    .await?;
    assert_eq!(node.view().await?.state, None);
    Ok(())
}

#[tokio::test]
async fn a_node_under_disk_pressure_gets_the_fix() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    node.keep_pause_image().await?;
    set_trial(&cluster, json!({"workloads": false})).await?;
    let config = manifests::kubelet_config(
        "bad",
        json!({"evictionHard": {"nodefs.available": "99.9%"}}),
    );
    let target = cluster.apply_config(&config).await?;
    assert_eq!(node.wait_ended(&target).await?.current, Some(target));
    assert!(!node.log().contains("the probe pod runs"));
    wait_condition(&cluster, node, "DiskPressure").await?;

    set_trial(&cluster, json!({"workloads": true})).await?;
    cluster.roll_back(&config).await?;
    wait_condition(&cluster, node, "DiskPressure=False").await
}

#[tokio::test]
async fn a_node_whose_kubelet_is_dead_gets_the_fix() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let config = on_signal("systemctl stop kubelet");
    cluster.roll_out(&config).await?;
    let app = manifests::deployment("app", 1, json!({}));
    cluster.apply(&app).await?;
    cluster.wait_available("app").await?;

    node.write("/run/now", "").await?;
    wait_condition(&cluster, node, "Ready=Unknown").await?;
    cluster.roll_back(&config).await?;
    cluster.wait_available("app").await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_ready_node_that_can_end_no_pod_gets_the_fix() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let app = manifests::deployment("app", 1, json!({"terminationGracePeriodSeconds": 1}));
    let config = on_signal("mount -t tmpfs none /usr/lib/cni");
    cluster.roll_out(&config).await?;
    cluster.apply(&app).await?;
    cluster.wait_available("app").await?;

    node.write("/run/now", "").await?;
    node.eventually("the CNI plugins to go", async || {
        ensure!(!node.exists("/usr/lib/cni/bridge").await?);
        Ok(())
    })
    .await?;
    cluster.roll_back(&config).await?;
    wait_event(&cluster, &["DrainIncomplete", "pod default/app-"]).await?;
    cluster.wait_available("app").await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_unit_that_is_slow_to_stop_is_removed() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let contents = "[Service]\nExecStart=sleep infinity\nExecStop=sleep 45\n[Install]\nWantedBy=multi-user.target\n";
    let config = unit(json!({"name": "slow.service", "enabled": true, "contents": contents}));
    cluster.roll_out(&config).await?;
    set_trial(&cluster, json!({"rebootTimeout": "30s"})).await?;
    cluster.roll_back(&config).await?;
    assert_eq!(node.unit("slow.service", "LoadState").await?, "not-found");
    Ok(())
}

#[tokio::test]
async fn the_pool_names_a_node_that_has_lost_its_originals() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let motd = |text| manifests::files("50-motd", &[("/etc/motd", text)]);
    let drift = async || {
        let conditions = cluster
            .pool("worker")
            .await?
            .status
            .unwrap_or_default()
            .conditions;
        let drift = Condition::holding(&conditions, pool_condition::DRIFTED);
        anyhow::Ok(drift.map(|drift| drift.message.clone()).unwrap_or_default())
    };
    cluster.roll_out(&motd("first")).await?;
    node.sh("rm -r /var/lib/refit").await?;
    let named = async || {
        mentions(
            &drift().await?,
            &[node.name(), "originals of managed files are gone"],
        )
    };
    eventually("the condition", named).await?;

    cluster.roll_out(&motd("second")).await?;
    named().await?;
    node.sh("rm /var/lib/refit/originals-lost").await?;
    eventually("the condition to go", async || {
        ensure!(drift().await?.is_empty());
        Ok(())
    })
    .await
}
