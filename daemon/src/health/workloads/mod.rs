//! Whether pods work on the node: a new pod, the pods that stayed, and the
//! Node's conditions and allocatable resources. It all goes through the API server
//! with the kubelet's credentials, so it needs no agent.
//!
//! [`baseline`] notes what works before an update, and a [`Monitor`] then
//! checks that and nothing else.

mod conditions;
mod network;
mod pods;
mod probe;
mod room;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::{Api, Client, api::ListParams};

use self::{network::Reach, probe::Probe};
use super::{
    API_SERVER, Finding, Level,
    cluster::{NODE, request},
    local::{KUBELET, RUNTIME},
};
use crate::{
    machine::{credentials, systemd::Systemd},
    store::{Kubelet, Probes, Workloads},
    sys::watchdog,
};

/// A list of a node's pods can have a megabyte, so it is not fetched at every poll.
const LIST_INTERVAL: Duration = Duration::from_millis(900);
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
fn obstacle(findings: &[Finding]) -> Option<&str> {
    let is_good = |check| {
        findings
            .iter()
            .any(|f| f.check == check && f.level == Level::Good)
    };
    [RUNTIME, KUBELET, API_SERVER, NODE]
        .into_iter()
        .find(|check| !is_good(*check))
}

/// Notes in `workloads` what works now, given the node's own `findings`.
/// Returns a note for all that does not, and so will not be checked.
pub async fn baseline(
    workloads: &mut Workloads,
    probes: &Probes,
    findings: &[Finding],
) -> Result<Vec<String>> {
    let Some(kubelet) = &probes.kubelet else {
        return Ok(Vec::new());
    };
    let mut now = Snapshot::take(&probes.node, kubelet).await?;
    workloads.conditions = conditions::present(&now.node)
        .map(|c| c.type_.clone())
        .collect();
    let mut notes = Vec::from_iter(workloads.conditions.iter().map(|condition| {
        format!("the Node had {condition} before the update, so that did not count")
    }));
    // Under a dead kubelet, pods go on reading as they last did.
    if let Some(check) = obstacle(findings) {
        // One that keeps crashing would never have run for long enough.
        workloads.pressure_delay = Duration::ZERO;
        notes.push(format!(
            "pods were not checked, because the check {check} failed before the update"
        ));
        return Ok(notes);
    }
    let (staying, skipped) = pods::staying(&now.pods, now.booted, now.now);
    workloads.pods = staying;
    workloads.room = room::needed(&now.node, &now.pods);
    notes.extend(skipped);

    let (mut probe, began) = (Probe::default(), Instant::now());
    let found = loop {
        let found = probe.check(&now, Reach::Baseline).await;
        let is_open = |f: &Finding| f.level != Level::Good && f.level != Level::Unknown;
        // A pod that cannot reach a Service at once is taken to be meant so.
        let may_improve = found.first().is_some_and(is_open) && !probe.was_rejected();
        if !may_improve || began.elapsed() > BASELINE_TIMEOUT {
            break Ok(found);
        }
        watchdog::during(tokio::time::sleep(BASELINE_POLL)).await;
        match Snapshot::take(&probes.node, kubelet).await {
            Ok(next) => now = next,
            Err(error) => break Err(error),
        }
    };
    probe.remove(&now.client).await;
    for Finding {
        check,
        level,
        detail,
        ..
    } in found?
    {
        match (check.as_str(), level) {
            (probe::NEW_POD, Level::Good) => workloads.new_pod = true,
            (network::SERVICE, Level::Good) => workloads.service = true,
            (network::DNS, Level::Good) => workloads.dns = true,
            _ => notes.push(format!(
                "{check} did not work before the update, and was not checked: {detail}"
            )),
        }
    }
    Ok(notes)
}

/// Checks again and again what [`baseline`] found to work.
#[derive(Default)]
pub struct Monitor {
    probe: Probe,
    rejected: pods::Rejected,
    last: Option<(Instant, Vec<Finding>)>,
}

impl Monitor {
    /// `findings` are those of the node's own checks, made just now.
    pub async fn observe(
        &mut self,
        workloads: &Workloads,
        probes: &Probes,
        findings: &[Finding],
    ) -> Vec<Finding> {
        let Some(kubelet) = &probes.kubelet else {
            return Vec::new();
        };
        if findings
            .iter()
            .any(|f| f.check == API_SERVER && f.level != Level::Good)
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
                return vec![Finding::good("pods").with(Level::Unreachable, detail)];
            }
        };
        let kubelet_age = findings.iter().find(|f| f.check == KUBELET).map(|f| f.age);
        let mut found = conditions::assess(workloads, &now.node, kubelet_age.unwrap_or_default());
        found.extend(room::assess(&workloads.room, &now.node));
        match obstacle(findings) {
            _ if !workloads.new_pod => {}
            None => {
                let (service, dns) = (workloads.service, workloads.dns);
                let reach = Reach::Required { service, dns };
                found.extend(self.probe.check(&now, reach).await);
            }
            Some(check) => {
                let detail = format!("it waits for the check {check}");
                found.push(Finding::good(probe::NEW_POD).with(Level::Pending, detail));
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

    /// Removes the probe pod. The next observation starts another.
    pub async fn end(&mut self, probes: &Probes) {
        let Self { mut probe, .. } = std::mem::take(self);
        if let Some(kubelet) = probes.kubelet.as_ref().filter(|_| probe.exists()) {
            match credentials::kubelet_client(kubelet).await {
                Ok(client) => probe.remove(&client).await,
                Err(error) => tracing::warn!("cannot remove the probe pod: {error:#}"),
            }
        }
    }
}

impl Workloads {
    /// What a soak is checked by. Over so long a time, applications fail for their own reasons.
    pub fn for_soak(mut self) -> Self {
        self.pods.retain(|pod| pod.daemon_set.is_some());
        self
    }

    /// What an undo is checked by. Pods that the update harmed can take minutes
    /// of back-off to recover, and must not keep the node cordoned. Nor must the
    /// name server, whose pod may be waiting for the uncordon.
    pub fn for_undo(&self) -> Self {
        Self {
            conditions: conditions::KINDS.map(str::to_owned).into(),
            pressure_delay: Duration::ZERO,
            pods: Vec::new(),
            room: Default::default(),
            dns: false,
            ..self.clone()
        }
    }
}
