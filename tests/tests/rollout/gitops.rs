//! What `kubectl wait` and Argo CD's own code make of pools and their sources.

use anyhow::{Context, Result, ensure};
use refit_tests::{
    lab::{Options, checkout, tools},
    manifests, scenarios,
};
use serde_json::{Value, json};

use crate::simulated::{SimCluster, eventually, mentions, rolled_back};

#[tokio::test]
async fn health_follows_a_rollout() -> Result<()> {
    tokio::task::spawn_blocking(argocd).await??;
    let cluster = &SimCluster::without_agent(Options::default()).await?;
    cluster
        .apply(&manifests::files("50-early", &[("/etc/motd", "a")]))
        .await?;
    for object in ["mc/50-early", "mcp/worker"] {
        assert_eq!(
            get(cluster, object).await?["status"]["observedGeneration"],
            -1
        );
        has_health(cluster, object, "Progressing", "not yet seen").await?;
    }
    let _agent = cluster.start_agent(&[]).await?;
    scenarios![
        a_source_is_healthy_only_once_its_nodes_have_it(cluster),
        a_rollback_and_an_undo_stall_only_the_source_that_changed(cluster),
        a_source_that_cannot_reach_a_node_is_stalled(cluster),
    ]
    .concurrently()
    .await
}

fn argocd() -> Result<std::path::PathBuf> {
    tools::conda("argocd-cli=3", "argocd")
}

async fn get(cluster: &SimCluster, object: &str) -> Result<Value> {
    let printed = cluster.kubectl(&["get", "-o=json", object]).run().await?;
    Ok(serde_json::from_str(&printed)?)
}

/// Waits for the condition that kstatus takes to mean `health`, and then asks Argo CD.
async fn has_health(cluster: &SimCluster, object: &str, health: &str, message: &str) -> Result<()> {
    let wanted = match health {
        "Healthy" => "Ready",
        "Degraded" => "Stalled",
        _ => "Reconciling",
    };
    let what = format!("{object} to be {health}");
    let found = eventually(&what, async || {
        let found = get(cluster, object).await?;
        let status = &found["status"];
        if status["observedGeneration"] != -1 || message != "not yet seen" {
            let all = status["conditions"]
                .as_array()
                .context("no conditions")?
                .iter();
            let of_kstatus = |condition: &&Value| {
                ["Ready", "Stalled", "Reconciling"]
                    .iter()
                    .any(|kind| condition["type"] == *kind)
            };
            let holding: Vec<_> = all
                .filter(of_kstatus)
                .filter(|condition| condition["status"] == "True")
                .collect();
            ensure!(
                status["observedGeneration"] == found["metadata"]["generation"],
                "{status}"
            );
            ensure!(
                holding.len() == 1 && holding[0]["type"] == wanted,
                "{status}"
            );
            ensure!(
                (holding[0]["reason"] == "Paused") == (health == "Suspended"),
                "{status}"
            );
            mentions(&holding[0].to_string(), &[message])?;
        }
        Ok(found)
    });
    let file = cluster.write(&object.replace('/', "-"), found.await?.to_string())?;
    let check =
        cluster
            .command(argocd()?)
            .args(["admin", "settings", "resource-overrides", "health"]);
    let check = check
        .arg(file)
        .arg("--argocd-cm-path")
        .arg(checkout().join("deploy/argocd/argocd-cm.yaml"));
    mentions(
        &check.run().await?,
        &[&format!("STATUS: {health}"), message],
    )
}

async fn a_source_is_healthy_only_once_its_nodes_have_it(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("flow", 4, json!({})).await?;
    cluster
        .kubectl(&[
            "label",
            "mcp",
            "flow",
            "pools.operator.machineconfiguration.openshift.io/flow=",
        ])
        .run()
        .await?;
    pool.refit("pause", &[]).await?;
    cluster
        .apply(
            &manifests::kubelet_config("flow", json!({"maxPods": 123})).replace("worker", "flow"),
        )
        .await?;
    pool.change("a").await?;
    let objects = ["mcp/flow", "mc/50-flow", "kubeletconfig/flow"];
    for object in objects {
        has_health(cluster, object, "Suspended", "").await?;
    }
    pool.stall(true);
    pool.refit("resume", &[]).await?;
    for object in objects {
        has_health(cluster, object, "Progressing", "").await?;
    }

    let version =
        async || anyhow::Ok(get(cluster, objects[1]).await?["metadata"]["resourceVersion"].take());
    let before = version().await?;
    cluster
        .fleet
        .set_behaviour("flow-", |daemon| daemon.stalled = false);
    cluster
        .fleet
        .set_behaviour("flow-3", |daemon| daemon.stalled = true);
    pool.wait_status("three nodes", |status| status.ready_machine_count == 3)
        .await?;
    pool.stops_at(&[0, 1, 2, 3]).await?;
    ensure!(
        version().await? == before,
        "the source was written for a node"
    );

    pool.stall(false);
    cluster
        .kubectl(&["wait", "--for=condition=Ready", "--timeout=90s"])
        .args(&objects[1..])
        .run()
        .await?;
    ensure!(
        cluster
            .pool("flow")
            .await?
            .status
            .unwrap()
            .ready_machine_count
            == 4
    );
    for object in objects {
        has_health(cluster, object, "Healthy", "").await?;
    }
    Ok(())
}

async fn a_rollback_and_an_undo_stall_only_the_source_that_changed(
    cluster: &SimCluster,
) -> Result<()> {
    let pool = cluster.pool_of("back", 2, json!({})).await?;
    let other = manifests::files("40-back", &[("/etc/back", "a")]).replace("worker", "back");
    cluster.apply(&other).await?;
    has_health(cluster, "mc/40-back", "Healthy", "").await?;
    let before = get(cluster, "mc/40-back").await?;

    cluster.fleet.set_behaviour("back-", |daemon| {
        daemon.failure = rolled_back("sshd: it is down")
    });
    pool.change("a").await?;
    for object in ["mcp/back", "mc/50-back"] {
        has_health(cluster, object, "Degraded", "sshd: it is down").await?;
    }
    cluster
        .fleet
        .set_behaviour("back-", |daemon| daemon.failure = None);
    pool.refit("retry", &[]).await?;
    has_health(cluster, "mc/50-back", "Healthy", "").await?;
    pool.refit("undo", &[]).await?;
    has_health(cluster, "mc/50-back", "Degraded", "refit undo").await?;
    pool.updated().await?;
    pool.stall(true);
    pool.refit("retry", &[]).await?;
    has_health(cluster, "mc/50-back", "Progressing", "").await?;
    ensure!(get(cluster, "mc/40-back").await? == before);
    Ok(())
}

async fn a_source_that_cannot_reach_a_node_is_stalled(cluster: &SimCluster) -> Result<()> {
    let config =
        manifests::machine_config("50-lost", json!({"fips": true})).replace("worker", "lost");
    cluster.apply(&config).await?;
    has_health(cluster, "mc/50-lost", "Degraded", "no pool selects it").await?;
    let pool = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfigPool",
        "metadata": {"name": "lost"},
        "spec": {"machineConfigSelector": {"matchLabels": {"machineconfiguration.openshift.io/role": "lost"}}},
    });
    cluster.apply(&pool.to_string()).await?;
    for object in ["mc/50-lost", "mcp/lost"] {
        has_health(cluster, object, "Degraded", "fips is not supported").await?;
    }
    Ok(())
}
