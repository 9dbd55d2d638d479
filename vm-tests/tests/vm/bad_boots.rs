//! Configs with which a machine never finishes booting.

use anyhow::{Result, ensure};
use refit_proto::node::{Progress, State};
use refit_tests::{
    Cluster, Witness, eventually,
    lab::{Hypervisor, System, Vm},
    manifests,
};
use serde_json::json;

use crate::{cluster, cluster_on};

/// Returns the node's reason.
pub async fn undoes_itself(cluster: &Cluster, config: &str) -> Result<String> {
    let vm = &cluster.nodes[0];
    let old = vm.view().await?.current;
    let witness = Witness::start(cluster).await?;
    let target = cluster.apply_config(config).await?;

    let view = vm.wait_ended(&target).await?;
    assert_eq!(view.state, Some(State::Degraded), "{view:#?}");
    assert_eq!(view.progress(), Progress::Failed, "{view:#?}");
    assert_eq!(view.current, old);
    vm.wait_ready().await?;
    assert!(!vm.is_cordoned().await?);

    eventually("the rollout to halt", async || {
        let status = cluster.pool("worker").await?.status.unwrap_or_default();
        let failed = status.failed_target.as_ref();
        ensure!(failed.is_some_and(|failed| failed.halted), "{status:#?}");
        Ok(())
    })
    .await?;
    assert_eq!(Vec::from_iter(witness.take().worked), [vm.name()]);
    cluster.roll_back(config).await?;
    Ok(view.reason.unwrap_or_default())
}

#[tokio::test]
async fn a_kernel_argument_that_panics_a_guest_of_libvirt() -> Result<()> {
    let vm = Vm {
        hypervisor: Hypervisor::Libvirt,
        ..Vm::default()
    };
    a_panic_is_undone(&cluster_on(System::Debian12, vm, 1).await?).await
}

pub async fn a_panic_is_undone(cluster: &Cluster) -> Result<()> {
    let vm = &cluster.nodes[0];

    // Without its initramfs this kernel finds no root file system.
    let panics = json!({"kernelArguments": ["rdinit=/missing"]});
    let panics = manifests::machine_config("60-panic", panics);
    let reason = undoes_itself(cluster, &panics).await?;
    assert!(reason.contains("rdinit=/missing"), "{reason}");
    assert_eq!(vm.log().matches("Kernel panic - not syncing").count(), 1);
    let left = "grep -rIl rdinit=/missing /boot /etc/default /etc/kernel /proc/cmdline || true";
    assert_eq!(vm.sh(left).await?, "");
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn a_required_mount_that_ends_the_boot_in_emergency_mode() -> Result<()> {
    let cluster = cluster(1).await?;
    let vm = &cluster.nodes[0];

    let contents = "[Unit]\nBefore=local-fs.target\n\
        [Mount]\nWhat=/srv/missing.img\nWhere=/data\nType=ext4\n\
        [Install]\nRequiredBy=local-fs.target\n";
    let unit = json!({"name": "data.mount", "enabled": true, "contents": contents});
    let spec = json!({"config": {"systemd": {"units": [unit]}}});
    let reason = undoes_itself(&cluster, &manifests::machine_config("50-data", spec)).await?;
    assert!(reason.contains("data.mount"), "{reason}");
    assert!(vm.log().contains("emergency.target"));
    assert_eq!(vm.sh("find /etc/systemd -name data.mount").await?, "");
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn a_config_that_leaves_the_root_read_only() -> Result<()> {
    let cluster = cluster(1).await?;
    let unit = json!({"name": "systemd-remount-fs.service", "mask": true});
    let spec = json!({"config": {"systemd": {"units": [unit]}}});
    let reason = undoes_itself(&cluster, &manifests::machine_config("50-frozen", spec)).await?;
    assert!(reason.contains("read-only"), "{reason}");
    Ok(())
}
