//! Whether this node's wave is soaking. The daemon does not watch its pool, so
//! it asks now and then, from the end of an update until the pool's last soak.

use std::time::Duration;

use anyhow::Result;
use refit_proto::rollout::is_soaking;
use tokio::time::{Instant, sleep_until};

use super::cluster::Cluster;

const POLL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Soak {
    /// The pool and the config that the other fields describe.
    of: Option<(String, String)>,
    is_on: bool,
    ask_again: Option<Instant>,
}

impl Soak {
    /// `of` is the node's pool and config, if the pool soaks and the node is at rest.
    pub async fn is_on(&mut self, cluster: &Cluster, of: Option<(&str, &str)>) -> Result<bool> {
        let Some((name, config)) = of else {
            *self = Self::default();
            return Ok(false);
        };
        let of = Some((name.to_owned(), config.to_owned()));
        if self.of != of || self.ask_again.is_some_and(|due| due <= Instant::now()) {
            let pool = cluster.pool(Some(name)).await?;
            let is_on = pool.as_ref().is_some_and(|pool| is_soaking(pool, config));
            // A retry takes up a halted soak again.
            let failed = pool.and_then(|pool| pool.status?.failed_target);
            let may_resume = failed.is_some_and(|failed| failed.name == config);
            let ask_again = (is_on || may_resume).then(|| Instant::now() + POLL);
            *self = Self {
                of,
                is_on,
                ask_again,
            };
        }
        Ok(self.is_on)
    }

    /// Ends when it is time to ask again.
    pub async fn due(&self) {
        match self.ask_again {
            Some(due) => sleep_until(due).await,
            None => std::future::pending().await,
        }
    }
}
