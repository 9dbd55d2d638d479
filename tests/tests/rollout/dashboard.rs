//! The Grafana dashboard's queries, on a Prometheus that scrapes the agent.

use anyhow::{Context, Result, ensure};
use refit_tests::lab::{Options, checkout, tools};
use serde_json::{Value, json};

use crate::simulated::{SimCluster, eventually, rolled_back};

#[tokio::test]
async fn every_panel_shows_a_troubled_rollout() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    let scrape = json!({"job_name": "agent", "scrape_interval": "500ms", "static_configs": [{"targets": ["127.0.0.1:8797"]}]});
    cluster.write(
        "prometheus.yml",
        json!({"scrape_configs": [scrape]}).to_string(),
    )?;
    let [prometheus, promtool] = ["prometheus", "promtool"]
        .map(|name| tokio::task::spawn_blocking(|| tools::debian("prometheus", name)));
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        "--web.listen-address=127.0.0.1:9090",
    ];
    let _prometheus = cluster
        .command(prometheus.await??)
        .args(flags)
        .spawn("prometheus")?;
    let query = cluster.command(promtool.await??).args([
        "query",
        "instant",
        "-o",
        "json",
        "http://127.0.0.1:9090",
    ]);

    cluster.pool_of("healthy", 1, json!({})).await?;
    let failing = cluster.pool_of("failing", 1, json!({})).await?;
    cluster.fleet.set_behaviour("failing-", |daemon| {
        daemon.failure = rolled_back("it broke")
    });
    failing.change("a").await?;
    let blocked = cluster.pool_of("blocked", 1, json!({})).await?;
    cluster.run_pod("blocked", "blocked-0", |_| {}).await?;
    cluster
        .apply(&refit_tests::manifests::budget("blocked", 1))
        .await?;
    blocked.change("a").await?;

    let dashboard: Value = serde_json::from_slice(&std::fs::read(
        checkout().join("deploy/monitoring/dashboard.json"),
    )?)?;
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets: Vec<_> = panels
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .collect();
    assert!(!targets.is_empty());
    for target in targets {
        let expression = target["expr"].as_str().unwrap().replace("$pool", ".*");
        eventually(&expression, async || {
            let samples: Value =
                serde_json::from_str(&query.clone().arg(&expression).run().await?)?;
            let mut all = samples.as_array().context("no vector")?.iter();
            ensure!(all.any(|sample| sample["value"][1] != "0"), "{samples}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
