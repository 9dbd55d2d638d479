//! Whether a node still does its job, as its users would find out.
//!
//! The judge knows nothing of Refit and shares no code with the trial, so it can
//! find what the trial overlooks. It acts through the API server and from another
//! node, the bystander, which never gets a case.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{Api, api::DeleteParams};
use refit_tests::{
    Lab, Node, eventually_within,
    lab::complete::{NAMESPACE, WEB_PORT},
};
use serde_json::json;

/// For each step. It covers the kubelet's first two retries of a pull or of a container.
const PATIENCE: Duration = Duration::from_secs(60);
/// For one request from a pod, in seconds.
const REQUEST_TIMEOUT: &str = "5";
/// The Service whose only endpoint is on the bystander.
const SERVICE: &str = "bystander";

pub struct Judge<'a> {
    lab: &'a Lab,
    /// The name of a pod on the bystander.
    visitor: String,
    pods_made: Cell<u32>,
}

impl<'a> Judge<'a> {
    /// Moves CoreDNS to the bystander, so that no case can spoil another node's lookups.
    pub async fn new(lab: &'a Lab, bystander: &Node) -> Result<Self> {
        lab.place_cluster_dns(Some(bystander)).await?;
        let visitor = lab.web_pod(bystander).await?.name;
        let label = ["label", "--namespace", NAMESPACE, "pod", &visitor];
        lab.kubectl(&label).arg("on=bystander").run().await?;
        let service: Service = serde_json::from_value(json!({
            "metadata": {"name": SERVICE},
            "spec": {"selector": {"on": "bystander"}, "ports": [{"port": WEB_PORT}]},
        }))?;
        let services = Api::namespaced(lab.client(), NAMESPACE);
        services.create(&Default::default(), &service).await?;
        Ok(Self {
            lab,
            visitor,
            pods_made: Cell::new(0),
        })
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.lab.client(), NAMESPACE)
    }

    /// The error says what a user can no longer do.
    pub async fn examine(&self, node: &Node) -> Result<()> {
        self.pods_made.update(|count| count + 1);
        let name = format!("judge-{}", self.pods_made.get());
        // The scheduler places it, so a cordon or a taint that is left counts too.
        let pod = serde_json::from_value(json!({
            "metadata": {"name": name},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node.name()},
                "automountServiceAccountToken": false,
                "containers": [{"name": "web", "image": self.lab.push_image(&name)?}],
            },
        }))?;
        self.pods().create(&Default::default(), &pod).await?;
        let verdict = self.use_pod(node, &name).await;
        let at_once = DeleteParams::default().grace_period(0);
        self.pods().delete(&name, &at_once).await?;
        verdict
    }

    /// The pod's image has the pod's name as its tag.
    async fn use_pod(&self, node: &Node, pod: &str) -> Result<()> {
        let address = step("a pod with a new image", async || self.address(pod).await).await?;
        step("a pod's logs", async || {
            let logs = self.pods().logs(pod, &Default::default()).await?;
            ensure!(logs.contains("serving"), "they are {logs:?}");
            Ok(())
        })
        .await?;
        step("a command in a pod", async || {
            let exec = self.lab.exec(NAMESPACE, pod, &["cat", "/tag"]);
            let tag = exec.run().await?;
            ensure!(tag == pod, "it printed {tag:?}");
            Ok(())
        })
        .await?;
        let by_name = async || self.download(pod, SERVICE).await;
        step("a Service, by its name", by_name).await?;
        let new_pod = async || self.download(&self.visitor, &address).await;
        step("a new pod, from another node", new_pod).await?;
        step("an older pod, from another node", async || {
            let address = self.lab.web_pod(node).await?.address;
            self.download(&self.visitor, &address.to_string()).await
        })
        .await
    }

    async fn address(&self, pod: &str) -> Result<String> {
        let status = self.pods().get(pod).await?.status.unwrap_or_default();
        if status.phase.as_deref() == Some("Running") {
            return status.pod_ip.context("it has no address");
        }
        let containers = status.container_statuses.into_iter().flatten();
        let waiting = containers.filter_map(|container| container.state?.waiting);
        let waiting = waiting.filter_map(|state| state.message.or(state.reason));
        let conditions = status.conditions.into_iter().flatten();
        let mut causes = waiting.chain(conditions.filter_map(|condition| condition.message));
        bail!("{}", causes.next().or(status.message).unwrap_or_default())
    }

    /// Has a pod fetch a file of many packets.
    async fn download(&self, pod: &str, host: &str) -> Result<()> {
        let url = format!("http://{host}:{WEB_PORT}/busybox");
        let limited = self.lab.exec(NAMESPACE, pod, &["timeout", REQUEST_TIMEOUT]);
        let wget = limited.args(["/busybox", "wget", "-qO", "/dev/null", &url]);
        wget.run().await.map(drop)
    }
}

async fn step<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, attempt).await
}
