//! What keeps Refit's workloads from running. Each check returns its blockers
//! as lines for people; none means that all is well.

use anyhow::{Context, Result};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{Event, Node, Pod},
};
use kube::{Api, Client, ResourceExt, api::ListParams, core::PartialObjectMeta};
use refit_proto::{
    api::{ClusterOperator, ClusterOperatorStatus, Condition, names},
    node::NodeView,
    text::some_of,
};
use refit_support::requests;

use super::pods::{self, NAMED, node_of};
use crate::{cluster::list, live};

/// The ControllerConfig is complete for its generation.
pub async fn templates(client: &Client) -> Result<Vec<String>> {
    let name = names::CONTROLLER_CONFIG;
    let state = match live::controller(client).await? {
        None => "does not exist; run `refit install`".to_owned(),
        Some(config) if config.is_complete() => return Ok(Vec::new()),
        Some(config) => match config.failure() {
            Some(cause) => format!("is failing: {cause}"),
            None => "has not been completed by an agent".to_owned(),
        },
    };
    Ok(vec![format!("ControllerConfig {name} {state}")])
}

/// The agent's message that it is disabled on this platform, if there is one.
pub async fn disabled(client: &Client) -> Result<Option<String>> {
    let operator = requests::get::<ClusterOperator>(client, names::CLUSTER_OPERATOR).await?;
    let conditions = operator
        .and_then(|o| o.status)
        .unwrap_or_default()
        .conditions;
    let disabled = Condition::holding(&conditions, ClusterOperatorStatus::DISABLED);
    Ok(disabled.map(|condition| condition.message.clone()))
}

/// Every replica of the agent's Deployment, if there is one, is new and available.
pub async fn agent(client: &Client) -> Result<Vec<String>> {
    let Some(deployment) = live::agent(client).await? else {
        return Ok(Vec::new());
    };
    let status = deployment.status.unwrap_or_default();
    let replicas = Replicas {
        observed: status.observed_generation >= deployment.metadata.generation,
        wanted: deployment.spec.and_then(|s| s.replicas).unwrap_or(1),
        existing: status.replicas.unwrap_or(0),
        updated: status.updated_replicas.unwrap_or(0),
        available: status.available_replicas.unwrap_or(0),
    };
    let Some(shortfall) = replicas.shortfall("Deployment", names::AGENT) else {
        return Ok(Vec::new());
    };
    let conditions = status.conditions.into_iter().flatten();
    let refusals = conditions.filter(|c| c.type_ == "ReplicaFailure");
    let mut blockers = vec![shortfall];
    blockers.extend(refusals.filter_map(|c| c.message));
    blockers.extend(pods::pod_problems(&pods_of(client, "agent").await?));
    Ok(blockers)
}

/// Every pod of the DaemonSet, if there is one, is new and has announced itself.
pub async fn daemons(client: &Client) -> Result<Vec<String>> {
    let api = Api::<DaemonSet>::namespaced(client.clone(), names::NAMESPACE);
    let found = api.get_opt(names::DAEMON).await;
    let Some(set) = found.context("cannot read the daemon's DaemonSet")? else {
        return Ok(Vec::new());
    };
    let status = set.status.unwrap_or_default();
    let replicas = Replicas {
        observed: status.observed_generation >= set.metadata.generation,
        wanted: status.desired_number_scheduled,
        existing: status.current_number_scheduled,
        updated: status.updated_number_scheduled.unwrap_or(0),
        available: status.number_available.unwrap_or(0),
    };
    let pods = pods_of(client, "daemon").await?;
    let Some(shortfall) = replicas.shortfall("DaemonSet", names::DAEMON) else {
        return unannounced(client, &pods).await;
    };
    let mut blockers = vec![shortfall];
    if replicas.existing < replicas.wanted {
        blockers.extend(daemon_set_refusal(client).await?);
    }
    blockers.extend(pods::pod_problems(&pods));
    Ok(blockers)
}

struct Replicas {
    observed: bool,
    wanted: i32,
    existing: i32,
    updated: i32,
    available: i32,
}

impl Replicas {
    fn shortfall(&self, kind: &str, name: &str) -> Option<String> {
        let Self {
            wanted,
            updated,
            available,
            ..
        } = *self;
        if !self.observed {
            return Some(format!("{kind} {name} has not been seen by its controller"));
        }
        ([self.existing, updated, available] != [wanted; 3]).then(|| {
            format!("{kind} {name}: {updated} of {wanted} pods up to date, {available} available")
        })
    }
}

async fn pods_of(client: &Client, component: &str) -> Result<Vec<Pod>> {
    let (key, value) = names::APP_LABEL;
    let labels = format!("{key}={value},app.kubernetes.io/component={component}");
    let api = Api::namespaced(client.clone(), names::NAMESPACE);
    list(&api, ListParams::default().labels(&labels)).await
}

/// A DaemonSet reports a pod that it could not create only in an Event.
async fn daemon_set_refusal(client: &Client) -> Result<Option<String>> {
    let api = Api::<Event>::namespaced(client.clone(), names::NAMESPACE);
    let fields = "involvedObject.kind=DaemonSet,reason=FailedCreate";
    let events = list(&api, ListParams::default().fields(fields)).await?;
    let last = events.into_iter().max_by_key(|e| e.last_timestamp.clone());
    Ok(last.and_then(|event| event.message))
}

async fn unannounced(client: &Client, pods: &[Pod]) -> Result<Vec<String>> {
    let api = Api::<PartialObjectMeta<Node>>::all(client.clone());
    let mut nodes = list(&api, ListParams::default()).await?;
    nodes.retain(|node| NodeView::read(node.annotations()).state.is_none());
    let names = nodes.iter().map(ResourceExt::name_any);
    let silent: Vec<_> = names
        .filter(|name| pods.iter().any(|pod| node_of(pod) == Some(name)))
        .collect();
    if silent.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = some_of(silent, NAMED);
    Ok(vec![format!(
        "the daemon has not announced itself on {nodes}"
    )])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_pods_do_not_make_a_workload_ready() {
        let ready = |observed, existing, updated, available| {
            let replicas = Replicas {
                observed,
                wanted: 2,
                existing,
                updated,
                available,
            };
            replicas.shortfall("Deployment", "a").is_none()
        };
        assert!(ready(true, 2, 2, 2));
        assert!(!ready(false, 2, 2, 2));
        assert!(!ready(true, 2, 1, 2));
        assert!(!ready(true, 3, 2, 2));
        assert!(!ready(true, 2, 2, 1));
    }
}
