//! `cargo xtask soak --workloads`: good changes of all costs roll over one pool,
//! under busy workloads and through outages, and all must be kept in the end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use refit_proto::{
    api::{Trial, names::WORKER},
    node::{Phase, Progress},
};
use refit_tests::{
    Cluster, Lab, Node, NodeOptions, eventually_within,
    lab::{Options, is_ready},
};
use serde_json::json;

use super::{
    cost::{self, Before, Cost},
    experiments::Experiments,
    outages::{Moment, Outages},
    workloads::Workloads,
};

/// Longer than a rollout in which a trial after a boot times out, and is made again.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The shortest trials take about a second.
const TRIAL_POLL: Duration = Duration::from_millis(100);
/// The node that is switched off holds one of these.
const MAX_UNAVAILABLE: u32 = 3;

pub struct Settings {
    pub changes: u32,
    /// Without the one that is switched off.
    pub nodes: usize,
    pub trial_timeout: Option<Duration>,
    pub outage: Option<Duration>,
}

struct Soak<'a> {
    cluster: &'a Cluster,
    running: &'a [Node],
    outages: Outages,
    kept: Vec<Cost>,
}

pub async fn run(settings: Settings) -> Result<()> {
    let defaults = Trial::default();
    let timeout = settings.trial_timeout.unwrap_or(defaults.timeout().0);
    // Long enough for a trial to fail, and then its undo.
    let outage = settings.outage.unwrap_or(timeout * 5 / 2);
    let watch = defaults.watch().0.max(outage * 2);
    let seconds = |time: Duration| format!("{}s", time.as_secs());
    let trial = json!({
        "timeout": settings.trial_timeout.map(seconds),
        "rebootTimeout": settings.trial_timeout.map(|timeout| seconds(timeout * 2)),
        "watch": seconds(watch),
    });

    let options = Options {
        name: Some("soak-workloads".to_owned()),
        ..Options::complete()
    };
    let nodes = vec![NodeOptions::with_refitd(); settings.nodes + 1];
    let cluster = &Cluster::with_host_services(Lab::start(options).await?, &nodes).await?;
    let spec = json!({"maxUnavailable": MAX_UNAVAILABLE, "rollout": {"trial": trial}});
    cluster.patch_pool(WORKER, spec).await?;
    cluster.apply(&cost::disruption_policy()).await?;
    let mut workloads = Workloads::start(cluster).await?;
    let mut experiments = Experiments::default();
    let mut soak = Soak {
        cluster,
        running: &cluster.nodes,
        outages: Outages::plan(settings.changes, outage),
        kept: Vec::new(),
    };
    let started = Instant::now();
    let ended = tokio::select! {
        ended = soak.make_changes(settings.changes) => ended,
        never = workloads.keep_busy(cluster) => match never {},
        () = experiments.observe(cluster.client()) => Err(anyhow!("the watch on the Nodes ended")),
    };

    println!("\n{} s", started.elapsed().as_secs());
    print_counts(&soak, &workloads, &experiments);
    let logs = format!("the logs are in {}", cluster.logs().display());
    ended.with_context(|| format!("a good change was not kept; {logs}"))?;
    let went_back = experiments.nodes();
    ensure!(
        went_back.len() <= 1,
        "{went_back:?} went back outside a trial, and only one node may; {logs}"
    );
    Ok(())
}

fn print_counts(soak: &Soak, workloads: &Workloads, experiments: &Experiments) {
    println!("{:<16}{:>8}", "Cost", "Kept");
    for cost in Cost::ALL.into_iter().rev() {
        let count = soak.kept.iter().filter(|&&kept| kept == cost).count();
        println!("{:<16}{count:>8}", cost.name());
    }
    println!("Outages: {}", soak.outages.made);
    println!("Rollouts of a DaemonSet: {}", workloads.rollouts);
    println!("Failed requests to roll it out: {}", workloads.failed_turns);
    println!("Crashes of pods: {}", workloads.crashes.len());
    let (count, nodes) = (experiments.count(), experiments.nodes());
    println!("Going back outside a trial: {count} times, on {nodes:?}");
}

