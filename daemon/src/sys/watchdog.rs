//! Telling systemd that the process is ready, and still making progress.

use std::{
    sync::{LazyLock, Mutex},
    time::{Duration, Instant},
};

use sd_notify::NotifyState;

/// A quarter of the units' `WatchdogSec`.
pub const INTERVAL: Duration = Duration::from_secs(30);

/// The units' `TimeoutStartSec`.
const START_EXTENSION_MICROS: u32 = 90_000_000;

static LAST_BEAT: LazyLock<Mutex<Instant>> = LazyLock::new(|| Mutex::new(Instant::now()));

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    notify(NotifyState::Ready);
}

/// Cheap enough to call at every sign of progress.
pub fn beat() {
    if let Ok(mut last) = LAST_BEAT.lock()
        && last.elapsed() >= INTERVAL / 2
    {
        *last = Instant::now();
        notify(NotifyState::Watchdog);
        // A package manager may run before the guard is ready, and take longer than a start may.
        notify(NotifyState::ExtendTimeoutUsec(START_EXTENSION_MICROS));
    }
}

/// Keeps the watchdog quiet during work that has a deadline of its own.
pub async fn during<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        beat();
        if let Ok(result) = tokio::time::timeout(INTERVAL, &mut work).await {
            return result;
        }
    }
}
