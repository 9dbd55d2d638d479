//! What Refit has done to the node's users and groups.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedAccounts {
    pub users: BTreeMap<String, ManagedUser>,
    /// The groups that Refit has created, with their ids.
    pub groups: BTreeMap<String, u32>,
}

impl ManagedAccounts {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedUser {
    /// A user of this name with another uid is someone else's.
    pub uid: u32,
    pub created: bool,
    pub settings: BTreeMap<UserSetting, ManagedSetting>,
}

/// What can change in an account that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UserSetting {
    Gid,
    Gecos,
    Shell,
    /// The names of its supplementary groups, in order and separated by commas.
    Groups,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedSetting {
    pub original: String,
    pub wanted: String,
}
