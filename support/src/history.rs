//! Reading what `refit undo` goes back to.

use anyhow::Result;
use kube::Client;
use refit_proto::{
    api::{MachineConfig, MachineConfigPool, Revision, SourceRevision, SourceRevisionSpec, names},
    config::NodeConfig,
    hold,
    render::{self, Earlier},
};

use crate::requests;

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
    let found = requests::get::<SourceRevision>(client, name).await?;
    Ok(found.map(|revision| revision.spec))
}

/// `None` if the config has been deleted or spoiled.
pub async fn rendered_config(client: &Client, name: &str) -> Result<Option<NodeConfig>> {
    let found = requests::get::<MachineConfig>(client, name).await?;
    Ok(found.and_then(|config| render::decode(&config).ok()))
}
