//! Giving a new target to nodes that are already unavailable. The target may
//! repair them, and the pool loses no capacity.

use std::time::Duration;

use jiff::Timestamp;

use super::{Admission, Hold, require};
use crate::{
    node::{Progress, Unavailability},
    rollout::{
        decision::Decision,
        edit::Edit,
        input::Input,
        member::{self, Member, Work},
        node::{ASSIGNED, NodeProblem},
        time::after,
    },
};

/// How long a node keeps its assignment without answering, while another node
/// waits. A daemon that can reach the cluster answers well within this time.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps the status from growing with the pool.
const UNANSWERED_LIMIT: usize = 500;

/// Why the member needs no budget for its work. A node that someone else has
/// cordoned is left alone, and a retry is not a new target.
pub(super) fn cause(member: &Member<'_>) -> Option<Unavailability> {
    let node = member.node;
    let at_work = matches!(member.progress, Progress::Busy | Progress::UndoFailed);
    let has_foreign_cordon = node.unschedulable && !node.view.cordoned_by_refit && !at_work;
    let is_new_target = member.work == Some(Work::Update) && !member.on_target;
    member
        .unavailability()
        .filter(|_| is_new_target && !has_foreign_cordon)
}

/// The members that were unavailable when they got the target, and are changing to it.
pub fn unavailable_in_update<'m, 'a>(
    input: &'m Input<'_>,
    members: &'m [Member<'a>],
) -> impl Iterator<Item = &'m Member<'a>> {
    members.iter().filter(|member| {
        member.has_target
            && member.is_busy()
            && member.was_unavailable()
            && !member.silent
            && input.is_changed_by_assignment(member.node)
    })
}

fn answer_deadline(input: &Input<'_>, member: &Member<'_>) -> Option<Timestamp> {
    let (node, rollout) = (member.node, &input.previous.rollout);
    if node.phase() != ASSIGNED || node.sent.is_some() {
        return None;
    }
    let mut active = rollout.active_nodes.iter();
    let known = active.find(|known| known.name == node.name && known.phase == ASSIGNED)?;
    Some(after(known.since.as_ref()?.0, ANSWER_TIMEOUT))
}

/// Whether the member's daemon has missed the deadline, for example because the node is switched off.
pub fn is_unanswered(input: &Input<'_>, member: &Member<'_>) -> bool {
    answer_deadline(input, member).is_some_and(|end| end <= input.now)
}

impl<'a> Admission<'_, 'a> {
    /// Whether an unavailable member may have the target now.
    pub(super) fn try_unavailable(
        &mut self,
        member: &Member<'a>,
        started: bool,
    ) -> Result<(), Hold> {
        let node = member.node;
        if !self.was_completed {
            require(started || self.closed_window.is_none(), Hold::Window)?;
            require(!self.allowance.distrusts_target(), Hold::OtherPool)?;
        }
        if !self.was_completed && !self.allowance.passed {
            require(
                self.trying_unavailable.as_ref() != Some(&node.name),
                Hold::Occupied,
            )?;
            // All nodes can read as not Ready at once, and be well.
            require(
                self.trying_unavailable.is_none() && self.allowance.unavailable_elsewhere.is_none(),
                Hold::OtherUnavailable,
            )?;
        }
        // etcd may be running on a node that is not Ready. Only going back is worth that risk.
        let goes_back = self.was_completed
            && node.problem() == Some(NodeProblem::NotReady)
            && self.control_plane.is_idle_but_for(node);
        require(
            self.control_plane.can_spare(node) || goes_back,
            Hold::ControlPlane,
        )?;
        self.control_plane.take(node);
        self.trying_unavailable
            .get_or_insert_with(|| node.name.clone());
        Ok(())
    }

    /// Takes the target back from nodes that do not answer, if other nodes are waiting.
    pub(super) fn withdraw_unanswered(&self, members: &[Member<'a>], decision: &mut Decision<'a>) {
        decision.status.rollout.unanswered_nodes.retain(|name| {
            member::find(members, name).is_some_and(|member| member.unavailability().is_some())
        });
        let mut for_majority = self.held.get(&Hold::ControlPlane).into_iter().flatten();
        let for_majority = self.was_completed && for_majority.any(|node| !node.is_healthy());
        for member in unavailable_in_update(self.input, members) {
            let node = member.node;
            let in_the_way = self.held.contains_key(&Hold::OtherUnavailable)
                || (for_majority && node.is_control_plane());
            match answer_deadline(self.input, member) {
                Some(end) if self.input.now < end => decision.wake(end),
                Some(_) if in_the_way => {
                    decision.edits.push((&node.name, Edit::withdraw(node)));
                    let queue = &mut decision.status.rollout.unanswered_nodes;
                    queue.retain(|name| *name != node.name);
                    queue.push(node.name.clone());
                    queue.drain(..queue.len().saturating_sub(UNANSWERED_LIMIT));
                }
                _ => {}
            }
        }
    }
}
