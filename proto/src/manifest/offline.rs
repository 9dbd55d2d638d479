//! Validating and rendering with no cluster. The default pools are implied, and
//! so is the usual pool of any role that the files use but do not define.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;

use super::Manifests;
use crate::{
    api::{
        ControllerConfigSpec, MachineConfig, MachineConfigPool, NodeDisruptionPolicy,
        names::{GENERATED_LABEL, GENERATED_RENDERED, POOL_LABEL_PREFIX, ROLE_LABEL, WORKER},
        selects,
    },
    problem::{ObjectRef, Problem, Problems, Severity},
    render::{self, Inputs, Rendered, has_sources},
    text::some_of,
};

/// One pool's config, rendered from files alone.
#[derive(Clone, Debug)]
pub struct Offline {
    /// Its warnings have their files and lines.
    pub rendered: Rendered,
    pub pool: MachineConfigPool,
    pub policy: NodeDisruptionPolicy,
}

impl Manifests {
    /// Every problem of every object and pool, in the order of the files.
    pub fn validate(&self) -> Vec<Problem> {
        let mut inputs = self.objects.inputs();
        let (implied, mut problems) = implied_pools(&inputs);
        inputs.pools.extend(&implied);
        let unset = ControllerConfigSpec::default();
        if let Err(Problems(found)) = render::templates(inputs.controller) {
            problems.extend(found);
            inputs.controller = &unset;
        } else if inputs.controller.restore {
            inputs.controller = &unset;
        }
        for pool in &inputs.pools {
            problems.extend(render_pool(&inputs, pool).map_or_else(|p| p.0, |r| r.warnings));
        }
        for config in unselected(&inputs) {
            problems.extend(render::examine(config).1);
        }
        for verdict in render::verdicts(&inputs) {
            problems.extend(verdict.override_warnings());
            problems.extend(verdict.problems.into_iter().map(downgrade_unmatched));
        }
        problems.extend(unused(&inputs));
        self.gather(problems)
    }

    /// Renders the named pool. Unnamed, it is `worker`, unless the files are
    /// all for one other pool.
    pub fn render(&self, name: Option<&str>) -> Result<Offline, Problems> {
        let mut inputs = self.objects.inputs();
        let (implied, mut problems) = implied_pools(&inputs);
        inputs.pools.extend(&implied);
        let name = name.unwrap_or_else(|| default_pool(&inputs));
        let Some(&pool) = inputs.pools.iter().find(|pool| pool.name() == name) else {
            let names = some_of(inputs.pools.iter().map(|pool| pool.name()), 10);
            let message = format!("there is no pool {name} in these files");
            let problem = Problem::error(message, format!("use one of {names}"));
            return Err(Problems(self.gather(vec![problem])));
        };
        for verdict in render::verdicts(&inputs) {
            if verdict.pools.contains(name) {
                problems.extend(verdict.override_warnings());
            } else if verdict.pools.is_empty() {
                problems.extend(verdict.problems.into_iter().map(downgrade_unmatched));
            }
        }
        problems.extend(unused(&inputs));
        let is_whole = !self.problems.iter().any(Problem::is_error);
        if is_whole
            && !has_sources(&inputs, pool)
            && rendered_without_sources(&inputs, pool).is_none()
        {
            let message = format!("no config in these files is for the pool {name}");
            problems.push(Problem::warning(
                message,
                "check the labels, or name another with --pool",
            ));
        }
        match render_pool(&inputs, pool) {
            Ok(mut rendered) => {
                problems.append(&mut rendered.warnings);
                rendered.warnings = Problems::check(self.gather(problems))?;
                Ok(Offline {
                    rendered,
                    pool: pool.clone(),
                    policy: self.objects.policy(),
                })
            }
            Err(Problems(found)) => Err(Problems(self.gather([problems, found].concat()))),
        }
    }

    /// These problems and those of loading: located, in order, each once.
    pub fn gather(&self, problems: Vec<Problem>) -> Vec<Problem> {
        let located = problems.into_iter().map(|problem| self.locate(problem));
        let all: BTreeSet<_> = located
            .chain(self.problems.iter().cloned())
            .chain(self.unused_local())
            .collect();
        all.into_iter().collect()
    }

    /// What is wrong with each converted MachineConfig taken alone.
    pub fn check_converted(&self) -> Vec<Problem> {
        let is_butane = |config: &&MachineConfig| {
            let origin = self.origins.get(&ObjectRef::of(*config));
            origin.is_some_and(|origin| origin.butane)
        };
        let configs = self
            .objects
            .inputs()
            .machine_configs
            .into_iter()
            .filter(is_butane);
        self.gather(
            configs
                .flat_map(|config| render::examine(config).1)
                .collect(),
        )
    }
}

