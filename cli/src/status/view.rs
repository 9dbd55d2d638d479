//! Reports as lines of text.

use std::collections::BTreeMap;

use console::{Style, style, truncate_str};
use jiff::{SignedDuration, Timestamp};
use refit_proto::{
    api::{Condition, RolloutStatus, Wait, pool_condition},
    text::printable,
};

use super::report::{Report, State};
use crate::layout::{Layout, rough};

const BAR_CELLS: usize = 24;
/// Room for the longest state and estimate: `Degraded, paused, about 23h59m left`.
const STATE_WIDTH: usize = 36;
/// Failed nodes that get a row each. One bad config tends to fail them all alike.
const FAILURE_ROWS: usize = 5;
/// Lines of node names for one phase.
const NAME_LINES: usize = 2;

/// One block of lines for each pool, with the headings aligned.
pub fn blocks(reports: &[Report], layout: Layout, now: Timestamp) -> Vec<Vec<String>> {
    let widest = |width: fn(&Report) -> usize| reports.iter().map(width).max().unwrap_or(0);
    let widths = (widest(|r| r.name.len()), widest(|r| count(r).len()));
    let block = |report| {
        let rows = rows(report, layout, now).into_iter();
        let rows = rows.flat_map(|(label, style, text)| layout.row(&label, &style, &text));
        [heading(report, widths, layout)]
            .into_iter()
            .chain(rows)
            .collect()
    };
    reports.iter().map(block).collect()
}

/// The blocks on one screen. Where they do not fit, long rows are cut first,
/// then the ends of the longest blocks, so that every pool keeps its bar.
pub fn screen(reports: &[Report], layout: Layout, height: usize, now: Timestamp) -> Vec<String> {
    let spaced = |row_lines| {
        blocks(
            reports,
            Layout {
                row_lines,
                ..layout
            },
            now,
        )
        .join(&String::new())
    };
    if let Some(lines) = [8, 3, 2, 1]
        .map(spaced)
        .into_iter()
        .find(|lines| lines.len() <= height)
    {
        return lines;
    }
    let blocks = blocks(
        reports,
        Layout {
            row_lines: 1,
            ..layout
        },
        now,
    );
    let cut = |keep| blocks.iter().flat_map(move |block| block.iter().take(keep));
    let keep = (1..=height).rfind(|keep| cut(*keep).count() <= height);
    let mut lines: Vec<_> = cut(keep.unwrap_or(1)).cloned().collect();
    if lines.len() > height {
        let hidden = lines.split_off(height.saturating_sub(1)).len();
        lines.push(format!("and {hidden} more pools"));
    }
    lines
}

fn count(report: &Report) -> String {
    let status = &report.status;
    format!("{}/{}", status.updated_machine_count, status.machine_count)
}

fn heading(report: &Report, (name_width, count_width): (usize, usize), layout: Layout) -> String {
    let colour = match report.state {
        State::Updated => Style::new().green(),
        State::Updating => Style::new().cyan(),
        State::Waiting | State::Paused => Style::new().yellow(),
        State::Degraded => Style::new().red(),
    };
    let mut state = colour.apply_to(format!("{:?}", report.state)).to_string();
    if report.paused && report.state != State::Paused {
        state += ", paused";
    }
    if let Some(seconds) = report.status.rollout.seconds_left.filter(|s| *s > 0) {
        state += &format!(
            ", about {} left",
            rough(SignedDuration::from_secs(seconds.into()))
        );
    }
    let (name, count) = (printable(&report.name), count(report));
    let Some(width) = layout.width else {
        return format!("{name}: {state}, {count} nodes updated");
    };
    // The name and the bar share what the rest leaves, and the bar gets a third at least.
    let room = width.saturating_sub(count_width + STATE_WIDTH + 6).max(12);
    let name_width = name_width.min(room - room / 3);
    let name = style(format!(
        "{:name_width$}",
        truncate_str(&name, name_width, "…")
    ))
    .bold();
    let bar = bar(report, BAR_CELLS.min(room - name_width));
    let line = format!("{name}  {bar}  {count:>count_width$}  {state}");
    truncate_str(&line, width, "…").into_owned()
}

/// Updated, failed, active and waiting nodes, each kind with at least one cell if it has a node.
fn bar(report: &Report, cells: usize) -> String {
    let status = &report.status;
    let kinds = [
        status.updated_machine_count,
        status.degraded_machine_count,
        status.rollout.active_count,
    ];
    let [updated, failed, active] = kinds.map(|count| count as usize);
    let rest = (status.machine_count as usize).saturating_sub(updated + failed + active);
    let counts = [updated, failed, active, rest];
    let total = counts.iter().sum::<usize>().max(1);
    let mut shares = counts.map(|count| (count * cells / total).max(count.min(1)));
    let given: usize = shares.iter().sum();
    // Among equals the last is picked, so an empty pool shows an empty bar.
    if let Some(largest) = shares.iter_mut().max() {
        *largest = (*largest + cells).saturating_sub(given);
    }
    let plain = Style::new;
    let looks = [
        ("█", plain().green()),
        ("▚", plain().red()),
        ("▒", plain().cyan()),
        ("░", plain().dim()),
    ];
    let parts = looks.iter().zip(shares);
    parts
        .map(|((cell, look), share)| look.apply_to(cell.repeat(share)).to_string())
        .collect()
}

