//! The units that a boot and a reboot require.
//!
//! If one of them cannot be loaded, systemd refuses the whole job: it starts no
//! unit at all, not even the guard, and does not enter emergency mode.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::mounts;
use crate::{
    platform::systemd::{LoadState, UnitFile, Units},
    view::View,
};

/// The unit that reboots runs in `system.slice`.
const ROOTS: [&str; 3] = ["default.target", "reboot.target", "system.slice"];

pub fn check(before: &View, after: &View) -> Result<()> {
    let mut broken = unloadable(after)?;
    if !broken.is_empty() {
        let already = unloadable(before)?;
        broken.retain(|name, _| !already.contains_key(name));
    }
    if let Some((name, problem)) = broken.pop_first() {
        bail!(
            "unit {name} {problem}, so the node could not boot or reboot to roll back; correct \
             the unit or its name, or use Wants= and WantedBy= in place of Requires= and RequiredBy="
        );
    }
    Ok(())
}

/// The required units that cannot be loaded, each with the cause and what requires it.
fn unloadable(view: &View) -> Result<BTreeMap<String, String>> {
    let units = Units::of(view)?;
    let fstab = mounts::fstab(view)?;
    let points = fstab.iter().filter_map(|entry| entry.get(1));
    let in_fstab: BTreeSet<_> = points.map(|point| mounts::escape(point)).collect();
    let mut left = Vec::from(ROOTS.map(|root| (root.to_owned(), "systemd".to_owned())));
    let (mut seen, mut broken) = (BTreeSet::new(), BTreeMap::new());
    while let Some((name, by)) = left.pop() {
        // Instances and specifiers may stand for what only a generator knows.
        if name.contains(['@', '%']) || !seen.insert(name.clone()) {
            continue;
        }
        let unit = units.load(&name)?;
        let required = units.required_by(&unit)?;
        left.extend(required.into_iter().map(|next| (next, name.clone())));
        if let Some(problem) = problem(&name, &unit, &in_fstab) {
            broken.insert(name, format!("{problem}, and {by} requires it"));
        }
    }
    Ok(broken)
}

fn problem(name: &str, unit: &UnitFile, in_fstab: &BTreeSet<String>) -> Option<&'static str> {
    let (stem, kind) = name.rsplit_once('.')?;
    let lacks = |keys: &[&str]| {
        !unit
            .settings
            .all()
            .any(|(_, key, value)| keys.contains(&key) && !value.is_empty())
    };
    match (unit.state, kind) {
        (LoadState::Masked, _) => Some("is masked"),
        (LoadState::Missing, "mount") if stem == "-" || in_fstab.contains(stem) => None,
        (LoadState::Missing, "service" | "socket" | "target" | "timer" | "path" | "mount") => {
            Some("does not exist")
        }
        (LoadState::Present, "service") if lacks(&["ExecStart", "ExecStop", "SuccessAction"]) => {
            Some("has no ExecStart=")
        }
        (LoadState::Present, "mount") if lacks(&["What"]) => Some("has no What="),
        (LoadState::Present, "mount") => {
            let place = unit.settings.words("Mount", "Where").last()?;
            let is_plain = place.starts_with('/') && !stem.contains("\\x20");
            let differs = is_plain && place != "/" && mounts::escape(place) != stem;
            differs.then_some("has a Where= that is not its name")
        }
        _ => None,
    }
}
