//! Whether the node's allocatable resources and addresses still hold its pods, with those that a drain evicted. Pure.
//!
//! A kubelet that starts with too little rejects running pods, and their
//! controllers delete them at once. That looks like any other deletion, so the
//! amounts are compared instead.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, Node, Pod},
    apimachinery::pkg::api::resource::Quantity,
};
use refit_proto::{
    api::{CheckId, names::PROBE_NAMESPACE},
    quantity::quantity,
};

use crate::health::{Finding, Level, pod::phase};

/// Thousandths of each resource's unit, by the resource's name.
pub type Amounts = BTreeMap<String, u64>;

/// The addresses that the node can give to pods count as one more resource.
const ADDRESSES: &str = "addresses";
const MIB: u64 = 1000 << 20;
/// The requests in `deploy/agent.yaml`. If no node had room for the agent, no fix could be sent.
const AGENT: [(&str, u64); 2] = [("cpu", 20), ("memory", 64 * MIB)];

fn amount(list: Option<&BTreeMap<String, Quantity>>, resource: &str) -> u64 {
    let given = list.and_then(|list| quantity(&list.get(resource)?.0));
    (given.unwrap_or(0.0) * 1000.0).round() as u64
}

fn allocatable(node: &Node) -> Option<&BTreeMap<String, Quantity>> {
    node.status.as_ref()?.allocatable.as_ref()
}

/// What the pod requests. This is never more than the kubelet counts.
fn requested(pod: &Pod, resource: &str) -> u64 {
    let Some(spec) = pod.spec.as_ref().filter(|_| resource != "pods") else {
        return 1000;
    };
    let of = |c: &Container| {
        amount(
            c.resources.as_ref().and_then(|r| r.requests.as_ref()),
            resource,
        )
    };
    let init = || spec.init_containers.iter().flatten();
    let sidecars = init().filter(|c| c.restart_policy.as_deref() == Some("Always"));
    let running = spec
        .containers
        .iter()
        .chain(sidecars)
        .map(of)
        .fold(0, u64::saturating_add);
    let peak = init().map(of).fold(running, u64::max);
    peak.saturating_add(amount(spec.overhead.as_ref(), resource))
}

/// What the node must go on offering: never more than it does now. `addresses` is how many it has for pods, if that is known.
pub fn needed(node: &Node, pods: &[Pod], addresses: Option<u64>) -> Amounts {
    let takes_room = |pod: &&Pod| {
        pod.metadata.deletion_timestamp.is_none()
            && !matches!(phase(pod), "Succeeded" | "Failed")
            && pod.metadata.namespace.as_deref() != Some(PROBE_NAMESPACE)
    };
    // Devices, whose names have a domain, are not the kubelet's to count.
    let resources = allocatable(node).into_iter().flat_map(BTreeMap::keys);
    let needs = resources
        .filter(|name| !name.contains('/'))
        .filter_map(|name| {
            let each = pods
                .iter()
                .filter(takes_room)
                .map(|pod| requested(pod, name));
            let used = each.fold(0, u64::saturating_add);
            let agent = AGENT.iter().find(|(known, _)| known == name);
            let with_agent = used.saturating_add(agent.map_or(0, |(_, amount)| *amount));
            let fits = |need: &u64| (1..=amount(allocatable(node), name)).contains(need);
            Some((name.clone(), [with_agent, used].into_iter().find(fits)?))
        });
    let has_address = |pod: &&Pod| {
        pod.spec
            .as_ref()
            .is_some_and(|spec| spec.host_network != Some(true))
    };
    let in_use = pods.iter().filter(takes_room).filter(has_address).count() as u64;
    let addresses = addresses.map(|offered| (ADDRESSES.to_owned(), in_use.min(offered) * 1000));
    needs.chain(addresses).collect()
}

fn shown(resource: &str, amount: u64) -> String {
    match resource {
        "cpu" => format!("{amount}m"),
        "pods" | ADDRESSES => (amount / 1000).to_string(),
        _ => format!("{}Mi", amount / MIB),
    }
}

pub fn assess(needed: &Amounts, node: &Node, addresses: Option<u64>) -> Vec<Finding> {
    let lacking = needed.iter().filter_map(|(name, &need)| {
        let offered = match name.as_str() {
            ADDRESSES => addresses.map(|count| count.saturating_mul(1000)),
            _ => Some(amount(allocatable(node), name)),
        };
        let offered = offered.filter(|offered| *offered < need)?;
        // A kubelet that has just started may not have measured its disk yet.
        let (level, remedy) = match name.as_str() {
            "pods" => (Level::Failed, "raise maxPods or podsPerCore"),
            ADDRESSES => (Level::Failed, "widen the range in the CNI config"),
            "cpu" | "memory" => (Level::Failed, "reserve less for the system"),
            _ => (Level::Failing, "reserve less for the system"),
        };
        let (offered, need) = (shown(name, offered), shown(name, need));
        let detail =
            format!("it is {offered}, and the node's pods and Refit need {need}; {remedy}");
        Some(Finding::about(CheckId::Room, name).with(level, detail))
    });
    lacking.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(cpu: &str) -> Node {
        let offered = json!({"cpu": cpu, "pods": "110", "example.com/gpu": "1"});
        serde_json::from_value(json!({"status": {"allocatable": offered}})).unwrap()
    }

    fn pod(cpu: &str, phase: &str) -> Pod {
        let requests = json!({"cpu": cpu, "example.com/gpu": "1"});
        let container = json!({"name": "a", "resources": {"requests": requests}});
        let pod = json!({"spec": {"containers": [container]}, "status": {"phase": phase}});
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn the_node_must_keep_room_for_its_pods_and_the_agent() {
        for (before, pods, after, fails) in [
            ("2", vec![], "20m", false),
            ("2", vec![], "0", true),
            ("2", vec![pod("500m", "Running")], "520m", false),
            ("2", vec![pod("500m", "Running")], "400m", true),
            ("2", vec![pod("500m", "Succeeded")], "400m", false),
            ("2", vec![pod("2", "Running")], "2", false),
            ("2", vec![pod("2", "Running")], "1", true),
            ("0", vec![], "0", false),
        ] {
            let needed = needed(&node(before), &pods, None);
            assert!(!needed.contains_key("example.com/gpu"));
            let found = assess(&needed, &node(after), None);
            assert_eq!(!found.is_empty(), fails, "{before} to {after}: {found:?}");
        }
    }
}
