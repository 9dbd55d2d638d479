//! The node's users and groups, as `/etc/passwd` and `/etc/group` will list them after the update.

mod create;
mod sysusers;
mod tables;
mod wanted;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use refit_proto::config::{Account, Bytes, Owner, User};

use self::tables::{GID, GROUP, HOME, ID, OF_GROUPS, OF_USERS, PASSWD, SHADOW, Tables};
pub use self::wanted::AccountChanges;
use crate::{
    disk::{Kind, Meta, authorized_keys, parent},
    machine::Machine,
    store::{Config, Entry, Login, ManagedAccounts, Record},
    sys,
    view::{View, Want},
};

pub struct Accounts {
    tables: Tables,
    /// The users of the config's own `sysusers.d` files.
    declared: BTreeSet<String>,
}

/// Follows only root's links, and so may stop at a link that the user has made.
fn keys_path(view: &View, home: &str) -> Result<String> {
    let home = view.resolve(home)?;
    let usual = format!("{}/.ssh/authorized_keys", home.trim_end_matches('/'));
    for found in [view.resolve(&usual), view.locate(&usual)] {
        if found.as_ref().err().is_none_or(sys::is_transient) {
            return found;
        }
    }
    Ok(usual)
}

/// What a user has put in the place of a `.ssh` that Refit made is not Refit's to remove.
pub fn leave_obstructed_directories(view: &mut View, old: &Record) -> Result<()> {
    for managed in &old.logins {
        let (path, tree) = (managed.login.path(), view.store.tree);
        let made = old.paths.get(parent(path));
        if let Some(made) = made.filter(|made| made.subject.is_none())
            && authorized_keys::obstacle(tree, path)?.is_some()
        {
            let (item, subject) = (made.wanted.clone(), None);
            let want = view.wants.entry(parent(path).to_owned());
            want.or_insert(Want { item, subject });
        }
    }
    Ok(())
}

impl Accounts {
    pub async fn lay_out(
        view: &mut View<'_>,
        machine: Option<&impl Machine>,
        config: &Config,
        old: &ManagedAccounts,
        repair: bool,
        notes: &mut Vec<String>,
    ) -> Result<(Self, AccountChanges)> {
        let (mut tables, mut changes) = (Tables::default(), AccountChanges::default());
        if !config.accounts.is_empty() || !config.groups.is_empty() || !old.is_empty() {
            for table in OF_USERS.into_iter().chain(OF_GROUPS) {
                ensure!(
                    !matches!(config.paths.get(table), Some(Entry::File { .. }))
                        && !config.blocks.contains_key(table),
                    "the config has both accounts and lines of {table}; keep one of the two"
                );
            }
            (tables, changes) = wanted::lay_out(view, machine, config, old, repair, notes).await?;
        }
        for table in [PASSWD, GROUP] {
            if tables.text(table).is_none() {
                tables.set_text(table, &view.text(table)?.unwrap_or_default());
            }
        }
        let mut accounts = Self {
            tables,
            declared: BTreeSet::new(),
        };
        sysusers::add_declared(&mut accounts, view, machine, config).await?;
        Ok((accounts, changes))
    }

    fn id(&self, table: &str, account: &Account) -> Result<u32> {
        match account {
            Account::Id(id) => Ok(*id),
            Account::Name(name) if name == "root" => Ok(0),
            Account::Name(name) => self.tables.id(table, name).with_context(|| {
                format!("{name} is not in this node's {table}; create it in spec.config.passwd, or give an id")
            }),
        }
    }

    pub fn uid(&self, user: &Account) -> Result<u32> {
        self.id(PASSWD, user)
    }

    pub fn gid(&self, group: &Account) -> Result<u32> {
        self.id(GROUP, group)
    }

    pub fn ids(&self, owner: &Owner) -> Result<(u32, u32)> {
        Ok((self.uid(&owner.user)?, self.gid(&owner.group)?))
    }

    pub fn is_to_come(&self, user: &str) -> bool {
        self.declared.contains(user) && self.tables.row(PASSWD, user).is_none()
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.tables.row(GROUP, name).is_some()
    }

    /// The user's logins, with the text for each.
    pub fn logins(&self, view: &mut View, name: &str, user: &User) -> Result<Vec<(Login, Bytes)>> {
        let account = || {
            let field = |column| self.tables.get(PASSWD, name, column);
            Some((
                field(ID)?.parse().ok()?,
                field(GID)?.parse().ok()?,
                field(HOME)?,
            ))
        };
        let missing = "this node has no such account; name one that exists, or add `shouldExist: true` to create it";
        let mut logins = Vec::new();
        if !user.ssh_keys.is_empty() {
            let (uid, gid, home) = account().context(missing)?;
            if self.declared.contains(name) {
                view.want_directory(&view.resolve(home)?, Meta::new(0o700, uid, gid))?;
            }
            let has_home = view.kind(&view.resolve(home)?)? == Some(Kind::Directory);
            ensure!(
                has_home,
                "the home directory {home} is missing; create it, or remove the account's noCreateHome"
            );
            let path = keys_path(view, home)?;
            if authorized_keys::obstacle(view.store.tree, &path)?.is_none() {
                view.want_directory(parent(&path), Meta::new(0o700, uid, gid))?;
            }
            let keys: String = user.ssh_keys.iter().map(|key| format!("{key}\n")).collect();
            let login = Login::Keys {
                user: name.to_owned(),
                path,
                uid,
                gid,
            };
            logins.push((login, keys.as_str().into()));
        }
        if let Some(hash) = &user.password_hash {
            let shadow = self.tables.text(SHADOW).or(view.text(SHADOW)?);
            let rows = tables::parse(&shadow.unwrap_or_default());
            let problem = if self.declared.contains(name) {
                "sysusers.d has yet to create the account; create it with `shouldExist: true` instead"
            } else {
                missing
            };
            ensure!(rows.iter().any(|row| tables::is_named(row, name)), problem);
            ensure!(
                !hash.iter().any(|byte| b":\n".contains(byte)),
                "passwordHash has a colon or a line break; make it with mkpasswd"
            );
            let (user, path) = (name.to_owned(), view.resolve("/etc/shadow")?);
            logins.push((Login::Password { user, path }, hash.clone()));
        }
        for (Login::Keys { path, .. } | Login::Password { path, .. }, _) in &logins {
            ensure!(
                !view.wants.contains_key(path),
                "{path} is also a file of the config; keep one of the two"
            );
        }
        Ok(logins)
    }
}
