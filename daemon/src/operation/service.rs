//! A unit that reads what the update changes, that the update starts or stops, or
//! that is bound to one that it stops.

use anyhow::Result;

use super::{Checks, Direction, Kind};
use crate::{
    layout::View,
    store::{
        Kubelet,
        operations::{Job, Service},
    },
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
        Vec::from_iter(job.map(|job| (job, &*self.unit)))
    }

    fn tried_after_boot(&self) -> Vec<&str> {
        Vec::from_iter(self.start_after_boot.then_some(&*self.unit))
    }

    fn add_checks(&self, checks: &mut Checks, _: &View, kubelet: Option<&Kubelet>) -> Result<()> {
        let may_do_harm = !HARMLESS_TO_PODS.contains(&&*self.unit);
        let is_known = kubelet
            .is_some_and(|it| it.unit == self.unit || it.runtime_unit.as_ref() == Some(&self.unit));
        checks.units.insert(self.unit.clone());
        checks.workloads |= may_do_harm;
        checks.runs_any_unit |= may_do_harm && !is_known && self.apply.is_some();
        checks.hold_for(match is_known {
            true => Checks::AFTER_ACTION,
            false => Checks::AFTER_START,
        });
        Ok(())
    }
}
