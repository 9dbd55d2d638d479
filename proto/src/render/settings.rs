//! KubeletConfigs and ContainerRuntimeConfigs: which apply to a pool, and
//! what they come to together.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value};

use super::{layers::Layers, pools, runtime};
use crate::{
    api::{ContainerRuntimeConfig, KubeletConfig, MachineConfigPool, selects},
    field::Report,
    kubelet,
    problem::{ObjectRef, Problem},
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
        for (key, problem) in kubelet::conflicts(&layers.merged().into()) {
            let field = format!("{}.{key}", Self::FIELD);
            let setters = layers.setters(key).into_iter();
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
