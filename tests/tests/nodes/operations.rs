//! Changes that meet in one update, and must not interfere.

use anyhow::Result;
use refit_proto::node::State;
use refit_tests::{Cluster, Node, Witness, manifests, scenarios};
use serde_json::json;

use crate::{failure, mentions, no_node_was_cordoned, set_disruption_policy, set_trial, unit};

const CHECKPOINT: &str = "/var/lib/kubelet/cpu_manager_state";

fn restart(unit: &str) -> serde_json::Value {
    json!([{"type": "Restart", "restart": {"serviceName": unit}}])
}

#[tokio::test]
async fn a_reboot_drops_no_service_from_the_trial() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    scenarios![
        a_bad_sshd_config(cluster, node),
        a_bad_file_of_a_service_that_a_policy_names(cluster, node)
    ]
    .sequentially()
    .await
}

/// The bad file is rolled back alone, and again when an unrelated one makes the update reboot.
async fn is_undone_with_a_reboot_too(
    cluster: &Cluster,
    node: &Node,
    file: (&str, &str),
    (unit, cause): (&str, &str),
) -> Result<()> {
    let bad = manifests::files("50-bad", &[file]);
    let unrelated = manifests::files("60-unrelated", &[("/etc/unrelated", "text")]);
    let boot = node.boot_id().await?;
    let undone = async |config, reboots| {
        let target = cluster.apply_config(config).await?;
        mentions(
            &failure(cluster, &target, State::Degraded).await?.1,
            &[unit, cause],
        )?;
        assert_eq!(node.boot_id().await? != boot, reboots);
        assert!(!node.exists(file.0).await?);
        assert_eq!(node.unit(unit, "ActiveState").await?, "active");
        node.wait_ready().await?;
        assert!(!node.is_cordoned().await?);
        anyhow::Ok(())
    };
    undone(&bad, false).await?;
    let result = undone(&unrelated, true).await;
    cluster
        .patch_pool("worker", json!({"paused": true}))
        .await?;
    cluster.delete_config(&bad).await?;
    cluster.delete_config(&unrelated).await?;
    cluster
        .patch_pool("worker", json!({"paused": false}))
        .await?;
    cluster.wait_updated("worker").await?;
    result
}

async fn a_bad_sshd_config(cluster: &Cluster, node: &Node) -> Result<()> {
    node.sh("ssh-keygen -A; systemctl enable --now ssh").await?;
    let file = (
        "/etc/ssh/sshd_config.d/50-a.conf",
        "ListenAddress 198.51.100.1\n",
    );
    is_undone_with_a_reboot_too(cluster, node, file, ("sshd.service", "status=255")).await
}

async fn a_bad_file_of_a_service_that_a_policy_names(cluster: &Cluster, node: &Node) -> Result<()> {
    let service = "[Service]\nExecStartPre=test ! -e /etc/app.conf\nExecStart=sleep infinity\n\
        [Install]\nWantedBy=multi-user.target\n";
    node.write("/etc/systemd/system/app.service", service)
        .await?;
    node.sh("systemctl enable --now app").await?;
    let rule = json!({"path": "/etc/app.conf", "actions": restart("app.service")});
    set_disruption_policy(cluster, json!({"files": [rule]})).await?;
    is_undone_with_a_reboot_too(
        cluster,
        node,
        ("/etc/app.conf", "bad"),
        ("app.service", "status=1"),
    )
    .await
}

#[tokio::test]
async fn the_kubelet_runs_after_a_change_of_the_proxy_and_the_cpu_manager() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let boot = node.boot_id().await?;
    let change_both = async |port: u16, settings| {
        cluster
            .patch_pool("worker", json!({"paused": true}))
            .await?;
        let proxy = json!({"httpsProxy": format!("http://127.0.0.1:{port}"), "noProxy": "*"});
        let patch = json!({"spec": {"proxy": proxy}}).to_string();
        let object = "controllerconfig/machine-config-controller";
        let patch = cluster.kubectl(&["patch", object, "--type=merge", "-p", &patch]);
        cluster
            .retarget("worker", async { patch.run().await.map(drop) })
            .await?;
        let config = manifests::kubelet_config("cpus", settings);
        let target = cluster.apply_config(&config).await?;
        cluster
            .patch_pool("worker", json!({"paused": false}))
            .await?;
        anyhow::Ok(target)
    };
    let runs_on_the_first = async || {
        assert_eq!(node.unit("kubelet", "ActiveState").await?, "active");
        mentions(
            &node.unit("kubelet", "Environment").await?,
            &["127.0.0.1:1001"],
        )?;
        mentions(&node.read(CHECKPOINT).await?, &["static"])
    };

    change_both(
        1001,
        json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}),
    )
    .await?;
    cluster.wait_updated("worker").await?;
    runs_on_the_first().await?;

    let bad =
        json!({"cpuManagerPolicy": "none", "tlsCertFile": "/none", "tlsPrivateKeyFile": "/none"});
    failure(cluster, &change_both(1002, bad).await?, State::Degraded).await?;
    runs_on_the_first().await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_reboot_leaves_no_stale_checkpoint_whatever_changed_the_reservation() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    // With this option the checkpoint leaves out the reserved CPUs, and must agree with them.
    let settings = json!({
        "cpuManagerPolicy": "static",
        "cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"},
        "reservedSystemCPUs": "0",
    });
    cluster
        .roll_out(&manifests::kubelet_config("cpus", settings))
        .await?;
    let (first, boot) = (node.read(CHECKPOINT).await?, node.boot_id().await?);

    let drop_in = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "reservedSystemCPUs": "1",
    });
    let file = (
        "/etc/kubernetes/kubelet.conf.d/60-own.conf",
        &*drop_in.to_string(),
    );
    let config = manifests::files("50-reserved", &[file]);
    cluster.roll_out(&config).await?;
    assert_ne!(node.boot_id().await?, boot);
    assert_ne!(node.read(CHECKPOINT).await?, first);
    cluster.roll_back(&config).await?;
    assert_eq!(node.read(CHECKPOINT).await?, first);
    assert_eq!(node.unit("kubelet", "NRestarts").await?, "0");
    Ok(())
}

