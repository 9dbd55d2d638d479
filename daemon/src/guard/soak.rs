//! Repeating the last trial's checks on pods, while the node's wave soaks.
//! The update is committed by then, so this only reports.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use refit_proto::node::Unhealthy;

use crate::{
    health::{Finding, Level, Observe, workloads::Monitor},
    store::{Journal, Store, Transaction, Trial, Workloads},
};

pub const INTERVAL: Duration = Duration::from_secs(5);
/// A probe pod that runs shows only that pods could start when it did.
const PROBE_LIFETIME: Duration = Duration::from_secs(30);

pub struct Soak {
    trial: Trial,
    monitor: Monitor,
    probe_began: Instant,
    findings: Findings,
}

/// What a soak has found so far.
#[derive(Default)]
struct Findings {
    /// The checks that fail now, and since when each has.
    problems: Vec<(Finding, Instant)>,
    /// By check, why it could not be made.
    notes: BTreeMap<String, String>,
}

impl Findings {
    fn add(&mut self, found: Vec<Finding>, now: Instant) {
        // A new probe pod, or a check that waits for it, has yet to say anything.
        let is_undecided = found.iter().any(|f| f.level == Level::Observing);
        let mut earlier = std::mem::take(&mut self.problems);
        for finding in found {
            let Finding { check, detail, .. } = &finding;
            if finding.level == Level::Unknown {
                let note = format!("during the soak, {check} is unknown: {detail}");
                self.notes.entry(check.clone()).or_insert(note);
            } else if finding.level.is_unhealthy() {
                let at = earlier.iter().position(|(old, _)| old.check == *check);
                let since = at.map_or(now, |at| earlier.remove(at).1);
                self.problems.push((finding, since));
            }
        }
        if is_undecided {
            self.problems.extend(earlier);
        }
    }

    /// Nothing can be checked, so the time that passes must not count.
    fn restart_timers(&mut self, now: Instant) {
        self.problems.iter_mut().for_each(|(_, since)| *since = now);
    }

    fn report(&self, timeout: Duration, now: Instant) -> Option<Unhealthy> {
        let text = |finding: &Finding| format!("{}: {}", finding.check, finding.detail);
        let failed = self.problems.iter().find(|(finding, since)| {
            finding.level == Level::Failed || now.duration_since(*since) > timeout
        });
        match failed {
            Some((finding, _)) => Some(Unhealthy::Failed(text(finding))),
            None => Some(Unhealthy::Failing(text(&self.problems.first()?.0))),
        }
    }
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
            trial: Trial {
                workloads: trial.workloads.map(Workloads::for_soak),
                ..trial
            },
            monitor: Monitor::default(),
            probe_began: Instant::now(),
            findings: Findings::default(),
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
            self.findings.restart_timers(Instant::now());
            return;
        }
        let is_undecided = has(Level::Observing);
        self.findings.add(found, Instant::now());
        let is_well = !is_undecided && self.findings.problems.is_empty();
        if is_well && self.probe_began.elapsed() > PROBE_LIFETIME {
            self.monitor.end(probes).await;
            self.probe_began = Instant::now();
        }
    }

    pub async fn end(mut self) {
        self.monitor.end(&self.trial.after).await;
    }

    pub fn report(&self) -> Option<Unhealthy> {
        self.findings.report(self.trial.timeout, Instant::now())
    }

    pub fn notes(&self) -> Vec<String> {
        self.findings.notes.values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the findings of one minute after another, with a timeout of 150 s.
    fn soak(minutes: &[&[(&str, Level)]]) -> (Option<Unhealthy>, usize) {
        let (mut findings, mut now) = (Findings::default(), Instant::now());
        for found in minutes {
            now += Duration::from_secs(60);
            let found = found.iter().map(|(c, l)| Finding::good(*c).with(*l, "x"));
            findings.add(found.collect(), now);
        }
        let report = findings.report(Duration::from_secs(150), now);
        (report, findings.notes.len())
    }

    #[test]
    fn each_check_has_its_own_timeout() {
        let (a, b) = (("a", Level::Failing), ("b", Level::Failing));
        let failing = Some(Unhealthy::Failing("b: x".into()));
        assert_eq!(soak(&[&[a], &[a], &[a, b], &[b]]), (failing, 0));
        let failed = Some(Unhealthy::Failed("b: x".into()));
        assert_eq!(soak(&[&[b], &[b], &[b], &[a, b]]), (failed.clone(), 0));
        let starting = ("new pod", Level::Observing);
        assert_eq!(soak(&[&[b], &[starting], &[b], &[b]]), (failed, 0));
    }

    #[test]
    fn an_outage_of_the_api_server_fails_no_check() {
        let (mut findings, began) = (Findings::default(), Instant::now());
        findings.add(vec![Finding::good("a").with(Level::Failing, "x")], began);
        let (timeout, later) = (Duration::from_secs(60), began + Duration::from_secs(600));
        findings.restart_timers(later);
        let failing = Some(Unhealthy::Failing("a: x".into()));
        assert_eq!(findings.report(timeout, later), failing);
    }

    #[test]
    fn a_check_that_cannot_be_made_is_noted_once() {
        let unknown = ("a", Level::Unknown);
        assert_eq!(soak(&[&[unknown], &[unknown], &[]]), (None, 1));
    }
}
