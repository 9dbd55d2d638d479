//! What the guard says of the node. It passes between processes that can be of
//! different releases, so add only fields with defaults.

use refit_proto::node::{Assignment, CheckReport, Phase, Unhealthy};
use serde::{Deserialize, Serialize};

use crate::store::Ended;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub current: Option<String>,
    /// Whether the node has some entries of a later config, so that its own copy is not the config named.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_mixed: bool,
    /// Whether the guard may be about to go back, in the check of a boot or in a watch, and so must hear of a pause.
    #[serde(rename = "isCheckingBoot", skip_serializing_if = "std::ops::Not::not")]
    pub may_go_back: bool,
    pub activity: Option<(Assignment, Phase)>,
    /// What it is fetching or waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    pub last: Option<Ended>,
    pub drift: Option<String>,
    pub reboot_required: Option<String>,
    pub rollbacks: u64,
    pub failed_reboots: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy: Option<Unhealthy>,
    /// The checks that could not be made in the present watch.
    #[serde(rename = "soakNotes", skip_serializing_if = "Vec::is_empty")]
    pub watch_notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked: Option<CheckReport>,
    /// The token of the last repair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired: Option<String>,
}

impl Report {
    /// Whether the guard knows of no config and no assignment. A guard that has gone back to the
    /// empty config in an experiment knows of none either, but says what is wrong.
    pub fn is_blank(&self) -> bool {
        self.current.is_none() && self.last.is_none() && self.unhealthy.is_none()
    }

    /// How the assignment ended, if it has.
    pub fn end_of(&self, assignment: &Assignment) -> Option<&Ended> {
        let last = self.last.as_ref().filter(|_| self.activity.is_none());
        last.filter(|last| last.assignment == *assignment)
    }
}
