//! Which config the node runs, and the state of its update. The transitions
//! between the states are in `update/state.rs`.

use std::time::Duration;

use refit_proto::node::{Assignment, Outcome};
use serde::{Deserialize, Serialize};

use super::{
    AtVerdict, EarlierConfig, Experiment, FORMAT, Fallback, RecoveryState, Suspicion, Unrestored,
    Watch,
};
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
    /// `None` if the node has booted on its current config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Fallback>,
    /// `None` if the current config has outlived its watch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
    /// Present between going back in a watch and the end of the next update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspicion: Option<Suspicion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unrestored: Option<Unrestored>,
    /// The token of the last `refit repair` that had packages to put right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repaired: Option<String>,
    /// Whether that repair needs a drain, and so waits for the next reboot that the agent assigns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repair_awaits_reboot: bool,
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
            fallback: None,
            watch: None,
            suspicion: None,
            unrestored: None,
            repaired: None,
            repair_awaits_reboot: false,
        }
    }
}

impl Journal {
    /// Whether an update is in progress. After a failed undo none is: the old files are back.
    pub fn is_busy(&self) -> bool {
        let update = self.update.as_ref();
        self.going_back().is_some()
            || update.is_some_and(|update| !matches!(update.state, State::UndoFailed { .. }))
    }

    /// The update back to the last config that booted. The journal's own update waits meanwhile.
    pub fn going_back(&self) -> Option<&Update> {
        match &self.fallback.as_ref()?.recovery.as_ref()?.state {
            RecoveryState::GoingBack { update, .. } => Some(update),
            RecoveryState::Repeating { .. } | RecoveryState::Checking => None,
        }
    }

    /// The update that the engine works on.
    pub fn running(&self) -> Option<&Update> {
        self.going_back().or(self.update.as_ref())
    }

    pub fn set_running(&mut self, running: Update) {
        match self.recovery_state() {
            Some(RecoveryState::GoingBack { update, .. }) => **update = running,
            _ => self.update = Some(running),
        }
    }

    pub fn recovery_state(&mut self) -> Option<&mut RecoveryState> {
        Some(&mut self.fallback.as_mut()?.recovery.as_mut()?.state)
    }

    /// The name of the current config. `None` for the empty one.
    pub fn config_name(&self) -> Option<&str> {
        self.current
            .as_ref()
            .map(|current| &*current.name)
            .filter(|name| !name.is_empty())
    }

    /// The configs that the node may still go back to.
    pub fn earlier_configs(&self) -> impl Iterator<Item = &EarlierConfig> {
        let booted = self.fallback.iter().map(|fallback| &fallback.earlier);
        booted.chain(self.watch.iter().map(|watch| &watch.earlier))
    }

    /// Adds a note to the last result.
    pub fn add_note(&mut self, note: String) {
        if let Some(last) = self
            .last
            .as_mut()
            .filter(|last| !last.notes.contains(&note))
        {
            last.notes.push(note);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Current {
    /// Empty if a failed boot took the node back to the empty config, and some entries stayed.
    pub name: String,
    /// Whether some entries are a later config's, because they stayed when the node went back after a failed boot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_mixed: bool,
    /// A [`super::Record`].
    pub record: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ended {
    pub assignment: Assignment,
    pub outcome: Outcome,
    /// What the user should know although it stopped nothing.
    pub notes: Vec<String>,
    /// The finding for which the watch took the node back, if the config had passed its trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blame: Option<String>,
}

impl Ended {
    pub fn new(assignment: Assignment, outcome: Outcome, notes: Vec<String>) -> Self {
        Self {
            assignment,
            outcome,
            notes,
            blame: None,
        }
    }
}

/// A time on the monotonic clock of one boot.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub assignment: Assignment,
    /// A [`super::Transaction`].
    pub transaction: Digest,
    pub state: State,
    /// When the state, or the boot within it, began.
    pub since: Moment,
    /// Starts of the guard and boots of the node since the update or its undo began.
    pub starts: u32,
    pub boots: u32,
    /// Further attempts after a failure whose cause may have been outside the node.
    pub retries: u32,
    /// For a repair of packages, the result of the assignment, which stands again afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair_of: Option<Ended>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub experiment: Option<Experiment>,
    #[serde(default, skip_serializing_if = "AtVerdict::is_clean")]
    pub at_verdict: AtVerdict,
}

/// The work of each state is safe to do twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "name",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum State {
    /// Stop the units that the update removes, and write the new files.
    Writing,
    /// Put the new files into effect, and check the node.
    Trying {
        step: Step,
        /// A boot interrupted the commit, so the trial is made again.
        commit_began: bool,
    },
    /// Make permanent what was in effect for the trial only.
    Committing,
    /// Stop the units that the update added, and write the old files.
    Restoring {
        undo: Undo,
        /// All that could be restored is in effect already, and this is for the rest.
        again: bool,
    },
    /// Put the old files into effect, and check the node.
    Undoing {
        step: Step,
        undo: Undo,
        restored: Restored,
    },
    /// Undone, but something outside the node was away throughout: try again when it is back.
    AwaitingServer { reason: String },
    /// Undone, and still not healthy. Only watch.
    UndoFailed { reason: String },
}

/// How files take effect, in an update and in its undo alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// Reload and restart, or prepare the next boot.
    Activating,
    Rebooting,
    /// Early in the new boot, before services start.
    Booting,
    Verifying,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undo {
    pub cause: Cause,
    pub reason: String,
    pub reached: Reached,
    /// The reboot that follows when the old files alone have not made the node healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot: Option<UndoReboot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UndoReboot {
    AfterDrain,
    /// The node is drained already, or cannot ask for a drain.
    AtOnce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Failed,
    /// An outage of the API server, a registry or a name server would explain all that failed.
    #[serde(rename = "serverUnreachable")]
    MayBeOutage,
    /// Other work came, or the drain was withdrawn. That is no failure.
    Superseded,
}

/// How far an update got, and so how much its undo must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reached {
    Files,
    Activation,
    /// The node has booted since the update began.
    Boot(BootedOn),
    Commit(BootedOn),
}

/// Which files the running boot began on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BootedOn {
    Old,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Restored {
    All,
    /// Some files are on a file system that did not mount, and wait for the next boot.
    ExceptUnmounted,
    /// Something keeps failing. It is tried again once the rest is in effect.
    ExceptErrors,
}
