//! The probe pod, which shows that a new pod starts and gets an address.
//!
//! A kubelet may not create pods, so the guard creates a Job, and the cluster's
//! Job controller creates the pod. `deploy/probe-admission.yaml` limits that
//! right to the Job that is made here.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::api::{
    batch::v1::{Job, JobSpec},
    core::v1::{
        Capabilities, Container, Node, Pod, PodSpec, PodTemplateSpec, SeccompProfile,
        SecurityContext, Toleration,
    },
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams},
};
use refit_proto::api::{CheckId, names::PROBE_NAMESPACE};

use super::Snapshot;
use crate::{
    health::{Finding, Level, Log, api_server::TIMEOUT, pod, with_timeout},
    store::OldPod,
};

/// No trial fails for a pod that has had less time than this.
const GRACE: Duration = Duration::from_secs(20);
/// Allows for a controller manager that must first win its election.
const CREATION_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(3);
/// Removes a Job whose guard died.
const JOB_DEADLINE_SECONDS: i64 = 1800;
/// A larger image of the same name is someone's application.
const MAX_PAUSE_BYTES: i64 = 4 << 20;
/// No node has this image. A pod that names it gets a sandbox and an address, and no container.
const NO_IMAGE: &str = "localhost/refit-probe-without-image";

#[derive(Default)]
pub struct Probe {
    job: Option<Created>,
    first_attempt: Option<Instant>,
    /// Why the last pod ended or could not be created, and when that was seen.
    setback: Option<(Finding, Instant)>,
    has_run: bool,
    /// The Job of the pod from before the update, which is no leftover.
    pub spared: Option<String>,
    /// Whether a probe pod ran before the update. A cluster that then starts none has an outage.
    pub is_required: bool,
}

/// A probe pod that runs.
pub struct Running<'a> {
    pub pod: &'a Pod,
    pub address: IpAddr,
}

impl Running<'_> {
    pub fn as_old_pod(&self) -> Option<OldPod> {
        let (job, address) = (job_of(self.pod)?.to_owned(), self.address);
        Some(OldPod { job, address })
    }
}

/// Whether the pod still runs. Its address may since have gone to another pod.
pub fn is_running(old: &OldPod, pods: &[Pod]) -> bool {
    pods.iter().any(|pod| {
        job_of(pod) == Some(&old.job)
            && pod.metadata.deletion_timestamp.is_none()
            && address(pod) == Some(old.address)
    })
}

struct Created {
    name: String,
    at: Instant,
    has_had_pod: bool,
}

/// The runtime's sandbox image, if the Node lists it. It lists only its 50 largest images.
fn image(node: &Node) -> &str {
    let images = node
        .status
        .iter()
        .flat_map(|status| &status.images)
        .flatten();
    let small = images.filter(|image| image.size_bytes.is_none_or(|size| size < MAX_PAUSE_BYTES));
    // The Node lists the largest first.
    let mut names = small.rev().flat_map(|image| &image.names).flatten();
    let is_pause = |name: &&String| {
        let last = name.rsplit('/').next().unwrap_or_default();
        let repository = last.split([':', '@']).next();
        matches!(repository, Some("pause" | "mirrored-pause" | "sandbox"))
    };
    names.find(is_pause).map_or(NO_IMAGE, String::as_str)
}

fn job(node: &Node) -> Job {
    let container = Container {
        name: "probe".into(),
        image: Some(image(node).into()),
        image_pull_policy: Some("Never".into()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities {
                drop: Some(vec!["ALL".into()]),
                add: None,
            }),
            run_as_non_root: Some(true),
            run_as_user: Some(65535),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".into(),
                localhost_profile: None,
            }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    };
    let any_taint = Toleration {
        operator: Some("Exists".into()),
        ..Toleration::default()
    };
    let pod = PodSpec {
        // With no scheduler involved, a cordon is no obstacle.
        node_name: Some(node.name_any()),
        tolerations: Some(vec![any_taint]),
        containers: vec![container],
        restart_policy: Some("Never".into()),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(1),
        ..PodSpec::default()
    };
    Job {
        metadata: ObjectMeta {
            generate_name: Some("probe-".into()),
            ..ObjectMeta::default()
        },
        spec: Some(JobSpec {
            backoff_limit: Some(0),
            active_deadline_seconds: Some(JOB_DEADLINE_SECONDS),
            ttl_seconds_after_finished: Some(60),
            template: PodTemplateSpec {
                metadata: None,
                spec: Some(pod),
            },
            ..JobSpec::default()
        }),
        status: None,
    }
}

