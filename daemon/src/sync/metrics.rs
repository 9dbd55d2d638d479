//! The daemon's metrics. Those named `mcd_` are upstream's.

use refit_proto::node::{Outcome, Phase, State};
use refit_support::metrics::{Counter, Gauge, Labelled, Registry};

use crate::{mailbox::Report, platform::os::Os};

pub struct Metrics {
    state: Labelled<Gauge, 2>,
    update_state: Labelled<Gauge, 2>,
    os: Labelled<Gauge, 2>,
    drift: Gauge,
    failed_reboots: Counter,
    rollbacks: Counter,
    phase: Labelled<Gauge, 1>,
}

fn now() -> i64 {
    k8s_openapi::jiff::Timestamp::now().as_second()
}

/// Keeps only the sample with these labels. Its value is the time when the labels last changed.
fn set_only(metric: &Labelled<Gauge, 2>, labels: [&str; 2]) {
    if metric.with(labels).get() == 0 {
        metric.clear();
        metric.with(labels).set(now());
    }
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            state: registry.labelled(
                "mcd_state",
                ["state", "reason"],
                "Since when the node has been in this state, in Unix time",
            ),
            update_state: registry.labelled(
                "mcd_update_state",
                ["config", "err"],
                "Since when this has been the last update to end, in Unix time",
            ),
            os: registry.labelled(
                "mcd_host_os_and_version",
                ["os", "version"],
                "1 for the node's operating system",
            ),
            drift: registry.single(
                "mcd_config_drift",
                "Since when managed paths have differed from the config, in Unix time; else 0",
            ),
            failed_reboots: registry.single("mcd_reboots_failed", "Reboots that did not begin"),
            rollbacks: registry.single(
                "refit_daemon_rollbacks",
                "Updates that this node has undone",
            ),
            phase: registry.labelled(
                "refit_daemon_update_phase",
                ["phase"],
                "1 for the phase that the node's update is in, else 0",
            ),
        }
    }

    pub(crate) fn show_os(&self, os: &Os) {
        self.os.with([&*os.id, &*os.version]).set(1);
    }

    pub(crate) fn show(&self, report: &Report) {
        let outcome = report.last.as_ref().map(|last| &last.outcome);
        let (ended, reason) = match outcome {
            None | Some(Outcome::Done) => (State::Done, ""),
            Some(Outcome::Refused { reason }) => (State::Unreconcilable, reason.as_str()),
            Some(Outcome::RolledBack { reason } | Outcome::UndoFailed { reason }) => {
                (State::Degraded, reason.as_str())
            }
        };
        // Anyone can read metrics, so they name the failed check and quote no log.
        let reason = reason.split(": ").next().unwrap_or_default();
        if let Some(last) = &report.last {
            set_only(
                &self.update_state,
                [
                    refit_proto::node::config_name(&last.assignment.config),
                    reason,
                ],
            );
        }
        let failed = matches!(outcome, Some(Outcome::UndoFailed { .. }));
        let phase = report.activity.as_ref().map(|(_, phase)| *phase);
        match phase {
            Some(_) => set_only(&self.state, [State::Working.as_str(), ""]),
            None => set_only(&self.state, [ended.as_str(), reason]),
        }
        let phase = phase.or(failed.then_some(Phase::UndoFailed));
        for known in Phase::ALL {
            self.phase
                .with([known.as_str()])
                .set((Some(*known) == phase).into());
        }
        if report.drift.is_none() || self.drift.get() == 0 {
            self.drift.set(report.drift.as_ref().map_or(0, |_| now()));
        }
        for (counter, count) in [
            (&self.rollbacks, report.rollbacks),
            (&self.failed_reboots, report.failed_reboots),
        ] {
            counter.inc_by(count.saturating_sub(counter.get()));
        }
    }
}
