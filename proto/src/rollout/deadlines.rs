//! How long a node may say nothing, or not be Ready, before it counts as silent or as down.

use std::time::Duration;

use jiff::Timestamp;

use super::{node::NodeState, reconcile::drain_to_run, time::after};
use crate::{
    api::{MachineConfigPool, MachineConfigPoolStatus},
    node::State,
};

/// A reboot, the trial, the reboot of the undo and the undo's checks each get a trial's timeout.
const STEPS: u32 = 4;
/// For writing the files, and for the daemon to reach the API server again.
const MARGIN: Duration = Duration::from_secs(60);

pub(super) fn limit(pool: &MachineConfigPool) -> Duration {
    let trial = &pool.spec.rollout.trial;
    let longest = trial.timeout().max(trial.reboot_timeout()).0;
    longest.saturating_mul(STEPS).saturating_add(MARGIN)
}

/// Whether the next step of an update is the node's, and not the agent's.
/// A download or an outage may take any time, which says nothing about the config.
pub(super) fn is_awaited(node: &NodeState) -> bool {
    node.view.state == Some(State::Working)
        && !node.is_downloading()
        && !node.is_waiting()
        && drain_to_run(node).is_none()
        && node.write_error.is_none()
}

/// Since when the node has said nothing new. During long work, such as a package's
/// script, a node keeps its phase and changes the phase's detail.
pub(super) fn awaited_since(
    status: &MachineConfigPoolStatus,
    node: &NodeState,
) -> Option<Timestamp> {
    if !is_awaited(node) {
        return None;
    }
    let mut active = status.rollout.active_nodes.iter();
    let known = active.find(|known| known.name == node.name && known.phase == node.phase())?;
    let detail = &node.view.phase_detail;
    if detail.is_some() && *detail != known.detail {
        return None;
    }
    Some(known.awaited_since.as_ref()?.0)
}

/// Whether the node has had time for its update and for the undo, and has reported neither.
pub fn is_silent(
    pool: &MachineConfigPool,
    status: &MachineConfigPoolStatus,
    node: &NodeState,
    now: Timestamp,
) -> bool {
    awaited_since(status, node).is_some_and(|since| after(since, limit(pool)) <= now)
}

/// From when on a node that is not Ready counts as down for good.
pub(super) fn long_down_at(pool: &MachineConfigPool, node: &NodeState) -> Option<Timestamp> {
    Some(after(node.not_ready_since?, limit(pool)))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::{api::ActiveNode, node::Phase};

    #[test]
    fn a_node_whose_detail_changes_is_at_work() {
        let pool = MachineConfigPool::new("worker", Default::default());
        let mut status = MachineConfigPoolStatus::default();
        status.rollout.active_nodes.push(ActiveNode {
            name: "a".into(),
            phase: Phase::Applying.as_str().into(),
            detail: Some("dpkg (20s so far)".into()),
            since: None,
            awaited_since: Some(Time(Timestamp::UNIX_EPOCH)),
        });
        let now = after(Timestamp::UNIX_EPOCH, limit(&pool));
        let is_silent_with = |detail: Option<&str>| {
            let mut node = NodeState {
                name: "a".into(),
                ..NodeState::default()
            };
            node.view.state = Some(State::Working);
            node.view.phase = Some(Phase::Applying);
            node.view.phase_detail = detail.map(Into::into);
            is_silent(&pool, &status, &node, now)
        };
        let details = [Some("dpkg (40s so far)"), Some("dpkg (20s so far)"), None];
        assert_eq!(details.map(is_silent_with), [false, true, true]);
    }
}
