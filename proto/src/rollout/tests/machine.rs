//! A node and its daemon.

use std::collections::BTreeMap;

use crate::{
    node::{
        Assignment, Drain, DrainRequest, Feature, NodeView, Outcome, Phase, Progress, Transition,
    },
    render::changes_nothing,
    rollout::{DrainReport, Edit, NodeState},
};

#[derive(Clone, Debug, Default)]
enum Stage {
    #[default]
    Idle,
    Draining(Assignment),
    Applying(Assignment),
    /// With no outcome, the work was abandoned.
    Uncordoning(Assignment, Option<Outcome>),
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub state: NodeState,
    /// Whether its daemon is down.
    pub silent: bool,
    /// Whether its daemon is too old to apply units.
    pub outdated: bool,
    /// Whether a budget keeps one of its pods from being evicted.
    pub pinned: bool,
    /// Whether a gate's pod runs on it.
    pub gated: bool,
    /// The agent's memory of its drain.
    pub drain: Option<DrainReport>,
    /// Whether it has work that changes something, and has not ended it.
    pub has_unfinished_work: bool,
    pub undo_failed: bool,
    annotations: BTreeMap<String, String>,
    stage: Stage,
}

impl Machine {
    pub fn new(state: NodeState) -> Self {
        Self {
            state,
            ..Self::default()
        }
    }

    pub fn write(&mut self, transitions: &[Transition]) {
        for (key, value) in transitions
            .iter()
            .flat_map(|step| step.patch(&self.state.view))
        {
            match value {
                Some(value) => self.annotations.insert(key.to_owned(), value),
                None => self.annotations.remove(key),
            };
        }
        self.state.view = NodeView::read(&self.annotations);
    }

    /// Replaces its daemon with an old or a current one.
    pub fn set_outdated(&mut self, outdated: bool) {
        self.outdated = outdated;
        let features = if outdated {
            &[Feature::Files]
        } else {
            Feature::ALL
        };
        self.write(&[Transition::Features(features.to_vec())]);
    }

    pub fn apply(&mut self, edit: &Edit) {
        if edit
            .transitions
            .iter()
            .any(|step| matches!(step, Transition::Assign(_)))
        {
            let at_work = !matches!(self.stage, Stage::Idle);
            let fresh = edit
                .assignment()
                .filter(|work| self.state.view.ended.as_ref() != Some(work));
            self.has_unfinished_work = at_work || fresh.is_some_and(|work| self.disrupts(work));
        }
        self.write(&edit.transitions);
        self.state.unschedulable = edit.unschedulable.unwrap_or(self.state.unschedulable);
        if edit.taints.is_some() {
            self.state.unconfigured = None;
        }
    }

    pub fn disrupts(&self, work: &Assignment) -> bool {
        work.is_reboot() || !changes_nothing(self.state.view.current.as_deref(), &work.config)
    }

    /// Whether its pool must do without it.
    pub fn is_out(&self) -> bool {
        self.has_unfinished_work
            || self.undo_failed
            || self.state.unschedulable
            || self.state.problem().is_some()
    }

    /// Takes the daemon's next step, if it has one. `outcome` is how an update would end now.
    pub fn step(&mut self, outcome: impl FnOnce(&Assignment) -> Outcome) -> bool {
        let view = &self.state.view;
        let request = |verb, work: &Assignment| DrainRequest {
            verb,
            config: work.config.clone(),
        };
        let uncordon = |work: &Assignment| Transition::Request(request(Drain::Uncordon, work));
        let (write, stage) = match (&self.stage, view.progress(), &view.assignment) {
            _ if self.silent => return false,
            (Stage::Idle, Progress::Unannounced, _) | (Stage::Idle, Progress::Busy, None) => {
                self.has_unfinished_work = false;
                (
                    vec![Transition::Announce {
                        current: view.current.clone(),
                    }],
                    Stage::Idle,
                )
            }
            (Stage::Idle, Progress::Busy, Some(work)) if self.disrupts(work) => {
                let start = [
                    Transition::Work(Phase::Draining),
                    Transition::Request(request(Drain::Drain, work)),
                ];
                (start.into(), Stage::Draining(work.clone()))
            }
            (Stage::Idle, Progress::Busy, Some(work)) => {
                return self.end(work.clone(), Outcome::Done);
            }
            (Stage::Idle, ..) => return false,
            (Stage::Draining(work) | Stage::Applying(work), _, given)
                if given.as_ref() != Some(work) =>
            {
                (vec![uncordon(work)], Stage::Uncordoning(work.clone(), None))
            }
            (Stage::Draining(_) | Stage::Uncordoning(..), ..) if view.pending_drain().is_some() => {
                return false;
            }
            (Stage::Draining(_), ..) if !self.state.unschedulable => return false,
            (Stage::Draining(work), ..) => (
                vec![Transition::Work(Phase::Rebooting)],
                Stage::Applying(work.clone()),
            ),
            (Stage::Applying(work), ..) => match outcome(work) {
                failed @ Outcome::UndoFailed { .. } => return self.end(work.clone(), failed),
                outcome => (
                    vec![uncordon(work)],
                    Stage::Uncordoning(work.clone(), Some(outcome)),
                ),
            },
            (Stage::Uncordoning(work, Some(outcome)), ..) => {
                return self.end(work.clone(), outcome.clone());
            }
            (Stage::Uncordoning(_, None), ..) => (Vec::new(), Stage::Idle),
        };
        self.write(&write);
        self.stage = stage;
        true
    }

    fn end(&mut self, assignment: Assignment, outcome: Outcome) -> bool {
        let before = self.state.view.current.clone();
        let current = if outcome == Outcome::Done {
            Some(assignment.config.clone())
        } else {
            before
        };
        let superseded = self.state.view.assignment.as_ref() != Some(&assignment);
        self.undo_failed = matches!(outcome, Outcome::UndoFailed { .. });
        self.write(&[Transition::End {
            assignment,
            outcome,
            current,
        }]);
        self.has_unfinished_work = superseded
            && self
                .state
                .assignment()
                .is_some_and(|next| self.disrupts(next));
        self.stage = Stage::Idle;
        true
    }
}
