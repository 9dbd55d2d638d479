//! One write to a Node.

use k8s_openapi::api::core::v1::Taint;
use serde_json::{Value, json};

use super::{expansion::Expansion, node::NodeState};
use crate::node::{Assignment, Attempt, GoBack, Patch, Transition};

/// Changes to a Node that are made together. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub transitions: Vec<Transition>,
    pub unschedulable: Option<bool>,
    pub taints: Option<Vec<Taint>>,
}

impl Edit {
    pub(super) fn of(transition: Transition) -> Self {
        Self {
            transitions: vec![transition],
            ..Self::default()
        }
    }

    /// The write that assigns the node a rendered config.
    pub(super) fn assign(node: &NodeState, config: &str, attempt: Option<Attempt>) -> Self {
        let assignment = Assignment {
            config: node.name_for(config).to_owned(),
            attempt,
        };
        let mut edit = Self::of(Transition::Assign(Some(assignment)));
        if let Some(Expansion::Done { values, .. }) = node.expansion(config) {
            edit.transitions
                .push(Transition::TemplateValues(values.clone()));
        }
        edit
    }

    /// Takes back the node's assignment. Its daemon then abandons the update.
    pub fn withdraw(node: &NodeState) -> Self {
        let back = node.view.current.clone().map(Assignment::to);
        let mut edit = Self::of(Transition::Assign(back));
        if node.assignment().is_some_and(Assignment::is_reboot) {
            edit.transitions.push(Transition::Rebooted(None));
        }
        edit
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn merge(&mut self, other: Self) {
        self.transitions.extend(other.transitions);
        self.unschedulable = other.unschedulable.or(self.unschedulable);
        self.taints = other.taints.or(self.taints.take());
    }

    /// The work that this edit hands out.
    pub fn assignment(&self) -> Option<&Assignment> {
        self.transitions.iter().find_map(|step| match step {
            Transition::Assign(assignment) => assignment.as_ref(),
            _ => None,
        })
    }

    /// The permission to go back that this edit gives.
    pub fn go_back(&self) -> Option<GoBack> {
        self.transitions.iter().find_map(|step| match step {
            Transition::GoBack(permission) => *permission,
            _ => None,
        })
    }

    /// A JSON merge patch that applies only to the version of the Node that was looked at.
    pub fn patch(&self, resource_version: &str) -> Value {
        let steps = self.transitions.iter();
        let annotations: Patch = steps.flat_map(Transition::patch).collect();
        let mut patch = json!({
            "metadata": { "resourceVersion": resource_version, "annotations": annotations },
        });
        for (key, value) in self.transitions.iter().filter_map(Transition::label) {
            patch["metadata"]["labels"][key] = json!(value);
        }
        if let Some(unschedulable) = self.unschedulable {
            patch["spec"]["unschedulable"] = json!(unschedulable);
        }
        if let Some(taints) = &self.taints {
            patch["spec"]["taints"] = json!(taints);
        }
        patch
    }
}
