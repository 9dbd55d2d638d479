//! From all sources to one pool's rendered config.
//!
//! The templates come first, then the pool's MachineConfigs, then what its
//! KubeletConfigs and ContainerRuntimeConfigs come to. The generated
//! MachineConfigs are made anew here each time and never read from the cluster,
//! so no order of events can render a pool without them.

mod held;
mod layers;
mod merge;
mod name;
mod parts;
mod pools;
mod revert;
mod revisions;
mod runtime;
mod settings;
mod source;
mod strict;
mod templates;
mod verdict;

use kube::{Resource, ResourceExt};

pub use held::{Earlier, Held, Versions, render_held, standing_holds, unheld_version};
pub use layers::Override;
pub use name::changes_nothing;
pub use parts::{Change, Parts};
pub use pools::{check_selector, conventional_pool, default_pools};
pub use revisions::{restored_machine_config, secret_revisions};
pub use settings::SELECTOR as POOL_SELECTOR;
pub use source::{DecodeCache, is_source, rendered_for, unselected};
pub use strict::decode_json;
pub use templates::templates;
pub use verdict::{Verdict, unmatched, verdicts};

use self::{merge::Merge, templates::Templates};
use crate::{
    api::{
        ContainerRuntimeConfig, ControllerConfigSpec, KubeletConfig, MachineConfig,
        MachineConfigPool,
        names::{
            GENERATED_BY_ANNOTATION, GENERATED_LABEL, GENERATED_RENDERED, GENERATED_SOURCE,
            ROLE_LABEL, WORKER,
        },
        selects,
    },
    config::{Entry, NodeConfig, Source},
    field::Report,
    ignition::Budget,
    kubelet, limits,
    paths::{AUTO_SIZING, AUTO_SIZING_ON, KUBELET_DROP_IN},
    plain,
    problem::{ObjectRef, Problem, Problems},
    secret::SecretRef,
    text::some_of,
};

/// Everything in the cluster, in any order. Rendering picks what a pool selects.
#[derive(Clone)]
pub struct Inputs<'a> {
    pub controller: &'a ControllerConfigSpec,
    pub pools: Vec<&'a MachineConfigPool>,
    pub machine_configs: Vec<&'a MachineConfig>,
    pub kubelet_configs: Vec<&'a KubeletConfig>,
    pub runtime_configs: Vec<&'a ContainerRuntimeConfig>,
}

/// A pool's rendered config.
#[derive(Clone, Debug)]
pub struct Rendered {
    pub name: String,
    pub machine_config: MachineConfig,
    /// What `machine_config` decodes to.
    pub config: NodeConfig,
    /// The MachineConfigs that it was merged from, in order.
    pub sources: Vec<String>,
    /// The pool's `99-<pool>-generated-*` configs, for people to read.
    pub generated: Vec<MachineConfig>,
    pub warnings: Vec<Problem>,
}

/// Renders one pool, or reports everything that is wrong with its sources.
pub fn render(inputs: &Inputs, pool: &MachineConfigPool) -> Result<Rendered, Problems> {
    render_with(inputs, pool, &mut DecodeCache::default())
}

