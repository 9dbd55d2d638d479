//! Which dropped software a pool's nodes take back, by the agent's own rule.

use refit_proto::{
    api::{MachineConfigPool, Withdrawn},
    config::NodeConfig,
    rollout::withdrawal::{self, Software, Succession},
};

/// What is withdrawn when `next` replaces the target `previous` with no undo. `completed` is
/// the last config that reached the whole pool, unless that has been deleted.
pub fn withdrawn_between(
    pool: &MachineConfigPool,
    [previous, next]: [&NodeConfig; 2],
    completed: Option<&NodeConfig>,
) -> Withdrawn {
    let completed = completed.map(Software::of);
    let configs = Succession {
        previous: &Software::of(previous),
        next: &Software::of(next),
        completed: completed.as_ref(),
        undone: &Software::default(),
    };
    withdrawal::withdrawn(pool, &configs)
}
