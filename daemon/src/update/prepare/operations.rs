//! The last stage: the operations that make the differences, and that put them into effect.

use anyhow::Result;
use refit_proto::plan::{self, Action, rules_of};

use super::{
    cost::Cost,
    differences::{Differences, Kubelets},
    inputs::Inputs,
    packages,
};
use crate::{
    layout::units,
    machine::Machine,
    operation::{Direction, Kind, schedule},
    store::{
        Checkpoints,
        operations::{
            DaemonReload, Job, Kernel, Load, Marks, Operation, Service, Sysctls, Trust, on_disk,
        },
    },
    view::View,
};

pub async fn of(
    inputs: &Inputs<'_, impl Machine>,
    differences: &Differences<'_>,
    cost: &Cost,
) -> Result<Vec<Operation>> {
    let Differences {
        software,
        kernel_arguments,
        ..
    } = differences;
    let (work, arguments) = (
        &inputs.fetched.packages,
        kernel_arguments.managed.added.clone(),
    );
    let kernel = software.kernel.clone().map(|kernel| Kernel {
        arguments,
        ..kernel
    });
    let mut operations = packages::operations(work, kernel);
    operations
        .extend((work.marks != Marks::default()).then(|| Operation::Marks(work.marks.clone())));
    operations.extend(on_disk(
        kernel_arguments.operation.clone(),
        differences.rows.clone(),
        differences.paths.clone(),
        differences.logins.clone(),
    ));
    if let Some((new, old)) = software
        .kubelet
        .as_ref()
        .zip(differences.kubelets.before.as_ref())
    {
        operations.push(Operation::Checkpoints(Checkpoints::for_upgrade(
            inputs.store.tree,
            old,
            new.upgrade,
        )?));
    }
    if let Some(machine) = inputs.machine {
        // `refitd apply` drains nothing, so only its reboot ends the pods.
        let ends_pods = cost.reboots() || cost.plan.drains() && !inputs.purpose.is_local();
        operations.extend(on_machine(machine, differences, cost, ends_pods).await?);
    }
    Ok(operations)
}

/// A reboot leaves the operations as they are. It only changes how the engine
/// puts them into effect, so each still has its checks and its undo.
///
/// `ends_pods` is whether the node's workloads are gone when the kubelet starts again.
async fn on_machine(
    machine: &impl Machine,
    differences: &Differences<'_>,
    cost: &Cost,
    ends_pods: bool,
) -> Result<Vec<Operation>> {
    let Differences {
        view, paths: edits, ..
    } = differences;
    let (actions, reboots) = (&cost.actions, cost.reboots());
    let has = |action| actions.contains(&action);
    let mut operations = Vec::new();
    if has(Action::DaemonReload) || reboots {
        operations.push(Operation::DaemonReload(DaemonReload {}));
    }
    for action in actions {
        if let Action::Load(rules) = action {
            let paths = edits.iter().map(|edit| edit.path.clone());
            let files = paths
                .filter(|path| rules_of(path) == Some(*rules))
                .collect();
            operations.push(Operation::Load(Load {
                rules: *rules,
                files,
            }));
        }
    }
    if has(Action::UpdateTrust) {
        operations.push(Operation::Trust(Trust {}));
    }
    let mut sysctls = Sysctls {
        files: Sysctls::files_in(edits),
        ..Sysctls::default()
    };
    if has(Action::ApplySysctls) {
        sysctls.reset = differences.sysctls.reset.clone();
        sysctls.read_present(machine, view)?;
    }
    if !sysctls.files.is_empty() {
        operations.push(Operation::Sysctls(sysctls));
    }

    let Kubelets { before, after } = &differences.kubelets;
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
            service(machine, differences, unit, job, is_kubelet).await?,
        ));
    }
    if has(Action::ResetKubeletState) || ends_pods && stops_kubelet {
        let checkpoints = Checkpoints::reset(view.store.tree, before.as_ref(), after.as_ref())?;
        operations.extend(checkpoints.map(Operation::Checkpoints));
    }
    let bound = bound_units(machine, &operations).await?;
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
    let (mut left, mut bound) = (stopped.collect::<Vec<_>>(), Vec::<Service>::new());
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
    machine: &impl Machine,
    Differences {
        view, paths: edits, ..
    }: &Differences<'_>,
    unit: &str,
    job: Job,
    must_run: bool,
) -> Result<Service> {
    let (state, live) = (machine.unit(unit).await?, View::live(view.store));
    let is_removed = units::exists(&live, unit)? && !units::exists(view, unit)?;
    // A unit that runs once is inactive at rest, and must run again to act on the old files.
    let was_in_use = state.exists() && (must_run || !state.is_inactive() || state.runs_once);
    // Where the update changes the unit itself, it may well mean it not to run.
    let mut changed = edits.iter().filter_map(|edit| units::named_by(&edit.path));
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
