//! A seeded simulation of whole rollouts, through the real decisions.
//!
//! A `world` has a pool with random rules, `machine`s that run the daemon's
//! side of the protocol, and faults of every kind. `invariants` checks each
//! assignment against the true state of the world, not the decision's view of it.

mod changes;
mod invariants;
mod machine;
mod pools;
mod watch;
mod world;

use std::{collections::BTreeMap, thread};

use self::world::World;
use crate::api::WaitReason;

/// These come from rendering, the API server or the CLI, which are not simulated.
/// `After` and `FailedElsewhere` need several pools, which `pools` has.
/// `Labels` needs a node that joins with a config, and `watch` has `Watch`.
const NOT_SIMULATED: [WaitReason; 8] = [
    WaitReason::Watch,
    WaitReason::Labels,
    WaitReason::After,
    WaitReason::FailedElsewhere,
    WaitReason::Render,
    WaitReason::Disabled,
    WaitReason::Write,
    WaitReason::Agent,
];

/// How many of its seeds a simulation runs: a tenth, unless `REFIT_THINNING` names another divisor.
fn share_of(seeds: u64) -> u64 {
    seeds / std::env::var("REFIT_THINNING").map_or(10, |divisor| divisor.parse().unwrap())
}

/// The reasons that the rollout waited for, or the rule that it broke.
fn simulate(seed: u64) -> Result<Vec<WaitReason>, String> {
    let mut world = World::new(seed);
    world.run()?;
    Ok(world.reasons.into_iter().collect())
}

#[test]
fn seeded_rollouts_keep_the_rules_and_end() {
    let rollouts = share_of(10_000);
    let workers = thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        let seeds = (first as u64..rollouts).step_by(workers);
        seeds.map(|seed| (seed, simulate(seed))).collect::<Vec<_>>()
    };
    let results: BTreeMap<_, _> = thread::scope(|scope| {
        let shares: Vec<_> = (0..workers)
            .map(|first| scope.spawn(move || share(first)))
            .collect();
        shares
            .into_iter()
            .flat_map(|share| share.join().unwrap())
            .collect()
    });

    let mut broken = BTreeMap::<_, Vec<_>>::new();
    for (seed, rule) in results
        .iter()
        .filter_map(|(seed, result)| Some((*seed, result.as_ref().err()?)))
    {
        broken.entry(rule).or_default().push(seed);
    }
    for (rule, seeds) in &broken {
        let mut world = World::new(seeds[0]);
        world.run().unwrap_err();
        println!(
            "{rule}, with seed {} and {} more\n{}\n",
            seeds[0],
            seeds.len() - 1,
            world.describe()
        );
    }
    assert!(broken.is_empty(), "{:?}", broken.keys());
    // A rule that never held anything up was not tested.
    for reason in WaitReason::ALL
        .iter()
        .filter(|r| !NOT_SIMULATED.contains(r))
    {
        let count = results
            .values()
            .flatten()
            .flatten()
            .filter(|held| *held == reason)
            .count();
        assert!(
            count as u64 >= rollouts / 100,
            "only {count} rollouts waited for {reason}"
        );
    }
}
