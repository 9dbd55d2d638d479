//! What no rollout waits for: the settings' status, and pruning.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::core::object::HasStatus;
use refit_proto::{api::SettingsStatus, rollout::steer};

use super::Pass;
use crate::{
    cache::{Cache, Store},
    configs::{
        outputs::Outputs,
        prune, status,
        writes::{self, Kind},
    },
};

impl Pass<'_> {
    pub(super) async fn report<K>(&mut self, cache: &Cache<K>, store: &Store<K>, outputs: &Outputs)
    where
        K: Kind + HasStatus<Status = SettingsStatus>,
    {
        for verdict in outputs
            .verdicts
            .iter()
            .filter(|verdict| verdict.object.kind == K::kind(&()))
        {
            let Some(object) = store.objects.get(&verdict.object.name) else {
                continue;
            };
            let status = status::of_settings(
                object.meta().generation,
                object.status(),
                verdict,
                Timestamp::now(),
            );
            if object.status() == Some(&status) {
                continue;
            }
            match writes::patch_status(&self.context.client, cache, object, status).await {
                Ok(_) if verdict.accepted() => {}
                Ok(_) => self.context.events.warning(
                    object.object_ref(&()),
                    "Refused",
                    verdict.message(),
                ),
                Err(error) => self.errors.push(error),
            }
        }
    }

    pub(super) async fn prune(&mut self, outputs: &Outputs) {
        let pools = self.caches.pools.borrow().clone();
        let rendered = outputs.pools.values().flatten();
        let current = rendered.flat_map(|output| output.generated.iter().chain([&output.rendered]));
        let current = current.chain(outputs.templates.iter().flatten());
        let mut needed: BTreeSet<_> = current
            .filter_map(|config| config.metadata.name.as_deref())
            .collect();
        needed.extend(pools.objects.values().filter_map(|pool| pool.target()));
        self.memory.publisher.retain(|name| needed.contains(name));

        // What an unknown node or an unreadable pool refers to is not known.
        let in_use = self.context.in_use.borrow().clone();
        let Some(in_use) = in_use.filter(|_| pools.unreadable.is_empty()) else {
            return;
        };
        needed.extend(in_use.iter().map(String::as_str));
        for pool in pools.objects.values() {
            needed.extend(steer::referenced_configs(pool));
            needed.extend(pool.spec.configuration.source_names());
        }
        let published = self.caches.published.borrow().clone();
        for object in prune::surplus(published.metadata(), &needed) {
            let deleted = self.memory.publisher.delete(object).await;
            self.errors.extend(deleted.err());
        }
    }
}
