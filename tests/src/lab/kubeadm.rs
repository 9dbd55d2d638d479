//! Clusters that kubeadm makes: static pods, stacked etcd and kube-proxy, but no CoreDNS.
//!
//! kubeadm is given the lab's CA, so the lab's identities hold here too. A load
//! balancer at the usual address of the API server is the control plane's endpoint.

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use refit_packaging::{Architecture, write_image};
use serde_json::json;

use super::{Family, Kubernetes, Lab, Node, PAUSE_IMAGE, tools};

/// It keeps kubeadm from passing the flags of etcd 3.6 to Debian's etcd.
const ETCD_TAG: &str = "3.5.16-0";
const COMPONENTS: [&str; 4] = [
    "kube-proxy",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];
const TOKEN: &str = "labtok.0123456789abcdef";
/// kubeadm's checks are for machines with a kernel of their own, and with a registry.
const UNCHECKED: &str = "--ignore-preflight-errors=all";

pub(super) fn api_servers(family: Family, count: u8) -> Vec<SocketAddr> {
    (1..=count)
        .map(|number| SocketAddr::new(family.node(number), 6443))
        .collect::<Vec<_>>()
}

impl Lab {
    /// Runs `kubeadm init` on the first node, and `kubeadm join` on any other.
    pub(super) async fn enlist(&self, node: &Node, number: u8) -> Result<()> {
        let control_plane = number <= self.kubeadm_control_planes;
        let prepared = async || node.sh("systemctl is-active lab-node").await;
        node.eventually("its runtime", prepared).await?;
        import_images(node, self.sandbox.kubernetes, control_plane).await?;

        let kubeadm = node.command("kubeadm");
        let key = "ab".repeat(32);
        let kubeadm = if number == 1 {
            let pki = "/etc/kubernetes/pki";
            node.write(&format!("{pki}/ca.crt"), self.ca_pem()).await?;
            let ca_key = self.authority.key_pem();
            node.write(&format!("{pki}/ca.key"), ca_key).await?;
            let config = self.kubeadm_config(&key)?;
            node.write("/root/kubeadm.yaml", config).await?;
            kubeadm.args(["init", "--config=/root/kubeadm.yaml", "--upload-certs"])
        } else {
            let role = ["--control-plane", "--certificate-key", &key];
            kubeadm
                .args(["join", &self.api_server().to_string(), "--token", TOKEN])
                .arg("--discovery-token-unsafe-skip-ca-verification")
                .args(role.iter().filter(|_| control_plane))
        };
        kubeadm.arg(UNCHECKED).run().await.map(drop)
    }

    /// kubeadm's defaults, but for what a container cannot do. The zeros keep
    /// kube-proxy away from the kernel's global conntrack settings.
    fn kubeadm_config(&self, certificate_key: &str) -> Result<String> {
        let kubeadm = "kubeadm.k8s.io/v1beta4";
        let documents = [
            json!({
                "apiVersion": kubeadm,
                "kind": "InitConfiguration",
                "bootstrapTokens": [{"token": TOKEN}],
                "certificateKey": certificate_key,
                "nodeRegistration": {"imagePullPolicy": "Never"},
                "skipPhases": ["addon/coredns"],
            }),
            json!({
                "apiVersion": kubeadm,
                "kind": "ClusterConfiguration",
                "kubernetesVersion": self.sandbox.kubernetes.release()?,
                "controlPlaneEndpoint": self.api_server().to_string(),
                "apiServer": {"certSANs": ["127.0.0.1"]},
                "imageRepository": "localhost",
                "etcd": {"local": {"imageTag": ETCD_TAG}},
                "networking": {"serviceSubnet": self.sandbox.family.services()},
            }),
            json!({
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "cgroupDriver": "cgroupfs",
                "cgroupsPerQOS": false,
                "enforceNodeAllocatable": ["none"],
                "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
                "failSwapOn": false,
                "imageGCHighThresholdPercent": 100,
                "resolvConf": "",
            }),
            json!({
                "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
                "kind": "KubeProxyConfiguration",
                "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
                "iptables": {"localhostNodePorts": false},
            }),
        ];
        let documents = documents.map(|document| format!("---\n{document}\n"));
        Ok(documents.concat())
    }

