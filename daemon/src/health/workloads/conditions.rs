//! The Node's pressure and network conditions. Pure.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use refit_proto::api::CheckId;

use crate::{
    health::{Finding, Level},
    store::Workloads,
};

const NETWORK: &str = "NetworkUnavailable";
pub const KINDS: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", NETWORK];

pub fn present(node: &Node) -> impl Iterator<Item = &NodeCondition> {
    let conditions = node.status.iter().flat_map(|status| &status.conditions);
    conditions
        .flatten()
        .filter(|c| c.status == "True" && KINDS.contains(&&*c.type_))
}

pub fn assess(before: &Workloads, node: &Node, kubelet_age: Duration) -> Vec<Finding> {
    let new = present(node).filter(|c| !before.conditions.contains(&c.type_));
    let mut findings: Vec<_> = new
        .map(|condition| {
            // The kubelet keeps a pressure condition for five minutes, so waiting would only evict pods.
            let level = if condition.type_ == NETWORK {
                Level::Failing
            } else {
                Level::Failed
            };
            let message = condition.message.as_deref().unwrap_or("no reason given");
            Finding::about(CheckId::Conditions, &condition.type_).with(level, message)
        })
        .collect();
    if kubelet_age < before.pressure_delay {
        let detail = "the kubelet may not have noticed pressure yet";
        findings
            .push(Finding::named(CheckId::Conditions, "conditions").with(Level::Observing, detail));
    }
    findings
}