/// Weightiest first. In a pipe, nothing in them changes as time passes.
fn rows(report: &Report, layout: Layout, now: Timestamp) -> Vec<(String, Style, String)> {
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
    let has_own_row = |wait: &Wait| match wait.reason.as_str() {
        "Render" => unrendered.is_some(),
        "Nodes" => !rollout.active_nodes.is_empty(),
        _ => false,
    };
    for wait in rollout.waiting_for.iter().filter(|wait| !has_own_row(wait)) {
        let left = wait
            .until
            .as_ref()
            .zip(now)
            .map(|(until, now)| until.0.duration_since(now));
        let left = left.map(|left| format!(" (in {})", rough(left)));
        let message = match wait.reason.as_str() {
            // Its own message repeats the failures above.
            "Halted" if !failures.is_empty() => format!(
                "halted; fix or delete the source, or run `refit retry {}`",
                report.name
            ),
            _ => wait.message.clone(),
        };
        row("Waiting", &yellow, message + &left.unwrap_or_default());
    }

    for (label, text) in at_work(rollout, layout) {
        row(label, &cyan, text);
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
        ("Drift", pool_condition::DRIFTED),
        ("Excluded", pool_condition::NODES_EXCLUDED),
        ("Budget", pool_condition::BUDGET_ADJUSTED),
    ] {
        if let Some(message) = holding(kind) {
            row(label, &yellow, message);
        }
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
fn at_work(rollout: &RolloutStatus, layout: Layout) -> Vec<(&str, String)> {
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
        "At work",
        format!("{unnamed} more, {} in all", rollout.active_count),
    );
    named.chain((unnamed > 0).then_some(rest)).collect()
}

#[cfg(test)]
mod tests {
    use console::{measure_text_width, strip_ansi_codes};
    use serde_json::{Value, json};

    use super::*;

    const TERMINAL: Layout = Layout {
        width: Some(80),
        ..Layout::PLAIN
    };
    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn report(name: &str, status: Value) -> Report {
        let pool = json!({
            "metadata": {"name": name, "generation": 1},
            "spec": {"configuration": {"name": "rendered-1"}},
            "status": status,
        });
        Report::of(&serde_json::from_value(pool).unwrap())
    }

    fn text(report: Report, layout: Layout) -> Vec<String> {
        let lines = blocks(&[report], layout, NOW).concat();
        lines
            .iter()
            .map(|line| strip_ansi_codes(line).into_owned())
            .collect()
    }

    fn rolling() -> Report {
        report(
            "worker",
            json!({
                "observedGeneration": 1, "machineCount": 6, "updatedMachineCount": 2,
                "rollout": {
                    "activeCount": 3, "secondsLeft": 200,
                    "activeNodes": [
                        {"name": "a", "phase": "Rebooting"},
                        {"name": "b", "phase": "Draining"},
                        {"name": "c", "phase": "Rebooting"},
                    ],
                    "waitingFor": [{"reason": "Window", "message": "a\u{1b}window", "until": "1970-01-01T02:05:00Z"}],
                },
            }),
        )
    }

    #[test]
    fn a_terminal_gets_a_bar_and_a_countdown() {
        assert_eq!(
            text(rolling(), TERMINAL),
            [
                "worker  ████████▒▒▒▒▒▒▒▒▒▒▒▒░░░░  2/6  Updating, about 3m20s left",
                "  Waiting     a\\u{1b}window (in 2h5m)",
                "  Draining    b",
                "  Rebooting   a, c",
                "  Target      rendered-1",
            ]
        );
    }

    #[test]
    fn a_pipe_gets_plain_text() {
        let lines = text(rolling(), Layout::PLAIN);
        assert_eq!(
            lines[0],
            "worker: Updating, about 3m20s left, 2/6 nodes updated"
        );
        assert_eq!(lines[1], "  Waiting     a\\u{1b}window");
    }

    #[test]
    fn a_pool_that_no_agent_has_seen_says_so() {
        let lines = text(report("new", Value::Null), Layout::PLAIN);
        assert_eq!(lines[0], "new: Waiting, 0/0 nodes updated");
        assert!(lines[1].contains("the agent has not yet seen"), "{lines:?}");
    }

    #[test]
    fn large_pools_fit_any_screen() {
        let node = |n| json!({"name": format!("ip-10-0-{n}-1.eu-central-1.compute.internal"), "phase": "Draining", "reason": "why ".repeat(400)});
        let nodes: Vec<_> = (0..20).map(node).collect();
        let status = json!({
            "observedGeneration": 1, "machineCount": 5000,
            "updatedMachineCount": 4498, "degradedMachineCount": 1,
            "failedTarget": {"name": "rendered-1", "halted": false, "nodes": nodes},
            "rollout": {"activeCount": 500, "activeNodes": nodes, "secondsLeft": 86340},
        });
        let large = report(&"long-name-".repeat(6), status);
        for (pools, width, height) in [(1, 80, 23), (3, 80, 23), (40, 80, 23), (2, 30, 4)] {
            let layout = Layout {
                width: Some(width),
                ..TERMINAL
            };
            let lines = screen(&vec![large.clone(); pools], layout, height, NOW);
            assert!(lines.len() <= height, "{lines:#?}");
            assert!(
                lines.iter().all(|line| measure_text_width(line) <= width),
                "{lines:#?}"
            );
            let bars = lines
                .iter()
                .filter(|line| ['█', '▚', '▒', '░'].iter().all(|c| line.contains(*c)));
            assert_eq!(bars.count(), pools.min(height - 1), "{lines:#?}");
        }
        let lines = text(large, TERMINAL);
        assert!(lines[0].ends_with("4498/5000  Updating, about 23h59m left"));
        assert_eq!(lines[lines.len() - 2], "  At work     498 more, 500 in all");
    }
}
