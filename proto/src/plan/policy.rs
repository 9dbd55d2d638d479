//! The actions that users ask for: in a `nodeDisruptionPolicy`, or in a file's `onChange`.

use super::{Action, Service};
use crate::{
    api::{PolicyActionType, PolicyActions, PolicyService},
    config::OnChange,
};

/// A policy that cannot be understood reboots, as no policy would.
pub(super) fn from_policy(actions: &PolicyActions) -> Vec<Action> {
    let unit = |service: &Option<PolicyService>, action: fn(Service) -> Action| {
        let name = service.as_ref().and_then(|s| s.service_name.parse().ok());
        name.map_or(Action::Reboot, |name| action(Service::Unit(name)))
    };
    let each = actions.0.iter().filter_map(|action| match action.kind {
        PolicyActionType::None => None,
        PolicyActionType::Reboot => Some(Action::Reboot),
        PolicyActionType::Drain => Some(Action::Drain),
        PolicyActionType::DaemonReload => Some(Action::DaemonReload),
        PolicyActionType::Reload => Some(unit(&action.reload, Action::Reload)),
        PolicyActionType::Restart => Some(unit(&action.restart, Action::Restart)),
    });
    each.collect()
}

pub(super) fn from_on_change(on_change: &OnChange) -> Vec<Action> {
    let [restart, reload] = [&on_change.restart, &on_change.reload]
        .map(|units| units.iter().cloned().map(Service::Unit));
    let drain = on_change.drain.then_some(Action::Drain).into_iter();
    drain
        .chain(restart.map(Action::Restart))
        .chain(reload.map(Action::Reload))
        .chain(on_change.reboot.then_some(Action::Reboot))
        .collect()
}
