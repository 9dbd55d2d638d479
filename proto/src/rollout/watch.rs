//! What the nodes' watches say, across the cluster.
//!
//! A check that fails after a trial holds new starts of that config. Whether the config is
//! to blame is found by one node that goes back. If that does not help, the fault is an outage.

use std::{collections::BTreeSet, time::Duration};

use super::{
    deadlines,
    decision::Decision,
    input::Input,
    member::Member,
    node::NodeState,
    time::{after, whole_second},
};
use crate::{
    api::{MachineConfigPoolStatus, Outage},
    node::{GoBack, Unhealthy},
    text,
};

const REPORT_LIMIT: usize = 300;
/// Nodes notice the end of an outage one by one. The last must not be taken for a new fault.
const RECOVERY_TIME: Duration = Duration::from_secs(60);
/// Keeps the status from growing with the pool.
const OUTAGES_KEPT: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Watches {
    /// A node has gone back, and the check still failed.
    excused: BTreeSet<String>,
    /// That was so a moment ago.
    recovering: BTreeSet<String>,
    /// Whether a node is finding out if going back helps. An outage shows as different checks
    /// on different nodes, so one experiment at a time is for all checks together.
    has_experiment: bool,
}

/// A node that is paused, or has long been down, is set aside with its report, which it may never get to settle.
pub(super) fn report<'a>(member: &Member<'a>) -> Option<&'a Unhealthy> {
    let counts = !member.is_left_out() && !member.is_long_down;
    member.node.watch_report().filter(|_| counts)
}

fn shared_fault(report: &Unhealthy) -> Option<String> {
    Some(text::truncate(report.shared_fault()?, REPORT_LIMIT))
}

fn is_among(faults: &BTreeSet<String>, report: &Unhealthy) -> bool {
    shared_fault(report).is_some_and(|fault| faults.contains(&fault))
}

/// The node's name, and what fails there.
pub(super) fn describe(node: &NodeState, report: &Unhealthy) -> String {
    let found = text::truncate(report.text(), REPORT_LIMIT);
    format!("{}: {found}", node.name)
}

/// Keeps the pool's list of outages, and asks for a decision when a report is to be set aside.
pub(super) fn note(input: &Input<'_>, members: &[Member<'_>], decision: &mut Decision<'_>) {
    let reporting = members.iter().filter(|member| report(member).is_some());
    if let Some(next) = reporting
        .filter_map(|member| deadlines::long_down_at(input.pool, member.node))
        .min()
    {
        decision.wake(next);
    }
    let excused = members.iter().filter_map(report);
    let excused = excused.filter(|report| matches!(report, Unhealthy::Excused(_)));
    let ongoing: BTreeSet<_> = excused.filter_map(shared_fault).collect();
    let mut outages = Vec::new();
    for outage in &input.previous.rollout.outages {
        let ended_at = outage.ended_at.clone().unwrap_or(whole_second(input.now));
        let forgotten_at = after(ended_at.0, RECOVERY_TIME);
        if !ongoing.contains(&outage.check) && input.now < forgotten_at {
            decision.wake(forgotten_at);
            outages.push(Outage {
                check: outage.check.clone(),
                ended_at: Some(ended_at),
            });
        }
    }
    outages.extend(ongoing.into_iter().map(|check| Outage {
        check,
        ended_at: None,
    }));
    outages.truncate(OUTAGES_KEPT);
    decision.status.rollout.outages = outages;
}

impl Watches {
    /// Takes in one pool, once its outages are noted.
    pub fn add(&mut self, members: &[Member<'_>], status: &MachineConfigPoolStatus) {
        for outage in &status.rollout.outages {
            let faults = match outage.ended_at {
                None => &mut self.excused,
                Some(_) => &mut self.recovering,
            };
            faults.insert(outage.check.clone());
        }
        self.has_experiment |= members.iter().any(|member| {
            member.node.go_back() == Some(GoBack::Experiment) && report(member).is_some()
        });
    }

    /// The failures that hold new starts of a pool's target, if there are any.
    pub fn failures(&self, members: &[Member<'_>]) -> Option<String> {
        let failures = members.iter().filter_map(|member| {
            let report = report(member).filter(|_| member.has_target)?;
            let holds = report.is_undecided() && !is_among(&self.excused, report);
            holds.then(|| describe(member.node, report))
        });
        Some(text::some_of(failures, 2)).filter(|text| !text.is_empty())
    }

    pub fn needs_experiment(&self, report: &Unhealthy) -> bool {
        !is_among(&self.excused, report)
            && !is_among(&self.recovering, report)
            && !self.has_experiment
    }

    pub fn start_experiment(&mut self) {
        self.has_experiment = true;
    }
}
