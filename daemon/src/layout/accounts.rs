//! The node's users and groups, as `/etc/passwd` and `/etc/group` list them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use refit_proto::config::Bytes;

use super::View;
use crate::{
    disk::{Kind, Meta, parent},
    store::{Account, Login, Owner, User},
};

pub struct Accounts {
    pub passwd: String,
    pub group: String,
    /// The users of the config's own `sysusers.d` files.
    pub declared: BTreeSet<String>,
}

fn row<'a>(table: &'a str, name: &str) -> Option<Vec<&'a str>> {
    let mut rows = table
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>());
    rows.find(|row| row.first() == Some(&name))
}

fn id(account: &Account, table: &str, file: &str) -> Result<u32> {
    match account {
        Account::Id(id) => Ok(*id),
        Account::Name(name) if name == "root" => Ok(0),
        Account::Name(name) => row(table, name)
            .and_then(|row| row.get(2)?.parse().ok())
            .with_context(|| format!("{name} is not in this node's {file}; give an id instead")),
    }
}

impl Accounts {
    pub fn read(view: &View) -> Result<Self> {
        Ok(Self {
            passwd: view.text("/etc/passwd")?.unwrap_or_default(),
            group: view.text("/etc/group")?.unwrap_or_default(),
            declared: BTreeSet::new(),
        })
    }

    pub fn uid(&self, user: &Account) -> Result<u32> {
        id(user, &self.passwd, "/etc/passwd")
    }

    pub fn gid(&self, group: &Account) -> Result<u32> {
        id(group, &self.group, "/etc/group")
    }

    pub fn ids(&self, owner: &Owner) -> Result<(u32, u32)> {
        Ok((self.uid(&owner.user)?, self.gid(&owner.group)?))
    }

    pub fn is_to_come(&self, user: &str) -> bool {
        self.declared.contains(user) && row(&self.passwd, user).is_none()
    }

    pub fn has_group(&self, name: &str) -> bool {
        row(&self.group, name).is_some()
    }

    /// The user's logins, with the text for each.
    pub fn logins(&self, view: &mut View, name: &str, user: &User) -> Result<Vec<(Login, Bytes)>> {
        let account = || {
            let row = row(&self.passwd, name)?;
            Some((
                row.get(2)?.parse().ok()?,
                row.get(3)?.parse().ok()?,
                *row.get(5)?,
            ))
        };
        let missing = "this node has no such account; name one that exists, or create it with a file in /etc/sysusers.d";
        let mut logins = Vec::new();
        if !user.ssh_keys.is_empty() {
            let (uid, gid, home) = account().context(missing)?;
            if self.declared.contains(name) {
                view.want_directory(&view.resolve(home)?, Meta::new(0o700, uid, gid))?;
            }
            let has_home = view.kind(&view.resolve(home)?)? == Some(Kind::Directory);
            ensure!(has_home, "the home directory {home} is missing; create it");
            let path = view.resolve(&format!("{home}/.ssh/authorized_keys"))?;
            view.want_directory(parent(&path), Meta::new(0o700, uid, gid))?;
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
            let shadow = view.text("/etc/shadow")?.unwrap_or_default();
            row(&shadow, name).context(match self.declared.contains(name) {
                true => "sysusers.d has yet to create the account; give it its password in a later change",
                false => missing,
            })?;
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
