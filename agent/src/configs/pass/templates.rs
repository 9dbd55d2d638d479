//! Processing the ControllerConfig, which comes before any pool.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use kube::Resource;
use refit_proto::api::ControllerConfig;

use super::{Pass, is_refusal};
use crate::configs::{
    finalizer,
    outputs::Outputs,
    status::{self, Templates},
    writes,
};

impl Pass<'_> {
    /// Brings the ControllerConfig to complete or failing, for the generation that is rendered.
    pub(super) async fn prepare(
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
}
