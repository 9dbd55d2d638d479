//! The watch that follows a trial, and what the node has learnt in it.
//! The decisions are in `way_back/watch.rs`.

use std::{collections::BTreeSet, time::Duration};

use refit_proto::api::CheckId;
use serde::{Deserialize, Serialize};

use super::{EarlierConfig, Moment, SecretValues};
use crate::disk::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watch {
    /// The last config that outlived its watch.
    pub earlier: EarlierConfig,
    /// The [`super::Transaction`] whose trial was the last to pass.
    pub transaction: Digest,
    /// The checks that still failed then.
    pub excused: BTreeSet<String>,
    /// When that trial ended, or the node last booted.
    pub since: Moment,
    /// Whether an update since the earlier config ran a unit, which may leave behind what only a reboot removes.
    pub ran_units: bool,
    /// Whether the trial ended with no answer from the agent on whether the node can be reached.
    pub awaits_witness: bool,
    /// Whether going back has not helped without a reboot.
    pub needs_reboot: bool,
    /// What was failing when the node last tried to go back.
    pub failing: Vec<FailingCheck>,
    /// The checks that failed on the earlier config too.
    pub acquitted: BTreeSet<String>,
    /// How often going back has failed for another reason than the fault, and so has shown nothing.
    pub inconclusive_attempts: u32,
    /// Why the config is watched for a second time, if it is.
    pub suspicion: Option<Suspicion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailingCheck {
    pub id: CheckId,
    pub check: String,
    pub detail: String,
    /// When it began to fail, counted from the start of the watch.
    pub since: Duration,
}

/// What an update's trial found last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AtVerdict {
    /// The checks that failed, whether or not they counted.
    pub failing: BTreeSet<String>,
    /// Whether the agent had not said if the node can be reached.
    pub lacks_witness: bool,
}

impl AtVerdict {
    pub fn is_clean(&self) -> bool {
        *self == Self::default()
    }
}

/// A fault that ended when the node went back. That may have been chance, so the node takes its config again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suspicion {
    pub config: String,
    /// Every check whose failure has ended when the node went back from this config.
    pub checks: BTreeSet<CheckId>,
    /// The last of those checks, and what it found.
    pub reason: String,
    /// How long after the trial the fault began.
    pub began_after: Duration,
    /// Whether it took a reboot to end the fault.
    pub needs_reboot: bool,
}

/// What makes an update a watch's attempt to go back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Experiment {
    pub suspicion: Suspicion,
    /// The check that must pass on the earlier config.
    pub suspect: FailingCheck,
    /// The other checks that were failing. They may have causes of their own, and so do not count.
    pub others: Vec<FailingCheck>,
    /// Whether the config is to blame if this helps, because going back has helped before.
    pub is_final: bool,
    /// Whether the node goes on with no drain, and heeds no order, because it is down or cut off.
    pub is_undrained: bool,
    pub secrets: SecretValues,
}
