//! Waiting under `--timeout`, with progress and an error that names what blocks it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use refit_proto::api;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{cluster::Patience, output};

/// Most waits end within moments, so the first checks come quickly.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// After that, this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A check that was slow, as on a large cluster, is followed by this many times its length.
const PAUSE_FOR_COST: u32 = 4;
/// Up to this.
const LONGEST_PAUSE_FOR_COST: Duration = Duration::from_secs(10);
/// A check that takes longer is started anew, with twice the time, in case it was only slow.
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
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
    /// An API server that is unreachable or starting is one more blocker, since an update may
    /// reboot the control plane. Any other error ends the wait.
    pub async fn until(
        &self,
        goal: &str,
        mut blockers: impl AsyncFnMut() -> Result<Vec<String>>,
    ) -> Result<()> {
        let started = Instant::now();
        let mut pause = FIRST_PAUSE;
        let (mut patience, mut check_timeout) = (Patience::default(), CHECK_TIMEOUT);
        let mut shown = BTreeSet::new();
        loop {
            let looked = Instant::now();
            let check = async { Ok(timeout(check_timeout, blockers()).await) };
            let found = match self.bound(check).await? {
                Ok(result) if patience.outlasts(&result) => {
                    Vec::from_iter(result.err().map(|error| output::describe(&error)))
                }
                Ok(result) => result?,
                Err(_) => {
                    check_timeout = (check_timeout * 2).min(CHECK_TIMEOUT * 8);
                    vec!["the API server does not answer".to_owned()]
                }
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
            let for_cost = LONGEST_PAUSE_FOR_COST.min(looked.elapsed() * PAUSE_FOR_COST);
            tokio::select! {
                () = sleep(pause.max(for_cost)) => {}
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

    #[tokio::test(start_paused = true)]
    async fn a_restart_is_waited_out_but_a_lasting_refusal_is_not() {
        let mut answers = vec![Ok(Vec::new()), Err(refusal(403)), Err(refusal(503))];
        let deadline = Deadline::after(None);
        let result = deadline.until("x", async || answers.pop().unwrap()).await;
        result.unwrap();

        let started = Instant::now();
        let result = deadline.until("x", async || Err(refusal(403))).await;
        assert_eq!(
            refit_support::requests::refusal(&result.unwrap_err()),
            Some(403)
        );
        assert_eq!(started.elapsed().as_secs(), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_hangs_is_soon_made_again() {
        let (started, mut hangs) = (Instant::now(), true);
        let check = async || {
            if std::mem::take(&mut hangs) {
                sleep(Duration::from_secs(105)).await;
            }
            Ok(Vec::new())
        };
        Deadline::after(None).until("x", check).await.unwrap();
        assert_eq!(started.elapsed().as_secs(), 30);
    }
}
