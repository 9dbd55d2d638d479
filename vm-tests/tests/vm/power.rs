//! Power cuts in the course of an update. The guest loses all that it had not synced.

use anyhow::{Result, ensure};
use refit_proto::node::State;
use refit_tests::{Cluster, Node, manifests, scenarios};
use serde_json::json;

use crate::cluster;

/// Enough that writing them takes seconds.
const FILES: usize = 200;

/// Many files and a kernel argument, which all name one round.
fn config(round: u8) -> String {
    let file = |n| manifests::file(&format!("/etc/round/{n:03}"), &format!("{round}\n"));
    let spec = json!({
        "config": {"storage": {"files": (0..FILES).map(file).collect::<Vec<_>>()}},
        "kernelArguments": [format!("round={round}")],
    });
    manifests::machine_config("50-round", spec)
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn a_machine_is_consistent_after_each_power_cut() -> Result<()> {
    let cluster = cluster(0).await?;
    let vm = &cluster.nodes[0];
    scenarios![
        a_cut_during_the_commit(&cluster, vm),
        cuts_during_the_writes_and_the_trial(&cluster, vm),
        a_cut_after_the_end(vm),
    ]
    .until_failure()
    .await
}

/// While the arguments become the default: the update is finished.
async fn a_cut_during_the_commit(cluster: &Cluster, vm: &Node) -> Result<()> {
    let first = cluster.apply_config(&config(1)).await?;
    cut_power_at(vm, "update: Commit").await?;
    let view = vm.wait_ended(&first).await?;
    assert_eq!(view.state, Some(State::Done), "{view:#?}");
    assert_runs_round(vm, 1).await
}

/// Once the first file is new: the update goes on. In its trial boot: it is undone.
async fn cuts_during_the_writes_and_the_trial(cluster: &Cluster, vm: &Node) -> Result<()> {
    let first = cluster.pool("worker").await?.spec.configuration.name;
    let second = cluster.apply_config(&config(2)).await?;
    let rewritten = "until read -r round </etc/round/000 && [ $round = 2 ]; do sleep 0.05; done";
    vm.sh(rewritten).await?;
    vm.cut_power()?;
    cut_power_at(vm, "round=2 panic=").await?;
    let view = vm.wait_ended(&second).await?;
    assert_eq!(view.state, Some(State::Degraded), "{view:#?}");
    assert_eq!(view.current, Some(first));
    assert_runs_round(vm, 1).await
}

/// What was reported had reached the disk.
async fn a_cut_after_the_end(vm: &Node) -> Result<()> {
    let boot = vm.boot_id().await?;
    vm.cut_power()?;
    vm.wait_rebooted(&boot).await?;
    assert_runs_round(vm, 1).await
}

/// Cuts the power once the console has shown this text.
async fn cut_power_at(vm: &Node, text: &str) -> Result<()> {
    vm.eventually(text, async || {
        ensure!(vm.log().contains(text), "it is not on the console");
        Ok(())
    })
    .await?;
    vm.cut_power()
}

async fn assert_runs_round(vm: &Node, round: u8) -> Result<()> {
    vm.wait_ready().await?;
    assert!(!vm.is_cordoned().await?);
    let files = vm.sh("cd /etc/round; ls -A | xargs cat | uniq -c").await?;
    assert_eq!(files, format!("{FILES} {round}"));
    // What runs, and what the next boot would run.
    for file in ["/proc/cmdline", "/boot/grub/*.cfg"] {
        let arguments = format!("grep -ho 'round=[0-9]' {file} | sort -u");
        assert_eq!(vm.sh(&arguments).await?, format!("round={round}"), "{file}");
    }
    Ok(())
}
