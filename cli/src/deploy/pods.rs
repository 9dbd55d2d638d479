//! Why pods are not ready, in words for people.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use refit_proto::text::{some_of, truncate};

/// How many pods or nodes a line names.
pub(super) const NAMED: usize = 3;
/// How much of a crashed container's termination message a line holds.
const MESSAGE_LIMIT: usize = 400;

/// The node that the pod is bound to.
pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// One line for each kind of problem, however many pods have it.
pub fn pod_problems(pods: &[Pod]) -> Vec<String> {
    let mut by_reason: BTreeMap<String, (String, Vec<String>)> = BTreeMap::new();
    for pod in pods {
        let Some(PodProblem { reason, message }) = pod_problem(pod) else {
            continue;
        };
        let place = node_of(pod).map(|node| format!(" on {node}"));
        let (_, pods) = by_reason.entry(reason).or_insert((message, Vec::new()));
        pods.push(pod.name_any() + &place.unwrap_or_default());
    }
    let lines = by_reason.into_iter().map(|(reason, (message, pods))| {
        let line = format!("pod {}: {reason}", some_of(pods, NAMED));
        match message.trim() {
            "" => line,
            message => format!("{line}: {}", truncate(message, MESSAGE_LIMIT)),
        }
    });
    lines.collect()
}

/// Why a pod is not ready.
#[derive(Debug)]
pub struct PodProblem {
    reason: String,
    message: String,
}

impl PodProblem {
    fn new(reason: Option<&str>, message: Option<&str>) -> Self {
        Self {
            reason: reason.unwrap_or("not ready").to_owned(),
            message: message.unwrap_or_default().to_owned(),
        }
    }
}

/// `None` for a pod that is ready or has finished well.
pub fn pod_problem(pod: &Pod) -> Option<PodProblem> {
    let status = pod.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    let mut readiness = conditions.clone().filter(|c| c.type_ == "Ready");
    if readiness.any(|c| c.status == "True") || status.phase.as_deref() == Some("Succeeded") {
        return None;
    }
    if let Some(c) = conditions.find(|c| c.type_ == "PodScheduled" && c.status != "True") {
        return Some(PodProblem::new(c.reason.as_deref(), c.message.as_deref()));
    }
    let containers = [&status.init_container_statuses, &status.container_statuses];
    let of_container = containers
        .into_iter()
        .flatten()
        .flatten()
        .find_map(container_problem);
    of_container.or_else(|| {
        Some(PodProblem::new(
            status.reason.as_deref(),
            status.message.as_deref(),
        ))
    })
}

fn container_problem(container: &ContainerStatus) -> Option<PodProblem> {
    let state = container.state.as_ref()?;
    if let Some(end) = state.terminated.as_ref().filter(|end| end.exit_code != 0) {
        return Some(PodProblem::new(
            end.reason.as_deref(),
            end.message.as_deref().map(last_line),
        ));
    }
    let waiting = state.waiting.as_ref()?;
    // A crash loop's own message mentions only the back-off.
    let last_run = container
        .last_state
        .as_ref()
        .and_then(|s| s.terminated.as_ref());
    let last_words = last_run
        .and_then(|end| end.message.as_deref())
        .map(last_line);
    let crashing = waiting.reason.as_deref() == Some("CrashLoopBackOff");
    let message = last_words
        .filter(|_| crashing)
        .or(waiting.message.as_deref());
    Some(PodProblem::new(waiting.reason.as_deref(), message))
}

fn last_line(log: &str) -> &str {
    log.trim_end().lines().next_back().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(name: &str, status: Value) -> Pod {
        serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
    }

    fn waiting(reason: &str, last_words: &str) -> Value {
        json!({"containerStatuses": [{
            "state": {"waiting": {"reason": reason, "message": "backing off"}},
            "lastState": {"terminated": {"exitCode": 1, "message": last_words}},
        }]})
    }

    #[test]
    fn pods_are_grouped_by_their_trouble() {
        let unplaced = json!({"conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"},
        ]});
        let mut pods = vec![
            pod(
                "well",
                json!({"conditions": [{"type": "Ready", "status": "True"}]}),
            ),
            pod("done", json!({"phase": "Succeeded"})),
            pod("new", json!({})),
            pod("big", unplaced),
            pod(
                "loop",
                waiting("CrashLoopBackOff", "starting\nno credentials\n"),
            ),
        ];
        pods.extend(["a", "b", "c", "d"].map(|name| pod(name, waiting("ErrImagePull", "old"))));
        assert_eq!(
            pod_problems(&pods),
            [
                "pod loop: CrashLoopBackOff: no credentials",
                "pod a, b, c and 1 more: ErrImagePull: backing off",
                "pod big: Unschedulable: no room",
                "pod new: not ready",
            ]
        );
    }
}
