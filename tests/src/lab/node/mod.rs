//! Nodes that boot systemd, with a real kubelet and containerd: containers or VMs.
//!
//! This file acts on a node as on a machine; `object` reads its Node.

mod boot;
mod image;
mod object;
mod options;

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kube::Client;
use nix::sys::signal::{Signal, kill};

pub use self::{
    image::{PAUSE_IMAGE, python_layer, root as system_root},
    object::is_ready,
    options::{Boot, Hypervisor, NodeOptions, System, Vm},
};
use super::{Command, Lab, checkout, process, sandbox::Sandbox};

/// The capabilities that a container node lacks, because it shares this machine's kernel.
const LIMITS: &str = "--bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog";

/// The link to the kubelet's client certificate and key.
const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// A handle on a node. The node runs until its lab ends.
#[derive(Clone)]
pub struct Node {
    name: String,
    number: u8,
    address: String,
    pod_network: String,
    vm: bool,
    /// The script that restarts it after each shutdown.
    supervisor: u32,
    client: Client,
    sandbox: Arc<Sandbox>,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn number(&self) -> u8 {
        self.number
    }

    /// Its IP address in the lab.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The subnet of its pods.
    pub fn pod_network(&self) -> &str {
        &self.pod_network
    }

    /// A program on the node, as root. It fails while the node is between boots,
    /// and on a VM also while its network is down.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        if self.vm {
            let remote = script("remote.sh");
            let through = [remote.as_os_str(), self.address.as_ref()];
            return self.sandbox.command(program).through(through);
        }
        let target = format!("--target={}", self.machine().unwrap_or_default());
        Command::entering(&[&target, "--all"], program.as_ref(), self.sandbox.logs())
            .through(["setpriv", LIMITS])
    }

    /// A command line that opens a shell on a container node, in whichever boot it is by then.
    pub fn shell_line(&self) -> String {
        let systemd = format!("pgrep -x systemd -P $(pgrep -d, -P {})", self.supervisor);
        format!("nsenter --all --target=$({systemd}) setpriv {LIMITS} bash")
    }

    /// A command line that runs `virsh` on the libvirt of its lab.
    pub fn virsh_line(&self) -> String {
        let init = self.sandbox.init();
        format!("nsenter --target={init} --mount --net --pid virsh")
    }

    /// Runs a shell script that must succeed, and returns its trimmed output.
    pub async fn sh(&self, script: &str) -> Result<String> {
        let output = self.command("sh").args(["-ec", script]).run().await?;
        Ok(output.trim().to_owned())
    }

    pub async fn read(&self, path: &str) -> Result<String> {
        self.command("cat").arg(path).run().await
    }

    /// Whether anything is at this path, even a dangling link.
    pub async fn exists(&self, path: &str) -> Result<bool> {
        let script = r#"if [ -e "$0" ] || [ -L "$0" ]; then echo yes; fi"#;
        let test = self.command("sh").args(["-c", script, path]);
        Ok(!test.run().await?.is_empty())
    }

    /// Writes a file in place, making its directory if need be.
    pub async fn write(&self, path: &str, contents: impl Into<Vec<u8>>) -> Result<()> {
        let script = r#"mkdir -p "$(dirname "$0")" && cat >"$0""#;
        let write = self.command("sh").args(["-c", script, path]);
        write.stdin(contents).run().await.map(drop)
    }

    /// A property of a unit, such as `ActiveState` or `InvocationID`.
    pub async fn unit(&self, unit: &str, property: &str) -> Result<String> {
        let show = ["show", "--value", "--property", property, unit];
        let value = self.command("systemctl").args(show).run().await?;
        Ok(value.trim().to_owned())
    }

    /// The ID of the present boot, from the machine itself.
    pub async fn boot_id(&self) -> Result<String> {
        self.sh("cat /proc/sys/kernel/random/boot_id").await
    }

    /// Its console and journal, over all boots. This is `node-N.log` among the lab's logs.
    pub fn log(&self) -> String {
        process::read_lossy(&self.sandbox.logs().join(format!("{}.log", self.name)))
    }

    /// Gives containerd the images in an archive on this machine.
    pub async fn import_image(&self, archive: &Path) -> Result<()> {
        let import = ["--namespace=k8s.io", "images", "import", "-"];
        let import = self.command("ctr").args(import).stdin(fs::read(archive)?);
        import.run().await.map(drop)
    }

    /// Imports the pause image again whenever the kubelet starts. Under disk
    /// pressure the kubelet deletes it, and the lab has no registry to pull it from.
    pub async fn keep_pause_image(&self) -> Result<()> {
        let (ctr, archive) = ("/usr/bin/ctr --namespace=k8s.io images", "/opt/pause.tar");
        let drop_in = format!("[Service]\nExecStartPre=-{ctr} import {archive}\n");
        let path = "/usr/lib/systemd/system/kubelet.service.d/30-pause.conf";
        self.write(path, drop_in).await?;
        let script = format!("{ctr} export {archive} {PAUSE_IMAGE}; systemctl daemon-reload");
        self.sh(&script).await.map(drop)
    }

    /// Reboots it through systemd, and waits until it is Ready in the new boot.
    pub async fn reboot(&self) -> Result<()> {
        let before = self.boot_id().await?;
        // The command may not outlive the shutdown that it starts.
        self.command("systemctl").arg("reboot").output().await?;
        self.wait_rebooted(&before).await
    }

    /// Cuts its power; it then boots again. Only a VM loses what it had not synced.
    pub fn cut_power(&self) -> Result<()> {
        let machine = self.machine().context("the node is between boots")?;
        Ok(kill(process::to_pid(machine), Signal::SIGKILL)?)
    }

    /// Shuts it down for good. Its Node stays.
    pub async fn power_off(&self) -> Result<()> {
        // The command may not outlive the shutdown that it starts.
        self.command("systemctl").arg("poweroff").output().await?;
        self.eventually("its shutdown", async || {
            ensure!(self.machine().is_none(), "it runs");
            Ok(())
        })
        .await?;
        // A container's network outlives it, and would still refuse connections.
        if self.vm {
            Ok(())
        } else {
            self.disconnect().await
        }
    }

    /// Drops all its traffic, through reboots too, until [`reconnect`](Self::reconnect).
    pub async fn disconnect(&self) -> Result<()> {
        self.on_bridge(r#"touch "/run/$0/unplugged"; ip link set "$0" nomaster"#)
            .await
    }

    pub async fn reconnect(&self) -> Result<()> {
        self.on_bridge(r#"rm -f "/run/$0/unplugged"; ip link set "$0" master br0"#)
            .await
    }

    async fn on_bridge(&self, script: &str) -> Result<()> {
        let command = self.sandbox.command("sh").args(["-ec", script, &self.name]);
        self.eventually("its link", async || command.clone().run().await.map(drop))
            .await
    }

    /// QEMU's process, or a container's systemd. Until it has that name, a
    /// container's first process may still see this machine's files.
    fn machine(&self) -> Option<u32> {
        let named = |prefix: &'static str| {
            move |pid: &u32| {
                let name = fs::read_to_string(format!("/proc/{pid}/comm"));
                name.is_ok_and(|name| name.starts_with(prefix))
            }
        };
        let children = process::children(self.supervisor).into_iter();
        if !self.vm {
            return children
                .flat_map(process::children)
                .find(named("systemd\n"));
        }
        // libvirt's QEMU detaches itself.
        let adopted = process::children(self.sandbox.init()).into_iter();
        let guest = format!("guest={},", self.name);
        let is_this = |pid: &u32| {
            let words = fs::read_to_string(format!("/proc/{pid}/cmdline"));
            words.is_ok_and(|words| words.contains(&guest))
        };
        children.chain(adopted.filter(is_this)).find(named("qemu"))
    }
}

impl Lab {
    /// Gives a node a new client certificate, as the kubelet's rotation does: in
    /// a new file, to which the link then moves. The API server refuses it once
    /// `lifetime` has passed. The kubelet starts to use it when it next connects.
    pub async fn rotate_certificate(&self, node: &Node, lifetime: Option<Duration>) -> Result<()> {
        let serial = fastrand::u32(..);
        let file = format!("/var/lib/kubelet/pki/kubelet-client-{serial}.pem");
        let pem = self.authority.kubelet(node.name(), lifetime)?;
        node.write(&file, pem).await?;
        let switch = format!("ln -s {file} {file}.link; mv -T {file}.link {CERTIFICATE}");
        node.sh(&switch).await.map(drop)
    }
}

fn script(name: &str) -> PathBuf {
    checkout().join("tests/node").join(name)
}
