//! From a plan's actions to the operations on a running machine.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::{
    api::NodeDisruptionPolicy,
    config::NodeConfig,
    plan::{self, Action, rules_of},
};

use super::plan::Kubelets;
use crate::{
    layout::{View, units},
    machine::Machine,
    operation::{Direction, Kind, schedule},
    store::{
        Disruption,
        operations::{
            Checkpoints, DaemonReload, Job, Load, Operation, PathEdit, Service, Sysctls, Trust,
        },
    },
};

pub struct Inputs<'a, M> {
    pub machine: &'a M,
    /// The tree after the update.
    pub view: &'a View<'a>,
    pub config: &'a NodeConfig,
    pub policy: &'a NodeDisruptionPolicy,
    pub edits: &'a [PathEdit],
    pub kubelets: &'a Kubelets,
    pub disruption: Disruption,
    /// Whether the node's workloads are gone when the kubelet starts again.
    pub ends_pods: bool,
}

/// A reboot leaves the operations as they are. It only changes how the engine
/// puts them into effect, so each still has its checks and its undo.
pub async fn on_machine(
    node: &Inputs<'_, impl Machine>,
    actions: &[Action],
    reset_sysctls: BTreeMap<String, String>,
) -> Result<Vec<Operation>> {
    let (has, reboots) = (
        |a| actions.contains(&a),
        node.disruption == Disruption::Reboot,
    );
    let mut operations = Vec::new();
    if has(Action::DaemonReload) || reboots {
        operations.push(Operation::DaemonReload(DaemonReload {}));
    }
    for action in actions {
        if let Action::Load(rules) = action {
            let paths = node.edits.iter().map(|edit| edit.path.clone());
            let files = paths
                .filter(|path| rules_of(path) == Some(*rules))
                .collect();
            operations.push(Operation::Load(Load {
                rules: (*rules).into(),
                files,
            }));
        }
    }
    if has(Action::UpdateTrust) {
        operations.push(Operation::Trust(Trust {}));
    }
    let mut sysctls = Sysctls {
        files: Sysctls::files_in(node.edits),
        ..Sysctls::default()
    };
    if has(Action::ApplySysctls) {
        sysctls.reset = reset_sysctls;
        sysctls.read_present(node.machine, node.view)?;
    }
    if !sysctls.files.is_empty() {
        operations.push(Operation::Sysctls(sysctls));
    }

    let Kubelets { before, after } = node.kubelets;
    let mut stops_kubelet = reboots;
    for action in actions {
        let (job, unit) = match action {
            Action::Reload(plan::Service::Unit(unit)) => (Job::Reload, &**unit),
            Action::Restart(plan::Service::Unit(unit)) => (Job::Restart, &**unit),
            Action::Start(unit) => (Job::Start, &**unit),
            Action::Stop(unit) => (Job::Stop, &**unit),
            _ => continue,
        };
        let is_kubelet = after.as_ref().is_some_and(|kubelet| kubelet.unit == unit);
        stops_kubelet |= is_kubelet && job == Job::Restart;
        operations.push(Operation::Service(
            service(node, unit, job, is_kubelet).await?,
        ));
    }
    if has(Action::ResetKubeletState) || node.ends_pods && stops_kubelet {
        let checkpoints = Checkpoints::of(node.view.store.tree, before.as_ref(), after.as_ref())?;
        operations.extend(checkpoints.map(Operation::Checkpoints));
    }
    let bound = bound_units(node.machine, &operations).await?;
    operations.extend(bound.into_iter().map(Operation::Service));
    Ok(operations)
}

/// systemd stops a unit that has `BindsTo=` with the one that it names, and does
/// not start it again. These operations do, where the named unit comes back.
async fn bound_units(machine: &impl Machine, operations: &[Operation]) -> Result<Vec<Service>> {
    let comes_back = schedule::interrupted(operations, Direction::Apply);
    let jobs = operations.iter().flat_map(|o| o.jobs(Direction::Apply));
    let stopped = jobs.filter(|(job, _)| *job == Job::Stop);
    let stopped = stopped.map(|(_, unit)| (unit.to_owned(), comes_back.contains(&unit)));
    let (mut left, mut bound) = (Vec::from_iter(stopped), Vec::<Service>::new());
    while let Some((unit, comes_back)) = left.pop() {
        for unit in machine.unit(&unit).await?.bound_by {
            if bound.iter().all(|known| known.unit != unit)
                && machine.unit(&unit).await?.is_active()
            {
                left.push((unit.clone(), comes_back));
                bound.push(Service {
                    unit,
                    apply: comes_back.then_some(Job::Start),
                    undo: Job::Start,
                    start_after_boot: false,
                });
            }
        }
    }
    Ok(bound)
}

/// `must_run` is for a unit that an undo starts even if it was stopped.
async fn service(
    node: &Inputs<'_, impl Machine>,
    unit: &str,
    job: Job,
    must_run: bool,
) -> Result<Service> {
    let (state, live) = (node.machine.unit(unit).await?, View::live(node.view.store));
    let is_removed = units::exists(&live, unit)? && !units::exists(node.view, unit)?;
    // A unit that runs once is inactive at rest, and must run again to act on the old files.
    let was_in_use = state.exists() && (must_run || !state.is_inactive() || state.runs_once);
    // Where the update changes the unit itself, it may well mean it not to run.
    let mut changed = node
        .edits
        .iter()
        .filter_map(|edit| units::named_by(&edit.path));
    Ok(Service {
        unit: unit.to_owned(),
        apply: Some(if is_removed { Job::Stop } else { job }),
        undo: match job {
            Job::Start | Job::Stop if state.is_active() => Job::Start,
            Job::Reload | Job::Restart if was_in_use => job,
            _ => Job::Stop,
        },
        start_after_boot: !is_removed
            && job != Job::Stop
            && !changed.any(|name| [unit, &state.id].contains(&&*name)),
    })
}
