//! Rendering each pool, publishing its config, and making that the target.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream};
use kube::Resource;
use refit_proto::{
    api::{ControllerConfig, MachineConfig, MachineConfigPool},
    rollout::commands,
};

use super::{Pass, is_refusal};
use crate::{
    cache,
    configs::{
        outputs::{Outputs, PoolOutput, Renderer},
        sources::living,
        thread, writes,
    },
    context::{Render, Renders},
    secrets::copies,
};

/// One pool is rendered while the one before it is written.
const RENDERED_AT_ONCE: usize = 2;

async fn render(
    renderer: &Arc<Renderer>,
    pool: &str,
) -> Result<(PoolOutput, MachineConfig), String> {
    let (renderer, pool) = (renderer.clone(), pool.to_owned());
    let rendered = thread::run(move || renderer.render(&pool)).await;
    rendered.map_err(|error| error.to_string())?
}

impl Pass<'_> {
    /// Also returns whether the snapshot was current for every pool.
    pub(super) async fn retarget_all(
        &mut self,
        controller: &ControllerConfig,
        outputs: &Outputs,
        previous: &Renders,
    ) -> (Renders, bool) {
        let mut next = Renders {
            touch_nodes: true,
            policy: self.sources.policy.clone(),
            ..Renders::default()
        };
        let mut is_current = true;
        // An undo holds the pools that share its change, so it ends after they have moved on.
        let mut pools = Vec::from_iter(living(&self.sources.pools));
        pools.sort_by_key(|pool| commands::pin(pool).is_some());
        let mut unrendered = pools.clone();
        unrendered.retain(|pool| !self.kept.pools.contains_key(pool.name()));
        let rendering = stream::iter(unrendered).map(|pool| render(&outputs.renderer, pool.name()));
        let mut rendering = rendering.buffered(RENDERED_AT_ONCE);
        for pool in pools {
            let (name, mut config) = (pool.name(), None);
            if !self.kept.pools.contains_key(name)
                && let Some(rendered) = rendering.next().await
            {
                let output = rendered.map(|(output, rendered)| {
                    config = Some(rendered);
                    self.warn(pool, &output.warnings);
                    Arc::new(output)
                });
                self.kept.pools.insert(name.to_owned(), output);
            }
            let before = previous.pools.get(name);
            let render = self.follow(controller, pool, config).await;
            is_current &= render.is_some();
            let render = render.or_else(|| before.cloned());
            if let Some(Render::Failed(cause)) = render.as_ref().filter(|it| before != Some(it)) {
                self.context
                    .events
                    .warning(pool.object_ref(&()), "RenderFailed", cause);
            }
            next.pools
                .extend(render.map(|render| (name.to_owned(), render)));
        }
        outputs.renderer.clear_cache();
        (next, is_current)
    }

    fn warn(&mut self, pool: &MachineConfigPool, warnings: &str) {
        let before = self
            .kept
            .warnings
            .insert(pool.name().to_owned(), warnings.to_owned());
        if !warnings.is_empty() && before.as_deref() != Some(warnings) {
            self.context
                .events
                .warning(pool.object_ref(&()), "RenderWarning", warnings);
        }
    }

    /// Brings the pool in line with its output. `None` if the snapshot turns out to be old, and the next pass must tell.
    async fn follow(
        &mut self,
        controller: &ControllerConfig,
        pool: &MachineConfigPool,
        config: Option<MachineConfig>,
    ) -> Option<Render> {
        let output = match self.kept.pools.get(pool.name())?.clone() {
            Ok(output) => output,
            Err(cause) => {
                self.keep_target(pool).await;
                return Some(Render::Failed(cause));
            }
        };
        let error = match self.retarget(controller, pool, output, config).await {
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

    /// Nodes still need the last good target of a pool that does not render.
    pub(super) async fn keep_target(&mut self, pool: &MachineConfigPool) {
        let last = self.kept.targets.get(pool.name()).cloned();
        if let Some(last) = last.filter(|it| pool.target() == Some(&it.target.name)) {
            let kept = self.publish(pool, &last, None).await;
            self.errors.extend(kept.err());
        }
    }

    /// With no `config` at hand, it is rendered again if it must be written.
    async fn publish(
        &mut self,
        pool: &MachineConfigPool,
        output: &PoolOutput,
        config: Option<MachineConfig>,
    ) -> Result<()> {
        if self.kept.publisher.is_intact(&output.metadata) {
            return Ok(());
        }
        let config = match config {
            Some(config) => config,
            None => {
                let again = render(&output.renderer, pool.name()).await;
                output.renderer.clear_cache();
                again.map_err(|cause| anyhow!(cause))?.1
            }
        };
        self.kept.publisher.publish(&config).await
    }

    /// The newest copy that renders alike. A new status must not cost a conflict, and so a second pass.
    fn latest(&self, pool: &MachineConfigPool) -> Option<Arc<MachineConfigPool>> {
        let latest = self.caches.pools.borrow().objects.get(pool.name()).cloned();
        latest.filter(|it| {
            let (new, old) = (&it.metadata, &pool.metadata);
            (&new.uid, new.generation, &new.labels) == (&old.uid, old.generation, &old.labels)
        })
    }

    async fn retarget(
        &mut self,
        controller: &ControllerConfig,
        pool: &MachineConfigPool,
        output: Arc<PoolOutput>,
        config: Option<MachineConfig>,
    ) -> Result<bool> {
        let client = &self.context.client;
        for secret in &output.uncopied {
            copies::create(client, &self.caches.secrets, secret).await?;
        }
        if !output.uncopied.is_empty() {
            return Ok(false);
        }
        if pool.target().is_none()
            && !self
                .sources
                .are_current(client, controller)
                .await
                .context("cannot list the sources")?
        {
            return Ok(false);
        }
        self.publish(pool, &output, config).await?;
        let latest = self.latest(pool);
        let pool = latest.as_deref().unwrap_or(pool);
        if let Some(patch) = commands::retarget(pool, &output.target) {
            let written = writes::patch(client, &self.caches.pools, pool, patch).await?;
            if let Some(target) = written.target().filter(|it| pool.target() != Some(it)) {
                let message = format!("the target is now {target}");
                self.context.events.normal(
                    pool.object_ref(&()),
                    "RenderedConfigGenerated",
                    message,
                );
            }
        }
        self.kept.targets.insert(pool.name().to_owned(), output);
        Ok(true)
    }
}
