//! Reading a pool's status as done, failed or on its way.

use super::commands::{Reboots, retry_token};
use crate::{
    api::{
        Condition, MachineConfigPool, MachineConfigPoolStatus, Readiness, Wait, WaitReason,
        pool_condition,
    },
    hold,
};

/// Where a pool stands, for someone who waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every member that is not paused is ready on the target, and no `refit reboot` is outstanding.
    Done,
    /// The pool may yet finish. The text says what it waits for.
    Pending(String),
    /// The pool will not finish unless someone acts.
    Failed(String),
}

/// The status, unless it is older than the spec or than a command.
pub fn current_status(pool: &MachineConfigPool) -> Option<&MachineConfigPoolStatus> {
    pool.status.as_ref().filter(|status| {
        Some(status.observed_generation) >= pool.metadata.generation
            && status.rollout.observed_retry.as_deref() == retry_token(pool)
            && (!hold::is_pending(pool)
                || Condition::holding(&status.conditions, pool_condition::RENDER_DEGRADED)
                    .is_some())
    })
}

/// The condition `Degraded`, if the pool cannot get past its cause.
fn failure(status: &MachineConfigPoolStatus) -> Option<&Condition> {
    let holding = |kind| Condition::holding(&status.conditions, kind);
    let work_left = status.rollout.pending_count + status.rollout.active_count > 0;
    let failed = status.failed_target.as_ref();
    let stuck = holding(pool_condition::RENDER_DEGRADED).is_some()
        || failed.is_some_and(|failed| failed.halted || !work_left);
    holding(pool_condition::DEGRADED).filter(|_| stuck)
}

fn waits_for(status: &MachineConfigPoolStatus, reason: WaitReason) -> Option<&Wait> {
    let mut waits = status.rollout.waiting_for.iter();
    waits.find(|wait| wait.reason == reason.as_str())
}

/// What to tell GitOps tools, given the pool's other conditions.
pub(super) fn readiness(status: &MachineConfigPoolStatus, finished: bool) -> Readiness {
    let waiting = Condition::holding(&status.conditions, pool_condition::WAITING);
    if let Some(degraded) = failure(status) {
        Readiness::stalled(&degraded.reason, &degraded.message)
    } else if let Some(wait) = waits_for(status, WaitReason::FailedElsewhere) {
        Readiness::stalled(&wait.reason, &wait.message)
    } else if finished && waits_for(status, WaitReason::Render).is_none() {
        Readiness::Ready
    } else {
        let (done, all) = (status.updated_machine_count, status.machine_count);
        let reason = waiting.map_or(WaitReason::Nodes.as_str(), |wait| &wait.reason);
        Readiness::reconciling(reason, format!("{done} of {all} nodes run the target"))
    }
}

/// Reads the status, unless it is older than the spec or than a command.
pub fn verdict(pool: &MachineConfigPool) -> Verdict {
    let Some(status) = current_status(pool) else {
        return Verdict::Pending("the agent has not yet seen the latest change".to_owned());
    };
    let holding = |kind| Condition::holding(&status.conditions, kind);
    let waiting = holding(pool_condition::WAITING);
    let finished = holding(Readiness::READY).is_some();
    match failure(status) {
        Some(degraded) => Verdict::Failed(degraded.message.clone()),
        None if finished && Reboots::of(pool).is_empty() => Verdict::Done,
        None => Verdict::Pending(waiting.map(|w| w.message.clone()).unwrap_or_default()),
    }
}
