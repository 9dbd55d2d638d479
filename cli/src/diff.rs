//! `refit diff`: what differs between two of a pool's targets.

use anyhow::{Context, Result, anyhow, bail};
use console::style;
use kube::Client;
use refit_proto::{
    api::{MachineConfig, MachineConfigPool, RolloutOutcome, Withdrawn},
    config::NodeConfig,
    plan::Preview,
    render,
    text::printable,
};
use refit_support::requests;
use serde::Serialize;

use crate::{
    layout, live,
    output::{self, Format},
    plan::{ChangeReport, Differ, change_lines, withdrawn_between},
    pools,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool
    pool: String,
    /// A target from `refit history`, by its name or the start of its hash [default: the last other one that a node ran]
    from: Option<String>,
    /// Another [default: the present target]
    to: Option<String>,
    /// Show password hashes, and the contents of files that others cannot read
    #[arg(long)]
    show_secrets: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
}

/// What `-o json` prints: add fields, and change none.
#[derive(Serialize)]
struct Report<'a> {
    pool: &'a str,
    from: Option<&'a str>,
    to: &'a str,
    changes: Vec<ChangeReport>,
}

fn find<'a>(pool: &'a MachineConfigPool, given: &str) -> Result<&'a str> {
    let name = pool.name();
    let history = pool.history().iter();
    let mut targets: Vec<_> = history
        .map(|entry| &*entry.name)
        .chain(pool.target())
        .collect();
    targets.retain(|name| {
        *name == given
            || name
                .rsplit('-')
                .next()
                .is_some_and(|hash| hash.starts_with(given))
    });
    targets.sort_unstable();
    targets.dedup();
    match *targets {
        [one] if !given.is_empty() => Ok(one),
        [_, _, ..] if !given.is_empty() => {
            bail!("several targets of pool {name} start with {given}; give more of the hash")
        }
        _ => bail!(
            "pool {name} has had no target {given:?} lately; `refit history {name}` lists them"
        ),
    }
}

/// The last other target that a node ran.
fn predecessor<'a>(pool: &'a MachineConfigPool, to: &str) -> Option<&'a str> {
    let history = pool.history();
    let mut earlier = history
        .iter()
        .filter(|entry| entry.name != to && !entry.never_ran);
    earlier.next().map(|entry| &*entry.name)
}

async fn read(client: &Client, name: &str) -> Result<NodeConfig> {
    let config = requests::get::<MachineConfig>(client, name).await?;
    let config = config.with_context(|| format!("the rendered config {name} has been deleted"))?;
    render::decode(&config).map_err(|problems| anyhow!("cannot decode {name}: {problems}"))
}

/// The software of the target `from` that nodes take back if `to` lacks it.
async fn withdrawn(
    client: &Client,
    pool: &MachineConfigPool,
    (from, old): (Option<&str>, &NodeConfig),
    (to, new): (&str, &NodeConfig),
) -> Withdrawn {
    if pool.target() == Some(to) {
        return pool.spec.configuration.withdrawn.clone();
    }
    // Only the present target has its list, but the history shows which targets the pool finished.
    let history = pool.history().iter();
    let mut earlier = history.skip_while(|entry| Some(&*entry.name) != from);
    let completed = match earlier.find(|entry| entry.outcome == RolloutOutcome::Completed) {
        Some(entry) => read(client, &entry.name).await.ok(),
        None => Some(NodeConfig::default()),
    };
    let without_list = MachineConfigPool::new(pool.name(), Default::default());
    withdrawn_between(&without_list, [old, new], completed.as_ref())
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    let pools = pools::all(client).await?;
    let pool = pools::find(&pools, &args.pool)?;
    let to = match &args.to {
        Some(given) => find(pool, given)?,
        None => pool
            .target()
            .with_context(|| format!("pool {} has no target yet", args.pool))?,
    };
    let from = args
        .from
        .as_deref()
        .map(|given| find(pool, given))
        .transpose()?;
    let from = from.or(predecessor(pool, to));
    let old = match from {
        Some(name) => read(client, name).await?,
        None => NodeConfig::default(),
    };
    let (new, policy) = (read(client, to).await?, live::policy(client).await?);
    let policy = policy
        .map(|policy| policy.spec.node_disruption_policy)
        .unwrap_or_default();
    let withdrawn = withdrawn(client, pool, (from, &old), (to, &new)).await;
    let preview = Preview::new(&old, &new, &policy, &withdrawn);
    let changes = Differ::new(&old, &new, args.show_secrets).describe_all(&preview);
    if args.output == Format::Json {
        return output::print_json(&Report {
            pool: &args.pool,
            from,
            to,
            changes,
        });
    }
    let title = style(format!("Pool {}:", printable(&args.pool))).bold();
    let names = printable(&format!("{} -> {to}", from.unwrap_or("no config")));
    let mut lines = vec![format!("{title} {names}")];
    lines.extend(
        changes
            .iter()
            .flat_map(|change| change_lines(change.verb(), change)),
    );
    lines.extend(changes.is_empty().then(|| "  no change".to_owned()));
    output::print(&layout::join(&lines))
}
