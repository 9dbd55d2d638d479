//! The daemon's side of the node protocol. Pure, and with no memory: the Node
//! and the guard's report are all that there is to know.

use refit_proto::{
    node::{
        Assignment, Drain, DrainRequest, Feature, NodeView, Outcome, Phase, State, Transition,
        Unhealthy,
    },
    render::changes_nothing,
};

use crate::mailbox::Report;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub writes: Vec<Transition>,
    /// What to ask of the guard, and whether the node is drained for it.
    pub order: Option<(Assignment, bool)>,
}

fn request(verb: Drain, config: &str) -> DrainRequest {
    let config = config.to_owned();
    DrainRequest { verb, config }
}

pub fn decide(node: &NodeView, cordoned: bool, report: &Report) -> Decision {
    let assignment = node.assignment.as_ref();
    let blamed = assignment
        .and_then(|assignment| report.end_of(assignment)?.blame.clone())
        .map(Unhealthy::Blamed);
    let mut writes = vec![
        Transition::Features(Feature::ALL.into()),
        Transition::Drift(report.drift.clone()),
        Transition::RebootRequired(report.reboot_required.clone()),
        Transition::Unhealthy(report.unhealthy.clone().or(blamed)),
        Transition::PhaseDetail(report.detail.clone()),
    ];
    let repaired = report
        .repaired
        .clone()
        .filter(|_| report.repaired == node.pending_repair);
    writes.extend(repaired.map(Transition::Repaired));
    let checked = report
        .checked
        .iter()
        .filter(|checked| Some(&checked.token) == node.pending_check.as_ref());
    writes.extend(checked.cloned().map(Transition::Checked));
    let last = report.last.iter().filter(|_| report.activity.is_none());
    writes.extend(last.map(|last| Transition::Notes(last.notes.clone())));
    let current = report.current.clone();
    if node.state.is_none() {
        let current = current.clone();
        writes.push(Transition::Announce { current });
    }
    let order = assignment.map(|assignment| {
        let drain = Some(request(Drain::Drain, &assignment.config));
        let drained = cordoned && node.desired_drain == drain && node.last_applied_drain == drain;
        (assignment.clone(), drained)
    });
    let order = match (assignment, &report.activity) {
        (_, Some((active, phase))) => {
            writes.push(Transition::Work(*phase));
            if *phase == Phase::Draining && assignment == Some(active) {
                writes.push(Transition::Request(request(Drain::Drain, &active.config)));
            }
            let has_asked_for_drain = node
                .desired_drain
                .as_ref()
                .is_some_and(|asked| asked.verb == Drain::Drain);
            if *phase == Phase::Waiting && has_asked_for_drain {
                writes.push(Transition::Request(request(
                    Drain::Uncordon,
                    &active.config,
                )));
            }
            order
        }
        (None, None) => {
            let config = current.as_deref().unwrap_or_default();
            writes.extend(
                release(node, config).unwrap_or_else(|| vec![Transition::Announce { current }]),
            );
            None
        }
        (Some(assignment), None) => match report.end_of(assignment) {
            Some(last) => {
                let stays_cordoned = matches!(last.outcome, Outcome::UndoFailed { .. });
                let release = release(node, &assignment.config).filter(|_| !stays_cordoned);
                writes.extend(release.unwrap_or_else(|| {
                    vec![Transition::End {
                        assignment: assignment.clone(),
                        outcome: last.outcome.clone(),
                        current,
                    }]
                }));
                None
            }
            None => {
                // The guard may have forgotten an answer that the Node still shows.
                let answered = node.ended.as_ref() == Some(assignment)
                    && node.state.is_some_and(|state| state != State::Working)
                    && node.phase != Some(Phase::UndoFailed)
                    && node.current == current;
                order.filter(|_| !answered)
            }
        },
    };
    Decision { writes, order }
}

/// Whether the guard knows nothing of a config that Refit has put on the node.
pub fn has_lost_its_store(node: &NodeView, report: &Report) -> bool {
    let had_files = node
        .current
        .as_ref()
        .is_some_and(|name| !changes_nothing(None, name));
    had_files && node.ended.is_some() && report.is_blank()
}

