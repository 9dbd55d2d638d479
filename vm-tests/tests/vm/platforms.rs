//! The main job and a rollback with each firmware, boot loader and hypervisor.

use anyhow::{Result, ensure};
use refit_tests::{
    Cluster, Node,
    lab::{Boot, Hypervisor, PAUSE_IMAGE, System, Vm},
    main_job, manifests, scenarios,
};
use serde_json::json;

use crate::{
    arguments::{ARGUMENTS, EXPECTED, arguments_reach_the_kernel},
    bad_boots::{a_panic_is_undone, undoes_itself},
    cluster_on, kernel_arguments,
};

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn bios_and_grub_through_libvirt() -> Result<()> {
    let vm = Vm {
        hypervisor: Hypervisor::Libvirt,
        ..Vm::default()
    };
    let cluster = &cluster_on(System::Debian12, vm, 0).await?;
    let vm = &cluster.nodes[0];
    scenarios![
        arguments_reach_the_kernel(cluster, vm),
        a_panic_is_undone(cluster),
        the_arguments_are_the_default(vm),
        it_is_back_after_a_power_cut(vm),
    ]
    .until_failure()
    .await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn uefi_and_grub_with_a_watchdog() -> Result<()> {
    let vm = Vm {
        boot: Boot::UefiGrub,
        ..Vm::default()
    };
    let cluster = &cluster_on(System::Debian13, vm, 0).await?;
    let vm = &cluster.nodes[0];
    scenarios![
        the_guard_runs_although_var_is_noexec(vm),
        arguments_reach_the_kernel(cluster, vm),
        a_panic_is_undone(cluster),
        the_arguments_are_the_default(vm),
        a_hang_is_reset_and_undone(cluster, vm),
    ]
    .until_failure()
    .await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn uefi_and_systemd_boot() -> Result<()> {
    let vm = Vm {
        boot: Boot::SystemdBoot,
        ..Vm::default()
    };
    let cluster = &cluster_on(System::Debian13, vm, 0).await?;
    let vm = &cluster.nodes[0];
    scenarios![
        arguments_reach_the_kernel(cluster, vm),
        a_new_kernel_becomes_the_default(vm),
        a_panic_is_undone(cluster),
        the_arguments_are_the_default(vm),
        a_unified_image_is_refused(cluster, vm),
        deleting_the_arguments_keeps_the_new_kernel(cluster, vm),
    ]
    .until_failure()
    .await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn cgroups_as_in_production() -> Result<()> {
    let vm = Vm {
        cgroups: true,
        ..Vm::default()
    };
    let cluster = &cluster_on(System::Debian13, vm, 0).await?;
    let vm = &cluster.nodes[0];
    let boot = vm.boot_id().await?;
    let limits = json!({"cpu": "1", "memory": "64Mi"});
    let container = json!({"name": "idle", "image": PAUSE_IMAGE, "resources": {"limits": limits}});
    cluster
        .apply(&manifests::deployment(
            "pinned",
            1,
            json!({"containers": [container]}),
        ))
        .await?;
    let has_processors = async |expected: &str| {
        let pod = "/sys/fs/cgroup/kubepods.slice/kubepods-pod*.slice";
        let script = format!(
            "cd $(dirname $(grep -l 67108864 {pod}/*.scope/memory.max)); cat cpuset.cpus.effective"
        );
        let check = async || {
            let found = vm.sh(&script).await?;
            ensure!(found == expected, "{found}");
            Ok(())
        };
        vm.eventually("the pod's cgroup", check).await
    };
    has_processors("0-1").await?;

    // The pod takes the one processor that is not reserved, which leaves none for an agent.
    let trial = json!({"rollout": {"trial": {"skip": ["Room"]}}});
    cluster.patch_pool("worker", trial).await?;
    let policy = json!({"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"});
    let policy = manifests::kubelet_config("cpus", policy);
    cluster.roll_out(&policy).await?;
    has_processors("1").await?;
    let greedy =
        manifests::kubelet_config("greedy", json!({"systemReserved": {"memory": "900Gi"}}));
    main_job::undone(cluster, "worker", &greedy).await?;
    has_processors("1").await?;
    cluster.roll_back(&policy).await?;
    has_processors("0-1").await?;
    assert_eq!(vm.boot_id().await?, boot);

    let hog = [
        "exec",
        "deployment/pinned",
        "--",
        "/busybox",
        "tail",
        "/dev/zero",
    ];
    let killed = cluster.kubectl(&hog).output().await?;
    assert_eq!(killed.code, 137, "{killed:?}");
    Ok(())
}

/// After the panic, the default entry was booted.
async fn the_arguments_are_the_default(vm: &Node) -> Result<()> {
    let line = vm.sh("cat /proc/cmdline").await?;
    assert!(
        line.contains(EXPECTED) && !line.contains("panic="),
        "{line}"
    );
    Ok(())
}

async fn it_is_back_after_a_power_cut(vm: &Node) -> Result<()> {
    let boot = vm.boot_id().await?;
    vm.cut_power()?;
    vm.wait_rebooted(&boot).await
}

async fn the_guard_runs_although_var_is_noexec(vm: &Node) -> Result<()> {
    vm.sh("test -d /sys/firmware/efi; mountpoint /boot; findmnt /var | grep noexec")
        .await?;
    assert_eq!(vm.unit("refit-guard", "ActiveState").await?, "active");
    Ok(())
}

async fn a_hang_is_reset_and_undone(cluster: &Cluster, vm: &Node) -> Result<()> {
    vm.write("/etc/refit/refitd.toml", "watchdog-timeout = \"30s\"\n")
        .await?;
    // With no timeout after a panic, the kernel stops for good.
    let contents = "[Service]\nType=oneshot\n\
        ExecStart=/bin/sh -c 'echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger'\n\
        [Install]\nWantedBy=multi-user.target\n";
    let unit = json!({"name": "hangs.service", "enabled": true, "contents": contents});
    let spec = json!({"config": {"systemd": {"units": [unit]}}});
    let reason = undoes_itself(cluster, &manifests::machine_config("50-hang", spec)).await?;
    assert!(
        reason.contains("the hardware watchdog reset the node"),
        "{reason}"
    );
    assert_eq!(vm.sh("find /etc/systemd -name hangs.service").await?, "");
    assert_eq!(
        vm.sh("cat /sys/class/watchdog/watchdog0/state").await?,
        "inactive"
    );
    Ok(())
}

/// Does what a newer kernel's package does, with the present kernel's files.
async fn a_new_kernel_becomes_the_default(vm: &Node) -> Result<()> {
    let files = "/boot/vmlinuz-$(uname -r) /boot/initrd.img-$(uname -r)";
    vm.sh(&format!("kernel-install add 99.0 {files}"))
        .await
        .map(drop)
}

async fn a_unified_image_is_refused(cluster: &Cluster, vm: &Node) -> Result<()> {
    let image = "/boot/efi/EFI/Linux/unified.efi";
    let build = format!("ukify build --linux=/boot/vmlinuz-$(uname -r) --uname=1 --output={image}");
    vm.sh(&format!("{build}; bootctl set-default unified.efi"))
        .await?;
    let more = manifests::machine_config("60-more", json!({"kernelArguments": ["more"]}));
    let reason = main_job::undone(cluster, "worker", &more).await?;
    assert!(
        reason.contains("unified.efi, is a unified kernel image"),
        "{reason}"
    );
    vm.sh(&format!("bootctl set-default ''; rm {image}"))
        .await
        .map(drop)
}

async fn deleting_the_arguments_keeps_the_new_kernel(cluster: &Cluster, vm: &Node) -> Result<()> {
    cluster.roll_back(&kernel_arguments(&ARGUMENTS)).await?;
    let line = vm.sh("cat /proc/cmdline").await?;
    assert!(
        line.contains("99.0") && !line.contains("hugepages"),
        "{line}"
    );
    let left = "grep -rE 'hugepages|refit' /boot/efi/loader/entries /etc/kernel/cmdline || true";
    assert_eq!(vm.sh(left).await?, "");
    Ok(())
}
