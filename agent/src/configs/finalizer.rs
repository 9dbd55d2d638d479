//! What must happen before a deleted ControllerConfig may go.

use anyhow::{Context, Result};
use kube::{Client, ResourceExt};
use refit_proto::api::{ControllerConfig, MachineConfig, names};
use refit_support::requests;
use serde_json::json;

use super::{sources::Caches, writes};
use crate::rollout;

pub fn is_set(controller: &ControllerConfig) -> bool {
    controller
        .finalizers()
        .iter()
        .any(|name| name == names::FINALIZER)
}

/// Adds or removes Refit's finalizer, and leaves all others.
pub async fn set(
    client: &Client,
    caches: &Caches,
    controller: &ControllerConfig,
    present: bool,
) -> Result<ControllerConfig> {
    let others = controller
        .finalizers()
        .iter()
        .filter(|name| *name != names::FINALIZER);
    let finalizers: Vec<_> = others
        .map(String::as_str)
        .chain(present.then_some(names::FINALIZER))
        .collect();
    let patch = json!({ "metadata": { "finalizers": finalizers } });
    writes::patch(client, &caches.controller, controller, patch).await
}

/// Removes what the agent generated, lifts its cordons, and lets the object go.
/// The rollout must be stopped. Nodes keep their configs.
pub async fn finalize(client: &Client, caches: &Caches) -> Result<()> {
    let deleted = |controller: &ControllerConfig| {
        controller.metadata.deletion_timestamp.is_some() && is_set(controller)
    };
    let Some(controller) = caches.controller().filter(|controller| deleted(controller)) else {
        return Ok(());
    };
    // A target that outlived its config would be handed out after a reinstall.
    let pools = caches.pools.borrow().clone();
    for pool in pools
        .objects
        .values()
        .filter(|pool| pool.target().is_some())
    {
        let patch = json!({ "spec": { "configuration": null } });
        writes::patch(client, &caches.pools, pool, patch).await?;
    }
    rollout::release(client)
        .await
        .context("cannot release the nodes")?;
    requests::delete_all::<MachineConfig>(client, names::GENERATED_LABEL).await?;
    // An agent that may not list Secrets has copied none.
    if caches.secrets.borrow().synced {
        refit_support::secret_copies::remove_all(client).await?;
    }
    set(client, caches, &controller, false).await?;
    tracing::info!(
        "the ControllerConfig is deleted; released the nodes and removed the generated configs"
    );
    let mut cache = caches.controller.clone();
    let released = cache.wait_for(|store| {
        !store
            .objects
            .values()
            .any(|seen| seen.uid() == controller.uid() && deleted(seen))
    });
    released.await?;
    Ok(())
}
