//! Reporting on a step of the engine while that takes long, and ending a download that is no longer wanted.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use refit_proto::{api, node::Phase};

use crate::{
    mailbox::{Mailbox, Report, Request},
    sys::progress,
};

const POLL: Duration = Duration::from_millis(300);
/// Each report becomes a write to the Node, and another to its pool.
const INTERVAL: Duration = Duration::from_secs(5);

/// The agent waits for a new report for over a minute before it counts a node as silent.
const HEARTBEAT_SECONDS: u64 = 20;

/// Adds how long a step has run, so that long work keeps changing its report. All such work has a deadline.
fn with_duration(detail: Option<String>, elapsed: Duration) -> Option<String> {
    let seconds = elapsed.as_secs() / HEARTBEAT_SECONDS * HEARTBEAT_SECONDS;
    if seconds == 0 {
        return detail;
    }
    let detail = detail.as_deref().unwrap_or("still working");
    Some(format!(
        "{detail} ({} so far)",
        api::Duration::from_secs(seconds)
    ))
}

/// `report` and `request` are those from before the step. `is_updating` is whether an update has begun.
pub async fn follow(
    mailbox: &Mailbox,
    mut report: Report,
    request: &Request,
    is_updating: bool,
) -> Infallible {
    let assignment =
        |request: &Request| request.order.as_ref().map(|order| order.assignment.clone());
    let mut reported: Option<Instant> = None;
    let began = Instant::now();
    loop {
        tokio::time::sleep(POLL).await;
        let detail = progress::detail();
        if !is_updating && detail.is_some() {
            report.activity =
                assignment(request).map(|assignment| (assignment, Phase::Downloading));
            if mailbox
                .request()
                .is_ok_and(|now| assignment(&now) != assignment(request))
            {
                progress::cancel();
            }
        }
        let detail = with_duration(detail, began.elapsed());
        let is_due = reported.is_none_or(|then| then.elapsed() >= INTERVAL);
        if is_due && detail.is_some() && report.activity.is_some() {
            (report.detail, reported) = (detail, Some(Instant::now()));
            if let Err(error) = mailbox.write_report(&report) {
                tracing::warn!("{error:#}");
            }
        }
    }
}
