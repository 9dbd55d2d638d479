//! `cargo xtask mutate`: a search for the mistakes that Refit keeps, or that strand a node.
//!
//! A `case` is one of the `samples` with a random mistake. A `runner` applies it to a
//! node, and the `judge` then says whether the node still works.

mod case;
mod judge;
mod outcome;
mod place;
mod pool;
mod queue;
mod runner;
mod samples;

use std::{
    cell::{Cell, RefCell},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use refit_proto::text;
use refit_tests::{
    Cluster, Lab, NodeOptions,
    lab::{Options, tools},
};
use serde_json::{Value, json};

use self::{case::Case, judge::Judge, outcome::Outcome, pool::Pool, queue::Queue, runner::Runner};
use crate::cargo;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The first case's seed; each further case has the next [default: a random one]
    #[arg(long)]
    seed: Option<u32>,
    /// How many cases to run
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// How many nodes run cases at once
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u8).range(1..=6))]
    jobs: u8,
    /// The trial's timeout. After a boot it is twice as long
    #[arg(long, value_name = "SECONDS", default_value_t = 15)]
    trial_timeout: u16,
    /// Checks for the trial to skip, separated by commas, to see that the judge finds what they would have
    #[arg(long, value_name = "CHECKS", value_delimiter = ',')]
    skip: Vec<String>,
    /// Apply each working config unspoiled, and fail unless all are kept
    #[arg(long, conflicts_with_all = ["seed", "count"])]
    intact: bool,
    /// Only print the cases
    #[arg(long)]
    list: bool,
}

/// What the nodes share.
struct Search<'a> {
    left: RefCell<Queue<'a>>,
    results: RefCell<Vec<(&'a Case, Outcome)>>,
    /// How many nodes of the present lab are stranded.
    stranded: Cell<usize>,
}

pub async fn run(args: Args) -> Result<()> {
    let first = u64::from(args.seed.unwrap_or_else(|| fastrand::u32(..1_000_000)));
    let seeds = first..first + u64::from(args.count);
    let cases = if args.intact {
        Case::intact()
    } else {
        seeds.map(Case::spoiled).collect()
    };
    if args.list {
        cases.iter().for_each(|case| println!("{}", case.summary()));
        return Ok(());
    }
    tools::require_root()?;
    cargo::build_programs("dev")?;
    let search = Search {
        left: RefCell::new(Queue::new(&cases)),
        results: RefCell::default(),
        stranded: Cell::new(0),
    };
    let timeout = u32::from(args.trial_timeout);
    let trial = json!({
        "timeout": format!("{timeout}s"),
        "rebootTimeout": format!("{}s", 2 * timeout),
        "watch": "0s",
        "skip": args.skip,
    });
    let started = Instant::now();
    for lab in 1.. {
        let jobs = search.left.borrow().len().min(args.jobs.into());
        if jobs == 0 {
            break;
        }
        search
            .in_lab(&format!("mutate-{lab}"), jobs, &trial)
            .await?;
    }

    let results = search.results.into_inner();
    outcome::print_table(&results);
    let seconds = started.elapsed().as_secs();
    println!("{} cases in {seconds} s", results.len());
    let count = |wanted| {
        results
            .iter()
            .filter(|(_, outcome)| *outcome == wanted)
            .count()
    };
    let (harmful, stranded) = (count(Outcome::Harmful), count(Outcome::Stranded));
    ensure!(
        harmful + stranded == 0,
        "{harmful} harmful configs were kept, and {stranded} stranded a node; each has its seed and log above"
    );
    let all_kept = count(Outcome::Kept) == results.len();
    ensure!(all_kept || !args.intact, "a working config was not kept");
    Ok(())
}

impl<'a> Search<'a> {
    /// Runs cases in a new lab, until none is left or half of its nodes are stranded.
    async fn in_lab(&self, name: &str, jobs: usize, trial: &Value) -> Result<()> {
        let options = Options {
            name: Some(name.to_owned()),
            ..Options::complete()
        };
        let nodes = vec![NodeOptions::with_refitd(); jobs + 1];
        let cluster = &Cluster::with_host_services(Lab::start(options).await?, &nodes).await?;
        let (bystander, nodes) = cluster.nodes.split_last().context("the lab has no node")?;
        let judge = &Judge::new(cluster, bystander).await?;
        let pools: Vec<_> = nodes.iter().map(|node| Pool { cluster, node }).collect();
        try_join_all(pools.iter().map(|pool| pool.create(trial))).await?;
        let verdicts = try_join_all(nodes.iter().map(|node| judge.examine(node))).await;
        verdicts.context("the judge fails a node that has had no case")?;
        self.stranded.set(0);
        join_all(pools.iter().map(|&pool| self.work(pool, judge, jobs))).await;
        Ok(())
    }

    fn next(&self, jobs: usize, last: Option<&Case>) -> Option<&'a Case> {
        if self.stranded.get() * 2 >= jobs {
            return None;
        }
        self.left.borrow_mut().take(last)
    }

    /// Runs cases on one node, until it is stranded.
    async fn work(&self, pool: Pool<'_>, judge: &Judge<'_>, jobs: usize) {
        let mut runner = Runner::new(pool, judge);
        let mut last = None;
        while let Some(case) = self.next(jobs, last) {
            last = Some(case);
            let (started, before) = (Instant::now(), runner.kept);
            let ended = runner.run(case).await;
            let (outcome, cause) =
                ended.unwrap_or_else(|error| (Outcome::Stranded, format!("{error:#}")));
            let mut results = self.results.borrow_mut();
            results.push((case, outcome));
            let (number, seconds) = (results.len(), started.elapsed().as_secs());
            let (node, summary) = (pool.name(), case.summary());
            let brief = cause.split_whitespace().collect::<Vec<_>>().join(" ");
            let brief = text::truncate(&brief, 160);
            println!("{number:>3} {node} {outcome:<15} {seconds:>3} s {summary}  {brief}");
            if matches!(outcome, Outcome::Harmful | Outcome::Stranded) {
                print_failure(pool, case, before, &cause);
            }
            if outcome == Outcome::Stranded {
                return self.stranded.update(|count| count + 1);
            }
        }
    }
}

fn print_failure(pool: Pool, case: &Case, before: Option<&Case>, cause: &str) {
    println!("\n--- {}\n{}\n{cause}", case.sample.name, case.diff);
    if let Some(before) = before {
        println!("The node had kept {}", before.summary());
    }
    let (node, logs) = (pool.name(), pool.cluster.logs().display());
    println!("The node's log is {logs}/{node}.log");
    if !case.diff.is_empty() {
        let seed = case.seed;
        println!("Repeat it with: cargo xtask mutate --seed {seed} --count 1");
    }
    println!();
}
