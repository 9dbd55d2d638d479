//! The Debian system that every node starts from.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use refit_packaging::{Tree, write_image};
use serde_json::json;

use crate::lab::tools;

/// The image of the lab's pods, and of their sandboxes. It has `/busybox`.
pub const PAUSE_IMAGE: &str = "localhost/pause:1";

/// Its name in the cache. Raise the number with any change to what this file builds.
const NAME: &str = "node-1";
const PACKAGES: &str = "systemd systemd-sysv dbus udev kmod procps iproute2 iptables \
    containerd runc containernetworking-plugins busybox-static ca-certificates \
    openssh-server openssh-client linux-image-cloud-amd64 grub-pc-bin grub2-common";

/// The system's root directory.
pub fn root() -> Result<PathBuf> {
    let kubelet = tools::kubernetes()?.join("kubelet");
    let dir = tools::cached(NAME, "a Debian 12 system for nodes", |dir| {
        tools::install(&[("mmdebstrap", "mmdebstrap")])?;
        let root = dir.join("root");
        fs::create_dir_all(dir)?;
        // In a namespace of its own, an interrupted build leaves no mount behind.
        tools::run(
            Command::new("unshare")
                .args(["--mount", "mmdebstrap", "--quiet", "--variant=minbase"])
                .arg(format!("--include={PACKAGES}"))
                .arg("bookworm")
                .arg(&root)
                .env("PATH", tools::SYSTEM_PATH),
        )?;
        fs::copy(kubelet, root.join("usr/bin/kubelet"))?;
        fs::write(root.join("etc/resolv.conf"), "")?;
        fs::create_dir_all(root.join("opt/images"))?;
        let archive = root.join("opt/images/pause.tar");
        pause_image(&root.join("usr/bin/busybox"), &archive)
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
    write_image(archive, PAUSE_IMAGE, &config, layer)
}
