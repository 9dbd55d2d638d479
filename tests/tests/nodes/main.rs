//! The daemon on real nodes: what it does to them, and what it undoes.
#![cfg(test)]

mod accounts;
mod bad_configs;
mod boots;
mod connection;
mod cure;
mod disruption;
mod downloads;
mod drift;
mod everyday;
mod examples;
mod files;
mod going_back;
mod guard;
mod harm;
mod local;
mod operations;
mod packages;
mod pools;
mod secrets;
mod services;
mod skew;
mod still_works;
mod watch;
mod workloads;

use anyhow::{Result, ensure};
use refit_proto::node::{Progress, State, config_name};
use refit_tests::{Cluster, Witness, eventually, manifests};
use serde_json::{Value, json};

async fn set_trial(cluster: &Cluster, trial: Value) -> Result<()> {
    cluster
        .patch_pool("worker", json!({"rollout": {"trial": trial}}))
        .await
}

async fn set_disruption_policy(cluster: &Cluster, policy: Value) -> Result<()> {
    let object = json!({
        "apiVersion": "operator.openshift.io/v1",
        "kind": "MachineConfiguration",
        "metadata": {"name": "cluster"},
        "spec": {"nodeDisruptionPolicy": policy},
    });
    cluster.apply(&object.to_string()).await
}

fn unit(unit: Value) -> String {
    manifests::machine_config("50-unit", json!({"config": {"systemd": {"units": [unit]}}}))
}

/// A config with `spec.files` or `spec.units`.
fn plain(spec: Value) -> String {
    manifests::machine_config("50-plain", spec)
}

/// Applies a config that the node refuses or undoes, deletes it again, and returns the reason.
async fn reason_against(cluster: &Cluster, config: &str, state: State) -> Result<String> {
    let ended = failure(cluster, &cluster.apply_config(config).await?, state).await;
    cluster.roll_back(config).await?;
    Ok(ended?.1)
}

/// Takes back a config that was new, with its software, and then deletes it.
async fn undo(cluster: &Cluster, config: &str) -> Result<()> {
    cluster.undo(&[]).await?;
    cluster.delete(config).await
}

async fn wait_status(cluster: &Cluster, words: &[&str]) -> Result<()> {
    let status = async || mentions(&cluster.refit(&["status"]).run().await?, words);
    eventually("`refit status` to say so", status).await
}

/// A unit that runs once in each boot.
fn at_boot(name: &str, command: &str) -> String {
    let contents = format!(
        "[Service]\nType=oneshot\nExecStart={command}\n[Install]\nWantedBy=multi-user.target\n"
    );
    unit(json!({"name": name, "enabled": true, "contents": contents}))
}

/// Waits until a node has ended `target` in this state, and returns its index and the reason.
async fn failure(cluster: &Cluster, target: &str, state: State) -> Result<(usize, String)> {
    let (index, view) = eventually("a node to end the update", async || {
        let mut views = Vec::new();
        for node in &cluster.nodes {
            views.push(node.view().await?);
        }
        let ended = views.iter().position(|view| {
            view.desired().map(config_name) == Some(target)
                && matches!(view.progress(), Progress::Failed | Progress::Idle)
        });
        ensure!(ended.is_some(), "{views:#?}");
        Ok((ended.unwrap(), views.remove(ended.unwrap())))
    })
    .await?;
    ensure!(view.state == Some(state), "{view:#?}");
    Ok((index, view.reason.unwrap_or_default()))
}

fn mentions(text: &str, words: &[&str]) -> Result<()> {
    ensure!(
        words.iter().all(|word| text.contains(word)),
        "{text:?} lacks one of {words:?}"
    );
    Ok(())
}

/// The last scenario of a test whose changes all take effect on a running node.
async fn no_node_was_cordoned(witness: &Witness) -> Result<()> {
    let seen = witness.take();
    ensure!(seen.cordoned.is_empty(), "{seen:#?}");
    Ok(())
}

async fn wait_event(cluster: &Cluster, words: &[&str]) -> Result<()> {
    eventually("an Event", async || {
        mentions(
            &cluster
                .kubectl(&["get", "events", "-A", "-o", "wide"])
                .run()
                .await?,
            words,
        )
    })
    .await
}
