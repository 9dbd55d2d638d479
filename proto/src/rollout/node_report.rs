//! A node's MachineConfigNode, from its annotations and from what that said before.

use std::cmp::Ordering;

use jiff::Timestamp;

use super::{node::NodeState, time::whole_second};
use crate::{
    api::{
        Condition, ConditionStatus, ConfigVersions, DesiredConfigVersion, MachineConfigNodeSpec,
        MachineConfigNodeStatus, NamedObject, NodeOutcome, NodeResult,
    },
    node::{Drain, NodeView, Phase, Progress, State, config_name},
};

pub const HISTORY_LENGTH: usize = 10;

/// Upstream's conditions, each with the first and the last phase that it is about.
const STEPS: [(&str, Phase, Phase); 10] = [
    ("UpdatePrepared", Phase::Downloading, Phase::Downloading),
    ("UpdateExecuted", Phase::Draining, Phase::Applying),
    ("Cordoned", Phase::Draining, Phase::Draining),
    ("Drained", Phase::Draining, Phase::Draining),
    ("AppliedFilesAndOS", Phase::Applying, Phase::Applying),
    (
        "UpdatePostActionComplete",
        Phase::Rebooting,
        Phase::Verifying,
    ),
    ("RebootedNode", Phase::Rebooting, Phase::Rebooting),
    ("Resumed", Phase::Verifying, Phase::Verifying),
    ("UpdateComplete", Phase::Uncordoning, Phase::Uncordoning),
    ("Uncordoned", Phase::Uncordoning, Phase::Uncordoning),
];

fn position(phase: Phase) -> u8 {
    match phase {
        Phase::Downloading | Phase::Waiting => 0,
        Phase::Draining => 1,
        Phase::Applying => 2,
        Phase::Rebooting => 3,
        Phase::Verifying | Phase::RollingBack | Phase::UndoFailed => 4,
        Phase::Uncordoning => 5,
    }
}

fn notes(view: &NodeView) -> Vec<String> {
    let lines = view.notes.iter().flat_map(|notes| notes.lines());
    lines.map(str::to_owned).collect()
}

/// The result that the node shows, with no times.
pub fn result(view: &NodeView) -> Option<NodeResult> {
    let ended = view.ended.as_ref()?;
    let outcome = match view.state? {
        State::Working => return None,
        // A node whose first assignment is withdrawn says `Done` with no new result.
        State::Done if view.current.as_ref() != Some(&ended.config) => return None,
        State::Done => NodeOutcome::Done,
        State::Unreconcilable => NodeOutcome::Refused,
        State::Degraded if view.phase == Some(Phase::UndoFailed) => NodeOutcome::UndoFailed,
        State::Degraded => NodeOutcome::RolledBack,
    };
    Some(NodeResult {
        config: ended.config.clone(),
        attempt: ended.attempt.as_ref().map(ToString::to_string),
        outcome,
        message: view.reason.clone().unwrap_or_default(),
        notes: notes(view),
        started_at: None,
        ended_at: None,
    })
}

fn is_same(a: &NodeResult, b: &NodeResult) -> bool {
    (&a.config, &a.attempt, a.outcome, &a.message) == (&b.config, &b.attempt, b.outcome, &b.message)
}

/// An update that the node had begun, and whose assignment has been replaced. The node reports no result for it.
fn superseded(before: &NodeView, view: &NodeView) -> Option<NodeResult> {
    let config = before.desired().filter(|desired| {
        before.state == Some(State::Working)
            && view.desired() != Some(desired)
            && before.current.as_deref() != Some(desired)
    })?;
    let step = before.phase?.as_str();
    let next = view
        .desired()
        .filter(|desired| view.current.as_deref() != Some(desired));
    Some(NodeResult {
        config: config.to_owned(),
        attempt: None,
        outcome: NodeOutcome::Superseded,
        message: match next {
            Some(next) => format!("{next} took its place in the step {step}"),
            None => format!("it was called off in the step {step}"),
        },
        notes: Vec::new(),
        started_at: None,
        ended_at: None,
    })
}

