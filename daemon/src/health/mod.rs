//! Whether a node is healthy. Each check reports findings under its [`CheckId`]. A [`Checker`]
//! makes all the checks of a trial, and the [`Evaluator`] turns a series of findings into a verdict.

mod api_server;
mod checker;
mod cluster;
mod connections;
mod cri;
mod evaluate;
mod local;
mod logs;
mod pace;
mod pod;
mod socket;
mod static_pods;
mod summary;
pub mod workloads;

use std::{collections::BTreeSet, fmt::Display, path::Path, time::Duration};

use anyhow::Result;
pub use api_server::is_unreachable;
pub use checker::{Baseline, Checker, baseline};
pub use evaluate::{CATCH_UP, Evaluator, Verdict};
pub use logs::Log;
use refit_proto::api::{CheckId, Fault};
pub use static_pods::static_pod_check;
pub use summary::summarize;

use crate::{
    machine::{Live, Machine, systemd::Systemd},
    store::{Connections, Kubelet, Probes},
    sys::{timed_out, watchdog},
};

/// Whether the check of this name shows that a boot has worked, whatever the rest of the cluster does.
pub fn is_boot_check(name: &str) -> bool {
    use CheckId::{Boot, Kubelet, Node, Runtime};
    name == local::START_UP
        || [Boot, Runtime, Kubelet, Node]
            .map(CheckId::label)
            .contains(&name)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Level {
    #[default]
    Good,
    /// The check cannot be made. That is worth a note, and never a rollback.
    Unknown,
    /// Good so far, and it is too early to tell.
    Observing,
    /// Worth waiting for, and no failure if it lasts.
    Starting,
    /// Not good yet, and a failure if it lasts. Other checks count as stable meanwhile.
    Pending,
    /// The API server does not answer, which may not be this node's fault.
    Unreachable,
    /// A failure if it lasts.
    Failing,
    /// Waiting will not fix it.
    Failed,
}

impl Level {
    pub fn is_unhealthy(self) -> bool {
        !matches!(self, Self::Good | Self::Unknown | Self::Observing)
    }
}

/// The result of one check at one moment.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{check}: {detail}")]
pub struct Finding {
    pub id: CheckId,
    /// Where the cause can lie. As a rule that follows from the `id`.
    pub fault: Fault,
    /// The check's name, with the unit, pod or registry that it is about. The journal stores the name, so never change it.
    pub check: String,
    pub level: Level,
    pub detail: String,
    /// Where to look for the cause.
    pub log: Option<Log>,
    /// How often the thing has crashed and been started again.
    pub restarts: u32,
    /// For the kubelet, how long it has run.
    pub age: Duration,
    /// For a static pod, which version of its manifest runs.
    pub version: Option<String>,
}

impl Finding {
    pub fn good(id: CheckId) -> Self {
        Self::named(id, id.label())
    }

    /// For one of the several units, pods or registries that a check looks at.
    pub fn about(id: CheckId, subject: impl Display) -> Self {
        Self::named(id, format!("{} {subject}", id.label()))
    }

    /// For a part of a check that is excused separately from the rest.
    pub fn named(id: CheckId, check: impl Into<String>) -> Self {
        Self {
            id,
            fault: id.fault(),
            check: check.into(),
            level: Level::Good,
            detail: String::new(),
            log: None,
            restarts: 0,
            age: Duration::ZERO,
            version: None,
        }
    }

    pub fn with(self, level: Level, detail: impl ToString) -> Self {
        let fault = match level {
            Level::Unreachable => Fault::MayBeOutside,
            _ => self.fault,
        };
        Self {
            level,
            fault,
            detail: detail.to_string(),
            ..self
        }
    }

    /// Makes the finding fail with the error, unless it is unhealthy already.
    fn or_error(self, result: Result<()>) -> Self {
        match result {
            Err(error) if !self.level.is_unhealthy() => {
                self.with(Level::Failing, format!("{error:#}"))
            }
            _ => self,
        }
    }

    fn caused_outside(self) -> Self {
        let fault = Fault::MayBeOutside;
        Self { fault, ..self }
    }

    /// Whether the node has asked to be reached, and no agent has answered.
    pub fn lacks_witness(&self) -> bool {
        self.level == Level::Unknown && workloads::WITNESSED.contains(&self.id)
    }

    fn with_log(self, log: Log) -> Self {
        let log = Some(log);
        Self { log, ..self }
    }
}

async fn with_timeout<T>(timeout: Duration, request: impl Future<Output = T>) -> Result<T> {
    let answer = tokio::time::timeout(timeout, request).await;
    answer.map_err(|_| timed_out(format!("no answer within {} s", timeout.as_secs())))
}

fn passes(findings: &[Finding], id: CheckId) -> bool {
    findings
        .iter()
        .any(|f| f.id == id && f.level == Level::Good)
}

pub fn server_is_reachable(findings: &[Finding]) -> bool {
    findings.iter().all(|f| f.level != Level::Unreachable)
}

fn counted<'a>(
    findings: &'a [Finding],
    excused: &BTreeSet<String>,
) -> impl Iterator<Item = &'a Finding> {
    findings.iter().filter(|finding| {
        finding.level.is_unhealthy()
            && finding.level != Level::Starting
            && !excused.contains(&finding.check)
    })
}

