//! One pass over a snapshot of the sources. A failure in one pool holds up no other.

mod cleanup;
mod history;
mod statuses;
mod succession;
mod targets;
mod templates;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use kube::ResourceExt;
use refit_proto::{
    api::{ControllerConfig, MachineConfig},
    render,
};
use tokio::sync::watch;

use super::{
    outputs::{Outputs, PoolOutput},
    publish::Publisher,
    revisions::Revisions,
    sources::{Caches, Sources, living},
    thread,
};
use crate::{
    cache,
    context::{Context, Render, Renders, update},
};

/// What one pass keeps for the next.
pub struct PassCache {
    outputs: Option<Arc<Outputs>>,
    /// What each pool renders to with those outputs, as far as that is known.
    pools: BTreeMap<String, Result<Arc<PoolOutput>, String>>,
    /// Each pool's last output that became its target.
    targets: BTreeMap<String, Arc<PoolOutput>>,
    /// The warnings that have had their Event.
    warnings: BTreeMap<String, String>,
    /// A hash of what the sources' statuses were last complete for.
    reported: Option<u64>,
    publisher: Publisher,
    recorded: BTreeMap<String, history::Recorded>,
    revisions: Revisions,
    /// The fingerprint of the sources whose revisions are stored and pruned.
    stored_revisions: Option<u64>,
    /// The fingerprint of the sources for which the API server refused a history or a revision.
    refused_history: Option<u64>,
}

impl PassCache {
    pub fn new(context: &Context, caches: &Caches) -> Self {
        Self {
            outputs: None,
            pools: BTreeMap::new(),
            targets: BTreeMap::new(),
            warnings: BTreeMap::new(),
            reported: None,
            publisher: Publisher::new(context.client.clone(), caches.published.clone()),
            recorded: BTreeMap::new(),
            revisions: Revisions::new(&context.client),
            stored_revisions: None,
            refused_history: None,
        }
    }
}

pub struct Pass<'a> {
    pub context: &'a Context,
    pub caches: &'a Caches,
    pub kept: &'a mut PassCache,
    pub sources: &'a Sources,
    pub errors: Vec<anyhow::Error>,
}

impl Pass<'_> {
    pub async fn run(
        &mut self,
        controller: &Arc<ControllerConfig>,
        previous: &Renders,
        renders: &watch::Sender<Renders>,
    ) {
        let (outputs, controller) = match self.prepare(controller).await {
            Ok(prepared) => prepared,
            Err(error) => {
                if !cache::is_stale(&error) {
                    update(
                        renders,
                        self.sources
                            .all_waiting(&format!("{error:#}"), previous.touch_nodes),
                    );
                }
                return self.errors.push(error);
            }
        };
        // A restore needs no templates, and must work whatever is broken.
        if let Some(cause) = controller.failure().filter(|_| !controller.spec.restore) {
            let why = format!("the ControllerConfig's templates fail: {cause}");
            update(renders, self.sources.all_waiting(&why, true));
            for pool in living(&self.sources.pools) {
                self.keep_target(pool).await;
            }
            return;
        }

        if self.kept.pools.is_empty() {
            renders.send_modify(|renders| renders.is_retargeting = true);
        }
        let (next, is_current) = tokio::select! {
            done = self.retarget_all(&controller, &outputs, previous) => done,
            never = resume_rollouts_if_slow(renders) => match never {},
        };
        update(renders, next.clone());
        self.keep_revisions(&outputs.renderer).await;
        // Scripts take a KubeletConfig's `Success` to mean that its pools have their targets.
        if !is_current {
            return;
        }

        // The rollout can start. The rest is only for people to read.
        let rendered: Vec<_> = self.kept.pools.values().flatten().cloned().collect();
        for output in rendered {
            let published = self.publish_sources(&output.generated).await;
            self.errors.extend(published.err());
        }
        self.report(&controller, &outputs, &next).await;
        self.prune(&outputs).await;
    }

    async fn outputs(&mut self, controller: &Arc<ControllerConfig>) -> Result<Arc<Outputs>> {
        let fingerprint = self.sources.fingerprint(controller);
        let known = self.kept.outputs.as_ref();
        if let Some(outputs) = known.filter(|known| known.renderer.fingerprint == fingerprint) {
            return Ok(outputs.clone());
        }
        let (controller, sources) = (controller.clone(), self.sources.clone());
        let outputs =
            Arc::new(thread::run(move || Outputs::of(controller, sources, fingerprint)).await?);
        let (kept, pools) = (&mut *self.kept, &self.sources.pools.objects);
        (kept.outputs, kept.reported) = (Some(outputs.clone()), None);
        (kept.stored_revisions, kept.refused_history) = (None, None);
        kept.recorded.retain(|name, _| pools.contains_key(name));
        kept.pools.clear();
        kept.targets.retain(|name, _| pools.contains_key(name));
        kept.warnings.retain(|name, _| pools.contains_key(name));
        Ok(outputs)
    }

    /// Generated sources are only there to be read, so a user's own object of the same name wins.
    async fn publish_sources(&mut self, configs: &[Arc<MachineConfig>]) -> Result<()> {
        for config in configs {
            let (name, users) = (config.name_any(), &self.sources.machine_configs);
            let taken = users
                .objects
                .get(&name)
                .is_some_and(|other| render::is_source(other));
            if !taken && !users.unreadable.contains_key(&name) {
                self.kept.publisher.publish_source(config).await?;
            }
        }
        Ok(())
    }
}

/// Slow requests must not keep drained nodes cordoned. Untried targets go on waiting.
async fn resume_rollouts_if_slow(renders: &watch::Sender<Renders>) -> Infallible {
    tokio::time::sleep(Duration::from_secs(30)).await;
    renders.send_if_modified(|renders| {
        let was_retargeting = std::mem::take(&mut renders.is_retargeting);
        for render in renders
            .pools
            .values_mut()
            .filter(|render| was_retargeting && **render == Render::Done)
        {
            *render = Render::Outdated;
        }
        was_retargeting
    });
    std::future::pending().await
}

/// Whether trying again will not help until someone intervenes.
fn is_refusal(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => matches!(status.code, 400 | 403 | 413 | 422),
        other => other.is_none(),
    }
}
