//! What this node adds to the table of costs: its own units, and its own state.

use std::collections::BTreeSet;

use anyhow::Result;
use refit_proto::{
    config::{NodeConfig, UnitName},
    paths::UNIT_DIR,
    plan::{OnNode, Rules, belongs_to_boot, is_containerd_file, rules_of, unit_of_file},
};
use toml::{Table, Value};

use super::{edits::Edits, sysctls::Removed};
use crate::{
    layout::{UnitFile, View, units},
    machine::Machine,
    store::{Kubelet, Subject},
};

/// Containers that run on one value of these cannot be managed with another.
const CONTAINERD_KEYS: [&str; 4] = ["root", "state", "snapshotter", "SystemdCgroup"];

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
            let differs = match enabled {
                true => !state.is_active() && !has_done_its_work,
                false => !state.is_inactive(),
            };
            found.extend(differs.then(|| Subject::Unit(name.to_string())));
        }
    }
    // No link changes for a unit that its package enables, and yet it was stopped.
    for (name, _) in old
        .units
        .iter()
        .filter(|(_, it)| it.live && it.enabled == Some(false))
    {
        let is_released = new.units.get(name).is_none_or(|it| it.enabled.is_none());
        if is_released && units::is_wanted(view, name)? && machine.unit(name).await?.is_inactive() {
            found.push(Subject::Unit(name.to_string()));
        }
    }
    Ok(found)
}

pub async fn find(
    machine: Option<&impl Machine>,
    view: &View<'_>,
    kubelet: Option<&Kubelet>,
    edits: &Edits,
    sysctls: &Removed,
) -> Result<OnNode> {
    let (mut node, live) = (OnNode::default(), View::live(view.store));
    let (mut units, mut paths) = (BTreeSet::<UnitName>::new(), Vec::new());
    for subject in &edits.touched {
        match subject {
            Subject::Unit(name) => units.extend(name.parse()),
            Subject::Path(path) => paths.push(path),
            _ => {}
        }
    }
    units.extend(paths.iter().filter_map(|path| unit_of_file(path)));
    if let Some(machine) = machine.filter(|_| !paths.is_empty()) {
        for name in machine
            .active_services()
            .await?
            .iter()
            .flat_map(|it| it.parse::<UnitName>())
        {
            if let Some(file) = UnitFile::find(&live, &name)? {
                node.uses.add(&name, &file.settings);
                node.boot_units
                    .extend(belongs_to_boot(&name, &file.settings).map(|why| (name, why)));
            }
        }
    }
    for name in units {
        for file in [UnitFile::find(&live, &name)?, UnitFile::find(view, &name)?]
            .iter()
            .flatten()
        {
            node.boot_units
                .extend(belongs_to_boot(&name, &file.settings).map(|why| (name.clone(), why)));
        }
    }
    if let Some(kubelet) = kubelet.filter(|_| !edits.touched.is_empty()) {
        for by in kubelet.runtime_unit.iter().chain([&kubelet.unit]) {
            let needed = [needed_by(&live, by)?, needed_by(view, by)?].concat();
            node.boot_units.extend(needed.into_iter().map(|name| {
                let why = format!("{by} depends on {name}");
                (name, why)
            }));
        }
    }
    for path in paths {
        let why = if let Some(key) = sysctls.unknown.get(&view.resolve(path)?) {
            Some(format!("what {key} was before is not known"))
        } else if is_containerd_file(path) {
            let key = changed_containerd_key(&live, view, path)?;
            key.map(|key| format!("it changes containerd's {key}"))
        } else if rules_of(path) == Some(Rules::Audit) && audit_is_locked(machine).await {
            Some("the audit rules are locked until the next boot".to_owned())
        } else {
            None
        };
        if let Some(why) = why {
            node.needs_reboot.insert(path.parse()?, why);
        }
    }
    Ok(node)
}

/// The units that this one requires, or starts after.
fn needed_by(view: &View, name: &str) -> Result<Vec<UnitName>> {
    let mut names = Vec::from_iter(view.list(&format!("{UNIT_DIR}/{name}.requires"))?);
    if let Some(file) = UnitFile::find(view, name)? {
        let keys = ["Requires", "Requisite", "BindsTo", "After"].into_iter();
        names.extend(
            keys.flat_map(|key| file.settings.words("Unit", key))
                .map(str::to_owned),
        );
    }
    Ok(names.iter().flat_map(|name| name.parse()).collect())
}

async fn audit_is_locked(machine: Option<&impl Machine>) -> bool {
    let Some(machine) = machine.filter(|it| it.has_program("auditctl")) else {
        return false;
    };
    let status = machine.run("auditctl", &["-s"]).await.unwrap_or_default();
    status.lines().any(|line| line == "enabled 2")
}

/// The values of a key, at any depth, that are not containerd's own default.
fn values<'a>(table: &'a Table, key: &str) -> Vec<&'a Value> {
    let is_default = |value: &&Value| {
        let defaults = ["", "/var/lib/containerd", "/run/containerd", "overlayfs"];
        value.as_bool() == Some(false) || value.as_str().is_some_and(|it| defaults.contains(&it))
    };
    let inner = table
        .values()
        .filter_map(Value::as_table)
        .flat_map(|inner| values(inner, key));
    let mut found = Vec::from_iter(
        table
            .get(key)
            .filter(|it| !is_default(it))
            .into_iter()
            .chain(inner),
    );
    found.dedup();
    found
}

/// A file that does not parse needs no reboot to fail.
fn changed_containerd_key(live: &View, view: &View, path: &str) -> Result<Option<&'static str>> {
    let [before, after] =
        [live.text(path)?, view.text(path)?].map(|it| it.unwrap_or_default().parse::<Table>().ok());
    let Some((before, after)) = before.zip(after) else {
        return Ok(None);
    };
    Ok(CONTAINERD_KEYS
        .into_iter()
        .find(|key| values(&before, key) != values(&after, key)))
}
