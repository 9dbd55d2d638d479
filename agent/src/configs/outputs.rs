//! What the sources render to. Nothing here talks to the cluster.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Resource, ResourceExt};
use refit_proto::{
    api::{
        ControllerConfigSpec, MachineConfig, MachineConfigPool, PoolConfiguration, names, selects,
    },
    config::NodeConfig,
    node::{Feature, Features},
    problem::Problems,
    render::{self, Inputs, Verdict},
    secret::SecretRef,
    text,
};

use super::sources::{Sources, living};
use crate::{
    cache::{Store, Unreadable},
    secrets::copies::HashedSecret,
};

/// Kept until the sources change, so that a new status costs no decoding.
pub struct Outputs {
    pub templates: Result<Vec<Arc<MachineConfig>>, String>,
    pub pools: BTreeMap<String, Result<PoolOutput, String>>,
    pub verdicts: Vec<Verdict>,
}

pub struct PoolOutput {
    pub target: PoolConfiguration,
    pub rendered: Arc<MachineConfig>,
    /// KubeletConfigs and ContainerRuntimeConfigs, translated for people to read.
    pub generated: Vec<Arc<MachineConfig>>,
    /// Empty if there are none.
    pub warnings: String,
    /// The values that have yet to be copied. Until then, the rest is not to be published.
    pub uncopied: Vec<SecretRef>,
}

impl Outputs {
    pub fn of(controller: &ControllerConfigSpec, sources: &Sources) -> Self {
        let inputs = Inputs {
            controller,
            pools: living(&sources.pools).collect(),
            machine_configs: living(&sources.machine_configs).collect(),
            kubelet_configs: living(&sources.kubelet_configs).collect(),
            runtime_configs: living(&sources.runtime_configs).collect(),
        };
        let pools = inputs.pools.iter().map(|pool| {
            let output = match unreadable_source(sources, pool) {
                Some(cause) if !controller.restore => Err(cause),
                _ => PoolOutput::of(&inputs, &sources.secrets, pool),
            };
            (pool.name().to_owned(), output)
        });
        Self {
            templates: render::templates(controller)
                .map(shared)
                .map_err(|e| e.to_string()),
            pools: pools.collect(),
            verdicts: render::verdicts(&inputs),
        }
    }

    /// The warnings of a pool that renders.
    pub fn warnings(&self, pool: &str) -> Option<&str> {
        Some(&self.pools.get(pool)?.as_ref().ok()?.warnings)
    }
}

impl PoolOutput {
    fn of(
        inputs: &Inputs,
        secrets: &Store<HashedSecret>,
        pool: &MachineConfigPool,
    ) -> Result<Self, String> {
        let rendered = render::render(inputs, pool).map_err(|problems| problems.to_string())?;
        require_secrets(inputs, secrets, &rendered.config)?;
        let mut rendered = rendered.with_secret_versions(pool, |it| secrets.version(it).ok()?);
        let used = || rendered.config.secrets().map(|(_, secret)| secret);
        let uncopied = used().filter(|it| it.version.is_none()).cloned().collect();
        let copies = Vec::from_iter(used().filter_map(SecretRef::copy_name)).join(",");
        // The rollout reads this from the metadata cache, also of configs that an earlier leader rendered.
        let required = Features::of(&Feature::needed_by(&rendered.config));
        let annotations = rendered.machine_config.annotations_mut();
        annotations.insert(
            names::REQUIRED_FEATURES_ANNOTATION.into(),
            required.to_string(),
        );
        let parts = refit_proto::render::Parts::of(&rendered.config);
        annotations.insert(names::PARTS_ANNOTATION.into(), parts.to_string());
        if !copies.is_empty() {
            annotations.insert(names::SECRET_COPIES_ANNOTATION.into(), copies);
        }
        Ok(Self {
            uncopied,
            target: PoolConfiguration::new(&rendered.name, rendered.sources),
            rendered: rendered.machine_config.into(),
            generated: shared(rendered.generated),
            warnings: text::some_of(&rendered.warnings, 3),
        })
    }
}

fn require_secrets(
    inputs: &Inputs,
    secrets: &Store<HashedSecret>,
    config: &NodeConfig,
) -> Result<(), String> {
    if !secrets.synced && config.secrets().next().is_some() {
        let namespace = names::NAMESPACE;
        return Err(format!(
            "the agent cannot list the Secrets in {namespace}; upgrade Refit's manifests"
        ));
    }
    let missing = config.secrets().filter_map(|(_, secret)| {
        Some(secret.problem(&secrets.version(secret).err()?, &inputs.machine_configs))
    });
    Problems::check(missing.collect())
        .map(drop)
        .map_err(|problems| problems.to_string())
}

fn shared(configs: Vec<MachineConfig>) -> Vec<Arc<MachineConfig>> {
    configs.into_iter().map(Arc::new).collect()
}

/// Rendering without an unreadable source would take its settings off the nodes.
fn unreadable_source(sources: &Sources, pool: &MachineConfigPool) -> Option<String> {
    fn first<K: Resource<DynamicType = ()>>(
        store: &Store<K>,
        applies: impl Fn(&Unreadable) -> bool,
    ) -> Option<String> {
        let (name, object) = store
            .unreadable
            .iter()
            .find(|(_, object)| applies(object))?;
        Some(format!(
            "{} {name} cannot be read ({}); fix or delete it",
            K::kind(&()),
            object.error
        ))
    }
    let selected = |object: &Unreadable| {
        let labels = object.metadata.labels.clone().unwrap_or_default();
        selects(pool.spec.machine_config_selector.as_ref(), &labels)
    };
    // A pool can inherit the settings of `worker`.
    let inherited = sources.pools.objects.get(names::WORKER).filter(|_| {
        let role = BTreeMap::from([(names::ROLE_LABEL.to_owned(), names::WORKER.to_owned())]);
        selects(pool.spec.machine_config_selector.as_ref(), &role)
    });
    let selecting = |object: &Unreadable| {
        let mut pools = [pool].into_iter().chain(inherited.map(|worker| &**worker));
        pools.any(|pool| selects(object.pool_selector.as_ref(), pool.labels()))
    };
    first(&sources.machine_configs, selected)
        .or_else(|| first(&sources.kubelet_configs, selecting))
        .or_else(|| first(&sources.runtime_configs, selecting))
}
