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
    /// The checks that failed on the earlier config too.
    pub acquitted: BTreeSet<CheckId>,
    /// Why the config is watched for a second time, if it is.
    pub suspicion: Option<Suspicion>,
}

/// A fault that ended when the node went back. That may have been chance, so the node takes its config again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Suspicion {
    pub config: String,
    /// The check that failed, and what it found.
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
    /// All the checks that were failing.
    pub failing: BTreeSet<CheckId>,
    /// Whether the config is to blame if this helps, because going back has helped before.
    pub is_final: bool,
    /// Whether the node goes on with no drain, because it is down and no agent has answered.
    pub is_undrained: bool,
    pub secrets: SecretValues,
}
