//! Whether pods work on the node: a new pod and what it reaches, the pods that stayed, and the
//! Node's conditions and allocatable resources. It all goes through the API server
//! with the kubelet's credentials. Only being reached needs the agent.
//!
//! [`baseline`] notes what works before an update, and a [`Monitor`] then
//! checks that and nothing else.

mod addresses;
mod conditions;
mod dns;
mod namespace;
mod pods;
mod probe;
mod reached;
mod room;
mod service;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::{OptionFuture, join3};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::{Api, Client, api::ListParams};
pub use reached::WITNESSED;
use refit_proto::api::CheckId;
pub use room::Amounts;

use self::{
    probe::{Probe, Running},
    reached::Witness,
};
use super::{Finding, Level, api_server::request, passes};
use crate::{
    machine::{credentials, systemd::Systemd},
    store::{Kubelet, OldPod, Probes, Workloads},
};

/// A list of a node's pods can have a megabyte, so it is not fetched at every poll.
const LIST_INTERVAL: Duration = Duration::from_millis(450);
/// A pod that takes longer to start before the update counts as one that cannot.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(40);
const BASELINE_POLL: Duration = Duration::from_millis(150);

/// The node as the API server has it at one moment.
struct Snapshot<'a> {
    client: Client,
    kubelet: &'a Kubelet,
    node: Node,
    pods: Vec<Pod>,
    booted: Timestamp,
    now: Timestamp,
}

impl<'a> Snapshot<'a> {
    async fn take(name: &str, kubelet: &'a Kubelet) -> Result<Self> {
        let client = credentials::kubelet_client(kubelet).await?;
        let node = request(Api::<Node>::all(client.clone()).get(name)).await?;
        let own = ListParams::default().fields(&format!("spec.nodeName={name}"));
        let pods = request(Api::<Pod>::all(client.clone()).list(&own.match_any())).await?;
        let booted = Systemd::connect(Path::new("/")).await?.boot_time().await?;
        Ok(Self {
            client,
            kubelet,
            node: node.context("the Node is not registered")?,
            pods: pods.context("the kubelet may not list its pods")?.items,
            booted: booted.try_into()?,
            now: Timestamp::now(),
        })
    }
}

/// The first of the node's own checks without which no pod can start, if one is not good.
fn blocking_check(findings: &[Finding]) -> Option<&'static str> {
    use CheckId::{ApiServer, Kubelet, Node, Runtime};
    let is_good = |name: &str| {
        findings
            .iter()
            .any(|f| f.check == name && f.level == Level::Good)
    };
    let names = [Runtime, Kubelet, ApiServer, Node].map(CheckId::label);
    names.into_iter().find(|name| !is_good(name))
}

/// What the node's pods take now. Ask before a drain, since the evicted pods must be able to come back.
pub async fn room_in_use(probes: &Probes) -> Result<Amounts> {
    let kubelet = probes.kubelet.as_ref().context("the node has no kubelet")?;
    let now = Snapshot::take(&probes.node, kubelet).await?;
    Ok(room::needed(&now.node, &now.pods, addresses::for_pods()))
}

/// The checks that need a probe pod.
#[derive(Default)]
struct ProbeChecks {
    probe: Probe,
    witness: Witness,
    /// The pod that the witness is asked about, by its Job and address.
    running: Option<OldPod>,
}

impl ProbeChecks {
    /// The finding for the pod comes first.
    async fn observe(
        &mut self,
        now: &Snapshot<'_>,
        wanted: impl Fn(CheckId) -> bool,
    ) -> Vec<Finding> {
        let running = self.probe.check(now).await;
        let identity = running.as_ref().ok().and_then(Running::as_old_pod);
        if self.running != identity {
            (self.witness, self.running) = (Witness::default(), identity);
        }
        let Running { pod, address } = match running {
            Ok(running) => running,
            Err(finding) => return vec![*finding],
        };
        let service = wanted(CheckId::Service).then(|| service::from_new_pod(&now.client, address));
        let dns = wanted(CheckId::Dns).then(|| dns::check(address));
        let reached = WITNESSED.into_iter().any(&wanted);
        let reached = reached.then(|| self.witness.check(&now.client, pod, address));
        let (service, dns, reached) = join3(
            OptionFuture::from(service),
            OptionFuture::from(dns),
            OptionFuture::from(reached),
        )
        .await;
        let reached = reached
            .into_iter()
            .flatten()
            .filter(|finding| wanted(finding.id));
        let pod = [Finding::good(CheckId::NewPod)].into_iter();
        pod.chain(service).chain(dns).chain(reached).collect()
    }

