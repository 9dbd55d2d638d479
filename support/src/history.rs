//! Reading what `refit undo` goes back to, and deleting the agent's histories and revisions.

use std::fmt::Debug;

use anyhow::{Context, Result};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ListParams},
};
use refit_proto::{
    api::{
        MachineConfig, MachineConfigPool, MachineConfigPoolHistory, Revision, SourceRevision,
        SourceRevisionSpec, names,
    },
    config::NodeConfig,
    render::{self, Earlier},
    rollout::hold,
};

/// The revisions and rendered configs that the pool's holds and its pin refer to. It sends nothing for a pool with neither.
pub async fn earlier(client: &Client, pool: &MachineConfigPool) -> Result<Earlier> {
    let mut earlier = Earlier::default();
    let holds = hold::holds(pool);
    let of_configs = hold::last_of_each(&holds).filter(|hold| !hold.source.is_secret());
    for name in of_configs
        .flat_map(|hold| hold.to.clone())
        .collect::<Vec<_>>()
    {
        let found = revision(client, &name).await?;
        earlier.revisions.extend(found.map(|found| (name, found)));
    }
    if let Some(pin) = hold::pin(pool) {
        let from = rendered_config(client, pin.from).await?;
        earlier.pinned = from.zip(rendered_config(client, pin.to).await?);
    }
    Ok(earlier)
}

/// `None` if the revision has been deleted.
pub async fn revision(
    client: &Client,
    Revision(name): &Revision,
) -> Result<Option<SourceRevisionSpec>> {
    if !names::is_object_name(name) {
        return Ok(None);
    }
    let found = Api::<SourceRevision>::all(client.clone())
        .get_opt(name)
        .await;
    let found = found.with_context(|| format!("cannot read the SourceRevision {name}"))?;
    Ok(found.map(|revision| revision.spec))
}

/// `None` if the config has been deleted or spoiled.
pub async fn rendered_config(client: &Client, name: &str) -> Result<Option<NodeConfig>> {
    let found = Api::<MachineConfig>::all(client.clone())
        .get_opt(name)
        .await;
    let found = found.with_context(|| format!("cannot read the MachineConfig {name}"))?;
    Ok(found.and_then(|config| render::decode(&config).ok()))
}

pub async fn remove_all(client: &Client) -> Result<()> {
    delete_all::<MachineConfigPoolHistory>(client).await?;
    delete_all::<SourceRevision>(client).await
}

async fn delete_all<K>(client: &Client) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug,
{
    let api = Api::<kube::api::PartialObjectMeta<K>>::all(client.clone());
    match api
        .delete_collection(&DeleteParams::default(), &ListParams::default())
        .await
    {
        // With no CRD there is nothing to delete.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        result => result
            .map(drop)
            .with_context(|| format!("cannot delete the {}", K::plural(&()))),
    }
}
