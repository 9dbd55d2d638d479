//! What the agent has used so far, as the kernel and the API server count it.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use refit_tests::Lab;

/// The agent is the lab's only service account, and so has this flow to itself.
const DISPATCHED: &str =
    r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="service-accounts""#;

pub async fn requests(lab: &Lab) -> Result<f64> {
    let metrics = lab.kubectl(&["get", "--raw", "/metrics"]).run().await?;
    let line = metrics.lines().find(|line| line.starts_with(DISPATCHED));
    let count = line.and_then(|line| line.rsplit(' ').next()?.parse().ok());
    count.context("the API server has counted no request of the agent")
}

/// User and system time, of all its threads.
pub fn cpu(pid: u32) -> Result<Duration> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let counters = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += counters
            .split(' ')
            .next()
            .unwrap_or_default()
            .parse::<u64>()?;
    }
    ensure!(nanoseconds > 0, "this kernel keeps no schedstat");
    Ok(Duration::from_nanos(nanoseconds))
}

/// The most resident memory that it has ever had, its program text included.
pub fn peak_kib(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let peak = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    peak.context("the kernel shows no VmHWM")
}
