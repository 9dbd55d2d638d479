//! The cluster's objects as they would be after applying and deleting.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use refit_proto::{
    api::{MachineConfigPool, crds},
    manifest::{Object, Objects},
    problem::ObjectRef,
};

pub struct Proposal {
    pub after: Objects,
    /// What is applied or deleted.
    pub touched: Objects,
}

impl Proposal {
    pub fn new(live: &Objects, applied: &Objects, deleted: &[ObjectRef]) -> Result<Self> {
        let (mut after, mut touched) = (live.clone(), applied.clone());
        for (reference, object) in &applied.0 {
            after.insert(over(live.0.get(reference), object.clone()));
        }
        for reference in deleted {
            ensure!(
                !applied.0.contains_key(reference),
                "{reference} is both applied and deleted; drop one of the two"
            );
            let found = live.0.get(reference);
            ensure!(
                found.is_some(),
                "the cluster has no {reference} that could be deleted"
            );
            touched.extend(found.cloned());
            after.0.remove(reference);
        }
        Ok(Self { after, touched })
    }
}

/// A manifest replaces its object, but for what Refit itself wrote there.
fn over(live: Option<&Object>, mut applied: Object) -> Object {
    match (live, &mut applied) {
        (Some(Object::Pool(live)), Object::Pool(pool)) => keep_of_pool(live, pool),
        (None, Object::Pool(pool)) => pool.spec.configuration = Default::default(),
        (Some(Object::Controller(live)), Object::Controller(controller)) => {
            controller.spec.restore |= live.spec.restore;
        }
        _ => {}
    }
    applied
}

/// A manifest of a default pool often has only the fields that it changes.
fn keep_of_pool(live: &MachineConfigPool, pool: &mut MachineConfigPool) {
    let mut labels = live.labels().clone();
    labels.append(pool.labels_mut());
    pool.metadata = live.metadata.clone();
    pool.metadata.labels = Some(labels);
    pool.status = live.status.clone();
    let (spec, live) = (&mut pool.spec, live.spec.clone());
    spec.configuration = live.configuration;
    spec.machine_config_selector = spec
        .machine_config_selector
        .take()
        .or(live.machine_config_selector);
    spec.node_selector = spec.node_selector.take().or(live.node_selector);
    spec.max_unavailable = spec.max_unavailable.or(live.max_unavailable);
}

/// Parses `KIND/NAME`, with the kind in any of the forms that kubectl takes.
pub fn reference(text: &str) -> Result<ObjectRef, String> {
    let split = text.split_once('/').filter(|(_, name)| !name.is_empty());
    let (kind, name) = split.ok_or("write KIND/NAME, such as mc/99-worker-chrony")?;
    let kind = kind.split('.').next().unwrap_or(kind).to_lowercase();
    let kinds = Object::KINDS
        .iter()
        .copied()
        .filter(|kind| *kind != "ControllerConfig");
    let mut known = crds().into_iter().map(|crd| crd.spec.names);
    let found = known.find(|names| {
        let is_short = names
            .short_names
            .iter()
            .flatten()
            .any(|short| *short == kind);
        is_short || names.plural == kind || names.kind.to_lowercase() == kind
    });
    match found.filter(|names| kinds.clone().any(|kind| kind == names.kind)) {
        Some(names) => Ok(ObjectRef {
            kind: names.kind,
            name: name.to_owned(),
        }),
        None => Err(format!(
            "the kind is one of {}",
            kinds.collect::<Vec<_>>().join(", ")
        )),
    }
}
