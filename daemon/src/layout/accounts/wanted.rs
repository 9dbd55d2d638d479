//! From a config's users and groups to the node's tables as they will be.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use refit_proto::config::{Group, UserAccount};

use super::{
    create::Creator,
    tables::{GID, GROUP, HOME, ID, OF_GROUPS, OF_USERS, PASSWD, Tables},
};
use crate::{
    disk::Meta,
    machine::Machine,
    store::{
        Config, ManagedAccounts, ManagedSetting, ManagedUser, Subject, UserSetting,
        operations::RowEdit,
    },
    view::View,
};

const REPLACE: &str = "Refit does not change that, since files depend on it; give the same, or \
    replace the account in two changes";

#[derive(Default)]
pub struct AccountChanges {
    /// What Refit manages afterwards.
    pub managed: ManagedAccounts,
    pub rows: Vec<RowEdit>,
    pub touched: Vec<Subject>,
}

struct Work<'a> {
    tables: Tables,
    config: &'a Config,
    old: &'a ManagedAccounts,
    managed: ManagedAccounts,
    /// Whether a setting that has drifted, and is wanted as before, is set again.
    repair: bool,
    notes: &'a mut Vec<String>,
}

/// Returns the tables too, and asks the view for the homes of the accounts that Refit has created.
pub async fn lay_out(
    view: &mut View<'_>,
    machine: Option<&impl Machine>,
    config: &Config,
    old: &ManagedAccounts,
    repair: bool,
    notes: &mut Vec<String>,
) -> Result<(Tables, AccountChanges)> {
    let live = &Tables::read(view.store.tree)?;
    let (tables, managed) = (live.clone(), ManagedAccounts::default());
    let mut work = Work {
        tables,
        config,
        old,
        managed,
        repair,
        notes,
    };
    work.release();

    // Accounts with a given id go first, before free ids are chosen for the others.
    let creator = Creator {
        view,
        machine,
        live,
    };
    let mut groups: Vec<_> = config.groups.iter().collect();
    groups.sort_by_key(|(_, group)| group.gid.is_none());
    for (name, group) in groups {
        let done = work.group(&creator, name, group).await;
        done.with_context(|| Subject::Group(name.clone()))?;
    }
    let mut users: Vec<_> = config.accounts.iter().collect();
    users.sort_by_key(|(_, user)| user.uid.is_none());
    for (name, user) in &users {
        let done = work.user(&creator, name, user).await;
        done.with_context(|| Subject::Account(name.to_string()))?;
    }
    for (name, user) in users {
        let done = work
            .settings(name, user)
            .and_then(|()| work.home(view, name, user));
        done.with_context(|| Subject::Account(name.clone()))?;
    }
    work.keep_groups_in_use(live);

    let Work {
        tables, managed, ..
    } = work;
    let state = |tables: &Tables, name| {
        (
            tables.row(PASSWD, name).cloned(),
            tables.setting(name, UserSetting::Groups),
        )
    };
    let users = old.users.keys().chain(config.accounts.keys());
    let users = users.filter(|name| state(live, name) != state(&tables, name));
    let groups = old.groups.keys().chain(config.groups.keys());
    let groups = groups.filter(|name| live.id(GROUP, name) != tables.id(GROUP, name));
    let changes = AccountChanges {
        touched: users
            .cloned()
            .map(Subject::Account)
            .chain(groups.cloned().map(Subject::Group))
            .collect(),
        rows: live.edits(&tables, view.store.tree)?,
        managed,
    };
    Ok((tables, changes))
}

