//! Finding the cause of a failure in the node's journal.

use std::time::Duration;

use refit_proto::text;

use crate::sys::program;

const TIMEOUT: Duration = Duration::from_secs(20);
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// The kubelet follows some errors with a dump of its whole config.
const LINE_LIMIT: usize = 400;

/// What systemd says of every unit that starts, stops or fails.
const ROUTINE: [&str; 14] = [
    "Starting ",
    "Started ",
    "Stopping ",
    "Stopped ",
    "Failed to start ",
    "Reloading ",
    "Reloaded ",
    "Reload failed for ",
    "Failed with result",
    "Failed at step",
    RESTART,
    "Start request repeated",
    "Deactivated successfully",
    "Consumed ",
];
const RESTART: &str = "Scheduled restart job";
const EXIT: &str = "process exited, code=";
const COMPLAINTS: [&str; 9] = [
    "error",
    "fail",
    "fatal",
    "invalid",
    "bad ",
    "cannot",
    "could not",
    "timed out",
    "refusing",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Log {
    /// systemd's own complaints.
    Boot,
    Unit(String),
    Mentioning {
        unit: String,
        word: String,
    },
}

pub async fn cause(log: &Log, within: Duration) -> Option<String> {
    // A process's last lines may still be on their way to the journal.
    program::run("journalctl", &["--sync"], SYNC_TIMEOUT)
        .await
        .ok();
    let since = format!("--since=-{}s", within.as_secs() + 2);
    let mut arguments = vec!["--boot", "--quiet", "--output=cat", "--lines=2000"];
    arguments.extend(match log {
        Log::Boot => ["--priority=warning", "_PID=1", "--no-pager"],
        Log::Unit(unit) | Log::Mentioning { unit, .. } => ["--unit", unit, &since],
    });
    match program::run("journalctl", &arguments, TIMEOUT).await {
        Ok(text) => pick(log, &text),
        Err(error) => {
            tracing::warn!("cannot read the journal: {error:#}");
            None
        }
    }
}

/// In a crash loop, the newest run may have yet to reach its crash.
fn up_to_last_crash(text: &str) -> &str {
    match text.rsplit_once(RESTART) {
        Some((ended, newest)) if !newest.contains(EXIT) => {
            ended.rsplit_once('\n').map_or("", |(lines, _)| lines)
        }
        _ => text,
    }
}

fn pick(log: &Log, text: &str) -> Option<String> {
    let text = match log {
        Log::Unit(_) => up_to_last_crash(text),
        Log::Boot | Log::Mentioning { .. } => text,
    };
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_complaint = |line: &&str| {
        let line = line.to_lowercase();
        COMPLAINTS.iter().any(|word| line.contains(word))
    };
    let picked: Vec<&str> = match log {
        Log::Boot => lines.filter(is_complaint).take(4).collect(),
        Log::Mentioning { word, .. } => {
            let line = lines.rev().filter(is_complaint).find(|l| l.contains(word));
            // The kubelet puts the runtime's own words last, after hundreds of characters of its own.
            Vec::from_iter(
                line.and_then(|line| line.rsplit("desc = ").next()?.split("\" pod=").next()),
            )
        }
        Log::Unit(unit) => {
            let prefix = format!("{unit}: ");
            let lines = lines.map(|line| line.strip_prefix(&prefix).unwrap_or(line));
            let notable = lines.filter(|line| !ROUTINE.iter().any(|r| line.starts_with(r)));
            let (exits, own): (Vec<_>, Vec<_>) = notable.partition(|line| line.contains(EXIT));
            let complaint = own
                .iter()
                .copied()
                .rfind(is_complaint)
                .or(own.last().copied());
            complaint.into_iter().chain(exits.last().copied()).collect()
        }
    };
    let picked: Vec<_> = picked
        .iter()
        .map(|l| text::truncate(&l.replace("\\\\", "").replace("\\\"", "\""), LINE_LIMIT))
        .collect();
    (!picked.is_empty()).then(|| picked.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_s_own_complaint_counts_for_more_than_systemd_s() {
        let text = "Started a.service.\ncannot open the door\nleaving\n\
            a.service: Main process exited, code=exited, status=3/NOTIMPLEMENTED\n\
            a.service: Failed with result 'exit-code'.\nFailed to start a.service.\n";
        assert_eq!(
            pick(&Log::Unit("a.service".into()), text).unwrap(),
            "cannot open the door; Main process exited, code=exited, status=3/NOTIMPLEMENTED"
        );
        assert_eq!(pick(&Log::Unit("a.service".into()), "Started a.\n"), None);
    }

    #[test]
    fn a_run_that_has_yet_to_crash_does_not_hide_the_cause() {
        let text = "no such file\na.service: Main process exited, code=exited, status=1\n\
            a.service: Scheduled restart job, restart counter is at 3.\nFailSwapOn=false\n";
        assert_eq!(
            pick(&Log::Unit("a.service".into()), text).unwrap(),
            "no such file; Main process exited, code=exited, status=1"
        );
    }
}
