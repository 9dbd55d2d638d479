//! The pods that stay on the node through an update. Pure.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod},
    jiff::Timestamp,
};
use kube::ResourceExt;
use refit_proto::{
    api::{CheckId, names::PROBE_NAMESPACE},
    rollout::eviction::MIRROR_ANNOTATION,
    text,
};

use crate::{
    health::{
        Finding, Level,
        pod::{containers, is_ready, phase, problem, rejection},
    },
    store::StayingPod,
};

/// For so long the kubelet counts a crash towards a container's back-off.
const CRASH_MEMORY: Duration = Duration::from_secs(600);
/// A boot erases that history, so a container that has only just restarted may be a crashing one.
const JUST_RESTARTED: Duration = Duration::from_secs(60);
/// How long a pod that crashed in the trial must then run.
const RECOVERY: Duration = Duration::from_secs(20);

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn is_within(time: Timestamp, period: Duration, now: Timestamp) -> bool {
    time.checked_add(period).is_ok_and(|end| now < end)
}

/// The container that has ended by itself within the period. A reboot ends all, and is no crash.
fn crashed(pod: &Pod, period: Duration, booted: Timestamp, now: Timestamp) -> Option<String> {
    containers(pod).find_map(|container| {
        let last = container.last_state.as_ref()?.terminated.as_ref()?;
        let at = last.finished_at.as_ref()?.0;
        (at > booted && last.reason.as_deref() != Some("Unknown") && is_within(at, period, now))
            .then(|| {
                format!(
                    "container {} exited with {}",
                    container.name, last.exit_code
                )
            })
    })
}

fn is_unstable(pod: &Pod, booted: Timestamp, now: Timestamp) -> bool {
    let just_restarted = |container: &ContainerStatus| {
        let running = container
            .state
            .as_ref()
            .and_then(|state| state.running.as_ref());
        let started = running.and_then(|running| running.started_at.as_ref());
        container.restart_count > 1
            && started.is_some_and(|at| is_within(at.0, JUST_RESTARTED, now))
    };
    crashed(pod, CRASH_MEMORY, booted, now).is_some() || containers(pod).any(just_restarted)
}

/// The DaemonSet and its revision. A pod that replaces one of the same is the same workload.
fn daemon_set(pod: &Pod) -> Option<String> {
    let owner = pod
        .owner_references()
        .iter()
        .find(|owner| owner.kind == "DaemonSet")?;
    let revision = pod.labels().get("controller-revision-hash")?;
    Some(format!("{}/{revision}", owner.uid))
}

fn is_leaving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// The pods to check after the update, and a note on those that are unwell already.
pub fn staying(
    pods: &[Pod],
    booted: Timestamp,
    now: Timestamp,
) -> (Vec<StayingPod>, Option<String>) {
    let runs_for_good = |pod: &&Pod| {
        let policy = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.restart_policy.as_deref());
        policy == Some("Always")
            && !is_leaving(pod)
            && !matches!(phase(pod), "Succeeded" | "Failed")
            // Static pods have a check of their own.
            && !pod.annotations().contains_key(MIRROR_ANNOTATION)
            && pod.namespace().as_deref() != Some(PROBE_NAMESPACE)
    };
    let pods = pods.iter().filter(runs_for_good);
    let (well, unwell): (Vec<_>, Vec<_>) =
        pods.partition(|pod| is_ready(pod) && !is_unstable(pod, booted, now));
    let staying = well.into_iter().map(|pod| StayingPod {
        name: full_name(pod),
        uid: pod.uid().unwrap_or_default(),
        daemon_set: daemon_set(pod),
    });
    let names = text::some_of(unwell.into_iter().map(full_name), 5);
    let note = format!(
        "these pods were unready or restarting before the update, and did not count: {names}"
    );
    (staying.collect(), (!names.is_empty()).then_some(note))
}

/// The last pod of each DaemonSet that the kubelet rejected. The DaemonSet deletes
/// such a pod at once, which alone would look like its own rollout.
#[derive(Default)]
pub struct Rejected(BTreeMap<String, Pod>);

impl Rejected {
    /// Adds each rejected pod to `pods`, until a pod of the same revision is ready.
    pub fn recall(&mut self, pods: &mut Vec<Pod>) {
        for (set, pod) in pods.iter().filter_map(|pod| Some((daemon_set(pod)?, pod))) {
            if rejection(pod).is_some() {
                let mut pod = pod.clone();
                pod.metadata.deletion_timestamp = None;
                self.0.insert(set, pod);
            } else if is_ready(pod) {
                self.0.remove(&set);
            }
        }
        pods.extend(self.0.values().cloned());
    }
}

