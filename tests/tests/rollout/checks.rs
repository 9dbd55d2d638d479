//! The agent's side of the watch, the witness, and `refit check`.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::Patch};
use refit_proto::{
    api::names::PROBE_NAMESPACE,
    node::{
        Drain, DrainRequest, GoBack, Outcome, Phase, Transition, Unhealthy,
        witness::{ANSWER_ANNOTATION, REQUEST_ANNOTATION, Testimony},
    },
};
use refit_tests::{lab::Options, scenarios};
use serde_json::{Value, json};

use crate::simulated::{Pool, SimCluster, eventually, mentions, typed};

#[tokio::test]
async fn what_nodes_find_after_their_trial_is_acted_on() -> Result<()> {
    let (cluster, _agent) = SimCluster::start(Options::default()).await?;
    scenarios![
        one_node_goes_back_and_the_others_follow(&cluster),
        an_outage_holds_no_starts(&cluster),
        check_shows_what_protects_a_node(&cluster),
        the_witness_answers_on_the_probe_pod(&cluster),
    ]
    .concurrently()
    .await
}

async fn report(cluster: &SimCluster, pool: &Pool<'_>, n: usize, found: Unhealthy) -> Result<()> {
    cluster
        .fleet
        .write(&pool.node(n), Transition::Unhealthy(Some(found)))
        .await
}

async fn one_node_goes_back_and_the_others_follow(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("late", 2, json!({})).await?;
    let before = pool.updated().await?;
    pool.change("a").await?;
    let target = pool.updated().await?;
    // The test plays the daemons from here on.
    cluster
        .fleet
        .set_behaviour("late-", |daemon| daemon.offline = true);
    let finding = || "unit a.service: failed".to_owned();
    for n in 0..2 {
        report(cluster, &pool, n, Unhealthy::Suspect(finding())).await?;
    }
    let view = pool
        .wait_view(0, "the experiment", |view| {
            view.go_back == Some(GoBack::Experiment)
        })
        .await?;
    pool.condition("ChecksFailing", &["late-1: Suspect: unit a.service"])
        .await?;
    ensure!(cluster.fleet.view("late-1").go_back.is_none());
    mentions(
        &pool.refit("status", &[]).await?,
        &["Check", "late-0: Suspect"],
    )?;
    let shown = cluster.refit(&["status", "--node=late-0"]).run().await?;
    mentions(&shown, &["asks to go back", "it may go back"])?;

    let end = Transition::End {
        assignment: view.assignment.context("no assignment")?,
        outcome: Outcome::RolledBack { reason: finding() },
        current: Some(before),
    };
    cluster.fleet.write("late-0", end).await?;
    pool.waits("Halted", &["late-0", "unit a.service"]).await?;
    pool.wait_view(0, "without a grant", |view| view.go_back.is_none())
        .await?;
    pool.wait_view(1, "told to follow", |view| {
        view.go_back == Some(GoBack::Follow)
    })
    .await?;

    cluster.run_pod("follower", "late-1", |_| ()).await?;
    let drain = DrainRequest {
        verb: Drain::Drain,
        config: target,
    };
    for step in [
        Transition::Work(Phase::Draining),
        Transition::Request(drain),
    ] {
        cluster.fleet.write("late-1", step).await?;
    }
    let view = pool.drained(1).await?;
    ensure!(view.go_back.is_some() && !cluster.has_pod("follower").await?);
    Ok(())
}

async fn an_outage_holds_no_starts(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("outage", 3, json!({})).await?;
    cluster
        .fleet
        .set_behaviour("outage-1", |daemon| daemon.stalled = true);
    pool.change("a").await?;
    pool.drained(1).await?;
    let finding = || "image pull: refused".to_owned();
    report(cluster, &pool, 0, Unhealthy::Failing(finding())).await?;
    pool.waits("Watch", &["outage-0: image pull"]).await?;
    pool.stall(false);
    pool.stops_at(&[0, 1]).await?;

    report(cluster, &pool, 0, Unhealthy::Excused(finding())).await?;
    report(cluster, &pool, 1, Unhealthy::Suspect(finding())).await?;
    pool.updated().await?;
    ensure!(cluster.fleet.view("outage-1").go_back.is_none());
    Ok(())
}

async fn check_shows_what_protects_a_node(cluster: &SimCluster) -> Result<()> {
    let pool = cluster.pool_of("asked", 3, json!({})).await?;
    cluster.fleet.set_ready("asked-0", false).await?;
    mentions(
        &pool.refit("check", &[]).await?,
        &[
            "asked-1 (pool asked): ",
            "1 unavailable",
            "The kubelet answers",
            "the node has no images",
        ],
    )?;
    let json: Value =
        serde_json::from_str(&pool.refit("check", &["--node=asked-2", "-o=json"]).await?)?;
    let node = &json["nodes"][0];
    ensure!(
        node["name"] == "asked-2" && node["checks"][0]["state"] == "Protects",
        "{json}"
    );

    cluster
        .fleet
        .set_behaviour("asked-2", |daemon| daemon.offline = true);
    let unanswered = pool
        .refit("check", &["--node=asked-2", "--timeout=1s"])
        .await;
    let error = unanswered.err().context("an earlier answer was taken")?;
    mentions(
        &format!("{error:#}"),
        &["asked-2 has not answered", "earlier release"],
    )
}

/// The pod's node has no address, and the pod has one that the agent refuses, so nothing is dialled.
async fn the_witness_answers_on_the_probe_pod(cluster: &SimCluster) -> Result<()> {
    cluster.pool_of("unreached", 1, json!({})).await?;
    let address = json!({"status": {"addresses": []}});
    Api::<Node>::all(cluster.client())
        .patch_status("unreached-0", &Default::default(), &Patch::Merge(address))
        .await?;
    let pods = Api::<Pod>::namespaced(cluster.client(), PROBE_NAMESPACE);
    let restricted = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = typed(json!({
        "metadata": {"name": "probe", "annotations": {REQUEST_ANNOTATION: "1"}},
        "spec": {
            "nodeName": "unreached-0",
            "containers": [{"name": "idle", "image": "idle", "securityContext": restricted}],
        },
    }));
    pods.create(&Default::default(), &pod).await?;
    let status = Patch::Merge(json!({"status": {"podIP": "127.0.0.1"}}));
    pods.patch_status("probe", &Default::default(), &status)
        .await?;
    let testimony: Testimony = eventually("the answer", async || {
        let pod = pods.get("probe").await?;
        let answer = pod
            .annotations()
            .get(ANSWER_ANNOTATION)
            .context("none yet")?;
        Ok(serde_json::from_str(answer)?)
    })
    .await?;
    let pod_error = testimony.pod_error.as_deref().unwrap_or_default();
    ensure!(
        testimony.token == "1" && testimony.kubelet_error.is_some(),
        "{testimony:?}"
    );
    mentions(pod_error, &["127.0.0.1 cannot be the address of a pod"])
}
