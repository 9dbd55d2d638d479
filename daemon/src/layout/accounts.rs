//! The node's users and groups, as `/etc/passwd` and `/etc/group` list them.

use anyhow::{Context, Result, ensure};
use refit_proto::config::Bytes;

use super::View;
use crate::{
    disk::{Kind, Meta, parent},
    store::{Account, Login, Owner, User},
};

pub struct Accounts {
    passwd: String,
    group: String,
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
        })
    }

    pub fn ids(&self, owner: &Owner) -> Result<(u32, u32)> {
        let uid = id(&owner.user, &self.passwd, "/etc/passwd")?;
        Ok((uid, id(&owner.group, &self.group, "/etc/group")?))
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
        let missing = "this node has no such account, and Refit creates none; name one that exists";
        let mut logins = Vec::new();
        if !user.ssh_keys.is_empty() {
            let (uid, gid, home) = account().context(missing)?;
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
            row(&shadow, name).context(missing)?;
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
