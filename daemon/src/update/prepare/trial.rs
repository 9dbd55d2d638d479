//! The terms of an update's trial: what is checked, and for how long.

use std::time::Duration;

use anyhow::Result;
use refit_proto::plan::{Change, Component, Disruption, Plan, Subject};

use super::{plan::Kubelets, software::Software};
use crate::{
    layout::{Settings, View},
    mailbox::Request,
    operation::{Checks, Direction, Kind, schedule},
    store::{Probes, Transaction, Trial, Workloads, operations::Job},
};

/// Pods read as they did before the boot until the kubelet has looked at them.
const STABLE_AFTER_BOOT: Duration = Duration::from_secs(10);

/// The kubelet looks for pressure every 10 s, and posts its status every 10 s.
const UNTIL_PRESSURE_SHOWS: Duration = Duration::from_secs(22);

pub fn terms(
    view: &View,
    transaction: &Transaction,
    kubelets: Kubelets,
    pressure_delay: Duration,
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
    // A mistake is what its author did not expect, so the first node takes no change for harmless.
    let affects_pods = request.is_first || checks.workloads || transaction.reboots();
    let checks_workloads = affects_pods && policy.checks_workloads() && before.is_some();
    let probes = |kubelet| Probes {
        node: request.node.clone(),
        kubelet,
        units: checks.units.clone(),
        checks: policy.checks.iter().map(Into::into).collect(),
        spares_api_server: false,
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
        skip: policy.skipped(),
        is_first: request.is_first,
        is_watched: !request.policy.watch_length().is_zero(),
        undo_may_reboot: checks.runs_any_unit && !transaction.reboots(),
        replaced: checks.replaced,
        workloads: checks_workloads.then(|| Workloads {
            pressure_delay: if checks.workloads || transaction.reboots() {
                pressure_delay
            } else {
                Duration::ZERO
            },
            ..Workloads::default()
        }),
        ..Trial::default()
    })
}

/// Two kinds of change have no part in evictions, and so need no wait: the settings that
/// are safe under running pods, and a new kubelet on the same settings.
pub fn pressure_delay(plan: &Plan, software: &Software, is_reboot: bool) -> Duration {
    let is_harmless = |change: &Change| match &change.subject {
        _ if change.actions.is_empty() => true,
        _ if change.disruption() == Disruption::Reboot => false,
        Subject::KubeletSetting(_) => change.disruption() < Disruption::Drain,
        Subject::Path(path) => Component::at_path(path) == Some(Component::Kubelet),
        Subject::Package(name) => name == "kubelet",
        _ => false,
    };
    match !is_reboot && !software.changes_settings && plan.changes.iter().all(is_harmless) {
        true => Duration::ZERO,
        false => UNTIL_PRESSURE_SHOWS,
    }
}
