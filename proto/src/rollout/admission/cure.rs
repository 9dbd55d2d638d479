//! Giving a new target to nodes that are already out. The target may be what
//! they need, and the pool loses nothing by it.

use std::time::Duration;

use jiff::Timestamp;

use super::{Admission, Hold, require};
use crate::{
    node::{Cure, Progress},
    rollout::{
        decision::Decision,
        edit::Edit,
        input::Input,
        member::{Member, Work},
        node::{ASSIGNED, NodeProblem},
        order::Block,
        time::after,
    },
};

/// How long a node keeps its turn without answering, while another waits for
/// it. A daemon that can reach the cluster answers well within this.
const TURN: Duration = Duration::from_secs(30);
/// Keeps the status from growing with the pool.
const UNANSWERED_LIMIT: usize = 500;

/// Why the member needs no budget for its work. A node that someone else has
/// cordoned is theirs, and a retry is no new target.
pub(super) fn cause(member: &Member<'_>) -> Option<Cure> {
    let node = member.node;
    let at_work = matches!(member.progress, Progress::Busy | Progress::UndoFailed);
    let is_theirs = node.unschedulable && !node.view.cordoned_by_refit && !at_work;
    let is_new_target = member.work == Some(Work::Update) && !member.on_target;
    member.sickness().filter(|_| is_new_target && !is_theirs)
}

/// The members that were out when they got the target, and are changing to it.
pub fn cures_under_way<'m, 'a>(
    input: &'m Input<'_>,
    members: &'m [Member<'a>],
) -> impl Iterator<Item = &'m Member<'a>> {
    members.iter().filter(|member| {
        let current = member.node.view.current.as_deref();
        let moves = |target| !(input.changes_nothing)(current, target);
        member.has_target
            && member.is_busy()
            && member.is_cure()
            && !member.silent
            && member.node.desired().is_some_and(moves)
    })
}

fn end_of_turn(input: &Input<'_>, member: &Member<'_>) -> Option<Timestamp> {
    let (node, rollout) = (member.node, &input.previous.rollout);
    if node.phase() != ASSIGNED || node.sent.is_some() {
        return None;
    }
    let mut active = rollout.active_nodes.iter();
    let known = active.find(|known| known.name == node.name && known.phase == ASSIGNED)?;
    Some(after(known.since.as_ref()?.0, TURN))
}

/// Whether its daemon has let its turn pass, as that of a node which is switched off does.
pub fn is_unanswered(input: &Input<'_>, member: &Member<'_>) -> bool {
    end_of_turn(input, member).is_some_and(|end| end <= input.now)
}

impl<'a> Admission<'_, 'a> {
    /// Whether a member that is out may have the target now.
    pub(super) fn try_cure(&mut self, member: &Member<'a>, started: bool) -> Result<(), Hold> {
        let node = member.node;
        if !self.was_completed {
            require(started || self.closed_window.is_none(), Hold::Window)?;
            require(
                !matches!(self.turn.block, Some(Block::Failed(_))),
                Hold::OtherPool,
            )?;
        }
        if !self.was_completed && !self.turn.passed {
            require(self.cure.as_ref() != Some(&node.name), Hold::Occupied)?;
            // All nodes can read as not Ready at once, and be well.
            require(
                self.cure.is_none() && self.turn.cure_elsewhere.is_none(),
                Hold::Cure,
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
        self.cure.get_or_insert_with(|| node.name.clone());
        Ok(())
    }

    /// Takes the target back from nodes that do not answer, if others wait for their turn.
    pub(super) fn pass_turn_on(&self, members: &[Member<'a>], decision: &mut Decision<'a>) {
        let is_out = |name: &String| {
            let found = members.binary_search_by(|member| member.node.name.cmp(name));
            found.is_ok_and(|at| members[at].sickness().is_some())
        };
        decision.status.rollout.unanswered_nodes.retain(is_out);
        let mut for_majority = self.held.get(&Hold::ControlPlane).into_iter().flatten();
        let for_majority = self.was_completed && for_majority.any(|node| !node.is_healthy());
        for member in cures_under_way(self.input, members) {
            let node = member.node;
            let in_the_way =
                self.held.contains_key(&Hold::Cure) || (for_majority && node.is_control_plane());
            match end_of_turn(self.input, member) {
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
