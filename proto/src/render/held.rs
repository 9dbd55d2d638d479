//! Rendering a pool in which `refit undo` holds some sources.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use serde_json::from_value;

use super::{
    Change, DecodeCache, Inputs, Parts, Rendered, decode, examine, render, render_with,
    revert::revert, revisions::restored_machine_config, secret_revisions, selected,
    set_secret_versions,
};
use crate::{
    api::{
        ContainerRuntimeConfig, KubeletConfig, MachineConfigPool, Revision, SourceKind, SourceRef,
        SourceRevisionSpec,
    },
    config::NodeConfig,
    hold::{self, Hold},
    problem::{ObjectRef, Problem, Problems},
    secret::SecretRef,
};

/// The version of the copy that has a key's present value, if there is one.
pub type Versions<'a> = &'a dyn Fn(&SecretRef) -> Option<String>;

/// What a pool's holds and its pin refer to, as far as that still exists.
#[derive(Clone, Debug, Default)]
pub struct Earlier {
    pub revisions: BTreeMap<Revision, SourceRevisionSpec>,
    /// The pin's undone config, and the config that the pin goes back to.
    pub pinned: Option<(NodeConfig, NodeConfig)>,
}

pub struct Held {
    pub rendered: Rendered,
    /// The MachineConfigs of which the pin holds an entry. `None` if there is no pin, or nothing is left for it to hold.
    pub pinned: Option<BTreeSet<SourceRef>>,
}

/// The pool's holds, without those that are lifted or whose sources have been edited since.
pub fn standing_holds(inputs: &Inputs, pool: &MachineConfigPool, versions: Versions) -> Vec<Hold> {
    let mut holds = hold::holds(pool);
    holds.retain(|hold| !hold.lifted);
    if holds.is_empty() || inputs.controller.restore {
        return holds;
    }
    let sources = inputs.sources_of(pool);
    let is_unedited = |hold: &&Hold| {
        let source = &hold.source;
        let mut live = inputs.revisions(|other| other == source && sources.contains(other));
        live.next().map(|live| live.revision()) == hold.from
    };
    let mut seen = BTreeSet::new();
    let firsts = holds
        .iter()
        .filter(|hold| !hold.source.is_secret() && seen.insert(&hold.source));
    let unedited: BTreeSet<_> = firsts
        .filter(is_unedited)
        .map(|hold| hold.source.clone())
        .collect();
    let mut held_versions = BTreeMap::new();
    holds.retain(|hold| {
        if hold.source.is_secret() {
            continues_its_keys(hold, versions, &mut held_versions)
        } else {
            unedited.contains(&hold.source)
        }
    });
    holds
}

/// Each key of a Secret has a chain of holds of its own. Returns whether this hold starts where
/// the chains of its keys have got to, and if so moves them on in `held`.
fn continues_its_keys(
    hold: &Hold,
    versions: Versions,
    held: &mut BTreeMap<(String, String), String>,
) -> bool {
    let id = |key: &str| (hold.source.name.clone(), key.to_owned());
    let mut undone = hold.from.iter().flat_map(Revision::versions);
    let continues = undone.all(|(key, version)| {
        let secret = SecretRef {
            name: hold.source.name.clone(),
            key: key.to_owned(),
            version: None,
        };
        held.get(&id(key))
            .cloned()
            .or_else(|| versions(&secret))
            .as_deref()
            == Some(version)
    });
    let earlier = hold
        .to
        .iter()
        .flat_map(Revision::versions)
        .filter(|_| continues);
    held.extend(earlier.map(|(key, version)| (id(key), version.to_owned())));
    continues
}

