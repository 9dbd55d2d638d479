//! Waiting under `--timeout`, with progress and an error that names what blocks it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use refit_proto::api;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{cluster::is_transient, output};

/// Most waits end within moments, so the first checks come quickly.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// After that, this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A check that was slow, as on a large cluster, is followed by this many times its length.
const PAUSE_FOR_COST: u32 = 4;
/// Blockers that clear sooner than this are not worth a line.
const QUIET: Duration = Duration::from_secs(2);
/// Even with no time left, a check may take this long, so `--timeout 0s` checks once.
const MIN_CHECK_TIME: Duration = Duration::from_secs(10);
/// Stands in for no limit.
const FOR_EVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    at: Instant,
    limit: api::Duration,
}

impl Deadline {
    /// That long from now, or never.
    pub fn after(limit: impl Into<Option<api::Duration>>) -> Self {
        let limit = limit.into().map_or(FOR_EVER, |limit| limit.0.min(FOR_EVER));
        Self {
            at: Instant::now() + limit,
            limit: api::Duration(limit),
        }
    }

    /// Bounds requests that should be quick, in case the API server hangs.
    pub async fn bound<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match timeout_at(self.at.max(Instant::now() + MIN_CHECK_TIME), work).await {
            Ok(result) => result,
            Err(_) => bail!(
                "timed out after {}: the API server does not answer",
                self.limit
            ),
        }
    }

    /// Calls `blockers` until it finds none, and prints those that last.
    ///
    /// An API server that is unreachable is one more blocker, since an update may
    /// reboot the control plane. Any other error ends the wait.
    pub async fn until(
        &self,
        goal: &str,
        mut blockers: impl AsyncFnMut() -> Result<Vec<String>>,
    ) -> Result<()> {
        let started = Instant::now();
        let mut pause = FIRST_PAUSE;
        let mut shown = BTreeSet::new();
        loop {
            let looked = Instant::now();
            let found = match self.bound(blockers()).await {
                Err(error) if is_transient(&error) => vec![output::describe(&error)],
                result => result?,
            };
            if found.is_empty() {
                return Ok(());
            }
            if Instant::now() >= self.at {
                let (limit, found) = (self.limit, found.join("; "));
                bail!("timed out after {limit} waiting for {goal}: {found}");
            }
            if started.elapsed() >= QUIET {
                for blocker in found.iter().filter(|line| !shown.contains(*line)) {
                    output::note(&format!("  {blocker}"));
                }
                shown = found.into_iter().collect();
            }
            tokio::select! {
                () = sleep(pause.max(looked.elapsed() * PAUSE_FOR_COST)) => {}
                () = sleep_until(self.at) => {}
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn refusal(code: u16) -> anyhow::Error {
        kube::Error::Api(Status::failure("no", "").with_code(code).boxed()).into()
    }

    #[tokio::test]
    async fn a_timeout_names_the_obstacles() {
        let deadline = Deadline::after(api::Duration::from_secs(0));
        let stuck = deadline.until("x", async || Ok(vec!["a".into(), "b".into()]));
        let error = stuck.await.unwrap_err().to_string();
        assert_eq!(error, "timed out after 0s waiting for x: a; b");
        deadline.until("x", async || Ok(Vec::new())).await.unwrap();
    }

    #[tokio::test]
    async fn an_outage_is_waited_out_but_a_refusal_is_not() {
        let mut answers = vec![Err(refusal(403)), Err(refusal(503))];
        let deadline = Deadline::after(None);
        let result = deadline.until("x", async || answers.pop().unwrap()).await;
        assert!(result.is_err());
        assert!(answers.is_empty());
    }
}
