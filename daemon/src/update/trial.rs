//! Running a trial: what is excused, and which of its terms apply now.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_proto::{
    api::{CheckId, Fault},
    paths::SETTINGS,
};

use crate::{
    health::{Baseline, Evaluator, Level},
    operation::Direction,
    store::{Cause, OldPod, Probes, State, Trial, Update, Workloads},
};

impl Trial {
    /// Whether this node makes the check. A whole fleet that pulled images would use up a
    /// registry's rate limit, and a fleet that asked to be reached would keep the agent busy.
    pub fn makes(&self, id: CheckId) -> bool {
        use CheckId::{ImagePull, KubeletReached, LargeAnswer, PodReached};
        let is_costly = matches!(id, ImagePull | KubeletReached | PodReached | LargeAnswer);
        !self.skip.contains(&id) && (self.is_first || !is_costly)
    }

    /// Notes the node's health just before the update. A cluster that has given
    /// the order was reachable a moment ago, so its absence is not excused.
    pub fn start_from(&mut self, baseline: Baseline) -> Result<()> {
        let all = baseline.own.iter().chain(&baseline.optional);
        let passed = all.filter(|finding| {
            use CheckId::{Dns, PoolChecks, Service};
            finding.level == Level::Good && matches!(finding.id, Dns | PoolChecks | Service)
        });
        self.passed = passed.map(|finding| finding.check.clone()).collect();
        for finding in baseline.own {
            ensure!(
                !(self.from_cluster
                    && finding.id == CheckId::ApiServer
                    && finding.level == Level::Failing),
                "an update cannot be verified without the kubelet's credentials ({}); name them as kubelet.kubeconfig in {SETTINGS}",
                finding.detail
            );
            if let Some((old, version)) = self.replaced.get_mut(&finding.check).zip(finding.version)
            {
                *old = version;
            }
            let outage = self.from_cluster && finding.level == Level::Unreachable;
            if finding.level.is_unhealthy() && !outage {
                tracing::warn!(
                    "failing before the update: {}: {}",
                    finding.check,
                    finding.detail
                );
                self.excused.insert(finding.check);
            }
        }
        Ok(())
    }

    /// The terms in the update's present state.
    pub fn terms(&self, update: &Update) -> Self {
        let mut terms = self.clone();
        if let Some(workloads) = &mut terms.workloads {
            workloads.old_pod.take_if(|_| update.boots > 0);
        }
        let may_be_outage = match &update.state {
            State::Writing | State::Trying { .. } | State::Committing => return terms,
            State::Restoring { undo, .. } | State::Undoing { undo, .. } => {
                undo.cause == Cause::MayBeOutage
            }
            State::AwaitingServer { .. } => true,
            State::UndoFailed { .. } => false,
        };
        terms.workloads = terms.workloads.map(Workloads::for_undo);
        // Only a reboot can mend what else the update has left behind. Without one, waiting
        // would only keep the node cordoned, and the name server's pod may be waiting for that node.
        let is_left = |id: &CheckId| match id {
            CheckId::OldPod => !self.undo_may_reboot,
            CheckId::Dns => !may_be_outage,
            _ => id.fault() == Fault::MayBeOutside && !may_be_outage && !self.undo_may_reboot,
        };
        terms.skip.extend(CheckId::skippable().filter(is_left));
        terms
    }

    /// The terms of the watch that follows this trial. Only some nodes go on starting probe pods.
    pub fn for_watch(mut self, starts_pods: bool) -> Self {
        self.workloads = self
            .workloads
            .map(|workloads| workloads.for_watch(starts_pods));
        self
    }

    pub fn old_pod(&self) -> Option<&OldPod> {
        self.workloads.as_ref()?.old_pod.as_ref()
    }

    pub fn probes(&self, update: &Update) -> &Probes {
        update.state.direction().pick(&self.before, &self.after)
    }

    pub fn timeout(&self, update: &Update) -> Duration {
        match update.boots {
            0 => self.timeout,
            _ => self.reboot_timeout,
        }
    }

    pub fn evaluator(&self, update: &Update) -> Evaluator {
        let mut evaluator = Evaluator::new(self.timeout(update), self.stable_for);
        evaluator.after_boot = update.boots > 0;
        evaluator.excused.clone_from(&self.excused);
        match update.state.direction() {
            Direction::Undo => evaluator.wait_for_timeout = true,
            // The fault that an experiment is about may take a while to end.
            Direction::Apply if update.experiment.is_some() => evaluator.wait_for_timeout = true,
            Direction::Apply => evaluator.replaced.clone_from(&self.replaced),
        }
        evaluator
    }
}
