//! SSH keys and password hashes. Others write these files too, so Refit reads
//! and replaces only its own part, also when it undoes an update.

use anyhow::{Context, Result, bail};
use refit_proto::block::lines;

use super::{Direction, Kind, Writer};
use crate::{
    disk::{self, Body, Digest, Meta, Tree, authorized_keys, block::Split},
    machine::Machine,
    store::{Login, LoginText, operations::LoginEdit},
};

/// Splits `/etc/shadow` around a user's password hash.
pub fn split_hash<'a>(shadow: &'a [u8], user: &str) -> Option<Split<'a>> {
    let name = format!("{user}:");
    let (at, line) = lines(shadow).find(|(_, line)| line.starts_with(name.as_bytes()))?;
    let length = line[name.len()..].iter().position(|byte| *byte == b':')?;
    let (before, rest) = shadow.split_at(at + name.len());
    Some([before, &rest[..length], &rest[length..]])
}

fn set_owner(tree: Tree, path: &str, (uid, gid): (u32, u32)) -> Result<()> {
    let Some((stat, bytes)) = tree.stat(path)?.zip(tree.read(path)?) else {
        return Ok(());
    };
    let mut meta = stat.meta;
    (meta.uid, meta.gid) = (uid, gid);
    tree.replace(path, Body::File(&mut &*bytes), &meta)
}

impl Kind for LoginEdit {
    fn files(&self, _: Direction) -> Vec<(&str, Option<&Digest>)> {
        vec![(self.login.path(), None)]
    }

    async fn write(&self, writer: &Writer<'_, impl Machine>) -> Result<()> {
        let path = self.login.path();
        if writer.can_reach(path) {
            let tree = writer.store.tree;
            if let Some(obstacle) = self.login.obstacle(tree)? {
                // A user must not be able to fail an update or its undo. The file is reported as drifted.
                tracing::warn!(
                    "the SSH keys of {} were not written: {obstacle}",
                    self.login.user()
                );
                return Ok(());
            }
            let text = writer.direction.pick(&self.before, &self.after);
            let unmarked = self.unmarked.as_deref().unwrap_or_default();
            let only_over = (writer.direction == Direction::Undo).then_some(&self.after);
            self.login.replace(tree, text, unmarked, only_over)?;
            if let Some([before, after]) = self.owners {
                set_owner(tree, path, writer.direction.pick(before, after))?;
            }
        }
        writer
            .label(self.before.is_none().then_some(path).as_slice())
            .await
    }
}

impl Login {
    /// Where it is written. Two logins in one place are the same, whoever owns the file by now.
    pub fn place(&self) -> (&str, Option<&str>) {
        match self {
            Self::Keys { path, .. } => (path, None),
            Self::Password { path, user } => (path, Some(user)),
        }
    }

    pub fn path(&self) -> &str {
        let (Self::Keys { path, .. } | Self::Password { path, .. }) = self;
        path
    }

    pub fn user(&self) -> &str {
        let (Self::Keys { user, .. } | Self::Password { user, .. }) = self;
        user
    }

    /// What a user has done to keep Refit from their keys, if anything.
    pub fn obstacle(&self, tree: Tree) -> Result<Option<String>> {
        match self {
            Self::Keys { path, .. } => authorized_keys::obstacle(tree, path),
            Self::Password { .. } => Ok(None),
        }
    }

    /// The whole file that the login is a part of.
    pub fn file(&self, tree: Tree) -> Result<Option<Vec<u8>>> {
        if let Some(obstacle) = self.obstacle(tree)? {
            bail!("{obstacle}");
        }
        match tree.kind(self.path())? {
            None => Ok(None),
            Some(disk::Kind::File) => tree.read(self.path()),
            _ => bail!("{} is not a regular file; replace it", self.path()),
        }
    }

    pub fn read(&self, tree: Tree) -> Result<LoginText> {
        let Some(file) = self.file(tree)? else {
            return Ok(None);
        };
        let split = match self {
            Self::Keys { .. } => Some(authorized_keys::split(&file)),
            Self::Password { user, .. } => split_hash(&file, user),
        };
        Ok(split.map(|[_, part, _]| part.to_vec().into()))
    }

    /// What to restore when Refit stops managing a login that it found like this.
    pub fn as_original(&self, found: LoginText) -> LoginText {
        match self {
            Self::Keys { .. } => found.map(|_| "".into()),
            // An account that the same update creates has no password.
            Self::Password { .. } => found.or_else(|| Some("*".into())),
        }
    }

    /// Writes again what Refit wrote before. Keys that have lost their markers get them back.
    pub fn write(&self, tree: Tree, value: &LoginText) -> Result<()> {
        let unmarked = match (self, value) {
            (Self::Keys { .. }, Some(keys)) => {
                authorized_keys::unmarked(&self.file(tree)?.unwrap_or_default(), keys)
            }
            _ => Vec::new(),
        };
        self.replace(tree, value, &unmarked, None)
    }

    /// The `unmarked` keys leave the rest of their file. With `only_over`, a password
    /// that differs from it is someone's newer choice, and stays.
    fn replace(
        &self,
        tree: Tree,
        value: &LoginText,
        unmarked: &[u8],
        only_over: Option<&LoginText>,
    ) -> Result<()> {
        let text = value.as_deref().unwrap_or_default();
        match self {
            Self::Keys { path, uid, gid, .. } => {
                let old = self.file(tree)?;
                let new =
                    authorized_keys::with_keys(old.as_deref().unwrap_or_default(), text, unmarked);
                if new.is_empty() && (value.is_none() || old.is_none()) {
                    return tree.delete(path);
                }
                tree.rewrite(path, &new, Meta::new(0o600, *uid, *gid))
            }
            Self::Password { user, path } => {
                let _lock = tree.0.lock_accounts().context("cannot lock the accounts")?;
                let old = self.file(tree)?.unwrap_or_default();
                match split_hash(&old, user).filter(|_| value.is_some()) {
                    Some([_, hash, _])
                        if hash != text
                            && only_over.is_some_and(|own| own.as_deref() != Some(hash)) =>
                    {
                        Ok(())
                    }
                    Some([before, _, after]) => {
                        tree.rewrite(path, &[before, text, after].concat(), Meta::root(0o600))
                    }
                    // The account is gone, and its password with it.
                    None => Ok(()),
                }
            }
        }
    }
}
