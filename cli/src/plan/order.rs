//! What a pool would wait for in other pools.

use refit_proto::{
    api::MachineConfigPool,
    render::Change,
    rollout::{describe_cycle, describe_unknown},
    text::some_of,
};

/// A pool in which nodes would update.
pub struct Changing {
    pub pool: String,
    pub change: Change,
}

pub fn notes(
    pool: &MachineConfigPool,
    pools: &[&MachineConfigPool],
    changing: &[Changing],
) -> Vec<String> {
    let after = &pool.spec.rollout.after;
    let mut notes = Vec::from_iter(describe_cycle(pool, pools.iter().copied()));
    notes.extend(describe_unknown(pool, pools.iter().copied()));
    let (own, others): (Vec<_>, Vec<_>) = changing.iter().partition(|c| c.pool == pool.name());
    let sharing = others
        .iter()
        .filter(|other| own.iter().any(|own| own.change.overlaps(&other.change)));
    let (first, rest): (Vec<_>, Vec<_>) = sharing
        .map(|other| &other.pool)
        .partition(|name| after.contains(name));
    if !first.is_empty() {
        notes.push(format!(
            "it starts when the same change has finished in {}",
            some_of(first, 5)
        ));
    }
    if !rest.is_empty() {
        notes.push(format!(
            "it shares this change with {}; among the pools that are free to start, one node tries it first",
            some_of(rest, 5)
        ));
    }
    notes
}
