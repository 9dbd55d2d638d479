//! The `systemd` section: units and their drop-ins.

use std::collections::BTreeMap;

use super::{Budget, Declared, STRAYS, Version, repeated, storage, unit_syntax};
use crate::{
    config::{HostPath, Unit, UnitName},
    field::{Field, closest},
    paths::{self, UNIT_DIR},
    unit_file::Settings,
};

pub(super) fn read(
    systemd: &Field,
    version: Version,
    budget: &mut Budget,
) -> BTreeMap<UnitName, Declared<Unit>> {
    systemd.expect_keys("units", STRAYS);
    let mut units = BTreeMap::<UnitName, Declared<Unit>>::new();
    for unit in systemd.get("units").items() {
        let unit = unit.named_by("name");
        unit.expect_keys("name enabled enable mask contents dropins", STRAYS);
        if !unit.value.is_object() {
            continue;
        }
        let Some(name) = name(&unit.get("name")) else {
            continue;
        };
        let mut spec = Unit {
            contents: text(&unit.get("contents"), &name, budget).filter(|text| !text.is_empty()),
            enabled: enabled(&unit, version),
            mask: unit.get("mask").boolean(),
            drop_ins: drop_ins(&unit.get("dropins"), &name, version, budget),
            ..Unit::default()
        };
        check_enablement(&unit, &name, &spec);
        check_early_boot(&unit.get("contents"), &format!("{UNIT_DIR}/{name}"));
        if let Some(mut earlier) = units.remove(&name) {
            repeated(&unit.get("name"), version);
            earlier.spec.drop_ins.extend(spec.drop_ins);
            spec.drop_ins = earlier.spec.drop_ins;
        }
        let field = unit.path;
        units.insert(name, Declared { field, spec });
    }
    units
}

pub(crate) fn name(field: &Field) -> Option<UnitName> {
    let text = field.required_text("name the unit, like example.service")?;
    let parsed = text.parse::<UnitName>();
    let name = parsed
        .inspect_err(|error| field.error("not a usable name", error.to_string()))
        .ok()?;
    if paths::is_own_unit(&name) {
        field.error(
            "no config may touch this unit",
            "it is one of Refit's own, which a rollback depends on",
        );
    }
    Some(name)
}

pub(crate) fn text(field: &Field, unit: &UnitName, budget: &mut Budget) -> Option<String> {
    let text = field.text()?;
    budget.spend(text.len(), field)?;
    unit_syntax::check(text, unit, field);
    Some(text.to_owned())
}

pub(crate) fn check_early_boot(contents: &Field, path: &str) {
    let text = contents.value.as_str().unwrap_or_default();
    storage::check_early_boot(contents, path, text.as_bytes());
}

fn enabled(unit: &Field, version: Version) -> Option<bool> {
    let old = unit.get("enable");
    let enable = old.boolean().filter(|enable| *enable);
    if enable.is_some() && version == Version::V3 {
        old.warn("enable is a key of Ignition 2", "write `enabled: true`");
    }
    unit.get("enabled").boolean().or(enable)
}

/// The targets that most units are wanted by. A name close to one of them is a typo.
const USUAL_TARGETS: &str = "basic.target default.target graphical.target local-fs.target \
    multi-user.target network-online.target network.target paths.target remote-fs.target \
    sockets.target sysinit.target timers.target";

pub(crate) fn check_enablement(unit: &Field, name: &UnitName, spec: &Unit) {
    if spec.enabled != Some(true) {
        return;
    }
    if spec.mask == Some(true) {
        let message = "a masked unit never starts, though it is enabled";
        return unit.get("mask").warn(message, "remove one of the two");
    }
    if spec.contents.is_none() {
        return;
    }
    let settings = Settings::of(spec.texts());
    let field = unit.get("enabled");
    if let Some((message, remedy)) = settings.enabling_problem(name) {
        return field.warn(message, remedy);
    }
    for target in settings.wanted_by() {
        let usual = closest(target, USUAL_TARGETS.split_whitespace());
        if let Some(meant) = usual.filter(|meant| *meant != target) {
            let message = format!("no boot starts {target}, which [Install] names");
            field.warn(message, format!("did you mean {meant}?"));
        }
    }
}

fn drop_ins(
    list: &Field,
    unit: &UnitName,
    version: Version,
    budget: &mut Budget,
) -> BTreeMap<String, String> {
    let mut drop_ins = BTreeMap::new();
    for drop_in in list.items() {
        drop_in.expect_keys("name contents", STRAYS);
        let field = drop_in.get("name");
        let remedy = "use a plain file name that ends in .conf";
        let Some(name) = field.required_text(remedy) else {
            continue;
        };
        let path = format!("{UNIT_DIR}/{unit}.d/{name}");
        if name.contains('/')
            || name.starts_with('.')
            || !name.ends_with(".conf")
            || path.parse::<HostPath>().is_err()
        {
            field.error(format!("invalid drop-in name {name:?}"), remedy);
        } else if let Some(reason) = paths::protected(&path) {
            field.error(format!("no config may touch {path}"), reason);
        }
        check_early_boot(&drop_in.get("contents"), &path);
        if let Some(contents) = text(&drop_in.get("contents"), unit, budget)
            && drop_ins.insert(name.to_owned(), contents).is_some()
        {
            repeated(&field, version);
        }
    }
    drop_ins
}
