//! Reading pools and their members, with errors that say what to do.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
    core::PartialObjectMeta,
};
use refit_proto::{
    api::{MachineConfigPool, names, pool_condition},
    node::NodeView,
    rollout::{NodeProblem, NodeState, membership},
    text::some_of,
};
use refit_support::requests::{self, refusal};
use serde::Serialize;
use serde_json::json;

use crate::cluster::list;

/// A Node without its spec and status, which make up most of its size.
pub type NodeMeta = PartialObjectMeta<Node>;

/// Every pool, by name.
pub async fn all(client: &Client) -> Result<Vec<MachineConfigPool>> {
    match list(&Api::all(client.clone()), ListParams::default()).await {
        Err(error) if refusal(&error) == Some(404) => Err(anyhow!(
            "Refit is not installed on this cluster; run `refit install`"
        )),
        result => result,
    }
}

/// The pool of that name among `pools`.
pub fn find<'a>(pools: &'a [MachineConfigPool], name: &str) -> Result<&'a MachineConfigPool> {
    pools
        .iter()
        .find(|pool| pool.name() == name)
        .ok_or_else(|| match pools {
            [] => anyhow!("there is no pool {name}; `refit install` creates the default pools"),
            _ => {
                let names = some_of(pools.iter().map(MachineConfigPool::name), 10);
                anyhow!("there is no pool {name}; the pools are {names}")
            }
        })
}

/// Reads the pool of that name.
pub async fn get(client: &Client, name: &str) -> Result<MachineConfigPool> {
    find(&all(client).await?, name).cloned()
}

/// Whether the pool says that its sources do not render.
pub fn is_render_degraded(pool: &MachineConfigPool) -> bool {
    pool.condition(pool_condition::RENDER_DEGRADED).is_some()
}

/// Every node.
pub async fn nodes(client: &Client) -> Result<Vec<NodeMeta>> {
    list(&Api::all(client.clone()), ListParams::default()).await
}

/// One Node, and what a rollout sees of it.
pub async fn node(client: &Client, name: &str) -> Result<(Node, NodeState)> {
    let missing = || format!("there is no node {name}; `kubectl get nodes` lists them");
    ensure!(names::is_object_name(name), missing());
    let node = requests::get::<Node>(client, name).await?;
    let node = node.with_context(missing)?;
    let state = state_of(&node);
    Ok((node, state))
}

pub fn state_of(node: &Node) -> NodeState {
    let conditions = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    NodeState {
        name: node.name_any(),
        created: node
            .creation_timestamp()
            .map(|time| time.0)
            .unwrap_or_default(),
        labels: node.labels().clone(),
        unschedulable: node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true),
        condition: conditions
            .filter_map(|condition| NodeProblem::of(&condition.type_, &condition.status))
            .min(),
        view: NodeView::read(node.annotations()),
        ..NodeState::default()
    }
}

/// Sets a Node's annotations, and removes those that are null.
pub async fn annotate(client: &Client, name: &str, annotations: impl Serialize) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let api = Api::<NodeMeta>::all(client.clone());
    let patched = api.patch(name, &Default::default(), &patch).await;
    patched
        .with_context(|| format!("cannot change node {name}"))
        .map(drop)
}

/// The name of the pool that the node belongs to.
pub fn of(pools: &[MachineConfigPool], node: &NodeMeta) -> Option<String> {
    membership(pools, node.labels()).pool
}
