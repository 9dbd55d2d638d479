//! Fitting a plan's actions to what runs on this node.

use anyhow::{Result, ensure};
use refit_proto::{
    api::NodeDisruptionPolicy,
    config::{NodeConfig, OnChange, UnitName},
    plan::{Action, Rules, Service, unit_of_file},
};

use super::differences::Differences;
use crate::{disk::Item, layout::units, machine::Machine, operation::load, platform::os};

pub struct Services<'a, M> {
    pub machine: &'a M,
    pub differences: &'a Differences<'a>,
    pub config: &'a NodeConfig,
    pub policy: &'a NodeDisruptionPolicy,
    pub reboots: bool,
}

impl<M: Machine> Services<'_, M> {
    /// Names each service's unit now, because an undo has to restart a unit that
    /// the update has stopped. Drops the actions that have nothing to act on.
    pub async fn resolve(
        &self,
        actions: Vec<Action>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Action>> {
        let mut resolved = Vec::new();
        for action in actions {
            let action = match action {
                Action::Reload(service) => self.unit_of(service).await?.map(Action::Reload),
                Action::Restart(service) => self.unit_of(service).await?.map(Action::Restart),
                Action::UpdateTrust if os::trust_program(self.machine).is_none() => {
                    notes.push(
                        "this node lacks the ca-certificates package, so nothing reads the CA"
                            .into(),
                    );
                    None
                }
                Action::Start(unit) => self.start_or_stop(unit, true).await?,
                Action::Stop(unit) => self.start_or_stop(unit, false).await?,
                Action::Load(rules) => can_load(self.machine, rules, notes)
                    .await?
                    .then_some(action),
                action => Some(action),
            };
            resolved.retain(|earlier| Some(earlier) != action.as_ref());
            resolved.extend(action);
        }
        Ok(resolved)
    }

    /// A unit of which the config no longer says whether it is enabled follows its links.
    async fn start_or_stop(&self, unit: UnitName, may_start: bool) -> Result<Option<Action>> {
        let state = self.machine.unit(&unit).await?;
        let asked = self.config.units.get(&unit);
        let asked = asked.and_then(|unit| {
            if unit.mask == Some(true) {
                Some(false)
            } else {
                unit.enabled
            }
        });
        let is_same_unit =
            |name: Option<UnitName>| name.is_some_and(|name| name == unit || *name == *state.id);
        let links = self.differences.paths.iter().filter(|edit| {
            unit_of_file(&edit.path).is_none() && is_same_unit(units::named_by(&edit.path))
        });
        let by_links = links.map(|edit| edit.after != Item::Absent).max();
        // The alias of a unit that was disabled comes back with the update.
        let runs = if !units::exists(&self.differences.view, &unit)? {
            Some(false)
        } else if asked.or(by_links).is_none() && may_start {
            units::is_wanted(&self.differences.view, &unit)?.then_some(true)
        } else {
            asked.or(by_links)
        };
        let is_rewritten = self.differences.paths.iter().any(|edit| {
            let has_text = edit.before.contents().or(edit.after.contents()).is_some();
            has_text && is_same_unit(unit_of_file(&edit.path))
        });
        // A package starts its own units as it is installed.
        let is_inactive = state.is_inactive() && !self.differences.view.is_packaged(&unit);
        Ok(match runs {
            Some(false) if is_inactive => None,
            Some(false) => Some(Action::Stop(state.id.parse().unwrap_or(unit))),
            _ if is_rewritten && !is_inactive => Some(Action::Restart(Service::Unit(unit))),
            Some(true) => Some(Action::Start(unit)),
            None => None,
        })
    }

    /// What in the policy or the config asks for the unit, if anything still does.
    fn named_by(&self, unit: &UnitName) -> Option<String> {
        let names_unit = |on_change: &OnChange| {
            on_change.restart.contains(unit) || on_change.reload.contains(unit)
        };
        let blocks = self.config.blocks.iter();
        let of_blocks = blocks.flat_map(|(path, all)| {
            all.values()
                .filter_map(move |block| Some((path, block.on_change.as_ref()?)))
        });
        let mut all = self.config.on_change.iter().chain(of_blocks);
        if let Some((path, _)) = all.find(|(_, on_change)| names_unit(on_change)) {
            return Some(format!("the onChange of {path}"));
        }
        for (name, package) in &self.config.packages {
            if package.on_change.as_ref().is_some_and(names_unit) {
                return Some(format!("the onChange of the package {name}"));
            }
        }
        let policy = self.policy;
        let rules = policy
            .files
            .iter()
            .map(|rule| &rule.actions)
            .chain(policy.units.iter().map(|rule| &rule.actions));
        let actions = rules
            .chain(policy.sshkey.iter().map(|rule| &rule.actions))
            .flat_map(|actions| &actions.0);
        let mut services = actions.flat_map(|action| action.restart.iter().chain(&action.reload));
        services
            .any(|service| service.service_name == **unit)
            .then(|| "the MachineConfiguration's nodeDisruptionPolicy".to_owned())
    }

    async fn unit_of(&self, service: Service) -> Result<Option<Service>> {
        let (machine, kubelet) = (self.machine, self.differences.kubelets.after.as_ref());
        let candidates = match service {
            Service::Unit(name) => {
                let known = machine.unit(&name).await?.exists()
                    || units::exists(&self.differences.view, &name)?;
                // A reboot puts the files into effect whatever reads them.
                if let Some(place) = self.named_by(&name).filter(|_| !self.reboots) {
                    ensure!(
                        known,
                        "{place} names {name}, which this node lacks; correct the name"
                    );
                }
                let is_disabled = self
                    .config
                    .units
                    .get(&name)
                    .is_some_and(|unit| unit.live && unit.enabled == Some(false));
                return Ok((known && !is_disabled).then_some(Service::Unit(name)));
            }
            Service::Kubelet => {
                let unit = kubelet.map(|kubelet| kubelet.unit.parse()).transpose()?;
                return Ok(unit.map(Service::Unit));
            }
            // Where the kubelet's unit brings its own runtime, that unit is restarted.
            Service::ContainerRuntime => {
                let unit =
                    kubelet.map(|kubelet| kubelet.runtime_unit.as_ref().unwrap_or(&kubelet.unit));
                unit.into_iter().cloned().collect()
            }
            Service::Running(names) => names,
            pod @ Service::StaticPod(_) => return Ok(Some(pod)),
        };
        for name in candidates {
            let state = machine.unit(&name).await?;
            // A unit that has failed or keeps crashing is in use: the update may be its fix.
            let mut in_use = !state.is_inactive();
            // So is a unit that a socket starts, as sshd may be: only a start shows a bad config.
            for socket in state
                .triggered_by
                .iter()
                .filter(|trigger| trigger.ends_with(".socket"))
            {
                in_use = in_use || machine.unit(socket).await?.is_active();
            }
            // The next run of a timer's job takes up the change.
            let is_timed = state.runs_once
                && state
                    .triggered_by
                    .iter()
                    .any(|trigger| trigger.ends_with(".timer"));
            let is_new = !state.exists() && self.differences.view.is_packaged(&name);
            if state.exists() && in_use && !is_timed || is_new {
                return Ok(Some(Service::Unit(name.parse()?)));
            }
        }
        Ok(None)
    }
}

/// Where the program is missing, the node has a note on the files already.
async fn can_load(machine: &impl Machine, rules: Rules, notes: &mut Vec<String>) -> Result<bool> {
    let (program, daemon) = load::loader(rules);
    if !machine.has_program(program) {
        return Ok(false);
    }
    let note = match daemon {
        Some(unit) if !machine.unit(unit).await?.is_active() => {
            format!("{unit} is not running, so its rules were not loaded")
        }
        _ if rules == Rules::Modules && machine.facts()?.in_container => {
            "this node is a container, and loads no kernel modules".into()
        }
        _ => return Ok(true),
    };
    notes.push(note);
    Ok(false)
}
