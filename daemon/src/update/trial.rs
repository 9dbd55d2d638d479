//! Running a trial: what is excused, and which of its terms apply now.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_proto::paths::SETTINGS;

use crate::{
    health::{API_SERVER, Evaluator, Finding, Level},
    operation::Direction,
    store::{Probes, Trial, Update},
};

impl Trial {
    /// Notes the node's health just before the update. A cluster that has given
    /// the order was reachable a moment ago, so its absence is not excused.
    pub fn start_from(&mut self, findings: Vec<Finding>) -> Result<()> {
        for finding in findings {
            ensure!(
                !(self.from_cluster
                    && finding.check == API_SERVER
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
            Direction::Apply => evaluator.replaced.clone_from(&self.replaced),
        }
        evaluator
    }
}
