//! Configs that mean something else on each node.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_proto::{
    api::names,
    node::{Progress, Transition, Unhealthy, keys},
};
use refit_tests::{consistently, fleet::SimNode, lab::Options, scenarios};
use serde_json::{Value, json};

use crate::simulated::{Pool, SimCluster, rolled_back};

#[tokio::test]
async fn values_roll_out_node_by_node() -> Result<()> {
    let (cluster, _agent) = &SimCluster::start(Options::default()).await?;
    scenarios![
        a_node_that_lacks_a_label_is_named_and_the_others_go_ahead(cluster),
        a_new_value_updates_its_node_alone_within_the_budget(cluster),
        a_bad_value_halts_the_pool_until_it_is_corrected(cluster),
        a_canary_is_watched_and_updated_whatever_becomes_of_its_value(cluster),
        a_template_that_never_ends_on_some_nodes_holds_up_no_other(cluster),
    ]
    .concurrently()
    .await
}

/// Nodes whose daemons can apply everything, with the label `rack` if their number is below `labelled`.
async fn pool<'a>(
    cluster: &'a SimCluster,
    name: &str,
    size: usize,
    labelled: usize,
) -> Result<Pool<'a>> {
    let customize = |n, node| {
        let node = SimNode { ..node };
        if n < labelled {
            node.label("rack", &format!("r{n}"))
        } else {
            node
        }
    };
    cluster.pool_with(name, size, json!({}), customize).await
}

fn config(pool: &Pool, template: &str) -> String {
    let file = json!({"path": format!("/etc/{}", pool.name), "template": template, "onChange": {}});
    let config = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": pool.source(), "labels": {names::ROLE_LABEL: pool.name}},
        "spec": {"files": [file]},
    });
    config.to_string()
}

async fn apply(cluster: &SimCluster, pool: &Pool<'_>, template: &str) -> Result<()> {
    let manifest = config(pool, template);
    cluster
        .retarget(&pool.name, cluster.apply(&manifest))
        .await
        .map(drop)
}

async fn set(
    cluster: &SimCluster,
    node: &str,
    map: &str,
    key: &str,
    value: impl Into<Value>,
) -> Result<()> {
    cluster
        .fleet
        .patch(node, json!({"metadata": {map: {key: value.into()}}}))
        .await
}

async fn a_node_that_lacks_a_label_is_named_and_the_others_go_ahead(
    cluster: &SimCluster,
) -> Result<()> {
    let pool = pool(cluster, "lacking", 3, 2).await?;
    let (template, before) = (
        "rack: {{ node.labels.rack }}\n",
        cluster.fleet.view("lacking-2"),
    );
    let plan = |args: &[&str]| {
        cluster
            .refit(&["plan", "-f", "-"])
            .args(args)
            .stdin(config(&pool, template))
    };
    let words = [
        "a template fails on lacking-2",
        "line 1: the node has no label rack",
    ];
    let planned = plan(&[])
        .run()
        .await?
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    ensure!(
        words.iter().all(|word| planned.contains(word)) && planned.contains("2 nodes"),
        "{planned}"
    );
    let planned = plan(&["--node", "lacking-1"]).run().await?;
    ensure!(
        planned.contains("+rack: r1") && !planned.contains("Pool worker"),
        "{planned}"
    );
    let refused = plan(&["--node", "lacking-2"]).output().await?;
    ensure!(
        refused.code == 1 && refused.stderr.contains("no label rack"),
        "{refused:?}"
    );

    apply(cluster, &pool, template).await?;
    pool.wait_status("two updated nodes", |status| {
        status.updated_machine_count == 2
    })
    .await?;
    pool.waits("MissingValue", &words).await?;
    assert_eq!(cluster.fleet.view("lacking-2"), before);

    set(cluster, "lacking-2", "labels", "rack", "r2").await?;
    pool.updated().await?;
    let shown = cluster
        .refit(&["plan", "--node", "lacking-2"])
        .run()
        .await?;
    ensure!(
        shown.contains("no change") && shown.contains("+rack: r2"),
        "{shown}"
    );

    // A node that loses a value keeps what it has.
    let running = cluster.fleet.view("lacking-0");
    set(cluster, "lacking-0", "labels", "rack", Value::Null).await?;
    pool.waits("MissingValue", &["lacking-0"]).await?;
    assert_eq!(cluster.fleet.view("lacking-0"), running);
    Ok(())
}

