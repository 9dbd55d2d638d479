//! Deleting the generated MachineConfigs, and the copies of Secrets, that nothing refers to any more.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use refit_proto::{api::names, hold, rollout::commands};

use super::Pass;
use crate::{configs::outputs::Outputs, secrets::copies};

fn is_surplus(object: &ObjectMeta, needed: &BTreeSet<&str>) -> bool {
    let label = object
        .labels
        .as_ref()
        .and_then(|labels| labels.get(names::GENERATED_LABEL));
    label.is_some_and(|label| {
        [names::GENERATED_RENDERED, names::GENERATED_SOURCE].contains(&&**label)
    }) && object.deletion_timestamp.is_none()
        && !needed.contains(object.name.as_deref().unwrap_or_default())
}

impl Pass<'_> {
    pub(super) async fn prune(&mut self, outputs: &Outputs) {
        let pools = self.caches.pools.borrow().clone();
        let rendered: Vec<_> = self.kept.pools.values().flatten().cloned().collect();
        let generated = rendered.iter().flat_map(|output| &output.generated);
        let generated = generated.chain(outputs.templates.iter().flatten());
        let current = generated
            .map(|config| &config.metadata)
            .chain(rendered.iter().map(|config| &config.metadata));
        let mut needed: BTreeSet<_> = current
            .clone()
            .filter_map(|metadata| metadata.name.as_deref())
            .collect();
        needed.extend(pools.objects.values().filter_map(|pool| pool.target()));
        self.kept.publisher.retain(|name| needed.contains(name));

        // What an unknown node or an unreadable pool refers to is not known.
        let in_use = self.context.in_use.borrow().clone();
        let Some(in_use) = in_use.filter(|_| pools.unreadable.is_empty()) else {
            return;
        };
        needed.extend(in_use.iter().map(String::as_str));
        let all_pools = || pools.objects.values();
        let referenced: Vec<_> = all_pools()
            .flat_map(|pool| commands::referenced_configs(pool))
            .collect();
        needed.extend(referenced.iter().map(String::as_str));
        for pool in all_pools() {
            needed.extend(pool.spec.configuration.source_names());
        }
        let published = self.caches.published.borrow().clone();
        for object in published
            .metadata()
            .filter(|metadata| is_surplus(metadata, &needed))
        {
            let deleted = self.kept.publisher.delete(object).await;
            self.errors.extend(deleted.err());
        }

        let holds: Vec<_> = all_pools().flat_map(|pool| hold::holds(pool)).collect();
        let held: Vec<_> = holds.iter().flat_map(hold::Hold::secret_copies).collect();
        let needed = published
            .metadata()
            .chain(current)
            .flat_map(copies::listed_on)
            .chain(held.iter().map(String::as_str))
            .collect();
        let pruned = copies::prune(&self.context.client, &self.sources.secrets, &needed).await;
        self.errors.extend(pruned.err());
    }
}
