//! The last config that booted, and how far a node has got in going back to it.
//! The transitions between the states are in `way_back/blame.rs`.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::Update;
use crate::disk::Digest;

/// A config that the node has run, and can go back to with no network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EarlierConfig {
    /// Its name and its [`super::Config`]. Both are `None` for the empty one.
    pub name: Option<String>,
    pub config: Option<Digest>,
    /// As in [`super::Current`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_mixed: bool,
    /// A [`super::PackageFallback`], if an update since that config has changed packages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<Digest>,
}

impl EarlierConfig {
    pub fn shown_name(&self) -> &str {
        self.name.as_deref().unwrap_or("the empty config")
    }
}

/// The last config that booted, and what the next boot is checked against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    #[serde(flatten)]
    pub earlier: EarlierConfig,
    /// The boot that needs no check.
    pub boot: String,
    /// Whether files were written in a later boot, which thus did not begin on the current config.
    pub updated_since: bool,
    /// The [`super::Transaction`] whose trial was the last to pass.
    pub transaction: Digest,
    /// The checks that still failed then.
    pub excused: BTreeSet<String>,
    pub had_default_route: bool,
    /// The pool's present `rebootTimeout`, since a boot that fails may not reach the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot_timeout: Option<Duration>,
    /// `None` until a boot has failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
}

/// What a node is doing about a failed boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// The check that the last boot on the current config failed, and what was wrong.
    pub check: String,
    pub reason: String,
    /// Which values the present or the next attempt gives to files from Secrets.
    pub secrets: SecretValues,
    /// Whether the old config has booted once, and the node then returned to the current one.
    pub has_helped_before: bool,
    /// The attempts that an error ended, before they could show anything.
    pub errors: u32,
    pub state: RecoveryState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase")]
pub enum RecoveryState {
    /// End this boot, and check the next one on the current config.
    Repeating { boot: String },
    /// Check the running boot again, and go back if it still fails.
    Checking,
    /// Write the old config and boot it. The update's undo is the return to the current config.
    GoingBack {
        update: Box<Update>,
        /// `None` until the boot on the old config has been checked.
        result: Option<AttemptResult>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SecretValues {
    Present,
    Old,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AttemptResult {
    Helped,
    DidNotHelp,
}