async fn a_new_value_updates_its_node_alone_within_the_budget(cluster: &SimCluster) -> Result<()> {
    let pool = pool(cluster, "values", 3, 3).await?;
    set(cluster, "values-2", "annotations", "site", "north").await?;
    apply(
        cluster,
        &pool,
        "{{ node.labels.rack | upper }} {{ node.annotations.site | default('') }}",
    )
    .await?;
    let target = pool.updated().await?;
    let values = cluster
        .fleet
        .object("values-2")
        .await?
        .metadata
        .annotations
        .unwrap_or_default();
    assert_eq!(values[keys::DESIRED_CONFIG], target);
    assert_eq!(
        values[keys::TEMPLATE_VALUES],
        r#"{"name":"values-2","labels":{"rack":"r2"},"annotations":{"site":"north"}}"#
    );

    // None of these changes the output.
    cluster.fleet.clear_record("values");
    let version = async || anyhow::Ok(cluster.pool("values").await?.metadata.resource_version);
    let before = version().await?;
    set(cluster, "values-0", "labels", "rack", "R0").await?;
    set(cluster, "values-1", "labels", "other", "a").await?;
    consistently(Duration::from_secs(3), "no work", async || {
        cluster.fleet.set_ready("values-2", true).await?;
        ensure!(pool.started().is_empty() && version().await? == before);
        Ok(())
    })
    .await?;

    pool.stall(true);
    set(cluster, "values-1", "labels", "rack", "r9").await?;
    pool.stops_at(&[1]).await?;
    set(cluster, "values-2", "annotations", "site", "south").await?;
    pool.waits("Budget", &["values-1"]).await?;
    let planned = cluster.refit(&["plan", "--node", "values-2"]).run().await?;
    ensure!(
        planned.contains("-R2 north") && planned.contains("+R2 south"),
        "{planned}"
    );
    pool.stall(false);
    pool.refit("wait", &["--timeout=60s"]).await?;
    assert_eq!(
        (pool.updated().await?, pool.started()),
        (target, vec![1, 2])
    );
    assert_eq!(pool.record().most_unavailable, 1);
    Ok(())
}

async fn a_bad_value_halts_the_pool_until_it_is_corrected(cluster: &SimCluster) -> Result<()> {
    let pool = pool(cluster, "bad", 2, 2).await?;
    apply(cluster, &pool, "{{ node.labels.rack }}").await?;
    pool.updated().await?;
    cluster.fleet.set_behaviour("bad-0", |daemon| {
        daemon.failure = rolled_back("no such rack")
    });
    set(cluster, "bad-0", "labels", "rack", "typo").await?;
    pool.waits("Halted", &["bad-0", "no such rack"]).await?;

    cluster.fleet.clear_record("bad");
    set(cluster, "bad-1", "labels", "rack", "r8").await?;
    pool.stops_at(&[]).await?;

    let wait = async |timeout| {
        pool.refit("wait", &[timeout])
            .await
            .map_err(|error| format!("{error:#}"))
    };
    ensure!(
        wait("--timeout=60s")
            .await
            .is_err_and(|error| error.contains("has failed"))
    );

    cluster
        .fleet
        .set_behaviour("bad-0", |daemon| daemon.failure = None);
    pool.stall(true);
    set(cluster, "bad-0", "labels", "rack", "r7").await?;
    let waited = wait("--timeout=2s").await;
    ensure!(
        waited
            .as_ref()
            .is_err_and(|error| error.contains("new values")),
        "{waited:?}"
    );
    pool.stall(false);
    pool.wait_view(0, "idle", |view| view.progress() == Progress::Idle)
        .await?;
    pool.updated().await?;
    assert_eq!(pool.started(), [0, 1]);
    Ok(())
}

async fn a_canary_is_watched_and_updated_whatever_becomes_of_its_value(
    cluster: &SimCluster,
) -> Result<()> {
    let pool = pool(cluster, "canary", 2, 2).await?;
    pool.patch(json!({"rollout": {"waves": [1], "soak": "1h"}}))
        .await?;
    apply(cluster, &pool, "{{ node.labels.rack }}").await?;
    pool.waits("Soak", &["soaks until"]).await?;
    set(cluster, "canary-0", "labels", "rack", "r7").await?;
    pool.stops_at(&[0, 0]).await?;

    set(cluster, "canary-0", "labels", "rack", Value::Null).await?;
    pool.waits("MissingValue", &["canary-0"]).await?;
    let failed = Unhealthy::Failed("no pod starts".into());
    cluster
        .fleet
        .write("canary-0", Transition::Unhealthy(Some(failed)))
        .await?;
    pool.waits("Halted", &["canary-0", "no pod starts"])
        .await
        .map(drop)
}

async fn a_template_that_never_ends_on_some_nodes_holds_up_no_other(
    cluster: &SimCluster,
) -> Result<()> {
    let pool = pool(cluster, "endless", 3, 3).await?;
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    cluster.apply(&config(&pool, endless)).await?;
    pool.condition("RenderDegraded", &["50-endless", "500000 steps"])
        .await?;

    apply(
        cluster,
        &pool,
        &format!("{{% if node.labels.rack == 'r0' %}}{endless}{{% endif %}}"),
    )
    .await?;
    pool.waits("MissingValue", &["endless-0", "500000 steps"])
        .await?;
    pool.wait_status("two updated nodes", |status| {
        status.updated_machine_count == 2
    })
    .await
    .map(drop)
}
