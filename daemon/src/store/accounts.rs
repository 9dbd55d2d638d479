//! The users and groups of a config, and what Refit has done to the node's.

use std::collections::{BTreeMap, BTreeSet};

use refit_proto::config as declared;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct UserAccount {
    pub uid: Option<u32>,
    pub gecos: Option<String>,
    pub home_dir: Option<String>,
    pub primary_group: Option<String>,
    pub groups: BTreeSet<String>,
    pub shell: Option<String>,
    pub no_create_home: Option<bool>,
    pub no_user_group: Option<bool>,
    pub system: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub gid: Option<u32>,
    pub system: Option<bool>,
}

/// Converts both ways, and fails to compile when one type has a field that the other lacks.
macro_rules! same_fields {
    ($name:ident: $($field:ident),*) => {
        impl From<declared::$name> for $name {
            fn from(declared::$name { $($field),* }: declared::$name) -> Self {
                Self { $($field),* }
            }
        }

        impl From<$name> for declared::$name {
            fn from($name { $($field),* }: $name) -> Self {
                Self { $($field),* }
            }
        }
    };
}

same_fields!(UserAccount: uid, gecos, home_dir, primary_group, groups, shell, no_create_home, no_user_group, system);
same_fields!(Group: gid, system);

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
