//! Upgrading Refit from its last release, on a node at rest and on one in a trial.
//! The lab builds that release first, so these need `cargo xtask test --slow`.
#![cfg(test)]

mod released;

use anyhow::{Result, ensure};
use refit_proto::node::State;
use refit_tests::manifests;

use crate::released::{GUARD, JOURNAL, Released, install_refitd};

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_node_at_rest_is_upgraded_with_no_update() -> Result<()> {
    let mut released = Released::start().await?;
    let node = released.node().clone();
    let undisturbed = async || {
        let kubelet = node.unit("kubelet", "InvocationID").await?;
        anyhow::Ok((kubelet, node.view().await?.current))
    };
    let before = undisturbed().await?;
    released.upgrade().await?;
    node.eventually("the new guard", async || {
        ensure!(released.guard_is_new().await?, "it is the old one");
        Ok(())
    })
    .await?;
    released.cluster.wait_updated("worker").await?;
    assert_eq!(undisturbed().await?, before);
    released.has_its_config("first").await?;

    // The new guard checks this boot against the fallback that the release stored.
    node.reboot().await?;
    node.eventually("the boot to pass its check", async || {
        let journal = released.journal(JOURNAL).await?;
        ensure!(journal["fallback"].is_null(), "{journal}");
        Ok(())
    })
    .await?;
    released.has_its_config("first").await?;
    released.gives_back_the_originals().await?;
    the_release_refuses_the_new_store(&released).await
}

async fn the_release_refuses_the_new_store(released: &Released) -> Result<()> {
    let node = released.node();
    node.sh("systemctl stop refitd").await?;
    install_refitd(node, released.programs.join("refitd")).await?;
    let config = manifests::files("50-motd", &[("/etc/motd", "third")]);
    node.write("/root/motd.yaml", config).await?;
    let has_format = format!("has format {}", released.journal(JOURNAL).await?["format"]);
    let all = "find /etc /var/lib/refit -type f -exec cksum {} + | sort";
    let before = node.sh(all).await?;
    // `run` comes last, since it would never end if it took the store.
    for command in ["recover", "apply -f /root/motd.yaml", "uninstall", "run"] {
        let refitd = node.command("refitd").args(command.split(' '));
        let output = refitd.output().await?;
        let refused = output.stderr.contains(&has_format) && output.stderr.contains("newer refitd");
        ensure!(output.code == 1 && refused, "{command}: {output:?}");
    }
    assert_eq!(node.sh(all).await?, before);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn the_released_guard_finishes_its_update_under_the_new_daemon() -> Result<()> {
    let mut released = Released::start().await?;
    let target = released.begin_trial("10m").await?;
    released.upgrade().await?;
    let node = released.node();
    // After a boot, the old guard knows only what the new daemon tells it.
    node.reboot().await?;
    assert!(!released.guard_is_new().await?);
    node.write("/etc/released", "").await?;
    assert_eq!(released.cluster.wait_updated("worker").await?, target);
    released.has_its_config("second").await?;
    assert!(!node.is_cordoned().await?);
    released.gives_back_the_originals().await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn a_new_target_reaches_a_node_whose_guard_is_the_released_one() -> Result<()> {
    let mut released = Released::start().await?;
    released.begin_trial("10m").await?;
    released.upgrade().await?;
    released.gives_back_the_originals().await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --slow`"]
async fn the_new_guard_undoes_an_update_that_the_released_one_began() -> Result<()> {
    let mut released = Released::start().await?;
    let target = released.begin_trial("60s").await?;
    let node = released.node().clone();
    node.sh(&format!(
        "systemctl stop refitd; systemctl stop refit-guard; cp /bin/false {GUARD}"
    ))
    .await?;
    released.upgrade().await?;
    let view = node.wait_ended(&target).await?;
    assert_eq!(view.state, Some(State::Degraded), "{view:#?}");
    let reason = view.reason.unwrap_or_default();
    assert!(reason.contains("check held"), "{reason}");
    assert!(released.guard_is_new().await?);
    released.has_its_config("first").await?;
    released.gives_back_the_originals().await
}
