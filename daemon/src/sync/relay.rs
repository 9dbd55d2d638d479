//! One pass between the cluster and the guard.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_proto::{
    api::names,
    node::{Assignment, NodeView, Patch, Phase, PoolStamp, Transition, config_name, keys},
};

use super::{
    cluster::{self, Cluster},
    decide::{decide, has_lost_its_store},
    metrics::Metrics,
    resolve,
    soak::Soak,
};
use crate::{
    disk::{RealDisk, Tree},
    guard::install,
    mailbox::{Mailbox, Order, Origin, Report, Request, Target},
    store::{Marker, Store},
};

/// The agent publishes a deleted rendered config again within moments.
const MISSING_GRACE: Duration = Duration::from_secs(30);
/// The agent grants the right to a Secret as it assigns the config, and may be changing leaders.
const SECRETS_GRACE: Duration = Duration::from_secs(120);

pub struct Relay<'a> {
    pub root: &'a Path,
    pub mailbox: &'a Mailbox,
    pub metrics: Metrics,
    pub request: Request,
    /// Whether the host's guard is this program.
    pub guard_is_current: bool,
    /// Whether the guard started this process, in place of the daemon's pod.
    pub is_standby: bool,
    pub memory: Memory,
}

#[derive(Default)]
pub struct Memory {
    /// The stamp that the policy was read for.
    stamp: Option<Option<PoolStamp>>,
    /// A config that cannot be fetched, and since when.
    missing: Option<(String, Instant)>,
    pub soak: Soak,
    /// Whether the guard may be about to go back, and so must hear of a pause, which changes no stamp.
    pub may_go_back: bool,
    /// The notes of the watch that have had their Event.
    watch_notes: Vec<String>,
}

/// Logs a note, and makes it an Event on the Node.
async fn publish(cluster: &Cluster, node: &Node, note: &str) {
    tracing::warn!("{note}");
    if let Err(error) = cluster.warn(node, note).await {
        tracing::warn!("cannot create an Event: {error:#}");
    }
}

