//! The difference between what a config wants and what the disk has.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use refit_proto::plan::Component;

use crate::{
    disk::{Item, Meta},
    layout::Layout,
    platform::kubernetes::control_plane,
    store::{
        ManagedPath, Record, Subject,
        operations::{BlockEdit, LoginEdit, PathEdit, RowEdit},
    },
    view::View,
};

#[derive(Default)]
pub struct Edits {
    /// What Refit manages afterwards.
    pub record: Record,
    pub paths: Vec<PathEdit>,
    pub logins: Vec<LoginEdit>,
    pub rows: Vec<RowEdit>,
    /// What in the config the edits are for.
    pub touched: Vec<Subject>,
    pub notes: Vec<String>,
}

impl Edits {
    /// What has drifted, and is wanted as it was before, is edited only to `repair` it.
    pub fn find(view: &mut View, layout: Layout, old: &Record, repair: bool) -> Result<Self> {
        let Layout {
            logins,
            accounts,
            mut blocks,
            notes,
        } = layout;
        let mut edits = Self {
            notes,
            rows: accounts.rows,
            touched: accounts.touched,
            ..Self::default()
        };
        edits.record.accounts = accounts.managed;
        let paths = old
            .paths
            .keys()
            .chain(view.wants.keys())
            .chain(blocks.edits.keys());
        for path in paths.cloned().collect::<BTreeSet<_>>() {
            edits.find_path(
                view,
                &path,
                old.paths.get(&path),
                blocks.edits.remove(&path),
                repair,
            )?;
        }
        edits.record.shared = blocks.files;
        edits.carry_package_files(view, old);
        edits.find_logins(view, logins, &old.logins, repair)?;
        Ok(edits)
    }

    /// Keeps what the old record knows of packages' files, as far as that still holds.
    fn carry_package_files(&mut self, view: &View, old: &Record) {
        let Record { paths, shared, .. } = &self.record;
        let is_managed = |path: &String| paths.contains_key(path) || shared.contains_key(path);
        let (mut listed, mut outdated) = (old.listed.clone(), old.outdated.clone());
        listed
            .iter_mut()
            .for_each(|listed| listed.retain(|path, _| is_managed(path)));
        outdated.retain(|path, item| {
            let is_dropped_now = old.paths.contains_key(path) || old.shared.contains_key(path);
            !is_managed(path) && (is_dropped_now || view.store.tree.satisfies(path, item))
        });
        (self.record.listed, self.record.outdated) = (listed, outdated);
    }

    /// Removes what must be absent and is not there yet, since a package's script may create it.
    pub fn remove_after_scripts(&mut self, view: &View, old: &Record) -> Result<()> {
        for (path, want) in view
            .wants
            .iter()
            .filter(|entry| entry.1.item == Item::Absent)
        {
            let Err(at) = self.paths.binary_search_by(|edit| edit.path.cmp(path)) else {
                continue;
            };
            if view.store.tree.kind(path)?.is_some() {
                continue;
            }
            let is_new = old
                .paths
                .get(path)
                .is_none_or(|managed| managed.wanted != want.item);
            self.touched.extend(want.subject.clone().filter(|_| is_new));
            let edit = PathEdit {
                path: path.clone(),
                before: Item::Absent,
                after: Item::Absent,
                blocks: Vec::new(),
            };
            self.paths.insert(at, edit);
        }
        Ok(())
    }

