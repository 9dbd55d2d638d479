//! Scenarios of `spec.rollout.gates`.

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use refit_tests::{
    lab::{Options, tools},
    manifests, scenarios,
};
use serde_json::json;

use crate::simulated::{SimCluster, eventually};

const PROMETHEUS: &str = "127.0.0.1:9090";

#[tokio::test]
async fn gates_hold_nodes() -> Result<()> {
    let cluster = SimCluster::without_agent(Options::default()).await?;
    let identity = cluster
        .service_account("refit-system", "refit-agent")
        .await?;
    let agent = cluster
        .agent(&["--listen=127.0.0.1:8797"])
        .identity(&identity);
    let bundle = cluster.write("bundle.pem", cluster.ca_pem())?;
    let _agent = agent.env("SSL_CERT_FILE", bundle).spawn("refit-agent")?;
    scenarios![
        a_workload_holds_the_next_node(&cluster),
        every_kind_of_workload_must_be_ready(&cluster),
        a_pod_holds_only_its_node(&cluster),
        a_prometheus_query_holds_while_it_returns_anything(&cluster),
    ]
    .concurrently()
    .await
}

/// Storage that is still rebuilding, although the node before is Ready again.
async fn a_workload_holds_the_next_node(cluster: &SimCluster) -> Result<()> {
    let gate =
        json!({"workload": {"kind": "Deployment", "namespace": "default", "name": "storage"}});
    let pool = cluster
        .pool_of("workload", 3, json!({"rollout": {"gates": [gate]}}))
        .await?;
    pool.stall(true);
    pool.change("a").await?;
    pool.waits(
        "Gate",
        &["Deployment default/storage", "cannot be read", "not found"],
    )
    .await?;

    cluster
        .apply(&manifests::deployment("storage", 3, json!({})))
        .await?;
    let report = async |ready: u32| {
        let status = json!({"observedGeneration": 1, "replicas": 3, "readyReplicas": ready, "availableReplicas": ready});
        let api = Api::<Deployment>::default_namespaced(cluster.client());
        api.patch_status(
            "storage",
            &PatchParams::default(),
            &Patch::Merge(json!({"status": status})),
        )
        .await
    };
    report(3).await?;
    pool.drained(0).await?;
    report(2).await?;
    pool.stall(false);
    pool.waits("Gate", &["default/storage", "2 of 3 pods ready"])
        .await?;
    pool.stops_at(&[0]).await?;
    report(3).await?;
    pool.updated().await.map(drop)
}

async fn every_kind_of_workload_must_be_ready(cluster: &SimCluster) -> Result<()> {
    let gate = |kind| json!({"workload": {"kind": kind, "namespace": "default", "name": "kinds"}});
    let gates = [gate("StatefulSet"), gate("DaemonSet")];
    let pool = cluster
        .pool_of("kinds", 1, json!({"rollout": {"gates": gates}}))
        .await?;
    let deployment = manifests::deployment("kinds", 1, json!({}));
    cluster
        .apply(&deployment.replace("Deployment", "StatefulSet"))
        .await?;
    cluster
        .apply(
            &deployment
                .replace("Deployment", "DaemonSet")
                .replace(r#""replicas":1,"#, ""),
        )
        .await?;
    let report = async |kind, status: serde_json::Value| {
        let patch = json!({"status": status}).to_string();
        let flags = ["--subresource=status", "--type=merge", "-p", &patch];
        cluster
            .kubectl(&["patch", kind, "kinds"])
            .args(flags)
            .run()
            .await
    };
    pool.change("a").await?;
    pool.waits(
        "Gate",
        &["StatefulSet default/kinds", "its controller has not seen"],
    )
    .await?;
    report(
        "statefulset",
        json!({"observedGeneration": 1, "replicas": 1, "readyReplicas": 1, "availableReplicas": 1}),
    )
    .await?;
    report(
        "daemonset",
        json!({"observedGeneration": 1, "desiredNumberScheduled": 2, "numberAvailable": 1}),
    )
    .await?;
    pool.waits("Gate", &["DaemonSet default/kinds", "1 of 2"])
        .await?;
    report("daemonset", json!({"numberAvailable": 2})).await?;
    pool.updated().await.map(drop)
}

async fn a_pod_holds_only_its_node(cluster: &SimCluster) -> Result<()> {
    let gate = json!({"name": "backups", "pods": {"selector": {"matchLabels": {"app": "backup"}}}});
    let pool = cluster
        .pool_of("podgate", 3, json!({"rollout": {"gates": [gate]}}))
        .await?;
    cluster.run_pod("backup", "podgate-0", |_| ()).await?;
    pool.change("a").await?;
    pool.stops_at(&[1, 2]).await?;
    pool.waits("Gate", &["backups holds podgate-0", "pod default/backup"])
        .await?;
    ensure!(cluster.has_pod("backup").await?);
    let finished = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
    cluster
        .pods()
        .patch_status("backup", &PatchParams::default(), &finished)
        .await?;
    pool.updated().await.map(drop)
}

async fn a_prometheus_query_holds_while_it_returns_anything(cluster: &SimCluster) -> Result<()> {
    let gate = |scheme: &str, query: &str| {
        let gate = json!({"name": "alerts", "prometheus": {"url": format!("{scheme}://{PROMETHEUS}"), "query": query}});
        json!({"rollout": {"gates": [gate]}})
    };
    // The agent's own count of this pool's nodes is a series that the test can change.
    let pool = cluster
        .pool_of(
            "query",
            2,
            gate("http", r#"mco_machine_count{pool="query"} + 0 < 3"#),
        )
        .await?;
    pool.change("a").await?;
    pool.waits("Gate", &["alerts cannot be read"]).await?;
    pool.stops_at(&[]).await?;

    pool.patch(json!({"paused": true})).await?;
    let scrape = json!({"job_name": "agent", "scrape_interval": "500ms", "static_configs": [{"targets": ["127.0.0.1:8797"]}]});
    cluster.write(
        "prometheus.yml",
        json!({"scrape_configs": [scrape]}).to_string(),
    )?;
    let program =
        tokio::task::spawn_blocking(|| tools::debian("prometheus", "prometheus")).await??;
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        "--web.listen-address",
        PROMETHEUS,
    ];
    let command = cluster.command(program).args(flags);
    let prometheus = command.clone().spawn("prometheus")?;
    eventually("a scrape", async || {
        let (_, answer) = cluster
            .http_get(PROMETHEUS, "/api/v1/query?query=mco_machine_count")
            .await?;
        ensure!(answer.contains(r#""pool":"query""#), "{answer}");
        Ok(())
    })
    .await?;
    pool.patch(json!({"paused": false})).await?;
    pool.waits("Gate", &["alerts is closed", r#"pool="query""#])
        .await?;
    pool.stops_at(&[]).await?;
    cluster.fleet.add([pool.sim(2)]).await?;
    pool.updated().await?;

    // The same over TLS, with a query that is malformed.
    prometheus.kill();
    let serving = cluster.server_certificate(&["127.0.0.1"])?;
    let tls = json!({
        "cert_file": cluster.write("serving.crt", serving.certificate)?,
        "key_file": cluster.write("serving.key", serving.key)?,
    });
    cluster.write("web.yml", json!({"tls_server_config": tls}).to_string())?;
    let _prometheus = command
        .arg("--web.config.file=web.yml")
        .spawn("prometheus")?;
    pool.patch(gate("https", "up{")).await?;
    pool.change("b").await?;
    pool.waits("Gate", &["alerts cannot be read", "parse error"])
        .await
        .map(drop)
}
