//! KubeletConfigs and ContainerRuntimeConfigs: which apply to a pool, what
//! they come to together, and what to tell each in its status.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value};

use super::{
    Inputs,
    layers::{Layers, Override},
    pools, runtime,
};
use crate::{
    api::{ContainerRuntimeConfig, KubeletConfig, MachineConfigPool, selects},
    field::Report,
    kubelet,
    problem::{ObjectRef, Problem, Problems},
    text::{printable, some_of, truncate},
};

/// Where an object names its pools.
pub const SELECTOR: &str = "spec.machineConfigPoolSelector";

/// An object whose settings merge by key with those of its kind.
pub trait Settings: Resource<DynamicType = ()> {
    /// Where the settings stand in the object.
    const FIELD: &str;

    fn selector(&self) -> Option<&LabelSelector>;
    fn read(&self, report: &Report) -> Map<String, Value>;
    /// What is wrong with the merged settings as a whole.
    fn conflicts(layers: &Layers) -> Vec<Problem>;
}

impl Settings for KubeletConfig {
    const FIELD: &str = kubelet::FIELD;

    fn selector(&self) -> Option<&LabelSelector> {
        self.spec.machine_config_pool_selector.as_ref()
    }

    fn read(&self, report: &Report) -> Map<String, Value> {
        kubelet::read(&self.spec, report)
    }

    fn conflicts(layers: &Layers) -> Vec<Problem> {
        let mut problems = Vec::new();
        for conflict in kubelet::conflicts(&layers.merged().into()) {
            let problem = Problem::error(conflict.message, conflict.remedy);
            let field = format!("{}.{}", Self::FIELD, conflict.key);
            let setters = layers.setters(conflict.key).into_iter();
            problems.extend(setters.map(|object| problem.clone().at(object, &field)));
        }
        problems
    }
}

impl Settings for ContainerRuntimeConfig {
    const FIELD: &str = runtime::FIELD;

    fn selector(&self) -> Option<&LabelSelector> {
        self.spec.machine_config_pool_selector.as_ref()
    }

    fn read(&self, report: &Report) -> Map<String, Value> {
        let settings = runtime::read(&self.spec.container_runtime_config, report);
        if settings.is_empty() && !report.has_errors() {
            let remedy = "put a setting such as pidsLimit under it";
            report.warn(Self::FIELD, "nothing is set", remedy);
        }
        settings
    }

    fn conflicts(_: &Layers) -> Vec<Problem> {
        Vec::new()
    }
}

/// The pool's objects of one kind: those inherited from `worker`, then its own, each by name.
pub fn applying<'a, K: Settings>(
    all: &[&'a K],
    pools: &[&MachineConfigPool],
    pool: &MachineConfigPool,
) -> Vec<&'a K> {
    let inherited = pools::inherited_labels(pool, pools);
    let own = |config: &K| selects(config.selector(), pool.labels());
    let inherits = |config: &K| inherited.iter().any(|l| selects(config.selector(), l));
    let mut applying = all.to_vec();
    applying.retain(|c| c.meta().deletion_timestamp.is_none() && (own(c) || inherits(c)));
    applying.sort_by_cached_key(|config| (own(config), config.name_any()));
    applying
}

/// The pool's settings of one kind, laid over one another.
pub fn layers<K: Settings>(
    all: &[&K],
    pools: &[&MachineConfigPool],
    pool: &MachineConfigPool,
) -> (Layers, Vec<Problem>) {
    let (mut layers, mut problems) = (Layers::default(), Vec::new());
    for config in applying(all, pools, pool) {
        let report = Report::new(ObjectRef::of(config));
        layers.add(report.object().clone(), config.read(&report));
        problems.extend(report.finish());
    }
    problems.extend(K::conflicts(&layers));
    (layers, problems)
}

/// What became of one KubeletConfig or ContainerRuntimeConfig, over all pools.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub object: ObjectRef,
    /// The pools that it applies to.
    pub pools: BTreeSet<String>,
    /// Its settings that lost to another object's, each with the pools where it did.
    pub overridden: BTreeMap<Override, BTreeSet<String>>,
    pub problems: BTreeSet<Problem>,
}

