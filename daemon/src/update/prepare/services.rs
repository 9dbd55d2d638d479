//! Fitting a plan's actions to what runs on this node.

use anyhow::{Result, ensure};
use refit_proto::plan::{Action, Service};

use super::operations::Inputs;
use crate::{layout::units, machine::Machine, operation::trust, store::Disruption};

/// Names each service's unit now, because an undo has to restart a unit that
/// the update has stopped. Drops the actions that have nothing to act on.
pub async fn resolve(
    node: &Inputs<'_, impl Machine>,
    actions: Vec<Action>,
    notes: &mut Vec<String>,
) -> Result<Vec<Action>> {
    let mut resolved = Vec::new();
    for action in actions {
        let action = match action {
            Action::Reload(service) => unit_of(node, service).await?.map(Action::Reload),
            Action::Restart(service) => unit_of(node, service).await?.map(Action::Restart),
            Action::UpdateTrust if trust::program(node.machine).is_none() => {
                notes.push(
                    "this node lacks the ca-certificates package, so nothing reads the CA".into(),
                );
                None
            }
            action => Some(action),
        };
        resolved.retain(|earlier| Some(earlier) != action.as_ref());
        resolved.extend(action);
    }
    Ok(resolved)
}

async fn unit_of(node: &Inputs<'_, impl Machine>, service: Service) -> Result<Option<Service>> {
    let (machine, kubelet) = (node.machine, node.kubelets.after.as_ref());
    let candidates = match service {
        Service::Unit(name) => {
            let known = machine.unit(&name).await?.exists() || units::exists(node.view, &name)?;
            // A reboot puts the files into effect whatever reads them.
            ensure!(
                known || node.disruption == Disruption::Reboot,
                "nodeDisruptionPolicy names {name}, which this node lacks; correct its \
                 serviceName in the MachineConfiguration"
            );
            return Ok(known.then_some(Service::Unit(name)));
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
        pod @ Service::StaticPod(_) => return Ok(Some(pod)),
    };
    for name in candidates {
        let state = machine.unit(&name).await?;
        // One that has failed or keeps crashing may be what the update is to fix.
        let mut in_use = !state.is_inactive();
        // So is one that a socket starts, as Ubuntu's sshd: only a start shows a bad config.
        for socket in state
            .triggered_by
            .iter()
            .filter(|it| it.ends_with(".socket"))
        {
            in_use = in_use || machine.unit(socket).await?.is_active();
        }
        if state.exists() && in_use {
            return Ok(Some(Service::Unit(name.parse()?)));
        }
    }
    Ok(None)
}
