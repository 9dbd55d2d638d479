//! The units whose state differs from what the config wants.

use anyhow::Result;
use refit_proto::config::NodeConfig;

use crate::{layout::units, machine::Machine, store::Subject, view::View};

/// The units of `spec.units` that have to be started or stopped, whatever their files are.
pub async fn out_of_step(
    machine: &impl Machine,
    view: &View<'_>,
    [old, new]: [&NodeConfig; 2],
    repair: bool,
) -> Result<Vec<Subject>> {
    let mut found = Vec::new();
    for (name, unit) in &new.units {
        let is_asked = repair || old.units.get(name) != Some(unit);
        if let Some(enabled) = unit
            .enabled
            .filter(|_| unit.live && is_asked && !name.is_template())
        {
            let state = machine.unit(name).await?;
            let has_done_its_work = state.runs_once && state.is_inactive() && state.has_run();
            let differs = if enabled {
                !state.is_active() && !has_done_its_work
            } else {
                !state.is_inactive()
            };
            found.extend(differs.then(|| Subject::Unit(name.to_string())));
        }
    }
    // No link changes for a unit that its package enables, and yet it was stopped.
    for (name, _) in old
        .units
        .iter()
        .filter(|(_, unit)| unit.live && unit.enabled == Some(false))
    {
        let is_released = new
            .units
            .get(name)
            .is_none_or(|unit| unit.enabled.is_none());
        if is_released && units::is_wanted(view, name)? && machine.unit(name).await?.is_inactive() {
            found.push(Subject::Unit(name.to_string()));
        }
    }
    Ok(found)
}
