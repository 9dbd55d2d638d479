//! What is said of a pool below its heading.

use std::collections::BTreeMap;

use console::Style;
use jiff::Timestamp;
use refit_proto::{
    api::{Condition, RolloutStatus, Wait, WaitReason, pool_condition},
    rollout::blame,
};

use super::report::Report;
use crate::{
    input::counted,
    layout::{Layout, short_duration},
};

/// Failed nodes that get a row each. One bad config tends to fail them all alike.
const FAILURE_ROWS: usize = 5;
/// Nodes whose download or wait gets a row.
const DETAIL_ROWS: usize = 3;
/// Lines of node names for one phase.
const NAME_LINES: usize = 2;

/// Most important first. In a pipe, nothing in them changes as time passes.
pub fn rows(report: &Report, layout: Layout, now: Timestamp) -> Vec<(String, Style, String)> {
    let now = layout.width.map(|_| now);
    let (status, rollout) = (&report.status, &report.status.rollout);
    let (red, yellow, cyan) = (
        Style::new().red(),
        Style::new().yellow(),
        Style::new().cyan(),
    );
    let dim = Style::new().dim();
    let mut rows = Vec::new();
    let mut row =
        |label: &str, style: &Style, text| rows.push((label.to_owned(), style.clone(), text));
    let holding = |kind| Condition::holding(&status.conditions, kind).map(|c| c.message.clone());

    let unrendered = holding(pool_condition::RENDER_DEGRADED);
    if let Some(problems) = &unrendered {
        row("Render", &red, problems.clone());
    }
    let failures = status
        .failed_target
        .as_ref()
        .map_or(&[][..], |failed| &failed.nodes);
    for node in failures.iter().take(FAILURE_ROWS) {
        row("Failed", &red, format!("{}: {}", node.name, node.reason));
    }
    if failures.len() > FAILURE_ROWS {
        row(
            "Failed",
            &red,
            format!("and {} more", failures.len() - FAILURE_ROWS),
        );
    }
    if let Some(nodes) = holding(pool_condition::NODE_DEGRADED).filter(|_| failures.is_empty()) {
        row("Degraded", &red, nodes);
    }
    if let Some(nodes) = holding(pool_condition::CHECKS_FAILING) {
        row("Check", &red, nodes);
    }
    if !rollout.lost_nodes.is_empty() && failures.iter().all(|node| !node.lost) {
        let nodes = rollout.lost_nodes.join(", ");
        let text =
            format!("{nodes} was deleted in its update; another loss in a row halts the pool");
        row("Lost", &yellow, text);
    }
    let has_own_row = |wait: &Wait| match wait.known_reason() {
        Some(WaitReason::Render) => unrendered.is_some(),
        Some(WaitReason::NodePaused) => true,
        Some(WaitReason::Nodes) => !rollout.active_nodes.is_empty(),
        _ => false,
    };
    for wait in rollout.waiting_for.iter().filter(|wait| !has_own_row(wait)) {
        let left = wait
            .until
            .as_ref()
            .zip(now)
            .map(|(until, now)| until.0.duration_since(now));
        let lead = match wait.known_reason() {
            Some(WaitReason::Drain) => "times out in",
            _ => "in",
        };
        let left = left.map(|left| format!(" ({lead} {})", short_duration(left)));
        let message = match wait.known_reason() {
            // Its own message repeats the failures above.
            Some(WaitReason::Halted) if !failures.is_empty() => format!(
                "halted; {}fix or delete the source, or run `refit retry {}`; {}",
                if failures.iter().any(|node| node.template_hash.is_some()) {
                    "correct a label or annotation that a template reads, "
                } else {
                    ""
                },
                report.name,
                blame::undo_advice(&report.name, status.failed_target.as_ref())
            ),
            _ => wait.message.clone(),
        };
        row("Waiting", &yellow, message + &left.unwrap_or_default());
    }

    for (label, text) in in_progress(rollout, layout) {
        row(label, &cyan, text);
    }
    let nodes = rollout.active_nodes.iter();
    for (name, detail) in nodes
        .filter_map(|node| Some((&node.name, node.detail.as_ref()?)))
        .take(DETAIL_ROWS)
    {
        row("", &cyan, format!("{name}: {detail}"));
    }
    if rollout.pending_reboot_count > 0 {
        let nodes = counted(rollout.pending_reboot_count as usize, "node");
        row("Reboots", &cyan, format!("{nodes} yet to start"));
    }
    if let Some(wave) = &rollout.wave {
        row(
            "Wave",
            &dim,
            format!(
                "{}, up to {} of {} nodes",
                wave.number, wave.size, status.machine_count
            ),
        );
    }
    for (label, kind) in [
        ("Pinned", pool_condition::PINNED),
        ("Warning", pool_condition::UNDONE_CHANGE_RETURNED),
        ("Started", pool_condition::STARTED),
        ("Aborted", pool_condition::ABORTED),
        ("Paused", pool_condition::NODES_PAUSED),
        ("Drift", pool_condition::DRIFTED),
        ("Excluded", pool_condition::NODES_EXCLUDED),
        ("Budget", pool_condition::BUDGET_ADJUSTED),
    ] {
        if let Some(message) = holding(kind) {
            row(label, &yellow, message);
        }
    }
    for note in &status.notes {
        let mut nodes = note.nodes.join(", ");
        let others = (note.node_count as usize).saturating_sub(note.nodes.len());
        nodes.extend((others > 0).then(|| format!(" and {others} more")));
        row("Note", &yellow, format!("{nodes}: {}", note.message));
    }
    row(
        "Target",
        &dim,
        report
            .target
            .clone()
            .unwrap_or_else(|| "none yet".to_owned()),
    );
    rows
}

/// A row for each phase, with the names that fit on two lines, and a count of the rest.
fn in_progress(rollout: &RolloutStatus, layout: Layout) -> Vec<(&str, String)> {
    let mut phases: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut unnamed = rollout.active_count;
    for node in &rollout.active_nodes {
        let names = phases.entry(&node.phase).or_default();
        names.push(&node.name);
        let lines = layout.lines(&names.join(", "));
        if names.len() > 1 && lines > layout.row_lines.min(NAME_LINES) {
            names.pop();
        } else {
            unnamed = unnamed.saturating_sub(1);
        }
    }
    let named = phases
        .into_iter()
        .map(|(phase, names)| (phase, names.join(", ")));
    let rest = (
        "In progress",
        format!("{unnamed} more, {} in all", rollout.active_count),
    );
    named.chain((unnamed > 0).then_some(rest)).collect()
}
