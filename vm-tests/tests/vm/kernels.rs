//! Kernels from packages.

use std::fs;

use anyhow::{Result, ensure};
use refit_tests::{
    Cluster, Node,
    lab::{Deb, Repository, System, system_root, tools},
    main_job, manifests,
};
use serde_json::{Value, json};

use crate::cluster;

/// The kernels, and all that says which of them boots.
const BOOT: &str = "uname -r; ls /boot /etc/default/grub.d; cat /boot/grub/grub.cfg; dpkg --audit";

fn config(repository: &Repository, mut spec: Value) -> String {
    spec["files"] = repository.files().into();
    manifests::machine_config("50-kernel", spec)
}

/// A package that makes itself the default, as every kernel's does.
fn broken_kernel(release: &str, image: Vec<u8>) -> Deb {
    let update_grub =
        format!("DEB_MAINT_PARAMS=$1 /etc/kernel/postinst.d/zz-update-grub {release}");
    Deb::new(&format!("linux-image-{release}"), "1")
        .file(&format!("/boot/vmlinuz-{release}"), image)
        .file(&format!("/boot/initrd.img-{release}"), "no initramfs")
        .script("postinst", &update_grub)
        .script("postrm", &update_grub)
}

async fn is_undone(
    cluster: &Cluster,
    vm: &Node,
    repository: &Repository<'_>,
    release: &str,
) -> Result<()> {
    let before = vm.sh(BOOT).await?;
    let config = config(
        repository,
        json!({"packages": [{"name": format!("linux-image-{release}")}]}),
    );
    let reason = main_job::undone(cluster, "worker", &config).await?;
    ensure!(
        reason.starts_with(&format!("kernel {release}: the node came back on 6.1.")),
        "{reason}"
    );
    assert_eq!(vm.sh(BOOT).await?, before);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn a_kernel_that_cannot_boot_is_tried_once() -> Result<()> {
    let cluster = &cluster(0).await?;
    let (vm, server) = (&cluster.nodes[0], cluster.web_server().await?);
    let repository = &cluster.repository(&server).await?;
    let image = format!(
        "boot/vmlinuz-{}",
        vm.sh("mkdir -p /etc/default/grub.d; uname -r").await?
    );
    let image = fs::read(system_root(System::Debian12)?.join(image))?;
    repository
        .add(&[
            broken_kernel("9.1-panics", image),
            broken_kernel("9.2-garbage", b"no kernel".into()),
        ])
        .await?;

    is_undone(cluster, vm, repository, "9.1-panics").await?;
    assert_eq!(vm.log().matches("Kernel panic").count(), 1);
    is_undone(cluster, vm, repository, "9.2-garbage").await
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask test --vm`"]
async fn the_real_time_kernel_is_kept_and_goes_with_its_config() -> Result<()> {
    let cluster = &cluster(0).await?;
    let (vm, server) = (&cluster.nodes[0], cluster.web_server().await?);
    let repository = &cluster.repository(&server).await?;
    let debs =
        fs::read_dir(tools::debs("linux-image-rt-amd64")?)?.map(|entry| entry.unwrap().path());
    repository
        .add_files(
            &debs
                .filter(|path| path.extension().is_some())
                .collect::<Vec<_>>(),
        )
        .await?;
    // An initramfs with every driver would take an hour under emulation.
    vm.sh("printf 'MODULES=dep\\nCOMPRESSLEVEL=1\\n' >/etc/initramfs-tools/conf.d/small; mkdir -p /etc/default/grub.d").await?;
    let (before, config) = (
        vm.sh(BOOT).await?,
        config(repository, json!({"kernelType": "realtime"})),
    );

    cluster.roll_out(&config).await?;
    drop(server);
    vm.reboot().await?;
    let running = vm.sh("uname -r; cat /proc/cmdline").await?;
    assert!(
        running.contains("-rt-amd64") && !running.contains("panic="),
        "{running}"
    );

    cluster.roll_back(&config).await?;
    assert_eq!(vm.sh(BOOT).await?, before);
    Ok(())
}