    /// Upgrades a node as kubeadm's manual says: kubeadm, its `upgrade`, then the
    /// kubelet. The first control-plane node must come first.
    pub async fn kubeadm_upgrade(&self, node: &Node, to: Kubernetes) -> Result<()> {
        let control_plane = node.number() <= self.kubeadm_control_planes;
        import_images(node, to, control_plane).await?;
        let install = async |program: &str| -> Result<()> {
            let path = format!("/usr/bin/{program}");
            let contents = fs::read(to.programs()?.join(program))?;
            node.write(&format!("{path}.new"), contents).await?;
            let replace = format!("chmod 755 {path}.new; mv {path}.new {path}");
            node.sh(&replace).await.map(drop)
        };
        install("kubeadm").await?;
        let upgrade = node.command("kubeadm").arg("upgrade");
        let upgrade = match node.number() {
            1 => upgrade.args(["apply", "--yes", &to.release()?]),
            _ => upgrade.arg("node"),
        };
        let upgrade = upgrade.args([UNCHECKED, "--skip-phases=addon/coredns"]);
        // The first node's new kubelet may be restarting the API server.
        match node.number() {
            1 => upgrade.run().await?,
            _ => {
                node.eventually("its upgrade", async || upgrade.clone().run().await)
                    .await?
            }
        };
        install("kubelet").await?;
        node.sh("systemctl restart kubelet").await.map(drop)
    }
}

impl Node {
    /// An upgrade of the control plane replaces kube-proxy on every node, and the lab has no registry for it.
    pub async fn import_kube_proxy(&self, kubernetes: Kubernetes) -> Result<()> {
        import_images(self, kubernetes, false).await
    }
}

/// Gives a node one image under each name that kubeadm uses there.
async fn import_images(node: &Node, kubernetes: Kubernetes, control_plane: bool) -> Result<()> {
    let programs = &COMPONENTS[..if control_plane { COMPONENTS.len() } else { 1 }];
    let (name, archive) = image(kubernetes, programs)?;
    node.import_image(&archive).await?;
    let release = kubernetes.release()?;
    let tags = programs
        .iter()
        .map(|program| format!("localhost/{program}:{release}"));
    let tag = node
        .command("ctr")
        .args(["--namespace=k8s.io", "images", "tag", "--force"]);
    let etcd = format!("localhost/etcd:{ETCD_TAG}");
    let tags = tags.chain(control_plane.then_some(etcd));
    tag.clone().arg(name).args(tags).run().await?;
    // For the Job with which an upgrade checks the cluster.
    let pause = [
        PAUSE_IMAGE,
        "localhost/pause:3.10",
        "localhost/pause:3.10.1",
    ];
    tag.args(pause).run().await.map(drop)
}

/// The name and the archive of an image with these programs, etcd and iptables.
fn image(kubernetes: Kubernetes, programs: &[&str]) -> Result<(String, PathBuf)> {
    let (base, source) = (base()?, kubernetes.programs()?);
    let id = format!("kubeadm-{}-{}", kubernetes.minor(), programs.len());
    let name = format!("localhost/{id}:1");
    let dir = tools::cached(&id, "an image for kubeadm", |dir| {
        fs::create_dir_all(dir)?;
        let layer = dir.join("layer.tar");
        let tar = |mode: &str, from: &Path, words: &[&str]| {
            let mut tar = Command::new("tar");
            tools::run(tar.arg(mode).arg(&layer).arg("-C").arg(from).args(words))
        };
        let unneeded = [
            "--exclude=./dev",
            "--exclude=./usr/share",
            "--exclude=gconv",
        ];
        tar("-cf", &base, &[&unneeded[..], &["."]].concat())?;
        let placed = ["--transform=s,^,./usr/local/bin/,"];
        tar("-rf", &source, &[&placed, programs].concat())?;
        let config = json!({"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"]});
        let layers = [(Architecture::host()?, fs::read(&layer)?)];
        write_image(&dir.join("image.tar"), &name, &config, &layers)?;
        Ok(fs::remove_file(layer)?)
    })?;
    Ok((name, dir.join("image.tar")))
}

/// Debian 13's iptables and etcd: conda-forge's etcd lacks the endpoints that kubeadm probes.
fn base() -> Result<PathBuf> {
    let dir = tools::cached("kubeadm-base", "Debian's etcd and iptables", |dir| {
        let root = dir.join("root");
        tools::bootstrap("trixie", "extract", "etcd-server iptables", &root)?;
        for merged in ["bin", "sbin", "lib", "lib64"] {
            if !root.join(merged).exists() {
                symlink(format!("usr/{merged}"), root.join(merged))?;
            }
        }
        for program in ["iptables", "ip6tables"] {
            for suffix in ["", "-save", "-restore"] {
                let link = root.join(format!("usr/sbin/{program}{suffix}"));
                symlink("xtables-nft-multi", link)?;
            }
        }
        Ok(())
    })?;
    Ok(dir.join("root"))
}
