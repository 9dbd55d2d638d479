//! A node's answer to `refit check`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::keys;
use crate::api::CheckId;

/// The value of the annotation `refit/checked`, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckReport {
    /// The value of `refit/check` that this report answers.
    pub token: String,
    /// One for each [`CheckId`], in their order.
    pub checks: Vec<CheckResult>,
}

impl CheckReport {
    /// The last report among a Node's annotations.
    pub fn read(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(keys::CHECKED)?).ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: CheckId,
    pub state: CheckState,
    /// What was checked, or why the check cannot protect the node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckState {
    /// The check passes now, so an update that makes it fail is undone.
    Protects,
    /// The check fails now, so it would not count in an update.
    Fails,
    /// The node has nothing to make the check with.
    Unavailable,
    /// The pool has turned the check off.
    Skipped,
}
