//! An update of the running host, which the guard carries out so that it can outlive a reboot.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use refit_proto::node::{Outcome, Phase};

use super::{Job, Preview, conclude, say, warn};
use crate::{
    guard::install,
    machine::Live,
    mailbox::{Mailbox, Report},
    store::{Marker, Store},
    update::Host,
};

const ROOT: &str = "/";

/// Shows each phase, until `done` has a result.
async fn follow<T>(mailbox: &Mailbox, done: impl Fn(&Report) -> Option<T>) -> Result<T> {
    let (mut reports, mut shown) = (mailbox.watch_report(), None);
    loop {
        let report = mailbox.report()?.unwrap_or_default();
        let phase = report
            .activity
            .as_ref()
            .map(|(_, phase)| match &report.detail {
                Some(detail) => format!("{phase}: {detail}"),
                None => phase.to_string(),
            });
        if std::mem::replace(&mut shown, phase.clone()) != phase {
            phase.into_iter().for_each(warn);
        }
        if let Some(result) = done(&report) {
            return Ok(result);
        }
        reports.changed().await;
    }
}

pub(super) async fn apply(host: &Host<'_, Live>, job: &Job) -> Result<()> {
    let mailbox = Mailbox::open(Path::new(ROOT))?;
    let lock = mailbox.lock_file()?;
    ensure!(
        lock.try_lock().is_ok(),
        "another refitd manages this node; apply the config to its cluster, or stop it first"
    );
    recover(host.store).await?;
    let preview = Preview::of(host, job).await?;
    preview.show()?;
    if preview.drains() {
        warn("note: with no cluster, nothing is drained");
    }
    install::ensure_running(Path::new(ROOT)).await?;
    // The node is managed by hand from now on, so the guard must not ask the cluster for work.
    host.store.set_marker(Marker::SyncInPod, false)?;
    mailbox.write_request(&job.request)?;
    let assignment = &job.order.assignment;
    let ended = follow(&mailbox, |report| match &report.activity {
        Some((active, Phase::Rebooting)) if active == assignment => Some(None),
        _ => report.end_of(assignment).cloned().map(Some),
    });
    match ended.await? {
        Some(ended) => conclude(&ended),
        None => say("The node reboots, and keeps the config only if it comes back healthy."),
    }
}

pub(super) async fn recover(store: &Store<'_>) -> Result<()> {
    if !store.is_busy()? {
        return Ok(());
    }
    let mailbox = Mailbox::open(Path::new(ROOT))?;
    install::ensure_running(Path::new(ROOT)).await?;
    let last = follow(&mailbox, |report| {
        report.activity.is_none().then(|| report.last.clone())
    })
    .await?;
    match last.map(|last| last.outcome) {
        Some(Outcome::UndoFailed { reason }) if store.is_busy()? => bail!("{reason}"),
        _ => Ok(()),
    }
}
