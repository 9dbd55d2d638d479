//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Enough for anything short of a rollout over real nodes, on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(180);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Repeats `check` until it succeeds. At the deadline, its last error says what
/// it saw, so write it with `ensure!(condition, "{the_value:?}")`.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(TIMEOUT, what, check).await
}

/// [`eventually`], with another timeout.
pub async fn eventually_within<T>(
    timeout: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + timeout;
    let mut pause = FIRST_PAUSE;
    let mut last = anyhow!("the check never returned");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
    }
    Err(last.context(format!("waited {timeout:?} for {what}; last seen")))
}

/// Fails if `check` does at any time in `period`. It shows that nothing happens.
pub async fn consistently(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let end = Instant::now() + period;
    loop {
        let last = Instant::now() >= end;
        let result = check().await;
        result.with_context(|| format!("expected throughout {period:?}: {what}"))?;
        if last {
            return Ok(());
        }
        sleep(FIRST_PAUSE * 4).await;
    }
}
