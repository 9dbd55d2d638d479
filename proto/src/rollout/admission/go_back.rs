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

/// The configs that a member has failed on. One that is silent or lost has not said that it did.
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
            let mut edits = decision.edits.iter();
            if node.view.paused
                || node.go_back().is_some()
                || edits.any(|(name, _)| *name == node.name)
            {
                continue;
            }
            let permission = if failed.contains(config_name(config)) {
                GoBack::Follow
            } else if watches.needs_experiment(report.check()) {
                GoBack::Experiment
            } else {
                continue;
            };
            if self.make_room(node).is_err() {
                self.held.entry(Hold::GoBack).or_default().push(node);
                continue;
            }
            if permission == GoBack::Experiment {
                watches.start_experiment(report.check());
            }
            let grant = Edit::of(Transition::GoBack(Some(permission)));
            decision.edits.push((&node.name, grant));
        }
    }

    /// Takes the node's share of the budget, unless it has that already.
    fn make_room(&mut self, node: &'a NodeState) -> Result<(), Hold> {
        require(self.control_plane.can_spare(node), Hold::ControlPlane)?;
        let others = || self.out.iter().filter(|other| other.name != node.name);
        let others_out = others().count();
        if node.problem() != Some(NodeProblem::NotReady) {
            let pool = self.input.pool;
            require(
                others_out < pool.budget(self.input.members.len()),
                Hold::Budget,
            )?;
            let is_same_zone = others().all(|other| other.zone() == node.zone());
            require(
                is_same_zone || !pool.spec.rollout.one_zone_at_a_time,
                Hold::Zone,
            )?;
        }
        if others_out == self.out.len() {
            self.use_budget(node);
        }
        Ok(())
    }
}
