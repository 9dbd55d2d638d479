//! Repeating the last trial's checks on pods, while the node's wave soaks.
//! The update is committed by then, so this only reports.

use std::time::{Duration, Instant};

use anyhow::Result;
use refit_proto::node::Unhealthy;

use crate::{
    health::{Finding, Level, Observe, workloads::Monitor},
    store::{Journal, Store, Transaction, Trial},
};

pub const INTERVAL: Duration = Duration::from_secs(5);
/// A probe pod that runs shows only that pods could start when it did.
const PROBE_LIFETIME: Duration = Duration::from_secs(30);

pub struct Soak {
    trial: Trial,
    monitor: Monitor,
    probe_began: Instant,
    /// What is wrong, and since when anything has been.
    problem: Option<(Finding, Instant)>,
}

impl Soak {
    /// `None` if the current config's trial did not check pods.
    pub fn begin(store: &Store, journal: &Journal) -> Result<Option<Self>> {
        let Some(digest) = journal
            .current
            .as_ref()
            .and_then(|c| c.transaction.as_ref())
        else {
            return Ok(None);
        };
        Ok(store.value::<Transaction>(digest)?.trial.map(|trial| Self {
            trial,
            monitor: Monitor::default(),
            probe_began: Instant::now(),
            problem: None,
        }))
    }

    pub async fn check(&mut self, machine: &impl Observe) {
        let (probes, Some(workloads)) = (&self.trial.after, &self.trial.workloads) else {
            return;
        };
        let own = machine.observe(&probes.without_unit_checks()).await;
        let found = self.monitor.observe(workloads, probes, &own).await;
        let has = |level| {
            found
                .iter()
                .chain(&own)
                .any(|finding| finding.level == level)
        };
        if has(Level::Unreachable) {
            return;
        }
        let is_undecided = has(Level::Observing);
        let since = self
            .problem
            .as_ref()
            .map_or_else(Instant::now, |(_, since)| *since);
        match found
            .into_iter()
            .find(|finding| finding.level.is_unhealthy())
        {
            Some(finding) => self.problem = Some((finding, since)),
            None if is_undecided => {}
            None => {
                self.problem = None;
                if self.probe_began.elapsed() > PROBE_LIFETIME {
                    self.monitor.end(probes).await;
                    self.probe_began = Instant::now();
                }
            }
        }
    }

    pub async fn end(mut self) {
        self.monitor.end(&self.trial.after).await;
    }

    pub fn report(&self) -> Option<Unhealthy> {
        let (finding, since) = self.problem.as_ref()?;
        let text = format!("{}: {}", finding.check, finding.detail);
        match finding.level == Level::Failed || since.elapsed() > self.trial.timeout {
            true => Some(Unhealthy::Failed(text)),
            false => Some(Unhealthy::Failing(text)),
        }
    }
}