    /// Observes until the pod runs and the witness has answered, or until neither is to be expected.
    async fn settle(
        &mut self,
        mut now: Snapshot<'_>,
        node: &str,
        wanted: impl Fn(CheckId) -> bool,
    ) -> Result<Vec<Finding>> {
        let (began, mut settled) = (Instant::now(), Vec::<Finding>::new());
        loop {
            // If the pod cannot reach a Service or its name server at once, that is taken as intended.
            let is_open = |id| wanted(id) && settled.iter().all(|finding| finding.id != id);
            let found = self.observe(&now, is_open).await;
            let is_waiting = |finding: &Finding| match finding.id {
                CheckId::NewPod => {
                    !matches!(finding.level, Level::Good | Level::Unknown)
                        && !self.probe.was_rejected()
                }
                _ => finding.level == Level::Observing || finding.lacks_witness(),
            };
            if !found.iter().any(is_waiting) || began.elapsed() > BASELINE_TIMEOUT {
                return Ok([found, settled].concat());
            }
            let is_settled =
                |finding: &Finding| matches!(finding.id, CheckId::Service | CheckId::Dns);
            settled.extend(found.into_iter().filter(is_settled));
            tokio::time::sleep(BASELINE_POLL).await;
            now = Snapshot::take(node, now.kubelet).await?;
        }
    }
}

/// Notes in `workloads` what works now, given the node's `own` findings. Adds to `notes` what does
/// not work, and so will not be checked. Whether the node can be reached is for `refit check` to say.
pub async fn baseline(
    workloads: &mut Workloads,
    probes: &Probes,
    own: &[Finding],
    wanted: impl Fn(CheckId) -> bool,
    notes: &mut Vec<String>,
) -> Result<Vec<Finding>> {
    let Some(kubelet) = &probes.kubelet else {
        return Ok(Vec::new());
    };
    let now = Snapshot::take(&probes.node, kubelet).await?;
    workloads.conditions = conditions::present(&now.node)
        .map(|c| c.type_.clone())
        .collect();
    notes.extend(workloads.conditions.iter().map(|condition| {
        format!("the Node had {condition} before the update, so that did not count")
    }));
    let mut findings = vec![Finding::good(CheckId::Conditions)];
    // Under a dead kubelet, pods go on reading as they last did.
    if let Some(check) = blocking_check(own) {
        // A kubelet that keeps crashing would never run for as long as the delay.
        workloads.pressure_delay = Duration::ZERO;
        workloads.room.clear();
        notes.push(format!(
            "pods were not checked, because the check {check} failed before the update"
        ));
        return Ok(findings);
    }
    let (staying, skipped) = pods::staying(&now.pods, now.booted, now.now);
    workloads.pods = staying;
    notes.extend(skipped);
    for (resource, amount) in room::needed(&now.node, &now.pods, addresses::for_pods()) {
        let needed = workloads.room.entry(resource).or_default();
        *needed = amount.max(*needed);
    }
    findings.extend([CheckId::Room, CheckId::Pods].map(Finding::good));
    if !wanted(CheckId::NewPod) {
        return Ok(findings);
    }

    let (mut checks, client) = (ProbeChecks::default(), now.client.clone());
    let found = checks.settle(now, &probes.node, &wanted).await;
    let observed = found.as_deref().unwrap_or_default();
    workloads.new_pod = passes(observed, CheckId::NewPod);
    workloads.service = passes(observed, CheckId::Service);
    workloads.dns = passes(observed, CheckId::Dns);
    // An agent that has not answered may yet do so, and the rollout must wait for that.
    let witnessed = observed.iter().filter(|f| WITNESSED.contains(&f.id));
    let reached = witnessed.filter(|f| f.level == Level::Good || f.lacks_witness());
    workloads.reached = reached.map(|finding| finding.id).collect();
    workloads.old_pod = checks
        .running
        .filter(|_| workloads.service && wanted(CheckId::OldPod));
    if workloads.old_pod.is_none() {
        checks.probe.remove(&client).await;
    }
    findings.extend(found?);
    findings.extend(
        workloads
            .old_pod
            .as_ref()
            .map(|_| Finding::good(CheckId::OldPod)),
    );
    let is_noted = |finding: &&Finding| match finding.id {
        CheckId::NewPod | CheckId::Service => finding.level != Level::Good,
        CheckId::Dns => finding.level.is_unhealthy(),
        _ => false,
    };
    notes.extend(
        findings
            .iter()
            .filter(is_noted)
            .map(|Finding { check, detail, .. }| {
                format!("{check} did not work before the update, and was not checked: {detail}")
            }),
    );
    Ok(findings)
}

