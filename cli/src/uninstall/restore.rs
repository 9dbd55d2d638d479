//! `--restore`: one last rollout, to the empty config.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::{Api, Client, ResourceExt, api::Patch};
use refit_proto::{
    api::{ControllerConfig, MachineConfigPool, names},
    config::NodeConfig,
    node::{NodeView, Progress},
    render::Rendered,
    rollout::{self, Verdict},
    text::some_of,
};
use serde_json::json;

use crate::{
    deadline::Deadline,
    deploy::health,
    lease::{self, LeaseMonitor},
    live, output,
    pools::{self, NodeMeta},
    wait,
};

/// How many pools or nodes an error names.
const NAMED: usize = 5;
/// Enough for a pod of the agent to be replaced.
const TAKEOVER: Duration = Duration::from_secs(30);
const NEEDS_AGENT: &str = "a restore needs a running agent; start one with `refit install`, or \
    leave out --restore";

pub async fn run(client: &Client, deadline: Deadline) -> Result<()> {
    let mut monitor = LeaseMonitor::new(TAKEOVER);
    let leaderless = async || {
        let absence = lease::absence(client).await;
        ensure!(
            absence.is_none() || !monitor.has_stopped(client).await?,
            NEEDS_AGENT
        );
        Ok(Vec::from_iter(absence))
    };
    let checked = async {
        deadline.until("an agent", leaderless).await?;
        deadline.bound(check(client)).await
    };
    let checked = checked.await;
    checked.context("cannot restore the nodes, and has changed nothing")?;

    output::note("Rolling every node back to its originals");
    let api = Api::<ControllerConfig>::all(client.clone());
    let patch = Patch::Merge(json!({"spec": {"restore": true}}));
    let params = Default::default();
    let set = api.patch(names::CONTROLLER_CONFIG, &params, &patch).await;
    set.context("cannot set spec.restore on the ControllerConfig")?;

    let unrestored = async || {
        let nodes = pools::nodes(client).await?;
        let mut found = blockers(&pools::all(client).await?, &nodes)?;
        if found.is_empty() {
            return Ok(found);
        }
        // The restore itself may drain or reboot the agent's node, for however long.
        let is_busy =
            |node: &NodeMeta| NodeView::read(node.annotations()).progress() == Progress::Busy;
        if nodes.iter().any(is_busy) {
            monitor.reset();
        }
        ensure!(!monitor.has_stopped(client).await?, NEEDS_AGENT);
        found.extend(lease::absence(client).await);
        Ok(found)
    };
    let restored = deadline.until("the restore", unrestored).await;
    restored.inspect_err(|_| {
        output::note(
            "Refit is still installed, and goes on with the restore. Run this command again to \
             finish, or remove spec.restore from the ControllerConfig to apply your configs again.",
        );
    })
}

/// Refuses a restore that could not end.
async fn check(client: &Client) -> Result<()> {
    let (pools, nodes) = (pools::all(client).await?, pools::nodes(client).await?);
    let config = live::controller(client).await?;
    let installed = config.is_some_and(|c| c.metadata.deletion_timestamp.is_none());
    ensure!(installed, NEEDS_AGENT);
    if let Some(why) = health::disabled(client).await? {
        bail!("the agent is disabled: {why}");
    }
    let left = unrestored(&pools, &nodes)?;
    let paused: Vec<_> = left.iter().filter(|(pool, _)| pool.spec.paused).collect();
    let names = some_of(paused.iter().map(|(pool, _)| pool.name()), NAMED);
    ensure!(
        paused.is_empty(),
        "paused pools roll nothing out: {names}; use `refit resume`"
    );
    let is_left = |name: &String| left.iter().any(|(_, members)| members.contains(name));
    let paused = nodes
        .iter()
        .filter(|node| NodeView::read(node.annotations()).paused);
    let names = some_of(paused.map(|node| node.name_any()).filter(is_left), NAMED);
    ensure!(
        names.is_empty(),
        "paused nodes keep their configs: {names}; use `refit resume --node NAME`"
    );
    Ok(())
}

/// The name of the pool's empty config.
fn empty_config(pool: &MachineConfigPool) -> String {
    Rendered::of(pool, NodeConfig::default()).name
}

/// Each pool that has nodes with something of Refit's on them, and those nodes.
fn unrestored<'a>(
    pools: &'a [MachineConfigPool],
    nodes: &[NodeMeta],
) -> Result<Vec<(&'a MachineConfigPool, Vec<String>)>> {
    let empty: Vec<_> = pools.iter().map(empty_config).collect();
    let mut left: Vec<_> = pools.iter().map(|pool| (pool, Vec::new())).collect();
    let mut strays = Vec::new();
    for node in nodes {
        let view = NodeView::read(node.annotations());
        let bare = view
            .current
            .as_ref()
            .is_none_or(|name| empty.contains(name));
        if bare && view.progress() != Progress::Busy {
            continue;
        }
        let pool = pools::of(pools, node);
        match left
            .iter_mut()
            .find(|(p, _)| Some(p.name()) == pool.as_deref())
        {
            Some((_, members)) => members.push(node.name_any()),
            None => strays.push(node.name_any()),
        }
    }
    ensure!(
        strays.is_empty(),
        "only a pool's members can be restored, and these configured nodes are in none: {}; \
         label them into one",
        some_of(&strays, NAMED)
    );
    left.retain(|(_, members)| !members.is_empty());
    Ok(left)
}

fn blockers(pools: &[MachineConfigPool], nodes: &[NodeMeta]) -> Result<Vec<String>> {
    // Until it has the new target, a pool may still hand out the old one.
    let retargeted = |pool: &MachineConfigPool| pool.target() == Some(&empty_config(pool));
    if let Some(pool) = pools.iter().find(|pool| !retargeted(pool)) {
        let name = pool.name();
        return Ok(vec![format!(
            "pool {name}: the agent has not yet seen the restore"
        )]);
    }
    let mut blockers = Vec::new();
    for (pool, members) in unrestored(pools, nodes)? {
        let name = pool.name();
        let what = match rollout::verdict(pool) {
            // The empty config always renders, so this is about the target before it.
            Verdict::Failed(_) if pools::is_render_degraded(pool) => wait::pending(pool, ""),
            Verdict::Failed(why) => bail!("pool {name} has failed: {why}"),
            Verdict::Pending(what) => wait::pending(pool, &what),
            Verdict::Done => format!("not yet restored: {}", some_of(members, NAMED)),
        };
        blockers.push(format!("pool {name}: {what}"));
    }
    Ok(blockers)
}
