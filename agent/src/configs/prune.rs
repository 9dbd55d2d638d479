//! Which of the agent's own MachineConfigs can go.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use refit_proto::api::names;

use crate::cache;

/// How many rendered configs of each pool stay, needed or not.
const KEPT: usize = 10;

/// Those that are not `needed`, sparing each pool's newest rendered configs.
pub fn surplus<'a>(
    published: impl IntoIterator<Item = &'a ObjectMeta>,
    needed: &BTreeSet<&str>,
) -> Vec<&'a ObjectMeta> {
    let name = |object: &'a ObjectMeta| object.name.as_deref().unwrap_or_default();
    let mut surplus = Vec::new();
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for object in published {
        let label = object
            .labels
            .as_ref()
            .and_then(|labels| labels.get(names::GENERATED_LABEL));
        match (label.map(String::as_str), name(object).rsplit_once('-')) {
            (Some(names::GENERATED_RENDERED), Some((pool, _hash))) => {
                by_pool.entry(pool).or_default().push(object);
            }
            (Some(names::GENERATED_SOURCE), _) => surplus.push(object),
            _ => {}
        }
    }
    for mut rendered in by_pool.into_values() {
        // Timestamps count whole seconds.
        rendered
            .sort_by_key(|object| Reverse((&object.creation_timestamp, cache::version(object))));
        surplus.extend(rendered.into_iter().skip(KEPT));
    }
    surplus.retain(|object| object.deletion_timestamp.is_none() && !needed.contains(name(object)));
    surplus
}