/// The pools to add to those in the files, with a note on each that is a guess.
fn implied_pools(inputs: &Inputs) -> (Vec<MachineConfigPool>, Vec<Problem>) {
    let is_missing = |name: &str| inputs.pools.iter().all(|pool| pool.name() != name);
    let mut pools = Vec::from(render::default_pools());
    pools.retain(|pool| is_missing(pool.name()));
    let mut known = inputs.clone();
    known.pools.extend(&pools);

    let mut roles = BTreeMap::new();
    for config in unselected(&known) {
        if let Some(role) = config.labels().get(ROLE_LABEL) {
            let field = format!("metadata.labels.{ROLE_LABEL}");
            roles
                .entry(role.as_str())
                .or_insert((ObjectRef::of(config), field));
        }
    }
    let kubelets = inputs.kubelet_configs.iter();
    let kubelets = kubelets.map(|c| (ObjectRef::of(*c), &c.spec.machine_config_pool_selector));
    let runtimes = inputs.runtime_configs.iter();
    let runtimes = runtimes.map(|c| (ObjectRef::of(*c), &c.spec.machine_config_pool_selector));
    for (object, selector) in kubelets.chain(runtimes) {
        for role in selector.iter().flat_map(named_pools) {
            roles
                .entry(role)
                .or_insert((object.clone(), render::POOL_SELECTOR.to_owned()));
        }
    }
    for config in &inputs.machine_configs {
        if let Some(role) = rendered_pool(config) {
            roles
                .entry(role)
                .or_insert((ObjectRef::of(*config), "metadata.name".to_owned()));
        }
    }
    roles.retain(|role, _| !role.is_empty() && known.pools.iter().all(|pool| pool.name() != *role));

    let (mut guessed, mut notes) = (Vec::new(), Vec::new());
    for (role, (object, field)) in roles {
        guessed.push(render::conventional_pool(role));
        let note = Problem::warning(
            format!(
                "these files define no pool {role}; assuming one that has worker's configs and its own"
            ),
            "check the spelling, or pass the pool's manifest too",
        );
        notes.push(note.at(&object, &field));
    }
    ([pools, guessed].concat(), notes)
}

/// The pools whose conventional label the selector asks for.
fn named_pools(selector: &LabelSelector) -> impl Iterator<Item = &str> {
    let expressions = selector.match_expressions.iter().flatten();
    let required = expressions.filter(|e| matches!(e.operator.as_str(), "Exists" | "In"));
    let labels = selector.match_labels.iter().flatten().map(|(key, _)| key);
    let keys = labels.chain(required.map(|expression| &expression.key));
    keys.filter_map(|key| key.strip_prefix(POOL_LABEL_PREFIX))
}

fn chooses(pool: &MachineConfigPool, config: &MachineConfig) -> bool {
    selects(pool.spec.machine_config_selector.as_ref(), config.labels())
}

fn unselected<'a>(inputs: &Inputs<'a>) -> Vec<&'a MachineConfig> {
    let mut configs = inputs.machine_configs.clone();
    configs.retain(|c| render::is_source(c) && !inputs.pools.iter().any(|pool| chooses(pool, c)));
    configs
}

/// The MachineConfigs that reach no pool.
fn unused(inputs: &Inputs) -> Vec<Problem> {
    let in_use: Vec<_> = inputs
        .pools
        .iter()
        .filter_map(|p| rendered_without_sources(inputs, p))
        .collect();
    let generated = inputs.machine_configs.iter().copied();
    let generated = generated.filter(|c| !render::is_source(c) && !in_use.contains(c));
    let skipped = generated.map(|config| {
        let message = "skipped, since a generated config is never a source";
        Problem::new(Severity::Note, message, "").at(&ObjectRef::of(config), "")
    });
    skipped
        .chain(unselected(inputs).into_iter().map(render::unselected))
        .collect()
}

fn default_pool<'a>(inputs: &Inputs<'a>) -> &'a str {
    let mut used = inputs.pools.clone();
    used.retain(|pool| {
        has_sources(inputs, pool) || rendered_without_sources(inputs, pool).is_some()
    });
    match used[..] {
        [only] => only.name(),
        _ => WORKER,
    }
}

/// The pool of a rendered config that still has its contents.
fn rendered_pool(config: &MachineConfig) -> Option<&str> {
    let is_rendered = config
        .labels()
        .get(GENERATED_LABEL)
        .is_some_and(|l| l == GENERATED_RENDERED);
    let relabelled = config.labels().get(ROLE_LABEL).filter(|_| is_rendered);
    let pool = relabelled
        .map(String::as_str)
        .or(render::rendered_for(config));
    pool.filter(|_| config.spec.config.is_some())
}

/// A pool's one rendered config, where the files have no sources for it. So
/// what `refit render` prints can be checked, rendered again and applied.
fn rendered_without_sources<'a>(
    inputs: &Inputs<'a>,
    pool: &MachineConfigPool,
) -> Option<&'a MachineConfig> {
    let configs = inputs.machine_configs.iter().copied();
    let mut rendered = configs.filter(|config| rendered_pool(config) == Some(pool.name()));
    let only = rendered.next().filter(|_| rendered.next().is_none());
    only.filter(|_| !has_sources(inputs, pool))
}

fn render_pool(inputs: &Inputs, pool: &MachineConfigPool) -> Result<Rendered, Problems> {
    match rendered_without_sources(inputs, pool) {
        Some(config) => Ok(Rendered::of(pool, render::decode(config)?)),
        None => render::render(inputs, pool),
    }
}

/// The cluster may well have a pool that the files do not.
fn downgrade_unmatched(problem: Problem) -> Problem {
    if problem.message != render::unmatched().message {
        return problem;
    }
    Problem {
        severity: Severity::Warning,
        message: "the selector matches no pool in these files".to_owned(),
        ..problem
    }
}
