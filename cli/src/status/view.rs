//! Reports as blocks of lines, and those fitted to a screen.

use jiff::Timestamp;

use super::{
    heading::{count, heading},
    report::Report,
    rows::rows,
};
use crate::layout::Layout;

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

#[cfg(test)]
mod tests {
    use console::{measure_text_width, strip_ansi_codes};
    use refit_proto::api::WaitReason;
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
                    "waitingFor": [{"reason": "Soak", "message": "a\u{1b}soak", "until": "1970-01-01T02:05:00Z"}],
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
                "  Waiting     a\\u{1b}soak (in 2h5m)",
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
        assert_eq!(lines[1], "  Waiting     a\\u{1b}soak");
    }

    #[test]
    fn a_closed_window_leaves_no_estimate() {
        let mut report = rolling();
        report.status.rollout.waiting_for[0].reason = WaitReason::Window.to_string();
        let lines = text(report, Layout::PLAIN);
        assert_eq!(lines[0], "worker: Updating, 2/6 nodes updated");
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
        assert_eq!(lines[lines.len() - 2], "  In progress 498 more, 500 in all");
    }
}