impl<'a> Work<'a> {
    /// What the record has of a user, unless someone has since removed or replaced it.
    fn known(&self, name: &str) -> Option<&'a ManagedUser> {
        self.old
            .users
            .get(name)
            .filter(|user| self.tables.id(PASSWD, name) == Some(user.uid))
    }

    /// Takes back what the config no longer asks for.
    fn release(&mut self) {
        let config = self.config;
        for name in self
            .old
            .users
            .keys()
            .filter(|name| !config.accounts.contains_key(*name))
        {
            match self.known(name) {
                Some(user) if user.created => {
                    let groups = self.tables.setting(name, UserSetting::Groups);
                    self.tables.change(name, UserSetting::Groups, &groups, "");
                    self.tables.remove(&OF_USERS, name);
                }
                Some(user) => {
                    for (setting, managed) in &user.settings {
                        self.tables
                            .change(name, *setting, &managed.wanted, &managed.original);
                    }
                }
                None => {}
            }
        }
        for (name, gid) in &self.old.groups {
            if self.tables.id(GROUP, name) != Some(*gid) {
                continue;
            } else if config.groups.contains_key(name) || config.accounts.contains_key(name) {
                self.managed.groups.insert(name.clone(), *gid);
            } else {
                self.tables.remove(&OF_GROUPS, name);
            }
        }
    }

    fn keep_groups_in_use(&mut self, live: &Tables) {
        for (name, &gid) in self
            .old
            .groups
            .iter()
            .filter(|(name, gid)| live.id(GROUP, name) == Some(**gid))
        {
            let user = self.tables.holder(PASSWD, GID, gid).map(str::to_owned);
            if let Some(user) = user.filter(|_| self.tables.holder(GROUP, ID, gid).is_none()) {
                for table in OF_GROUPS {
                    live.row(table, name)
                        .into_iter()
                        .for_each(|row| self.tables.push(table, row.clone()));
                }
                self.managed.groups.insert(name.clone(), gid);
                self.notes.push(format!(
                    "the group {name} stays, as the primary group of {user}"
                ));
            }
        }
    }

    fn note_new_group(&mut self, name: &str) {
        let gid = self.tables.id(GROUP, name);
        self.managed
            .groups
            .extend(gid.map(|gid| (name.to_owned(), gid)));
    }

    async fn group(
        &mut self,
        creator: &Creator<'_, impl Machine>,
        name: &str,
        group: &Group,
    ) -> Result<()> {
        let Some(gid) = self.tables.id(GROUP, name) else {
            creator.group(&mut self.tables, name, group).await?;
            self.note_new_group(name);
            return Ok(());
        };
        ensure!(
            group.gid.is_none_or(|wanted| wanted == gid),
            "its gid is {gid} on this node. {REPLACE}"
        );
        Ok(())
    }

    async fn user(
        &mut self,
        creator: &Creator<'_, impl Machine>,
        name: &str,
        user: &UserAccount,
    ) -> Result<()> {
        let (known, is_new) = (self.known(name), self.tables.row(PASSWD, name).is_none());
        if is_new {
            user.primary_group
                .iter()
                .try_for_each(|group| self.gid(group).map(drop))?;
            let had_group = self.tables.row(GROUP, name).is_some();
            // A group such as docker or operator has rights that nobody asked for.
            let is_ours =
                self.config.groups.contains_key(name) || self.old.groups.contains_key(name);
            ensure!(
                !had_group
                    || is_ours
                    || user.primary_group.is_some()
                    || user.no_user_group == Some(true),
                "this node has a group {name} already; give it or another as `primaryGroup`"
            );
            creator.user(&mut self.tables, name, user).await?;
            if !had_group {
                self.note_new_group(name);
            }
        }
        let uid = self
            .tables
            .id(PASSWD, name)
            .context("its row in /etc/passwd has no uid; correct that")?;
        let home = self.tables.get(PASSWD, name, HOME).unwrap_or_default();
        ensure!(
            user.uid.is_none_or(|wanted| wanted == uid),
            "its uid is {uid} on this node. {REPLACE}"
        );
        ensure!(
            user.home_dir.as_ref().is_none_or(|wanted| wanted == home),
            "its home is {home} on this node. {REPLACE}"
        );
        let managed = ManagedUser {
            uid,
            created: is_new,
            settings: BTreeMap::new(),
        };
        self.managed
            .users
            .insert(name.to_owned(), known.cloned().unwrap_or(managed));
        Ok(())
    }

    fn gid(&self, group: &str) -> Result<u32> {
        self.tables.id(GROUP, group).with_context(|| {
            format!(
                "this node has no group {group}; add it to passwd.groups, with `shouldExist: true`"
            )
        })
    }

    fn settings(&mut self, name: &str, user: &UserAccount) -> Result<()> {
        user.groups
            .iter()
            .try_for_each(|group| self.gid(group).map(drop))?;
        let groups = user
            .groups
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(",");
        let gid = user
            .primary_group
            .as_ref()
            .map(|group| self.gid(group))
            .transpose()?;
        let Some(managed) = self.managed.users.get_mut(name) else {
            return Ok(());
        };
        for (setting, wanted) in [
            (UserSetting::Gid, gid.map(|gid| gid.to_string())),
            (UserSetting::Gecos, user.gecos.clone()),
            (UserSetting::Shell, user.shell.clone()),
            (
                UserSetting::Groups,
                Some(groups).filter(|groups| !groups.is_empty()),
            ),
        ] {
            let (present, before) = (
                self.tables.setting(name, setting),
                managed.settings.remove(&setting),
            );
            let Some(wanted) = wanted else {
                if let Some(ManagedSetting { original, wanted }) = before {
                    self.tables.change(name, setting, &wanted, &original);
                }
                continue;
            };
            if self.repair
                || before
                    .as_ref()
                    .is_none_or(|managed| managed.wanted != wanted)
            {
                self.tables.change(name, setting, &present, &wanted);
            }
            if setting == UserSetting::Groups && before.is_none() {
                let left = present
                    .split_terminator(',')
                    .filter(|group| !user.groups.contains(*group));
                let left = left.collect::<Vec<_>>().join(", ");
                self.notes.extend((!left.is_empty()).then(|| {
                    format!(
                        "{name} is no longer in {left}: `groups` lists all of an account's groups"
                    )
                }));
            }
            let original = before.map_or(present, |managed| managed.original);
            managed
                .settings
                .insert(setting, ManagedSetting { original, wanted });
        }
        Ok(())
    }

    fn home(&mut self, view: &mut View, name: &str, user: &UserAccount) -> Result<()> {
        let managed = self.managed.users.get(name);
        let Some(managed) =
            managed.filter(|managed| managed.created && user.no_create_home != Some(true))
        else {
            return Ok(());
        };
        let home = self.tables.get(PASSWD, name, HOME).unwrap_or("/");
        let gid = self.tables.setting(name, UserSetting::Gid).parse()?;
        let path = view.resolve(home)?;
        let is_new = self.known(name).is_none() && !self.config.paths.contains_key(home);
        match view.meta(&path)?.map(|meta| meta.uid) {
            None => view.refuse_protected(home, &path)?,
            Some(owner) if owner == managed.uid || !is_new => {}
            Some(0) => self.notes.push(format!(
                "{name} cannot write in its home: {home} exists, and belongs to root"
            )),
            Some(owner) => bail!(
                "its home {home} exists, and belongs to the uid {owner}; move it, or give another homeDir"
            ),
        }
        view.want_directory(&path, Meta::new(0o700, managed.uid, gid))
    }
}
