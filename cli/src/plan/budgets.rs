//! Which PodDisruptionBudgets would refuse a drain's evictions right now. This
//! follows the API server's rules, since even a dry eviction needs the right to evict.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget as Budget};
use kube::{Api, Client, ResourceExt, api::ListParams};
use refit_proto::{
    plan::Disruption,
    problem::Problem,
    rollout::eviction::{MIRROR_ANNOTATION, PodInfo, covers},
};
use refit_support::requests::refusal;

use super::report::{BlockingBudget, HeldPod, PoolPlan};
use crate::{cluster::list, output::describe};

/// Fills in each pool's blocking budgets. Lacking the right to look is a warning.
pub async fn add(client: &Client, pools: &mut [PoolPlan]) -> Result<Option<Problem>> {
    if pools.iter().all(|pool| drained(pool).is_empty()) {
        return Ok(None);
    }
    match find_blocking(client, pools).await {
        Err(error) if refusal(&error) == Some(403) => Ok(Some(Problem::warning(
            format!(
                "PodDisruptionBudgets were not checked: {}",
                describe(&error)
            ),
            "grant list on pods and poddisruptionbudgets",
        ))),
        result => result.map(|()| None),
    }
}

async fn find_blocking(client: &Client, pools: &mut [PoolPlan]) -> Result<()> {
    let mut namespaces = BTreeMap::<_, Vec<Budget>>::new();
    for budget in list(&Api::<Budget>::all(client.clone()), ListParams::default()).await? {
        namespaces
            .entry(budget.namespace().unwrap_or_default())
            .or_default()
            .push(budget);
    }
    namespaces.retain(|_, budgets| budgets.len() > 1 || budgets.iter().any(is_exhausted));
    for (namespace, budgets) in namespaces {
        let running = ListParams::default().fields("status.phase=Running");
        let pods = list(&Api::namespaced(client.clone(), &namespace), running).await?;
        for pool in &mut *pools {
            let blocking = blocking(&budgets, &pods, &drained(pool));
            pool.blocking_budgets.extend(blocking);
        }
    }
    Ok(())
}

fn drained(pool: &PoolPlan) -> BTreeSet<&str> {
    let draining = pool
        .groups
        .iter()
        .filter(|g| g.cost.action >= Disruption::Drain);
    draining
        .flat_map(|group| &group.nodes)
        .map(String::as_str)
        .collect()
}

/// Budgets and pods are those of one namespace.
fn blocking(budgets: &[Budget], pods: &[Pod], nodes: &BTreeSet<&str>) -> Vec<BlockingBudget> {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.iter().filter(|pod| is_evicted(pod)) {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        let Some(node) = node.filter(|node| nodes.contains(node)) else {
            continue;
        };
        let covering: Vec<_> = budgets
            .iter()
            .filter(|budget| covers(budget, pod.labels()))
            .collect();
        let reason = match covering[..] {
            [only] if refuses(only, pod) => "it allows no disruption",
            [] | [_] => continue,
            _ => "a pod under two budgets cannot be evicted",
        };
        for budget in covering {
            let key = (
                budget.namespace().unwrap_or_default(),
                budget.name_any(),
                reason,
            );
            held.entry(key).or_default().push(HeldPod {
                name: pod.name_any(),
                node: node.to_owned(),
            });
        }
    }
    let each = held
        .into_iter()
        .map(|((namespace, name, reason), pods)| BlockingBudget {
            namespace,
            name,
            reason,
            pods,
        });
    each.collect()
}

fn is_evicted(pod: &Pod) -> bool {
    let info = PodInfo {
        namespace: pod.metadata.namespace.as_deref().unwrap_or_default(),
        labels: pod.labels(),
        owners: pod.owner_references(),
        is_mirror: pod.annotations().contains_key(MIRROR_ANNOTATION),
    };
    pod.metadata.deletion_timestamp.is_none() && !info.stays()
}

fn is_exhausted(budget: &Budget) -> bool {
    budget
        .status
        .as_ref()
        .is_none_or(|status| status.disruptions_allowed < 1)
}

/// A pod that is not ready may be evicted regardless, while enough others are.
fn refuses(budget: &Budget, pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.any(|c| c.type_ == "Ready" && c.status == "True");
    let policy = budget
        .spec
        .as_ref()
        .and_then(|s| s.unhealthy_pod_eviction_policy.as_deref());
    let enough = budget.status.as_ref().is_some_and(|status| {
        status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy
    });
    is_exhausted(budget) && (ready || !(enough || policy == Some("AlwaysAllow")))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn budget(name: &str, allowed: i32, healthy: i32) -> Budget {
        let status = json!({"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": 2, "expectedPods": 3});
        from_value(json!({"metadata": {"name": name}, "spec": {"selector": {}}, "status": status}))
            .unwrap()
    }

    fn pod(node: &str, ready: &str, owner: &str) -> Pod {
        let owner = json!({"apiVersion": "apps/v1", "kind": owner, "name": "o", "uid": "1", "controller": true});
        from_value(json!({
            "metadata": {"name": "web", "ownerReferences": [owner]},
            "spec": {"nodeName": node, "containers": []},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }))
        .unwrap()
    }

    #[test]
    fn budgets_block_as_the_eviction_api_does() {
        let web = || pod("drained", "True", "ReplicaSet");
        let unready = || pod("drained", "False", "ReplicaSet");
        for (budgets, pod, expected) in [
            (vec![budget("a", 0, 2)], web(), &["a"][..]),
            (vec![budget("a", 1, 3)], web(), &[]),
            (
                vec![budget("a", 1, 3), budget("b", 1, 3)],
                web(),
                &["a", "b"],
            ),
            (
                vec![budget("a", 0, 2)],
                pod("other", "True", "ReplicaSet"),
                &[],
            ),
            (
                vec![budget("a", 0, 2)],
                pod("drained", "True", "DaemonSet"),
                &[],
            ),
            (vec![budget("a", 0, 2)], unready(), &[]),
            (vec![budget("a", 0, 1)], unready(), &["a"]),
        ] {
            let found = blocking(&budgets, std::slice::from_ref(&pod), &["drained"].into());
            let names: Vec<_> = found.iter().map(|budget| budget.name.as_str()).collect();
            assert_eq!(names, expected, "{budgets:?} {pod:?}");
        }
    }
}
