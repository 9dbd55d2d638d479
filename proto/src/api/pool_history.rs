//! MachineConfigPoolHistory: what has changed in a pool's sources, who did it, and how it ended.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Revision, SourceRef, schema::is_default};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineConfigPoolHistory",
    plural = "machineconfigpoolhistories",
    derive = "PartialEq",
    doc = "The changes to the sources of the pool of the same name. The agent writes it, and `refit history` and `refit undo` read it."
)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineConfigPoolHistorySpec {
    /// The last 200 changes of configs and the last 50 of Secrets, newest first.
    pub changes: Vec<SourceChange>,
    /// The revision of each source that the pool now uses, as lines of `KIND/NAME REVISION`.
    pub sources: String,
    /// What those sources last rendered to.
    pub target: String,
}

/// One change of one source or Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceChange {
    /// Identifies the change. A later one has a higher number.
    pub id: i64,
    /// When the agent saw it.
    pub time: Time,
    /// The source, as `KIND/NAME`.
    #[schemars(with = "String")]
    pub source: SourceRef,
    /// `Added`, `Edited`, `Removed`, `Rotated`, `Held` by `refit undo`, or `Released` by `refit retry`.
    pub action: SourceAction,
    /// The field manager of the write, or the user of the command. Kubernetes records nobody for a deletion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The source's revision before the change, unless the pool did not have the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub before: Option<Revision>,
    /// The same after the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub after: Option<Revision>,
    /// The first rendered config that had the change.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// How that target's rollout ended: `InProgress`, `Completed`, `Failed` or `Superseded`. Otherwise `NotRendered`, or `NoEffect` if the target stayed the same.
    pub result: ChangeResult,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether `refit undo` has taken it back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SourceAction {
    Added,
    Edited,
    Removed,
    Rotated,
    Held,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChangeResult {
    InProgress,
    Completed,
    Failed,
    Superseded,
    NotRendered,
    NoEffect,
}

/// For example, `the edit of MachineConfig/50-motd by helm at 2027-01-02T10:00:00Z`.
impl fmt::Display for SourceChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            SourceAction::Added => "addition",
            SourceAction::Edited => "edit",
            SourceAction::Removed => "removal",
            SourceAction::Rotated => "rotation",
            SourceAction::Held => "undo",
            SourceAction::Released => "retry",
        };
        write!(f, "the {action} of {}", self.source)?;
        if let Some(author) = &self.by {
            write!(f, " by {author}")?;
        }
        write!(f, " at {:.0}", self.time.0)
    }
}
