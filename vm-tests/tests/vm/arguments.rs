//! Good changes to the kernel.

use anyhow::Result;
use refit_tests::manifests;

use crate::{cluster, kernel_arguments};

/// Does to /boot what a newer kernel's package does, with the present kernel's files.
const UPGRADE: &str = r#"
    for file in vmlinuz initrd.img; do cp "/boot/$file-$(uname -r)" "/boot/$file-99.0"; done
    DEB_MAINT_PARAMS=configure /etc/kernel/postinst.d/zz-update-grub 99.0 /boot/vmlinuz-99.0"#;

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn a_sysctl_and_kernel_arguments_outlast_a_kernel_upgrade() -> Result<()> {
    let cluster = cluster(0).await?;
    let vm = &cluster.nodes[0];
    let swappiness = async || vm.sh("sysctl -n vm.swappiness").await;
    let command_line = async || vm.sh("cat /proc/cmdline").await;

    let boot = vm.boot_id().await?;
    let sysctl = [("/etc/sysctl.d/50-swap.conf", "vm.swappiness = 7\n")];
    let sysctl = manifests::files("50-sysctl", &sysctl);
    cluster.roll_out(&sysctl).await?;
    assert_eq!(swappiness().await?, "7");
    assert_eq!(vm.boot_id().await?, boot);

    let arguments = [
        "hugepagesz=2M",
        "hugepages=16",
        r#"a=1 b="x y""#,
        "a=1",
        "c=$d;e",
    ];
    let config = kernel_arguments(&arguments);
    // GRUB puts the quotes around the whole argument, which means the same to the kernel.
    let expected = r#"hugepagesz=2M hugepages=16 a=1 "b=x y" a=1 c=$d;e"#;
    cluster.roll_out(&config).await?;
    let line = command_line().await?;
    assert!(line.contains(expected), "{line}");
    assert_eq!(vm.sh("sysctl -n vm.nr_hugepages").await?, "16");

    vm.sh(UPGRADE).await?;
    vm.reboot().await?;
    let line = command_line().await?;
    assert!(line.contains("vmlinuz-99.0"), "{line}");
    assert!(line.contains(expected), "{line}");
    assert!(
        line.contains("console=ttyS0") && !line.contains("panic="),
        "{line}"
    );
    assert_eq!(swappiness().await?, "7");

    cluster.roll_back(&config).await?;
    let line = command_line().await?;
    assert!(
        line.contains("vmlinuz-99.0") && !line.contains("hugepages"),
        "{line}"
    );
    let left = "grep -rIl hugepages /boot/grub /etc/default || true";
    assert_eq!(vm.sh(left).await?, "");
    Ok(())
}
