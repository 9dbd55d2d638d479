//! `cargo xtask test`: the tests of `cargo test --workspace`, several harnesses at a time.
//!
//! A cluster test waits for much of its time, and `cargo test` runs one harness
//! after another. Here each cluster test is a job of its own, as is each
//! harness of unit tests, and the longest kinds start first.

use std::{
    num::NonZeroUsize,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use console::style;
use futures::{StreamExt, stream};
use refit_tests::lab::{Vm, tools};

use crate::cargo::{self, Executable};

/// Longer than every deadline that a test sets itself.
const HANG_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// The harnesses whose tests take minutes, longest first.
const SLOW: [&str; 8] = [
    "vm-tests/",
    "tests/platforms",
    "tests/upgrade",
    "daemon/lib",
    "demo/",
    "tests/operate",
    "tests/nodes",
    "tests/main_job",
];
/// The packages whose tests start labs.
const CLUSTER_PACKAGES: [&str; 3] = ["demo", "tests", "vm-tests"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only the tests whose name, such as `tests/nodes drift::…`, has this in it
    filter: Option<String>,
    /// Run all the tests on VMs, and not only the kernel panic
    #[arg(long)]
    vm: bool,
    /// Run every VM through libvirt, and not only those of the tests that are about it
    #[arg(long)]
    libvirt: bool,
    /// Also run the demo, the longest cluster tests, the other platforms, every simulated fault, and the upgrades
    /// from the released version
    #[arg(long)]
    slow: bool,
    /// How many to run at once [default: two more than the cores, and 8 at most]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
}

struct Job {
    label: String,
    command: Command,
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    passed: usize,
    failed: usize,
}

pub async fn run(args: Args) -> Result<()> {
    tools::require_root()?;
    let built = cargo::build(&["--workspace", "--bins", "--tests"])?;
    let mut jobs = Vec::new();
    let mut skipped = 0;
    for harness in built.iter().filter(|built| built.is_harness()) {
        let mut tests = list(harness, &args, &[])?;
        let asked_for = match harness.package().ends_with("vm-tests") {
            true => args.vm,
            false => args.slow,
        };
        if !asked_for {
            let ignored = list(harness, &args, &["--ignored"])?;
            tests.retain(|test| !ignored.contains(test));
            skipped += ignored.len();
        }
        jobs.extend(split(harness, &tests));
    }
    let rank = |job: &Job| SLOW.iter().position(|slow| job.label.starts_with(slow));
    jobs.sort_by_key(|job| (rank(job).unwrap_or(SLOW.len()), job.label.clone()));
    if args.filter.is_none() {
        let mut command = cargo::command();
        command.args(["test", "--workspace", "--doc"]);
        let label = "doctests".to_owned();
        jobs.push(Job { label, command });
    }

    if args.libvirt {
        for job in &mut jobs {
            job.command.env(Vm::LIBVIRT_VARIABLE, "1");
        }
    }

    let cores = std::thread::available_parallelism()?.get();
    let concurrency = args.jobs.map_or((cores + 2).min(8), NonZeroUsize::get);
    let mut results = stream::iter(jobs)
        .map(execute)
        .buffer_unordered(concurrency);
    let mut total = Counts::default();
    let mut failures = Vec::new();
    while let Some((label, counts)) = results.next().await {
        total.passed += counts.passed;
        total.failed += counts.failed;
        if counts.failed > 0 {
            failures.push(label);
        }
    }

    let Counts { passed, failed } = total;
    println!("\n{passed} passed, {failed} failed, {skipped} skipped");
    ensure!(failed == 0, "these failed:\n  {}", failures.join("\n  "));
    ensure!(passed > 0, "no test matches the filter");
    Ok(())
}

/// The names of a harness's tests that pass the filter.
fn list(harness: &Executable, args: &Args, options: &[&str]) -> Result<Vec<String>> {
    let label = harness.label();
    let mut command = Command::new(&harness.path);
    let output = command.arg("--list").args(options).output()?;
    ensure!(output.status.success(), "cannot list the tests of {label}");
    let filter = args.filter.as_deref().unwrap_or_default();
    let listed = String::from_utf8_lossy(&output.stdout);
    let names = listed.lines().filter_map(|l| l.strip_suffix(": test"));
    let chosen = names.filter(|name| format!("{label} {name}").contains(filter));
    Ok(chosen.map(str::to_owned).collect())
}

fn split(harness: &Executable, tests: &[String]) -> Vec<Job> {
    let job = |label: String, tests: &[String]| {
        let mut command = Command::new(&harness.path);
        command.args(["--exact", "--include-ignored"]).args(tests);
        command.current_dir(harness.package());
        command.env("CARGO_MANIFEST_DIR", harness.package());
        Job { label, command }
    };
    let label = harness.label();
    if CLUSTER_PACKAGES
        .iter()
        .any(|name| harness.package().ends_with(name))
    {
        let each = tests.chunks(1);
        each.map(|test| job(format!("{label} {}", test[0]), test))
            .collect()
    } else {
        Vec::from_iter((!tests.is_empty()).then(|| job(label, tests)))
    }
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