/// Like [`render`], with a cache that several pools share.
fn render_with(
    inputs: &Inputs,
    pool: &MachineConfigPool,
    cache: &mut DecodeCache,
) -> Result<Rendered, Problems> {
    if inputs.controller.restore {
        return Ok(Rendered::of(pool, NodeConfig::default()));
    }
    let templates = Templates::new(inputs.controller)?;
    let report = Report::new(ObjectRef::of(pool));
    let selector = pool.spec.machine_config_selector.as_ref();
    check_selector(selector, "spec.machineConfigSelector", &report);
    let mut merge = Merge::default();
    merge.problems = report.finish();

    let base = templates.of_role(pools::template_role(pool));
    let written = selected(inputs, pool);
    let kubelet = generated_kubelet(inputs, pool, templates, &mut merge.problems);
    let runtime = generated_runtime(inputs, pool, &mut merge.problems);

    let mut budget = Budget::default();
    for config in &base {
        source::add(config, &mut merge, &mut budget);
    }
    for config in &written {
        cache.add(config, &mut merge, &mut budget);
    }
    if kubelet
        .as_ref()
        .is_some_and(|k| k.file(KUBELET_DROP_IN).is_some())
    {
        merge.reserve_kubelet_drop_in(|name| base.iter().any(|t| t.name_any() == name));
    }
    let translated = [("kubelet", kubelet), ("containerruntime", runtime)];
    let translated = translated.into_iter().filter_map(|(what, config)| {
        let name = format!("99-{}-generated-{what}", pool.name());
        Some(generated(&name, pool.name(), &config?))
    });
    let translated: Vec<_> = translated.collect();
    for config in &translated {
        source::add(config, &mut merge, &mut budget);
    }

    let (config, mut problems) = merge.finish();
    for (_, secret) in config
        .secrets()
        .filter(|(_, secret)| secret.version.is_some())
    {
        let problem = Problem::error("only a rendered config has a secret's version", "remove it");
        problems.push(secret.locate(problem, &written));
    }
    let warnings = Problems::check(problems)?;
    let sources: Vec<_> = base.iter().chain(written).chain(&translated).collect();
    let rendered = Rendered::of(pool, config);
    check_size(&rendered.machine_config, pool, &sources)?;
    Ok(Rendered {
        sources: sources.iter().map(|source| source.name_any()).collect(),
        generated: translated,
        warnings,
        ..rendered
    })
}

/// Whether the pool selects one of the MachineConfigs, or other settings select it.
pub fn has_sources(inputs: &Inputs, pool: &MachineConfigPool) -> bool {
    !selected(inputs, pool).is_empty()
        || !settings::applying(&inputs.kubelet_configs, &inputs.pools, pool).is_empty()
        || !settings::applying(&inputs.runtime_configs, &inputs.pools, pool).is_empty()
}

/// What one MachineConfig, taken alone, asks of a node.
pub fn decode(config: &MachineConfig) -> Result<NodeConfig, Problems> {
    let (config, problems) = examine(config);
    Problems::check(problems).map(|_| config)
}

/// Decodes as much as is valid, and lists the errors and warnings.
pub fn examine(config: &MachineConfig) -> (NodeConfig, Vec<Problem>) {
    let mut merge = Merge::default();
    source::add(config, &mut merge, &mut Budget::default());
    merge.finish()
}

impl Rendered {
    /// Gives each reference to a Secret the version of its copy, where `version` knows one.
    #[must_use]
    pub fn with_secret_versions(
        mut self,
        pool: &MachineConfigPool,
        version: impl Fn(&SecretRef) -> Option<String>,
    ) -> Self {
        if self.config.secrets().next().is_none() {
            return self;
        }
        set_secret_versions(&mut self.config, version);
        Self {
            sources: self.sources,
            generated: self.generated,
            warnings: self.warnings,
            ..Self::of(pool, self.config)
        }
    }

