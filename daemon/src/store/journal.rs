//! Which config the node runs, and how far an update has come.

use std::time::Duration;

use refit_proto::node::{Assignment, Outcome};
use serde::{Deserialize, Serialize};

use super::FORMAT;
use crate::disk::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub format: u32,
    /// `None` on the empty config.
    pub current: Option<Current>,
    pub update: Option<Update>,
    pub last: Option<Ended>,
    pub rollbacks: u64,
    pub failed_reboots: u64,
    /// The `rebootWhen` file that outlived its reboot, and has not been removed since.
    pub answered_reboot: Option<String>,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            format: FORMAT,
            current: None,
            update: None,
            last: None,
            rollbacks: 0,
            failed_reboots: 0,
            answered_reboot: None,
        }
    }
}

impl Journal {
    /// Whether an update has the host in hand. One that is given up has put the old files back.
    pub fn is_busy(&self) -> bool {
        self.update
            .as_ref()
            .is_some_and(|update| update.step != Step::GivenUp)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Current {
    pub name: String,
    /// A [`super::Record`].
    pub record: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ended {
    pub assignment: Assignment,
    pub outcome: Outcome,
    /// What the user should know although it stopped nothing.
    pub notes: Vec<String>,
}

/// A time that no step of the wall clock can move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub boot: String,
    pub millis: u64,
}

impl Moment {
    /// The time since an earlier moment of the same boot.
    pub fn since(&self, earlier: &Self) -> Duration {
        Duration::from_millis(self.millis.saturating_sub(earlier.millis))
    }
}

/// An update and its undo go through the same steps. Each may be done twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// Put the files in place.
    Switch,
    /// Reload and restart.
    Act,
    Reboot,
    Verify,
    /// Make the kernel arguments permanent.
    Commit,
    /// Undone, but the API server was away throughout: try again when it is back.
    AwaitServer,
    /// Undone, and still not healthy. Only watch.
    GivenUp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub assignment: Assignment,
    /// A [`super::Script`].
    pub script: Digest,
    pub step: Step,
    /// When the step, or the boot within it, began.
    pub since: Moment,
    pub undo: Option<Undo>,
    /// Starts of the guard and boots of the node since the update or its undo began.
    pub starts: u32,
    pub boots: u32,
    /// Services may have been restarted on the new files.
    pub acted: bool,
    /// The running boot began on new files.
    pub booted_new: bool,
    /// The boot loader's default may have changed.
    pub committing: bool,
    /// Further tries after an outage of the API server.
    pub retries: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    pub reason: String,
    /// Other work came. That is no failure.
    pub superseded: bool,
    /// The API server was unreachable when the trial failed.
    pub server_was_away: bool,
    /// Some files lie on a file system that did not mount, and wait for the next boot.
    pub partial: bool,
    /// Something could not be restored. It is tried again after the actions.
    pub incomplete: bool,
}
