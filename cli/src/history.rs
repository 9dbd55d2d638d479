//! `refit history`: the changes to a pool's sources and its recent targets, or a node's recent updates, newest first.

use std::fmt::Display;

use anyhow::{Context, Result};
use console::{Style, style};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, Client};
use refit_proto::{
    api::{
        ChangeResult, HistoryEntry, MachineConfigNode, MachineConfigPool, MachineConfigPoolHistory,
        NodeOutcome, NodeResult, RolloutOutcome, SourceChange,
    },
    rollout::{self, node_report},
    text::printable,
};
use refit_support::requests;
use serde_json::json;

use crate::{
    layout::{self, Layout, short_duration},
    output::{self, Format},
    pools,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool
    #[arg(required_unless_present = "node")]
    pool: Option<String>,
    /// This node, in place of a pool
    #[arg(long, value_name = "NAME", conflicts_with = "pool")]
    node: Option<String>,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn run(args: Args, client: &Client) -> Result<()> {
    if let Some(node) = &args.node {
        return of_node(client, node, args.output).await;
    }
    let pool = &pools::get(client, &args.pool.unwrap_or_default()).await?;
    let history = pool.history();
    let changes = read(client, pool)
        .await?
        .map(|history| history.spec.changes)
        .unwrap_or_default();
    if args.output == Format::Json {
        return output::print_json(&json!({ "changes": changes, "history": history }));
    }
    if history.is_empty() {
        output::note(&format!("Pool {} has had no target yet.", pool.name()));
    }
    let layout = Layout::detect();
    let rollouts = changes
        .iter()
        .map(|change| (change, rollout::history::rollout_of(change, history)));
    let rollouts: Vec<_> = rollouts.collect();
    let changes_of = |entry| {
        let own = rollouts
            .iter()
            .filter(move |(_, rollout)| *rollout == entry);
        own.map(|(change, _)| *change).collect::<Vec<_>>()
    };
    let blocks = history
        .iter()
        .map(|entry| block(entry, &changes_of(Some(entry)), layout));
    let mut blocks: Vec<_> = blocks.collect();
    let mut times: Vec<_> = history.iter().map(|entry| entry.started_at.0).collect();
    for change in changes_of(None) {
        let at = times.partition_point(|time| *time >= change.time.0);
        times.insert(at, change.time.0);
        blocks.insert(at, change_block(change, layout));
    }
    output::print(&layout::join(&blocks.join(&String::new())))
}

/// The pool's changes with their latest results, unless the agent has recorded none or the user may not read them.
pub async fn read(
    client: &Client,
    pool: &MachineConfigPool,
) -> Result<Option<MachineConfigPoolHistory>> {
    let name = pool.name();
    let api = Api::<MachineConfigPoolHistory>::all(client.clone());
    let mut found = match api.get(name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            output::warn(
                "going by the pool's targets alone, since you may not get machineconfigpoolhistories",
            );
            return Ok(None);
        }
        found => found.with_context(|| format!("cannot read the history of pool {name}"))?,
    };
    rollout::history::update_results(&mut found.spec.changes, pool);
    Ok(Some(found))
}

/// For example, `MachineConfig/50-motd edited by helm (undone)`.
fn summary(change: &SourceChange) -> String {
    let action = format!("{:?}", change.action).to_lowercase();
    let author = change.by.as_ref().map(|name| format!(" by {name}"));
    let undone = if change.undone { " (undone)" } else { "" };
    format!(
        "{} {action}{}{undone}",
        change.source,
        author.unwrap_or_default()
    )
}

