//! The complete lab's pods: CoreDNS, and a web server on each node.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::{CLUSTER_DNS, NAMESPACE, WEB_PORT, node_files::COREDNS};
use crate::{
    Lab, Node, eventually,
    lab::{Command, PAUSE_IMAGE},
    witness::is_serving,
};

const SYSTEM: &str = "kube-system";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// A ready pod of the DaemonSet `lab/web`.
#[derive(Clone, Debug)]
pub struct WebPod {
    pub name: String,
    pub address: IpAddr,
}

impl Lab {
    pub(super) async fn create_workloads(&self) -> Result<()> {
        let manifests = include_str!("workloads.yaml")
            .replace("$GATEWAY", &self.sandbox.family.gateway().to_string())
            .replace("$CLUSTER_DNS", CLUSTER_DNS)
            .replace("$COREDNS", COREDNS)
            .replace("$PAUSE_IMAGE", PAUSE_IMAGE)
            .replace("$NAMESPACE", NAMESPACE)
            .replace("$WEB_IMAGE", &self.push_image("1")?)
            .replace("$WEB_PORT", &WEB_PORT.to_string());
        self.apply(&manifests).await
    }

    /// Waits until CoreDNS and `web` are each ready on so many nodes, and CoreDNS answers there.
    pub async fn wait_workloads(&self, nodes: usize) -> Result<()> {
        for (namespace, name) in [(SYSTEM, "coredns"), (NAMESPACE, "web")] {
            let api = Api::<DaemonSet>::namespaced(self.client(), namespace);
            eventually(&format!("the pods of {name}"), async || {
                let status = api.get(name).await?.status.unwrap_or_default();
                let ready = usize::try_from(status.number_ready)?;
                ensure!(ready >= nodes, "{status:?}");
                Ok(())
            })
            .await?;
        }
        // A ready pod gets traffic only once its Service has endpoints and kube-proxy has seen them.
        let api = Api::<Pod>::namespaced(self.client(), NAMESPACE);
        let pods = api.list(&ListParams::default().labels("app=web")).await?;
        for pod in pods.iter().filter(|pod| is_serving(pod)) {
            let name = pod.name_any();
            eventually("an answer of CoreDNS", async || self.look_up(&name).await).await?;
        }
        Ok(())
    }

    /// Looks up the name of a Service in a pod of `web`.
    pub async fn look_up(&self, pod: &str) -> Result<String> {
        let words = ["nslookup", "-type=a", "web.lab.svc.cluster.local"];
        self.exec(NAMESPACE, pod, &words).run().await
    }

    /// Waits until the node's pod of `web` is ready.
    pub async fn web_pod(&self, node: &Node) -> Result<WebPod> {
        let api = Api::<Pod>::namespaced(self.client(), NAMESPACE);
        let on_node = format!("spec.nodeName={}", node.name());
        let selector = ListParams::default().labels("app=web").fields(&on_node);
        node.eventually("its web pod", async || {
            let pods = api.list(&selector).await?.items;
            let pod = pods.iter().find(|pod| is_serving(pod));
            let pod = pod.context("none is ready")?;
            let address = pod
                .status
                .as_ref()
                .and_then(|status| status.pod_ip.as_ref());
            Ok(WebPod {
                name: pod.name_any(),
                address: address.context("it has no address")?.parse()?,
            })
        })
        .await
    }

    /// `kubectl exec`, for one of BusyBox's commands.
    pub fn exec(&self, namespace: &str, pod: &str, words: &[&str]) -> Command {
        self.kubectl(&["exec", "--namespace", namespace, pod, "--", "/busybox"])
            .args(words)
    }

    /// Runs CoreDNS on one node only, or with `None` on all, and waits until a pod is ready.
    pub async fn place_cluster_dns(&self, node: Option<&Node>) -> Result<()> {
        let only = node.map(Node::name);
        self.select_dns_nodes(only).await?;
        eventually("CoreDNS", async || {
            let pods = self.dns_pods().await?;
            let is_placed = |pod: &Pod| only.is_none() || node_of(pod) == only;
            ensure!(pods.iter().all(is_placed), "another node still has a pod");
            ensure!(pods.iter().any(is_serving), "no pod is ready");
            Ok(())
        })
        .await
    }

    pub(super) async fn stop_cluster_dns(&self) -> Result<()> {
        self.select_dns_nodes(Some("no-such-node")).await?;
        eventually("the end of CoreDNS", async || {
            ensure!(
                !self.dns_pods().await?.iter().any(is_serving),
                "it is ready"
            );
            Ok(())
        })
        .await
    }

    async fn select_dns_nodes(&self, only: Option<&str>) -> Result<()> {
        let pod = json!({"spec": {"nodeSelector": {HOSTNAME_LABEL: only}}});
        let patch = json!({"spec": {"template": pod}}).to_string();
        let command = self.kubectl(&["patch", "--namespace", SYSTEM, "daemonset/coredns"]);
        command.args(["--patch", &patch]).run().await.map(drop)
    }

    async fn dns_pods(&self) -> Result<Vec<Pod>> {
        let api = Api::<Pod>::namespaced(self.client(), SYSTEM);
        let selector = ListParams::default().labels("app=coredns");
        Ok(api.list(&selector).await?.items)
    }
}

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}
