//! A unit that reads what the update changes, that the update starts or stops, or
//! that is bound to a unit that the update stops.

use anyhow::Result;

use super::{Checks, Direction, Kind};
use crate::{
    store::{
        Kubelet,
        operations::{Job, Service},
    },
    view::View,
};

/// Any other unit may be the kubelet, the runtime or a firewall.
const HARMLESS_TO_PODS: [&str; 6] = [
    "chrony.service",
    "chronyd.service",
    "ssh.service",
    "sshd.service",
    "systemd-journald.service",
    "systemd-timesyncd.service",
];

impl Kind for Service {
    fn jobs(&self, direction: Direction) -> Vec<(Job, &str)> {
        let job = direction.pick(Some(self.undo), self.apply);
        job.into_iter().map(|job| (job, &*self.unit)).collect()
    }

    fn tried_after_boot(&self) -> Vec<&str> {
        let unit = self.start_after_boot.then_some(&*self.unit);
        unit.into_iter().collect()
    }

    fn add_checks(&self, checks: &mut Checks, _: &View, kubelet: Option<&Kubelet>) -> Result<()> {
        let may_do_harm = !HARMLESS_TO_PODS.contains(&&*self.unit);
        let is_known = kubelet.is_some_and(|kubelet| kubelet.has_unit(&self.unit));
        checks.units.insert(self.unit.clone());
        checks.workloads |= may_do_harm;
        checks.runs_any_unit |= may_do_harm && !is_known && self.apply.is_some();
        checks.hold_for(if is_known {
            Checks::AFTER_ACTION
        } else {
            Checks::AFTER_START
        });
        Ok(())
    }
}