    /// The pool's rendered config that means `config`.
    pub fn of(pool: &MachineConfigPool, config: NodeConfig) -> Self {
        let name = name::rendered_name(pool.name(), &config);
        let mut machine_config = stamped(&name, GENERATED_RENDERED, &config);
        let owner = pool.controller_owner_ref(&());
        machine_config.metadata.owner_references = owner.map(|owner| vec![owner]);
        Self {
            name,
            machine_config,
            config,
            sources: Vec::new(),
            generated: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

fn set_secret_versions(config: &mut NodeConfig, version: impl Fn(&SecretRef) -> Option<String>) {
    for entry in config.paths.values_mut() {
        let Entry::Unresolved { source, .. } = entry else {
            continue;
        };
        match source {
            Source::Secret(secret) => secret.version = version(secret),
            Source::Download(all) => {
                for secret in all.iter_mut().flat_map(|download| &mut download.secret) {
                    secret.version = version(secret);
                }
            }
            Source::Template(_) => {}
        }
    }
}

/// `worker`'s configs by name, then the others by name, so that a custom pool's own configs win.
fn selected<'a>(inputs: &Inputs<'a>, pool: &MachineConfigPool) -> Vec<&'a MachineConfig> {
    let selector = pool.spec.machine_config_selector.as_ref();
    let mut configs = inputs.machine_configs.clone();
    configs.retain(|config| selects(selector, config.labels()) && is_source(config));
    configs.sort_by_key(|config| {
        let role = config.labels().get(ROLE_LABEL);
        (
            role.is_none_or(|role| role != WORKER),
            &config.metadata.name,
        )
    });
    configs
}

fn generated_kubelet(
    inputs: &Inputs,
    pool: &MachineConfigPool,
    templates: Templates,
    problems: &mut Vec<Problem>,
) -> Option<NodeConfig> {
    let (layers, found) = settings::layers(&inputs.kubelet_configs, &inputs.pools, pool);
    problems.extend(found);
    let mut settings = layers.merged();
    let mut files = Vec::new();
    if settings.remove(kubelet::AUTO_SIZING) == Some(true.into()) {
        files.push((AUTO_SIZING.into(), format!("{AUTO_SIZING_ON}\n").into()));
    }
    if !settings.is_empty() {
        settings.extend(templates.kubelet);
        files.push((KUBELET_DROP_IN.into(), kubelet::drop_in(settings)));
    }
    (!layers.objects.is_empty()).then(|| with_files(files))
}

fn generated_runtime(
    inputs: &Inputs,
    pool: &MachineConfigPool,
    problems: &mut Vec<Problem>,
) -> Option<NodeConfig> {
    let (layers, found) = settings::layers(&inputs.runtime_configs, &inputs.pools, pool);
    problems.extend(found);
    (!layers.objects.is_empty()).then(|| with_files(runtime::files(&layers.merged())))
}

/// A config of plain files, at paths that are constants of this crate.
fn with_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> NodeConfig {
    let entry = |(path, bytes): (String, _)| Some((path.parse().ok()?, Entry::plain_file(bytes)));
    NodeConfig {
        paths: files.into_iter().filter_map(entry).collect(),
        ..NodeConfig::default()
    }
}

fn generated(name: &str, role: &str, config: &NodeConfig) -> MachineConfig {
    let mut generated = stamped(name, GENERATED_SOURCE, config);
    generated.labels_mut().extend(pools::role_labels(role));
    generated
}

fn stamped(name: &str, kind: &str, config: &NodeConfig) -> MachineConfig {
    let mut stamped = MachineConfig::new(name, plain::encode(config));
    let version = env!("CARGO_PKG_VERSION");
    stamped.metadata.labels = Some([(GENERATED_LABEL.into(), kind.into())].into());
    stamped.metadata.annotations = Some([(GENERATED_BY_ANNOTATION.into(), version.into())].into());
    stamped
}

fn check_size(
    rendered: &MachineConfig,
    pool: &MachineConfigPool,
    sources: &[&MachineConfig],
) -> Result<(), Problems> {
    let size = |config: &MachineConfig| serde_json::to_vec(&config.spec).map_or(0, |s| s.len());
    let bytes = size(rendered);
    if bytes <= limits::RENDERED_BYTES {
        return Ok(());
    }
    let mut sizes: Vec<_> = sources.iter().map(|s| (size(s), s.name_any())).collect();
    sizes.sort_by(|a, b| b.cmp(a));
    let largest = sizes.iter().take(3).filter(|(size, _)| *size >= 1000);
    let largest = largest.map(|(size, name)| format!("{name} ({} kB)", size / 1000));
    let message = format!(
        "the rendered config takes {} kB, past the limit of 1.5 MB; the largest sources are {}",
        bytes.div_ceil(1000),
        some_of(largest, 3)
    );
    let remedy = "give large files a `download`";
    Err(Problem::error(message, remedy)
        .at(&ObjectRef::of(pool), "")
        .into())
}

#[cfg(test)]
mod tests;