/// Whether something fails that no outage would explain.
pub fn has_fault_on_node(findings: &[Finding], excused: &BTreeSet<String>) -> bool {
    counted(findings, excused).any(|f| f.fault == Fault::OnNode || f.level == Level::Failed)
}

/// Whether an outage elsewhere would explain all that fails.
pub fn may_be_outage(findings: &[Finding], excused: &BTreeSet<String>) -> bool {
    counted(findings, excused).any(|finding| finding.fault == Fault::MayBeOutside)
        && !has_fault_on_node(findings, excused)
}

/// A machine whose health can be checked. Tests simulate it, beside [`Machine`].
pub trait Observe: Machine {
    /// Runs each stateless check once. The most basic checks come first.
    async fn observe(&self, probes: &Probes) -> Vec<Finding>;
    /// Finds out which names, Services and registries the host can use now. `wanted` says which checks to make.
    async fn find_connections(
        &self,
        kubelet: &Kubelet,
        wanted: impl Fn(CheckId) -> bool,
    ) -> (Connections, Vec<Finding>);
    /// What the end of a log says went wrong.
    async fn cause(&self, log: &Log, within: Duration) -> Option<String>;
}

impl Observe for Live {
    async fn observe(&self, probes: &Probes) -> Vec<Finding> {
        let now = self.now();
        let systemd = match Systemd::connect(Path::new("/")).await {
            Ok(systemd) => systemd,
            Err(error) => {
                return vec![
                    Finding::named(CheckId::Boot, "systemd")
                        .with(Level::Failing, format!("{error:#}")),
                ];
            }
        };
        let (boot, stopping) = local::boot(&systemd).await;
        let mut findings = vec![boot];
        if stopping {
            return findings;
        }
        for unit in &probes.units {
            findings.push(local::changed_unit(&systemd, unit).await);
        }
        if let Some(kubelet) = &probes.kubelet {
            findings.push(local::runtime(&systemd, kubelet).await);
            let (finding, started) = local::kubelet(&systemd, kubelet, &now).await;
            findings.push(finding);
            if !probes.spares_api_server {
                let cluster = cluster::observe(kubelet, &probes.node, &now.boot, started);
                findings.extend(watchdog::during(cluster).await);
            }
        }
        for check in &probes.checks {
            findings.push(local::pool_check(&systemd, check).await);
        }
        findings
    }

    async fn find_connections(
        &self,
        kubelet: &Kubelet,
        wanted: impl Fn(CheckId) -> bool,
    ) -> (Connections, Vec<Finding>) {
        connections::baseline(kubelet, wanted).await
    }

    async fn cause(&self, log: &Log, within: Duration) -> Option<String> {
        logs::cause(log, within).await
    }
}