/// Renders the pool with the versions of its Secrets, and with its standing `holds` and its pin applied.
pub fn render_held(
    inputs: &Inputs,
    pool: &MachineConfigPool,
    holds: &[Hold],
    earlier: &Earlier,
    versions: Versions,
    cache: &mut DecodeCache,
) -> Result<Held, Problems> {
    if inputs.controller.restore {
        let rendered = render_with(inputs, pool, cache)?;
        let pinned = hold::pin(pool).map(|_| BTreeSet::new());
        return Ok(Held { rendered, pinned });
    }
    let mut rendered = if holds.is_empty() {
        render_with(inputs, pool, cache)?
    } else {
        render_earlier(inputs, pool, holds, earlier)?
    };
    let mut pinned = None;
    if let Some(pin) = hold::pin(pool) {
        let (from, to) = earlier.pinned.as_ref().ok_or_else(|| {
            let what = format!("the rendered configs {} and {}", pin.from, pin.to);
            unusable(pool, &what, "one has been deleted")
        })?;
        pinned = apply_pin(inputs, pool, from, to, &mut rendered)?;
    }
    let steps = secret_steps(holds, earlier);
    let held_version = |secret: &SecretRef| {
        let own = steps.iter().filter(|step| step.applies_to(secret));
        let back = own.map(|step| (&step.from, &step.to));
        Some(follow(versions(secret)?, back))
    };
    let holds_a_value = rendered.config.secrets().any(|(_, secret)| {
        let mut of_pin = steps
            .iter()
            .filter(|step| step.is_pin && step.applies_to(secret));
        of_pin.any(|step| held_version(secret).as_ref() == Some(&step.to))
            && held_version(secret) != versions(secret)
    });
    Ok(Held {
        pinned: pinned.or(holds_a_value.then(BTreeSet::new)),
        rendered: rendered.with_secret_versions(pool, held_version),
    })
}

/// The version that the agent last found for a Secret's value, given the one in the pool's target.
pub fn unheld_version(
    pool: &MachineConfigPool,
    earlier: &Earlier,
    held: &SecretRef,
) -> Option<String> {
    let steps = secret_steps(&hold::holds(pool), earlier);
    let own = steps.iter().rev().filter(|step| step.applies_to(held));
    let forward = own.map(|step| (&step.to, &step.from));
    Some(follow(held.version.clone()?, forward))
}

fn unusable(pool: &MachineConfigPool, what: &str, why: &str) -> Problem {
    let message = format!("`refit undo` needs {what}, but {why}");
    let remedy = format!(
        "correct the undone source, or lift its hold with `refit retry {}`",
        pool.name()
    );
    Problem::error(message, remedy).at(&ObjectRef::of(pool), "")
}

fn render_earlier(
    inputs: &Inputs,
    pool: &MachineConfigPool,
    holds: &[Hold],
    earlier: &Earlier,
) -> Result<Rendered, Problems> {
    let (mut machine, mut kubelet, mut runtime, mut controller) = (vec![], vec![], vec![], None);
    for hold in hold::last_of_each(holds).filter(|hold| !hold.source.is_secret()) {
        let Some(to) = &hold.to else { continue };
        let unusable = |why: &str| unusable(pool, &format!("a revision of {}", hold.source), why);
        let revision = earlier.revisions.get(to);
        let revision = revision.ok_or_else(|| unusable("the revision has been deleted"))?;
        let (name, contents) = (&hold.source.name, revision.contents.clone());
        let restored = match hold.source.kind {
            SourceKind::MachineConfig => {
                restored_machine_config(revision, pool).map(|config| machine.push(config))
            }
            SourceKind::KubeletConfig => {
                from_value(contents).map(|spec| kubelet.push(KubeletConfig::new(name, spec)))
            }
            SourceKind::ContainerRuntimeConfig => from_value(contents)
                .map(|spec| runtime.push(ContainerRuntimeConfig::new(name, spec))),
            SourceKind::ControllerConfig => {
                from_value(contents).map(|spec| controller = Some(spec))
            }
            SourceKind::Secret => Ok(()),
        };
        restored.map_err(|_| unusable("the revision cannot be read"))?;
    }
    let inputs = Inputs {
        controller: controller.as_ref().unwrap_or(inputs.controller),
        pools: inputs.pools.clone(),
        machine_configs: replaced(
            &inputs.machine_configs,
            &machine,
            SourceKind::MachineConfig,
            holds,
        ),
        kubelet_configs: replaced(
            &inputs.kubelet_configs,
            &kubelet,
            SourceKind::KubeletConfig,
            holds,
        ),
        runtime_configs: replaced(
            &inputs.runtime_configs,
            &runtime,
            SourceKind::ContainerRuntimeConfig,
            holds,
        ),
    };
    // The pools' shared cache knows sources by name alone.
    render(&inputs, pool)
}