/// The result that `view` shows and `before` did not, as seen at `now`.
pub fn new_result(
    before: &NodeView,
    view: &NodeView,
    started: Option<Timestamp>,
    now: Timestamp,
) -> Option<NodeResult> {
    let is_new = |new: &NodeResult| result(before).is_none_or(|old| !is_same(&old, new));
    let own = result(view).filter(is_new).map(|result| NodeResult {
        started_at: started.map(whole_second),
        ..result
    });
    Some(NodeResult {
        ended_at: Some(whole_second(now)),
        ..own.or_else(|| superseded(before, view))?
    })
}

/// The stored history with the results since, oldest first, and with the one that the node shows.
pub fn history(stored: &[NodeResult], seen: &[NodeResult], view: &NodeView) -> Vec<NodeResult> {
    let mut history = stored.to_vec();
    for new in seen.iter().cloned().chain(result(view)) {
        // A write that seemed to fail may have arrived.
        let was_written = new.ended_at.is_some() && stored.contains(&new);
        if !was_written && history.first().is_none_or(|last| !is_same(last, &new)) {
            history.insert(0, new);
        }
    }
    history.truncate(HISTORY_LENGTH);
    history
}

fn step_conditions(node: &NodeState, previous: &[Condition]) -> impl Iterator<Item = Condition> {
    let view = &node.view;
    let phase = view.phase.filter(|_| view.state == Some(State::Working));
    let drains = view.desired_drain.as_ref().is_some_and(|request| {
        Some(&*request.config) == view.desired()
            && (request.verb == Drain::Drain || phase == Some(Phase::Uncordoning))
    });
    // The annotations do not say whether an update in its trial has rebooted.
    let reboots = phase == Some(Phase::Rebooting)
        || Condition::find(previous, "RebootedNode")
            .is_some_and(|condition| condition.status != ConditionStatus::False);
    let is_done = |kind| match kind {
        "Cordoned" => node.unschedulable,
        "Drained" => view.pending_drain().is_none(),
        _ => false,
    };
    STEPS.into_iter().map(move |(kind, first, last)| {
        let applies = match kind {
            "Cordoned" | "Drained" | "Uncordoned" => drains,
            "RebootedNode" => reboots,
            _ => true,
        };
        let at = phase.filter(|_| applies).map(position);
        let at = at.filter(|at| *at >= position(first));
        let (status, reason) = match at.map(|at| at.cmp(&position(last))) {
            None => (ConditionStatus::False, "NotYetOccurred"),
            Some(Ordering::Greater) => (ConditionStatus::True, "Done"),
            Some(_) if is_done(kind) => (ConditionStatus::True, "Done"),
            Some(_) => (ConditionStatus::Unknown, "InProgress"),
        };
        Condition {
            status,
            ..Condition::new(kind, false, reason, "")
        }
    })
}

pub fn spec(node: &NodeState, pool: Option<&str>) -> MachineConfigNodeSpec {
    let named = |name: &str| NamedObject { name: name.into() };
    let desired = node.view.desired().map(config_name).unwrap_or_default();
    MachineConfigNodeSpec {
        node: named(&node.name),
        pool: named(pool.unwrap_or_default()),
        config_version: DesiredConfigVersion {
            desired: desired.into(),
        },
    }
}

