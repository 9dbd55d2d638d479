//! `refitd` by hand on a running node.

use anyhow::Result;
use refit_tests::{Lab, NodeOptions, manifests};
use serde_json::json;

use crate::{at_boot, mentions};

#[tokio::test]
async fn apply_makes_the_same_trial_with_no_cluster() -> Result<()> {
    let lab = Lab::cluster().await?;
    let node = lab.node(&NodeOptions::with_refitd()).await?;
    let apply = async |config: &str| {
        node.write("/root/config.yaml", config).await?;
        node.command("refitd")
            .args(["apply", "-f", "/root/config.yaml"])
            .output()
            .await
    };
    let good = manifests::kubelet_config("pods", json!({"maxPods": 150}));
    mentions(
        &apply(&good).await?.stderr,
        &["another refitd manages this node"],
    )?;
    node.sh("systemctl disable --now refitd").await?;

    let applied = apply(&good).await?;
    assert_eq!(applied.code, 0, "{applied:?}");
    assert_eq!(node.pod_capacity().await?, 150);

    let boot = node.boot_id().await?;
    let applied = apply(&at_boot("fails.service", "/bin/false")).await?;
    mentions(&applied.stdout, &["unit fails.service", "reboot"])?;
    node.wait_rebooted(&boot).await?;
    node.eventually("the rollback", async || {
        mentions(&node.sh("refitd recover").await?, &["The node is on "])
    })
    .await?;
    assert!(!node.exists("/etc/systemd/system/fails.service").await?);
    assert_eq!(node.pod_capacity().await?, 150);

    node.sh("refitd uninstall").await?;
    assert_eq!(node.unit("refit-guard", "LoadState").await?, "not-found");
    Ok(())
}
