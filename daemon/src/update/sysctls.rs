//! An update's sysctls: what they were, setting them, and whether that took effect.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::{paths::is_within, plan::sysctl_settings, text};

use crate::{
    disk::Tree,
    layout::View,
    machine::Machine,
    store::{Edit, Script},
};

fn files(edits: &[Edit]) -> impl Iterator<Item = &str> {
    let paths = edits.iter().map(|edit| &*edit.path);
    paths.filter(|path| *path == "/etc/sysctl.conf" || is_within(path, "/etc/sysctl.d"))
}

/// As much of a key as is a plain path below `/proc/sys`.
fn fixed_part(key: &str) -> String {
    let plain = |part: &&str| !part.contains(['*', '?', '[']) && *part != "..";
    Vec::from_iter(key.split('/').take_while(plain)).join("/")
}

/// The sysctls that the edits set, with their present values.
pub fn present(
    machine: &impl Machine,
    view: &View,
    edits: &[Edit],
) -> Result<BTreeMap<String, Option<String>>> {
    let mut sysctls = BTreeMap::new();
    for path in files(edits) {
        let text = view.text(path)?.unwrap_or_default();
        for key in sysctl_settings(&text).keys().map(|key| fixed_part(key)) {
            let value = machine.sysctl(&key);
            sysctls.insert(key, value);
        }
    }
    Ok(sysctls)
}

/// Only the update's own keys are set: others may have been changed since the boot.
pub async fn apply(machine: &impl Machine, script: &Script, undoing: bool) -> Result<()> {
    let keys = script.sysctls.keys();
    let prefixes: Vec<_> = keys.map(|key| format!("--prefix=/{key}")).collect();
    let prefixes: Vec<_> = prefixes.iter().map(String::as_str).collect();
    let mut results = Vec::new();
    if !prefixes.is_empty() {
        results.push(machine.run("systemd-sysctl", &prefixes).await.map(drop));
    }
    for (key, before) in script.sysctls.iter().filter(|_| undoing) {
        let changed = before.as_ref().filter(|_| machine.sysctl(key) != *before);
        results.extend(changed.map(|before| machine.set_sysctl(key, before)));
    }
    results.into_iter().collect()
}

/// A note for each file that the kernel does not follow. systemd passes over
/// a key that is missing or read-only, and a later file wins in silence.
pub fn unmet(machine: &impl Machine, tree: Tree, script: &Script) -> Vec<String> {
    let note = |path| {
        let text = tree.text(path).ok()??;
        let settings = sysctl_settings(&text).into_iter();
        let plain = settings.filter(|(key, _)| fixed_part(key) == *key);
        let unmet = plain.filter_map(|(key, wanted)| match machine.sysctl(&key) {
            None => Some(format!("the kernel has no {key}")),
            Some(found) if found.split_whitespace().eq(wanted.split_whitespace()) => None,
            Some(_) => Some(format!("{key} has another value")),
        });
        let unmet = text::some_of(unmet, 5);
        let remedy = "check the keys, and whether a later file in sysctl.d sets them";
        (!unmet.is_empty()).then(|| format!("not all of {path} took effect: {unmet}; {remedy}"))
    };
    files(&script.edits).filter_map(note).collect()
}
