//! What has been used so far, as the kernel and the API server count it.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use nix::{time::ClockId, unistd::Pid};
use refit_tests::Lab;

/// The API server's metrics at one moment.
pub struct ApiMetrics(String);

impl ApiMetrics {
    pub async fn read(lab: &Lab) -> Result<Self> {
        lab.kubectl(&["get", "--raw", "/metrics"])
            .run()
            .await
            .map(Self)
    }

    /// The agent is the lab's only service account, and so has that flow to itself.
    pub fn requests(&self) -> Result<f64> {
        let flow = r#"flow_schema="service-accounts""#;
        self.sample("apiserver_flowcontrol_dispatched_requests_total", &[flow])
    }

    fn sample(&self, name: &str, labels: &[&str]) -> Result<f64> {
        let fits =
            |line: &&str| line.starts_with(name) && labels.iter().all(|label| line.contains(label));
        let value = self
            .0
            .lines()
            .find(fits)
            .and_then(|line| line.rsplit(' ').next()?.parse().ok());
        value.with_context(|| format!("the API server has no sample of {name}"))
    }
}

/// The CPU time of everything but the agent.
#[derive(Clone)]
pub struct CpuTimes {
    pub api_server: Duration,
    pub etcd: Duration,
    /// The simulated nodes, which run in this process.
    pub nodes: Duration,
}

impl CpuTimes {
    pub async fn read(lab: &Lab) -> Result<Self> {
        let (api_server, etcd) = lab.server_pids().await?;
        Ok(Self {
            api_server: cpu(api_server)?,
            etcd: cpu(etcd)?,
            nodes: cpu(std::process::id())?,
        })
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            api_server: self.api_server - earlier.api_server,
            etcd: self.etcd - earlier.etcd,
            nodes: self.nodes - earlier.nodes,
        }
    }
}

/// User and system time, of all its threads.
pub fn cpu(pid: u32) -> Result<Duration> {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed()))?;
    Ok(clock.now()?.into())
}

/// The most resident memory that it has ever had, its program text included.
pub fn peak_kib(pid: u32) -> Result<u64> {
    memory_kib(pid, "VmHWM:")
}

pub fn memory_kib(pid: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let peak = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    peak.with_context(|| format!("the kernel shows no {field}"))
}
