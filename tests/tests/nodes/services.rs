//! `spec.units` on a running node.

use anyhow::Result;
use refit_proto::node::State;
use refit_tests::{Cluster, Node, Witness, scenarios};
use serde_json::{Value, json};

use crate::{mentions, no_node_was_cordoned, plain, reason_against, set_trial};

fn service(name: &str, settings: &str) -> Value {
    let text = format!("[Service]\n{settings}\n[Install]\nWantedBy=multi-user.target\n");
    json!({"name": name, "enabled": true, "text": text})
}

/// A unit that the node had before Refit.
async fn install(node: &Node, name: &str, settings: &str) -> Result<()> {
    let text = service(name, settings)["text"].as_str().unwrap().to_owned();
    node.write(&format!("/usr/lib/systemd/system/{name}"), text)
        .await?;
    node.sh(&format!("systemctl enable --now {name}"))
        .await
        .map(drop)
}

#[tokio::test]
async fn services_come_and_go_with_no_drain_and_no_reboot() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let (boot, witness) = (node.boot_id().await?, Witness::start(cluster).await?);
    scenarios![
        a_service_is_added_reconfigured_and_removed(cluster, node),
        a_service_that_fails_is_undone(cluster, node),
        a_one_shot_s_new_script_is_tried(cluster, node),
        a_dropped_drop_in_leaves_its_unit_running(cluster, node),
        a_script_restarts_the_node_s_own_unit_that_runs_it(cluster, node),
        a_unit_that_fails_as_it_stops_is_not_left_failed(cluster, node),
        no_node_was_cordoned(&witness),
    ]
    .sequentially()
    .await?;
    assert_eq!(node.boot_id().await?, boot);
    Ok(())
}

async fn a_service_is_added_reconfigured_and_removed(cluster: &Cluster, node: &Node) -> Result<()> {
    let version = |script: &str, setting: &str| {
        let script = format!(
            "#!/bin/sh\necho {script} $(cat /etc/app.conf) >/run/app\nexec sleep infinity\n"
        );
        plain(json!({
            "files": [
                {"path": "/usr/local/bin/app", "mode": "0755", "text": script},
                {"path": "/etc/app.conf", "text": setting, "onChange": {"restart": ["app.service"]}},
            ],
            "units": [service("app.service", "ExecStart=/usr/local/bin/app")],
        }))
    };
    for (script, setting) in [("1", "a"), ("1", "b"), ("2", "b")] {
        cluster.roll_out(&version(script, setting)).await?;
        assert_eq!(
            node.sh("cat /run/app").await?,
            format!("{script} {setting}")
        );
        assert!(!node.view().await?.notes.unwrap_or_default().contains("app"));
    }
    let pid = node.unit("app", "MainPID").await?;
    cluster.roll_back(&version("2", "b")).await?;
    assert_eq!(node.unit("app", "LoadState").await?, "not-found");
    assert!(!node.exists(&format!("/proc/{pid}")).await?);
    Ok(())
}

async fn a_service_that_fails_is_undone(cluster: &Cluster, node: &Node) -> Result<()> {
    let config = plain(json!({"units": [service("bad.service", "ExecStart=sh -c 'exit 3'")]}));
    mentions(
        &reason_against(cluster, &config, State::Degraded).await?,
        &["bad.service", "status=3"],
    )?;
    assert_eq!(node.unit("bad", "LoadState").await?, "not-found");
    assert_eq!(node.unit("bad", "ActiveState").await?, "inactive");
    Ok(())
}

async fn a_one_shot_s_new_script_is_tried(cluster: &Cluster, node: &Node) -> Result<()> {
    let version = |script: &str| {
        plain(json!({
            "files": [{"path": "/usr/local/bin/setup", "text": script}],
            "units": [service("setup.service", "Type=oneshot\nExecStart=sh /usr/local/bin/setup")],
        }))
    };
    cluster.roll_out(&version("echo good >>/run/setup")).await?;
    mentions(
        &reason_against(cluster, &version("exit 1"), State::Degraded).await?,
        &["setup.service"],
    )?;
    assert_eq!(node.sh("cat /run/setup").await?, "good\ngood");
    Ok(())
}

