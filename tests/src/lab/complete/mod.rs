//! The complete lab: a cluster whose nodes depend on names, a registry and each
//! other, as in production. Start one with [`Cluster::complete`](crate::Cluster::complete)
//! or [`Options::complete`](super::Options::complete).
//!
//! | Part | Is |
//! |---|---|
//! | Names | A name server at the gateway, in each node's `/etc/resolv.conf`. Kubelets reach the API server as [`API_SERVER_NAME`] |
//! | Images | [`REGISTRY`], which a node trusts through [`HOSTS_TOML`] and logs in to with [`PULL_SECRET`]. [`Lab::push_image`] adds to it |
//! | Kubelets | They take only callers that the API server authorizes |
//! | Pod network | The gateway routes between the nodes' pods, and reaches them itself |
//! | Services | kube-proxy, as the unit `kube-proxy.service` |
//! | Cluster DNS | The DaemonSet `kube-system/coredns`, behind [`CLUSTER_DNS`] |
//! | A workload | The DaemonSet and Service `lab/web`, with an image from the registry: see [`Lab::web_pod`] |
//!
//! [`Lab::begin_outage`] takes a part away.

mod node_files;
mod outage;
mod proxy;
mod servers;
mod workloads;

use anyhow::{Context, Result};

pub(super) use self::servers::Servers;
pub use self::{outage::Outage, workloads::WebPod};
use super::Lab;

/// The API server's name in each kubelet's kubeconfig.
pub const API_SERVER_NAME: &str = "api.lab.test";
/// The registry. Every repository in it needs the login.
pub const REGISTRY: &str = "registry.lab.test:5443";
/// Another name of the registry.
pub const MIRROR: &str = "mirror.lab.test:5443";
/// An HTTP proxy for `CONNECT` to the servers above. No node uses it by default.
pub const PROXY: &str = "proxy.lab.test:3128";

/// On a node: how containerd reaches the registry.
pub const HOSTS_TOML: &str = "/etc/containerd/certs.d/registry.lab.test:5443/hosts.toml";
/// On a node: the CA that [`HOSTS_TOML`] names.
pub const REGISTRY_CA: &str = "/etc/containerd/certs.d/registry.lab.test:5443/ca.crt";
/// On a node: the registry's login. The kubelet remembers it for five minutes.
pub const PULL_SECRET: &str = "/var/lib/kubelet/config.json";

/// The address of the Service `kube-system/kube-dns`.
pub const CLUSTER_DNS: &str = "198.51.100.10";
/// The namespace of the DaemonSet and the Service `web`.
pub const NAMESPACE: &str = "lab";
/// Where the registry's images serve HTTP. `/tag` has the image's tag, and `/busybox` is large.
pub const WEB_PORT: u16 = 8080;

const ZONE: &str = "lab.test";
const REGISTRY_PORT: u16 = 5443;
const PROXY_PORT: u16 = 3128;

impl Lab {
    /// Adds the parts to a lab that has a control plane and no nodes yet.
    pub(super) async fn make_complete(&mut self) -> Result<()> {
        // Only kube-proxy is to make the Service's address work.
        let service = format!("{}/32", self.sandbox.family.api_service());
        let removal = ["address", "delete", &service, "dev", "lo"];
        self.command("ip").args(removal).run().await?;
        self.servers = Some(Servers::start(self).await?);
        proxy::start(self).await?;
        self.create_workloads().await
    }

    pub fn is_complete(&self) -> bool {
        self.servers.is_some()
    }

    fn servers(&self) -> Result<&Servers> {
        let servers = self.servers.as_ref();
        servers.context("this lab lacks the part; start it with `Options::complete()`")
    }
}
