//! Deleting the generated MachineConfigs, and the copies of Secrets, that nothing refers to any more.

use std::collections::BTreeSet;

use refit_proto::rollout::commands;

use super::Pass;
use crate::{
    configs::{outputs::Outputs, prune},
    secrets::copies,
};

impl Pass<'_> {
    pub(super) async fn prune(&mut self, outputs: &Outputs) {
        let pools = self.caches.pools.borrow().clone();
        let rendered = outputs.pools.values().flatten();
        let current = rendered.flat_map(|output| output.generated.iter().chain([&output.rendered]));
        let current = current.chain(outputs.templates.iter().flatten());
        let mut needed: BTreeSet<_> = current
            .filter_map(|config| config.metadata.name.as_deref())
            .collect();
        needed.extend(pools.objects.values().filter_map(|pool| pool.target()));
        self.kept.publisher.retain(|name| needed.contains(name));

        // What an unknown node or an unreadable pool refers to is not known.
        let in_use = self.context.in_use.borrow().clone();
        let Some(in_use) = in_use.filter(|_| pools.unreadable.is_empty()) else {
            return;
        };
        needed.extend(in_use.iter().map(String::as_str));
        for pool in pools.objects.values() {
            needed.extend(commands::referenced_configs(pool));
            needed.extend(pool.spec.configuration.source_names());
        }
        let published = self.caches.published.borrow().clone();
        for object in prune::surplus(published.metadata(), &needed) {
            let deleted = self.kept.publisher.delete(object).await;
            self.errors.extend(deleted.err());
        }

        let current = outputs
            .pools
            .values()
            .flatten()
            .map(|it| &it.rendered.metadata);
        let needed = published
            .metadata()
            .chain(current)
            .flat_map(copies::listed_on)
            .collect();
        let pruned = copies::prune(&self.context.client, &self.sources.secrets, &needed).await;
        self.errors.extend(pruned.err());
    }
}
