//! Reading a pod's status. Pure.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

pub fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter();
    let lists = lists.flat_map(|s| [&s.init_container_statuses, &s.container_statuses]);
    lists.flatten().flatten()
}

pub fn phase(pod: &Pod) -> &str {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    phase.unwrap_or("Pending")
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|s| &s.conditions).flatten();
    conditions.any(|c| c.type_ == "Ready" && c.status == "True")
}

/// Why the kubelet ended the pod or refused it, such as `Evicted` or `OutOfpods`.
pub fn rejection(pod: &Pod) -> Option<(&str, &str)> {
    let status = pod.status.as_ref().filter(|_| phase(pod) == "Failed")?;
    Some((
        status.reason.as_deref()?,
        status.message.as_deref().unwrap_or_default(),
    ))
}

/// Why the pod is not ready, in the kubelet's words.
pub fn problem(pod: &Pod) -> String {
    let container = containers(pod).filter(|c| !c.ready).find_map(|container| {
        let state = container.state.as_ref()?;
        let waiting = state.waiting.as_ref().map(|w| (&w.reason, &w.message));
        let (reason, message) =
            waiting.or(state.terminated.as_ref().map(|t| (&t.reason, &t.message)))?;
        let (reason, message) = (reason.as_ref()?, message.as_deref().unwrap_or_default());
        // A container chooses its own last message, and may have read a secret.
        let message = if message.is_empty() {
            String::new()
        } else {
            refit_proto::text::quoted(message)
        };
        Some(format!("container {}: {reason} {message}", container.name))
    });
    let rejected = rejection(pod).map(|(reason, message)| format!("{reason}: {message}"));
    let mut conditions = pod.status.iter().flat_map(|s| &s.conditions).flatten();
    let condition = conditions.find_map(|c| c.message.clone().filter(|_| c.status != "True"));
    let problem = rejected.or(container).or(condition);
    problem
        .unwrap_or_else(|| phase(pod).to_owned())
        .trim_end()
        .to_owned()
}