/// `seen` are the results since `previous` was written, oldest first.
pub fn status(
    node: &NodeState,
    previous: &MachineConfigNodeStatus,
    seen: &[NodeResult],
    now: Timestamp,
) -> MachineConfigNodeStatus {
    let (view, progress) = (&node.view, node.view.progress());
    let name = |config: Option<&str>| config.map(config_name).unwrap_or_default().to_owned();
    let state = match progress {
        Progress::Unannounced => "NoDaemon",
        Progress::Idle => "Done",
        Progress::Busy => "Working",
        Progress::Failed | Progress::UndoFailed => "Failed",
    };
    let has_failed = matches!(progress, Progress::Failed | Progress::UndoFailed);
    let failure = view.reason.clone().filter(|_| has_failed);
    let overall = [
        Condition::new("Updated", progress == Progress::Idle, state, ""),
        Condition::new(
            "NodeDegraded",
            has_failed,
            state,
            failure.unwrap_or_default(),
        ),
    ];
    let conditions = overall
        .into_iter()
        .chain(step_conditions(node, &previous.conditions));
    let is_at_work = matches!(progress, Progress::Busy | Progress::UndoFailed);
    MachineConfigNodeStatus {
        observed_generation: previous.observed_generation,
        config_version: ConfigVersions {
            current: name(view.current.as_deref()),
            desired: name(view.desired()),
        },
        conditions: conditions
            .map(|condition| condition.since(&previous.conditions, now))
            .collect(),
        step: is_at_work.then(|| node.phase().to_owned()),
        detail: view.phase_detail.clone(),
        paused: view.paused,
        notes: notes(view),
        drift: view.drift.clone(),
        history: history(&previous.history, seen, view),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::node::{Assignment, DrainRequest, Outcome, Transition};

    #[derive(Default)]
    struct Node(BTreeMap<String, String>);

    impl Node {
        fn after(&mut self, writes: &[Transition]) -> NodeState {
            writes.iter().for_each(|write| write.apply(&mut self.0));
            NodeState {
                view: NodeView::read(&self.0),
                ..NodeState::default()
            }
        }
    }

    fn end(config: &str) -> [Transition; 2] {
        let assignment = Assignment::to(config);
        [
            Transition::Assign(Some(assignment.clone())),
            Transition::End {
                assignment,
                outcome: Outcome::Done,
                current: Some(config.into()),
            },
        ]
    }

    #[test]
    fn results_are_recorded_once_however_often_a_write_is_repeated() {
        let (mut node, mut state, mut seen) = (Node::default(), NodeState::default(), Vec::new());
        for n in 0..12 {
            let before = std::mem::replace(&mut state, node.after(&end(&n.to_string())));
            let now = Timestamp::from_second(n).unwrap();
            seen.extend(new_result(&before.view, &state.view, None, now));
            assert_eq!(new_result(&state.view, &state.view, None, now), None);
        }
        let stored = history(&[], &seen, &state.view);
        let configs: Vec<_> = stored
            .iter()
            .map(|result| result.config.parse::<u8>().unwrap())
            .collect();
        assert_eq!(configs, (2..12).rev().collect::<Vec<_>>());
        assert_eq!(history(&stored, &seen[9..], &state.view), stored);

        // A new leader finds a result that nobody saw come.
        let found = history(&stored, &[], &node.after(&end("missed")).view);
        assert_eq!((&*found[0].config, &found[0].ended_at), ("missed", &None));
    }

    #[test]
    fn an_update_that_is_replaced_has_a_result_if_it_had_begun() {
        let mut node = Node::default();
        let assign = |config| Transition::Assign(Some(Assignment::to(config)));
        let mut state = node.after(&end("a"));
        for (write, expected) in [
            (assign("b"), None),
            (assign("c"), None),
            (Transition::Work(Phase::Rebooting), None),
            (
                assign("d"),
                Some("c: d took its place in the step Rebooting"),
            ),
            (Transition::Work(Phase::Draining), None),
            (
                assign("a"),
                Some("d: it was called off in the step Draining"),
            ),
            (assign("e"), None),
        ] {
            let before = std::mem::replace(&mut state, node.after(&[write]));
            let found = new_result(&before.view, &state.view, None, Timestamp::UNIX_EPOCH);
            let found = found.map(|result| format!("{}: {}", result.config, result.message));
            assert_eq!(found.as_deref(), expected);
        }
    }

    #[test]
    fn the_conditions_follow_an_update() {
        let (mut node, mut last) = (Node::default(), MachineConfigNodeStatus::default());
        let drain = Transition::Request(DrainRequest {
            verb: Drain::Drain,
            config: "a".into(),
        });
        let [assign, ended] = end("a");
        // In the order of Updated, NodeDegraded and `STEPS`.
        for (writes, expected) in [
            (
                vec![assign, Transition::Work(Phase::Draining), drain],
                "FFTUUUFFFFFF",
            ),
            (vec![Transition::Work(Phase::Rebooting)], "FFTTTTTUUFFF"),
            (vec![Transition::Work(Phase::Verifying)], "FFTTTTTUTUFF"),
            (vec![ended], "TFFFFFFFFFFF"),
        ] {
            last = status(&node.after(&writes), &last, &[], Timestamp::UNIX_EPOCH);
            let initial = |condition: &Condition| format!("{:?}", condition.status).remove(0);
            assert_eq!(
                last.conditions.iter().map(initial).collect::<String>(),
                expected
            );
        }
    }
}