/// Checks again and again what [`baseline`] found to work.
#[derive(Default)]
pub struct Monitor {
    checks: Option<ProbeChecks>,
    rejected: pods::Rejected,
    last: Option<(Instant, Vec<Finding>)>,
}

impl Monitor {
    /// `own` are the findings of the node's own checks, made just now.
    pub async fn observe(
        &mut self,
        workloads: &Workloads,
        probes: &Probes,
        own: &[Finding],
    ) -> Vec<Finding> {
        let Some(kubelet) = &probes.kubelet else {
            return Vec::new();
        };
        if own
            .iter()
            .any(|f| f.id == CheckId::ApiServer && f.level != Level::Good)
        {
            return Vec::new();
        }
        if let Some((_, last)) = self
            .last
            .as_ref()
            .filter(|(at, _)| at.elapsed() < LIST_INTERVAL)
        {
            return last.clone();
        }
        let mut now = match Snapshot::take(&probes.node, kubelet).await {
            Ok(now) => now,
            Err(error) => {
                let detail = format!("cannot read the node's pods: {error:#}");
                return vec![
                    Finding::named(CheckId::ApiServer, "pods").with(Level::Unreachable, detail),
                ];
            }
        };
        let kubelet_age = own.iter().find(|f| f.id == CheckId::Kubelet).map(|f| f.age);
        let mut found = conditions::assess(workloads, &now.node, kubelet_age.unwrap_or_default());
        found.extend(room::assess(
            &workloads.room,
            &now.node,
            addresses::for_pods(),
        ));
        match blocking_check(own) {
            _ if !workloads.new_pod => {}
            None => found.extend(self.observe_probes(workloads, &now).await),
            Some(check) => {
                let detail = format!("it waits for the check {check}");
                found.push(Finding::good(CheckId::NewPod).with(Level::Pending, detail));
            }
        }
        self.rejected.recall(&mut now.pods);
        found.extend(pods::assess(
            &workloads.pods,
            &now.pods,
            now.booted,
            now.now,
        ));
        self.last = Some((Instant::now(), found.clone()));
        found
    }

    async fn observe_probes(&mut self, workloads: &Workloads, now: &Snapshot<'_>) -> Vec<Finding> {
        let old_pod = workloads.old_pod.as_ref();
        let checks = self.checks.get_or_insert_with(|| {
            let mut checks = ProbeChecks::default();
            checks.probe.spared = old_pod.map(|pod| pod.job.clone());
            checks.probe.is_required = true;
            checks
        });
        let wanted = |id| match id {
            CheckId::Service => workloads.service,
            CheckId::Dns => workloads.dns,
            _ => workloads.reached.contains(&id),
        };
        let mut found = checks.observe(now, wanted).await;
        if let Some(pod) = old_pod.filter(|pod| probe::is_running(pod, &now.pods)) {
            found.extend(service::from_old_pod(&now.client, pod.address).await);
        }
        found
    }

    /// Removes the probe pod, and the `old_pod` if one is given.
    pub async fn end(&mut self, probes: &Probes, old_pod: Option<&OldPod>) {
        let mut probe = std::mem::take(self).checks.unwrap_or_default().probe;
        let Some(kubelet) = probes
            .kubelet
            .as_ref()
            .filter(|_| probe.exists() || old_pod.is_some())
        else {
            return;
        };
        match credentials::kubelet_client(kubelet).await {
            Ok(client) => {
                probe.remove(&client).await;
                if let Some(pod) = old_pod {
                    probe::delete(&client, &pod.job).await;
                }
            }
            Err(error) => tracing::warn!("cannot remove the probe pod: {error:#}"),
        }
    }
}

impl Workloads {
    /// The checks of a watch. Over so long a time, applications fail for their own reasons.
    pub fn for_watch(mut self, starts_pods: bool) -> Self {
        self.pods.retain(|pod| pod.daemon_set.is_some());
        Self {
            pressure_delay: Duration::ZERO,
            new_pod: self.new_pod && starts_pods,
            old_pod: None,
            ..self
        }
    }

    /// The checks of an undo. Pods that the update harmed can take minutes
    /// of back-off to recover, and must not keep the node cordoned.
    pub fn for_undo(self) -> Self {
        Self {
            conditions: conditions::KINDS.map(str::to_owned).into(),
            pressure_delay: Duration::ZERO,
            pods: Vec::new(),
            room: Default::default(),
            ..self
        }
    }
}
