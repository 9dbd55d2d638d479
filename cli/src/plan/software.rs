//! Which dropped software a pool's nodes take back, and which they keep.

use std::collections::BTreeMap;

use refit_proto::{
    api::{MachineConfigPool, Withdrawn},
    config::NodeConfig,
    plan::unfinished_software,
};

/// What the pool's next target withdraws if it lacks the entries. `configs` has the rendered configs by name.
pub fn withdrawn_by_next_target(
    pool: &MachineConfigPool,
    configs: &BTreeMap<String, NodeConfig>,
) -> Withdrawn {
    let mut withdrawn = pool.spec.configuration.withdrawn.clone();
    let empty = NodeConfig::default();
    let completed = last_completed(pool).map_or(Some(&empty), |name| configs.get(name));
    let target = pool.target().and_then(|name| configs.get(name));
    if let Some((target, completed)) = target.zip(completed) {
        let unfinished = unfinished_software(target, completed);
        withdrawn.packages.extend(unfinished.packages);
        withdrawn.programs.extend(unfinished.programs);
    }
    withdrawn
}

/// The last target that reached the whole pool.
pub fn last_completed(pool: &MachineConfigPool) -> Option<&str> {
    let name = &pool.status.as_ref()?.configuration.name;
    Some(name.as_str()).filter(|name| !name.is_empty())
}
