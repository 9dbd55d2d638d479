//! Writing the status of each source.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use kube::{ResourceExt, core::object::HasStatus};
use refit_proto::{
    api::{Condition, ControllerConfig, Readiness, SettingsStatus, SourceKind, SourceRef},
    hold,
    rollout::source_report::Rendering,
};
use refit_support::requests::refusal;

use super::Pass;
use crate::{
    cache::{Cache, Store},
    configs::{
        outputs::Outputs,
        sources::living,
        status,
        writes::{self, Kind},
    },
    context::{Render, Renders},
};

/// Each write brings on another pass, which looks for new targets before it writes more.
const WRITES_IN_A_PASS: usize = 25;

impl Pass<'_> {
    pub(super) async fn report(
        &mut self,
        controller: &ControllerConfig,
        outputs: &Outputs,
        renders: &Renders,
    ) {
        let (sources, caches, rendered) = (self.sources, self.caches, self.kept.pools.clone());
        let held = living(&sources.pools).map(|pool| match rendered.get(pool.name()) {
            Some(Ok(output)) => output.held_sources(),
            _ => hold::holds(pool)
                .into_iter()
                .map(|hold| hold.source)
                .collect(),
        });
        let held: Vec<BTreeSet<_>> = held.collect();
        let pools: Vec<_> = living(&sources.pools)
            .zip(&held)
            .map(|(pool, held)| {
                let rendered = match (renders.pools.get(pool.name()), rendered.get(pool.name())) {
                    (Some(Render::Failed(why)), _) => Err(&**why),
                    (_, Some(Ok(output))) => Ok(&*output.target.name),
                    _ => Ok(""),
                };
                Rendering {
                    pool,
                    rendered,
                    is_restoring: controller.spec.restore,
                    held,
                }
            })
            .collect();
        let (inputs, errors) = (self.hash_inputs(&pools), self.errors.len());
        if self.kept.reported == Some(inputs) {
            return;
        }
        self.report_settings(
            SourceKind::KubeletConfig,
            &caches.kubelet_configs,
            &sources.kubelet_configs,
            outputs,
            &pools,
        )
        .await;
        self.report_settings(
            SourceKind::ContainerRuntimeConfig,
            &caches.runtime_configs,
            &sources.runtime_configs,
            outputs,
            &pools,
        )
        .await;
        self.report_machine_configs(outputs, &pools).await;
        self.kept.reported = (self.errors.len() == errors).then_some(inputs);
    }

    /// The hash leaves out the pools' counts, so that a node's progress costs no look at the sources.
    fn hash_inputs(&self, pools: &[Rendering]) -> u64 {
        let (sources, mut hasher) = (self.sources, DefaultHasher::new());
        sources.machine_configs.last_version().hash(&mut hasher);
        sources.kubelet_configs.last_version().hash(&mut hasher);
        sources.runtime_configs.last_version().hash(&mut hasher);
        for Rendering { pool, rendered, .. } in pools {
            (
                rendered,
                pool.metadata.generation,
                &pool.metadata.annotations,
            )
                .hash(&mut hasher);
            if let Some(status) = &pool.status {
                let message = |kind| {
                    Condition::holding(&status.conditions, kind).map(|condition| &condition.message)
                };
                (status.observed_generation, &status.rollout.observed_retry).hash(&mut hasher);
                [Readiness::READY, Readiness::STALLED]
                    .map(message)
                    .hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    async fn report_machine_configs(&mut self, outputs: &Outputs, pools: &[Rendering<'_>]) {
        let (store, now) = (&self.sources.machine_configs, Timestamp::now());
        let all = outputs.selections.iter();
        let mut all: Vec<_> = all
            .filter_map(|(name, selection)| Some((store.objects.get(name)?, selection)))
            .collect();
        // Someone is most likely waiting for the configs that have just changed.
        all.sort_by_key(|(config, _)| {
            config
                .status
                .as_ref()
                .and_then(|status| status.observed_generation)
                == config.metadata.generation
        });
        let changed = all.into_iter().filter_map(|(object, selections)| {
            let own = pools
                .iter()
                .zip(selections)
                .filter(|(_, selects)| **selects);
            let (own, previous) = (
                own.map(|(pool, _)| *pool).collect::<Vec<_>>(),
                object.status.as_ref(),
            );
            let source = SourceRef::new(SourceKind::MachineConfig, object.name_any());
            let status =
                status::of_machine_config(&source, object.metadata.generation, previous, &own, now);
            (previous != Some(&status)).then_some((object, status))
        });
        for (object, status) in changed.take(WRITES_IN_A_PASS) {
            let cache = &self.caches.machine_configs;
            let written = writes::patch_status(&self.context.client, cache, object, status).await;
            // Whatever refuses one write, such as a missing right, most likely refuses all.
            if let Some(error) = written.err().filter(|error| refusal(error) != Some(404)) {
                return self.errors.push(error);
            }
        }
    }

    async fn report_settings<K>(
        &mut self,
        kind: SourceKind,
        cache: &Cache<K>,
        store: &Store<K>,
        outputs: &Outputs,
        pools: &[Rendering<'_>],
    ) where
        K: Kind + HasStatus<Status = SettingsStatus>,
    {
        let verdicts = outputs.verdicts.iter();
        for verdict in verdicts.filter(|verdict| verdict.object.kind == K::kind(&())) {
            let Some(object) = store.objects.get(&verdict.object.name) else {
                continue;
            };
            let mut own = pools.to_vec();
            own.retain(|rendering| verdict.pools.contains(rendering.pool.name()));
            let (generation, previous) = (object.meta().generation, object.status());
            let source = SourceRef::new(kind, &verdict.object.name);
            let status = status::of_settings(
                &source,
                generation,
                previous,
                verdict,
                &own,
                Timestamp::now(),
            );
            if previous == Some(&status) {
                continue;
            }
            match writes::patch_status(&self.context.client, cache, object, status).await {
                Ok(_) if verdict.accepted() => {}
                Ok(_) => self.context.events.warning(
                    object.object_ref(&()),
                    "Refused",
                    verdict.message(),
                ),
                Err(error) if refusal(&error) == Some(404) => {}
                Err(error) => self.errors.push(error),
            }
        }
    }
}
