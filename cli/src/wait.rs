//! `refit wait`: until a pool's nodes run what its sources say.
//!
//! Right after `kubectl apply`, a pool's status still describes the rollout
//! before. So a status that says "done" or "failed" is believed only once it
//! agrees with the sources and the nodes as they are now.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kube::{Api, Client, ResourceExt};
use refit_proto::{
    api::{self, ClusterOperator, MachineConfigPool, WaitReason, names, pool_condition},
    hold,
    node::{NodeView, keys},
    render::{self, Earlier, Inputs, Rendered},
    rollout::{self, Verdict},
    secret::SecretRef,
    template::{NodeValues, Templates},
    text::printable,
};
use refit_support::history;
use refit_support::requests::refusal;

use crate::{
    deadline::Deadline,
    lease, live, output,
    pools::{self, NodeMeta},
    secrets::{self, Found},
};

/// An agent of another version may render otherwise. After this long it has
/// surely seen the sources, and its status is trusted.
const OTHER_VERSION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool
    pool: String,
    /// Give up after this long, naming what holds the pool up [default: never]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<api::Duration>,
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    let name = &args.pool;
    let mut staleness = StalenessCheck::default();
    let mut result = String::new();
    let blockers = async || {
        let all = pools::all(client).await?;
        let pool = pools::find(&all, name)?;
        let verdict = failure_elsewhere(pool, &all).unwrap_or_else(|| rollout::verdict(pool));
        let blocker = match &verdict {
            Verdict::Pending(what) => Some(pending(pool, what)),
            Verdict::Done if let Some(checks) = failing_checks(pool) => Some(pending(pool, checks)),
            Verdict::Done | Verdict::Failed(_) => staleness.check(client, pool).await?,
        };
        if let Some(blocker) = blocker {
            return Ok(vec![lease::absence(client).await.unwrap_or(blocker)]);
        }
        if let Verdict::Failed(why) = verdict {
            bail!("pool {name} has failed: {why}");
        }
        let target = pool.target().unwrap_or_default();
        let paused = pool
            .condition(pool_condition::NODES_PAUSED)
            .map(|condition| format!("; paused: {}", condition.message))
            .unwrap_or_default();
        result = format!("Pool {name} runs {target}: {}{paused}.", progress(pool));
        Ok(Vec::new())
    };
    let deadline = Deadline::after(args.timeout);
    deadline.until(&format!("pool {name}"), blockers).await?;
    output::print(&(printable(&result) + "\n"))
}

/// The pool, once its target and its status are those of its present sources.
pub async fn until_current(
    client: &Client,
    name: &str,
    deadline: Deadline,
) -> Result<MachineConfigPool> {
    let (mut staleness, mut found) = (StalenessCheck::default(), None);
    let blockers = async || {
        let pool = found.insert(pools::get(client, name).await?);
        let blocker = match rollout::current_status(pool) {
            Some(_) => staleness.check(client, pool).await?,
            None => Some("the agent has not yet seen the latest change".to_owned()),
        };
        Ok(match blocker {
            Some(blocker) => vec![lease::absence(client).await.unwrap_or(blocker)],
            None => Vec::new(),
        })
    };
    deadline
        .until(&format!("the target of pool {name}"), blockers)
        .await?;
    found.context("the pool was never read")
}

/// The other pool's own status must agree, since this one's may date from before a retry there.
pub fn failure_elsewhere(pool: &MachineConfigPool, all: &[MachineConfigPool]) -> Option<Verdict> {
    let is_current =
        |s: &&api::MachineConfigPoolStatus| Some(s.observed_generation) >= pool.metadata.generation;
    let mut waits = pool
        .status
        .as_ref()
        .filter(is_current)?
        .rollout
        .waiting_for
        .iter();
    let wait = waits.find(|wait| wait.known_reason() == Some(WaitReason::FailedElsewhere))?;
    let is_stuck = |other: &MachineConfigPool| {
        hold::is_held(other) || matches!(rollout::verdict(other), Verdict::Failed(_))
    };
    all.iter()
        .any(is_stuck)
        .then(|| Verdict::Failed(wait.message.clone()))
}

/// The checks that fail after their trial, while a node may yet go back for one of them.
fn failing_checks(pool: &MachineConfigPool) -> Option<&str> {
    let failing = pool.condition(pool_condition::CHECKS_FAILING)?;
    (failing.reason == pool_condition::FAILED_AFTER_TRIAL).then_some(&*failing.message)
}

fn progress(pool: &MachineConfigPool) -> String {
    let counts = |s: &api::MachineConfigPoolStatus| (s.updated_machine_count, s.machine_count);
    let (updated, all) = pool.status.as_ref().map(counts).unwrap_or_default();
    format!("{updated}/{all} nodes updated")
}

/// One line on a pool that is on its way.
pub fn pending(pool: &MachineConfigPool, what: &str) -> String {
    match what {
        "" => progress(pool),
        what => format!("{}; {what}", progress(pool)),
    }
}

/// Whether a pool's status is up to date.
#[derive(Default)]
struct StalenessCheck {
    since: Option<Instant>,
}

impl StalenessCheck {
    async fn check(&mut self, client: &Client, pool: &MachineConfigPool) -> Result<Option<String>> {
        let unseen = match unseen_change(client, pool).await {
            Err(error) if refusal(&error) == Some(403) => {
                let why = output::describe(&error);
                output::warn(&format!("relying on the pool's status alone: {why}"));
                None
            }
            result => result?,
        };
        let Some(unseen) = unseen else {
            return Ok(None);
        };
        if self.since.get_or_insert_with(Instant::now).elapsed() > OTHER_VERSION_TIMEOUT
            && let Some(version) = other_agent_version(client).await
        {
            output::warn(&format!(
                "relying on the pool's status alone: the agent is of version {version}, and does \
                 not come to the same result as this program"
            ));
            return Ok(None);
        }
        Ok(Some(format!("the agent has not yet seen {unseen}")))
    }
}