/// What to write while the node has yet to be uncordoned.
fn release(node: &NodeView, config: &str) -> Option<Vec<Transition>> {
    let working = Transition::Work(Phase::Uncordoning);
    match node.desired_drain.as_ref()? {
        asked if asked.verb == Drain::Drain => {
            let config = if config.is_empty() {
                &asked.config
            } else {
                config
            };
            Some(vec![
                working,
                Transition::Request(request(Drain::Uncordon, config)),
            ])
        }
        _ => node.pending_drain().map(|_| vec![working]),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use refit_proto::node::Progress;

    use super::*;
    use crate::store::Ended;

    #[derive(Default)]
    struct Node(BTreeMap<String, String>);

    impl Node {
        fn view(&self) -> NodeView {
            NodeView::read(&self.0)
        }

        fn sync(&mut self, cordoned: bool, report: &Report) -> Option<(Assignment, bool)> {
            let decision = decide(&self.view(), cordoned, report);
            decision
                .writes
                .iter()
                .for_each(|write| write.apply(&mut self.0));
            decision.order
        }

        fn fulfil(&mut self) {
            Transition::Fulfil(self.view().desired_drain).apply(&mut self.0);
        }

        fn drained_for(config: &str) -> Self {
            let mut node = Self::default();
            assert_eq!(node.sync(false, &Report::default()), None);
            assert_eq!(node.view().progress(), Progress::Idle);
            let assignment = Assignment::to(config);
            Transition::Assign(Some(assignment.clone())).apply(&mut node.0);
            let draining = Report {
                activity: Some((assignment.clone(), Phase::Draining)),
                ..Report::default()
            };
            assert_eq!(
                node.sync(true, &draining),
                Some((assignment.clone(), false))
            );
            node.fulfil();
            assert_eq!(
                node.sync(false, &draining),
                Some((assignment.clone(), false))
            );
            assert_eq!(node.sync(true, &draining), Some((assignment, true)));
            node
        }
    }

    fn ended(outcome: Outcome) -> Report {
        Report {
            current: (outcome == Outcome::Done).then(|| "a".into()),
            last: Some(Ended {
                assignment: Assignment::to("a"),
                outcome,
                notes: Vec::new(),
                blame: None,
            }),
            ..Report::default()
        }
    }

    #[test]
    fn the_end_is_reported_after_the_uncordon() {
        let rolled_back = Outcome::RolledBack {
            reason: "why".into(),
        };
        for (outcome, progress) in [
            (Outcome::Done, Progress::Idle),
            (rolled_back, Progress::Failed),
        ] {
            let (mut node, report) = (Node::drained_for("a"), ended(outcome));
            for _ in 0..2 {
                assert_eq!(node.sync(true, &report), None);
                assert_eq!(node.view().progress(), Progress::Busy);
            }
            assert_eq!(
                node.view().pending_drain().unwrap().to_string(),
                "uncordon-a"
            );
            node.fulfil();
            assert_eq!(node.sync(false, &report), None);
            assert_eq!(node.view().progress(), progress);

            let forgetful = Report {
                last: None,
                ..report
            };
            assert_eq!(node.sync(false, &forgetful), None);
        }
    }

    #[test]
    fn a_failed_undo_keeps_its_cordon() {
        let mut node = Node::drained_for("a");
        node.sync(
            true,
            &ended(Outcome::UndoFailed {
                reason: "why".into(),
            }),
        );
        assert_eq!(node.view().progress(), Progress::UndoFailed);
        assert_eq!(node.view().desired_drain.unwrap().verb, Drain::Drain);
    }

    #[test]
    fn a_withdrawn_assignment_gives_back_its_cordon() {
        let mut node = Node::drained_for("a");
        Transition::Assign(None).apply(&mut node.0);
        assert_eq!(node.sync(true, &Report::default()), None);
        assert_eq!(
            node.view().pending_drain().unwrap().to_string(),
            "uncordon-a"
        );
        node.fulfil();
        node.sync(false, &Report::default());
        assert_eq!(node.view().progress(), Progress::Idle);
    }
}
