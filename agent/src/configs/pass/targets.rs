//! Rendering each pool, publishing its config, and making that the target.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream};
use kube::{Client, Resource, ResourceExt};
use refit_proto::{
    api::{ControllerConfig, MachineConfig, MachineConfigPool, PoolConfiguration},
    hold::{self, Hold},
    rollout::commands,
};
use refit_support::history;
use serde_json::Value;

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

/// The inner error is the sources' fault. After the outer one, another try may work.
async fn render(
    client: &Client,
    renderer: &Arc<Renderer>,
    pool: &str,
) -> Result<Result<(PoolOutput, MachineConfig), String>> {
    let (renderer, name) = (renderer.clone(), pool.to_owned());
    let earlier = match renderer.pool(pool) {
        Some(pool) => history::earlier(client, pool).await?,
        None => Default::default(),
    };
    thread::run(move || renderer.render(&name, &earlier)).await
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
        let (mut is_current, is_new_change) = (true, self.kept.pools.is_empty());
        // An undo holds the pools that share its change, so it ends after they have moved on.
        let mut pools: Vec<_> = living(&self.sources.pools).collect();
        pools.sort_by_key(|pool| hold::is_held(pool));
        let (client, renderer) = (&self.context.client, &outputs.renderer);
        let mut unrendered = pools.clone();
        unrendered.retain(|pool| !self.kept.pools.contains_key(pool.name()));
        let rendering = stream::iter(unrendered).map(|pool| render(client, renderer, pool.name()));
        let mut rendering = rendering.buffered(RENDERED_AT_ONCE);
        for pool in pools {
            let (name, mut config) = (pool.name(), None);
            if !self.kept.pools.contains_key(name)
                && let Some(rendered) = rendering.next().await
            {
                let rendered = match rendered {
                    Ok(rendered) => rendered,
                    Err(error) => {
                        next.pools
                            .insert(name.to_owned(), Render::Waiting(format!("{error:#}")));
                        self.errors.push(error);
                        is_current = false;
                        continue;
                    }
                };
                let output = rendered.map(|(output, rendered)| {
                    config = Some(rendered);
                    self.warn(pool, &output.warnings);
                    Arc::new(output)
                });
                self.kept.pools.insert(name.to_owned(), output);
            }
            let before = previous.pools.get(name);
            let render = self.follow(controller, renderer, pool, config).await;
            is_current &= render.is_some();
            let render = render.or_else(|| {
                before.map(|before| {
                    if is_new_change {
                        Render::Outdated
                    } else {
                        before.clone()
                    }
                })
            });
            if let Some(Render::Failed(cause)) =
                render.as_ref().filter(|render| before != Some(render))
            {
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
        renderer: &Renderer,
        pool: &MachineConfigPool,
        config: Option<MachineConfig>,
    ) -> Option<Render> {
        let output = match self.kept.pools.get(pool.name())?.clone() {
            Ok(output) => output,
            Err(cause) => {
                self.keep_target(pool).await;
                let followed = self.follow_failure(renderer, pool, &cause).await;
                self.errors.extend(followed.err());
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

    /// A change that does not render can be undone too, and an edit that does not render ends a hold.
    async fn follow_failure(
        &mut self,
        renderer: &Renderer,
        pool: &MachineConfigPool,
        cause: &str,
    ) -> Result<()> {
        let Ok(holds) = renderer.standing_holds(pool) else {
            return Ok(());
        };
        self.record(renderer, pool, &holds, Err(cause)).await;
        // A pin's target needs no rendering.
        let mut target = None;
        if let Some(pin) = hold::pin(pool).filter(|pin| Some(pin.from) == pool.target())
            && let Some(software) = self.software_of(pool.name(), pin.to).await?
        {
            target = Some(PoolConfiguration {
                withdrawn: self.withdrawn(pool, &holds, pin.to, &software).await?,
                ..commands::recorded(pool, pin.to)
            });
        }
        let patch = commands::retarget(pool, target.as_ref(), &holds, true);
        self.write_pool(pool, patch).await
    }

    /// Nodes still need the last good target of a pool that does not render.
    pub(super) async fn keep_target(&mut self, pool: &MachineConfigPool) {
        let last = self.kept.targets.get(pool.name()).cloned();
        if let Some(last) = last.filter(|last| pool.target() == Some(&last.target.name)) {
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
                let again = render(&self.context.client, &output.renderer, pool.name()).await?;
                output.renderer.clear_cache();
                again.map_err(|cause| anyhow!(cause))?.1
            }
        };
        self.kept.publisher.publish(&config).await
    }

    /// The newest copy that renders alike. A new status must not cost a conflict, and so a second pass.
    pub(super) fn latest(&self, pool: &MachineConfigPool) -> Option<Arc<MachineConfigPool>> {
        let latest = self.caches.pools.borrow().objects.get(pool.name()).cloned();
        latest.filter(|latest| {
            let (new, old) = (&latest.metadata, &pool.metadata);
            (&new.uid, new.generation, &new.labels) == (&old.uid, old.generation, &old.labels)
                && [hold::HOLDS, hold::UNDO]
                    .iter()
                    .all(|key| latest.annotations().get(*key) == pool.annotations().get(*key))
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
        let holds: &[Hold] = &output.holds;
        self.record(&output.renderer, pool, holds, Ok(&output))
            .await;
        self.publish(pool, &output, config).await?;
        let latest = self.latest(pool);
        let pool = latest.as_deref().unwrap_or(pool);
        let mut target = output.target.clone();
        if Some(&*target.name) != pool.target() {
            target.withdrawn = self
                .withdrawn(pool, holds, &target.name, &output.software)
                .await?;
            target.changed = self.changed(pool).await?;
        }
        let patch = commands::retarget(pool, Some(&target), holds, output.pinned.is_some());
        self.write_pool(pool, patch).await?;
        self.kept.targets.insert(pool.name().to_owned(), output);
        Ok(true)
    }

    async fn write_pool(&self, pool: &MachineConfigPool, patch: Option<Value>) -> Result<()> {
        let Some(patch) = patch else {
            return Ok(());
        };
        let written = writes::patch(&self.context.client, &self.caches.pools, pool, patch).await?;
        if let Some(target) = written
            .target()
            .filter(|target| pool.target() != Some(target))
        {
            let message = format!("the target is now {target}");
            let events = &self.context.events;
            events.normal(pool.object_ref(&()), "RenderedConfigGenerated", message);
        }
        Ok(())
    }
}