    fn find_path(
        &mut self,
        view: &mut View,
        path: &str,
        managed: Option<&ManagedPath>,
        blocks: Option<(Subject, Vec<BlockEdit>)>,
        repair: bool,
    ) -> Result<()> {
        let want = view.wants.get(path);
        let (wanted, subject) = (
            want.map(|want| want.item.clone()),
            want.and_then(|want| want.subject.clone()),
        );
        // A package writes first, so what it has at the path is the original from now on.
        let packaged = view
            .packaged
            .get(path)
            .filter(|item| !item.is_attributes())
            .cloned();
        if let Some(managed) = managed
            && packaged.is_none()
            && Some(&managed.wanted) == wanted.as_ref()
            && !(repair && subject.is_some())
        {
            self.record.paths.insert(
                path.to_owned(),
                ManagedPath {
                    subject,
                    ..managed.clone()
                },
            );
            return Ok(());
        }
        // A file is not read unless its contents are managed, before or after.
        let asked = [
            wanted.as_ref(),
            managed.map(|managed| &managed.wanted),
            view.shared.get(path),
        ];
        let live = match asked
            .into_iter()
            .flatten()
            .min_by_key(|item| item.is_attributes())
        {
            Some(item) => view.store.tree.item_like(path, item)?,
            None => view.store.tree.item(path)?,
        };
        if let Some(digest) = live.contents() {
            view.objects.add_file(digest, path);
        }
        let mut original = self.original(view, path, managed, &live)?;
        if managed.is_some_and(|managed| managed.wanted.is_attributes()) {
            original = with_live_contents(view, path, original, &live)?;
        }
        if let Some(shared) = view.shared.get(path).or(packaged.as_ref()) {
            original = shared.clone();
        }
        let mut after = wanted.clone().unwrap_or(original.clone());
        if let Item::Attributes { meta } = after.clone()
            && live.contents().is_some()
        {
            // The config no longer gives the contents, so the node's own come back. What others
            // have written since is newer than the original.
            let written = managed.and_then(|managed| managed.wanted.contents());
            let was_edited = written.is_some() && written != live.contents();
            let contents = if was_edited { &live } else { &original }
                .contents()
                .cloned()
                .unwrap_or_else(|| view.objects.add(""));
            after = Item::File { contents, meta };
            if let Item::File { meta, .. } = &original {
                original = Item::Attributes { meta: meta.plain() };
            }
        }
        let (of_blocks, blocks) = blocks.unzip();
        let only_blocks = wanted.is_none() && managed.is_none();
        if packaged.is_some_and(|item| !item.satisfies(&after)) || !live.satisfies(&after) {
            refuse_hard_link(view, path, &after)?;
            let before = managed.and_then(|managed| managed.subject.clone());
            self.touched
                .extend(subject.clone().or(of_blocks).or(before));
            self.paths.push(PathEdit {
                path: path.to_owned(),
                after: after.labelled_like(&live),
                before: live,
                blocks: blocks.filter(|_| only_blocks).unwrap_or_default(),
            });
        }
        let previous = managed
            .filter(|_| Component::at_path(path).is_some())
            .and_then(|managed| {
                if Some(&managed.wanted) == wanted.as_ref() {
                    return managed.previous.clone();
                }
                Some(managed.wanted.clone()).filter(|item| item.contents().is_some())
            });
        let managed = wanted.map(|wanted| ManagedPath {
            original,
            wanted,
            previous,
            subject,
        });
        self.record
            .paths
            .extend(managed.map(|managed| (path.to_owned(), managed)));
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
        let older =
            |item| image(item).map(|found| found.filter(|found| found.may_be_older_than(&running)));
        if let Some(wanted) = want
            && let Some(wanted) = older(wanted)?
        {
            if let Some((wanted, running)) = wanted.version().zip(running.version()) {
                let refusal = anyhow!(
                    "it would take {component} back from {running} to {wanted}; start from the \
                     manifest that the node has now, or remove the file from the config"
                );
                return Err(refusal.context(Subject::Path(path.to_owned())));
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
        Ok(if was_upgraded || stays {
            live.clone()
        } else {
            original
        })
    }
}

/// Attributes are set in place, so they would change at the file's other paths too.
fn refuse_hard_link(view: &View, path: &str, after: &Item) -> Result<()> {
    let tree = view.store.tree;
    if after.is_attributes() && tree.stat(path)?.is_some_and(|stat| stat.hard_links > 1) {
        bail!(
            "{path} has several hard links, which would all get its mode and owner; give the \
             file's contents too, or remove the other links"
        );
    }
    Ok(())
}

/// The original of a file of which Refit has set only the attributes. Its contents are others'.
fn with_live_contents(view: &View, path: &str, original: Item, live: &Item) -> Result<Item> {
    let tree = view.store.tree;
    Ok(match (original, live) {
        (Item::Attributes { .. }, Item::Absent) => Item::Absent,
        (
            Item::Attributes { meta },
            Item::File {
                contents,
                meta: now,
            },
        ) => Item::File {
            contents: contents.clone(),
            meta: Meta {
                xattrs: now.xattrs.clone(),
                ..meta
            },
        },
        (Item::Absent, _) if tree.stat(path)?.is_some_and(|stat| stat.size > 0) => live.clone(),
        (original, _) => original,
    })
}
