//! The terms of an update's trial: what is checked, and for how long.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;

use super::plan::Kubelets;
use crate::{
    layout::{Settings, View},
    mailbox::Request,
    operation::{Checks, Direction, Kind, schedule},
    store::{Probes, Transaction, Trial, operations::Job},
};

/// Pods read as they did before the boot until the kubelet has looked at them.
const STABLE_AFTER_BOOT: Duration = Duration::from_secs(10);

pub fn terms(
    view: &View,
    transaction: &Transaction,
    kubelets: Kubelets,
    request: &Request,
    settings: &Settings,
) -> Result<Trial> {
    let Kubelets {
        mut before,
        mut after,
    } = kubelets;
    let mut checks = Checks::default();
    for operation in &transaction.operations {
        operation.add_checks(&mut checks, view, after.as_ref())?;
    }
    // Only a kubelet that is started anew can be expected to have its new flags.
    if let Some(kubelet) = &mut after {
        let starts = schedule::starts(&transaction.operations, Direction::Apply);
        if !transaction.reboots() && !starts.contains(&(Job::Restart, &kubelet.unit)) {
            kubelet.config_dir = None;
        }
        checks.units.remove(&kubelet.unit);
    }
    if let Some(kubelet) = &mut before {
        kubelet.config_dir = None;
    }

    let policy = &request.policy.trial;
    let probes = |kubelet| Probes {
        node: request.node.clone(),
        kubelet,
        units: checks.units.clone(),
        checks: policy.checks.iter().map(Into::into).collect(),
    };
    Ok(Trial {
        timeout: policy.timeout().0,
        reboot_timeout: policy.reboot_timeout().0,
        inhibitor_timeout: settings.inhibitor_timeout().0,
        stable_for: match transaction.reboots() {
            true => STABLE_AFTER_BOOT,
            false => checks.stable_for,
        },
        before: probes(before),
        after: probes(after),
        excused: BTreeSet::new(),
        from_cluster: false,
        replaced: checks.replaced,
    })
}
