//! The terms of an update's trial: what is checked, and for how long.

use std::time::Duration;

use anyhow::{Result, ensure};
use refit_proto::{
    paths::SETTINGS,
    plan::{Change, Component, Disruption, Plan, Subject},
};

use super::{
    cost::Cost,
    differences::{Differences, Kubelets},
    inputs::Inputs,
    software::Software,
};
use crate::{
    machine::Machine,
    operation::{Checks, Direction, Kind, schedule},
    store::{Probes, Transaction, Trial, Workloads, operations::Job},
};

/// Pods read as they did before the boot until the kubelet has looked at them.
const STABLE_AFTER_BOOT: Duration = Duration::from_secs(10);

/// The kubelet looks for pressure every 10 s, and posts its status every 10 s.
const UNTIL_PRESSURE_SHOWS: Duration = Duration::from_secs(22);

pub fn of(
    inputs: &Inputs<'_, impl Machine>,
    differences: &Differences,
    cost: &Cost,
    transaction: &Transaction,
) -> Result<Trial> {
    let Inputs {
        request,
        settings,
        purpose,
        ..
    } = inputs;
    let Kubelets {
        mut before,
        mut after,
    } = differences.kubelets.clone();
    let from_cluster = purpose.is_from_cluster();
    ensure!(
        before.is_some() || !from_cluster || transaction.is_empty(),
        "this node has no kubelet unit to verify an update with; name it as kubelet.unit in {SETTINGS}"
    );
    let mut checks = Checks::default();
    for operation in &transaction.operations {
        operation.add_checks(&mut checks, &differences.view, after.as_ref())?;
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
    let may_hang = transaction.reboots()
        && inputs
            .facts
            .as_ref()
            .is_some_and(|facts| facts.has_free_watchdog);
    Ok(Trial {
        from_cluster,
        watchdog: settings.watchdog_timeout().filter(|_| may_hang),
        timeout: policy.timeout().0,
        reboot_timeout: policy.reboot_timeout().0,
        inhibitor_timeout: settings.inhibitor_timeout().0,
        stable_for: if transaction.reboots() {
            STABLE_AFTER_BOOT
        } else {
            checks.stable_for
        },
        before: probes(before),
        after: probes(after),
        skip: policy.skipped(),
        is_first: request.is_first,
        is_watched: from_cluster && !request.policy.watch_length().is_zero(),
        undo_may_reboot: checks.runs_any_unit && !transaction.reboots(),
        replaced: checks.replaced,
        workloads: checks_workloads.then(|| Workloads {
            pressure_delay: if checks.workloads || transaction.reboots() {
                pressure_delay(&cost.plan, &differences.software, purpose.is_reboot())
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
fn pressure_delay(plan: &Plan, software: &Software, is_reboot: bool) -> Duration {
    let is_harmless = |change: &Change| match &change.subject {
        _ if change.actions.is_empty() => true,
        _ if change.disruption() == Disruption::Reboot => false,
        Subject::KubeletSetting(_) => change.disruption() < Disruption::Drain,
        Subject::Path(path) => Component::at_path(path) == Some(Component::Kubelet),
        Subject::Package(name) => name == "kubelet",
        _ => false,
    };
    if !is_reboot && !software.changes_settings && plan.changes.iter().all(is_harmless) {
        Duration::ZERO
    } else {
        UNTIL_PRESSURE_SHOWS
    }
}
