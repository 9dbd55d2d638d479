//! A node as the API server has it, and waiting for changes there.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, ResourceExt};
use refit_proto::node::{NodeView, Progress};

use super::Node;
use crate::eventually_within;

/// Several boots, on a loaded machine.
const CONTAINER_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// The same under emulation.
const VM_TIMEOUT: Duration = Duration::from_secs(20 * 60);

pub fn is_ready(node: &core::Node) -> bool {
    let conditions = node.status.iter().flat_map(|status| &status.conditions);
    let mut conditions = conditions.flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

impl Node {
    /// Its Node.
    pub async fn object(&self) -> Result<core::Node> {
        Ok(Api::all(self.client.clone()).get(&self.name).await?)
    }

    /// Refit's annotations on it.
    pub async fn view(&self) -> Result<NodeView> {
        Ok(NodeView::read(self.object().await?.annotations()))
    }

    pub async fn kubelet_version(&self) -> Result<String> {
        let info = self
            .object()
            .await?
            .status
            .and_then(|status| status.node_info);
        Ok(info.unwrap_or_default().kubelet_version)
    }

    pub async fn is_cordoned(&self) -> Result<bool> {
        let spec = self.object().await?.spec.unwrap_or_default();
        Ok(spec.unschedulable == Some(true))
    }

    /// How many pods its kubelet says that it can hold.
    pub async fn pod_capacity(&self) -> Result<u32> {
        let status = self.object().await?.status.unwrap_or_default();
        let pods = status.capacity.unwrap_or_default().remove("pods");
        Ok(pods.unwrap_or_default().0.parse()?)
    }

    /// [`crate::eventually`], with the timeout that this kind of node needs.
    pub async fn eventually<T>(
        &self,
        what: &str,
        check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let what = format!("{}: {what}", self.name);
        eventually_within(self.patience(), &what, check).await
    }

    /// How long to wait for anything on this kind of node.
    pub fn patience(&self) -> Duration {
        if self.vm {
            VM_TIMEOUT
        } else {
            CONTAINER_TIMEOUT
        }
    }

    pub async fn wait_ready(&self) -> Result<()> {
        self.wait_rebooted("").await
    }

    /// Waits until it is Ready in another boot than this one.
    pub async fn wait_rebooted(&self, boot_id: &str) -> Result<()> {
        self.eventually("Ready", async || {
            let node = self.object().await?;
            let status = node.status.clone().unwrap_or_default();
            ensure!(is_ready(&node), "{:#?}", status.conditions);
            let reported = status.node_info.unwrap_or_default().boot_id;
            ensure!(reported != boot_id, "it has not rebooted");
            Ok(())
        })
        .await
    }

    /// Waits until Refit's annotations satisfy `wanted`, and returns them.
    pub async fn wait_view(
        &self,
        what: &str,
        wanted: impl Fn(&NodeView) -> bool,
    ) -> Result<NodeView> {
        self.eventually(what, async || {
            let view = self.view().await?;
            ensure!(wanted(&view), "{view:#?}");
            Ok(view)
        })
        .await
    }

    /// Waits until it has ended its work on this rendered config, successfully or not.
    pub async fn wait_ended(&self, config: &str) -> Result<NodeView> {
        self.wait_view(&format!("the end of {config}"), |view| {
            let busy = matches!(view.progress(), Progress::Busy | Progress::Unannounced);
            view.desired().map(refit_proto::node::config_name) == Some(config) && !busy
        })
        .await
    }
}
