//! A node and its daemon.

use std::collections::BTreeMap;

use super::world::has_templates;
use crate::{
    node::{Assignment, Feature, NodeView, Outcome, Transition, with_template_hash},
    rollout::{DrainReport, Edit, Expansion, NodeState},
    simulated::{self, Daemon, Disruption, Host},
};

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub state: NodeState,
    /// Whether its daemon is down.
    pub silent: bool,
    /// Whether its daemon is too old to apply units.
    pub outdated: bool,
    /// What templates read of it, unless it lacks that.
    pub value: Option<u8>,
    /// Whether a budget keeps one of its pods from being evicted.
    pub pinned: bool,
    /// Whether a gate's pod runs on it.
    pub gated: bool,
    /// The agent's memory of its drain.
    pub drain: Option<DrainReport>,
    /// Whether it has work that changes something, and has not ended it.
    pub has_unfinished_work: bool,
    pub undo_failed: bool,
    /// Whether the latest decision has given it work.
    pub just_assigned: bool,
    annotations: BTreeMap<String, String>,
    daemon: Daemon,
}

impl Machine {
    pub fn new(state: NodeState) -> Self {
        let mut machine = Self {
            state,
            value: Some(0),
            ..Self::default()
        };
        machine.set_outdated(false);
        machine
    }

    pub fn write(&mut self, transitions: &[Transition]) {
        for (key, value) in transitions.iter().flat_map(Transition::patch) {
            match value {
                Some(value) => self.annotations.insert(key.to_owned(), value),
                None => self.annotations.remove(key),
            };
        }
        self.state.view = NodeView::read(&self.annotations);
    }

    /// What the config is called with its present value.
    pub fn name_for(&self, config: &str) -> Option<String> {
        if has_templates(config) {
            Some(with_template_hash(config, Some(&self.value?.to_string())))
        } else {
            Some(config.to_owned())
        }
    }

    /// What the agent does before a decision, unless it `is_late`.
    pub fn expand(&mut self, configs: [&str; 2], is_late: bool) {
        let expansion = |config: &str| match self.name_for(config) {
            _ if is_late => Expansion::Pending,
            Some(config) => Expansion::Done {
                config,
                values: "{}".into(),
            },
            None => Expansion::Failed("it has no such label".into()),
        };
        let configs = configs.into_iter().filter(|config| has_templates(config));
        self.state.expansions = configs
            .map(|config| (config.into(), expansion(config)))
            .collect();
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
            let at_work = !self.daemon.is_idle();
            let fresh = edit
                .assignment()
                .filter(|work| self.state.view.ended.as_ref() != Some(work));
            self.has_unfinished_work = at_work || fresh.is_some_and(|work| self.disrupts(work));
        }
        self.write(&edit.transitions);
        for (key, value) in edit.transitions.iter().filter_map(Transition::label) {
            match value {
                Some(value) => self.state.labels.insert(key.to_owned(), value),
                None => self.state.labels.remove(key),
            };
        }
        self.state.unschedulable = edit.unschedulable.unwrap_or(self.state.unschedulable);
        if edit.taints.is_some() {
            self.state.unconfigured = None;
        }
    }

    pub fn disrupts(&self, work: &Assignment) -> bool {
        simulated::disrupts(self.state.view.current.as_deref(), work)
    }

    /// Whether it counts as unavailable.
    pub fn is_unavailable(&self) -> bool {
        self.has_unfinished_work
            || self.undo_failed
            || self.state.unschedulable
            || self.state.problem().is_some()
    }

    /// Takes the daemon's next step, if it has one. `outcome` is how an update would end now.
    pub fn step(&mut self, outcome: impl FnOnce(&Assignment) -> Outcome) -> bool {
        if self.silent {
            return false;
        }
        let host = Host {
            disruption: Disruption::Reboot,
            stalled: false,
            schedulable: !self.state.unschedulable,
        };
        let Some(write) = self.daemon.step(&self.state.view, host, outcome) else {
            return false;
        };
        self.write(&write);
        match write.as_slice() {
            [Transition::Announce { .. }] => {
                (self.has_unfinished_work, self.undo_failed) = (false, false)
            }
            [
                Transition::End {
                    assignment,
                    outcome,
                    ..
                },
            ] => {
                self.undo_failed = matches!(outcome, Outcome::UndoFailed { .. });
                let next = self.state.assignment().filter(|next| *next != assignment);
                self.has_unfinished_work = next.is_some_and(|next| self.disrupts(next));
            }
            _ => {}
        }
        true
    }
}
