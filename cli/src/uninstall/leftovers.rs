//! What the agent leaves in the cluster. Its finalizer removes most of this
//! too, but an uninstall cannot count on an agent.

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
};
use refit_proto::{
    api::{
        ControllerConfig, MachineConfig, MachineConfigNode, MachineConfigPool,
        MachineConfigPoolHistory, SourceRevision, names,
    },
    hold,
    node::{NodeView, Progress, keys},
    rollout::{self, NodeState},
    text::some_of,
};
use refit_support::requests::{delete_all, refusal};
use serde_json::{Value, json};

use crate::{
    cluster::list,
    live, output,
    pools::{self, NodeMeta},
};

const NODES_AT_ONCE: usize = 16;
/// A kubelet's or a controller's write can come between a read and a patch.
const ATTEMPTS: usize = 10;

pub async fn remove(client: &Client) -> Result<()> {
    release_nodes(client).await?;
    clear_targets(client).await?;
    delete_all::<MachineConfig>(client, names::GENERATED_LABEL).await?;
    delete_all::<MachineConfigNode>(client, "").await?;
    refit_support::secret_copies::remove_all(client).await?;
    delete_all::<MachineConfigPoolHistory>(client, "").await?;
    delete_all::<SourceRevision>(client, "").await?;
    remove_finalizer(client).await
}

async fn release_nodes(client: &Client) -> Result<()> {
    let nodes = pools::nodes(client).await?;
    let busy = |node: &&NodeMeta| NodeView::read(node.annotations()).progress() == Progress::Busy;
    let busy: Vec<_> = nodes.iter().filter(busy).map(|n| n.name_any()).collect();
    if !busy.is_empty() {
        output::warn(&format!(
            "updates are under way on {}; a node that has begun to change finishes or undoes \
             that by itself",
            some_of(busy, 5)
        ));
    }
    let api = &Api::<NodeMeta>::all(client.clone());
    let releases = stream::iter(nodes).map(async |node| {
        let name = node.name_any();
        let released = release_node(api, node).await;
        released.with_context(|| format!("cannot release node {name}"))
    });
    releases.buffer_unordered(NODES_AT_ONCE).try_collect().await
}

async fn release_node(api: &Api<NodeMeta>, mut node: NodeMeta) -> Result<()> {
    let name = node.name_any();
    for _ in 0..ATTEMPTS {
        let Some(patch) = release(&node) else {
            return Ok(());
        };
        match api
            .patch(&name, &Default::default(), &Patch::Merge(patch))
            .await
        {
            Err(kube::Error::Api(status)) if status.is_conflict() => node = api.get(&name).await?,
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            result => return Ok(result.map(drop)?),
        }
    }
    bail!("it keeps changing; try again")
}

/// Lifts Refit's cordon and removes its annotations. An updating node keeps its
/// assignment, or its daemon would start a rollback with nobody to drain it.
fn release(node: &NodeMeta) -> Option<Value> {
    let state = NodeState {
        view: NodeView::read(node.annotations()),
        ..NodeState::default()
    };
    let edit = rollout::release(&state);
    let mut patch = edit.patch(&node.resource_version().unwrap_or_default());
    let mut changes = !edit.is_empty();
    if state.view.progress() != Progress::Busy {
        for key in [keys::AGENT, keys::DAEMON, keys::USER].concat() {
            patch["metadata"]["annotations"][key.name] = Value::Null;
            changes |= node.annotations().contains_key(key.name);
        }
    }
    changes.then_some(patch)
}

/// A target that outlived its config would be handed out after a reinstall.
async fn clear_targets(client: &Client) -> Result<()> {
    let api = Api::<MachineConfigPool>::all(client.clone());
    let pools = unless_undefined(list(&api, ListParams::default()).await)?;
    let patch = Patch::Merge(json!({"spec": {"configuration": null}}));
    for pool in pools.iter().filter(|pool| pool.target().is_some()) {
        let cleared = api.patch(pool.name(), &Default::default(), &patch).await;
        cleared.with_context(|| format!("cannot clear the target of pool {}", pool.name()))?;
    }
    // The holds stay, so that a reinstall does not roll the undone changes out.
    for pool in pools.iter().filter(|pool| hold::is_held(pool)) {
        output::warn(&format!(
            "`refit undo` holds sources in pool {}, and their earlier revisions are deleted now; \
             correct those sources before you install Refit again",
            pool.name()
        ));
    }
    Ok(())
}

async fn remove_finalizer(client: &Client) -> Result<()> {
    let Some(config) = live::controller(client).await? else {
        return Ok(());
    };
    let mut others = config.finalizers().to_vec();
    others.retain(|name| name != names::FINALIZER);
    let patch =
        json!({"metadata": {"resourceVersion": config.resource_version(), "finalizers": others}});
    let api = Api::<ControllerConfig>::all(client.clone());
    let removed = api
        .patch(
            names::CONTROLLER_CONFIG,
            &Default::default(),
            &Patch::Merge(patch),
        )
        .await;
    unless_undefined(
        removed
            .map(drop)
            .context("cannot remove the ControllerConfig's finalizer"),
    )?;
    if !others.is_empty() {
        let others = others.join(", ");
        output::warn(&format!(
            "the ControllerConfig stays until these finalizers go: {others}"
        ));
    }
    Ok(())
}

/// With the CRD or the object gone, there is nothing to remove.
fn unless_undefined<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(error) if refusal(&error) == Some(404) => Ok(T::default()),
        result => result,
    }
}
