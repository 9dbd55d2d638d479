//! One node tries a target before the others, and makes every check.

use crate::{
    api::MachineConfigPoolStatus,
    rollout::{input::Input, member::Member, record, waves},
};

/// How far a pool is with the first node of its rollout.
pub(super) struct FirstNode<'a> {
    /// Whether nodes get the target one at a time.
    goes_alone: bool,
    /// A node that was deleted in its update, with none passing since.
    lost: Option<String>,
    /// A node that was healthy, and is changing to the target.
    trying: Option<&'a str>,
    /// Whether a member with the mark `refit/first` is trying the target, or has passed.
    is_marked: bool,
}

impl<'a> FirstNode<'a> {
    pub fn of(input: &Input<'a>, members: &[Member<'a>], status: &MachineConfigPoolStatus) -> Self {
        let counted = || waves::counted(members, status);
        // A node that has joined with the target has not made every check.
        let was_completed = record::was_completed(status);
        let has_passed = |member: &Member<'_>| {
            (member.runs_target() || member.is_rebooting())
                && member.unavailability().is_none()
                && (member.node.view.is_first || was_completed)
        };
        let is_trying =
            |member: &&Member<'_>| member.is_busy() && input.is_changed_by_assignment(member.node);
        // An assignment that is on its way may carry the mark.
        let may_be_marked = |member: &Member<'_>| {
            member.node.view.is_first && (member.is_busy() || has_passed(member))
                || member.node.sent.is_some()
        };
        let lost = status.rollout.lost_nodes.last().cloned();
        Self {
            goes_alone: lost.is_some()
                || input.pool.spec.rollout.waves.is_empty() && !counted().any(has_passed),
            lost,
            trying: counted().find(is_trying).map(|member| &*member.node.name),
            is_marked: counted().any(may_be_marked),
        }
    }

    /// Whether the member must wait for another node.
    pub fn holds(&self, member: &Member<'a>) -> bool {
        self.goes_alone && self.trying.is_some_and(|name| name != member.node.name)
    }

    /// Notes that a healthy member gets the target, and returns whether it is to be marked as the first.
    pub fn start(&mut self, member: &Member<'a>) -> bool {
        let has_new_values = member.has_new_values();
        if has_new_values && !self.goes_alone {
            return false;
        }
        self.trying.get_or_insert(&member.node.name);
        let keeps_mark = has_new_values && member.is_busy() && member.node.view.is_first;
        !std::mem::replace(&mut self.is_marked, true) || keeps_mark || self.lost.is_some()
    }

    /// Why the others wait.
    pub fn describe(&self) -> String {
        let node = self.trying.unwrap_or_default();
        match &self.lost {
            Some(lost) => format!("{lost} was deleted in its update, so {node} goes alone"),
            None => format!(
                "{node} tries the target first, and the other nodes start when it has passed"
            ),
        }
    }
}
