//! Letting nodes go back from a config that they suspect in their watch.

use std::collections::BTreeSet;

use super::{Admission, Hold, require};
use crate::{
    api::MachineConfigPoolStatus,
    node::{GoBack, Progress, State, Transition, Unhealthy, config_name},
    rollout::{
        decision::Decision,
        edit::Edit,
        member::Member,
        node::{NodeProblem, NodeState},
        watch::Watches,
    },
};

/// The report of a member that asks to go back, and has nothing else to do.
pub(super) fn suspicion<'a>(member: &Member<'a>) -> Option<&'a Unhealthy> {
    let report = member.node.watch_report();
    report.filter(|report| matches!(report, Unhealthy::Suspect(_)) && !member.is_busy())
}

/// The configs that a member has failed on. Silent and lost nodes do not count, since they reported no failure.
fn failed_configs<'m>(
    members: &'m [Member<'_>],
    status: &'m MachineConfigPoolStatus,
) -> BTreeSet<&'m str> {
    let rolled_back = members.iter().filter(|member| {
        member.progress == Progress::Failed && member.node.view.state == Some(State::Degraded)
    });
    let configs = rolled_back.filter_map(|member| member.node.desired().map(config_name));
    let failed = status.failed_target.iter();
    let failed = failed.filter(|failed| failed.nodes.iter().any(|node| !node.silent && !node.lost));
    configs.chain(failed.map(|failed| &*failed.name)).collect()
}

/// Takes the assignment from the members that wait for an outage to end. Going back may end the outage.
fn free_the_budget_of_waiting<'a>(members: &[Member<'a>], decision: &mut Decision<'a>) {
    for member in members
        .iter()
        .filter(|member| member.node.is_waiting() && member.is_untouched())
    {
        let node = member.node;
        if !decision.has_edit(&node.name) {
            decision.edits.push((&node.name, Edit::withdraw(node)));
        }
    }
}

impl<'a> Admission<'_, 'a> {
    /// A halt, a window or a gate holds no node from going back.
    pub(super) fn let_go_back(
        &mut self,
        members: &[Member<'a>],
        watches: &mut Watches,
        decision: &mut Decision<'a>,
    ) {
        if self.input.pool.spec.paused {
            return;
        }
        let failed = failed_configs(members, &decision.status);
        for member in members {
            let node = member.node;
            let (Some(report), Some(config)) = (suspicion(member), node.desired()) else {
                continue;
            };
            if node.view.paused || node.go_back().is_some() || decision.has_edit(&node.name) {
                continue;
            }
            let permission = if failed.contains(config_name(config)) {
                GoBack::Follow
            } else if watches.needs_experiment(report) {
                GoBack::Experiment
            } else {
                continue;
            };
            if self.reserve_budget(node).is_err() {
                self.held.entry(Hold::GoBack).or_default().push(node);
                continue;
            }
            if permission == GoBack::Experiment {
                watches.start_experiment();
            }
            let grant = Edit::of(Transition::GoBack(Some(permission)));
            decision.edits.push((&node.name, grant));
        }
        if self.held.contains_key(&Hold::GoBack) {
            free_the_budget_of_waiting(members, decision);
        }
    }

    /// Takes the node's share of the budget, unless the node already holds a share.
    fn reserve_budget(&mut self, node: &'a NodeState) -> Result<(), Hold> {
        require(self.control_plane.can_spare(node), Hold::ControlPlane)?;
        // Two nodes that the config has taken out of service must not wait for each other.
        let is_in_the_way = |other: &&&NodeState| {
            let is_at_work = other.progress() == Progress::Busy || other.go_back().is_some();
            other.name != node.name && (is_at_work || node.problem().is_none())
        };
        let others = || self.unavailable.iter().filter(is_in_the_way);
        if node.problem() != Some(NodeProblem::NotReady) {
            let pool = self.input.pool;
            require(
                others().count() < pool.budget(self.input.members.len()),
                Hold::Budget,
            )?;
            let is_same_zone = others().all(|other| other.zone() == node.zone());
            require(
                is_same_zone || !pool.spec.rollout.one_zone_at_a_time,
                Hold::Zone,
            )?;
        }
        if self.unavailable.iter().all(|other| other.name != node.name) {
            self.use_budget(node);
        }
        Ok(())
    }
}
