//! What each way back may take back. Pure.
//!
//! An earlier state is safe for a minute, and not for a month: by then it has a revoked key,
//! a vulnerable library, or the file of a package that has moved on.
//!
//! | Way back | Takes back | Never | Rule |
//! |---|---|---|---|
//! | A trial's undo | All of that one update | Deletes what the update did not make | [`packages::after_trial`] |
//! | The boot fallback | What Refit changed since the last good boot | Blames a config without evidence | [`blame`] |
//! | | | Brings back access, or an old secret before all else has failed | [`access`], [`login_programs`] |
//! | | | Takes back what others installed or need, or the kubelet's minor version | [`packages::changed_by_others`], [`packages::needed`], [`kubelet`] |
//! | The watch | What Refit changed since the last config that outlived its watch | Does what the boot fallback may not | The same functions |
//! | | | Blames a config without evidence, or disrupts a Ready node outside the budget | [`watch`] |
//! | A dropped entry | That entry | Lowers a version that reached the whole pool | [`packages::on_drop`], [`files::program_on_drop`] |
//! | | | Leaves the file of a package's old version | [`files::on_drop`] |
//! | `refit undo` | One change, software included | | The same functions, for [`Leaving::Undone`] |

use std::collections::BTreeSet;

use refit_proto::api::WithdrawnEntry;

pub mod access;
pub mod blame;
pub mod files;
pub mod kubelet;
pub mod login_programs;
pub mod packages;
pub mod watch;

/// Why an entry is no longer in a node's config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaving {
    /// Nobody asks for the entry any more.
    Dropped,
    /// The entry was dropped before its version had reached the whole pool.
    Unfinished,
    /// `refit undo` took the entry back.
    Undone,
    /// The last config that booted did not have the entry.
    FailedBoot,
}

impl Leaving {
    /// `withdrawn` are the pool's withdrawn entries that this node has.
    pub fn of(name: &str, withdrawn: &BTreeSet<WithdrawnEntry>) -> Self {
        match withdrawn
            .iter()
            .filter(|entry| entry.name == name)
            .map(|entry| entry.undone)
            .max()
        {
            None => Self::Dropped,
            Some(false) => Self::Unfinished,
            Some(true) => Self::Undone,
        }
    }

    /// The version that a withdrawn entry goes back to. `None` is the original.
    ///
    /// `previous` equals `present` if the entry's last change brought no new version, or was itself
    /// an undo. An undo of the whole entry then goes on to the original.
    fn earlier<'a, T: PartialEq>(
        self,
        previous: Option<&'a T>,
        present: Option<&T>,
    ) -> Option<&'a T> {
        previous.filter(|_| self == Self::Unfinished || previous != present)
    }
}
