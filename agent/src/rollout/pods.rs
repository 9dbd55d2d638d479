//! The little that drains and gates need of pods. They are asked for, never cached.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, OwnerReference, Time};
use kube::{Client, api::ListParams, core::Request};
use refit_proto::rollout::eviction::PodInfo;
use serde::Deserialize;

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const PAGE_SIZE: u32 = 100;
/// This finalizer can itself be waiting for the kubelet to end the pod.
const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

#[derive(Debug, Default, Deserialize, derive_more::Display)]
#[serde(default)]
#[display("pod {}/{}", metadata.namespace, metadata.name)]
pub struct Pod {
    pub metadata: PodMetadata,
    pub spec: PodSpec,
    status: PodStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    conditions: Vec<PodCondition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodMetadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
    pub annotations: PodAnnotations,
    /// When its grace period ends.
    pub deletion_timestamp: Option<Time>,
    pub finalizers: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
pub struct PodAnnotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Option<Vec<Pod>>,
}

impl Pod {
    pub fn info(&self) -> PodInfo<'_> {
        PodInfo {
            namespace: &self.metadata.namespace,
            labels: &self.metadata.labels,
            owners: &self.metadata.owner_references,
            is_mirror: self.metadata.annotations.mirror.is_some(),
        }
    }

    /// Whether it has not been ready at any time in the last `period`.
    pub fn is_unready_for(&self, period: SignedDuration, now: Timestamp) -> bool {
        let mut conditions = self.status.conditions.iter();
        let Some(ready) = conditions.find(|condition| condition.r#type == "Ready") else {
            // No kubelet has ever started it.
            return true;
        };
        let since = ready.last_transition_time.as_ref();
        ready.status != "True" && since.is_some_and(|at| now.duration_since(at.0) >= period)
    }

    /// Whether it is being deleted, and its grace period ended more than `margin` ago.
    pub fn is_overdue(&self, margin: SignedDuration, now: Timestamp) -> bool {
        let end = self.metadata.deletion_timestamp.as_ref();
        end.is_some_and(|end| now.duration_since(end.0) > margin)
    }

    /// Whether a finalizer asks that the pod be waited for.
    pub fn is_held(&self) -> bool {
        self.metadata.finalizers.iter().any(|f| f != JOB_TRACKING)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        let mut owners = self.metadata.owner_references.iter();
        owners.find(|owner| owner.controller == Some(true))
    }
}

/// The requests for the pods of one namespace, or of all.
pub fn requests(namespace: Option<&str>) -> Request {
    Request::new(match namespace {
        Some(namespace) => format!("/api/v1/namespaces/{namespace}/pods"),
        None => "/api/v1/pods".to_owned(),
    })
}

/// The unfinished pods of a node: only their metadata, unless `with_status`.
pub async fn on_node(client: &Client, node: &str, with_status: bool) -> kube::Result<Vec<Pod>> {
    let params = ListParams::default().fields(&format!("spec.nodeName={node},{UNFINISHED}"));
    let request = if with_status {
        requests(None).list(&params)
    } else {
        requests(None).list_metadata(&params)
    };
    let page: Page = client
        .request(request.map_err(kube::Error::BuildRequest)?)
        .await?;
    Ok(page.items.unwrap_or_default())
}

/// Shows `visit` each unfinished pod that has these labels.
pub async fn selected(
    client: &Client,
    namespace: Option<&str>,
    labels: &str,
    mut visit: impl FnMut(Pod),
) -> kube::Result<()> {
    let mut params = ListParams::default()
        .labels(labels)
        .fields(UNFINISHED)
        .limit(PAGE_SIZE);
    loop {
        let request = requests(namespace).list(&params);
        let page: Page = client
            .request(request.map_err(kube::Error::BuildRequest)?)
            .await?;
        page.items.into_iter().flatten().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_finalizer_but_the_job_controllers_holds_a_pod() {
        let is_held = |finalizers: &[&str]| {
            let pod = serde_json::json!({"metadata": {"finalizers": finalizers}});
            serde_json::from_value::<Pod>(pod).unwrap().is_held()
        };
        assert!(!is_held(&[]));
        assert!(!is_held(&["batch.kubernetes.io/job-tracking"]));
        assert!(is_held(&[
            "batch.kubernetes.io/job-tracking",
            "a.example/b"
        ]));
    }
}
