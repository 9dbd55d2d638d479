//! Everything the commands print: results on standard output, the rest on
//! standard error. Unlike `println!`, nothing here panics on a closed pipe.

use std::{
    io::{self, ErrorKind, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result};
use console::{StyledObject, style};
use jiff::Timestamp;
use refit_proto::text::printable;
use refit_support::logging::LogFormat;
use serde::Serialize;
use serde_json::json;

static READER_GONE: AtomicBool = AtomicBool::new(false);
static JSON_LOGS: AtomicBool = AtomicBool::new(false);

/// The values of `-o`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Writes a result as it is: the caller escapes users' text and ends its lines.
///
/// A closed pipe is not an error, so that `| head` leaves the exit status alone.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            READER_GONE.store(true, Ordering::Relaxed);
            Ok(())
        }
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a result as indented JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Whether a write has found standard output closed.
pub fn reader_gone() -> bool {
    READER_GONE.load(Ordering::Relaxed)
}

pub(crate) fn set_log_format(format: LogFormat) {
    JSON_LOGS.store(matches!(format, LogFormat::Json), Ordering::Relaxed);
}

pub(crate) fn logs_json() -> bool {
    JSON_LOGS.load(Ordering::Relaxed)
}

/// One line of progress, escaped.
pub fn note(text: &str) {
    log("INFO", None, text);
}

/// One warning, escaped.
pub fn warn(text: &str) {
    log("WARN", Some(style("warning:").yellow()), text);
}

/// The error that ends a command, with its causes, escaped.
pub(crate) fn error(error: &anyhow::Error) {
    log("ERROR", Some(style("error:").red()), &describe(error));
}

/// As JSON, a line has the same fields as the agent's and the daemon's.
pub(crate) fn log(level: &str, label: Option<StyledObject<&str>>, text: &str) {
    print_stderr(&if JSON_LOGS.load(Ordering::Relaxed) {
        json!({"timestamp": Timestamp::now(), "level": level, "message": text.trim()}).to_string()
    } else if let Some(label) = label {
        format!("{} {}", label.for_stderr().bold(), printable(text))
    } else {
        printable(text)
    });
}

/// Writes a line to standard error as it is: the caller escapes users' text.
pub fn print_stderr(line: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{line}");
}

/// The chain of causes on one line, each said once.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let part = match cause.downcast_ref::<kube::Error>() {
            // Its own text repeats the whole response in debug form.
            Some(kube::Error::Api(status)) => {
                parts.push(status.message.trim().to_owned());
                break;
            }
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
                if let Some(complaint) = refit_support::proxy::complaint(error) {
                    parts.push("the proxy of proxy-url or HTTPS_PROXY failed".to_owned());
                    parts.push(complaint);
                    break;
                }
                "the API server does not answer".to_owned()
            }
            _ => cause.to_string(),
        };
        if !parts.iter().any(|printed| printed.contains(&part)) {
            parts.push(part);
        }
    }
    parts.join(": ")
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use kube::core::Status;

    use super::*;

    #[test]
    fn each_cause_is_said_once() {
        let nested = anyhow!("no such file").context("open: no such file");
        assert_eq!(describe(&nested.context("a")), "a: open: no such file");

        let refusal = kube::Error::Api(Status::failure("not for you", "Forbidden").boxed());
        let refusal = anyhow::Error::new(refusal).context("cannot list");
        assert_eq!(describe(&refusal), "cannot list: not for you");
    }
}
