//! What the nodes' watches say, across the cluster.
//!
//! A check that fails after a trial holds new starts of that config. Whether the config is
//! to blame is found by one node that goes back. If that does not help, the fault is an outage.

use std::collections::BTreeSet;

use super::{member::Member, node::NodeState};
use crate::{
    api::CheckId,
    node::{GoBack, Unhealthy},
    text,
};

const REPORT_LIMIT: usize = 300;

/// By the kind of check. `None` stands for the kinds that only a later release knows.
#[derive(Debug, Default)]
pub(super) struct Watches {
    /// A node has gone back, and the check still failed.
    excused: BTreeSet<Option<CheckId>>,
    /// A node is finding out whether going back helps.
    experiments: BTreeSet<Option<CheckId>>,
}

/// A paused node is set aside with its report, which it may never get to settle.
fn report<'a>(member: &Member<'a>) -> Option<&'a Unhealthy> {
    member.node.watch_report().filter(|_| !member.is_left_out())
}

/// The node's name, and what fails there.
pub(super) fn describe(node: &NodeState, report: &Unhealthy) -> String {
    let found = text::truncate(report.text(), REPORT_LIMIT);
    format!("{}: {found}", node.name)
}

impl Watches {
    /// `members` are those of all pools.
    pub fn of<'m, 'a: 'm>(members: impl IntoIterator<Item = &'m Member<'a>>) -> Self {
        let mut all = Self::default();
        for member in members {
            if let Some(report @ Unhealthy::Excused(_)) = report(member) {
                all.excused.insert(report.check());
            }
            if member.node.go_back() == Some(GoBack::Experiment) {
                all.experiments.extend(report(member).map(Unhealthy::check));
            }
        }
        all
    }

    /// The failures that hold new starts of a pool's target, if there are any.
    pub fn failures(&self, members: &[Member<'_>]) -> Option<String> {
        let failures = members.iter().filter_map(|member| {
            let report = report(member).filter(|_| member.has_target)?;
            let holds = report.is_undecided() && !self.excused.contains(&report.check());
            holds.then(|| describe(member.node, report))
        });
        Some(text::some_of(failures, 2)).filter(|text| !text.is_empty())
    }

    pub fn needs_experiment(&self, check: Option<CheckId>) -> bool {
        !self.excused.contains(&check) && !self.experiments.contains(&check)
    }

    pub fn start_experiment(&mut self, check: Option<CheckId>) {
        self.experiments.insert(check);
    }
}
