//! What the sources render to. Nothing here talks to the cluster.
//!
//! A rendered config is as large as all its sources together, so none is kept.
//! What stays is a summary, and the sources from which to render it again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Resource, ResourceExt};
use refit_proto::{
    api::{
        ControllerConfig, MachineConfig, MachineConfigPool, PoolConfiguration, SourceRef, names,
        selects,
    },
    config::NodeConfig,
    hold::{self, Hold},
    node::{Feature, Features},
    problem::Problems,
    render::{self, DecodeCache, Earlier, Held, Inputs, Verdict},
    rollout::{commands, history::Revisions, withdrawal::Software},
    secret::SecretRef,
    text,
};

use super::sources::{Sources, living};
use crate::{
    cache::{Store, Unreadable, pack},
    secrets::copies::HashedSecret,
};

/// Kept until the sources change, so that a new status costs no decoding.
pub struct Outputs {
    pub templates: Result<Vec<Arc<MachineConfig>>, String>,
    pub verdicts: Vec<Verdict>,
    /// For each MachineConfig that is a source, whether each living pool selects it.
    pub selections: BTreeMap<String, Vec<bool>>,
    pub renderer: Arc<Renderer>,
}

/// The sources at one moment.
pub struct Renderer {
    controller: Arc<ControllerConfig>,
    sources: Sources,
    decoded: Mutex<DecodeCache>,
    pub fingerprint: u64,
    /// The present revision of each source but the Secrets.
    pub revisions: Revisions,
}

pub struct PoolOutput {
    pub target: PoolConfiguration,
    /// The rendered config's metadata.
    pub metadata: ObjectMeta,
    /// KubeletConfigs and ContainerRuntimeConfigs, translated for people to read.
    pub generated: Vec<Arc<MachineConfig>>,
    /// Empty if there are none.
    pub warnings: String,
    /// The values that have yet to be copied. Until then, the rest is not to be published.
    pub uncopied: Vec<SecretRef>,
    /// The revisions of the Secrets that the target refers to.
    pub secrets: Revisions,
    pub software: Software,
    /// The holds that still stand.
    pub holds: Vec<Hold>,
    /// As in [`Held`].
    pub pinned: Option<BTreeSet<SourceRef>>,
    pub renderer: Arc<Renderer>,
}

impl PoolOutput {
    pub fn held_sources(&self) -> BTreeSet<SourceRef> {
        let held = self.holds.iter().map(|hold| &hold.source);
        held.chain(self.pinned.iter().flatten()).cloned().collect()
    }
}

impl Outputs {
    pub fn of(controller: Arc<ControllerConfig>, sources: Sources, fingerprint: u64) -> Self {
        let mut renderer = Renderer {
            controller,
            sources,
            decoded: Mutex::default(),
            fingerprint,
            revisions: Revisions::new(),
        };
        let revisions = renderer
            .inputs()
            .revisions(|_| true)
            .map(|spec| (spec.source.clone(), spec.revision()))
            .collect();
        renderer.revisions = revisions;
        let renderer = Arc::new(renderer);
        let inputs = renderer.inputs();
        let sources = inputs
            .machine_configs
            .iter()
            .filter(|config| render::is_source(config));
        let selections = sources.map(|config| {
            let selectors = inputs
                .pools
                .iter()
                .map(|pool| &pool.spec.machine_config_selector);
            let selecting = selectors.map(|selector| selects(selector.as_ref(), config.labels()));
            (config.name_any(), selecting.collect())
        });
        Self {
            templates: render::templates(inputs.controller)
                .map(shared)
                .map_err(|e| e.to_string()),
            verdicts: render::verdicts(&inputs),
            selections: selections.collect(),
            renderer,
        }
    }
}

impl Renderer {
    pub fn pool(&self, name: &str) -> Option<&MachineConfigPool> {
        self.sources.pools.objects.get(name).map(|pool| &**pool)
    }

    pub fn is_restoring(&self) -> bool {
        self.controller.spec.restore
    }

    /// Fails if the agent cannot tell what the pool's sources say.
    pub fn standing_holds(&self, pool: &MachineConfigPool) -> Result<Vec<Hold>, String> {
        if let Some(cause) = unreadable_source(&self.sources, pool).filter(|_| !self.is_restoring())
        {
            return Err(cause);
        }
        let holds = hold::holds(pool);
        if holds.is_empty() {
            return Ok(holds);
        }
        if !self.sources.secrets.synced && holds.iter().any(|hold| hold.source.is_secret()) {
            return Err(cannot_list_secrets());
        }
        // A Secret that is deleted and created again with the same value has not been edited.
        let versions = |secret: &SecretRef| {
            self.sources.secrets.version(secret).unwrap_or_else(|_| {
                let mut own = holds
                    .iter()
                    .filter(|hold| hold.source.is_secret() && hold.source.name == secret.name);
                own.find_map(|hold| {
                    hold.from
                        .as_ref()?
                        .versions()
                        .get(&*secret.key)
                        .map(ToString::to_string)
                })
            })
        };
        Ok(render::standing_holds(&self.inputs(), pool, &versions))
    }

