//! Sysctls: what they were, setting them, and whether that took effect.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use refit_proto::{plan::sysctl_settings, text};

use super::{Checks, Direction, Kind, Node};
use crate::{
    machine::Machine,
    store::{Kubelet, operations::Sysctls},
    view::View,
};

fn is_pattern(key: &str) -> bool {
    key.contains(['*', '?', '['])
}

/// The keys that a key or a pattern stands for on this machine.
fn expand(machine: &impl Machine, pattern: &str) -> Vec<String> {
    let join = |key: &str, name: &str| format!("{key}/{name}").trim_start_matches('/').to_owned();
    let mut keys = vec![String::new()];
    for part in pattern.split('/') {
        let names = |key: &str| match part {
            ".." => Vec::new(),
            _ if is_pattern(pattern) => {
                let names = machine.sysctl_names(key).into_iter();
                names
                    .filter(|name| fast_glob::glob_match(part, name))
                    .collect()
            }
            _ => vec![part.to_owned()],
        };
        let below = |key: &String| {
            names(key)
                .iter()
                .map(|name| join(key, name))
                .collect::<Vec<_>>()
        };
        keys = keys.iter().flat_map(below).collect();
    }
    // As a prefix, the empty key would stand for all.
    keys.retain(|key| !key.is_empty());
    keys
}

/// The keys that one file sets on this machine.
pub fn keys(machine: &impl Machine, view: &View, path: &str) -> Result<BTreeSet<String>> {
    let text = view.text(path)?.unwrap_or_default();
    let patterns = sysctl_settings(&text).into_keys();
    Ok(patterns
        .flat_map(|pattern| expand(machine, &pattern))
        .collect())
}

/// A key that is gone, as with a pod's interface, needs nothing.
fn set_all<'a>(
    machine: &impl Machine,
    values: impl Iterator<Item = (&'a String, &'a String)> + Clone,
) -> Result<()> {
    let mut results = BTreeMap::new();
    // Setting `all` or `default` changes other interfaces too, hence a second round.
    for (key, value) in values.clone().chain(values) {
        if machine.sysctl(key).is_some_and(|now| now != *value) {
            results.insert(key, machine.set_sysctl(key, value));
        }
    }
    results.into_values().collect()
}

impl Sysctls {
    /// Notes the present value of every key that the update will set.
    pub fn read_present(&mut self, machine: &impl Machine, view: &View) -> Result<()> {
        let mut all: BTreeSet<_> = self.reset.keys().cloned().collect();
        for path in &self.files {
            all.extend(keys(machine, view, path)?);
        }
        self.before = all
            .iter()
            .map(|key| (key.clone(), machine.sysctl(key)))
            .collect();
        Ok(())
    }
}

impl Kind for Sysctls {
    fn add_checks(&self, checks: &mut Checks, _: &View, _: Option<&Kubelet>) -> Result<()> {
        if !self.before.is_empty() {
            checks.hold_for(Checks::AFTER_ACTION);
            checks.workloads = true;
        }
        Ok(())
    }

    /// Only the update's own keys are set: others may have been changed since the boot.
    async fn activate(&self, node: &Node<'_, impl Machine>) -> Result<()> {
        if self.before.is_empty() {
            return Ok(());
        }
        tracing::info!("apply the sysctls");
        if node.direction == Direction::Apply {
            // First, since a file of the node's own may set such a key too.
            set_all(node.machine, self.reset.iter())?;
        }
        let prefixes: Vec<_> = self
            .before
            .keys()
            .map(|key| format!("--prefix=/{key}"))
            .collect();
        let prefixes: Vec<_> = prefixes.iter().map(String::as_str).collect();
        let loaded = node
            .machine
            .run("systemd-sysctl", &prefixes)
            .await
            .map(drop);
        match node.direction {
            Direction::Apply => loaded,
            Direction::Undo => {
                let known = self
                    .before
                    .iter()
                    .filter_map(|(key, value)| Some((key, value.as_ref()?)));
                set_all(node.machine, known).and(loaded)
            }
        }
    }

    /// A note for each file that the kernel does not follow. systemd skips a key
    /// that is missing or read-only, and a later file wins without a message.
    fn notes(&self, node: &Node<impl Machine>) -> Vec<String> {
        let note = |path: &String| {
            let text = node.store.tree.text(path).ok()??;
            let settings = sysctl_settings(&text).into_iter();
            let plain = settings.filter(|(key, _)| !is_pattern(key) && !key.contains(".."));
            let unmet = plain.filter_map(|(key, wanted)| match node.machine.sysctl(&key) {
                None => Some(format!("the kernel has no {key}")),
                Some(found) if found.split_whitespace().eq(wanted.split_whitespace()) => None,
                Some(_) => Some(format!("{key} has another value")),
            });
            let unmet = text::some_of(unmet, 5);
            let remedy = "check the keys, and whether a later file in sysctl.d sets them";
            (!unmet.is_empty()).then(|| format!("not all of {path} took effect: {unmet}; {remedy}"))
        };
        self.files.iter().filter_map(note).collect()
    }
}
