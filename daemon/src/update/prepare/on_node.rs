//! What this node adds to the table of costs: its own units, and its own state.

use std::collections::BTreeSet;

use anyhow::Result;
use refit_proto::{
    config::UnitName,
    plan::{OnNode, Rules, belongs_to_boot, rules_of, unit_of_file},
};

use super::{
    differences::{Differences, Kubelets},
    inputs::Inputs,
};
use crate::{
    machine::Machine,
    platform::{runtime, systemd::Units},
    preflight::unread,
    store::Subject,
    view::View,
};

pub async fn facts(
    inputs: &Inputs<'_, impl Machine>,
    differences: &Differences<'_>,
) -> Result<OnNode> {
    let Differences {
        view,
        subjects,
        sysctls,
        kubelets: Kubelets { before, after },
        ..
    } = differences;
    let (machine, live) = (inputs.machine, View::live(inputs.store));
    let mut node = OnNode {
        differing: Some(subjects.iter().filter_map(Subject::in_plan).collect()),
        unread: unread::foreign_paths(&inputs.os, inputs.configs()),
        software: differences.software.facts(view, &inputs.fetched.packages)?,
        lowers_max_pods: before
            .as_ref()
            .zip(after.as_ref())
            .is_some_and(|(before, after)| after.max_pods < before.max_pods),
        ..OnNode::default()
    };
    let [present, desired] = [Units::of(&live)?, Units::of(view)?];
    let (mut units, mut paths) = (BTreeSet::<UnitName>::new(), Vec::new());
    for subject in subjects {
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
            .flat_map(|name| name.parse::<UnitName>())
        {
            if let Some(file) = present.find(&name)?.filter(|file| !file.is_transient()) {
                node.uses.add(&name, &file.settings);
                node.boot_units
                    .extend(belongs_to_boot(&name, &file.settings).map(|why| (name, why)));
            }
        }
    }
    for name in units {
        for file in [present.find(&name)?, desired.find(&name)?]
            .iter()
            .flatten()
        {
            node.boot_units
                .extend(belongs_to_boot(&name, &file.settings).map(|why| (name.clone(), why)));
        }
    }
    if let Some(kubelet) = before.as_ref().filter(|_| !subjects.is_empty()) {
        for by in kubelet.runtime_unit.iter().chain([&kubelet.unit]) {
            let needed = [needed_by(&present, by)?, needed_by(&desired, by)?].concat();
            node.boot_units.extend(needed.into_iter().map(|name| {
                let why = format!("{by} depends on {name}");
                (name, why)
            }));
        }
    }
    for path in paths {
        let why = if let Some(key) = sysctls.unknown.get(&view.resolve(path)?) {
            Some(format!("what {key} was before is not known"))
        } else if rules_of(path) == Some(Rules::Audit) && audit_is_locked(machine).await {
            Some("the audit rules are locked until the next boot".to_owned())
        } else {
            runtime::why_file_reboots(&live, view, path)?
        };
        if let Some(why) = why {
            node.needs_reboot.insert(path.parse()?, why);
        }
    }
    Ok(node)
}

/// The units that this one requires, or starts after.
fn needed_by(units: &Units, name: &str) -> Result<Vec<UnitName>> {
    let unit = units.load(name)?;
    let mut names = units.required_by(&unit)?;
    names.extend(unit.settings.words("Unit", "After").map(str::to_owned));
    Ok(names.iter().flat_map(|name| name.parse()).collect())
}

async fn audit_is_locked(machine: Option<&impl Machine>) -> bool {
    let Some(machine) = machine.filter(|machine| machine.has_program("auditctl")) else {
        return false;
    };
    let status = machine.run("auditctl", &["-s"]).await.unwrap_or_default();
    status.lines().any(|line| line == "enabled 2")
}
