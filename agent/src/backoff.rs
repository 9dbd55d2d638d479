//! Pauses between attempts that keep failing.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);
/// Spares a struggling API server, yet resumes soon after it is back. A blocked
/// drain is tried this often, as by kubectl.
const LONGEST: Duration = Duration::from_secs(5);

/// How long to wait after this many tries, from 1, have not been enough.
pub fn pause_after(tries: u32) -> Duration {
    LONGEST.min(FIRST * (1 << tries.saturating_sub(1).min(8)))
}

/// Counts the tries of a loop that can wait in place.
#[derive(Debug, Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn wait(&mut self) {
        self.0 = self.0.saturating_add(1);
        tokio::time::sleep(pause_after(self.0)).await;
    }
}
