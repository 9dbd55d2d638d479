//! Pauses between attempts that keep failing.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
/// Spares a struggling API server, yet resumes soon after it is back.
const LONGEST: Duration = Duration::from_secs(5);

/// Each wait is twice as long as the one before, up to a limit.
#[derive(Debug)]
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST)
    }
}

impl Backoff {
    pub async fn wait(&mut self) {
        let pause = self.0;
        self.0 = LONGEST.min(pause * 2);
        tokio::time::sleep(pause).await;
    }
}
