//! `refit history`: a pool's recent targets, newest first.

use anyhow::Result;
use console::{Style, style};
use refit_proto::{
    api::{HistoryEntry, RolloutOutcome},
    rollout::commands,
    text::printable,
};
use serde_json::json;

use crate::{
    cluster::Cluster,
    layout::{self, Layout, short_duration},
    output::{self, Format},
    pools,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool
    pool: String,
    /// How to print it
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<()> {
    let pools = pools::all(&cluster.client()?).await?;
    let pool = pools::find(&pools, &args.pool)?;
    let history = pool.status.as_ref().map_or(&[][..], |s| &s.history);
    if args.output == Format::Json {
        return output::print_json(&json!({ "history": history }));
    }
    if history.is_empty() {
        output::note(&format!("Pool {} has had no target yet.", args.pool));
    }
    let undo = commands::undo_target(pool);
    let block = |entry| block(entry, undo == Some(entry), Layout::detect());
    let blocks: Vec<_> = history.iter().map(block).collect();
    output::print(&layout::join(&blocks.join(&String::new())))
}

fn block(entry: &HistoryEntry, is_undo_target: bool, layout: Layout) -> Vec<String> {
    let colour = match entry.outcome {
        RolloutOutcome::InProgress => Style::new().cyan(),
        RolloutOutcome::Completed => Style::new().green(),
        RolloutOutcome::Failed => Style::new().red(),
        RolloutOutcome::Superseded | RolloutOutcome::Undone => Style::new().yellow(),
    };
    let outcome = colour.apply_to(format!("{:?}", entry.outcome));
    let started = entry.started_at.0;
    let ended = entry.ended_at.as_ref().map(|ended| {
        format!(
            "{:.0}, after {}",
            ended.0,
            short_duration(ended.0.duration_since(started))
        )
    });
    let rows = [
        ("Started", Some(format!("{started:.0}"))),
        ("Ended", ended),
        ("Cause", Some(entry.message.clone())),
        ("Sources", Some(entry.sources.join(", "))),
        (
            "Undo",
            is_undo_target.then(|| "`refit undo` goes back to this target".to_owned()),
        ),
    ];
    let mut lines = vec![format!(
        "{}  {outcome}",
        style(printable(&entry.name)).bold()
    )];
    for (label, text) in rows {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            lines.extend(layout.row(label, &Style::new().dim(), &text));
        }
    }
    lines
}
