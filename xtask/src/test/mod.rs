//! `cargo xtask test`: the tests of `cargo test --workspace`, several harnesses at a time.
//!
//! A cluster test waits for much of its time, and `cargo test` runs one harness
//! after another. Here each cluster test is a job of its own, as is each
//! harness of unit tests, and the longest kinds start first.

mod jobs;

use std::{num::NonZeroUsize, process::Command};

use anyhow::{Context, Result, ensure};
use refit_tests::{
    Scenarios,
    lab::{Vm, checkout, tools},
};

use self::jobs::Job;
use crate::cargo::{self, Executable};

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
/// The directories of the packages whose tests start labs.
const LAB_PACKAGES: [&str; 3] = ["demo", "tests", "vm-tests"];
/// The harnesses that run only with `--all`, `--slow`, `--vm` or a filter.
const LONG: [&str; 3] = ["tests/nodes", "tests/platforms", "vm-tests/vm"];
/// One slow test of these harnesses can take as long as all of `.ci/run` may.
const NEVER_SAMPLED: [&str; 3] = ["daemon/lib", "tests/upgrade", "vm-tests/"];

#[derive(Debug, Default, clap::Args)]
pub struct Args {
    /// Run only the tests whose name, such as `tests/nodes drift::…`, has this in it
    filter: Option<String>,
    /// Also run every test of bad configs on real nodes, kubeadm and a kernel panic in a VM, and make the simulations longer
    #[arg(long)]
    all: bool,
    /// Run all the tests on VMs, and not only the kernel panic
    #[arg(long)]
    vm: bool,
    /// Run every VM through libvirt, and not only those of the tests that are about it
    #[arg(long)]
    libvirt: bool,
    /// Also run the demo, the longest cluster tests, the other platforms, the whole simulations, and the upgrades
    /// from the released version
    #[arg(long)]
    slow: bool,
    /// Also run so many of the slow tests, and another sample of the simulated faults
    #[arg(long, value_name = "COUNT", default_value_t)]
    sample: usize,
    /// What chooses that sample [default: the commit's hash]
    #[arg(long, requires = "sample")]
    seed: Option<u64>,
    /// Of a test's scenarios, run only this one and the steps that it needs
    #[arg(long, value_name = "NAME", requires = "filter")]
    scenario: Option<String>,
    #[arg(skip)]
    no_lab: bool,
    /// How many to run at once [default: two more than the cores, and 8 at most]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
}

impl Args {
    fn is_thorough(&self) -> bool {
        self.all || self.slow || self.vm
    }

    /// The simulations run one part in so many, or else as little as their own defaults say.
    fn thinning(&self) -> Option<&'static str> {
        self.is_thorough()
            .then_some(if self.slow { "1" } else { "3" })
    }

    fn includes(&self, harness: &Executable) -> bool {
        let is_long = LONG.contains(&&*harness.label());
        !(self.no_lab && needs_lab(harness))
            && (!is_long || self.is_thorough() || self.filter.is_some())
    }

    /// The tests that need neither a lab nor root.
    pub fn without_lab() -> Self {
        Self {
            no_lab: true,
            ..Self::default()
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    if !args.no_lab {
        tools::require_root()?;
    }
    let built = cargo::build(&["--workspace", "--bins", "--tests"])?;
    let (mut jobs, mut left_out) = (Vec::new(), Vec::new());
    for harness in built
        .iter()
        .filter(|built| built.is_harness() && args.includes(built))
    {
        let mut tests = list(harness, &args, &[])?;
        let is_asked_for = if harness.package().ends_with("vm-tests") {
            args.vm
        } else {
            args.slow
        };
        if !is_asked_for {
            let ignored = list(harness, &args, &["--ignored"])?;
            tests.retain(|test| !ignored.contains(test));
            left_out.extend(split(harness, &ignored));
        }
        jobs.extend(split(harness, &tests));
    }
    let seed = match args.seed {
        None if args.sample > 0 => seed_of_commit()?,
        seed => seed.unwrap_or_default(),
    };
    if args.sample > 0 {
        left_out.sort_by(|a, b| a.label.cmp(&b.label));
        fastrand::Rng::with_seed(seed).shuffle(&mut left_out);
        let fits = |job: &mut Job| {
            !NEVER_SAMPLED
                .iter()
                .any(|start| job.label.starts_with(start))
        };
        let sample: Vec<_> = left_out.extract_if(.., fits).take(args.sample).collect();
        println!(
            "seed {seed}; `--sample {} --seed {seed}` repeats this choice of faults and of slow tests:",
            args.sample
        );
        sample.iter().for_each(|job| println!("  {}", job.label));
        jobs.extend(sample);
    }
    let rank = |job: &Job| SLOW.iter().position(|slow| job.label.starts_with(slow));
    jobs.sort_by_key(|job| (rank(job).unwrap_or(SLOW.len()), job.label.clone()));
    if args.filter.is_none() && !args.no_lab {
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

    for job in &mut jobs {
        job.command
            .envs(args.thinning().map(|divisor| ("REFIT_THINNING", divisor)));
        job.command.env("REFIT_SEED", seed.to_string());
        job.command.envs(
            args.scenario
                .as_ref()
                .map(|name| (Scenarios::VARIABLE, name)),
        );
    }
    let cores = std::thread::available_parallelism()?.get();
    let concurrency = args.jobs.map_or((cores + 2).min(8), NonZeroUsize::get);
    jobs::run(jobs, concurrency, left_out.len()).await
}

/// The first 32 bits of the commit's hash.
fn seed_of_commit() -> Result<u64> {
    let output = Command::new("git")
        .args(["rev-parse", "HEAD"])
        .current_dir(checkout())
        .output();
    let hash = String::from_utf8(output.context("cannot run git")?.stdout)?;
    let seed = hash
        .get(..8)
        .and_then(|digits| u64::from_str_radix(digits, 16).ok());
    seed.context("this is no Git checkout, so --sample needs --seed")
}

fn needs_lab(harness: &Executable) -> bool {
    LAB_PACKAGES
        .iter()
        .any(|directory| harness.package().ends_with(directory))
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
    if needs_lab(harness) {
        let each = tests.chunks(1);
        each.map(|test| job(format!("{label} {}", test[0]), test))
            .collect()
    } else {
        Vec::from_iter((!tests.is_empty()).then(|| job(label, tests)))
    }
}
