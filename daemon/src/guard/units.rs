//! The services that `spec.units` enables, and that are not running.

use std::{collections::BTreeSet, time::Duration};

use refit_proto::config::UnitName;

use crate::{
    machine::{Machine, systemd::UnitState},
    store::{Config, operations::Job},
    sys::watch::Watcher,
};

/// systemd keeps a link here for each service that is running, but not for a timer or a socket. The guard only wakes on it, and then asks systemd.
const RUNNING_PREFIX: &str = "/run/systemd/units/invocation:";
/// Lets a unit settle, and keeps a restart loop from occupying the guard.
const DEBOUNCE: Duration = Duration::from_secs(1);
/// A job that is cancelled, as when a dependency fails, leaves no trace to wake on.
const JOB_POLL: Duration = Duration::from_secs(5);
const START_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Units {
    enabled: Vec<String>,
    watcher: Option<Watcher>,
    has_jobs: bool,
    pub stopped: BTreeSet<String>,
}

/// A unit that has done its work, or waits for its socket or timer, does not count as stopped.
fn is_stopped(unit: &UnitState) -> bool {
    let may_rest = unit.runs_once || unit.is_skipped || !unit.triggered_by.is_empty();
    !unit.has_job && (unit.active == "failed" || unit.is_inactive() && !may_rest)
}

impl Units {
    /// Begins to watch the config's units, and looks at them.
    pub async fn of(config: &Config, machine: &impl Machine) -> Self {
        let enabled = config.units.iter().filter(|(name, unit)| {
            let is_template = name.parse().is_ok_and(|name: UnitName| name.is_template());
            unit.live
                && unit.enabled == Some(true)
                && unit.mask != Some(true)
                && name.ends_with(".service")
                && !is_template
        });
        let enabled: Vec<_> = enabled.map(|(name, _)| name.clone()).collect();
        let links = enabled
            .iter()
            .map(|name| format!("{RUNNING_PREFIX}{name}").into());
        let mut units = Self {
            watcher: (!enabled.is_empty()).then(|| Watcher::new(links)),
            enabled,
            has_jobs: false,
            stopped: BTreeSet::new(),
        };
        units.refresh(machine).await;
        units
    }

    async fn refresh(&mut self, machine: &impl Machine) {
        (self.stopped, self.has_jobs) = Default::default();
        for name in &self.enabled {
            match machine.unit(name).await {
                Ok(state) => {
                    self.has_jobs |= state.has_job;
                    self.stopped
                        .extend(is_stopped(&state).then(|| name.clone()));
                }
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        if !self.stopped.is_empty() && machine.is_shutting_down().await {
            self.stopped.clear();
        }
    }

    /// Ends when the set of stopped units changes.
    pub async fn changed(&mut self, machine: &impl Machine) {
        let before = self.stopped.clone();
        while self.stopped == before {
            let Some(watcher) = &mut self.watcher else {
                return std::future::pending().await;
            };
            tokio::select! {
                () = watcher.changed() => tokio::time::sleep(DEBOUNCE).await,
                () = tokio::time::sleep(JOB_POLL), if self.has_jobs => {}
            }
            self.refresh(machine).await;
        }
    }

    /// Starts the stopped units.
    pub async fn start(&mut self, machine: &impl Machine) {
        for name in &self.stopped {
            match machine.job(Job::Start, name, START_TIMEOUT).await {
                Ok(()) => tracing::info!("started {name}"),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        if !self.stopped.is_empty() {
            tokio::time::sleep(DEBOUNCE).await;
            self.refresh(machine).await;
        }
    }
}
