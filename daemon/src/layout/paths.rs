//! A config's files, directories and links.

use anyhow::{Context, Result, bail};
use refit_proto::config::Attributes;

use super::accounts::Accounts;
use crate::{
    disk::{Item, Kind, Meta},
    store::{Entry, Subject},
    view::View,
};

pub fn lay_out(view: &mut View, accounts: &Accounts, path: &str, entry: &Entry) -> Result<()> {
    let subject = Subject::Path(path.to_owned());
    let meta = |mode, owner| -> Result<Meta> {
        let (uid, gid) = accounts.ids(owner).with_context(|| subject.clone())?;
        Ok(Meta::new(mode, uid, gid))
    };
    let item = match entry {
        Entry::File {
            contents,
            mode,
            owner,
        } => Item::File {
            contents: contents.clone(),
            meta: meta(*mode, owner)?,
        },
        Entry::Directory { mode, owner } => Item::Directory {
            meta: meta(*mode, owner)?,
        },
        Entry::Link { target, owner } => Item::Link {
            target: target.clone(),
            meta: meta(Meta::LINK_MODE, owner)?,
        },
        Entry::Absent => Item::Absent,
        Entry::Attributes(Attributes {
            directory,
            mode,
            user,
            group,
        }) => {
            let target = view.resolve(path)?;
            view.refuse_protected(path, &target)?;
            let found = present(view, &target, *directory).with_context(|| subject.clone())?;
            if *directory && mode.is_none() && user.is_none() && group.is_none() {
                return view.want_directory(&target, found);
            }
            let uid = user
                .as_ref()
                .map_or(Ok(found.uid), |user| accounts.uid(user));
            let gid = group
                .as_ref()
                .map_or(Ok(found.gid), |group| accounts.gid(group));
            let [uid, gid] = [uid, gid].map(|id| id.with_context(|| subject.clone()));
            let meta = Meta::new(mode.unwrap_or(found.mode), uid?, gid?);
            let item = if *directory {
                Item::Directory { meta }
            } else {
                Item::Attributes { meta }
            };
            return view.want_own(target, item, &subject);
        }
    };
    view.want(path, item, &subject)
}

/// The attributes that the node's own file or directory has, or that a new one gets.
fn present(view: &View, path: &str, directory: bool) -> Result<Meta> {
    let (kind, name, mode) = if directory {
        (Kind::Directory, "a directory", 0o755)
    } else {
        (Kind::File, "a regular file", 0o644)
    };
    match view.kind(path)? {
        None => Ok(Meta::root(mode)),
        Some(found) if found == kind => Ok(view.meta(path)?.unwrap_or(Meta::root(mode))),
        Some(_) => bail!("it is not {name} on this node; choose another path"),
    }
}
