//! Whether a node is healthy. The probes only report findings, and the
//! [`Evaluator`] turns a series of them into a verdict.

mod cluster;
mod cri;
mod evaluate;
mod local;
mod logs;
mod pod;
mod socket;
mod static_pods;
pub mod workloads;

use std::{path::Path, time::Duration};

pub use cluster::{API_SERVER, is_unreachable};
pub use evaluate::{Evaluator, Verdict};
pub use logs::Log;
pub use static_pods::static_pod_check;

use crate::{
    machine::{Live, Machine, systemd::Systemd},
    store::{Moment, Probes},
    sys::watchdog,
};

pub use cluster::NODE as NODE_CHECK;

/// The checks that show whether a boot has worked, whatever the rest of the cluster does.
pub const BOOT_CHECKS: [&str; 5] = [
    local::BOOT,
    local::START_UP,
    local::RUNTIME,
    local::KUBELET,
    cluster::NODE,
];

/// Those of them that no outage elsewhere makes fail.
pub const LOCAL_BOOT_CHECKS: [&str; 2] = [local::RUNTIME, local::KUBELET];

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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    /// The check's name. The journal stores it, so it must stay as it is.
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
    pub fn good(check: impl Into<String>) -> Self {
        Self {
            check: check.into(),
            ..Self::default()
        }
    }

    pub fn with(self, level: Level, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self {
            level,
            detail,
            ..self
        }
    }

    fn with_log(self, log: Log) -> Self {
        let log = Some(log);
        Self { log, ..self }
    }
}

/// A machine whose health can be checked. Tests simulate it, beside [`Machine`].
pub trait Observe: Machine {
    /// Makes every check once. The most basic ones come first.
    async fn observe(&self, probes: &Probes) -> Vec<Finding>;
    /// What the end of a log says went wrong.
    async fn cause(&self, log: &Log, within: Duration) -> Option<String>;
}

impl Observe for Live {
    async fn observe(&self, probes: &Probes) -> Vec<Finding> {
        observe(probes, self.now()).await
    }

    async fn cause(&self, log: &Log, within: Duration) -> Option<String> {
        logs::cause(log, within).await
    }
}

async fn observe(probes: &Probes, now: Moment) -> Vec<Finding> {
    let systemd = match Systemd::connect(Path::new("/")).await {
        Ok(systemd) => systemd,
        Err(error) => {
            return vec![Finding::good("systemd").with(Level::Failing, format!("{error:#}"))];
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
        let cluster = cluster::observe(kubelet, &probes.node, &now.boot, started);
        findings.extend(watchdog::during(cluster).await);
    }
    for check in &probes.checks {
        findings.push(local::pool_check(&systemd, check).await);
    }
    findings
}
