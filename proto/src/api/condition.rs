//! Status conditions, in the one shape that all of upstream's kinds share.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    #[default]
    Unknown,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Which aspect.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// The cause, as one word for programs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When `status` last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            status: if holds {
                ConditionStatus::True
            } else {
                ConditionStatus::False
            },
            reason: reason.to_owned(),
            message: message.into(),
            last_transition_time: None,
        }
    }

    /// Dates the condition: `now` if its status changed, else as in `previous`.
    pub fn since(mut self, previous: &[Self], now: Timestamp) -> Self {
        let unchanged = Self::find(previous, &self.kind).filter(|old| old.status == self.status);
        let since = unchanged.and_then(|old| old.last_transition_time.clone());
        let whole_second = Timestamp::from_second(now.as_second()).unwrap_or(now);
        self.last_transition_time = since.or(Some(Time(whole_second)));
        self
    }

    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The condition of that type, if it is there and true.
    pub fn holding<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        Self::find(conditions, kind).filter(|found| found.status == ConditionStatus::True)
    }
}