async fn a_dropped_drop_in_leaves_its_unit_running(cluster: &Cluster, node: &Node) -> Result<()> {
    install(node, "own.service", "ExecStart=sleep infinity").await?;
    let path = "/etc/systemd/system/own.service.d/a.conf";
    let config = plain(json!({"files": [{"path": path, "text": "[Service]\nEnvironment=A=1\n"}]}));
    let has_it = async || {
        let variables = node
            .sh("tr '\\0' ' ' </proc/$(systemctl show -P MainPID own)/environ")
            .await?;
        anyhow::Ok(variables.contains(" A=1"))
    };
    cluster.roll_out(&config).await?;
    assert!(has_it().await?);
    cluster.roll_back(&config).await?;
    assert!(!has_it().await?);
    assert_eq!(
        node.sh("systemctl is-enabled own; systemctl is-active own")
            .await?,
        "enabled\nactive"
    );
    Ok(())
}

async fn a_script_restarts_the_node_s_own_unit_that_runs_it(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let path = "/usr/local/bin/job";
    let script = |word| format!("echo {word} >/run/job\nexec sleep infinity\n");
    node.write(path, script("own")).await?;
    install(node, "job.service", &format!("ExecStart=sh {path}")).await?;
    let config = plain(json!({"files": [{"path": path, "text": script("new")}]}));
    cluster.roll_out(&config).await?;
    assert_eq!(node.sh("cat /run/job").await?, "new");
    cluster.roll_back(&config).await?;
    assert_eq!(node.sh("cat /run/job").await?, "own");
    Ok(())
}

async fn a_unit_that_fails_as_it_stops_is_not_left_failed(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    install(
        node,
        "rude.service",
        "ExecStart=sleep infinity\nExecStop=false",
    )
    .await?;
    // Its package enables this one, so no link of Refit's says whether it is to run.
    let timer = "systemd-tmpfiles-clean.timer";
    let units = ["rude.service", timer].map(|name| json!({"name": name, "enabled": false}));
    let config = plain(json!({"units": units}));
    cluster.roll_out(&config).await?;
    for unit in ["rude", timer] {
        assert_eq!(node.unit(unit, "ActiveState").await?, "inactive");
    }
    cluster.roll_back(&config).await?;
    for unit in ["rude", timer] {
        assert_eq!(node.unit(unit, "ActiveState").await?, "active");
    }
    Ok(())
}

#[tokio::test]
async fn services_that_the_node_depends_on_get_a_boot() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    scenarios![
        a_unit_that_the_runtime_requires_is_drained_for(cluster, node),
        firewall_rules_that_outlast_their_unit_go_in_a_reboot(cluster, node),
        an_undo_reboots_only_after_a_drain_while_it_can_ask_for_one(cluster, node),
    ]
    .sequentially()
    .await
}

async fn a_unit_that_the_runtime_requires_is_drained_for(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    install(node, "storage.service", "ExecStart=sleep infinity").await?;
    let requires = "[Unit]\nRequires=storage.service\n";
    node.write(
        "/etc/systemd/system/containerd.service.d/storage.conf",
        requires,
    )
    .await?;
    node.sh("systemctl daemon-reload").await?;
    let (boot, witness) = (node.boot_id().await?, Witness::start(cluster).await?);
    let config = json!({"units": [{"name": "storage.service", "enabled": false}]});
    cluster
        .roll_out(&refit_tests::manifests::machine_config(
            "40-storage",
            config,
        ))
        .await?;
    assert_eq!(witness.take().cordoned.len(), 1);
    assert_ne!(node.boot_id().await?, boot);
    mentions(
        &node.view().await?.notes.unwrap_or_default(),
        &["containerd.service depends on storage.service"],
    )
}

async fn firewall_rules_that_outlast_their_unit_go_in_a_reboot(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    undone_by_a_reboot(cluster, node, "! -o lo", "API server").await
}

async fn an_undo_reboots_only_after_a_drain_while_it_can_ask_for_one(
    cluster: &Cluster,
    node: &Node,
) -> Result<()> {
    let witness = Witness::start(cluster).await?;
    undone_by_a_reboot(cluster, node, "-p tcp --dport 10248", "kubelet").await?;
    assert_eq!(witness.take().cordoned.len(), 1);
    Ok(())
}

/// A unit rejects these packets, which fails this check.
async fn undone_by_a_reboot(
    cluster: &Cluster,
    node: &Node,
    packets: &str,
    check: &str,
) -> Result<()> {
    set_trial(cluster, json!({"timeout": "15s"})).await?;
    let settings = format!(
        "Type=oneshot\nRemainAfterExit=yes\nExecStart=iptables -I OUTPUT {packets} -j REJECT"
    );
    let config = plain(json!({"units": [service("firewall.service", &settings)]}));
    let boot = node.boot_id().await?;
    mentions(
        &reason_against(cluster, &config, State::Degraded).await?,
        &[check],
    )?;
    assert_ne!(node.boot_id().await?, boot);
    assert!(!node.is_cordoned().await?);
    Ok(())
}
