//! Running tests' harnesses side by side, and adding up their results.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use console::style;
use futures::{StreamExt, stream};
use tokio::sync::Semaphore;

/// Longer than every deadline that a test sets itself.
const HANG_TIMEOUT: Duration = Duration::from_secs(60 * 60);

pub struct Job {
    pub label: String,
    pub command: Command,
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    passed: usize,
    failed: usize,
}

/// `left_out` is how many further jobs a flag would have added.
pub async fn run(jobs: Vec<Job>, concurrency: usize, left_out: usize) -> Result<()> {
    let slots = &Semaphore::new(concurrency);
    let in_turn = |jobs: Vec<Job>, at_once| {
        let each = stream::iter(jobs).map(move |job| async move {
            let _slot = slots.acquire().await;
            execute(job).await
        });
        each.buffer_unordered(at_once)
    };
    // An emulated machine that has to share its core can take longer to boot than its test waits.
    let (machines, others) = jobs
        .into_iter()
        .partition(|job| job.label.starts_with("vm-tests/"));
    let cores = std::thread::available_parallelism()?.get();
    let mut results = stream::select(in_turn(machines, cores), in_turn(others, concurrency));
    let (mut total, mut failures) = (Counts::default(), Vec::new());
    while let Some((label, counts)) = results.next().await {
        total.passed += counts.passed;
        total.failed += counts.failed;
        failures.extend((counts.failed > 0).then_some(label));
    }
    let Counts { passed, failed } = total;
    println!("\n{passed} passed, {failed} failed, {left_out} left for --slow and --vm");
    ensure!(failed == 0, "these failed:\n  {}", failures.join("\n  "));
    ensure!(passed > 0, "no test matches the filter");
    Ok(())
}

/// Runs a job and prints its result, with its output if it failed.
async fn execute(Job { label, command }: Job) -> (String, Counts) {
    let started = Instant::now();
    let (success, output) = match capture(command).await {
        Ok(ended) => ended,
        Err(error) => (false, format!("{error:#}")),
    };
    let mut counts = Counts::read(&output);
    let result = if success {
        style("ok    ").green()
    } else {
        println!("\n---- {label} ----\n{output}");
        counts.failed = counts.failed.max(1);
        style("FAILED").red()
    };
    let seconds = started.elapsed().as_secs();
    let count = match counts.passed + counts.failed {
        1 => String::new(),
        count => format!(" ({count} tests)"),
    };
    println!("{result} {seconds:4} s  {label}{count}");
    (label, counts)
}

async fn capture(command: Command) -> Result<(bool, String)> {
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::null()).kill_on_drop(true);
    // The harness captures a test's own output. What is left on standard
    // error, such as the lab saying what it installs, is to be seen at once.
    command.stdout(Stdio::piped()).stderr(Stdio::inherit());
    let ended = tokio::time::timeout(HANG_TIMEOUT, command.spawn()?.wait_with_output());
    let output = ended.await.context("it timed out")??;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    Ok((output.status.success(), text))
}

impl Counts {
    /// Adds up the closing lines of harnesses.
    fn read(output: &str) -> Self {
        let count = |suffix: &str| -> usize {
            let closing = output.lines().filter(|l| l.starts_with("test result: "));
            let number = |line: &str| line.split_once(suffix)?.0.rsplit(' ').next()?.parse().ok();
            closing.filter_map(number).fold(0, usize::saturating_add)
        };
        Self {
            passed: count(" passed;"),
            failed: count(" failed;"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_up_closing_lines() {
        let output = "test a ... ok\n\
            test result: ok. 12 passed; 0 failed; 1 ignored\n\
            9 passed; and so says a test\n\
            test result: FAILED. 3 passed; 2 failed; 0 ignored\n";
        let (passed, failed) = (15, 2);
        assert_eq!(Counts::read(output), Counts { passed, failed });
    }
}
