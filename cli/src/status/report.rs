//! What `status` says of a pool. As JSON, it is the command's public output.

use refit_proto::{
    api::{
        Condition, MachineConfigPool, MachineConfigPoolStatus, Wait, WaitReason, pool_condition,
    },
    rollout::{self, Verdict, commands::Start},
};
use serde::Serialize;

/// A pool in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    Updated,
    /// Some node is updating.
    Updating,
    /// There is work left, and no node is updating.
    Waiting,
    Paused,
    Degraded,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub name: String,
    pub state: State,
    pub paused: bool,
    pub target: Option<String>,
    #[serde(flatten)]
    pub status: MachineConfigPoolStatus,
}

impl Report {
    pub fn of(pool: &MachineConfigPool) -> Self {
        let mut status = pool.status.clone().unwrap_or_default();
        status.history.clear();
        let verdict = rollout::verdict(pool);
        // A reboot that a node asks for by itself holds up no `refit wait`, but it shows here.
        let work_left = status.rollout.pending_count + status.rollout.active_count;
        let state = if Condition::holding(&status.conditions, pool_condition::DEGRADED).is_some() {
            State::Degraded
        } else if pool.spec.paused && Start::of(pool).is_none() {
            State::Paused
        } else if verdict == Verdict::Done && work_left == 0 {
            State::Updated
        } else if status.rollout.active_count > 0 {
            State::Updating
        } else {
            State::Waiting
        };
        // The one wait that the agent cannot report is the wait for the agent.
        if let Verdict::Pending(message) = verdict
            && !message.is_empty()
            && Condition::holding(&status.conditions, pool_condition::WAITING)
                .is_none_or(|waiting| waiting.message != message)
        {
            let reason = WaitReason::Agent.to_string();
            status.rollout.waiting_for.insert(
                0,
                Wait {
                    reason,
                    message,
                    until: None,
                },
            );
        }
        Self {
            name: pool.name().to_owned(),
            state,
            paused: pool.spec.paused,
            target: pool.target().map(str::to_owned),
            status,
        }
    }
}
