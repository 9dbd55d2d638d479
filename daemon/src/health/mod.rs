//! Whether a node is healthy. The probes only report findings, and the
//! [`Judge`] turns a series of them into a verdict.

mod cluster;
mod judge;
mod local;
mod logs;
mod socket;

use anyhow::Result;

pub use cluster::{API_SERVER, static_pod_check};
pub use judge::{Judge, Verdict};
pub use logs::{Log, cause};

use crate::{
    machine::systemd::Systemd,
    store::{Moment, Probes},
    watchdog,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Level {
    #[default]
    Good,
    /// The check cannot be made. That is worth a note, and never a rollback.
    Unknown,
    /// Worth waiting for, and no failure if it lasts.
    Starting,
    /// The API server does not answer, which may not be this node's fault.
    Away,
    /// A failure if it lasts.
    Bad,
    /// Waiting will not mend it.
    Broken,
}

impl Level {
    pub fn is_failing(self) -> bool {
        !matches!(self, Self::Good | Self::Unknown)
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

    pub fn but(self, level: Level, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self {
            level,
            detail,
            ..self
        }
    }

    fn see(self, log: Log) -> Self {
        let log = Some(log);
        Self { log, ..self }
    }
}

pub async fn observe(systemd: Result<Systemd>, probes: &Probes, now: Moment) -> Vec<Finding> {
    let systemd = match systemd {
        Ok(systemd) => systemd,
        Err(error) => return vec![Finding::good("systemd").but(Level::Bad, format!("{error:#}"))],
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
