//! A pool's first line: its name, its bar, its count and its state.

use console::{Style, style, truncate_str};
use jiff::SignedDuration;
use refit_proto::{api::WaitReason, text::printable};

use super::report::{Report, State};
use crate::layout::{Layout, short_duration};

const BAR_CELLS: usize = 24;
/// Room for the longest state and estimate: `Degraded, paused, about 23h59m left`.
const STATE_WIDTH: usize = 36;

pub fn count(report: &Report) -> String {
    let status = &report.status;
    format!("{}/{}", status.updated_machine_count, status.machine_count)
}

pub fn heading(
    report: &Report,
    (name_width, count_width): (usize, usize),
    layout: Layout,
) -> String {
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
    // The estimate leaves out these waits, which can be far longer than the work.
    let rollout = &report.status.rollout;
    let mut waits = rollout.waiting_for.iter();
    let open_ended = waits.any(|wait| {
        matches!(
            wait.known_reason(),
            Some(
                WaitReason::Window
                    | WaitReason::NoDaemon
                    | WaitReason::MissingFeature
                    | WaitReason::MissingValue
                    | WaitReason::Canary
                    | WaitReason::FailedElsewhere
                    | WaitReason::After
                    | WaitReason::Watch
            )
        )
    });
    if let Some(seconds) = rollout.seconds_left.filter(|s| *s > 0 && !open_ended) {
        state += &format!(
            ", about {} left",
            short_duration(SignedDuration::from_secs(seconds.into()))
        );
    }
    let (name, count) = (printable(&report.name), count(report));
    let Some(width) = layout.width else {
        return format!("{name}: {state}, {count} nodes updated");
    };
    // The name and the bar share what the rest leaves, and the bar gets a third at least.
    let columns = width.saturating_sub(count_width + STATE_WIDTH + 6).max(12);
    let name_width = name_width.min(columns - columns / 3);
    let name = style(format!(
        "{:name_width$}",
        truncate_str(&name, name_width, "…")
    ))
    .bold();
    let bar = bar(report, BAR_CELLS.min(columns - name_width));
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
