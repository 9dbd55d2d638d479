//! Reading a pool's status as done, failed or on its way.

use super::commands::{Reboots, retry_token};
use crate::api::{Condition, MachineConfigPool, WaitReason, pool_condition};

/// Where a pool stands, for someone who waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every member is ready on the target, and no `refit reboot` is outstanding.
    Done,
    /// It may yet get there. The text says what it waits for.
    Pending(String),
    /// It will not get there unaided.
    Failed(String),
}

/// Reads the status, unless it is older than the spec or than a command.
pub fn verdict(pool: &MachineConfigPool) -> Verdict {
    let current = pool.status.as_ref().filter(|status| {
        Some(status.observed_generation) >= pool.metadata.generation
            && status.rollout.observed_retry.as_deref() == retry_token(pool)
    });
    let Some(status) = current else {
        return Verdict::Pending("the agent has not yet seen the latest change".to_owned());
    };
    let holding = |kind| Condition::holding(&status.conditions, kind);
    let waiting = holding(pool_condition::WAITING);
    let work_left = status.rollout.pending_count + status.rollout.active_count > 0;
    let failed = status.failed_target.as_ref();
    let updated = holding(pool_condition::UPDATED).is_some();
    let rendered = waiting.is_none_or(|waiting| waiting.reason != WaitReason::Render.as_str());
    let stuck = holding(pool_condition::RENDER_DEGRADED).is_some()
        || failed.is_some_and(|failed| failed.halted || !work_left);
    match holding(pool_condition::DEGRADED) {
        Some(degraded) if stuck => Verdict::Failed(degraded.message.clone()),
        _ if updated && rendered && Reboots::of(pool).is_empty() => Verdict::Done,
        _ => Verdict::Pending(waiting.map(|w| w.message.clone()).unwrap_or_default()),
    }
}