impl Relay<'_> {
    pub async fn pass(&mut self, cluster: &Cluster) -> Result<()> {
        let Some(node) = cluster.node().await? else {
            tracing::warn!("waiting for the Node {} to register", cluster.node);
            return Ok(());
        };
        let view = NodeView::read(node.annotations());
        if self.is_standby && (view.state.is_none() || cluster.is_uninstalled().await?) {
            // The guard ends this process when it sees that.
            return self.set_marker(Marker::SyncInPod, false);
        }
        let idle = |report: &Report| report.activity.is_none();
        if self
            .mailbox
            .report()?
            .is_none_or(|r| idle(&r) && !self.guard_is_current)
        {
            self.guard_is_current = install::ensure_running(self.root).await?;
        }
        let report = self
            .mailbox
            .report()?
            .context("the guard has not reported")?;
        self.metrics.show(&report);
        if !self.is_standby
            && let Err(error) = self.set_marker(Marker::SyncInPod, self.root != Path::new("/"))
        {
            tracing::warn!("{error:#}");
        }
        self.request.node.clone_from(&cluster.node);
        self.request.repair.clone_from(&view.pending_repair);
        self.request.check.clone_from(&view.pending_check);
        (self.request.is_first, self.request.go_back) = (view.is_first, view.go_back);
        if has_lost_its_store(&view, &report) {
            self.set_marker(Marker::OriginalsLost, true)?;
        }
        if report.is_blank()
            && let Some(order) = resolve::first_order(self.root)
        {
            self.request.order = Some(order);
            return self.send();
        }

        let decision = decide(&view, cluster::is_cordoned(&node), &report);
        self.write(cluster, &node, &decision.writes, &report)
            .await?;

        let pool = view.pool.as_ref().map(|stamp| stamp.name.as_str());
        let earlier = self.request.order.as_ref().map(|order| &order.assignment);
        let is_new = decision
            .order
            .as_ref()
            .is_some_and(|(new, _)| Some(new) != earlier);
        let awaits_resume = self.request.policy.is_paused && report.unhealthy.is_some();
        self.memory.may_go_back = report.may_go_back || view.go_back.is_some() || awaits_resume;
        if is_new
            || self.memory.may_go_back
            || view.pending_check.is_some()
            || self.memory.stamp.as_ref() != Some(&view.pool)
        {
            self.request.policy = cluster.policy(pool).await?;
            self.request.policy.is_paused |= view.paused;
            self.request.policy.withdrawn = resolve::withdrawn_here(
                cluster,
                &self.request.policy.withdrawn,
                report.current.as_deref(),
            )
            .await?;
            self.memory.stamp = Some(view.pool.clone());
            if self.is_standby {
                // As when `refitd run` stops: this may be the end of Refit on the node.
                self.request.policy.drift = Default::default();
            }
        }
        // An experiment does not interrupt a soak.
        let at_rest = idle(&report) && decision.order.is_none() || report.unhealthy.is_some();
        let config = report
            .current
            .as_deref()
            .filter(|_| at_rest && self.request.policy.has_soak);
        let is_soaking = self
            .memory
            .soak
            .is_on(cluster, pool.zip(config.map(config_name)))
            .await?;
        let noted = std::mem::replace(&mut self.memory.watch_notes, report.watch_notes.clone());
        for note in report.watch_notes.iter().filter(|n| !noted.contains(n)) {
            publish(cluster, &node, note).await;
        }
        self.request.soak = is_soaking;
        self.request.order = match decision.order {
            None => None,
            Some((assignment, drained)) => Some(Order {
                target: self.target(cluster, &node, &assignment, &report).await?,
                assignment,
                origin: Origin::Cluster,
                drained,
            }),
        };
        if is_new {
            // A guard that someone has stopped would never answer.
            self.guard_is_current = install::ensure_running(self.root).await?;
        }
        self.send()
    }

    fn set_marker(&self, marker: Marker, present: bool) -> Result<()> {
        let disk = RealDisk::open(self.root)?;
        Store::at(Tree(&disk))?.set_marker(marker, present)
    }

    fn send(&self) -> Result<()> {
        if self.guard_is_current {
            self.mailbox.write_request(&self.request)
        } else {
            self.mailbox.write_request(&self.request.without_config())
        }
    }

    async fn write(
        &self,
        cluster: &Cluster,
        node: &Node,
        writes: &[Transition],
        report: &Report,
    ) -> Result<()> {
        let (view, patch) = (NodeView::read(node.annotations()), unwritten(node, writes));
        if patch.is_empty() {
            return Ok(());
        }
        cluster.annotate(&patch).await?;
        let Some(last) = report.last.as_ref().filter(|_| report.activity.is_none()) else {
            return Ok(());
        };
        let ends = |write: &Transition| matches!(write, Transition::End { assignment, .. } if *assignment == last.assignment);
        // The watch and the check of a boot add notes after the end of an assignment.
        let published = match view.ended.as_ref() == Some(&last.assignment) {
            true if patch.contains_key(keys::NOTES) => {
                view.notes.as_deref().unwrap_or_default().lines().count()
            }
            false if writes.iter().any(ends) => {
                tracing::info!(config = %last.assignment, "ended: {:?}", last.outcome);
                0
            }
            _ => return Ok(()),
        };
        for note in last.notes.iter().skip(published) {
            publish(cluster, node, note).await;
        }
        Ok(())
    }

    async fn target(
        &mut self,
        cluster: &Cluster,
        node: &Node,
        assignment: &Assignment,
        report: &Report,
    ) -> Result<Target> {
        // The agent also assigns a node its own config to call off other work. That must not bring back
        // the revoked access which a node has left out of that config after a failed boot.
        let is_wanted_whole =
            report.is_mixed && config_name(&assignment.config) == self.request.policy.target;
        if report.current.as_ref() == Some(&assignment.config) && !is_wanted_whole {
            return Ok(Target::Current);
        }
        let earlier = self
            .request
            .order
            .as_ref()
            .filter(|order| order.assignment == *assignment);
        if let Some(order) = earlier.filter(|order| order.target != Target::Current) {
            return Ok(order.target.clone());
        }
        // The guard has stored all that it needs, and this process may have started since.
        if report.activity.as_ref().is_some_and(|(active, phase)| {
            active == assignment && !matches!(phase, Phase::Downloading | Phase::Draining)
        }) {
            return Ok(Target::Current);
        }
        let name = config_name(&assignment.config);
        if !names::is_object_name(name) {
            return Ok(Target::Unusable(format!("invalid config name {name:?}")));
        }
        let (problem, grace) = match cluster.config(name).await? {
            None => (
                format!("the rendered config {name} does not exist"),
                MISSING_GRACE,
            ),
            Some(config) => match resolve::for_node(&config, node, self.root).await {
                Ok(target) => {
                    self.memory.missing = None;
                    return Ok(target);
                }
                Err(error) => (format!("{error:#}"), SECRETS_GRACE),
            },
        };
        self.memory.missing.take_if(|(missing, _)| missing != name);
        let (_, since) = self
            .memory
            .missing
            .get_or_insert_with(|| (name.to_owned(), Instant::now()));
        if since.elapsed() < grace {
            bail!(problem);
        }
        self.memory.missing = None;
        Ok(Target::Unusable(problem))
    }
}

/// The annotations of these transitions that the Node does not have yet.
fn unwritten(node: &Node, writes: &[Transition]) -> Patch {
    let mut patch: Patch = writes.iter().flat_map(Transition::patch).collect();
    patch.retain(|key, value| node.annotations().get(*key) != value.as_ref());
    patch
}