#[tokio::test]
async fn a_stop_spreads_to_no_unit_for_good() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    scenarios![
        units_that_follow_the_kubelet_outlast_its_stop(cluster, node),
        the_kubelet_outlasts_the_undo_of_a_unit_that_it_requires(cluster, node),
    ]
    .sequentially()
    .await
}

async fn units_that_follow_the_kubelet_outlast_its_stop(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let relations = ["PartOf", "Requires", "BindsTo"];
    for relation in relations {
        let text =
            format!("[Unit]\n{relation}=kubelet.service\n[Service]\nExecStart=sleep infinity\n");
        node.write(&format!("/etc/systemd/system/{relation}.service"), text)
            .await?;
        node.sh(&format!("systemctl start {relation}")).await?;
    }
    let settings = json!({"systemReserved": {"cpu": "100m"}});
    cluster
        .roll_out(&manifests::kubelet_config("reserved", settings))
        .await?;
    for relation in relations {
        assert_eq!(
            node.unit(relation, "ActiveState").await?,
            "active",
            "{relation}"
        );
    }
    Ok(())
}

async fn the_kubelet_outlasts_the_undo_of_a_unit_that_it_requires(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let rule = json!({"name": "needed.service", "actions": restart("needed.service")});
    set_disruption_policy(cluster, json!({"units": [rule]})).await?;
    let check = json!({"command": ["test", "!", "-e", "/etc/systemd/system/needed.service"]});
    set_trial(cluster, json!({"timeout": "15s", "checks": [check]})).await?;
    let contents = "[Service]\nExecStart=sleep infinity\nExecStop=touch /run/stopped\n\
        [Install]\nRequiredBy=kubelet.service\n";
    let config = unit(json!({"name": "needed.service", "enabled": true, "contents": contents}));
    failure(
        cluster,
        &cluster.apply_config(&config).await?,
        State::Degraded,
    )
    .await?;
    assert!(node.exists("/run/stopped").await?);
    assert_eq!(node.unit("kubelet", "ActiveState").await?, "active");
    Ok(())
}

#[tokio::test]
async fn small_changes_do_what_they_say() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let (node, witness) = (&cluster.nodes[0], Witness::start(cluster).await?);
    scenarios![
        keys_stay_when_their_account_gets_other_ids(cluster, node),
        a_timer_that_a_policy_restarts_is_removed(cluster, node),
        no_node_was_cordoned(&witness),
    ]
    .sequentially()
    .await
}

async fn keys_stay_when_their_account_gets_other_ids(cluster: &Cluster, node: &Node) -> Result<()> {
    node.sh("useradd -m ada; ssh-keygen -q -t ed25519 -N '' -f /run/key")
        .await?;
    let key = node.sh("cat /run/key.pub").await?;
    let users = json!([{"name": "ada", "sshAuthorizedKeys": [key]}]);
    let config =
        manifests::machine_config("50-ada", json!({"config": {"passwd": {"users": users}}}));
    cluster.roll_out(&config).await?;
    node.sh("groupmod -g 2001 ada; usermod -u 2000 ada").await?;
    cluster
        .roll_out(&manifests::files("50-motd", &[("/etc/motd", "text")]))
        .await?;
    mentions(&node.read("/home/ada/.ssh/authorized_keys").await?, &[&key])
}

async fn a_timer_that_a_policy_restarts_is_removed(cluster: &Cluster, node: &Node) -> Result<()> {
    node.write(
        "/etc/systemd/system/job.service",
        "[Service]\nExecStart=true\n",
    )
    .await?;
    let rule = json!({"name": "job.timer", "actions": restart("job.timer")});
    set_disruption_policy(cluster, json!({"units": [rule]})).await?;
    let contents = "[Timer]\nOnCalendar=daily\n[Install]\nWantedBy=timers.target\n";
    let config = unit(json!({"name": "job.timer", "enabled": true, "contents": contents}));
    cluster.roll_out(&config).await?;
    assert_eq!(node.unit("job.timer", "ActiveState").await?, "active");
    cluster.roll_back(&config).await?;
    assert_eq!(node.unit("job.timer", "ActiveState").await?, "inactive");
    assert_eq!(node.unit("job.timer", "LoadState").await?, "not-found");
    Ok(())
}
