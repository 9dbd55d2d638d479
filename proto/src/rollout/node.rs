//! As much of a Node as a rollout needs.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;

use super::expansion::{Expansion, Expansions};
use crate::node::{
    Assignment, FIRST_BOOT_HASH, GoBack, NodeView, Phase, Progress, State, Unhealthy, config_name,
    keys, template_hash,
};

/// A node that registers with this taint is configured at once, and then loses it.
pub const UNCONFIGURED_TAINT: &str = "refit/unconfigured";

/// The phase of a node whose daemon has yet to answer.
pub(super) const ASSIGNED: &str = "Assigned";

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const CONTROL_PLANE_LABELS: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];

/// What a node's conditions say is wrong with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum NodeProblem {
    #[display("not Ready")]
    NotReady,
    #[display("under disk pressure")]
    DiskPressure,
    #[display("without network")]
    NetworkUnavailable,
}

impl NodeProblem {
    /// Reads one condition. One that a node does not report counts as good.
    pub fn of(kind: &str, status: &str) -> Option<Self> {
        match kind {
            "Ready" if status != "True" => Some(Self::NotReady),
            "DiskPressure" if status != "False" => Some(Self::DiskPressure),
            "NetworkUnavailable" if status != "False" => Some(Self::NetworkUnavailable),
            _ => None,
        }
    }
}

/// A Node without what heartbeats change, so that a heartbeat leaves it equal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    pub name: String,
    pub created: Timestamp,
    pub labels: BTreeMap<String, String>,
    pub unschedulable: bool,
    /// Read it with [`Self::problem`].
    pub condition: Option<NodeProblem>,
    pub not_ready_since: Option<Timestamp>,
    /// While it has [`UNCONFIGURED_TAINT`]: its other taints.
    pub unconfigured: Option<Vec<Taint>>,
    pub view: NodeView,
    /// An assignment that was sent, and is not known to have arrived or failed.
    pub sent: Option<Assignment>,
    /// The same for a permission to go back.
    pub sent_go_back: Option<GoBack>,
    /// Why the API server refused the last write to it.
    pub write_error: Option<String>,
    /// Of the configs that it may be given.
    pub expansions: Expansions,
}

impl NodeState {
    pub fn expansion(&self, config: &str) -> Option<&Expansion> {
        let found = self.expansions.iter().find(|(name, _)| **name == *config);
        found.map(|(_, expansion)| expansion)
    }

    /// Whether it has been given all of the config, with any values.
    pub fn is_given(&self, config: &str) -> bool {
        self.desired().is_some_and(|given| {
            config_name(given) == config && template_hash(given) != Some(FIRST_BOOT_HASH)
        })
    }

    /// While its present values are not known, they are taken to be unchanged.
    pub(super) fn is_given_with_present_values(&self, config: &str) -> bool {
        match self.expansion(config) {
            Some(Expansion::Done { config, .. }) => self.desired() == Some(config),
            Some(Expansion::Pending) | None => self.is_given(config),
            Some(Expansion::Failed(_)) => false,
        }
    }

    /// What the rendered config is called on this node.
    pub(super) fn name_for<'a>(&'a self, config: &'a str) -> &'a str {
        match self.expansion(config) {
            Some(Expansion::Done { config, .. }) => config,
            _ => config,
        }
    }

    /// Whether decisions read this label, whatever the pools say.
    pub fn reads_label(key: &str) -> bool {
        key == ZONE_LABEL
            || key == keys::EXCLUDE_FROM_LOAD_BALANCERS_LABEL
            || key == keys::EXCLUDE_FROM_REMEDIATION_LABEL
            || CONTROL_PLANE_LABELS.contains(&key)
    }

    pub fn zone(&self) -> Option<&str> {
        self.labels.get(ZONE_LABEL).map(String::as_str)
    }

    pub fn is_control_plane(&self) -> bool {
        let mut labels = CONTROL_PLANE_LABELS.into_iter();
        labels.any(|label| self.labels.contains_key(label))
    }

    /// What its conditions say is wrong with it.
    pub fn problem(&self) -> Option<NodeProblem> {
        self.condition
    }

    pub fn is_healthy(&self) -> bool {
        !self.unschedulable && self.problem().is_none() && self.failed_workloads().is_none()
    }

    /// What its daemon found, if a check has failed for good in its watch or a soak.
    pub fn failed_workloads(&self) -> Option<&str> {
        match &self.view.unhealthy {
            Some(Unhealthy::Failed(why)) => Some(why),
            _ => None,
        }
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        self.sent.as_ref().or(self.view.assignment.as_ref())
    }

    pub fn desired(&self) -> Option<&str> {
        self.assignment().map(|given| given.config.as_str())
    }

    pub fn progress(&self) -> Progress {
        match self.sent {
            Some(_) => Progress::Busy,
            None => self.view.progress(),
        }
    }

    /// Its permission to go back, while it may still act on that.
    pub fn go_back(&self) -> Option<GoBack> {
        self.sent_go_back.or(self.view.go_back_in_use())
    }

    /// What its watch says, unless it is being given other work.
    pub fn watch_report(&self) -> Option<&Unhealthy> {
        self.view.watch_report().filter(|_| self.sent.is_none())
    }

    /// Whether it is unhealthy, updating, free to go back, or not yet recovered from a failure.
    pub fn is_unavailable(&self) -> bool {
        !self.is_healthy()
            || matches!(self.progress(), Progress::Busy | Progress::UndoFailed)
            || self.go_back().is_some()
    }

    /// Whether it is back on its old config, until an outage ends.
    pub fn is_waiting(&self) -> bool {
        self.view.state == Some(State::Working) && self.view.phase == Some(Phase::Waiting)
    }

    /// Whether it is fetching what its update needs, and has changed nothing yet.
    pub fn is_downloading(&self) -> bool {
        self.view.state == Some(State::Working) && self.view.phase == Some(Phase::Downloading)
    }

    /// The phase of a node that is updating, or whose undo failed.
    pub fn phase(&self) -> &'static str {
        match self.view.state {
            Some(State::Working) => self.view.phase.map_or("Working", Phase::as_str),
            _ if self.progress() == Progress::UndoFailed => Phase::UndoFailed.as_str(),
            _ => ASSIGNED,
        }
    }
}

/// The node's name, and why it is unavailable.
impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        match (self.progress(), self.problem()) {
            (Progress::UndoFailed, _) => f.write_str(" (undo failed)"),
            (Progress::Busy, None) => write!(f, " ({})", self.phase()),
            (Progress::Busy, Some(problem)) => write!(f, " ({}, {problem})", self.phase()),
            (_, Some(problem)) => write!(f, " ({problem})"),
            (_, None) if self.failed_workloads().is_some() => f.write_str(" (workloads failed)"),
            (_, None) if self.go_back().is_some() => f.write_str(" (may go back)"),
            (_, None) if self.unschedulable => f.write_str(" (cordoned)"),
            (_, None) => Ok(()),
        }
    }
}
