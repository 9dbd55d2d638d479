//! One try at emptying a node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{core, policy::v1::PodDisruptionBudget};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
};
use refit_proto::{
    node::{Phase, Progress},
    rollout::drain_to_run,
    rollout::{NodeProblem, NodeState, eviction::covers},
    text,
};

use super::{
    failure::{Failure, FailureKind, has_code},
    pods::{self, Pod},
};

/// One controller's pods are evicted in this many rounds: those that were there,
/// and those that the scheduler placed before it saw the cordon. Any that come
/// later ignore the cordon, and so would each of their replacements.
const ROUNDS: u32 = 2;

/// So long after its grace period, a pod's containers have been killed. If it is
/// still there, the kubelet cannot clean up after it, as when CNI is broken.
const CLEANUP_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);

/// After so long, Kubernetes itself deletes the pods of a node that is not Ready,
/// whatever their budgets say. It does not when all nodes are in that state, or when
/// a pod tolerates it for longer.
const LOST_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// The pods that a drain has set out to remove.
#[derive(Clone, Debug, Default)]
pub struct PodsToEvict {
    pods: BTreeSet<String>,
    /// By controller.
    rounds: BTreeMap<String, u32>,
}

impl PodsToEvict {
    /// Records the pods that are new, and keeps of `pods` those that must go.
    fn filter(&mut self, pods: &mut Vec<Pod>) {
        let before = self.rounds.clone();
        pods.retain(|pod| {
            let uid = &pod.metadata.uid;
            let Some(owner) = pod.controller().filter(|_| !self.pods.contains(uid)) else {
                return true;
            };
            let round = before.get(&owner.uid).map_or(1, |last| last + 1);
            self.rounds.insert(owner.uid.clone(), round);
            round <= ROUNDS && self.pods.insert(uid.clone())
        });
    }
}

/// What a drain can expect of the node's kubelet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kubelet {
    Ready,
    /// The kubelet will not confirm the end of any pod.
    NotReady,
    /// Not ready, on a node that got its work while unavailable and is next to update.
    AwaitingUpdate,
}

impl Kubelet {
    /// `all` are the cluster's nodes, without those that have fallen silent.
    pub fn of<'a>(node: &NodeState, mut all: impl Iterator<Item = &'a NodeState>) -> Self {
        // Containers can outlive their kubelet, so only one node at a time may leave pods behind.
        let goes_first = |other: &NodeState| {
            let is_past_drain = !matches!(
                other.view.phase,
                None | Some(Phase::Downloading | Phase::Draining)
            );
            let is_ahead = drain_to_run(other).is_some() && other.name < node.name;
            other.view.was_unavailable.is_some()
                && other.progress() == Progress::Busy
                && (is_past_drain || is_ahead)
        };
        match node.problem() {
            Some(NodeProblem::NotReady)
                if node.view.was_unavailable.is_some() && !all.any(goes_first) =>
            {
                Self::AwaitingUpdate
            }
            Some(NodeProblem::NotReady) => Self::NotReady,
            _ => Self::Ready,
        }
    }
}

/// How a try ended.
#[derive(Debug, Default)]
pub struct Tried {
    pub to_evict: PodsToEvict,
    /// Why the node is not empty, or `None` if it is empty.
    pub blocker: Option<String>,
    /// Whether an eviction was refused.
    pub refused: bool,
    /// Whether a pod was newly told to go.
    pub advanced: bool,
    /// The pods that were deleted although their eviction was refused.
    pub forced: Vec<String>,
    /// The pods that are still on the node, and are no longer waited for.
    pub left: Vec<String>,
}

