//! The difference between the keys and passwords that a config wants and those that the disk has.

use anyhow::{Context, Result};
use refit_proto::config::Bytes;

use super::edits::Edits;
use crate::{
    layout::View,
    store::{Login, ManagedLogin, Subject, operations::LoginEdit},
};

impl Edits {
    pub(super) fn find_logins(
        &mut self,
        view: &View,
        wanted: Vec<(Login, Bytes)>,
        old: &[ManagedLogin],
        repair: bool,
    ) -> Result<()> {
        let read = |login: &Login| {
            let text = login.read(view.store.tree);
            text.with_context(|| format!("user {}", login.user()))
        };
        let mut targets = Vec::new();
        for managed in old {
            if wanted
                .iter()
                .all(|(login, _)| login.place() != managed.login.place())
            {
                targets.push((managed.login.clone(), managed.original.clone(), None));
            }
        }
        for (login, text) in wanted {
            let managed = old.iter().find(|old| old.login.place() == login.place());
            let wanted = Some(text);
            let owners = new_owner(view, managed, &login)?;
            if repair || owners.is_some() || managed.is_none_or(|managed| managed.wanted != wanted)
            {
                targets.push((login.clone(), wanted.clone(), owners));
            }
            let original = match managed {
                Some(managed) => managed.original.clone(),
                None => login.as_original(read(&login)?),
            };
            self.record.logins.push(ManagedLogin {
                login,
                original,
                wanted,
            });
        }
        for (login, after, owners) in targets {
            let before = read(&login)?;
            if before != after || owners.is_some() {
                self.touched.push(Subject::User(login.user().to_owned()));
                self.logins.push(LoginEdit {
                    login,
                    before,
                    after,
                    owners,
                });
            }
        }
        Ok(())
    }
}

/// The owner that a file of keys has and the one that it needs, if it was left
/// with the uid that its account no longer has. sshd would not read it then.
fn new_owner(
    view: &View,
    old: Option<&ManagedLogin>,
    new: &Login,
) -> Result<Option<[(u32, u32); 2]>> {
    let (Some(Login::Keys { uid: old, .. }), Login::Keys { path, uid, gid, .. }) =
        (old.map(|old| &old.login), new)
    else {
        return Ok(None);
    };
    if old == uid {
        return Ok(None);
    }
    let left = view
        .store
        .tree
        .stat(path)?
        .filter(|file| file.meta.uid == *old);
    Ok(left.map(|file| [(file.meta.uid, file.meta.gid), (*uid, *gid)]))
}
