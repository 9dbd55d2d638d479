//! One pass over a snapshot of the sources. A failure in one pool holds up no other.

mod cleanup;
mod settings;
mod targets;
mod templates;

use std::sync::Arc;

use anyhow::Result;
use kube::{Resource, ResourceExt};
use refit_proto::{
    api::{ControllerConfig, MachineConfig},
    render,
    rollout::commands,
};
use tokio::{sync::watch, task};

use super::{
    outputs::Outputs,
    publish::Publisher,
    sources::{Caches, Sources, living},
};
use crate::{
    cache,
    context::{Context, Render, Renders, update},
};

/// What one pass keeps for the next.
pub struct PassCache {
    outputs: Option<(u64, Arc<Outputs>)>,
    publisher: Publisher,
}

impl PassCache {
    pub fn new(context: &Context, caches: &Caches) -> Self {
        Self {
            outputs: None,
            publisher: Publisher::new(context.client.clone(), caches.published.clone()),
        }
    }
}

pub struct Pass<'a> {
    context: &'a Context,
    caches: &'a Caches,
    kept: &'a mut PassCache,
    sources: &'a Sources,
    pub errors: Vec<anyhow::Error>,
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        caches: &'a Caches,
        kept: &'a mut PassCache,
        sources: &'a Sources,
    ) -> Self {
        Self {
            context,
            caches,
            kept,
            sources,
            errors: Vec::new(),
        }
    }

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

        let mut next = Renders {
            touch_nodes: true,
            policy: self.sources.policy.clone(),
            ..Renders::default()
        };
        let mut outdated = false;
        // An undo holds the pools that share its change, so it ends after they have moved on.
        let mut pools = Vec::from_iter(living(&self.sources.pools));
        pools.sort_by_key(|pool| commands::pin(pool).is_some());
        for pool in pools {
            let before = previous.pools.get(pool.name());
            let render = self.render(&controller, pool, &outputs).await;
            outdated |= render.is_none();
            let render = render.or_else(|| before.cloned());
            if let Some(Render::Failed(cause)) =
                render.as_ref().filter(|render| before != Some(render))
            {
                self.context
                    .events
                    .warning(pool.object_ref(&()), "RenderFailed", cause);
            }
            next.pools
                .extend(render.map(|render| (pool.name().to_owned(), render)));
        }
        update(renders, next);
        // Scripts take a KubeletConfig's `Success` to mean that its pools have their targets.
        if outdated {
            return;
        }

        // The rollout can start. The rest is only for people to read.
        for output in outputs.pools.values().flatten() {
            let published = self.publish_sources(&output.generated).await;
            self.errors.extend(published.err());
        }
        self.report(
            &self.caches.kubelet_configs,
            &self.sources.kubelet_configs,
            &outputs,
        )
        .await;
        self.report(
            &self.caches.runtime_configs,
            &self.sources.runtime_configs,
            &outputs,
        )
        .await;
        self.prune(&outputs).await;
    }

    async fn outputs(&mut self, controller: &Arc<ControllerConfig>) -> Result<Arc<Outputs>> {
        let fingerprint = self.sources.fingerprint(controller);
        let previous = match &self.kept.outputs {
            Some((known, outputs)) if *known == fingerprint => return Ok(outputs.clone()),
            other => other.as_ref().map(|(_, outputs)| outputs),
        };
        // Decoding a large config must not hold up the Lease.
        let (controller, sources) = (controller.clone(), self.sources.clone());
        let outputs = task::spawn_blocking(move || Outputs::of(&controller.spec, &sources));
        let outputs = Arc::new(outputs.await?);
        for pool in living(&self.sources.pools) {
            if let Some(warnings) = outputs
                .warnings(pool.name())
                .filter(|text| !text.is_empty())
                && previous.and_then(|previous| previous.warnings(pool.name())) != Some(warnings)
            {
                self.context
                    .events
                    .warning(pool.object_ref(&()), "RenderWarning", warnings);
            }
        }
        self.kept.outputs = Some((fingerprint, outputs.clone()));
        Ok(outputs)
    }

    /// These are only there to be read, so a user's own object of the same name wins.
    async fn publish_sources(&mut self, configs: &[Arc<MachineConfig>]) -> Result<()> {
        for config in configs {
            let (name, users) = (config.name_any(), &self.sources.machine_configs);
            let taken = users
                .objects
                .get(&name)
                .is_some_and(|other| render::is_source(other));
            if !taken && !users.unreadable.contains_key(&name) {
                self.kept.publisher.publish(config).await?;
            }
        }
        Ok(())
    }
}

/// Whether trying again will not help until someone intervenes.
fn is_refusal(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => matches!(status.code, 400 | 403 | 413 | 422),
        other => other.is_none(),
    }
}