impl Soak<'_> {
    /// Makes more changes than asked for if an outage is still to come.
    async fn make_changes(&mut self, changes: u32) -> Result<()> {
        for (number, cost) in (0..).zip(Cost::ALL.into_iter().cycle()) {
            if number >= changes && self.outages.are_over() {
                break;
            }
            let since = Instant::now();
            let made = self.change(number, cost).await;
            made.with_context(|| format!("change {} ({})", number + 1, cost.name()))?;
            self.kept.push(cost);
            let seconds = since.elapsed().as_secs();
            println!("{:>3} {:<16}{seconds:>4} s kept", number + 1, cost.name());
            if number == 0 {
                self.switch_one_off().await?;
            }
        }
        Ok(())
    }

    /// The other nodes are in their watch, and still send lookups to this node's CoreDNS.
    async fn switch_one_off(&mut self) -> Result<()> {
        let (node, others) = self.running.split_last().context("the lab has no node")?;
        self.running = others;
        node.power_off().await?;
        println!("    {} is switched off", node.name());
        node.eventually("not Ready", async || {
            ensure!(!is_ready(&node.object().await?), "it is Ready");
            Ok(())
        })
        .await
    }

    async fn change(&mut self, number: u32, cost: Cost) -> Result<()> {
        let before = self.running.iter().map(|node| Before::read(node, cost));
        let before = try_join_all(before).await?;
        let target = self.cluster.apply_config(&cost.manifest(number)).await?;
        let is_hit =
            self.outages.is_due(number, Moment::Trial) && self.catch_trial(&target).await?;
        if is_hit {
            self.outages.make_next(self.cluster).await?;
        }
        self.wait_kept(&target).await?;
        // An undo may cost more than its update.
        if !is_hit {
            try_join_all(before.iter().map(Before::ensure_cost)).await?;
        }
        if self.outages.is_due(number, Moment::Watch) {
            self.outages.make_next(self.cluster).await?;
            self.wait_kept(&target).await?;
        }
        Ok(())
    }

    /// Waits until a node is trying the target. Returns `false` if the rollout ended unseen.
    async fn catch_trial(&self, target: &str) -> Result<bool> {
        let trial = async {
            loop {
                for node in self.running {
                    let phase = node.view().await?.phase;
                    if matches!(
                        phase,
                        Some(Phase::Applying | Phase::Rebooting | Phase::Verifying)
                    ) {
                        return Ok(true);
                    }
                }
                tokio::time::sleep(TRIAL_POLL).await;
            }
        };
        tokio::select! {
            caught = trial => caught,
            kept = self.wait_kept(target) => kept.map(|()| false),
        }
    }

    /// Waits until every running node has the target and reports no trouble. A halt ends the wait.
    async fn wait_kept(&self, target: &str) -> Result<()> {
        let halt = eventually_within(TIMEOUT, "every node to keep it", async || {
            let status = self.cluster.pool(WORKER).await?.status.unwrap_or_default();
            if let Some(failed) = status.failed_target.as_ref().filter(|failed| failed.halted) {
                return Ok(Some(failed.nodes.clone()));
            }
            for node in self.running {
                let view = node.view().await?;
                let has_it =
                    view.progress() == Progress::Idle && view.current.as_deref() == Some(target);
                let (name, waits) = (node.name(), &status.rollout.waiting_for);
                ensure!(
                    has_it && view.unhealthy.is_none(),
                    "{name}: {view:?}; the pool waits for {waits:?}"
                );
            }
            Ok(None)
        });
        match halt.await? {
            Some(failures) => bail!("the pool halted: {failures:?}"),
            None => Ok(()),
        }
    }
}
