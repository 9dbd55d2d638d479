//! What a new target says about the one that it replaces: the withdrawn software, and the changed sources.

use anyhow::Result;
use refit_proto::{
    api::{ChangedSource, MachineConfigPool, SourceKind, Withdrawn},
    config::NodeConfig,
    hold::{self, Hold},
    render,
    rollout::{
        blame,
        withdrawal::{self, Software, Succession},
    },
};
use refit_support::history;

use super::Pass;
use crate::configs::thread;

impl Pass<'_> {
    /// `None` if the rendered config has been pruned.
    pub(super) async fn software_of(&self, pool: &str, config: &str) -> Result<Option<Software>> {
        let known = self.kept.targets.get(pool);
        if let Some(known) = known.filter(|output| output.target.name == config) {
            return Ok(Some(known.software.clone()));
        }
        if config.is_empty() {
            return Ok(Some(Software::default()));
        }
        let config = history::rendered_config(&self.context.client, config).await?;
        Ok(config.as_ref().map(Software::of))
    }

    /// For the target named `next`. Most targets drop no software, and cost no request.
    pub(super) async fn withdrawn(
        &self,
        pool: &MachineConfigPool,
        holds: &[Hold],
        next: &str,
        software: &Software,
    ) -> Result<Withdrawn> {
        let previous = self.software_of(pool.name(), &pool.spec.configuration.name);
        let previous = previous.await?.unwrap_or_default();
        let (mut completed, mut undone) = (None, Software::default());
        if previous.loses_any(software) {
            let name = pool.last_reached().unwrap_or_default();
            completed = self.software_of(pool.name(), name).await?;
            let is_pinned = |pin: hold::Pin| pin.to == next || Some(pin.from) == pool.target();
            undone = if hold::pin(pool).is_some_and(is_pinned) {
                previous.clone()
            } else {
                self.software_of_new_holds(pool, holds).await?
            };
        }
        let configs = Succession {
            previous: &previous,
            next: software,
            completed: completed.as_ref(),
            undone: &undone,
        };
        Ok(withdrawal::withdrawn(pool, &configs))
    }

    async fn software_of_new_holds(
        &self,
        pool: &MachineConfigPool,
        standing: &[Hold],
    ) -> Result<Software> {
        let (mut holds, mut software) = (hold::holds(pool), Software::default());
        holds.retain(|hold| {
            hold.restored_target.is_none()
                && hold.source.kind == SourceKind::MachineConfig
                && standing.iter().any(|other| other.source == hold.source)
        });
        for undone in holds.iter().flat_map(|hold| &hold.from) {
            let Some(revision) = history::revision(&self.context.client, undone).await? else {
                continue;
            };
            let config = render::restored_machine_config(&revision, pool)?;
            software.extend(Software::of(&render::examine(&config).0));
        }
        Ok(software)
    }

    pub(super) async fn changed(&self, pool: &MachineConfigPool) -> Result<Vec<ChangedSource>> {
        let recorded = self.kept.recorded.get(pool.name());
        let sources = recorded
            .map(|recorded| recorded.changed.clone())
            .unwrap_or_default();
        // A source's entries matter only to tell it from another.
        let has_several = sources.len() > 1;
        let mut changed = Vec::new();
        for source in sources {
            let config = self
                .sources
                .machine_configs
                .objects
                .get(&source.name)
                .cloned();
            let config =
                match config.filter(|_| has_several && source.kind == SourceKind::MachineConfig) {
                    Some(config) => thread::run(move || render::examine(&config).0).await?,
                    None => NodeConfig::default(),
                };
            changed.push(blame::changed_source(&source, &config));
        }
        Ok(changed)
    }
}
