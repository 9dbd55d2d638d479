//! The Debian systems that nodes start from.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use refit_packaging::{Architecture, Tree, write_image};
use serde_json::json;

use super::System;
use crate::lab::{Kubernetes, tools};

/// The image of the lab's pods, and of their sandboxes. It has `/busybox`.
pub const PAUSE_IMAGE: &str = "localhost/pause:1";

/// Part of the names in the cache. Raise it with any change to what this file builds.
const REVISION: u32 = 3;
const PACKAGES: &str = "systemd systemd-sysv dbus udev kmod procps iproute2 iptables \
    containerd runc containernetworking-plugins busybox-static ca-certificates \
    openssh-server openssh-client sudo linux-image-cloud-amd64 grub-pc-bin grub2-common";

/// A system's root directory.
pub fn root(system: System) -> Result<PathBuf> {
    let (suite, further) = match system {
        System::Debian12 => ("bookworm", ""),
        System::Debian13 => (
            "trixie",
            "grub-efi-amd64-bin systemd-boot systemd-boot-efi systemd-ukify",
        ),
    };
    let what = format!("Debian {suite} for nodes");
    let dir = tools::cached(&format!("node-{suite}-{REVISION}"), &what, |dir| {
        let root = dir.join("root");
        tools::bootstrap(suite, "minbase", &format!("{PACKAGES} {further}"), &root)?;
        fs::write(root.join("etc/resolv.conf"), "")?;
        fs::create_dir_all(root.join("opt/images"))?;
        let archive = root.join("opt/images/pause.tar");
        pause_image(&root.join("usr/bin/busybox"), &archive)
    })?;
    Ok(dir.join("root"))
}

/// A directory to lay over a system's root, which has these programs in `usr/bin`.
pub fn layer(kubernetes: Kubernetes, programs: &[&str]) -> Result<PathBuf> {
    let (source, minor) = (kubernetes.programs()?, kubernetes.minor());
    let name = format!("node-{}-{minor}", programs.join("-"));
    let dir = tools::cached(&name, &format!("Kubernetes {minor} for nodes"), |dir| {
        let bin = dir.join("root/usr/bin");
        fs::create_dir_all(&bin)?;
        for program in programs {
            fs::copy(source.join(program), bin.join(program))?;
        }
        Ok(())
    })?;
    Ok(dir.join("root"))
}

/// One of [`NodeOptions::layers`](super::NodeOptions::layers), which gives Debian 12 `/usr/bin/python3`.
pub fn python_layer() -> Result<PathBuf> {
    let dir = tools::cached("node-python-bookworm", "Python for nodes", |dir| {
        let root = dir.join("root");
        tools::bootstrap("bookworm", "extract", "python3", &root)?;
        // On a node `/lib` is a link, which would hide what the packages have there.
        if !root.join("lib").is_symlink() {
            let mut copy = Command::new("cp");
            tools::run(copy.args(["-a", "lib/.", "usr/lib"]).current_dir(&root))?;
        }
        Ok(())
    })?;
    Ok(dir.join("root"))
}

/// Writes an image of BusyBox alone, whose process waits. It handles SIGTERM:
/// by default PID 1 ignores that, which would delay each reboot by 90 s.
fn pause_image(busybox: &Path, archive: &Path) -> Result<()> {
    let mut layer = Tree::new();
    layer.program("busybox", busybox)?;
    let wait = "trap exit TERM; /busybox sleep inf & wait";
    let config = json!({"Entrypoint": ["/busybox", "sh", "-c", wait]});
    let layers = [(Architecture::host()?, layer.tar()?)];
    write_image(archive, PAUSE_IMAGE, &config, &layers)
}
