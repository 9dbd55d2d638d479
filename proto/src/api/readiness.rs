//! The conditions that GitOps tools and `kubectl wait` read, as kstatus defines them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, schema::null_as_default};

/// Whether an object has reached its nodes. Just one of its three conditions is true.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// It may yet get there.
    Reconciling {
        reason: String,
        message: String,
    },
    /// It will not get there unaided.
    Stalled {
        reason: String,
        message: String,
    },
}

impl Readiness {
    pub const READY: &str = "Ready";
    pub const RECONCILING: &str = "Reconciling";
    pub const STALLED: &str = "Stalled";

    pub fn reconciling(reason: &str, message: impl Into<String>) -> Self {
        let (reason, message) = (reason.to_owned(), message.into());
        Self::Reconciling { reason, message }
    }

    pub fn stalled(reason: &str, message: impl Into<String>) -> Self {
        let (reason, message) = (reason.to_owned(), message.into());
        Self::Stalled { reason, message }
    }

    pub fn conditions(&self) -> [Condition; 3] {
        let (holding, reason, message) = match self {
            Self::Ready => (Self::READY, "RolledOut", ""),
            Self::Reconciling { reason, message } => (Self::RECONCILING, &**reason, &**message),
            Self::Stalled { reason, message } => (Self::STALLED, &**reason, &**message),
        };
        [Self::READY, Self::RECONCILING, Self::STALLED].map(|kind| {
            if kind == holding || kind == Self::READY {
                Condition::new(kind, kind == holding, reason, message)
            } else {
                Condition::new(kind, false, "", "")
            }
        })
    }
}

/// How far a MachineConfig has been rolled out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineConfigStatus {
    /// The generation that the conditions describe. It is -1 until the agent has seen the object, and on those that the agent generates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub conditions: Vec<Condition>,
    /// For each pool that has finished that generation, the rendered config with which it did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rolled_out_in: Vec<Arc<str>>,
}
