//! The everyday commands, against the real agent. The test answers for the daemons.

use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::Patch};
use refit_proto::node::{Assignment, NodeView, Outcome, Progress, Transition};
use refit_tests::{Lab, eventually, lab::binary, manifests};
use serde_json::{Value, json};

use crate::refused;

const NODE: &str = "only";

#[tokio::test]
async fn show_and_steer_a_pool() -> Result<()> {
    let lab = &Lab::api().await?;
    lab.install().await?;
    the_program_explains_itself(lab).await?;
    refused(wait(lab, "0s"), &["no agent is running"]).await?;
    refused(
        lab.refit(&["wait", "wroker"]),
        &["no pool wroker", "master, worker"],
    )
    .await?;

    let agent = lab.start_agent(&["--lease-duration=10m"]).await?;
    let node = json!({"metadata": {"name": NODE}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    Api::<Node>::all(lab.client())
        .create(&Default::default(), &serde_json::from_value(node)?)
        .await?;
    write(lab, Transition::Announce { current: None }).await?;
    let empty = answer(lab, Outcome::Done).await?.config;
    assert_eq!(
        wait(lab, "3m").run().await?,
        format!("Pool worker runs {empty}: 1/1 nodes updated.\n")
    );
    let watch = lab.refit(&["status", "worker", "--watch"]).spawn("watch")?;
    let watched = async |text: &str| {
        eventually(text, async || {
            ensure!(watch.log().contains(text), "{}", watch.log());
            Ok(())
        })
        .await
    };
    watched("worker: Updated, 1/1 nodes updated").await?;

    // The status still says Updated, and is not believed.
    lab.refit(&["pause", "worker"]).run().await?;
    wait(lab, "3m").run().await?;
    agent.freeze()?;
    lab.apply(&manifests::files("50-a", &[("/etc/a", "a")]))
        .await?;
    refused(
        wait(lab, "0s"),
        &["has not yet seen the latest change to the pool's sources"],
    )
    .await?;
    agent.thaw()?;
    watched("worker: Paused, 0/1 nodes updated").await?;
    refused(
        wait(lab, "0s"),
        &["timed out", "0/1 nodes updated", "paused"],
    )
    .await?;

    lab.refit(&["resume", "worker"]).run().await?;
    let reason = "a.service \u{1b}[31mfailed".to_owned();
    let bad = answer(lab, Outcome::RolledBack { reason }).await?.config;
    refused(
        wait(lab, "3m"),
        &["pool worker has failed", NODE, "a.service"],
    )
    .await?;
    watched("Failed      only: a.service").await?;
    assert!(
        watch.log().chars().all(|c| c == '\n' || !c.is_control()),
        "{}",
        watch.log()
    );
    let status = json_of(lab, &["status", "worker"]).await?;
    let pool = &status["pools"][0];
    assert_eq!(
        json!([
            pool["name"],
            pool["state"],
            pool["target"],
            pool["degradedMachineCount"]
        ]),
        json!(["worker", "Degraded", bad, 1])
    );

    lab.refit(&["retry", "worker"]).run().await?;
    assert_eq!(answer(lab, Outcome::Done).await?.config, bad);
    wait(lab, "3m").run().await?;
    refused(lab.refit(&["retry", "worker"]), &["nothing to retry"]).await?;

    lab.refit(&["undo", "worker"]).run().await?;
    assert_eq!(answer(lab, Outcome::Done).await?.config, empty);
    assert!(wait(lab, "3m").run().await?.contains(&empty));
    let history = json_of(lab, &["history", "worker"]).await?;
    let undone = &history["history"][1];
    assert_eq!(
        json!([undone["name"], undone["outcome"]]),
        json!([bad, "Undone"])
    );
    assert!(
        lab.refit(&["history", "worker"])
            .run()
            .await?
            .contains("50-a")
    );

    refused(
        lab.refit(&["reboot", "master", "--node", NODE]),
        &["is in pool worker"],
    )
    .await?;
    lab.refit(&["reboot", "worker", "--node", NODE])
        .run()
        .await?;
    refused(wait(lab, "0s"), &["timed out"]).await?;
    assert!(answer(lab, Outcome::Done).await?.is_reboot());
    wait(lab, "3m").run().await.map(drop)
}

async fn the_program_explains_itself(lab: &Lab) -> Result<()> {
    let version = format!("refit {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(lab.refit(&["--version"]).run().await?, version);
    assert_eq!(lab.refit(&["wait"]).output().await?.code, 2);
    let script = lab.refit(&["completions", "bash"]).run().await?;
    let complete = "COMP_WORDS=(refit must) COMP_CWORD=1; _refit refit must refit; echo $COMPREPLY";
    let bash = lab.command("bash").stdin(script + complete);
    assert_eq!(bash.run().await?, "must-gather\n");

    lab.refit(&["status", "--context=lab"]).run().await?;
    let lost = lab.refit(&["status", "--context=other", "--log-format=json"]);
    let error: Value = serde_json::from_str(&lost.output().await?.stderr)?;
    assert_eq!(error["level"], "ERROR");
    assert!(
        error["message"].to_string().contains("the context other"),
        "{error}"
    );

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

async fn write(lab: &Lab, step: Transition) -> Result<()> {
    let patch = json!({"metadata": {"annotations": step.patch(&view(lab).await?)}});
    let nodes = Api::<Node>::all(lab.client());
    nodes
        .patch(NODE, &Default::default(), &Patch::Merge(patch))
        .await?;
    Ok(())
}

/// Waits for the node's next assignment, and ends it so.
async fn answer(lab: &Lab, outcome: Outcome) -> Result<Assignment> {
    let view = eventually("an assignment", async || {
        let view = view(lab).await?;
        ensure!(view.progress() == Progress::Busy, "{view:?}");
        Ok(view)
    })
    .await?;
    let assignment = view.assignment.context("no assignment")?;
    let current = match outcome {
        Outcome::Done => Some(assignment.config.clone()),
        _ => view.current,
    };
    write(
        lab,
        Transition::End {
            assignment: assignment.clone(),
            outcome,
            current,
        },
    )
    .await?;
    Ok(assignment)
}
