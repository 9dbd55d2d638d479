//! How much a node is disturbed, and when.

use anyhow::{Result, ensure};
use refit_proto::node::{Phase, State};
use refit_tests::{Cluster, Node, Witness, consistently, manifests, scenarios};
use serde_json::json;

use crate::{failure, mentions, no_node_was_cordoned, set_disruption_policy, wait_event};

#[tokio::test]
async fn a_change_disrupts_no_more_than_it_must() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let (boot, witness) = (node.boot_id().await?, Witness::start(cluster).await?);
    scenarios![
        a_file_that_the_node_already_has(cluster, node),
        a_file_whose_policy_restarts_a_service(cluster, node),
        sysctls_that_do_not_take_effect(cluster, node),
        no_node_was_cordoned(&witness),
    ]
    .sequentially()
    .await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

/// As when Ansible put it there.
async fn a_file_that_the_node_already_has(cluster: &Cluster, node: &Node) -> Result<()> {
    node.write("/etc/from-ansible", "same").await?;
    cluster
        .roll_out(&manifests::files(
            "50-same",
            &[("/etc/from-ansible", "same")],
        ))
        .await?;
    Ok(())
}

async fn a_file_whose_policy_restarts_a_service(cluster: &Cluster, node: &Node) -> Result<()> {
    let service =
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/cp /etc/app.conf /run/app\n";
    node.write("/etc/systemd/system/app.service", service)
        .await?;
    let restart = json!([{"type": "Restart", "restart": {"serviceName": "app.service"}}]);
    set_disruption_policy(
        cluster,
        json!({"files": [{"path": "/etc/app.conf", "actions": restart}]}),
    )
    .await?;
    cluster
        .roll_out(&manifests::files("50-app", &[("/etc/app.conf", "read")]))
        .await?;
    assert_eq!(node.read("/run/app").await?, "read");
    Ok(())
}

async fn sysctls_that_do_not_take_effect(cluster: &Cluster, node: &Node) -> Result<()> {
    // A container node can set no sysctl, so this one has the value that it asks for.
    let present = node
        .sh("cat /proc/sys/net/ipv4/tcp_rmem")
        .await?
        .replace('\t', " ");
    let sysctls = format!(
        "net.ipv4.tcp_rmem = {present}\nnet.ipv4.tcp_keepalve_time = 1\nnet.ipv4.tcp_keepalive_time = 601\n"
    );
    let sysctls = [("/etc/sysctl.d/50-tcp.conf", &*sysctls)];
    cluster
        .roll_out(&manifests::files("50-tcp", &sysctls))
        .await?;
    let unmet = "took effect: net/ipv4/tcp_keepalive_time has another value, \
        the kernel has no net/ipv4/tcp_keepalve_time;";
    wait_event(cluster, &[unmet]).await
}

/// The kubelet does not start on the state file of another policy, in an update or in its undo.
#[tokio::test]
async fn a_new_cpu_manager_policy_needs_a_drain_but_no_reboot() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let (boot, witness) = (node.boot_id().await?, Witness::start(&cluster).await?);
    let policy = async |name| {
        mentions(
            &node.read("/var/lib/kubelet/cpu_manager_state").await?,
            &[name],
        )
    };
    let mut settings = json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"});
    let good = manifests::kubelet_config("cpus", settings.clone());
    settings["tlsCertFile"] = "/missing".into();
    settings["tlsPrivateKeyFile"] = "/missing".into();
    cluster.roll_out(&good).await?;
    policy("static").await?;
    assert_eq!(witness.take().cordoned.len(), 1);
    settings["cpuManagerPolicy"] = "none".into();
    let target = cluster
        .apply_config(&manifests::kubelet_config("cpus", settings))
        .await?;
    failure(&cluster, &target, State::Degraded).await?;
    policy("static").await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

#[tokio::test]
async fn a_node_that_asks_for_a_reboot_gets_one_when_no_lock_forbids_it() -> Result<()> {
    let cluster = Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let boot = node.boot_id().await?;
    // This file outlives the reboot, and must not cause another.
    let file = "/var/lib/reboot-required";
    cluster
        .patch_pool(
            "worker",
            json!({"rollout": {"rebootWhen": {"fileExists": file}}}),
        )
        .await?;
    node.sh(
        "systemd-run --unit upgrade systemd-inhibit --what shutdown --who upgrade sleep infinity",
    )
    .await?;
    node.eventually("the lock", async || {
        mentions(&node.sh("systemd-inhibit --list").await?, &["upgrade"])
    })
    .await?;

    node.write(file, "").await?;
    node.eventually("the wait for the lock", async || {
        mentions(&node.log(), &["the reboot waits for upgrade"])
    })
    .await?;
    assert_eq!(node.view().await?.phase, Some(Phase::Rebooting));
    assert!(node.is_cordoned().await?);
    assert_eq!(node.boot_id().await?, boot);
    node.sh("systemctl stop upgrade").await?;
    node.wait_rebooted(&boot).await?;
    cluster.wait_updated("worker").await?;
    assert!(
        node.log().contains("System is rebooting"),
        "logind was not asked"
    );

    node.write(file, "again").await?;
    consistently(
        std::time::Duration::from_secs(2),
        "no second request",
        async || {
            let view = node.view().await?;
            ensure!(
                view.reboot_required.is_none() && view.state == Some(State::Done),
                "{view:#?}"
            );
            Ok(())
        },
    )
    .await
}
