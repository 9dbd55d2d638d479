//! The half that changes the host. It runs as a unit of its own from early in
//! the boot, and needs no kubelet, pod, network or API server.

pub mod drift;
pub mod install;
pub mod package_drift;
mod progress;
mod standby;
mod unchanged;
pub mod units;

use std::{cell::Cell, path::Path, time::Duration};

use anyhow::{Result, bail};
use refit_proto::{node::Outcome, paths::STATE_DIR};

use self::units::Units;
use crate::{
    disk::{RealDisk, Tree},
    machine::{Live, Machine, hardware_watchdog},
    mailbox::{Mailbox, Report, Request},
    platform::packages::{self, Installed},
    store::{Config, Ended, Marker, Record, Store},
    sys::{self, watch::Watcher, watchdog},
    update::{Engine, Host, Next, reboot_request},
};

/// After so many errors in a row, an undo is reported as failed. It goes on trying.
const STUCK: u32 = 3;
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Lets a writer finish, and keeps a busy writer from occupying the guard.
const DEBOUNCE: Duration = Duration::from_millis(200);

struct Guard<'a> {
    engine: Engine<'a, Live>,
    drift: drift::Drift,
    /// The token of the last `refit repair`.
    repaired: Option<String>,
    /// The package database, with its change time when it was read.
    installed: Option<(Option<i128>, Installed)>,
    reboot_required: Option<String>,
    /// The errors in a row, and the last of them.
    errors: Option<(u32, String)>,
    /// The timeout last asked of the hardware watchdog.
    watchdog: Option<Option<Duration>>,
}

pub async fn run() -> Result<()> {
    let root = Path::new("/");
    let (disk, machine, mailbox) = (RealDisk::open(root)?, Live::new()?, Mailbox::open(root)?);
    let store = Store::at(Tree(&disk))?;
    let _lock = disk.lock(&store.directory)?;
    let mut guard = Guard {
        engine: Engine::open(Host {
            store: &store,
            machine: Some(&machine),
        })?,
        drift: drift::Drift::default(),
        repaired: None,
        installed: None,
        reboot_required: None,
        errors: None,
        watchdog: None,
    };
    // The boot waits until now, so that services start on a complete set of files.
    let request = Request::default();
    let report = guard.report();
    tokio::select! {
        () = async {
            while guard.engine.precedes_services() && guard.advance(&request).await == Next::Now {}
        } => sys::progress::reset(),
        never = progress::follow(&mailbox, report, &request, true) => match never {},
    }
    let standing_in = Cell::new(false);
    tokio::select! {
        ended = guard.serve(&mailbox, &standing_in) => ended,
        never = standby::supervise(&store, &mailbox, &standing_in) => match never {},
    }
}

