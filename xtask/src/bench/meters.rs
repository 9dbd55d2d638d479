//! What the agent has used so far, as the kernel and the API server count it.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use refit_tests::Lab;

/// The API server's metrics at one moment.
pub struct Served(String);

impl Served {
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

    /// How long the server has taken for a list of pods, on average.
    pub fn pod_list(&self) -> Result<Duration> {
        let lists = [r#"resource="pods""#, r#"scope="cluster""#, r#"verb="LIST""#];
        let seconds = self.sample("apiserver_request_duration_seconds_sum", &lists)?;
        let count = self.sample("apiserver_request_duration_seconds_count", &lists)?;
        Ok(Duration::try_from_secs_f64(seconds / count)?)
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
