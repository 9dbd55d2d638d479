//! Power cuts in the course of an update. The guest loses all that it had not synced.

use anyhow::{Result, ensure};
use refit_proto::node::{Phase, Progress};
use refit_tests::{Cluster, Node, manifests};
use serde_json::json;

use crate::cluster;

/// Enough that a cut can fall between the first and the last.
const FILES: usize = 200;

#[derive(Clone, Copy, Debug)]
enum Moment {
    /// The first file is new.
    Writing,
    /// The kernel has started with the new argument.
    Booting,
    /// The trial is under way.
    Verifying,
    /// The node has reported that it is done.
    Committed,
}

/// Many files and a kernel argument, which all name one round.
fn config(round: usize) -> String {
    let file = |n| manifests::file(&format!("/etc/round/{n:03}"), &format!("{round}\n"));
    let spec = json!({
        "config": {"storage": {"files": Vec::from_iter((0..FILES).map(file))}},
        "kernelArguments": [format!("round={round}")],
    });
    manifests::machine_config("50-round", spec)
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn a_machine_comes_back_whole_from_each_power_cut() -> Result<()> {
    let cluster = cluster(0).await?;
    let vm = &cluster.nodes[0];
    let mut running = None;
    let moments = [
        Moment::Committed,
        Moment::Writing,
        Moment::Booting,
        Moment::Verifying,
    ];
    for (round, moment) in moments.into_iter().enumerate() {
        let target = cut(&cluster, vm, round, moment).await?;
        let view = vm.wait_ended(&target).await?;
        println!(
            "after a cut when {moment:?}: {:?} {:?}",
            view.state, view.reason
        );
        assert_ne!(view.progress(), Progress::UndoFailed, "{view:#?}");
        if view.current == Some(target) {
            running = Some(round);
        }
        vm.wait_ready().await?;
        assert!(!vm.is_cordoned().await?);

        let round = running.expect("a committed update was lost");
        let files = vm.sh("cd /etc/round; ls -A | xargs cat | uniq -c").await?;
        assert_eq!(files, format!("{FILES} {round}"), "{moment:?}");
        // What runs, and what the next boot would run.
        let arguments = r"grep -Iho 'round=[0-9]' /proc/cmdline /boot/grub/*.cfg | sort -u";
        assert_eq!(
            vm.sh(arguments).await?,
            format!("round={round}"),
            "{moment:?}"
        );
    }
    Ok(())
}

/// Starts an update, cuts the power, and returns the target once the kubelet is back.
async fn cut(cluster: &Cluster, vm: &Node, round: usize, moment: Moment) -> Result<String> {
    let kernels = || vm.log().matches("Kernel command line").count();
    let (mut boot, booted) = (vm.boot_id().await?, kernels());
    let target = cluster.apply_config(&config(round)).await?;
    match moment {
        Moment::Writing => {
            let wait = format!("until read -r now </etc/round/000 && [ $now = {round} ]");
            vm.sh(&format!("{wait}; do sleep 0.05; done")).await?;
        }
        Moment::Booting => {
            vm.eventually("the next boot", async || {
                ensure!(kernels() > booted);
                Ok(())
            })
            .await?;
        }
        Moment::Verifying => {
            vm.wait_view("the trial", |view| view.phase == Some(Phase::Verifying))
                .await?;
            boot = vm.boot_id().await?;
        }
        Moment::Committed => {
            cluster.wait_updated("worker").await?;
            boot = vm.boot_id().await?;
        }
    }
    vm.cut_power()?;
    vm.eventually("a new boot", async || {
        let now = vm.boot_id().await?;
        let reported = vm.object().await?.status.and_then(|s| s.node_info);
        ensure!(now != boot && reported.is_some_and(|info| info.boot_id == now));
        Ok(())
    })
    .await?;
    Ok(target)
}
