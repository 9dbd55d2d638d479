//! Mistakes in `spec.rollout.after`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{api::MachineConfigPool, text};

/// Names the entries of `spec.rollout.after` that are none of these pools.
pub fn describe_unknown<'a>(
    pool: &MachineConfigPool,
    pools: impl IntoIterator<Item = &'a MachineConfigPool>,
) -> Option<String> {
    let mut unknown: Vec<_> = pool.spec.rollout.after.iter().collect();
    for known in pools {
        unknown.retain(|name| *name != known.name());
    }
    let names = text::some_of(&unknown, 5);
    (!unknown.is_empty()).then(|| {
        format!("spec.rollout.after: there is no pool {names}, so this pool starts no change; correct or remove the name")
    })
}

/// Names the shortest chain of `spec.rollout.after` that leads from the pool back to it.
pub fn describe_cycle<'a>(
    pool: &'a MachineConfigPool,
    pools: impl IntoIterator<Item = &'a MachineConfigPool>,
) -> Option<String> {
    let first = pool.spec.rollout.after.first().map(|_| pool.name())?;
    let after = |pool: &'a MachineConfigPool| (pool.name(), &pool.spec.rollout.after);
    let after: BTreeMap<_, _> = pools.into_iter().map(after).collect();
    let mut seen = BTreeSet::new();
    let mut chains = VecDeque::from([(first, first.to_owned())]);
    while let Some((last, chain)) = chains.pop_front() {
        for next in after.get(last).copied().into_iter().flatten() {
            let chain = format!("{chain} after {next}");
            if next == first {
                return Some(format!(
                    "spec.rollout.after has a cycle: {chain}; remove one of these entries"
                ));
            }
            if seen.insert(next) {
                chains.push_back((next, chain));
            }
        }
    }
    None
}