impl Guard<'_> {
    async fn serve(&mut self, mailbox: &Mailbox, standing_in: &Cell<bool>) -> Result<()> {
        let (mut request, mut requests) = (Request::default(), mailbox.watch_request());
        mailbox.write_report(&self.report())?;
        watchdog::ready();
        loop {
            watchdog::beat();
            match mailbox.request() {
                Ok(read) => request = read,
                Err(error) => tracing::warn!("{error:#}"),
            }
            request.from_standby = standing_in.get();
            if self.store_is_lost() {
                mailbox.remove_report()?;
                bail!("{STATE_DIR} is gone; starting over");
            }
            let (report, is_updating) = (self.report(), self.engine.journal().is_busy());
            let next = tokio::select! {
                next = self.advance(&request) => next,
                never = progress::follow(mailbox, report, &request, is_updating) => match never {},
            };
            sys::progress::reset();
            let at_rest = (next != Next::Now || self.engine.is_checking_boot())
                && !self.engine.journal().is_busy();
            // A wait for a drain or a download has no use for drift.
            let at_rest = at_rest && (next == Next::Idle || self.engine.activity().is_none());
            let (machine, mut paths, mut units) = (self.engine.host.machine, None, None);
            if let Some(machine) = machine.filter(|_| at_rest) {
                let watched = self.check_at_rest(&request, machine).await;
                (paths, units) = (Some(watched.0), Some(watched.1));
            }
            if let Err(error) = mailbox.write_report(&self.report()) {
                tracing::warn!("{error:#}");
            }
            let wake = async {
                match next {
                    Next::Now => {}
                    Next::After(time) => tokio::time::sleep(time).await,
                    Next::Idle => std::future::pending().await,
                }
            };
            let paths_changed = async {
                match &mut paths {
                    Some(paths) => paths.changed().await,
                    None => std::future::pending().await,
                }
                tokio::time::sleep(DEBOUNCE).await;
            };
            let units_changed = async {
                match units.as_mut().zip(machine) {
                    Some((units, machine)) => units.changed(machine).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = watchdog::during(wake) => {}
                () = units_changed => {}
                () = requests.changed() => {}
                () = paths_changed => {}
            }
        }
    }

    /// Whether the journal and the record of the current config have both been removed.
    /// A journal alone is written again.
    fn store_is_lost(&mut self) -> bool {
        let store = self.engine.host.store;
        let Some(current) = &self.engine.journal().current else {
            return false;
        };
        if !matches!(store.tree.stat(&store.journal_path()), Ok(None)) {
            return false;
        }
        !store.has(&current.record).unwrap_or(true) || self.engine.amend(|_| {}).is_err()
    }

    async fn follow_watchdog(&mut self) {
        let timeout = self.engine.watchdog_timeout();
        if self.watchdog != Some(timeout) {
            match hardware_watchdog::set(timeout).await {
                Ok(()) => self.watchdog = Some(timeout),
                Err(error) => tracing::warn!("cannot set the hardware watchdog: {error:#}"),
            }
        }
    }

    async fn advance(&mut self, request: &Request) -> Next {
        let advanced = self.engine.advance(request).await;
        self.follow_watchdog().await;
        match advanced {
            Ok(next) => {
                self.errors = None;
                next
            }
            Err(error) => {
                let error = self.engine.redact(&format!("{error:#}"));
                tracing::error!("{error}");
                let count = self
                    .errors
                    .take()
                    .map_or(1, |(count, _)| count.saturating_add(1));
                self.errors = Some((count, error));
                Next::After(LONGEST_RETRY.min(Duration::from_secs(count.into())))
            }
        }
    }

    /// Makes a repair that is asked for, looks at the node, and returns what to watch.
    async fn check_at_rest(&mut self, request: &Request, machine: &Live) -> (Watcher, Units) {
        let store = self.engine.host.store;
        let record = store.record(self.engine.journal()).unwrap_or_else(|error| {
            tracing::error!("{error:#}");
            Default::default()
        });
        let config = store.config(&record).unwrap_or_default();
        let mut units = Units::of(&config, machine).await;
        // The packages come first, since they can bring back files and services.
        if request.repair.is_some()
            && request.repair != self.repaired
            && request.repair.as_ref() == self.engine.repaired()
        {
            self.drift.repair_all(store, &record);
            if let Err(error) = machine.reload_systemd().await {
                tracing::warn!("{error:#}");
            }
            units.start(machine).await;
            self.repaired.clone_from(&request.repair);
        }
        let has_packages =
            !config.packages.is_empty() || self.engine.journal().unrestored.is_some();
        let paths = self.check_paths(request, &record, has_packages);
        self.drift.stopped.clone_from(&units.stopped);
        self.drift.is_mixed = self.engine.journal().current_is_mixed();
        if !has_packages {
            (self.installed, self.drift.packages) = Default::default();
        } else if let Err(error) = self.check_packages(&config, machine).await {
            tracing::warn!("cannot compare the packages with the config: {error:#}");
        }
        (paths, units)
    }

    async fn check_packages(&mut self, config: &Config, machine: &Live) -> Result<()> {
        let tree = self.engine.host.tree();
        let changed = tree
            .stat(&tree.resolve(packages::DATABASE)?)?
            .map(|stat| stat.changed);
        let installed = match self.installed.take() {
            Some((then, installed)) if then == changed => installed,
            _ => packages::installed(self.engine.host.store, machine).await?,
        };
        let (_, installed) = self.installed.insert((changed, installed));
        let unrestored = self.engine.journal().unrestored.as_ref();
        self.drift.packages = package_drift::find(&config.packages, unrestored, installed);
        let is_put_right = |change| !package_drift::is_unrestored(change, installed);
        if unrestored.is_some_and(|left| left.changes.iter().all(is_put_right)) {
            self.engine.amend(|journal| journal.unrestored = None)?;
        }
        // A repair that is no longer needed must not undo what someone does later.
        if self.drift.packages.is_empty() && self.engine.journal().repair_awaits_reboot {
            self.engine
                .amend(|journal| journal.repair_awaits_reboot = false)?;
        }
        Ok(())
    }

    /// Looks for drift and for a request to reboot, and returns a watcher for both.
    fn check_paths(&mut self, request: &Request, record: &Record, has_packages: bool) -> Watcher {
        let (store, journal) = (self.engine.host.store, self.engine.journal());
        let file = request.policy.reboot_when.as_deref();
        let resolved = file.and_then(|file| store.tree.resolve(file).ok());
        let own = [
            store.journal_path(),
            store.marker_path(Marker::OriginalsLost),
        ];
        let database = has_packages
            .then(|| store.tree.resolve(packages::DATABASE).ok())
            .flatten();
        let paths = drift::paths(record)
            .chain(resolved.as_deref())
            .chain(database.as_deref());
        let paths = paths.chain(own.iter().map(String::as_str));
        let watcher = Watcher::new(paths.map(Into::into));

        let config = journal.current.as_ref().map(|current| &current.record);
        let now = std::time::Instant::now();
        self.drift
            .check(store, (config, record), request.policy.drift, now);

        let token = file.and_then(|file| reboot_request::token(store.tree, file));
        let answered = journal.answered_reboot.is_some();
        if answered && file.is_some() && token.is_none() {
            self.engine
                .amend_or_warn(|journal| journal.answered_reboot = None);
        }
        // Writing the file again while it waits is no new request.
        let earlier = self.reboot_required.take();
        self.reboot_required = token
            .filter(|_| !answered)
            .map(|new| earlier.unwrap_or(new));
        watcher
    }

    fn report(&mut self) -> Report {
        let journal = self.engine.journal();
        let activity = self.engine.activity();
        if journal.running().is_some_and(|update| update.boots > 0) {
            self.reboot_required = None;
        }
        let mut report = Report {
            current: journal.config_name().map(str::to_owned),
            is_mixed: journal.current_is_mixed(),
            may_go_back: self.engine.is_checking_boot() || self.engine.is_down_in_watch(),
            activity: activity.map(|(assignment, phase)| (assignment.clone(), phase)),
            detail: self.engine.detail(),
            repaired: self.repaired.clone(),
            last: journal.last.clone(),
            drift: self.drift.summary().filter(|_| !journal.is_busy()),
            reboot_required: self.reboot_required.clone(),
            rollbacks: journal.rollbacks,
            failed_reboots: journal.failed_reboots,
            unhealthy: self.engine.unhealthy(),
            watch_notes: self.engine.watch_notes(),
            checked: self.engine.checked().cloned(),
        };
        if let Some((update, (STUCK.., error))) = journal.running().zip(self.errors.as_ref()) {
            let cause = update.state.undo_reason().unwrap_or("the update stopped");
            let reason = format!("{cause}. It cannot be undone: {error}");
            report.activity = None;
            report.last = Some(Ended::new(
                update.assignment.clone(),
                Outcome::UndoFailed { reason },
                Vec::new(),
            ));
        }
        report
    }
}
