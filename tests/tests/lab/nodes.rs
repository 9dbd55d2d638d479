use std::fs;

use anyhow::{Result, ensure};
use refit_tests::{Lab, NodeOptions, lab::PAUSE_IMAGE, manifests};
use serde_json::json;

#[tokio::test]
async fn a_container_node_reboots_and_cannot_change_this_machine() -> Result<()> {
    let lab = Lab::cluster().await?;
    let node = lab.node(&NodeOptions::default()).await?;
    let container =
        json!({"name": "root", "image": PAUSE_IMAGE, "securityContext": {"privileged": true}});
    let pod = json!({"containers": [container]});
    lab.apply(&manifests::deployment("root", 1, pod)).await?;
    lab.wait_available("root").await?;

    // Opening for append writes nothing, so a failure here harms nothing.
    let probe = "for file in /proc/sys/vm/swappiness /proc/sysrq-trigger /sys/kernel/mm/*/enabled
        do if (: >>$file) 2>/dev/null; then echo $file; fi; done";
    assert_eq!(node.sh(probe).await?, "");
    let exec = lab.kubectl(&["exec", "deploy/root", "--", "/busybox", "sh", "-c", probe]);
    assert_eq!(exec.run().await?, "");

    node.write("/etc/kept/file", "kept").await?;
    node.disconnect().await?;
    let ping = "busybox ping -c1 -W1 192.0.2.1";
    assert!(node.sh(ping).await.is_err());
    node.reconnect().await?;
    node.eventually("a ping", async || node.sh(ping).await)
        .await?;

    lab.rotate_certificate(&node, None).await?;
    node.reboot().await?;
    let boot = node.boot_id().await?;
    node.cut_power()?;
    node.wait_rebooted(&boot).await?;
    assert_eq!(node.read("/etc/kept/file").await?, "kept");
    assert!(node.log().contains("kubelet["));

    let name = lab.dir().file_name().unwrap().to_str().unwrap().to_owned();
    drop(lab);
    for hierarchy in ["", "unified", "systemd"] {
        let groups = fs::read_dir(format!("/sys/fs/cgroup/{hierarchy}"));
        for group in groups.into_iter().flatten() {
            let path = group?.path();
            ensure!(!path.to_string_lossy().contains(&name), "{path:?} is left");
        }
    }
    Ok(())
}
