//! How each drifted path differs from the config, as lines for people to read.

use std::io::Read;

use anyhow::Result;
use refit_proto::block;
use refit_support::diff;
use serde::Serialize;

use crate::{
    disk::{Item, Stream, parent},
    guard::drift,
    store::{Config, Login, Objects, Record, Store, Subject},
};

#[derive(Default, Serialize)]
pub struct Difference {
    pub path: String,
    /// Whether secrets were left out of `diff`.
    hidden: bool,
    /// Lines that start with `-` for the config, `+` for the node, a space, `@@`, or `#` for a remark.
    pub diff: Vec<String>,
}

fn describe(item: &Item) -> String {
    let kind = match item {
        Item::Absent => return "absent".to_owned(),
        Item::Link { target, .. } => format!("link to {target}"),
        Item::Directory { .. } => "directory".to_owned(),
        Item::File { .. } | Item::Attributes { .. } => "file".to_owned(),
    };
    let meta = item
        .meta()
        .map(|meta| format!(", mode {:04o}, owner {}:{}", meta.mode, meta.uid, meta.gid));
    kind + &meta.unwrap_or_default()
}

fn head(stream: Stream) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream
        .take(diff::LONGEST as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether others may not read the file, or enter a directory above it.
fn is_private(store: &Store, mut path: &str) -> bool {
    let lacks = |path: &str, right: u32| !matches!(store.tree.stat(path), Ok(Some(stat)) if stat.meta.mode & right != 0);
    let mut private = lacks(path, 0o004);
    while parent(path) != "/" {
        path = parent(path);
        private |= lacks(path, 0o001);
    }
    private
}

impl Difference {
    fn contents(&mut self, both: [&[u8]; 2], is_hidden: bool) {
        match both.map(diff::readable) {
            _ if is_hidden => {
                self.hidden = true;
                self.diff
                    .push("# the contents differ; --show-secrets shows them".into());
            }
            [Some(wanted), Some(live)] => {
                self.diff
                    .extend(
                        diff::lines(wanted, live, true)
                            .into_iter()
                            .map(|line| match &*line {
                                diff::NO_LINE_BREAK => r"\ No newline at end of file".to_owned(),
                                _ => line,
                            }),
                    )
            }
            _ => self
                .diff
                .push("# the contents differ, and are not text of at most 1 MiB".into()),
        }
    }

    fn of(
        store: &Store,
        record: &Record,
        config: &Config,
        path: &str,
        show_secrets: bool,
    ) -> Result<Self> {
        let mut found = Self {
            path: path.to_owned(),
            ..Self::default()
        };
        let is_hidden = !show_secrets && is_private(store, path);
        if let Some(managed) = record.paths.get(path) {
            let (wanted, live) = (
                &managed.wanted,
                store.tree.item_like(path, &managed.wanted)?,
            );
            if describe(wanted) != describe(&live) {
                found.diff.extend([
                    format!("-{}", describe(wanted)),
                    format!("+{}", describe(&live)),
                ]);
            }
            if let Some((digest, _)) = wanted
                .contents()
                .zip(live.contents())
                .filter(|(a, b)| a != b)
            {
                let is_secret = matches!(&managed.subject, Some(Subject::Path(given)) if config.secrets.contains(given))
                    || wanted.meta().is_some_and(|meta| meta.mode & 0o004 == 0);
                let (wanted, live) = (head(store.open(digest)?)?, head(store.tree.open(path)?)?);
                found.contents([&wanted, &live], is_hidden || is_secret && !show_secrets);
            }
        }
        if let Some(file) = record.shared.get(path) {
            let text = store.tree.read(path)?.unwrap_or_default();
            for (name, digest) in &file.blocks {
                let wanted = digest
                    .as_ref()
                    .map(|digest| store.read(digest, &Objects::default()))
                    .transpose()?;
                match block::read(&text, name) {
                    Ok(live) if live == wanted.as_deref() => {}
                    Ok(None) => found.diff.push(format!("# the block {name} is missing")),
                    Ok(Some(live)) => {
                        found.diff.push(format!("# the block {name}"));
                        found.contents([wanted.as_deref().unwrap_or_default(), live], is_hidden);
                    }
                    Err(_) => found
                        .diff
                        .push(format!("# the markers of the block {name} are damaged")),
                }
            }
        }
        for managed in record
            .logins
            .iter()
            .filter(|managed| managed.login.path() == path)
        {
            if managed.login.read(store.tree)? != managed.wanted {
                found.diff.push(match &managed.login {
                    Login::Keys { user, .. } => format!("# the SSH keys of {user} differ"),
                    Login::Password { user, .. } => format!("# the password of {user} differs"),
                });
            }
        }
        if found.diff.is_empty() {
            found.diff.push("# the extended attributes differ".into());
        }
        Ok(found)
    }
}

pub fn all(store: &Store, record: &Record, show_secrets: bool) -> Result<Vec<Difference>> {
    let config = store.config(record)?;
    let each = drift::scan(store, record).into_iter().map(|path| {
        Difference::of(store, record, &config, &path, show_secrets).unwrap_or_else(|error| {
            Difference {
                path,
                hidden: false,
                diff: vec![format!("# it cannot be compared: {error:#}")],
            }
        })
    });
    Ok(each.collect())
}
