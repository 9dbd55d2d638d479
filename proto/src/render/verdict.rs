//! What to tell each KubeletConfig and ContainerRuntimeConfig in its status.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};

use super::{
    Inputs,
    layers::{Layers, Override},
    pools,
    settings::{SELECTOR, Settings, layers},
};
use crate::{
    api::{ContainerRuntimeConfig, KubeletConfig, MachineConfigPool, selects},
    field::Report,
    kubelet,
    problem::{ObjectRef, Problem, Problems},
    text::{printable, some_of, truncate},
};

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
    let mut verdicts = evaluate(&inputs.kubelet_configs, &inputs.pools);
    verdicts.extend(evaluate(&inputs.runtime_configs, &inputs.pools));
    verdicts
}

fn evaluate<K: Settings>(all: &[&K], pools: &[&MachineConfigPool]) -> Vec<Verdict> {
    let mut verdicts = BTreeMap::new();
    for config in all {
        let object = ObjectRef::of(*config);
        let report = Report::new(object.clone());
        let mut alone = Layers::default();
        alone.add(object.clone(), config.read(&report));
        let mut problems = BTreeSet::new();
        let valid = pools::check_selector(config.selector(), SELECTOR, &report);
        if !pools.iter().any(|p| selects(config.selector(), p.labels())) {
            problems.extend(K::conflicts(&alone));
            problems.extend(valid.then(|| unmatched().at(&object, SELECTOR)));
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

/// The error of an object whose selector is valid but finds no pool.
pub fn unmatched() -> Problem {
    Problem::error(
        "the selector matches no MachineConfigPool",
        "select a pool's label, such as pools.operator.machineconfiguration.openshift.io/worker, or create the pool",
    )
}
