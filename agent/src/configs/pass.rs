//! One pass over a snapshot of the sources. A failure in one pool holds up no other.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use kube::{Resource, ResourceExt, core::object::HasStatus};
use refit_proto::{
    api::{ControllerConfig, MachineConfig, MachineConfigPool, SettingsStatus},
    render,
    rollout::steer,
};
use tokio::{sync::watch, task};

use super::{
    all_waiting, finalizer,
    outputs::{Outputs, PoolOutput},
    prune,
    publish::Publisher,
    sources::{Caches, Sources, living},
    status::{self, Templates},
    update,
    writes::{self, Kind},
};
use crate::{
    cache::{self, Cache, Store},
    seam::{Context, Render, Renders},
};

/// What spares a pass the work of the one before.
pub struct Memory {
    outputs: Option<(u64, Arc<Outputs>)>,
    publisher: Publisher,
}

impl Memory {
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
    memory: &'a mut Memory,
    sources: &'a Sources,
    pub errors: Vec<anyhow::Error>,
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        caches: &'a Caches,
        memory: &'a mut Memory,
        sources: &'a Sources,
    ) -> Self {
        Self {
            context,
            caches,
            memory,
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
                        all_waiting(self.sources, &format!("{error:#}"), previous.touch_nodes),
                    );
                }
                return self.errors.push(error);
            }
        };
        // A restore needs no templates, and must work whatever is broken.
        if let Some(cause) = controller.failure().filter(|_| !controller.spec.restore) {
            let why = format!("the ControllerConfig's templates fail: {cause}");
            update(renders, all_waiting(self.sources, &why, true));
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
        for pool in living(&self.sources.pools) {
            let before = previous.pools.get(pool.name());
            let render = self
                .render(&controller, pool, &outputs)
                .await
                .or_else(|| before.cloned());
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

        // The rollout is on its way. The rest is for people.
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

    /// Brings the ControllerConfig to complete or failing, for the generation that is rendered.
    async fn prepare(
        &mut self,
        controller: &Arc<ControllerConfig>,
    ) -> Result<(Arc<Outputs>, Arc<ControllerConfig>)> {
        let mut controller = controller.clone();
        if !finalizer::is_set(&controller) {
            controller = finalizer::set(&self.context.client, self.caches, &controller, true)
                .await?
                .into();
        }
        if !controller.is_complete() && controller.failure().is_none() {
            controller = self.set_templates(controller, Templates::Running).await?;
        }
        let outputs = self.outputs(&controller).await?;
        let failure = match &outputs.templates {
            Ok(templates) => match self.publish_sources(templates).await {
                Ok(()) => None,
                Err(error) if !is_refusal(&error) => return Err(error),
                Err(error) => {
                    let cause = format!("{error:#}");
                    self.errors.push(error);
                    Some(cause)
                }
            },
            Err(cause) => Some(cause.clone()),
        };
        let state = failure
            .as_deref()
            .map_or(Templates::Completed, Templates::Failing);
        Ok((outputs, self.set_templates(controller, state).await?))
    }

    async fn set_templates(
        &self,
        controller: Arc<ControllerConfig>,
        state: Templates<'_>,
    ) -> Result<Arc<ControllerConfig>> {
        let status = status::of_controller(&controller, state, Timestamp::now());
        if controller.status.as_ref() == Some(&status) {
            return Ok(controller);
        }
        let written = writes::patch_status(
            &self.context.client,
            &self.caches.controller,
            &controller,
            status,
        )
        .await?;
        if let Templates::Failing(cause) = state {
            self.context
                .events
                .warning(written.object_ref(&()), "TemplatesFailed", cause);
        }
        Ok(written.into())
    }

    async fn outputs(&mut self, controller: &Arc<ControllerConfig>) -> Result<Arc<Outputs>> {
        let fingerprint = self.sources.fingerprint(controller);
        let previous = match &self.memory.outputs {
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
        self.memory.outputs = Some((fingerprint, outputs.clone()));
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
                self.memory.publisher.publish(config).await?;
            }
        }
        Ok(())
    }

    /// `None` if the snapshot turns out to be old, and the next pass must tell.
    async fn render(
        &mut self,
        controller: &ControllerConfig,
        pool: &MachineConfigPool,
        outputs: &Outputs,
    ) -> Option<Render> {
        let output = match outputs.pools.get(pool.name())? {
            Ok(output) => output,
            Err(cause) => {
                self.keep_target(pool).await;
                return Some(Render::Failed(cause.clone()));
            }
        };
        let error = match self.retarget(controller, pool, output).await {
            Ok(done) => return done.then_some(Render::Done),
            Err(error) => error,
        };
        let render = match format!("{error:#}") {
            _ if cache::is_stale(&error) => None,
            cause if is_refusal(&error) => Some(Render::Failed(cause)),
            cause => Some(Render::Waiting(cause)),
        };
        self.errors.push(error);
        render
    }

    async fn retarget(
        &mut self,
        controller: &ControllerConfig,
        pool: &MachineConfigPool,
        output: &PoolOutput,
    ) -> Result<bool> {
        let client = &self.context.client;
        if pool.target().is_none()
            && !self
                .sources
                .are_current(client, controller)
                .await
                .context("cannot list the sources")?
        {
            return Ok(false);
        }
        self.memory.publisher.publish(&output.rendered).await?;
        if let Some(patch) = steer::retarget(pool, &output.target) {
            let written = writes::patch(client, &self.caches.pools, pool, patch).await?;
            if let Some(target) = written
                .target()
                .filter(|target| pool.target() != Some(target))
            {
                let message = format!("the target is now {target}");
                self.context.events.normal(
                    pool.object_ref(&()),
                    "RenderedConfigGenerated",
                    message,
                );
            }
        }
        Ok(true)
    }

    /// Nodes still need the last good target of a pool that does not render.
    async fn keep_target(&mut self, pool: &MachineConfigPool) {
        if let Some(target) = pool.target() {
            let kept = self.memory.publisher.republish(target).await;
            self.errors.extend(kept.err());
        }
    }

    async fn report<K>(&mut self, cache: &Cache<K>, store: &Store<K>, outputs: &Outputs)
    where
        K: Kind + HasStatus<Status = SettingsStatus>,
    {
        for verdict in outputs
            .verdicts
            .iter()
            .filter(|verdict| verdict.object.kind == K::kind(&()))
        {
            let Some(object) = store.objects.get(&verdict.object.name) else {
                continue;
            };
            let status = status::of_settings(
                object.meta().generation,
                object.status(),
                verdict,
                Timestamp::now(),
            );
            if object.status() == Some(&status) {
                continue;
            }
            match writes::patch_status(&self.context.client, cache, object, status).await {
                Ok(_) if verdict.accepted() => {}
                Ok(_) => self.context.events.warning(
                    object.object_ref(&()),
                    "Refused",
                    verdict.message(),
                ),
                Err(error) => self.errors.push(error),
            }
        }
    }

    async fn prune(&mut self, outputs: &Outputs) {
        let pools = self.caches.pools.borrow().clone();
        let rendered = outputs.pools.values().flatten();
        let current = rendered.flat_map(|output| output.generated.iter().chain([&output.rendered]));
        let current = current.chain(outputs.templates.iter().flatten());
        let mut needed: BTreeSet<_> = current
            .filter_map(|config| config.metadata.name.as_deref())
            .collect();
        needed.extend(pools.objects.values().filter_map(|pool| pool.target()));
        self.memory.publisher.retain(|name| needed.contains(name));

        // What an unknown node or an unreadable pool refers to is not known.
        let in_use = self.context.in_use.borrow().clone();
        let Some(in_use) = in_use.filter(|_| pools.unreadable.is_empty()) else {
            return;
        };
        needed.extend(in_use.iter().map(String::as_str));
        for pool in pools.objects.values() {
            needed.extend(steer::referenced_configs(pool));
            needed.extend(pool.spec.configuration.source_names());
        }
        let published = self.caches.published.borrow().clone();
        for object in prune::surplus(published.metadata(), &needed) {
            let deleted = self.memory.publisher.delete(object).await;
            self.errors.extend(deleted.err());
        }
    }
}

/// Whether trying again will not help until someone steps in.
fn is_refusal(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => matches!(status.code, 400 | 403 | 413 | 422),
        other => other.is_none(),
    }
}