/// A change that gave no target, or one that the pool no longer lists.
fn change_block(change: &SourceChange, layout: Layout) -> Vec<String> {
    let colour = match change.result {
        ChangeResult::InProgress => Style::new().cyan(),
        ChangeResult::Completed => Style::new().green(),
        ChangeResult::Failed | ChangeResult::NotRendered => Style::new().red(),
        ChangeResult::Superseded | ChangeResult::NoEffect => Style::new().yellow(),
    };
    let rows = vec![
        ("Time", format!("{:.0}", change.time.0)),
        ("Cause", change.message.clone()),
    ];
    lines(
        &summary(change),
        colour.apply_to(format!("{:?}", change.result)),
        rows,
        layout,
    )
}

async fn of_node(client: &Client, name: &str, format: Format) -> Result<()> {
    let (_, node) = pools::node(client, name).await?;
    let stored = requests::get::<MachineConfigNode>(client, name).await?;
    let stored = stored.and_then(|report| report.status).unwrap_or_default();
    // The agent writes a result a moment after the node has reported it.
    let history = node_report::history(&stored.history, &[], &node.view);
    if format == Format::Json {
        return output::print_json(&json!({ "history": history }));
    }
    if history.is_empty() {
        output::note(&format!("Node {name} has had no update yet."));
    }
    let blocks: Vec<_> = history
        .iter()
        .map(|result| node_block(result, Layout::detect()))
        .collect();
    output::print(&layout::join(&blocks.join(&String::new())))
}

fn node_block(result: &NodeResult, layout: Layout) -> Vec<String> {
    let colour = match result.outcome {
        NodeOutcome::Done => Style::new().green(),
        NodeOutcome::Superseded => Style::new().yellow(),
        _ => Style::new().red(),
    };
    let attempt = result
        .attempt
        .as_deref()
        .and_then(|attempt| attempt.split('-').next());
    let attempt = attempt
        .map(|attempt| format!(" ({})", printable(attempt)))
        .unwrap_or_default();
    let outcome = colour.apply_to(format!("{:?}{attempt}", result.outcome));
    let mut rows = Vec::from(times(result.started_at.as_ref(), result.ended_at.as_ref()));
    rows.push(("Cause", result.message.clone()));
    rows.extend(result.notes.iter().map(|note| ("Note", note.clone())));
    lines(&result.config, outcome, rows, layout)
}

fn block(entry: &HistoryEntry, changes: &[&SourceChange], layout: Layout) -> Vec<String> {
    let colour = match entry.outcome {
        RolloutOutcome::InProgress => Style::new().cyan(),
        RolloutOutcome::Completed => Style::new().green(),
        RolloutOutcome::Failed => Style::new().red(),
        RolloutOutcome::Superseded | RolloutOutcome::Undone => Style::new().yellow(),
    };
    let outcome = colour.apply_to(format!("{:?}", entry.outcome));
    let mut rows = Vec::from(times(Some(&entry.started_at), entry.ended_at.as_ref()));
    rows.push(("Cause", entry.message.clone()));
    rows.extend(changes.iter().map(|change| ("Change", summary(change))));
    if changes.is_empty() {
        rows.push(("Sources", entry.sources.join(", ")));
    }
    lines(&entry.name, outcome, rows, layout)
}

type Row = (&'static str, String);

fn times(started: Option<&Time>, ended: Option<&Time>) -> [Row; 2] {
    let taken = started.zip(ended).map(|(started, ended)| {
        format!(
            ", after {}",
            short_duration(ended.0.duration_since(started.0))
        )
    });
    let shown = |time: Option<&Time>| {
        time.map(|time| format!("{:.0}", time.0))
            .unwrap_or_default()
    };
    [
        ("Started", shown(started)),
        ("Ended", shown(ended) + &taken.unwrap_or_default()),
    ]
}

fn lines(name: &str, outcome: impl Display, rows: Vec<Row>, layout: Layout) -> Vec<String> {
    let mut lines = vec![format!("{}  {outcome}", style(printable(name)).bold())];
    for (label, text) in rows.iter().filter(|(_, text)| !text.is_empty()) {
        lines.extend(layout.row(label, &Style::new().dim(), text));
    }
    lines
}