fn replaced<'a, K: ResourceExt>(
    live: &[&'a K],
    restored: &'a [K],
    kind: SourceKind,
    holds: &[Hold],
) -> Vec<&'a K> {
    let is_held = |object: &K| {
        let source = SourceRef::new(kind, object.name_any());
        holds.iter().any(|hold| hold.source == source)
    };
    let live = live.iter().copied().filter(|object| !is_held(object));
    live.chain(restored).collect()
}

/// Returns the MachineConfigs that lose an entry, unless the pin changes nothing.
fn apply_pin(
    inputs: &Inputs,
    pool: &MachineConfigPool,
    from: &NodeConfig,
    to: &NodeConfig,
    rendered: &mut Rendered,
) -> Result<Option<BTreeSet<SourceRef>>, Problems> {
    // Values of Secrets are held apart from the entries that name them.
    let (mut from, mut to) = (from.clone(), to.clone());
    set_secret_versions(&mut from, |_| None);
    set_secret_versions(&mut to, |_| None);
    let misfit = || {
        unusable(
            pool,
            "entries of an earlier target",
            "they do not fit the present sources",
        )
    };
    let reverted = revert(&rendered.config, &from, &to).map_err(|_| misfit())?;
    if reverted == rendered.config {
        return Ok(None);
    }
    let lost = Change::between(&Parts::of(&reverted), &Parts::of(&rendered.config));
    let reverted = Rendered::of(pool, reverted);
    rendered.config = decode(&reverted.machine_config).map_err(|_| misfit())?;
    (rendered.name, rendered.machine_config) = (reverted.name, reverted.machine_config);
    let losers = selected(inputs, pool).into_iter().filter(|config| {
        let own = Parts::of(&examine(config).0);
        Change::between(&Parts::default(), &own).overlaps(&lost)
    });
    let losers = losers.map(|config| SourceRef::new(SourceKind::MachineConfig, config.name_any()));
    Ok(Some(losers.collect()))
}

/// One undone rotation of one key.
struct SecretStep {
    name: String,
    key: String,
    from: String,
    to: String,
    is_pin: bool,
}

impl SecretStep {
    fn applies_to(&self, secret: &SecretRef) -> bool {
        self.name == secret.name && self.key == secret.key
    }
}

/// Follows each step that starts at the version reached so far.
fn follow<'a>(version: String, steps: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    steps.fold(version, |version, (start, end)| {
        if version == *start {
            end.clone()
        } else {
            version
        }
    })
}

fn secret_steps(holds: &[Hold], earlier: &Earlier) -> Vec<SecretStep> {
    let mut steps = Vec::new();
    let mut add = |source: &SourceRef, from: &Revision, to: &Revision, is_pin| {
        let to = to.versions();
        steps.extend(from.versions().into_iter().filter_map(|(key, from)| {
            Some(SecretStep {
                name: source.name.clone(),
                key: key.to_owned(),
                from: from.to_owned(),
                to: to.get(key).filter(|to| **to != from)?.to_string(),
                is_pin,
            })
        }));
    };
    for hold in holds {
        if let (Some(from), Some(to)) = (&hold.from, &hold.to) {
            add(&hold.source, from, to, false);
        }
    }
    if let Some((from, to)) = &earlier.pinned {
        let to = secret_revisions(to);
        for (source, from) in secret_revisions(from) {
            if let Some(to) = to.get(&source) {
                add(&source, &from, to, true);
            }
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_ends_only_the_holds_of_its_own_key() {
        let hold = |from: &str, to: &str| -> Hold {
            let hold = serde_json::json!({"source": "Secret/s", "from": from, "to": to, "undoneTarget": ""});
            from_value(hold).unwrap()
        };
        let holds = [hold("a=3", "a=2"), hold("b=2", "b=1"), hold("a=2", "a=1")];
        for (a, b, expected) in [
            ("3", "2", [true; 3]),
            ("4", "2", [false, true, false]),
            ("3", "3", [true, false, true]),
        ] {
            let versions =
                |secret: &SecretRef| Some(if secret.key == "a" { a } else { b }.to_owned());
            let mut held = BTreeMap::new();
            assert_eq!(
                holds
                    .each_ref()
                    .map(|hold| continues_its_keys(hold, &versions, &mut held)),
                expected
            );
        }
    }
}