/// Evicts the node's pods. With `force`, it deletes those that it may not
/// evict, and waits for none beyond its grace period.
pub async fn try_once(
    client: &Client,
    node: &str,
    mut to_evict: PodsToEvict,
    force: bool,
    kubelet: Kubelet,
) -> Result<Tried, Failure> {
    let with_status = kubelet == Kubelet::AwaitingUpdate;
    let mut pods = pods::on_node(client, node, with_status).await?;
    pods.retain(|pod| kubelet == Kubelet::Ready || pod.metadata.deletion_timestamp.is_none());
    let now = Timestamp::now();
    pods.retain(|pod| !(pod.info().stays() || force && pod.is_overdue(SignedDuration::ZERO, now)));
    to_evict.filter(&mut pods);
    let mut tried = Tried {
        to_evict,
        ..Tried::default()
    };

    let is_stuck = |pod: &&Pod| pod.is_overdue(CLEANUP_TIMEOUT, now) && !pod.is_held();
    let stuck = pods.iter().filter(is_stuck);
    let mut left: BTreeSet<_> = stuck.map(|pod| &pod.metadata.uid).collect();
    let mut refusals = Vec::new();
    for pod in pods
        .iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none())
    {
        match evict(client, pod).await? {
            None => tried.advanced = true,
            // The budget counts the pod as lost already, and only the update can bring it back.
            Some(_)
                if kubelet == Kubelet::AwaitingUpdate && pod.is_unready_for(LOST_AFTER, now) =>
            {
                left.insert(&pod.metadata.uid);
            }
            Some(_) if force => match delete(client, pod).await {
                Ok(()) => tried.forced.push(pod.to_string()),
                Err(error) => refusals.push((pod, Failure::from(error).message)),
            },
            Some(why) => refusals.push((pod, why)),
        }
    }
    tried.advanced |= !tried.forced.is_empty();
    tried.refused = !refusals.is_empty();
    let (left, leaving): (Vec<_>, Vec<_>) = pods
        .iter()
        .partition(|pod| left.contains(&pod.metadata.uid));
    tried.left = left.into_iter().map(Pod::to_string).collect();
    tried.blocker = match refusals.first() {
        Some((pod, why)) => Some(explain(client, pod, why, refusals.len() - 1).await),
        None if leaving.is_empty() => None,
        None => Some(format!(
            "waiting for {} to shut down",
            text::some_of(leaving, 2)
        )),
    };
    Ok(tried)
}

/// A StatefulSet's pod may already have a successor of the same name on another node.
fn only_this(pod: &Pod) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        uid: Some(pod.metadata.uid.clone()),
        resource_version: None,
    })
}

fn is_gone(error: &kube::Error) -> bool {
    has_code(error, 404) || has_code(error, 409)
}

/// Returns why the eviction was refused, if it was.
async fn evict(client: &Client, pod: &Pod) -> Result<Option<String>, Failure> {
    let api = Api::<core::v1::Pod>::namespaced(client.clone(), &pod.metadata.namespace);
    let params = EvictParams {
        delete_options: Some(only_this(pod)),
        ..EvictParams::default()
    };
    let status = match api.evict(&pod.metadata.name, &params).await {
        Err(error) if is_gone(&error) => return Ok(None),
        Err(kube::Error::Api(status)) => status,
        result => return Ok(result.map(|_| None)?),
    };
    // A budget refuses with the same code as a server under load, and so do some webhooks.
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    if let Some(cause) = causes.find(|cause| cause.reason == "DisruptionBudget") {
        return Ok(Some(cause.message.clone()));
    }
    let failure = Failure::from(kube::Error::Api(status));
    match failure.kind {
        FailureKind::Overloaded(_) if !failure.message.contains("admission webhook") => {
            Err(failure)
        }
        _ => Ok(Some(failure.message)),
    }
}

async fn delete(client: &Client, pod: &Pod) -> kube::Result<()> {
    let request = pods::requests(Some(&pod.metadata.namespace))
        .delete(&pod.metadata.name, &only_this(pod))
        .map_err(kube::Error::BuildRequest)?;
    match client.request_text(request).await {
        Err(error) if !is_gone(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Names the pod and its budgets. The API server's refusal does not always name them.
async fn explain(client: &Client, pod: &Pod, why: &str, others: usize) -> String {
    let namespace = &pod.metadata.namespace;
    let api = Api::<PodDisruptionBudget>::namespaced(client.clone(), namespace);
    let listed = api.list(&ListParams::default().match_any()).await;
    let listed = listed.inspect_err(|error| tracing::debug!(%error, "cannot list budgets"));
    let budgets = listed
        .into_iter()
        .flatten()
        .filter(|budget| covers(budget, &pod.metadata.labels));
    let budgets = text::some_of(
        budgets.map(|budget| format!("{namespace}/{}", budget.name_any())),
        3,
    );
    let held = match budgets.as_str() {
        "" => format!("{pod} cannot be evicted ({why})"),
        _ => format!("{pod} is held by PodDisruptionBudget {budgets} ({why})"),
    };
    match others {
        0 => held,
        _ => format!("{held}, and {others} more cannot be evicted"),
    }
}