    /// The revisions that the pool uses, without Secrets.
    pub fn revisions_of(&self, pool: &MachineConfigPool, holds: &[Hold]) -> Revisions {
        let sources = self.inputs().sources_of(pool).into_iter();
        let mut revisions: Revisions = sources
            .filter_map(|source| Some((source.clone(), self.revisions.get(&source)?.clone())))
            .collect();
        for hold in holds.iter().filter(|hold| !hold.source.is_secret()) {
            revisions.remove(&hold.source);
            revisions.extend(hold.to.clone().map(|to| (hold.source.clone(), to)));
        }
        revisions
    }

    pub fn inputs(&self) -> Inputs<'_> {
        let sources = &self.sources;
        Inputs {
            controller: &self.controller.spec,
            pools: living(&sources.pools).collect(),
            machine_configs: living(&sources.machine_configs).collect(),
            kubelet_configs: living(&sources.kubelet_configs).collect(),
            runtime_configs: living(&sources.runtime_configs).collect(),
        }
    }

    fn decoded(&self) -> MutexGuard<'_, DecodeCache> {
        self.decoded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees what the pools have shared, once all are rendered.
    pub fn clear_cache(&self) {
        *self.decoded() = DecodeCache::default();
    }

    /// The summary and the rendered config. It can take a while.
    pub fn render(
        self: Arc<Self>,
        pool: &str,
        earlier: &Earlier,
    ) -> Result<(PoolOutput, MachineConfig), String> {
        let (inputs, secrets) = (self.inputs(), &self.sources.secrets);
        let pool = self.pool(pool).ok_or("the pool is gone")?;
        let mut holds = self.standing_holds(pool)?;
        let versions = |secret: &SecretRef| secrets.version(secret).ok().flatten();
        let held = render::render_held(
            &inputs,
            pool,
            &holds,
            earlier,
            &versions,
            &mut self.decoded(),
        );
        let Held {
            mut rendered,
            pinned,
        } = held.map_err(|problems| problems.to_string())?;
        require_secrets(&inputs, secrets, &rendered.config)?;
        let used = || rendered.config.secrets().map(|(_, secret)| secret);
        // Nothing is left to hold of a Secret that is gone and that no config names.
        holds.retain(|Hold { source, .. }| {
            !source.is_secret()
                || secrets.objects.contains_key(&source.name)
                || used().any(|secret| *secret.name == source.name)
        });
        let uncopied = used()
            .filter(|secret| secret.version.is_none())
            .cloned()
            .collect();
        let copies = used()
            .filter_map(SecretRef::copy_name)
            .collect::<Vec<_>>()
            .join(",");
        // The rollout reads this from the metadata cache, also of configs that an earlier leader rendered.
        let required = Features::of(&Feature::needed_by(&rendered.config));
        let annotations = rendered.machine_config.annotations_mut();
        annotations.insert(
            names::REQUIRED_FEATURES_ANNOTATION.into(),
            required.to_string(),
        );
        let parts = render::Parts::of(&rendered.config);
        annotations.insert(names::PARTS_ANNOTATION.into(), parts.to_string());
        if !copies.is_empty() {
            annotations.insert(names::SECRET_COPIES_ANNOTATION.into(), copies);
        }
        let mut target = match hold::pin(pool).filter(|pin| pin.to == rendered.name) {
            Some(pin) => commands::recorded(pool, pin.to),
            None => PoolConfiguration::default(),
        };
        if target.source.is_empty() {
            target = PoolConfiguration::new(&rendered.name, rendered.sources);
        }
        pack::configuration(&mut target);
        let output = PoolOutput {
            uncopied,
            secrets: render::secret_revisions(&rendered.config),
            software: Software::of(&rendered.config),
            holds,
            pinned,
            target,
            metadata: rendered.machine_config.metadata.clone(),
            generated: shared(rendered.generated),
            warnings: text::some_of(&rendered.warnings, 3),
            renderer: self,
        };
        Ok((output, rendered.machine_config))
    }
}

fn cannot_list_secrets() -> String {
    let namespace = names::NAMESPACE;
    format!("the agent cannot list the Secrets in {namespace}; upgrade Refit's manifests")
}

fn require_secrets(
    inputs: &Inputs,
    secrets: &Store<HashedSecret>,
    config: &NodeConfig,
) -> Result<(), String> {
    if !secrets.synced && config.secrets().next().is_some() {
        return Err(cannot_list_secrets());
    }
    let is_gone = |copy: String| !secrets.objects.contains_key(&copy);
    if let Some((_, secret)) = config
        .secrets()
        .find(|(_, secret)| secret.copy_name().is_some_and(is_gone))
    {
        return Err(format!(
            "`refit undo` needs an earlier value of the {secret}, but its copy has been deleted; \
             correct the Secret, or lift the hold with `refit retry`"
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
