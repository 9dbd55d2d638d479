//! The everyday commands, against the real agent. The test runs the node's daemon itself.

use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::Patch};
use refit_proto::{
    node::{Assignment, Feature, NodeView, Outcome, Progress, Transition},
    simulated::{Daemon, Disruption, Host},
};
use refit_tests::{
    Lab, eventually,
    lab::{Process, binary},
    manifests, scenarios,
};
use serde_json::{Value, json};

use crate::refused;

const NODE: &str = "only";

#[tokio::test]
async fn commands_that_need_no_agent() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    scenarios![
        version_usage_and_completions(lab),
        a_context_is_used_and_errors_can_be_json(lab),
        it_runs_as_a_kubectl_plugin(lab),
        wait_says_what_is_missing(lab),
    ]
    .sequentially()
    .await
}

async fn wait_says_what_is_missing(lab: &Lab) -> Result<()> {
    refused(wait(lab, "0s"), &["no agent is running"]).await?;
    let misspelt = lab.refit(&["wait", "wroker"]);
    refused(misspelt, &["no pool wroker", "master, worker"]).await
}

/// A lab with its agent, and the name of the empty config that its one node is done on.
async fn start() -> Result<(Lab, Process, String)> {
    let lab = Lab::api().await?;
    lab.install().await?;
    let agent = lab.start_agent(&["--lease-duration=10m"]).await?;
    let node = json!({"metadata": {"name": NODE}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    Api::<Node>::all(lab.client())
        .create(&Default::default(), &serde_json::from_value(node)?)
        .await?;
    run_daemon(&lab, Outcome::Done).await?;
    let empty = answer(&lab, Outcome::Done).await?.config;
    assert_eq!(
        wait(&lab, "3m").run().await?,
        format!("Pool worker runs {empty}: 1/1 nodes updated.\n")
    );
    Ok((lab, agent, empty))
}

fn config() -> String {
    manifests::files("50-a", &[("/etc/a", "a")])
}

async fn start_watch(lab: &Lab) -> Result<Process> {
    let watch = lab.refit(&["status", "worker", "--watch"]).spawn("watch")?;
    wait_printed(&watch, "worker: Updated, 1/1 nodes updated").await?;
    Ok(watch)
}

async fn wait_printed(watch: &Process, text: &str) -> Result<()> {
    eventually(text, async || {
        ensure!(watch.log().contains(text), "{}", watch.log());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn wait_sees_through_a_stale_status_and_a_pause() -> Result<()> {
    let (lab, agent, _) = &start().await?;
    let watch = start_watch(lab).await?;
    lab.refit(&["pause", "worker"]).run().await?;
    wait(lab, "3m").run().await?;

    // The status still says Updated.
    agent.freeze()?;
    lab.apply(&config()).await?;
    let stale = "has not yet seen the latest change to the pool's sources";
    refused(wait(lab, "0s"), &[stale]).await?;
    agent.thaw()?;
    wait_printed(&watch, "worker: Paused, 0/1 nodes updated").await?;
    let paused = ["timed out", "0/1 nodes updated", "paused"];
    refused(wait(lab, "0s"), &paused).await?;

    lab.refit(&["resume", "worker"]).run().await?;
    answer(lab, Outcome::Done).await?;
    wait(lab, "3m").run().await.map(drop)
}

#[tokio::test]
async fn a_failure_is_shown_retried_and_undone() -> Result<()> {
    let (lab, _agent, empty) = &start().await?;
    let watch = start_watch(lab).await?;
    lab.apply(&config()).await?;
    let reason = "a.service \u{1b}[31mfailed".to_owned();
    let bad = &answer(lab, Outcome::RolledBack { reason }).await?.config;
    scenarios![
        wait_and_status_show_the_failure(lab, &watch, bad),
        retry_assigns_the_config_again(lab, bad),
        undo_goes_back_and_history_says_so(lab, bad, empty),
    ]
    .sequentially()
    .await
}

async fn wait_and_status_show_the_failure(lab: &Lab, watch: &Process, bad: &str) -> Result<()> {
    let failed = ["pool worker has failed", NODE, "a.service"];
    refused(wait(lab, "3m"), &failed).await?;
    wait_printed(watch, "Failed      only: a.service").await?;
    let log = watch.log();
    assert!(log.chars().all(|c| c == '\n' || !c.is_control()), "{log}");
    let status = json_of(lab, &["status", "worker"]).await?;
    let fields = ["name", "state", "target", "degradedMachineCount"];
    let shown = fields.map(|field| &status["pools"][0][field]);
    assert_eq!(json!(shown), json!(["worker", "Degraded", bad, 1]));
    Ok(())
}

async fn retry_assigns_the_config_again(lab: &Lab, bad: &str) -> Result<()> {
    lab.refit(&["retry", "worker"]).run().await?;
    assert_eq!(answer(lab, Outcome::Done).await?.config, bad);
    wait(lab, "3m").run().await?;
    refused(lab.refit(&["retry", "worker"]), &["nothing to retry"]).await
}

async fn undo_goes_back_and_history_says_so(lab: &Lab, bad: &str, empty: &str) -> Result<()> {
    lab.refit(&["undo", "worker"]).run().await?;
    assert_eq!(answer(lab, Outcome::Done).await?.config, empty);
    assert!(wait(lab, "3m").run().await?.contains(empty));
    let history = json_of(lab, &["history", "worker"]).await?;
    let undone = &history["history"][1];
    assert_eq!(
        json!([undone["name"], undone["outcome"]]),
        json!([bad, "Undone"])
    );
    let table = lab.refit(&["history", "worker"]).run().await?;
    assert!(table.contains("50-a"), "{table}");
    Ok(())
}

#[tokio::test]
async fn reboot_takes_a_node_of_the_pool_and_wait_waits_for_it() -> Result<()> {
    let (lab, _agent, _) = &start().await?;
    let reboot = |pool| lab.refit(&["reboot", pool, "--node", NODE]);
    refused(reboot("master"), &["is in pool worker"]).await?;
    reboot("worker").run().await?;
    refused(wait(lab, "0s"), &["timed out"]).await?;
    assert!(answer(lab, Outcome::Done).await?.is_reboot());
    wait(lab, "3m").run().await.map(drop)
}

async fn version_usage_and_completions(lab: &Lab) -> Result<()> {
    let version = format!("refit {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(lab.refit(&["--version"]).run().await?, version);
    assert_eq!(lab.refit(&["wait"]).output().await?.code, 2);
    let script = lab.refit(&["completions", "bash"]).run().await?;
    let complete = "COMP_WORDS=(refit must) COMP_CWORD=1; _refit refit must refit; echo $COMPREPLY";
    let bash = lab.command("bash").stdin(script + complete);
    assert_eq!(bash.run().await?, "must-gather\n");
    Ok(())
}

async fn a_context_is_used_and_errors_can_be_json(lab: &Lab) -> Result<()> {
    lab.refit(&["status", "--context=lab"]).run().await?;
    let lost = lab.refit(&["status", "--context=other", "--log-format=json"]);
    let error: Value = serde_json::from_str(&lost.output().await?.stderr)?;
    assert_eq!(error["level"], "ERROR");
    assert!(
        error["message"].to_string().contains("the context other"),
        "{error}"
    );
    Ok(())
}

async fn it_runs_as_a_kubectl_plugin(lab: &Lab) -> Result<()> {
    symlink(binary("refit"), lab.dir().join("kubectl-refit"))?;
    let plugin = r#"PATH=$PWD:$PATH; kubectl refit --help; kubectl refit status master"#;
    let printed = lab.command("sh").args(["-ec", plugin]).run().await?;
    assert!(
        printed.contains("Usage: kubectl refit") && printed.contains("master: Waiting"),
        "{printed}"
    );
    Ok(())
}

fn wait(lab: &Lab, timeout: &str) -> refit_tests::lab::Command {
    lab.refit(&["wait", "worker", "--timeout", timeout])
}

async fn json_of(lab: &Lab, args: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(
        &lab.refit(args).arg("-ojson").run().await?,
    )?)
}

async fn view(lab: &Lab) -> Result<NodeView> {
    let node = Api::<Node>::all(lab.client()).get(NODE).await?;
    Ok(NodeView::read(node.annotations()))
}

/// Runs a daemon that needs no drain, until it has announced itself or ended one assignment.
async fn run_daemon(lab: &Lab, outcome: Outcome) -> Result<()> {
    let nodes = Api::<Node>::all(lab.client());
    let host = Host {
        disruption: Disruption::None,
        ..Host::default()
    };
    let mut daemon = Daemon::default();
    loop {
        let view = view(lab).await?;
        let write = daemon.step(&view, host, |_| outcome.clone());
        for step in write.context("the daemon has nothing to do")? {
            let mut annotations = step.patch();
            annotations.extend(Transition::Features(Feature::ALL.to_vec()).patch());
            let patch = json!({"metadata": {"annotations": annotations}});
            nodes
                .patch(NODE, &Default::default(), &Patch::Merge(patch))
                .await?;
        }
        if daemon.is_idle() {
            return Ok(());
        }
    }
}

/// Waits for the node's next assignment, and ends it with this outcome.
async fn answer(lab: &Lab, outcome: Outcome) -> Result<Assignment> {
    let view = eventually("an assignment", async || {
        let view = view(lab).await?;
        ensure!(view.progress() == Progress::Busy, "{view:?}");
        Ok(view)
    })
    .await?;
    run_daemon(lab, outcome).await?;
    view.assignment.context("no assignment")
}
