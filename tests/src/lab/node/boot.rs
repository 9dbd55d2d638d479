//! Making a node and starting it. The scripts and files are in `tests/node`.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    sync::atomic::Ordering,
};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;

use super::{CERTIFICATE, Node, NodeOptions, image, script};
use crate::lab::{Family, Kubernetes, Lab, binary, checkout, identity::kubeconfig, tools};

/// Each has one eighth of the pod network, and the first eighth is unused.
const MAX_NODES: u8 = 7;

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

    /// Boots a new node. It waits only for kubeadm, in a lab that has it.
    pub async fn boot(&self, options: &NodeOptions) -> Result<Node> {
        let number = self.nodes_made.fetch_add(1, Ordering::Relaxed) + 1;
        ensure!(number <= MAX_NODES, "a lab has {MAX_NODES} nodes at most");
        let name = format!("node-{number}");
        let family = self.sandbox.family;
        let (address, pod_network) = (family.node(number), family.pods(number));
        for programs in options.programs() {
            tools::install(programs)?;
        }

        let dir = format!("/run/{name}");
        self.prepare(&dir, number, options).await?;
        let route = ["route", "add", &pod_network, "via", &address.to_string()];
        self.command("ip").args(route).run().await?;

        let run = self.command(script(options.supervisor()));
        let run = run.args([number.to_string(), dir]);
        let run = match options.vm {
            Some(vm) => run.arg(if vm.cgroups { "2" } else { "1" }),
            None => {
                // The sandbox removes the cgroups that are named after its directory.
                let lab = self.dir().file_name().unwrap_or_default().to_string_lossy();
                run.arg(format!("{lab}-{name}"))
                    .arg(self.logs().join(format!("{name}.pods")))
                    .args([family.on_bridge(address), family.gateway().to_string()])
            }
        };
        let supervisor = run.spawn(&name)?;
        let node = Node {
            name,
            number,
            address: address.to_string(),
            pod_network,
            vm: options.vm.is_some(),
            supervisor: supervisor.pid()?,
            client: self.client(),
            sandbox: self.sandbox.clone(),
        };
        self.supervisors.lock().await.push(supervisor);
        if self.has_kubeadm() {
            self.enlist(&node, number).await?;
        }
        Ok(node)
    }

    fn has_kubeadm(&self) -> bool {
        self.kubeadm_control_planes > 0
    }

    /// Makes its root file system in `dir`, and a VM's disk.
    async fn prepare(&self, dir: &str, number: u8, options: &NodeOptions) -> Result<()> {
        let (mut trees, mut programs) = (options.trees(), vec!["kubelet"]);
        if self.has_kubeadm() {
            trees.push("kubeadm");
            programs.push("kubeadm");
        }
        let mut layers = Vec::new();
        if self.is_complete() {
            trees.push("complete");
            programs.push("kube-proxy");
            layers.push(Self::coredns_layer()?);
        }
        layers.push(image::layer(self.sandbox.kubernetes, &programs)?);
        layers.push(image::root(options.system)?);
        let layers = env::join_paths(layers.iter().chain(&options.layers))?;
        let files = tempfile::tempdir_in(self.dir())?;
        self.write_files(files.path(), number, options)?;
        let prepare = self.command(script("prepare.sh")).arg(layers).arg(dir);
        let prepare = prepare.args(trees.into_iter().map(script));
        prepare.arg(files.path()).run().await?;
        if let Some(vm) = options.vm {
            let disk = self.command(script("disk.sh"));
            disk.args([dir, vm.boot.name()]).run().await?;
        }
        Ok(())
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
        let family = self.sandbox.family;
        if !self.has_kubeadm() {
            let mut flags = options.kubelet_flags.clone();
            if family == Family::V6 {
                flags.push("--node-ip=::".into());
            }
            if self.sandbox.kubernetes == Kubernetes::V1_30 {
                // It takes an empty list, and not yet `none`.
                flags.push("--enforce-node-allocatable=".into());
            }
            let flags = format!("KUBELET_KUBEADM_ARGS=\"{}\"\n", flags.join(" "));
            text("/var/lib/kubelet/kubeadm-flags.env", flags)?;

            let user = json!({"client-certificate": CERTIFICATE, "client-key": CERTIFICATE});
            let config = kubeconfig(self.api_server_for_nodes(), &self.ca_pem(), &user);
            let config = serde_saphyr::to_string(&config)?;
            write("/etc/kubernetes/kubelet.conf", 0o600, config.as_bytes())?;
            text("/etc/kubernetes/pki/ca.crt", self.ca_pem())?;
            let first = "/var/lib/kubelet/pki/kubelet-client-first.pem";
            let certificate = self.authority.kubelet(&name, None)?;
            write(first, 0o600, certificate.as_bytes())?;
            symlink(first, root.join(&CERTIFICATE[1..]))?;
        }

        let mut pods = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
            "type": "bridge",
            "isDefaultGateway": true,
            // There the API server may be on another node, which has no route to these pods.
            "ipMasq": self.has_kubeadm(),
            "ipam": {"type": "host-local", "subnet": family.pods(number), "dataDir": "/run/cni"},
        }]});
        if self.is_complete() {
            // A Service may lead a pod back to itself.
            pods["plugins"][0]["hairpinMode"] = true.into();
        }
        text("/etc/cni/net.d/10-pods.conflist", pods.to_string())?;
        if options.vm.is_some() {
            let (address, gateway) = (family.on_bridge(family.node(number)), family.gateway());
            let network = "[Match]\nName=en*\n[Network]";
            let network = format!("{network}\nGateway={gateway}\nAddress={address}\n");
            text("/etc/systemd/network/10-lab.network", network)?;
        }
        if self.is_complete() {
            for (path, contents) in self.complete_node_files()? {
                text(path, contents)?;
            }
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
