//! The difference between the keys and passwords that a config wants and those that the disk has.

use anyhow::{Context, Result};
use refit_proto::{config::Bytes, text};

use super::edits::Edits;
use crate::{
    disk::authorized_keys::{self, count, lines},
    store::{Login, LoginText, ManagedLogin, Subject, operations::LoginEdit},
    view::View,
};

/// The keys that Refit has written for a login, and has not taken out again.
fn written_keys(managed: Option<&ManagedLogin>) -> &[u8] {
    let keys = managed.filter(|managed| matches!(managed.login, Login::Keys { .. }));
    let text = keys.and_then(|managed| managed.stale.as_deref().or(managed.wanted.as_deref()));
    text.unwrap_or_default()
}

/// Names the written keys that are no longer wanted, and that `may_remain` in the file.
fn revoked(written: &[u8], wanted: &LoginText, may_remain: impl Fn(&[u8]) -> bool) -> String {
    let wanted = wanted.as_deref().unwrap_or_default();
    let keys = lines(written).filter(|line| count(wanted, line) == 0 && may_remain(line));
    text::some_of(keys.map(authorized_keys::name), 5)
}

impl Edits {
    pub(super) fn find_logins(
        &mut self,
        view: &View,
        wanted: Vec<(Login, Bytes)>,
        old: &[ManagedLogin],
        repair: bool,
    ) -> Result<()> {
        for managed in old {
            let login = &managed.login;
            if wanted
                .iter()
                .all(|(other, _)| other.place() != login.place())
            {
                let dropped = self.drop_login(view, managed);
                dropped.with_context(|| format!("user {}", login.user()))?;
            }
        }
        for (login, text) in wanted {
            let managed = old.iter().find(|old| old.login.place() == login.place());
            let set = self.set_login(view, &login, Some(text), managed, repair);
            set.with_context(|| format!("user {}", login.user()))?;
        }
        Ok(())
    }

    fn drop_login(&mut self, view: &View, managed: &ManagedLogin) -> Result<()> {
        let (login, original, tree) = (&managed.login, &managed.original, view.store.tree);
        if let Some(obstacle) = login.obstacle(tree)? {
            if !written_keys(Some(managed)).is_empty() {
                self.postpone(login, original.clone(), Some(managed), &obstacle);
            }
            return Ok(());
        }
        // A password that someone has changed since is newer than the original.
        if matches!(login, Login::Password { .. }) && login.read(tree)? != managed.wanted {
            return Ok(());
        }
        self.edit_login(view, login, original.clone(), Some(managed), None)
    }

    fn set_login(
        &mut self,
        view: &View,
        login: &Login,
        wanted: LoginText,
        managed: Option<&ManagedLogin>,
        repair: bool,
    ) -> Result<()> {
        let tree = view.store.tree;
        if let Some(obstacle) = login.obstacle(tree)? {
            self.postpone(login, wanted, managed, &obstacle);
            return Ok(());
        }
        let owners = new_owner(view, managed, login)?;
        let is_written = managed.is_some_and(|old| old.wanted == wanted && old.stale.is_none());
        if repair || owners.is_some() || !is_written {
            self.edit_login(view, login, wanted.clone(), managed, owners)?;
        }
        let original = match managed {
            Some(managed) => managed.original.clone(),
            None => login.as_original(login.read(tree)?),
        };
        self.record.logins.push(ManagedLogin {
            login: login.clone(),
            original,
            wanted,
            stale: None,
        });
        Ok(())
    }

    /// Leaves keys that cannot be written to a later update. Until then they count as drift.
    fn postpone(
        &mut self,
        login: &Login,
        wanted: LoginText,
        managed: Option<&ManagedLogin>,
        obstacle: &str,
    ) {
        let (user, written) = (login.user(), written_keys(managed));
        let mut note =
            format!("the SSH keys of {user} were not written, since {obstacle}; remove it");
        let revoked = revoked(written, &wanted, |_| true);
        if !revoked.is_empty() {
            note += &format!(". Revoked keys may still log in: {revoked}");
        }
        self.notes.push(note);
        self.record.logins.push(ManagedLogin {
            login: login.clone(),
            original: managed.map_or(Some("".into()), |managed| managed.original.clone()),
            wanted,
            stale: Some(written.to_vec().into()),
        });
    }

    fn edit_login(
        &mut self,
        view: &View,
        login: &Login,
        after: LoginText,
        managed: Option<&ManagedLogin>,
        owners: Option<[(u32, u32); 2]>,
    ) -> Result<()> {
        let (tree, written) = (view.store.tree, written_keys(managed));
        let (mut before, mut unmarked) = (login.read(tree)?, Vec::new());
        if !written.is_empty() {
            let file = login.file(tree)?.unwrap_or_default();
            unmarked = authorized_keys::unmarked(&file, written);
            // An undo puts those keys back between the markers.
            before = before.map(|marked| [&*marked, &unmarked].concat().into());
            let rest = authorized_keys::with_keys(&file, &[], &unmarked);
            let copies = revoked(written, &after, |line| count(&rest, line) > 0);
            self.notes.extend((!copies.is_empty()).then(|| {
                format!(
                    "revoked keys still log in, since {} has its own copies of them: {copies}",
                    login.path()
                )
            }));
        }
        if before != after || owners.is_some() || !unmarked.is_empty() {
            self.touched.push(Subject::User(login.user().to_owned()));
            self.logins.push(LoginEdit {
                login: login.clone(),
                before,
                after,
                owners,
                unmarked: (!unmarked.is_empty()).then(|| unmarked.into()),
            });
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
