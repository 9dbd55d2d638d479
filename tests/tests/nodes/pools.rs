//! The agent's part in keeping real nodes safe: the canary, the cure, and the labels around a drain.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use refit_proto::{
    api::names,
    node::{Phase, State, keys},
};
use refit_tests::{Cluster, Node, Witness, consistently, eventually, lab::is_ready, manifests};
use serde_json::json;

use crate::{mentions, set_trial, unit};

async fn waits(cluster: &Cluster, pool: &str, words: &[&str]) -> Result<()> {
    eventually(&format!("{pool} to wait"), async || {
        let status = cluster.pool(pool).await?.status.unwrap_or_default();
        mentions(&json!(status.rollout.waiting_for).to_string(), words)
    })
    .await
}

#[tokio::test]
async fn a_bad_config_for_three_pools_reaches_one_worker() -> Result<()> {
    let cluster = &Cluster::start(3).await?;
    let configs = json!({"matchLabels": {names::ROLE_LABEL: names::WORKER}});
    let gpu = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfigPool",
        "metadata": {"name": "gpu"},
        "spec": {"machineConfigSelector": configs, "nodeSelector": {"matchLabels": {"gpu": ""}}},
    });
    cluster.apply(&gpu.to_string()).await?;
    cluster
        .patch_pool("master", json!({"machineConfigSelector": configs}))
        .await?;
    let roles = [
        ("master", "node-role.kubernetes.io/control-plane="),
        ("gpu", "gpu="),
    ];
    for (node, (pool, label)) in cluster.nodes.iter().zip(roles) {
        cluster
            .kubectl(&["label", "node", node.name(), label])
            .run()
            .await?;
        node.wait_view("its pool", |view| {
            view.pool.as_ref().is_some_and(|p| p.name == pool)
        })
        .await?;
        cluster.wait_updated(pool).await?;
    }
    set_trial(cluster, json!({"timeout": "20s", "rebootTimeout": "20s"})).await?;

    let witness = Witness::start(cluster).await?;
    let contents = "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --no-such-flag\n";
    let drop_in = json!({"name": "99-bad.conf", "contents": contents});
    let bad = unit(json!({"name": "kubelet.service", "dropins": [drop_in]}));
    cluster.apply_config(&bad).await?;
    // On a slow machine either pool of workers may go first. The control plane never does.
    let (canary, first) = eventually("a worker to roll back", async || {
        for (node, pool) in cluster.nodes[1..].iter().zip(["gpu", "worker"]) {
            if node.view().await?.state == Some(State::Degraded) {
                return Ok((node.name(), pool));
            }
        }
        anyhow::bail!("none has")
    })
    .await?;
    let failed = format!("failed in pool {first}");
    for pool in ["master", "gpu", "worker"] {
        if pool != first {
            waits(cluster, pool, &["FailedElsewhere", &failed, canary]).await?;
        }
    }
    cluster.roll_back(&bad).await?;
    for pool in ["master", "gpu"] {
        cluster.wait_updated(pool).await?;
    }
    let seen = witness.take();
    assert_eq!(Vec::from_iter(&seen.cordoned), [canary], "{seen:#?}");
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_node_whose_runtime_a_unit_stopped_gets_the_fix() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let script = "until [ -e /run/strike ]; do sleep 0.2; done; systemctl stop containerd";
    let contents = format!(
        "[Service]\nExecStart=/bin/sh -c '{script}'\n[Install]\nWantedBy=multi-user.target\n"
    );
    let bad = unit(json!({"name": "late.service", "enabled": true, "contents": contents}));
    cluster.roll_out(&bad).await?;
    cluster
        .apply(&manifests::deployment("app", 1, json!({})))
        .await?;
    cluster.wait_available("app").await?;

    node.write("/run/strike", "").await?;
    node.eventually("not Ready", async || {
        ensure!(!is_ready(&node.object().await?), "it is Ready");
        Ok(())
    })
    .await?;
    cluster.roll_back(&bad).await?;
    assert!(!node.exists("/etc/systemd/system/late.service").await?);
    assert!(!node.is_cordoned().await?);
    cluster.wait_available("app").await
}

async fn labels(node: &Node) -> Result<[Option<String>; 2]> {
    let object = node.object().await?;
    let keys = [
        keys::EXCLUDE_FROM_LOAD_BALANCERS_LABEL,
        keys::EXCLUDE_FROM_REMEDIATION_LABEL,
    ];
    Ok(keys.map(|key| object.labels().get(key).cloned()))
}

#[tokio::test]
async fn a_node_leaves_load_balancers_first_and_is_not_fenced_on_trial() -> Result<()> {
    let cluster = &Cluster::start(1).await?;
    let node = &cluster.nodes[0];
    let set = ["true", "true"].map(|value| Some(value.to_owned()));
    let set_delay = async |delay: &str| {
        let spec = json!({"rollout": {"drain": {"loadBalancerDelay": delay}}});
        cluster.patch_pool("worker", spec).await
    };
    cluster
        .apply(&manifests::deployment("app", 1, json!({})))
        .await?;
    cluster.wait_available("app").await?;
    set_delay("1h").await?;
    let gate = "test -e /var/lib/gate/open || ! test -e /etc/needs-reboot";
    set_trial(
        cluster,
        json!({"checks": [{"command": ["/bin/sh", "-c", gate]}]}),
    )
    .await?;
    let boot = node.boot_id().await?;

    cluster
        .apply_config(&manifests::files(
            "50-reboot",
            &[("/etc/needs-reboot", "a")],
        ))
        .await?;
    waits(cluster, "worker", &["Drain", "load balancers"]).await?;
    assert_eq!(labels(node).await?, set);
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    consistently(Duration::from_secs(2), "the pod to stay", async || {
        let pods = pods.list(&Default::default()).await?.items;
        ensure!(
            pods.len() == 1 && pods[0].metadata.deletion_timestamp.is_none(),
            "{pods:#?}"
        );
        Ok(())
    })
    .await?;

    set_delay("1s").await?;
    node.wait_rebooted(&boot).await?;
    node.wait_view("its trial", |view| view.phase == Some(Phase::Verifying))
        .await?;
    assert_eq!(labels(node).await?, set);
    node.write("/var/lib/gate/open", "").await?;
    cluster.wait_updated("worker").await?;
    assert_eq!(labels(node).await?, [None, None]);
    Ok(())
}

#[tokio::test]
async fn a_bad_config_goes_to_one_node_at_a_time_and_two_deleted_nodes_halt_it() -> Result<()> {
    let cluster = &Cluster::start(3).await?;
    let old = cluster.wait_updated("worker").await?;
    let all = json!({"maxUnavailable": "100%"});
    cluster.patch_pool("worker", all).await?;
    let check = json!({"command": ["/bin/sh", "-c", "! test -e /etc/bad"]});
    set_trial(cluster, json!({"checks": [check]})).await?;
    let file = json!({"path": "/etc/bad", "text": "a", "onChange": {}});
    let config = crate::plain(json!({"files": [file]}));
    cluster.apply_config(&config).await?;

    for (at, node) in cluster.nodes[..2].iter().enumerate() {
        node.wait_view("its trial", |view| view.phase == Some(Phase::Verifying))
            .await?;
        for later in &cluster.nodes[at + 1..] {
            assert_eq!(later.view().await?.desired(), Some(&*old));
        }
        let delete = cluster.kubectl(&["delete", "node", node.name()]);
        delete.run().await?;
    }
    waits(cluster, "worker", &["Halted", "Cluster API"]).await?;
    assert!(!cluster.nodes[2].exists("/etc/bad").await?);
    Ok(())
}
