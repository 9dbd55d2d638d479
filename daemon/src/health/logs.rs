//! Finding the cause of a failure in the node's journal, or in a container's log.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    time::Duration,
};

use refit_proto::text;

use crate::sys::program;

const TIMEOUT: Duration = Duration::from_secs(20);
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// The kubelet follows some errors with a dump of its whole config.
const LINE_LIMIT: usize = 400;
/// How much of the end of a container's log is read. etcd follows a bad flag with its whole manual.
const TAIL: u64 = 64 << 10;

/// What systemd says of every unit that starts, stops or fails.
const ROUTINE: [&str; 15] = [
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
    "Referenced but unset environment variable",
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

/// How Go programs begin or mark the line that they exit with.
const LAST_WORDS: [&str; 6] = [
    "Error: ",
    "panic: ",
    "flag provided but not defined",
    "invalid value ",
    "\"command failed\"",
    "\"level\":\"fatal\"",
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
    /// The file in which the runtime keeps the output of one run.
    Container(String),
}

pub async fn cause(log: &Log, within: Duration) -> Option<String> {
    let since = format!("--since=-{}s", within.as_secs() + 2);
    let text = match log {
        Log::Boot => journal(["--priority=warning", "_PID=1", "--no-pager"]).await,
        Log::Unit(unit) | Log::Mentioning { unit, .. } => journal(["--unit", unit, &since]).await,
        Log::Container(path) => tail(path).map_err(Into::into),
    };
    let text = text.inspect_err(|error| tracing::warn!("cannot read the log: {error:#}"));
    pick(log, &text.ok()?).map(|lines| text::quoted(&lines))
}

async fn journal(filter: [&str; 3]) -> anyhow::Result<String> {
    // A process's last lines may still be on their way to the journal.
    program::run("journalctl", &["--sync"], SYNC_TIMEOUT)
        .await
        .ok();
    let arguments = ["--boot", "--quiet", "--output=cat", "--lines=2000"];
    program::run("journalctl", &[&arguments[..], &filter].concat(), TIMEOUT).await
}

fn tail(path: &str) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    file.take(TAIL).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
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

fn is_complaint(line: &&str) -> bool {
    let line = line.to_lowercase();
    COMPLAINTS.iter().any(|word| line.contains(word))
}

/// The line with which a program most likely gave up.
fn last_words<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let is_marked = |line: &&str| {
        let marks =
            |mark: &&str| line.starts_with(mark) || mark.starts_with('"') && line.contains(mark);
        LAST_WORDS.iter().any(marks)
    };
    let lines = || lines.iter().copied();
    let marked = lines().rfind(is_marked);
    marked.or_else(|| lines().rfind(is_complaint))
}

fn pick(log: &Log, text: &str) -> Option<String> {
    let text = match log {
        Log::Unit(_) => up_to_last_crash(text),
        Log::Boot | Log::Mentioning { .. } | Log::Container(_) => text,
    };
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let picked: Vec<&str> = match log {
        Log::Boot => lines.filter(is_complaint).take(4).collect(),
        Log::Mentioning { word, .. } => {
            let line = lines.rev().filter(is_complaint).find(|l| l.contains(word));
            // The kubelet puts the runtime's own words last, after hundreds of characters of its own.
            let words =
                line.and_then(|line| line.rsplit("desc = ").next()?.split("\" pod=").next());
            words.into_iter().collect()
        }
        Log::Container(_) => {
            // Each line begins with a time, a stream and a flag.
            let lines: Vec<_> = lines
                .filter_map(|line| line.splitn(4, ' ').nth(3))
                .collect();
            last_words(&lines).into_iter().collect()
        }
        Log::Unit(unit) => {
            let prefix = format!("{unit}: ");
            let (mut own, mut of_systemd, mut exit) = (Vec::new(), Vec::new(), None);
            for line in lines {
                let printed = line.strip_prefix(&prefix);
                let line = printed.unwrap_or(line);
                match printed {
                    _ if ROUTINE.iter().any(|routine| line.starts_with(routine)) => {}
                    _ if line.contains(EXIT) => exit = Some(line),
                    Some(_) => of_systemd.push(line),
                    None => own.push(line),
                }
            }
            let complained = own.iter().any(is_complaint) || !of_systemd.iter().any(is_complaint);
            let lines = if complained && !own.is_empty() {
                own
            } else {
                of_systemd
            };
            let last = last_words(&lines).or(lines.last().copied());
            last.into_iter().chain(exit).collect()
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
    fn systemd_s_later_complaint_does_not_hide_the_program_s() {
        let text = "E1 \"Failed to start ContainerManager\" err=\"invalid reservation\"\n\
            a.service: Failed to kill control group, ignoring: Invalid argument\n";
        let picked = pick(&Log::Unit("a.service".into()), text).unwrap();
        assert!(picked.ends_with("invalid reservation\""), "{picked}");
    }

    #[test]
    fn a_manual_does_not_hide_the_flag_that_it_follows() {
        let text = "2026-01-01T00:00:00Z stderr F flag provided but not defined: -x\n\
            2026-01-01T00:00:00Z stderr F   --y  Fail on an error.\n";
        let picked = pick(&Log::Container(String::new()), text).unwrap();
        assert_eq!(picked, "flag provided but not defined: -x");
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
