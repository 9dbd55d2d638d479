//! The commands that control a rollout. Each is one patch, of a pool or of a Node, and leaves an Event.

mod node;
mod undo;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use kube::{Api, Client, Resource, api::Patch};
use refit_proto::{
    api::{Duration, MachineConfigPool, pool_condition},
    node::Progress,
    rollout::{
        self, NodeState, Verdict,
        commands::{self, Refusal},
    },
    text::{printable, some_of},
};
use refit_support::event;
use serde_json::Value;

pub use self::{
    node::{RepairArgs, repair},
    undo::{RetryArgs, UndoArgs, retry, undo},
};
use crate::{deadline::Deadline, lease, output, pools, wait};

/// The agent takes moments to render a change that was applied just before.
const RENDER_TIMEOUT: Duration = Duration::from_secs(60);
/// The agent rewrites a busy pool's status often, and each write can cost one attempt.
const ATTEMPTS: usize = 30;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool
    pool: String,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
pub struct PauseArgs {
    /// The pool
    pool: Option<String>,
    /// This node, in place of a pool; may be repeated
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct StartArgs {
    /// The pool
    pool: String,
    /// To this member alone; may be repeated
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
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

pub async fn pause(args: PauseArgs, paused: bool, client: &Client) -> Result<()> {
    let Some(name) = &args.pool else {
        return node::pause(client, &args.node, paused).await;
    };
    if !paused && !pools::get(client, name).await?.spec.paused {
        return print_line(&format!("Pool {name} is not paused."));
    }
    let pool = patch(client, name, async |_| Ok(commands::pause(paused))).await?;
    let active = pool.status.as_ref().map_or(0, |s| s.rollout.active_count);
    let (reason, text) = match (paused, active) {
        (false, _) => ("Resumed", format!("Pool {name} is resumed.")),
        (true, 0) => ("Paused", format!("Pool {name} is paused.")),
        (true, _) if commands::is_aborted(&pool) => (
            "Paused",
            format!(
                "Pool {name} is paused. `refit abort` still calls off the updates that have not changed their node."
            ),
        ),
        (true, _) => (
            "Paused",
            format!("Pool {name} is paused. Updates under way go on: {active}."),
        ),
    };
    done(client, pool.object_ref(&()), reason, &text).await
}

pub async fn abort(Args { pool: name }: Args, client: &Client) -> Result<()> {
    let pool = patch(client, &name, async |_| Ok(commands::abort())).await?;
    let text = format!(
        "Pool {name} is paused, and updates that have not changed their node are called off. \
         The others end or undo themselves."
    );
    warn_of_no_agent(client).await;
    done(client, pool.object_ref(&()), "Aborted", &text).await
}

pub async fn start(args: StartArgs, client: &Client) -> Result<()> {
    let (name, nodes) = (args.pool, args.node);
    let pool = wait::until_current(client, &name, Deadline::after(RENDER_TIMEOUT)).await?;
    let members = members(client, &name, &nodes).await?;
    let target = pool.target().unwrap_or_default();
    let verdict = rollout::verdict(&pool);
    let elsewhere = wait::failure_elsewhere(&pool, &pools::all(client).await?);
    let failed = pool.failed_target();
    match (&verdict, elsewhere) {
        (_, Some(Verdict::Failed(why))) => bail!("pool {name} cannot start: {why}"),
        // After an undo, its last good target may be just what cannot wait.
        (Verdict::Failed(why), _)
            if pools::is_render_degraded(&pool) && failed.is_none_or(|failed| !failed.halted) =>
        {
            output::warn(&format!(
                "the pool's sources do not render, so its target is an earlier one: {why}"
            ));
        }
        (Verdict::Failed(why), _) => bail!(
            "pool {name} has failed: {why}; fix its source, or run `refit retry {name}` or `refit undo {name}`"
        ),
        _ => {}
    }
    let status = pool.status.clone().unwrap_or_default();
    let paused = pool.condition(pool_condition::NODES_PAUSED);
    if let Some(paused) = paused.filter(|_| nodes.is_empty()) {
        output::warn(&format!(
            "this leaves out the paused nodes: {}",
            paused.message
        ));
    }
    let has_target = |node: &NodeState| {
        let has_failed = matches!(node.progress(), Progress::Failed | Progress::UndoFailed);
        node.is_given(target) && !has_failed && !has_templates(node)
    };
    if verdict == Verdict::Done
        || status.updated_machine_count == status.machine_count
        || !members.is_empty() && members.iter().all(has_target)
    {
        return print_line(&format!(
            "Nothing to start: {} {target} already.",
            match &*nodes {
                [] if paused.is_some() => format!("the other nodes of pool {name} have"),
                [] => format!("the nodes of pool {name} have"),
                [node] => format!("{node} has"),
                nodes => format!("{} have", some_of(nodes, 10)),
            }
        ));
    }
    let started = patch(client, &name, async |now| {
        if now.target() == pool.target() {
            commands::start(now, &nodes)
        } else {
            Err(Refusal::NewTarget(name.clone()))
        }
    });
    let text = format!(
        "Pool {name} hands {target} to {} now, past pause, windows, soak and gates.",
        which(&nodes)
    );
    let started = started.await?.object_ref(&());
    warn_of_no_agent(client).await;
    done(client, started, "Started", &text).await
}

/// Such a node may wait for the same target with new values.
fn has_templates(node: &NodeState) -> bool {
    node.desired()
        .and_then(refit_proto::node::template_hash)
        .is_some()
}

fn which(nodes: &[String]) -> String {
    match nodes {
        [] => "all its nodes".to_owned(),
        nodes => some_of(nodes, 10),
    }
}

pub async fn reboot(args: RebootArgs, client: &Client) -> Result<()> {
    let RebootArgs {
        pool: name,
        node: nodes,
        cancel,
    } = &args;
    if *cancel {
        let pool = patch(client, name, async |pool| {
            Ok(commands::end(pool, &[commands::REBOOT]))
        })
        .await?;
        let text = format!("Pool {name} starts no more of the reboots that were asked for.");
        return done(client, pool.object_ref(&()), "RebootCancelled", &text).await;
    }
    members(client, name, nodes).await?;
    let pool = patch(client, name, async |pool| {
        commands::reboot(pool, nodes, Timestamp::now())
    })
    .await?;
    let text = format!(
        "Pool {name} reboots {}, within its budget, windows and gates.",
        which(nodes)
    );
    started(client, &pool, "RebootRequested", &text).await
}

/// Refuses a node that the pool would give no work.
async fn members(client: &Client, name: &str, wanted: &[String]) -> Result<Vec<NodeState>> {
    let (pools, mut members) = (pools::all(client).await?, Vec::new());
    pools::find(&pools, name)?;
    for wanted in wanted {
        let (_, node) = pools::node(client, wanted).await?;
        match rollout::membership(&pools, &node.labels).pool {
            Some(pool) if pool == name => {}
            Some(pool) => bail!("node {wanted} is in pool {pool}, not in {name}"),
            None => bail!("node {wanted} is in no pool"),
        }
        ensure!(
            !node.view.paused,
            "node {wanted} is paused; run `refit resume --node {wanted}` first"
        );
        members.push(node);
    }
    Ok(members)
}

/// Patches the pool, deciding anew if it has changed meanwhile, and returns the result.
async fn patch(
    client: &Client,
    name: &str,
    mut decide: impl AsyncFnMut(&MachineConfigPool) -> Result<Value, Refusal>,
) -> Result<MachineConfigPool> {
    let api = Api::<MachineConfigPool>::all(client.clone());
    for _ in 0..ATTEMPTS {
        let patch = decide(&pools::get(client, name).await?).await?;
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

async fn started(
    client: &Client,
    pool: &MachineConfigPool,
    reason: &str,
    text: &str,
) -> Result<()> {
    if pool.spec.paused {
        let name = pool.name();
        output::warn(&format!(
            "pool {name} is paused; nothing starts before `refit resume {name}`"
        ));
    }
    warn_of_no_agent(client).await;
    done(client, pool.object_ref(&()), reason, text).await
}

async fn warn_of_no_agent(client: &Client) {
    if let Some(absence) = lease::absence(client).await {
        output::warn(&absence);
    }
}

/// Says what the command did, on the terminal and in an Event.
async fn done(client: &Client, object: ObjectReference, reason: &str, text: &str) -> Result<()> {
    let source = EventSource {
        component: Some("refit".to_owned()),
        host: None,
    };
    let event = event::new(source, event::Kind::Normal, object, reason, text);
    let events = Api::<Event>::namespaced(client.clone(), event::NAMESPACE);
    let created = events.create(&Default::default(), &event).await;
    if let Err(error) = created.context("the command has taken effect, but left no Event") {
        output::warn(&output::describe(&error));
    }
    print_line(text)
}

fn print_line(text: &str) -> Result<()> {
    output::print(&(printable(text) + "\n"))
}
