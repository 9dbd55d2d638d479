//! Good changes to the kernel.

use anyhow::Result;
use refit_tests::{Cluster, Node, manifests, scenarios};

use crate::{cluster, kernel_arguments};

pub const ARGUMENTS: [&str; 5] = [
    "hugepagesz=2M",
    "hugepages=16",
    r#"a=1 b="x y""#,
    "a=1",
    "c=$d;e",
];
/// The boot loaders get the quotes around the whole argument, which means the same to the kernel.
pub const EXPECTED: &str = r#"hugepagesz=2M hugepages=16 a=1 "b=x y" a=1 c=$d;e"#;

/// Does to /boot what a newer kernel's package does, with the present kernel's files.
const UPGRADE: &str = r#"
    for file in vmlinuz initrd.img; do cp "/boot/$file-$(uname -r)" "/boot/$file-99.0"; done
    DEB_MAINT_PARAMS=configure /etc/kernel/postinst.d/zz-update-grub 99.0 /boot/vmlinuz-99.0"#;

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn a_sysctl_and_kernel_arguments_outlast_a_kernel_upgrade() -> Result<()> {
    let cluster = cluster(0).await?;
    let vm = &cluster.nodes[0];
    scenarios![
        a_sysctl_needs_no_reboot(&cluster, vm),
        arguments_reach_the_kernel(&cluster, vm),
        both_outlast_an_upgrade(vm),
        deleting_the_arguments_keeps_the_new_kernel(&cluster, vm),
    ]
    .sequentially()
    .await
}

async fn a_sysctl_needs_no_reboot(cluster: &Cluster, vm: &Node) -> Result<()> {
    let boot = vm.boot_id().await?;
    let sysctl = [("/etc/sysctl.d/50-swap.conf", "vm.swappiness = 7\n")];
    let sysctl = manifests::files("50-sysctl", &sysctl);
    cluster.roll_out(&sysctl).await?;
    assert_eq!(vm.sh("sysctl -n vm.swappiness").await?, "7");
    assert_eq!(vm.boot_id().await?, boot);
    Ok(())
}

pub async fn arguments_reach_the_kernel(cluster: &Cluster, vm: &Node) -> Result<()> {
    cluster.roll_out(&kernel_arguments(&ARGUMENTS)).await?;
    let line = vm.sh("cat /proc/cmdline").await?;
    assert!(line.contains(EXPECTED), "{line}");
    assert_eq!(vm.sh("sysctl -n vm.nr_hugepages").await?, "16");
    Ok(())
}

async fn both_outlast_an_upgrade(vm: &Node) -> Result<()> {
    vm.sh(UPGRADE).await?;
    vm.reboot().await?;
    let line = vm.sh("cat /proc/cmdline").await?;
    assert!(line.contains("vmlinuz-99.0"), "{line}");
    assert!(line.contains(EXPECTED), "{line}");
    assert!(
        line.contains("console=ttyS0") && !line.contains("panic="),
        "{line}"
    );
    assert_eq!(vm.sh("sysctl -n vm.swappiness").await?, "7");
    Ok(())
}

async fn deleting_the_arguments_keeps_the_new_kernel(cluster: &Cluster, vm: &Node) -> Result<()> {
    cluster.roll_back(&kernel_arguments(&ARGUMENTS)).await?;
    let line = vm.sh("cat /proc/cmdline").await?;
    assert!(
        line.contains("vmlinuz-99.0") && !line.contains("hugepages"),
        "{line}"
    );
    let left = "grep -rIl hugepages /boot/grub /etc/default || true";
    assert_eq!(vm.sh(left).await?, "");
    Ok(())
}
