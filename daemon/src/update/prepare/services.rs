//! Fitting a plan's actions to what runs on this node.

use anyhow::{Result, bail};
use refit_proto::plan::{Action, Service};

use super::Kubelets;
use crate::{
    layout::{View, units},
    machine::Machine,
    update::actions::trust_program,
};

/// Names each service's unit now, because an undo has to restart a unit that
/// the update has stopped. Drops the actions that have nothing to act on.
pub async fn resolve(
    machine: &impl Machine,
    view: &View<'_>,
    kubelets: &Kubelets,
    actions: Vec<Action>,
    notes: &mut Vec<String>,
) -> Result<Vec<Action>> {
    let mut resolved = Vec::new();
    for action in actions {
        let unit = async |service| unit_of(machine, view, kubelets, service).await;
        let action = match action {
            Action::Reload(service) => unit(service).await?.map(Action::Reload),
            Action::Restart(service) => unit(service).await?.map(Action::Restart),
            Action::UpdateTrust if trust_program(machine).is_none() => {
                notes.push(
                    "this node lacks the ca-certificates package, so nothing reads the CA".into(),
                );
                None
            }
            action => Some(action),
        };
        resolved.extend(action.filter(|action| !resolved.contains(action)));
    }
    Ok(resolved)
}

async fn unit_of(
    machine: &impl Machine,
    view: &View<'_>,
    kubelets: &Kubelets,
    service: Service,
) -> Result<Option<Service>> {
    let kubelet = kubelets.after.as_ref();
    let candidates = match service {
        Service::Unit(name) => {
            let known = machine.unit(&name).await?.exists() || units::exists(view, &name)?;
            if !known {
                bail!(
                    "nodeDisruptionPolicy names {name}, which this node lacks; correct its \
                     serviceName in the MachineConfiguration"
                );
            }
            return Ok(Some(Service::Unit(name)));
        }
        Service::Kubelet => {
            let unit = kubelet.map(|kubelet| kubelet.unit.parse()).transpose()?;
            return Ok(unit.map(Service::Unit));
        }
        // Where the kubelet's unit brings its own runtime, that one is restarted.
        Service::ContainerRuntime => {
            Vec::from_iter(kubelet.map(|k| k.runtime_unit.as_ref().unwrap_or(&k.unit).clone()))
        }
        Service::Running(names) => names,
    };
    for name in candidates {
        let state = machine.unit(&name).await?;
        // One that has failed or keeps crashing may be what the update is to mend.
        if state.exists() && state.active != "inactive" {
            return Ok(Some(Service::Unit(name.parse()?)));
        }
    }
    Ok(None)
}