/// What has changed that the pool does not show yet.
async fn unseen_change(client: &Client, pool: &MachineConfigPool) -> Result<Option<&'static str>> {
    let Some(sources) = live::sources(client).await? else {
        bail!("there is no ControllerConfig, so nothing is rolled out; run `refit install`");
    };
    const SOURCES: Option<&str> = Some("the latest change to the pool's sources");
    let (inputs, degraded) = (sources.inputs(), pools::is_render_degraded(pool));
    let earlier = history::earlier(client, pool).await?;
    let rendered = render_as_agent(client, &inputs, pool, &earlier).await?;
    if rendered.is_none() && !degraded {
        return Ok(SOURCES);
    }
    if let Some(rendered) = &rendered
        && !shows_sources(client, rendered, pool, &earlier).await?
    {
        return Ok(SOURCES);
    }
    let nodes = pools::nodes(client).await?;
    let is_member = |node: &&NodeMeta| {
        let own = rollout::membership(inputs.pools.iter().copied(), node.labels()).pool;
        own.as_deref() == Some(pool.name())
    };
    let members: Vec<_> = nodes.iter().filter(is_member).collect();
    let counted = pool.status.as_ref().map_or(0, |s| s.machine_count as usize);
    let target = rendered.filter(|rendered| pool.target() == Some(&rendered.name));
    let templates = target.and_then(|rendered| Templates::of(&rendered.config).ok());
    let has_new_values = templates.is_some_and(|templates| {
        !templates.is_empty() && has_new_values(&templates, pool, &members)
    });
    let is_behind = |node: &&NodeMeta| {
        let view = NodeView::read(node.annotations());
        !view.paused && view.current_name() != pool.target()
    };
    // A node that has just been resumed changes nothing in the pool's spec.
    let is_resumed = rollout::verdict(pool) == Verdict::Done && members.iter().any(is_behind);
    Ok((members.len() != counted || is_resumed)
        .then_some("the latest change to the pool's members")
        .or(has_new_values.then_some("the result of the nodes' new values")))
}

/// Whether the status is about other outputs than the nodes' labels and annotations now give.
fn has_new_values(templates: &Templates, pool: &MachineConfigPool, members: &[&NodeMeta]) -> bool {
    let present_hash = |node: &NodeMeta| {
        let given = node.annotations().get(keys::TEMPLATE_VALUES)?;
        let now = NodeValues {
            labels: node.labels().clone(),
            annotations: node.annotations().clone(),
            ..serde_json::from_str(given).ok()?
        };
        Some(templates.fingerprint(now).ok()?.hash)
    };
    let failed = pool.failed_target();
    match (rollout::verdict(pool), failed) {
        (Verdict::Done, _) => members.iter().any(|node| {
            !NodeView::read(node.annotations()).paused
                && present_hash(node).as_ref()
                    != node.annotations().get(keys::DESIRED_TEMPLATE_HASH)
        }),
        // Each of them tries again by itself.
        (_, Some(failed)) => failed.nodes.iter().all(|failure| {
            let node = members.iter().find(|node| node.name_any() == failure.name);
            let now = node.and_then(|node| present_hash(node));
            now.is_some() && now != failure.template_hash
        }),
        (_, None) => false,
    }
}

/// With the pool's holds, and with the versions of Secrets that the agent last found. `None` if the sources do not render.
async fn render_as_agent(
    client: &Client,
    inputs: &Inputs<'_>,
    pool: &MachineConfigPool,
    earlier: &Earlier,
) -> Result<Option<Rendered>> {
    let render = |versions: render::Versions| {
        let holds = render::standing_holds(inputs, pool, versions);
        let held = render::render_held(
            inputs,
            pool,
            &holds,
            earlier,
            versions,
            &mut Default::default(),
        );
        held.ok().map(|held| held.rendered)
    };
    let rendered = render(&|_| None);
    let has_secrets = rendered
        .as_ref()
        .is_some_and(|rendered| rendered.config.secrets().next().is_some());
    let Some(target) = pool.target().filter(|_| has_secrets) else {
        return Ok(rendered);
    };
    let target = history::rendered_config(client, target)
        .await?
        .unwrap_or_default();
    Ok(render(&|secret| {
        secrets::last_version([(pool, earlier, &target)], secret)
    }))
}

async fn shows_sources(
    client: &Client,
    rendered: &Rendered,
    pool: &MachineConfigPool,
    earlier: &Earlier,
) -> Result<bool> {
    let degraded = pools::is_render_degraded(pool);
    let mut is_copied = true;
    for (_, secret) in rendered.config.secrets() {
        let present = SecretRef {
            version: render::unheld_version(pool, earlier, secret),
            ..secret.clone()
        };
        match secrets::look_up(client, &present).await? {
            Found::Missing(_) => return Ok(degraded),
            Found::Forbidden if degraded => return Ok(true),
            Found::NotCopied => is_copied = false,
            Found::Copied | Found::Forbidden => {}
        }
    }
    Ok(is_copied && !degraded && Some(&*rendered.name) == pool.target())
}

async fn other_agent_version(client: &Client) -> Option<String> {
    let api = Api::<ClusterOperator>::all(client.clone());
    let status = api.get(names::CLUSTER_OPERATOR).await.ok()?.status?;
    let agent = status.versions.into_iter().find(|v| v.name == "operator")?;
    Some(agent.version).filter(|version| version != env!("CARGO_PKG_VERSION"))
}
