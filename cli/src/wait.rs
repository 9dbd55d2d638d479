//! `refit wait`: until a pool's nodes run what its sources say.
//!
//! Right after `kubectl apply`, a pool's status still describes the rollout
//! before. So a status that says "done" or "failed" is believed only once it
//! agrees with the sources and the nodes as they are now.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kube::{Api, Client};
use refit_proto::{
    api::{self, ClusterOperator, MachineConfigPool, WaitReason, names},
    render::{Inputs, render},
    rollout::{self, Verdict, commands},
    text::printable,
};

use crate::{
    cluster::{Cluster, refusal},
    deadline::Deadline,
    lease,
    live::Sources,
    output, pools,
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

pub async fn run(args: Args, cluster: &Cluster) -> Result<()> {
    let client = &cluster.client()?;
    let name = &args.pool;
    let mut staleness = StalenessCheck::default();
    let mut result = String::new();
    let blockers = async || {
        let all = pools::all(client).await?;
        let pool = pools::find(&all, name)?;
        let verdict = failure_elsewhere(pool, &all).unwrap_or_else(|| rollout::verdict(pool));
        let blocker = match &verdict {
            Verdict::Pending(what) => Some(pending(pool, what)),
            Verdict::Done | Verdict::Failed(_) => staleness.check(client, pool).await?,
        };
        if let Some(blocker) = blocker {
            return Ok(vec![lease::absence(client).await.unwrap_or(blocker)]);
        }
        if let Verdict::Failed(why) = verdict {
            bail!("pool {name} has failed: {why}");
        }
        let target = pool.target().unwrap_or_default();
        result = format!("Pool {name} runs {target}: {}.", progress(pool));
        Ok(Vec::new())
    };
    let deadline = Deadline::after(args.timeout);
    deadline.until(&format!("pool {name}"), blockers).await?;
    output::print(&(printable(&result) + "\n"))
}

/// The other pool's own status must agree, since this one's may date from before a retry there.
fn failure_elsewhere(pool: &MachineConfigPool, all: &[MachineConfigPool]) -> Option<Verdict> {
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
        commands::pin(other).is_some() || matches!(rollout::verdict(other), Verdict::Failed(_))
    };
    all.iter()
        .any(is_stuck)
        .then(|| Verdict::Failed(wait.message.clone()))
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
    let sources = Sources::read(client).await?;
    let Some(inputs) = sources.inputs() else {
        bail!("there is no ControllerConfig, so nothing is rolled out; run `refit install`");
    };
    if !shows_sources(&inputs, pool) {
        return Ok(Some("the latest change to the pool's sources"));
    }
    let nodes = pools::nodes(client).await?;
    let is_member = |node: &&_| pools::of(&sources.pools, node).as_deref() == Some(pool.name());
    let members = nodes.iter().filter(is_member).count();
    let counted = pool.status.as_ref().map_or(0, |s| s.machine_count as usize);
    Ok((members != counted).then_some("the latest change to the pool's members"))
}

fn shows_sources(inputs: &Inputs, pool: &MachineConfigPool) -> bool {
    let degraded = pools::is_render_degraded(pool);
    let Ok(rendered) = render(inputs, pool) else {
        return degraded;
    };
    let rendered = api::PoolConfiguration::new(&rendered.name, rendered.sources);
    !degraded && commands::target_for(pool, &rendered).name == pool.spec.configuration.name
}

async fn other_agent_version(client: &Client) -> Option<String> {
    let api = Api::<ClusterOperator>::all(client.clone());
    let status = api.get(names::CLUSTER_OPERATOR).await.ok()?.status?;
    let agent = status.versions.into_iter().find(|v| v.name == "operator")?;
    Some(agent.version).filter(|version| version != env!("CARGO_PKG_VERSION"))
}