/// The Job that a probe pod belongs to.
fn job_of(pod: &Pod) -> Option<&str> {
    let owner = pod
        .owner_references()
        .iter()
        .find(|owner| owner.kind == "Job")?;
    (pod.metadata.namespace.as_deref() == Some(PROBE_NAMESPACE)).then_some(&*owner.name)
}

/// The pod's address, once it has started as far as its image allows.
fn address(pod: &Pod) -> Option<IpAddr> {
    let state = pod::containers(pod).next()?.state.as_ref()?;
    let reason = state
        .waiting
        .as_ref()
        .and_then(|waiting| waiting.reason.as_deref());
    let started = state.running.is_some() || reason == Some("ErrImageNeverPull");
    pod.status
        .as_ref()?
        .pod_ip
        .as_ref()
        .filter(|_| started)?
        .parse()
        .ok()
}

pub async fn delete(client: &Client, name: &str) {
    let jobs = Api::<Job>::namespaced(client.clone(), PROBE_NAMESPACE);
    let deleted = with_timeout(TIMEOUT, jobs.delete_opt(name, &DeleteParams::background())).await;
    if let Err(error) = deleted.and_then(|answer| Ok(answer?)) {
        tracing::warn!("cannot delete the probe's Job {name}: {error:#}");
    }
}

impl Probe {
    pub fn exists(&self) -> bool {
        self.job.is_some()
    }

    pub fn was_rejected(&self) -> bool {
        self.setback.is_some()
    }

    pub async fn remove(&mut self, client: &Client) {
        if let Some(job) = self.job.take() {
            delete(client, &job.name).await;
        }
    }

