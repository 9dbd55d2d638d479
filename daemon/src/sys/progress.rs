//! The progress of long-running work, and a way to cancel the work.
//!
//! The work may run on another thread. The guard reads the progress meanwhile, and reports it.

use std::{io, sync::LazyLock};

use tokio::sync::watch;

#[derive(Default)]
struct Work {
    detail: Option<String>,
    is_cancelled: bool,
}

static WORK: LazyLock<watch::Sender<Work>> = LazyLock::new(Default::default);

pub fn say(text: impl Into<String>) {
    WORK.send_modify(|work| work.detail = Some(text.into()));
}

pub fn detail() -> Option<String> {
    WORK.borrow().detail.clone()
}

/// Clears the progress and the cancellation once the work is over.
pub fn reset() {
    WORK.send_replace(Work::default());
}

pub fn cancel() {
    WORK.send_modify(|work| work.is_cancelled = true);
}

fn cancelled() -> io::Error {
    super::unavailable("the node was given other work")
}

/// Fails once the work has been cancelled.
pub fn check() -> io::Result<()> {
    if WORK.borrow().is_cancelled {
        Err(cancelled())
    } else {
        Ok(())
    }
}

/// For work that is safe to drop at any point.
pub async fn unless_cancelled<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let mut changes = WORK.subscribe();
    tokio::select! {
        biased;
        _ = changes.wait_for(|work| work.is_cancelled) => Err(cancelled()),
        result = work => Ok(result),
    }
}
