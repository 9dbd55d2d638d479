//! `cargo xtask mutate`: a search for the mistakes that strand a node.

mod case;
mod runner;
mod samples;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    time::Instant,
};

use anyhow::{Result, ensure};
use futures::future::join_all;
use refit_proto::text;
use refit_tests::lab::tools;
use serde_json::json;

use self::{
    case::Case,
    runner::{Outcome, Runner},
    samples::Kind,
};
use crate::{
    cargo,
    pools::{self, Pool},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The first case's seed; each further case has the next [default: a random one]
    #[arg(long)]
    seed: Option<u32>,
    /// How many cases to run
    #[arg(long, default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// How many nodes run cases at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=7))]
    jobs: u8,
    /// Apply each working config unspoiled, and fail unless all are kept
    #[arg(long, conflicts_with_all = ["seed", "count"])]
    intact: bool,
    /// Only print the cases
    #[arg(long)]
    list: bool,
}

/// What the nodes share.
struct Search<'a> {
    left: RefCell<VecDeque<&'a Case>>,
    results: RefCell<Vec<(Kind, Outcome)>>,
    /// Whether the present lab has a stranded node, and so takes no more cases.
    spent: Cell<bool>,
}

pub async fn run(args: Args) -> Result<()> {
    let first = u64::from(args.seed.unwrap_or_else(|| fastrand::u32(..1_000_000)));
    let seeds = first..first + u64::from(args.count);
    let mut cases = match args.intact {
        true => Case::intact(),
        false => seeds.map(Case::spoiled).collect(),
    };
    if args.list {
        cases.iter().for_each(|case| println!("{}", summary(case)));
        return Ok(());
    }
    tools::require_root()?;
    cargo::build_programs("dev")?;
    // A case replaces one of its kind, but one of another kind must be removed first.
    cases.sort_by_key(|case| case.kind);
    let search = Search {
        left: RefCell::new(cases.iter().collect()),
        results: RefCell::default(),
        spent: Cell::new(false),
    };
    let trial = json!({"timeout": "25s", "rebootTimeout": "40s"});
    let (started, mut probes) = (Instant::now(), 0);
    for lab in 1.. {
        let left = u8::try_from(search.left.borrow().len()).unwrap_or(u8::MAX);
        if left == 0 {
            break;
        }
        let cluster = pools::start(&format!("mutate-{lab}"), args.jobs.min(left), &trial).await?;
        search.spent.set(false);
        join_all(Pool::all(&cluster).map(|pool| search.work(pool))).await;
        probes += pools::probe_runs(&cluster);
    }

    let results = search.results.into_inner();
    print_table(&results);
    let seconds = started.elapsed().as_secs();
    println!("{} cases in {seconds} s", results.len());
    println!("Trials in which the probe pod ran: {probes}");
    let count = |outcome| results.iter().filter(|(_, o)| *o == outcome).count();
    let stranded = count(Outcome::Stranded);
    ensure!(stranded == 0, "{stranded} cases stranded a node");
    let all_kept = count(Outcome::Kept) == results.len();
    ensure!(all_kept || !args.intact, "a working config was not kept");
    Ok(())
}

impl<'a> Search<'a> {
    fn next(&self) -> Option<&'a Case> {
        match self.spent.get() {
            true => None,
            false => self.left.borrow_mut().pop_front(),
        }
    }

    async fn work(&self, pool: Pool<'_>) {
        let mut runner = Runner::new(pool);
        while let Some(case) = self.next() {
            let (started, before) = (Instant::now(), runner.kept);
            let ended = runner.run(case).await;
            let outcome = ended.as_ref().map_or(Outcome::Stranded, |ended| ended.0);
            let mut results = self.results.borrow_mut();
            results.push((case.kind, outcome));
            let (number, seconds) = (results.len(), started.elapsed().as_secs());
            let line = format!("{number:>3} {:<15} {seconds:>3} s", outcome.name());
            match ended {
                Ok((_, cause)) => {
                    let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
                    println!("{line} {}  {}", summary(case), text::truncate(&cause, 160));
                }
                Err(error) => {
                    self.spent.set(true);
                    println!("{line} {}", summary(case));
                    print_stranded(pool, case, before, &error);
                }
            }
        }
    }
}

fn summary(case: &Case) -> String {
    let (seed, diff) = (case.seed, case.diff.replace('\n', "  "));
    format!("seed {seed} {} [{diff}]", case.kind.name())
}

fn print_stranded(pool: Pool, case: &Case, before: Option<&Case>, error: &anyhow::Error) {
    println!("\n--- {}\n{}\n{error:#}", case.place.name(), case.diff);
    if let Some(before) = before {
        println!("The node had kept {}", summary(before));
    }
    let (node, logs) = (pool.name(), pool.cluster.logs().display());
    println!("The node's log is {logs}/{node}.log");
    let seed = case.seed;
    println!("Repeat it with: cargo xtask mutate --seed {seed} --count 1\n");
}

fn print_table(results: &[(Kind, Outcome)]) {
    let row = |title: &str, cell: &dyn Fn(Outcome) -> String| {
        let cells = Outcome::ALL.map(|outcome| format!("{:>17}", cell(outcome)));
        println!("{title:<12}{}", cells.concat());
    };
    let count = |kind: Option<Kind>, outcome| {
        let of_kind = results
            .iter()
            .filter(|(k, _)| kind.is_none_or(|kind| kind == *k));
        of_kind.filter(|(_, o)| *o == outcome).count().to_string()
    };
    println!();
    row("", &|outcome| outcome.name().to_owned());
    for kind in Kind::ALL {
        row(&kind.name(), &|outcome| count(Some(kind), outcome));
    }
    row("all", &|outcome| count(None, outcome));
}
