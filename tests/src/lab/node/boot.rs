//! Making a node and starting it. The scripts and files are in `tests/node`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;

use super::{CERTIFICATE, Node, image, script};
use crate::lab::{API_SERVER, Lab, binary, checkout, identity::kubeconfig, tools};

/// Each has one eighth of the pod network, and the first eighth is unused.
const MAX_NODES: u8 = 7;

/// What a node is like. The default is a container without Refit.
#[derive(Clone, Debug, Default)]
pub struct NodeOptions {
    /// A QEMU guest that boots through GRUB, with a kernel of its own.
    pub vm: bool,
    /// `refitd` as a host service, from the first boot.
    pub refitd: bool,
    /// Image archives, imported before the kubelet starts.
    pub images: Vec<PathBuf>,
    /// Further files, by absolute path. They replace the lab's own.
    pub files: Vec<(String, Vec<u8>)>,
    /// Further flags of the kubelet, such as `--node-labels=zone=a`.
    pub kubelet_flags: Vec<String>,
}

impl NodeOptions {
    /// A container with `refitd` as a host service.
    pub fn with_refitd() -> Self {
        Self {
            refitd: true,
            ..Self::default()
        }
    }
}

impl Lab {
    /// Boots `count` nodes, and waits until they are Ready. They are named
    /// `node-1` to `node-7`, in the order of booting.
    pub async fn nodes(&self, count: usize, options: &NodeOptions) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for _ in 0..count {
            nodes.push(self.boot(options).await?);
        }
        try_join_all(nodes.iter().map(Node::wait_ready)).await?;
        Ok(nodes)
    }

    /// Boots one node, and waits until it is Ready.
    pub async fn node(&self, options: &NodeOptions) -> Result<Node> {
        let node = self.boot(options).await?;
        node.wait_ready().await?;
        Ok(node)
    }

    /// Boots a new node, and does not wait for it.
    pub async fn boot(&self, options: &NodeOptions) -> Result<Node> {
        let number = self.nodes_made.fetch_add(1, Ordering::Relaxed) + 1;
        ensure!(number <= MAX_NODES, "a lab has {MAX_NODES} nodes at most");
        let name = format!("node-{number}");
        let (kind, programs): (_, tools::Programs) = match options.vm {
            true => ("vm", VM_PROGRAMS),
            false => ("container", CONTAINER_PROGRAMS),
        };
        tools::install(programs)?;

        let dir = format!("/run/{name}");
        let files = tempfile::tempdir_in(self.dir())?;
        self.write_files(files.path(), number, options)?;
        let prepare = self.command(script("prepare.sh")).arg(image::root()?);
        prepare.args([kind, &dir]).arg(files.path()).run().await?;
        let route = [
            "route",
            "add",
            &pod_network(number),
            "via",
            &address(number),
        ];
        self.command("ip").args(route).run().await?;

        // The sandbox removes the cgroups that are named after its directory.
        let lab = self.dir().file_name().unwrap_or_default().to_string_lossy();
        let run = self.command(script(&format!("{kind}.sh")));
        let run = run.args([number.to_string(), dir, format!("{lab}-{name}")]);
        let run = run.arg(self.logs().join(format!("{name}.pods")));
        let supervisor = run.spawn(&name)?;
        let node = Node {
            name,
            address: address(number),
            pod_network: pod_network(number),
            vm: options.vm,
            supervisor: supervisor.pid()?,
            client: self.client(),
            sandbox: self.sandbox.clone(),
        };
        self.supervisors.lock().await.push(supervisor);
        Ok(node)
    }

    /// Writes the files that differ from node to node, in kubeadm's layout.
    fn write_files(&self, root: &Path, number: u8, options: &NodeOptions) -> Result<()> {
        let write = |path: &str, mode: u32, contents: &[u8]| -> Result<()> {
            let path = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::write(&path, contents)?;
            Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
        };
        let text = |path: &str, contents: String| write(path, 0o644, contents.as_bytes());

        let name = format!("node-{number}");
        text("/etc/hostname", format!("{name}\n"))?;
        text("/etc/machine-id", format!("{:032x}\n", fastrand::u128(..)))?;
        let flags = options.kubelet_flags.join(" ");
        let flags = format!("KUBELET_KUBEADM_ARGS=\"{flags}\"\n");
        text("/var/lib/kubelet/kubeadm-flags.env", flags)?;

        let user = json!({"client-certificate": CERTIFICATE, "client-key": CERTIFICATE});
        let config = serde_saphyr::to_string(&kubeconfig(API_SERVER, &self.ca_pem(), &user))?;
        write("/etc/kubernetes/kubelet.conf", 0o600, config.as_bytes())?;
        text("/etc/kubernetes/pki/ca.crt", self.ca_pem())?;
        let first = "/var/lib/kubelet/pki/kubelet-client-first.pem";
        write(
            first,
            0o600,
            self.authority.kubelet(&name, None)?.as_bytes(),
        )?;
        symlink(first, root.join(&CERTIFICATE[1..]))?;

        let pods = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
            "type": "bridge",
            "isDefaultGateway": true,
            "ipam": {"type": "host-local", "subnet": pod_network(number), "dataDir": "/run/cni"},
        }]});
        text("/etc/cni/net.d/10-pods.conflist", pods.to_string())?;
        if options.vm {
            let address = address(number);
            let network = "[Match]\nName=en*\n[Network]\nGateway=192.0.2.1";
            let network = format!("{network}\nAddress={address}/24\n");
            text("/etc/systemd/network/10-lab.network", network)?;
        }
        if options.refitd {
            write("/usr/bin/refitd", 0o755, &fs::read(binary("refitd"))?)?;
            let unit = fs::read_to_string(checkout().join("systemd/refitd.service"))?;
            text("/usr/lib/systemd/system/refitd.service", unit)?;
        }
        for (index, archive) in options.images.iter().enumerate() {
            let path = format!("/opt/images/{index}.tar");
            write(&path, 0o644, &fs::read(archive)?)?;
        }
        for (path, contents) in &options.files {
            write(path, 0o644, contents)?;
        }
        Ok(())
    }
}

const CONTAINER_PROGRAMS: tools::Programs = &[
    ("systemd-nspawn", "systemd-container"),
    ("systemctl", "systemd"),
];
const VM_PROGRAMS: tools::Programs = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("strip", "binutils"),
    ("mke2fs", "e2fsprogs"),
    ("systemctl", "systemd"),
];

fn address(number: u8) -> String {
    format!("192.0.2.1{number}")
}

fn pod_network(number: u8) -> String {
    format!("203.0.113.{}/27", number * 32)
}
