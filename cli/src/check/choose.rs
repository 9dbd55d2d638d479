//! Which nodes make the checks. Each asks its registries for an image, so one stands for its pool.

use anyhow::{Result, bail, ensure};
use kube::{Client, ResourceExt};
use refit_proto::{
    api::MachineConfigPool,
    node::{NodeView, Progress},
    rollout::membership,
};

use super::report::NodeChecks;
use crate::pools::{self, NodeMeta};

/// Whether a node is Ready takes a request, so no more than these are looked at in a pool.
const CANDIDATES: usize = 50;

#[derive(Default)]
pub struct Chosen {
    pub nodes: Vec<NodeChecks>,
    /// For each pool that has members, and none to check.
    pub problems: Vec<String>,
}

pub async fn nodes(client: &Client, pool: Option<&str>, node: Option<&str>) -> Result<Chosen> {
    let all = pools::all(client).await?;
    let wanted: Vec<_> = match pool {
        Some(name) => vec![pools::find(&all, name)?],
        None => all.iter().collect(),
    };
    let mut chosen = Chosen::default();
    if let Some(name) = node {
        chosen.nodes.push(named(client, name, pool, &all).await?);
        return Ok(chosen);
    }
    let nodes = pools::nodes(client).await?;
    let placed: Vec<_> = nodes
        .iter()
        .map(|node| (pools::of(&all, node), node))
        .collect();
    for pool in wanted.into_iter().map(MachineConfigPool::name) {
        let members = placed
            .iter()
            .filter(|(own, _)| own.as_deref() == Some(pool));
        let members: Vec<_> = members.map(|(_, node)| *node).collect();
        match ready_and_idle(client, &members).await? {
            Some(name) => chosen.nodes.push(NodeChecks::new(name, Some(pool.to_owned()))),
            None if members.is_empty() => {}
            None => chosen.problems.push(format!(
                "found no Ready, idle node with a daemon in pool {pool}; see `refit status {pool}`, or name one with --node"
            )),
        }
    }
    if chosen.nodes.is_empty() && chosen.problems.is_empty() {
        match pool {
            Some(pool) => bail!("pool {pool} has no nodes to check"),
            None => bail!("no pool has a node to check"),
        }
    }
    Ok(chosen)
}

async fn named(
    client: &Client,
    name: &str,
    pool: Option<&str>,
    all: &[MachineConfigPool],
) -> Result<NodeChecks> {
    let (_, node) = pools::node(client, name).await?;
    let own = membership(all, &node.labels).pool;
    if let Some(pool) = pool {
        ensure!(
            own.as_deref() == Some(pool),
            "node {name} is not in pool {pool}; leave out the pool"
        );
    }
    ensure!(
        node.progress() != Progress::Unannounced,
        "no daemon has announced itself on {name}; start refitd there"
    );
    Ok(NodeChecks::new(node.name, own))
}

/// A node that has rolled back is idle too.
async fn ready_and_idle(client: &Client, members: &[&NodeMeta]) -> Result<Option<String>> {
    let mut idle: Vec<_> = members
        .iter()
        .map(|node| (NodeView::read(node.annotations()), node.name_any()))
        .filter(|(view, _)| matches!(view.progress(), Progress::Idle | Progress::Failed))
        .collect();
    idle.sort_by_key(|(view, _)| view.paused);
    for (_, name) in idle.into_iter().take(CANDIDATES) {
        let (_, node) = pools::node(client, &name).await?;
        if node.problem().is_none() {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
