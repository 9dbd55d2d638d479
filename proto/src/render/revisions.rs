//! The revisions of sources: made from the live objects, and turned back into objects.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use super::{Inputs, is_source, selected, settings};
use crate::{
    api::{
        MachineConfig, MachineConfigPool, Revision, SourceKind, SourceRef, SourceRevisionSpec,
        names::{CONTROLLER_CONFIG, ROLE_LABEL},
    },
    config::NodeConfig,
};

fn named(kind: SourceKind, objects: &[&impl ResourceExt]) -> Vec<SourceRef> {
    let objects = objects.iter();
    objects
        .map(|object| SourceRef::new(kind, object.name_any()))
        .collect()
}

fn revision_of(
    source: SourceRef,
    role: Option<&String>,
    spec: &impl Serialize,
) -> SourceRevisionSpec {
    SourceRevisionSpec {
        source,
        role: role.cloned(),
        contents: json!(spec),
    }
}

impl Inputs<'_> {
    /// The sources that the pool is rendered from, without Secrets.
    pub fn sources_of(&self, pool: &MachineConfigPool) -> Vec<SourceRef> {
        let kubelet = settings::applying(&self.kubelet_configs, &self.pools, pool);
        let runtime = settings::applying(&self.runtime_configs, &self.pools, pool);
        let mut sources = named(SourceKind::MachineConfig, &selected(self, pool));
        sources.extend(named(SourceKind::KubeletConfig, &kubelet));
        sources.extend(named(SourceKind::ContainerRuntimeConfig, &runtime));
        sources.push(SourceRef::new(
            SourceKind::ControllerConfig,
            CONTROLLER_CONFIG,
        ));
        sources
    }

    /// The present revision of each source that is `wanted`. They are made one at a time, since they can be large.
    pub fn revisions(
        &self,
        wanted: impl Fn(&SourceRef) -> bool + Copy,
    ) -> impl Iterator<Item = SourceRevisionSpec> {
        let source = move |kind, name: String| Some(SourceRef::new(kind, name)).filter(wanted);
        let machine = self.machine_configs.iter().filter_map(move |config| {
            let source = source(SourceKind::MachineConfig, config.name_any())?;
            let role = config.labels().get(ROLE_LABEL);
            is_source(config).then(|| revision_of(source, role, &config.spec))
        });
        let kubelet = self.kubelet_configs.iter().filter_map(move |config| {
            let source = source(SourceKind::KubeletConfig, config.name_any())?;
            Some(revision_of(source, None, &config.spec))
        });
        let runtime = self.runtime_configs.iter().filter_map(move |config| {
            let source = source(SourceKind::ContainerRuntimeConfig, config.name_any())?;
            Some(revision_of(source, None, &config.spec))
        });
        let controller = source(SourceKind::ControllerConfig, CONTROLLER_CONFIG.to_owned());
        let controller = controller.map(|source| revision_of(source, None, self.controller));
        machine.chain(kubelet).chain(runtime).chain(controller)
    }
}

/// The revisions of the Secrets that a rendered config refers to.
pub fn secret_revisions(config: &NodeConfig) -> BTreeMap<SourceRef, Revision> {
    let mut by_name = BTreeMap::<&str, BTreeMap<&str, &str>>::new();
    for (_, secret) in config.secrets() {
        let version = secret
            .version
            .as_deref()
            .map(|version| (&*secret.key, version));
        by_name.entry(&secret.name).or_default().extend(version);
    }
    let revisions = by_name.into_iter().map(|(name, versions)| {
        let source = SourceRef::new(SourceKind::Secret, name);
        (source, Revision::of_secret(versions))
    });
    revisions.collect()
}

/// The MachineConfig of a revision. The pool selected it then, so it gets labels that the pool selects now.
pub fn restored_machine_config(
    revision: &SourceRevisionSpec,
    pool: &MachineConfigPool,
) -> serde_json::Result<MachineConfig> {
    let spec = serde_json::from_value(revision.contents.clone())?;
    let mut config = MachineConfig::new(&revision.source.name, spec);
    let labels = config.labels_mut();
    labels.extend(
        revision
            .role
            .clone()
            .map(|role| (ROLE_LABEL.to_owned(), role)),
    );
    if let Some(selector) = &pool.spec.machine_config_selector {
        satisfy(selector, labels);
    }
    Ok(config)
}

fn satisfy(selector: &LabelSelector, labels: &mut BTreeMap<String, String>) {
    for expression in selector.match_expressions.iter().flatten() {
        let (key, values) = (
            &expression.key,
            expression.values.as_deref().unwrap_or_default(),
        );
        let is_listed = labels.get(key).is_some_and(|value| values.contains(value));
        match expression.operator.as_str() {
            "In" if !is_listed => {
                labels.extend(values.first().map(|value| (key.clone(), value.clone())))
            }
            "Exists" => drop(labels.entry(key.clone()).or_default()),
            "NotIn" if is_listed => drop(labels.remove(key)),
            "DoesNotExist" => drop(labels.remove(key)),
            _ => {}
        }
    }
    labels.extend(selector.match_labels.clone().unwrap_or_default());
}