impl Verdict {
    pub fn accepted(&self) -> bool {
        !self.problems.iter().any(Problem::is_error)
    }

    /// Which settings lost to whom, if any did.
    pub fn overridden_message(&self) -> Option<String> {
        let each = self
            .overridden
            .iter()
            .map(|(lost, pools)| describe(lost, pools));
        (!self.overridden.is_empty()).then(|| some_of(each, 5))
    }

    /// The errors, or else where it applies, what is overridden and the first warnings.
    pub fn message(&self) -> String {
        if !self.accepted() {
            return Problems(self.problems.iter().cloned().collect()).to_string();
        }
        let applies = format!("applies to {}", some_of(&self.pools, 10));
        let warnings = self.problems.iter().take(3);
        let parts = [applies].into_iter().chain(self.overridden_message());
        let parts = parts.chain(warnings.map(|warning| format!("warning: {warning}")));
        parts.collect::<Vec<_>>().join(" | ")
    }

    /// The overrides, as warnings.
    pub fn override_warnings(&self) -> impl Iterator<Item = Problem> {
        self.overridden.iter().map(|(lost, pools)| {
            let field = match lost.key.as_str() {
                kubelet::AUTO_SIZING => "spec",
                _ if self.object.kind == KubeletConfig::kind(&()) => KubeletConfig::FIELD,
                _ => ContainerRuntimeConfig::FIELD,
            };
            Problem::warning(describe(lost, pools), "keep the setting in one of the two")
                .at(&self.object, &format!("{field}.{}", lost.key))
        })
    }
}

fn describe(lost: &Override, pools: &BTreeSet<String>) -> String {
    let (key, pools) = (printable(&truncate(&lost.key, 100)), some_of(pools, 3));
    format!("{key} is overridden by {} in {pools}", lost.winner)
}

/// One for each KubeletConfig and ContainerRuntimeConfig.
pub fn verdicts(inputs: &Inputs) -> Vec<Verdict> {
    let mut verdicts = judge(&inputs.kubelet_configs, &inputs.pools);
    verdicts.extend(judge(&inputs.runtime_configs, &inputs.pools));
    verdicts
}

fn judge<K: Settings>(all: &[&K], pools: &[&MachineConfigPool]) -> Vec<Verdict> {
    let mut verdicts = BTreeMap::new();
    for config in all {
        let object = ObjectRef::of(*config);
        let report = Report::new(object.clone());
        let mut alone = Layers::default();
        alone.add(object.clone(), config.read(&report));
        let mut problems = BTreeSet::new();
        let sound = pools::check_selector(config.selector(), SELECTOR, &report);
        if !pools.iter().any(|p| selects(config.selector(), p.labels())) {
            problems.extend(K::conflicts(&alone));
            problems.extend(sound.then(|| unmatched().at(&object, SELECTOR)));
        }
        problems.extend(report.finish());
        let verdict = Verdict {
            object: object.clone(),
            pools: BTreeSet::new(),
            overridden: BTreeMap::new(),
            problems,
        };
        verdicts.insert(object, verdict);
    }
    for pool in pools {
        let (layers, problems) = layers(all, pools, pool);
        for object in &layers.objects {
            if let Some(verdict) = verdicts.get_mut(object) {
                verdict.pools.insert(pool.name_any());
            }
        }
        for lost in layers.overrides() {
            if let Some(verdict) = verdicts.get_mut(&lost.loser) {
                let pools = verdict.overridden.entry(lost).or_default();
                pools.insert(pool.name_any());
            }
        }
        for problem in problems {
            if let Some(verdict) = problem.object.as_ref().and_then(|o| verdicts.get_mut(o)) {
                verdict.problems.insert(problem);
            }
        }
    }
    verdicts.into_values().collect()
}

/// The error of an object whose selector is sound but finds no pool.
pub fn unmatched() -> Problem {
    Problem::error(
        "the selector matches no MachineConfigPool",
        "select a pool's label, such as pools.operator.machineconfiguration.openshift.io/worker, or create the pool",
    )
}
