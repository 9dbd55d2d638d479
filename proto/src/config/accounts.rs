//! The users and groups that a config makes sure of.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A user with `shouldExist: true`. What is unset is the node's default, or stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub struct UserAccount {
    pub uid: Option<u32>,
    pub gecos: Option<String>,
    pub home_dir: Option<String>,
    pub primary_group: Option<String>,
    /// All its supplementary groups, unless this is empty.
    pub groups: BTreeSet<String>,
    pub shell: Option<String>,
    pub no_create_home: Option<bool>,
    pub no_user_group: Option<bool>,
    pub system: Option<bool>,
}

/// A group with `shouldExist: true`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Group {
    pub gid: Option<u32>,
    pub system: Option<bool>,
}

impl UserAccount {
    /// Lays a later config's entry over this one. Groups add up.
    pub(crate) fn merge(&mut self, later: Self) {
        let earlier = std::mem::take(self);
        *self = Self {
            uid: later.uid.or(earlier.uid),
            gecos: later.gecos.or(earlier.gecos),
            home_dir: later.home_dir.or(earlier.home_dir),
            primary_group: later.primary_group.or(earlier.primary_group),
            groups: &later.groups | &earlier.groups,
            shell: later.shell.or(earlier.shell),
            no_create_home: later.no_create_home.or(earlier.no_create_home),
            no_user_group: later.no_user_group.or(earlier.no_user_group),
            system: later.system.or(earlier.system),
        };
    }

    /// Once configs are merged, `false` means the same as nothing.
    pub(crate) fn normalize(&mut self) {
        for flag in [
            &mut self.no_create_home,
            &mut self.no_user_group,
            &mut self.system,
        ] {
            flag.take_if(|is_set| !*is_set);
        }
    }
}

impl Group {
    pub(crate) fn merge(&mut self, later: Self) {
        (self.gid, self.system) = (later.gid.or(self.gid), later.system.or(self.system));
    }

    pub(crate) fn normalize(&mut self) {
        self.system.take_if(|is_set| !*is_set);
    }
}
