//! How many replicas of the agent a cluster has room for.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{Api, Client, api::ListParams};
use refit_proto::rollout::UNCONFIGURED_TAINT;

const PAGE_SIZE: u32 = 20;

/// Whether the agent tolerates the taint, or it soon passes. A node can be unreachable for good.
fn is_harmless(taint: &Taint) -> bool {
    taint.effect == "PreferNoSchedule"
        || taint.key.starts_with("node.kubernetes.io/")
            && taint.key != "node.kubernetes.io/unreachable"
        || ["node-role.kubernetes.io/control-plane", UNCONFIGURED_TAINT].contains(&&*taint.key)
}

/// Whether exactly one node can run the agent. Two replicas cannot share the
/// port there, and one that stayed Pending would block every upgrade.
pub async fn has_room_for_one(client: &Client) -> Result<bool> {
    let api = Api::<Node>::all(client.clone());
    let mut params = ListParams::default()
        .labels("kubernetes.io/os=linux")
        .limit(PAGE_SIZE);
    let mut found = 0;
    loop {
        let page = api.list(&params).await.context("cannot list the nodes")?;
        let taints = page
            .items
            .into_iter()
            .map(|node| node.spec.and_then(|spec| spec.taints));
        found += taints
            .filter(|taints| taints.iter().flatten().all(is_harmless))
            .count();
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if found > 1 || params.continue_token.is_none() {
            return Ok(found == 1);
        }
    }
}