    /// The pod, or why it does not run yet.
    pub(super) async fn check<'a>(
        &mut self,
        now: &'a Snapshot<'_>,
    ) -> Result<Running<'a>, Box<Finding>> {
        let is_young = self
            .first_attempt
            .get_or_insert_with(Instant::now)
            .elapsed()
            < GRACE;
        let mut found = self.advance(now).await;
        match &mut found {
            Ok(_) if !std::mem::replace(&mut self.has_run, true) => {
                tracing::info!("the probe pod runs")
            }
            Err(finding) if finding.level == Level::Pending && is_young => {
                finding.level = Level::Observing
            }
            _ => {}
        }
        found
    }

    /// Creates the Job if there is none, and says why its pod has no address yet.
    async fn advance<'a>(&mut self, now: &'a Snapshot<'_>) -> Result<Running<'a>, Box<Finding>> {
        let finding = |level, detail: &str| Finding::good(CheckId::NewPod).with(level, detail);
        let level_without_pod = if self.is_required {
            Level::Pending
        } else {
            Level::Unknown
        };
        let without_pod = |detail: &str| finding(level_without_pod, detail).caused_outside();
        let is_due = self
            .setback
            .as_ref()
            .is_none_or(|(_, at)| at.elapsed() > RETRY_PAUSE);
        if self.job.is_none() && is_due {
            match self.create(now).await {
                Ok(None) => {}
                Ok(Some(refusal)) => self.note_setback(without_pod(&refusal)),
                Err(error) => self.note_setback(finding(
                    Level::Unreachable,
                    &format!("cannot create its Job: {error:#}"),
                )),
            }
        }
        let earlier = self.setback.as_ref().map(|(finding, _)| finding.clone());
        let waiting = || finding(Level::Pending, "its Job has no pod yet");
        let Some(job) = &mut self.job else {
            return Err(earlier.unwrap_or_else(waiting).into());
        };
        let pending = earlier.filter(|finding| finding.level == Level::Pending);
        let pod = now.pods.iter().find(|pod| job_of(pod) == Some(&job.name));
        job.has_had_pod |= pod.is_some();
        let ended = match pod {
            None if job.has_had_pod => finding(Level::Pending, "it was deleted"),
            None if job.at.elapsed() > CREATION_TIMEOUT => {
                let detail = format!(
                    "the cluster created no pod for its Job; see the Events in {PROBE_NAMESPACE}"
                );
                return Err(without_pod(&detail).into());
            }
            None => return Err(pending.unwrap_or_else(waiting).into()),
            Some(pod) => {
                if let Some(address) = address(pod) {
                    return Ok(Running { pod, address });
                }
                let name = pod.name_any();
                let detail = format!(
                    "{PROBE_NAMESPACE}/{name} does not start: {}",
                    pod::problem(pod)
                );
                let (unit, word) = (now.kubelet.unit.clone(), name);
                let stuck =
                    finding(Level::Pending, &detail).with_log(Log::Mentioning { unit, word });
                let is_drained =
                    now.node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
                match pod::rejection(pod) {
                    // The pod from before the update may have the last place, and gives way.
                    Some(("OutOfpods", _)) if self.spared.take().is_some() => {
                        finding(Level::Pending, &detail)
                    }
                    // Other pods have taken all the places, which says nothing about the config.
                    Some(("OutOfpods", _)) if !is_drained => finding(Level::Unknown, &detail),
                    // The status has the cause, and the log only what followed from it.
                    Some(_) => finding(Level::Pending, &detail),
                    _ if matches!(pod::phase(pod), "Succeeded" | "Failed") => stuck,
                    _ => return Err(pending.unwrap_or(stuck).into()),
                }
            }
        };
        self.remove(&now.client).await;
        self.note_setback(ended.clone());
        Err(ended.into())
    }

    fn note_setback(&mut self, finding: Finding) {
        self.setback = Some((finding, Instant::now()));
    }

    /// Returns the API server's reason, if it does not allow the Job.
    async fn create(&mut self, now: &Snapshot<'_>) -> Result<Option<String>> {
        // A guard that was killed, or that rebooted the node, leaves its Job behind.
        let left = now
            .pods
            .iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none());
        for name in left
            .filter_map(job_of)
            .filter(|name| self.spared.as_deref() != Some(name))
        {
            delete(&now.client, name).await;
        }
        let jobs = Api::<Job>::namespaced(now.client.clone(), PROBE_NAMESPACE);
        let (params, job) = (PostParams::default(), job(&now.node));
        let created = match with_timeout(TIMEOUT, jobs.create(&params, &job)).await? {
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 404 | 422) => {
                return Ok(Some(format!(
                    "its Job may not be created: {}",
                    status.message
                )));
            }
            // An admission webhook that is down is no fault of this node's config.
            Err(kube::Error::Api(status)) if status.message.contains("webhook") => {
                return Ok(Some(format!(
                    "its Job cannot be created: {}",
                    status.message
                )));
            }
            created => created?,
        };
        self.job = Some(Created {
            name: created.metadata.name.context("the Job has no name")?,
            at: Instant::now(),
            has_had_pod: false,
        });
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_application_with_the_name_of_a_sandbox_image_is_not_run() {
        let node = |images| serde_json::from_value(json!({"status": {"images": images}})).unwrap();
        let application = json!({"names": ["example.com/team/sandbox:1"], "sizeBytes": 90 << 20});
        let pause = json!({"names": ["registry.k8s.io/pause:3.10"], "sizeBytes": 320_000});
        assert_eq!(image(&node(json!([application]))), NO_IMAGE);
        assert_eq!(
            image(&node(json!([application, pause]))),
            "registry.k8s.io/pause:3.10"
        );
    }
}
