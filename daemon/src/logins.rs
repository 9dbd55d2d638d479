//! SSH keys and password hashes. Others write these files too, so Refit reads
//! and replaces only its own part, also when it undoes an update.

use anyhow::{Context, Result, bail};

use crate::{
    cut::{Cut, cut_block, lines},
    disk::{Item, Meta, Tree},
    store::{Part, PartValue},
};

const BEGIN: &[u8] = b"# BEGIN keys that Refit manages\n";
const END: &[u8] = b"# END keys that Refit manages\n";

pub fn cut_hash<'a>(shadow: &'a [u8], user: &str) -> Option<Cut<'a>> {
    let name = format!("{user}:");
    let (at, line) = lines(shadow).find(|(_, line)| line.starts_with(name.as_bytes()))?;
    let length = line[name.len()..].iter().position(|byte| *byte == b':')?;
    let (before, rest) = shadow.split_at(at + name.len());
    Some([before, &rest[..length], &rest[length..]])
}

impl Part {
    pub fn path(&self) -> &str {
        let (Self::Keys { path, .. } | Self::Password { path, .. }) = self;
        path
    }

    pub fn user(&self) -> &str {
        let (Self::Keys { user, .. } | Self::Password { user, .. }) = self;
        user
    }

    fn file(&self, tree: Tree) -> Result<Option<Vec<u8>>> {
        match tree.look(self.path())? {
            (Item::Absent | Item::File { .. }, bytes) => Ok(bytes),
            _ => bail!("{} is not a regular file; replace it", self.path()),
        }
    }

    pub fn read(&self, tree: Tree) -> Result<PartValue> {
        let Some(file) = self.file(tree)? else {
            return Ok(None);
        };
        let cut = match self {
            Self::Keys { .. } => Some(cut_block(&file, BEGIN, END)),
            Self::Password { user, .. } => cut_hash(&file, user),
        };
        Ok(cut.map(|[_, part, _]| part.to_vec().into()))
    }

    /// What to restore when Refit lets go of a part that it found so.
    pub fn as_original(&self, found: PartValue) -> PartValue {
        match self {
            Self::Keys { .. } => found.map(|_| "".into()),
            Self::Password { .. } => found,
        }
    }

    pub fn write(&self, tree: Tree, value: &PartValue) -> Result<()> {
        let text = value.as_deref().unwrap_or_default();
        match self {
            Self::Keys { path, uid, gid, .. } => {
                let old = self.file(tree)?;
                let [before, _, after] = cut_block(old.as_deref().unwrap_or_default(), BEGIN, END);
                let new = match text {
                    [] => [before, after].concat(),
                    keys => [before, BEGIN, keys, END, after].concat(),
                };
                if new.is_empty() && (value.is_none() || old.is_none()) {
                    return tree.delete(path);
                }
                tree.rewrite(path, &new, Meta::new(0o600, *uid, *gid))
            }
            Self::Password { user, path } => {
                let _lock = tree.0.lock_accounts().context("cannot lock the accounts")?;
                let old = self.file(tree)?.unwrap_or_default();
                match cut_hash(&old, user).filter(|_| value.is_some()) {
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
