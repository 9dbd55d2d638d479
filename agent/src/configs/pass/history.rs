//! Recording the changes to a pool's sources, and keeping the revisions that an undo may need.
//!
//! A pool gets its target even if none of this can be written.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{Api, Resource, api::PostParams};
use refit_proto::{
    api::{MachineConfigPool, MachineConfigPoolHistory, Revision, SourceRef},
    hold::{self, Hold},
    rollout::{
        blame,
        history::{self, Observation},
    },
};
use refit_support::requests::refusal;

use super::{Pass, is_refusal};
use crate::configs::{
    outputs::{PoolOutput, Renderer},
    sources::living,
};

/// What stays in memory of a pool's history.
pub(super) struct Recorded {
    /// The fingerprint of all sources, and a hash of the pool's own, for which it is complete.
    fingerprint: u64,
    own_sources: u64,
    revisions: Vec<Revision>,
    /// The sources that have changed since the pool last completed an update.
    pub changed: Vec<SourceRef>,
}

impl Pass<'_> {
    pub(super) async fn record(
        &mut self,
        renderer: &Renderer,
        pool: &MachineConfigPool,
        holds: &[Hold],
        rendered: Result<&PoolOutput, &str>,
    ) {
        let (name, fingerprint) = (pool.name(), renderer.fingerprint);
        let known = self.kept.recorded.get_mut(name);
        if renderer.is_restoring()
            || self.kept.refused_history == Some(fingerprint)
            || known
                .as_ref()
                .is_some_and(|known| known.fingerprint == fingerprint)
        {
            return;
        }
        let mut sources = renderer.revisions_of(pool, holds);
        sources.extend(rendered.iter().flat_map(|output| output.secrets.clone()));
        let rendered = rendered.map(|output| &*output.target.name);
        let mut hasher = DefaultHasher::new();
        (&pool.metadata.uid, &sources, rendered).hash(&mut hasher);
        let own_sources = hasher.finish();
        if let Some(known) = known.filter(|known| known.own_sources == own_sources) {
            known.fingerprint = fingerprint;
            return;
        }
        let latest = self.latest(pool);
        let observation = Observation {
            pool: latest.as_deref().unwrap_or(pool),
            sources,
            holds,
            rendered,
            last_write: &|source| self.sources.last_write(source),
            now: Timestamp::now(),
        };
        let written = self.write_history(observation).await;
        self.kept.recorded.remove(name);
        match written.with_context(|| format!("cannot write the history of pool {name}")) {
            Ok(written) => {
                let changes = &written.spec.changes;
                // A source that is not in the history may be the one at fault.
                let is_complete = history::is_complete(changes, latest.as_deref().unwrap_or(pool));
                let changed = history::changed_sources(changes)
                    .into_iter()
                    .filter(|_| is_complete);
                let recorded = Recorded {
                    fingerprint,
                    own_sources,
                    revisions: history::kept_revisions(changes)
                        .into_iter()
                        .cloned()
                        .collect(),
                    changed: changed.take(blame::MOST_SOURCES).cloned().collect(),
                };
                self.kept.recorded.insert(name.to_owned(), recorded);
            }
            Err(error) => self.note_history_error(fingerprint, error),
        }
    }

    async fn write_history(&self, seen: Observation<'_>) -> Result<MachineConfigPoolHistory> {
        let api = Api::<MachineConfigPoolHistory>::all(self.context.client.clone());
        let (pool, params) = (seen.pool, PostParams::default());
        let owners = pool.owner_ref(&()).map(|owner| vec![owner]);
        let Some(mut stored) = api.get_opt(pool.name()).await? else {
            let mut first = MachineConfigPoolHistory::new(pool.name(), history::record(None, seen));
            first.metadata.owner_references = owners;
            return Ok(api.create(&params, &first).await?);
        };
        // An earlier pool of the same name may have left its history.
        let previous = (stored.metadata.owner_references == owners).then_some(&stored.spec);
        let spec = history::record(previous, seen);
        if previous == Some(&spec) {
            return Ok(stored);
        }
        (stored.spec, stored.metadata.owner_references) = (spec, owners);
        Ok(api.replace(pool.name(), &params, &stored).await?)
    }

    /// A missing CRD or right must not slow down rendering, so it is tried again only with the next change.
    fn note_history_error(&mut self, fingerprint: u64, error: anyhow::Error) {
        if refusal(&error) == Some(404) || is_refusal(&error) {
            tracing::warn!("{error:#}; check that Refit's manifests are up to date");
            self.kept.refused_history = Some(fingerprint);
        } else {
            self.errors.push(error);
        }
    }

    pub(super) async fn keep_revisions(&mut self, renderer: &Renderer) {
        let fingerprint = renderer.fingerprint;
        if [self.kept.refused_history, self.kept.stored_revisions].contains(&Some(fingerprint))
            || renderer.is_restoring()
        {
            return;
        }
        if let Err(error) = self.store_and_prune(renderer).await {
            self.note_history_error(fingerprint, error);
        }
    }

    async fn store_and_prune(&mut self, renderer: &Renderer) -> Result<()> {
        let (kept, pools) = (&mut *self.kept, &self.sources.pools);
        kept.revisions.store(renderer).await?;
        let holds: Vec<_> = living(pools).flat_map(hold::holds).collect();
        let mut needed: BTreeSet<_> = renderer.revisions.values().collect();
        needed.extend(holds.iter().flat_map(Hold::revisions));
        // What a pool needs is known only once its history is up to date.
        for pool in living(pools) {
            match kept.recorded.get(pool.name()) {
                Some(recorded) if recorded.fingerprint == renderer.fingerprint => {
                    needed.extend(&recorded.revisions);
                }
                _ => return Ok(()),
            }
        }
        if pools.unreadable.is_empty() {
            kept.revisions.prune(&needed).await?;
            kept.stored_revisions = Some(renderer.fingerprint);
        }
        Ok(())
    }
}
