//! The difference between what a config wants and what the disk has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use refit_proto::config::Bytes;

use crate::{
    disk::Item,
    layout::{View, control_plane},
    store::{
        Login, ManagedLogin, ManagedPath, Record, Subject,
        operations::{LoginEdit, PathEdit},
    },
};

#[derive(Default)]
pub struct Edits {
    /// What Refit manages afterwards.
    pub record: Record,
    pub paths: Vec<PathEdit>,
    pub logins: Vec<LoginEdit>,
    /// What in the config the edits are for.
    pub touched: Vec<Subject>,
    pub notes: Vec<String>,
}

impl Edits {
    /// What has drifted, and is wanted as it was before, is edited only to `repair` it.
    pub fn find(
        view: &mut View,
        logins: Vec<(Login, Bytes)>,
        old: &Record,
        repair: bool,
    ) -> Result<Self> {
        let mut edits = Self::default();
        edits.find_paths(view, &old.paths, repair)?;
        edits.find_logins(view, logins, &old.logins, repair)?;
        Ok(edits)
    }

    fn find_paths(
        &mut self,
        view: &mut View,
        old: &BTreeMap<String, ManagedPath>,
        repair: bool,
    ) -> Result<()> {
        let paths: BTreeSet<_> = old.keys().chain(view.wants.keys()).collect();
        for path in paths {
            let (managed, want) = (old.get(path), view.wants.get(path));
            let subject = want.and_then(|want| want.subject.as_ref());
            if let (Some(managed), Some(want)) = (managed, want)
                && managed.wanted == want.item
                && !(repair && subject.is_some())
            {
                let subject = subject.cloned();
                self.record.paths.insert(
                    path.clone(),
                    ManagedPath {
                        subject,
                        ..managed.clone()
                    },
                );
                continue;
            }
            let live = view.store.tree.item(path)?;
            if let Some(digest) = live.contents() {
                view.objects.add_file(digest, path);
            }
            let original = self.original(view, path, managed, &live)?;
            let after = want.map_or(&original, |want| &want.item).clone();
            if let Some(want) = want {
                let (wanted, subject) = (want.item.clone(), subject.cloned());
                let managed = ManagedPath {
                    original,
                    wanted,
                    subject,
                };
                self.record.paths.insert(path.clone(), managed);
            }
            if !live.satisfies(&after) {
                let before = managed.and_then(|managed| managed.subject.as_ref());
                self.touched.extend(subject.or(before).cloned());
                self.paths.push(PathEdit {
                    path: path.clone(),
                    after: after.labelled_like(&live),
                    before: live,
                });
            }
        }
        Ok(())
    }

    /// What the path goes back to once no config wants it. Fails if what is
    /// wanted now would downgrade a component of the control plane.
    fn original(
        &mut self,
        view: &View,
        path: &str,
        managed: Option<&ManagedPath>,
        live: &Item,
    ) -> Result<Item> {
        let original = managed.map_or(live, |managed| &managed.original).clone();
        let Some(component) = control_plane::component(path) else {
            return Ok(original);
        };
        let want = view.wants.get(path).map(|want| &want.item);
        if let Some(wanted) = want {
            control_plane::refuse_unusable(view, path, live, wanted)?;
        }
        let image = |item| control_plane::image(view, component, item);
        let Some(running) = image(live)? else {
            return Ok(original);
        };
        let older = |item| image(item).map(|it| it.filter(|it| it.may_be_older_than(&running)));
        if let Some(wanted) = want
            && let Some(wanted) = older(wanted)?
        {
            if let Some((wanted, running)) = wanted.version().zip(running.version()) {
                bail!(
                    "{path} would take {component} back from {running} to {wanted}; start from the \
                     manifest that the node has now, or remove the file from the config"
                );
            }
            self.notes.push(format!(
                "{path} changes the image of {component}; a downgrade was not ruled out, since one of the two has no version in its tag"
            ));
        }
        let Some(managed) = managed else {
            return Ok(original);
        };
        let was_upgraded = older(&managed.wanted)?.is_some();
        let stays = want.is_none() && (was_upgraded || older(&managed.original)?.is_some());
        if stays {
            self.notes.push(format!(
                "{path} stays as it is, and is no longer managed: the original could take {component} back a version"
            ));
        }
        Ok(match was_upgraded || stays {
            true => live.clone(),
            false => original,
        })
    }

    fn find_logins(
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
