//! From sources to each pool's target.
//!
//! One loop does, in order, what upstream spreads over several controllers
//! that wait for each other: templates, rendering, targets, statuses, pruning.
//! It never reads back what it published, so a pool's first config is whole
//! and no step can wait for a later one.

mod finalizer;
mod outputs;
mod pass;
mod publish;
mod revisions;
mod sources;
mod status;
#[cfg(test)]
mod tests;
mod thread;
mod writes;

use std::{future, time::Duration};

use refit_proto::{api::names, text};
use tokio::{sync::watch, time};

use crate::{
    backoff::Backoff,
    cache,
    context::{Context, Renders, SyncError, update},
    platform::Platforms,
};
pub use finalizer::finalize;
use pass::Pass;
pub use sources::Caches;

/// How long the first lists may take before pools are told of the wait. A
/// change of leader should not show in their status.
const STARTUP_GRACE: Duration = Duration::from_secs(5);
/// This many failed passes in a row, over some seconds, are reported.
const FAILURES_TO_REPORT: u32 = 5;

pub struct Configs<'a> {
    context: &'a Context,
    caches: Caches,
    platforms: &'a Platforms,
    kept: pass::PassCache,
}

impl<'a> Configs<'a> {
    pub fn new(context: &'a Context, caches: &Caches, platforms: &'a Platforms) -> Self {
        Self {
            context,
            caches: caches.clone(),
            platforms,
            kept: pass::PassCache::new(context, caches),
        }
    }

    /// Returns when the ControllerConfig is deleted and waits for [`finalize`].
    pub async fn run_until_deleted(
        mut self,
        renders: &watch::Sender<Renders>,
        sync_error: &SyncError,
    ) {
        let quiet = time::Instant::now() + STARTUP_GRACE;
        while !(self.caches.unsynced().is_empty() && self.caches.secrets.borrow().synced)
            && time::timeout_at(quiet, self.caches.changed()).await.is_ok()
        {}

        let mut in_use = self.context.in_use.subscribe();
        let (mut backoff, mut failures) = (Backoff::default(), 0);
        loop {
            let controller = self.caches.controller();
            if controller
                .is_some_and(|c| c.metadata.deletion_timestamp.is_some() && finalizer::is_set(&c))
            {
                return;
            }
            let previous = renders.borrow().clone();
            let errors = self.reconcile(&previous, renders).await;
            let retry = !errors.is_empty();
            let problem = match errors.iter().find(|error| !cache::is_stale(error)) {
                Some(error) => {
                    tracing::warn!("{error:#}");
                    self.context.metrics.sync_errors.inc();
                    failures += 1;
                    (failures >= FAILURES_TO_REPORT)
                        .then(|| text::truncate(&format!("{error:#}"), 1000))
                }
                None => {
                    (backoff, failures) = (Backoff::default(), 0);
                    self.missing_lists()
                }
            };
            update(sync_error, problem);
            if failures > 0 {
                backoff.wait().await;
                continue;
            }
            tokio::select! {
                () = async { if retry { backoff.wait().await } else { future::pending().await } } => {}
                () = self.caches.changed() => {}
                _ = in_use.changed() => {}
            }
        }
    }

    fn missing_lists(&self) -> Option<String> {
        let kinds = self.caches.unsynced().join(", ");
        (!kinds.is_empty()).then(|| format!("the agent cannot list {kinds} yet; its log says why"))
    }

    async fn reconcile(
        &mut self,
        previous: &Renders,
        renders: &watch::Sender<Renders>,
    ) -> Vec<anyhow::Error> {
        let sources = self.caches.snapshot();
        let controller = self
            .caches
            .controller()
            .filter(|c| c.metadata.deletion_timestamp.is_none());
        let controller = match (self.missing_lists(), controller) {
            (Some(why), _) => Err(why),
            (None, None) => Err(format!(
                "there is no ControllerConfig {}; `refit install` creates it",
                names::CONTROLLER_CONFIG
            )),
            (None, Some(controller)) => self
                .platforms
                .refusal(&controller)
                .map_or(Ok(controller), Err),
        };
        let controller = match controller {
            Ok(controller) => controller,
            Err(why) => {
                update(renders, sources.all_waiting(&why, false));
                return Vec::new();
            }
        };
        let mut pass = Pass {
            context: self.context,
            caches: &self.caches,
            kept: &mut self.kept,
            sources: &sources,
            errors: Vec::new(),
        };
        pass.run(&controller, previous, renders).await;
        pass.errors
    }
}
