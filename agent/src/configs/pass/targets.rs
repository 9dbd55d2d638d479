//! Publishing a pool's rendered config, and making it the target.

use anyhow::{Context, Result};
use kube::Resource;
use refit_proto::{
    api::{ControllerConfig, MachineConfigPool},
    rollout::commands,
};

use super::{Pass, is_refusal};
use crate::{
    cache,
    configs::{
        outputs::{Outputs, PoolOutput},
        writes,
    },
    context::Render,
    secrets::copies,
};

impl Pass<'_> {
    /// `None` if the snapshot turns out to be old, and the next pass must tell.
    pub(super) async fn render(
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

    /// Nodes still need the last good target of a pool that does not render.
    pub(super) async fn keep_target(&mut self, pool: &MachineConfigPool) {
        if let Some(target) = pool.target() {
            let kept = self.kept.publisher.republish(target).await;
            self.errors.extend(kept.err());
        }
    }

    async fn retarget(
        &mut self,
        controller: &ControllerConfig,
        pool: &MachineConfigPool,
        output: &PoolOutput,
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
        self.kept.publisher.publish(&output.rendered).await?;
        if let Some(patch) = commands::retarget(pool, &output.target) {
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
}
