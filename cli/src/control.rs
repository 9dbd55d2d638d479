//! `refit pause`, `resume`, `retry`, `undo` and `reboot`. Each is one patch of the pool.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt, api::Patch};
use refit_proto::{
    api::MachineConfigPool,
    rollout::commands::{self, Refusal},
    text::{printable, some_of},
};
use serde_json::Value;

use crate::{cluster::Cluster, lease, output, pools};

/// The agent rewrites a busy pool's status often, and each write can cost one attempt.
const ATTEMPTS: usize = 30;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool
    pool: String,
}

#[derive(Debug, clap::Args)]
pub struct RebootArgs {
    /// The pool
    pool: String,
    /// Reboot only this member; may be repeated
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// Withdraw the reboots that have not started
    #[arg(long, conflicts_with = "node")]
    cancel: bool,
}

pub async fn pause(args: Args, cluster: &Cluster) -> Result<()> {
    let client = cluster.client()?;
    let pool = patch(&client, &args.pool, |_| Ok(commands::pause(true))).await?;
    let active = pool.status.as_ref().map_or(0, |s| s.rollout.active_count);
    print_line(&match active {
        0 => format!("Pool {} is paused.", args.pool),
        _ => format!(
            "Pool {} is paused. Updates under way go on: {active}.",
            args.pool
        ),
    })
}

pub async fn resume(args: Args, cluster: &Cluster) -> Result<()> {
    let client = cluster.client()?;
    patch(&client, &args.pool, |_| Ok(commands::pause(false))).await?;
    print_line(&format!("Pool {} is resumed.", args.pool))
}

pub async fn retry(args: Args, cluster: &Cluster) -> Result<()> {
    let client = cluster.client()?;
    let pool = patch(&client, &args.pool, |pool| {
        commands::retry(pool, Timestamp::now())
    })
    .await?;
    let target = pool.target().unwrap_or_default();
    started(
        &client,
        &pool,
        &format!("Pool {} tries {target} again.", args.pool),
    )
    .await
}

pub async fn undo(args: Args, cluster: &Cluster) -> Result<()> {
    let client = cluster.client()?;
    let pool = patch(&client, &args.pool, commands::undo).await?;
    let (name, target) = (args.pool, pool.target().unwrap_or_default());
    started(
        &client,
        &pool,
        &format!(
            "Pool {name} goes back to {target}, and stays there until its sources change \
             or `refit retry {name}`."
        ),
    )
    .await
}

pub async fn reboot(args: RebootArgs, cluster: &Cluster) -> Result<()> {
    let client = &cluster.client()?;
    let RebootArgs {
        pool: name,
        node: nodes,
        cancel,
    } = &args;
    if *cancel {
        patch(client, name, |pool| Ok(commands::end_reboots(pool))).await?;
        return print_line(&format!(
            "Pool {name} starts no more of the reboots that were asked for."
        ));
    }
    if !nodes.is_empty() {
        check_members(client, name, nodes).await?;
    }
    let pool = patch(client, name, |pool| {
        commands::reboot(pool, nodes, Timestamp::now())
    })
    .await?;
    let which = match nodes.as_slice() {
        [] => "all its nodes".to_owned(),
        nodes => some_of(nodes, 10),
    };
    started(
        client,
        &pool,
        &format!("Pool {name} reboots {which}, within its budget, windows and gates."),
    )
    .await
}

async fn check_members(client: &Client, name: &str, wanted: &[String]) -> Result<()> {
    let (pools, nodes) = (pools::all(client).await?, pools::nodes(client).await?);
    pools::find(&pools, name)?;
    for wanted in wanted {
        let node = nodes.iter().find(|node| node.name_any() == *wanted);
        match pools::of(
            &pools,
            node.with_context(|| format!("there is no node {wanted}"))?,
        ) {
            Some(pool) if pool == name => {}
            Some(pool) => bail!("node {wanted} is in pool {pool}, not in {name}"),
            None => bail!("node {wanted} is in no pool"),
        }
    }
    Ok(())
}

/// Patches the pool, deciding anew if it has changed meanwhile, and returns the result.
async fn patch(
    client: &Client,
    name: &str,
    decide: impl Fn(&MachineConfigPool) -> Result<Value, Refusal>,
) -> Result<MachineConfigPool> {
    let api = Api::<MachineConfigPool>::all(client.clone());
    for _ in 0..ATTEMPTS {
        let patch = decide(pools::find(&pools::all(client).await?, name)?)?;
        match api
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await
        {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            result => return result.with_context(|| format!("cannot change pool {name}")),
        }
    }
    bail!("pool {name} kept changing, so the command had no effect; try again")
}

async fn started(client: &Client, pool: &MachineConfigPool, text: &str) -> Result<()> {
    if pool.spec.paused {
        let name = pool.name();
        output::warn(&format!(
            "pool {name} is paused; nothing starts before `refit resume {name}`"
        ));
    }
    if let Some(absence) = lease::absence(client).await {
        output::warn(&absence);
    }
    print_line(text)
}

fn print_line(text: &str) -> Result<()> {
    output::print(&(printable(text) + "\n"))
}
