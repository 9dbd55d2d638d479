//! Making all the checks of a trial: once before the update, to see what works, and then again and again.

use std::time::Duration;

use anyhow::Result;
use refit_proto::api::CheckId;

use super::{Finding, Level, Observe, connections, is_unreachable, workloads};
use crate::{
    store::{OldPod, Probes, Trial},
    sys::{self, watchdog},
};

/// What works before an update.
pub struct Baseline {
    /// The findings of the checks that are made whatever they find now. Those that fail are excused.
    pub own: Vec<Finding>,
    /// The findings of the checks that are repeated only if they pass now.
    pub optional: Vec<Finding>,
    /// What the user should know of the checks that will not count.
    pub notes: Vec<String>,
}

/// A check counts as failing before the update only if it fails each time.
async fn steady_findings(machine: &impl Observe, probes: &Probes) -> Vec<Finding> {
    let mut findings = machine.observe(probes).await;
    for _ in 0..2 {
        if findings.iter().any(|finding| finding.level.is_unhealthy()) {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let earlier = std::mem::replace(&mut findings, machine.observe(probes).await);
            for finding in &mut findings {
                let passed = |old: &Finding| old.check == finding.check && old.level == Level::Good;
                if earlier.iter().any(passed) {
                    finding.level = Level::Good;
                }
            }
        }
    }
    findings
}

/// Notes in the trial which connections and pods work now. With `keeps_pod`, the probe pod stays as [`OldPod`].
pub async fn baseline(
    machine: &impl Observe,
    trial: &mut Trial,
    keeps_pod: bool,
) -> Result<Baseline> {
    let own = steady_findings(machine, &trial.before).await;
    let (terms, mut notes) = (trial.clone(), Vec::new());
    let wanted = |id| terms.makes(id) && (keeps_pod || id != CheckId::OldPod);
    let of_host = async {
        match &terms.before.kubelet {
            Some(kubelet) => machine.find_connections(kubelet, wanted).await,
            None => Default::default(),
        }
    };
    let of_pods = async {
        match &mut trial.workloads {
            Some(found) => {
                workloads::baseline(found, &terms.before, &own, wanted, &mut notes).await
            }
            None => Ok(Vec::new()),
        }
    };
    let ((connections, mut optional), of_pods) =
        watchdog::during(futures::future::join(of_host, of_pods)).await;
    trial.connections = connections;
    match of_pods {
        Ok(findings) => optional.extend(findings),
        // A cluster that has just given an order will answer again.
        Err(error) if trial.from_cluster && is_unreachable(&error) => {
            return Err(sys::timed_out(format!(
                "cannot read the node's pods: {error:#}"
            )));
        }
        Err(error) => {
            notes.push(format!("pods were not checked: {error:#}"));
            trial.workloads = None;
        }
    }
    Ok(Baseline {
        own,
        optional,
        notes,
    })
}

/// Repeats the checks of a trial.
#[derive(Default)]
pub struct Checker {
    connections: connections::Monitor,
    workloads: workloads::Monitor,
}

impl Checker {
    /// `probes` are the trial's, for the config that the node has now.
    pub async fn observe(
        &mut self,
        machine: &impl Observe,
        trial: &Trial,
        probes: &Probes,
    ) -> Vec<Finding> {
        let mut findings = machine.observe(probes).await;
        if let Some(kubelet) = probes
            .kubelet
            .as_ref()
            .filter(|_| !probes.spares_api_server)
        {
            let of_host = self
                .connections
                .observe(&trial.connections, kubelet, &findings);
            let of_pods = async {
                match &trial.workloads {
                    Some(workloads) => self.workloads.observe(workloads, probes, &findings).await,
                    None => Vec::new(),
                }
            };
            let (of_host, of_pods) =
                watchdog::during(futures::future::join(of_host, of_pods)).await;
            // A name that does not resolve explains an API server that is unreachable, so it comes first.
            let (names, rest): (Vec<_>, Vec<_>) = of_host
                .into_iter()
                .partition(|finding| finding.id == CheckId::NameResolution);
            let server = findings.iter().position(|f| f.id == CheckId::ApiServer);
            let server = server.unwrap_or(findings.len());
            findings.splice(server..server, names);
            findings.extend(of_pods.into_iter().chain(rest));
        }
        findings.retain(|finding| !trial.skip.contains(&finding.id));
        for finding in &mut findings {
            if finding.level == Level::Unknown && trial.passed.contains(&finding.check) {
                finding.level = Level::Failing;
                finding.detail = format!("it passed before the update, and now {}", finding.detail);
            }
        }
        findings
    }

    /// Removes the probe pod, and the `old_pod` if one is given. The next observation starts another probe pod.
    pub async fn end(&mut self, probes: &Probes, old_pod: Option<&OldPod>) {
        self.workloads.end(probes, old_pod).await;
    }
}