pub fn assess(
    before: &[StayingPod],
    pods: &[Pod],
    booted: Timestamp,
    now: Timestamp,
) -> Vec<Finding> {
    let (mut findings, mut gone) = (Vec::new(), Vec::new());
    for was in before {
        let is_same_workload = |pod: &&Pod| {
            pod.metadata.uid.as_ref() == Some(&was.uid)
                || was.daemon_set.is_some() && daemon_set(pod) == was.daemon_set
        };
        let candidates = pods
            .iter()
            .filter(|pod| !is_leaving(pod))
            .filter(is_same_workload);
        let Some(pod) = candidates.max_by_key(|pod| is_ready(pod)) else {
            gone.push(&was.name);
            continue;
        };
        let finding = Finding::about(CheckId::Pods, full_name(pod));
        let no_room = rejection(pod).is_some_and(|(reason, _)| reason.starts_with("OutOf"));
        if matches!(phase(pod), "Succeeded" | "Failed") && was.daemon_set.is_none() && !no_room {
            // Its controller replaces it, perhaps on another node.
            gone.push(&was.name);
        } else if !is_ready(pod) {
            findings
                .push(finding.with(Level::Failing, format!("it is not ready: {}", problem(pod))));
        } else if let Some(crash) = crashed(pod, RECOVERY, booted, now) {
            findings.push(finding.with(Level::Pending, format!("it is restarting: {crash}")));
        }
    }
    if !gone.is_empty() {
        let detail = format!(
            "these were deleted or replaced, and did not count: {}",
            text::some_of(gone, 5)
        );
        findings.push(
            Finding::named(CheckId::Pods, "the health of some pods").with(Level::Unknown, detail),
        );
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: i64 = 10_000;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A ready pod of a DaemonSet, with changes by JSON pointer.
    fn pod(changes: &[(&str, Value)]) -> Pod {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "set"});
        let mut pod = json!({
            "metadata": {
                "name": "a", "namespace": "ns", "uid": "1", "deletionTimestamp": null,
                "ownerReferences": [owner], "labels": {"controller-revision-hash": "1"},
            },
            "spec": {"containers": [], "restartPolicy": "Always"},
            "status": {
                "phase": "Running", "reason": null,
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [{
                    "name": "c", "image": "", "imageID": "", "ready": true, "restartCount": 0,
                    "state": {"running": {"startedAt": at(NOW - 5)}}, "lastState": {},
                }],
            },
        });
        for (pointer, value) in changes {
            *pod.pointer_mut(pointer).unwrap() = value.clone();
        }
        serde_json::from_value(pod).unwrap()
    }

    fn ended(second: i64, reason: &str) -> (&'static str, Value) {
        let last =
            json!({"terminated": {"exitCode": 1, "reason": reason, "finishedAt": at(second)}});
        ("/status/containerStatuses/0/lastState", last)
    }

    fn unready() -> (&'static str, Value) {
        ("/status/conditions/0/status", json!("False"))
    }

    #[test]
    fn only_pods_that_are_well_before_the_update_count() {
        let booted = at(NOW - 100);
        for (change, counts, noted) in [
            (("/metadata/name", json!("a")), true, false),
            (unready(), false, true),
            (ended(NOW - 50, "Error"), false, true),
            (ended(NOW - 50, "Unknown"), true, false),
            (ended(NOW - 150, "Error"), true, false),
            (
                ("/status/containerStatuses/0/restartCount", json!(2)),
                false,
                true,
            ),
            (("/spec/restartPolicy", json!("OnFailure")), false, false),
            (
                ("/metadata/deletionTimestamp", json!(at(NOW))),
                false,
                false,
            ),
        ] {
            let (pods, note) = staying(&[pod(std::slice::from_ref(&change))], booted, at(NOW));
            assert_eq!(
                (pods.len() == 1, note.is_some()),
                (counts, noted),
                "{change:?}"
            );
        }
    }

    #[test]
    fn a_rejected_pod_counts_after_its_deletion_until_another_is_ready() {
        let (before, _) = staying(&[pod(&[])], at(0), at(NOW));
        let failed = [
            unready(),
            ("/status/phase", json!("Failed")),
            ("/status/reason", json!("SysctlForbidden")),
        ];
        let mut rejected = Rejected::default();
        for (mut pods, level) in [
            (vec![pod(&failed)], Some(Level::Failing)),
            (vec![], Some(Level::Failing)),
            (vec![pod(&[("/metadata/uid", json!("2"))])], None),
            (vec![], Some(Level::Unknown)),
        ] {
            rejected.recall(&mut pods);
            let findings = assess(&before, &pods, at(0), at(NOW));
            assert_eq!(findings.first().map(|f| f.level), level);
        }
    }

    #[test]
    fn a_pod_counts_until_its_own_rollout_replaces_it() {
        let (successor, alone) = (
            ("/metadata/uid", json!("2")),
            ("/metadata/ownerReferences", json!([])),
        );
        let revision = ("/metadata/labels/controller-revision-hash", json!("2"));
        let failed = |reason| {
            vec![
                unready(),
                ("/status/phase", json!("Failed")),
                ("/status/reason", json!(reason)),
            ]
        };
        for (before, after, level) in [
            (None, vec![], None),
            (None, vec![unready()], Some(Level::Failing)),
            (None, vec![ended(NOW - 5, "Error")], Some(Level::Pending)),
            (None, vec![ended(NOW - 25, "Error")], None),
            (
                None,
                vec![successor.clone(), unready()],
                Some(Level::Failing),
            ),
            (
                None,
                vec![successor, revision, unready()],
                Some(Level::Unknown),
            ),
            (None, failed("Evicted"), Some(Level::Failing)),
            (
                Some(alone.clone()),
                failed("NodeAffinity"),
                Some(Level::Unknown),
            ),
            (Some(alone), failed("OutOfpods"), Some(Level::Failing)),
        ] {
            let (before, _) = staying(&[pod(before.as_slice())], at(0), at(NOW));
            let findings = assess(&before, &[pod(&after)], at(0), at(NOW));
            assert_eq!(findings.first().map(|f| f.level), level, "{after:?}");
        }
    }
}
