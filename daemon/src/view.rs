//! The tree as it will be: the node's own files, with everything that Refit
//! manages put back, under what the new config has asked for so far.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::{Result, bail};
use refit_proto::paths;

use crate::{
    disk::{Item, Kind, Meta, file_name, locate, parent, resolve},
    store::{ManagedPath, Objects, Store, Subject, operations::PathEdit},
};

pub struct Want {
    pub item: Item,
    pub subject: Option<Subject>,
}

pub struct View<'a> {
    pub store: &'a Store<'a>,
    managed: &'a BTreeMap<String, ManagedPath>,
    pub wants: BTreeMap<String, Want>,
    /// The files in which blocks change, as they will be unless they are wanted whole.
    pub shared: BTreeMap<String, Item>,
    /// What the update's packages put on the disk and take from it, before any file is written.
    pub packaged: Rc<BTreeMap<String, Item>>,
    /// By path, the file of a package that belongs beneath the blocks there, in place of the file's present lines.
    pub beneath_blocks: BTreeMap<String, Item>,
    pub objects: Objects,
    /// What the disk has answered, since thousands of paths lead through the same few directories.
    links: RefCell<BTreeMap<String, Option<String>>>,
}

impl<'a> View<'a> {
    pub fn new(store: &'a Store<'a>, managed: &'a BTreeMap<String, ManagedPath>) -> Self {
        Self {
            store,
            managed,
            wants: BTreeMap::new(),
            shared: BTreeMap::new(),
            packaged: Rc::default(),
            beneath_blocks: BTreeMap::new(),
            objects: Objects::default(),
            links: RefCell::default(),
        }
    }

    /// The tree as it is.
    pub fn live(store: &'a Store<'a>) -> Self {
        static NOTHING: BTreeMap<String, ManagedPath> = BTreeMap::new();
        Self::new(store, &NOTHING)
    }

    /// The tree as it is, with these edits made. A path that has drifted stays so.
    pub fn with_edits(&self, edits: &[PathEdit]) -> Self {
        let wants = edits.iter().map(|edit| {
            let (item, subject) = (edit.after.clone(), None);
            (edit.path.clone(), Want { item, subject })
        });
        Self {
            wants: wants.collect(),
            packaged: self.packaged.clone(),
            objects: self.objects.clone(),
            links: self.links.clone(),
            ..Self::live(self.store)
        }
    }

    /// The paths that the config asks for, whole or in part.
    pub fn managed_paths(&self) -> impl Iterator<Item = &String> {
        self.wants.keys().chain(self.shared.keys())
    }

    fn layers(&self, path: &str) -> impl Iterator<Item = &Item> {
        let wanted = self.wants.get(path).map(|want| &want.item);
        // Where Refit gave only a mode or an owner, the contents have always been the node's own.
        let managed = self.managed.get(path);
        let managed = managed
            .filter(|managed| !managed.wanted.is_attributes() || managed.original.is_attributes());
        let original = managed.map(|managed| &managed.original);
        [
            wanted,
            self.shared.get(path),
            self.packaged.get(path),
            original,
        ]
        .into_iter()
        .flatten()
    }

    fn overlay(&self, path: &str) -> Option<&Item> {
        self.layers(path).find(|item| !item.is_attributes())
    }

    /// The attributes of a path with no links in it, if it exists.
    pub fn meta(&self, path: &str) -> Result<Option<Meta>> {
        Ok(match self.layers(path).next() {
            Some(item) => item.meta().cloned(),
            None => self.store.tree.stat(path)?.map(|stat| stat.meta),
        })
    }

    /// What is at a path that has no links above it.
    pub fn kind(&self, path: &str) -> Result<Option<Kind>> {
        Ok(match self.overlay(path) {
            None => self.store.tree.kind(path)?,
            Some(Item::Absent) => None,
            Some(Item::File { .. } | Item::Attributes { .. }) => Some(Kind::File),
            Some(Item::Directory { .. }) => Some(Kind::Directory),
            Some(Item::Link { target, .. }) => Some(Kind::Link(target.clone())),
        })
    }

    fn link_on_disk(&self, path: &str) -> Result<Option<String>> {
        if let Some(known) = self.links.borrow().get(path) {
            return Ok(known.clone());
        }
        let target = self.store.tree.link_at(path)?;
        self.links
            .borrow_mut()
            .insert(path.to_owned(), target.clone());
        Ok(target)
    }

    pub fn resolve(&self, path: &str) -> Result<String> {
        resolve(path, |part| match self.overlay(part) {
            None => self.link_on_disk(part),
            Some(Item::Link { target, .. }) => Ok(Some(target.clone())),
            Some(_) => Ok(None),
        })
    }

    /// Resolves the links above the last component only.
    pub fn locate(&self, path: &str) -> Result<String> {
        locate(path, |directory| self.resolve(directory))
    }

    /// The link at a path, if there is one.
    pub fn link(&self, path: &str) -> Result<Option<String>> {
        Ok(match self.kind(&self.locate(path)?)? {
            Some(Kind::Link(target)) => Some(target),
            _ => None,
        })
    }

    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let path = self.resolve(path)?;
        let Some(item) = self.overlay(&path) else {
            return self.store.tree.read(&path);
        };
        let contents = item.contents();
        contents
            .map(|digest| self.store.read(digest, &self.objects))
            .transpose()
    }

    pub fn text(&self, path: &str) -> Result<Option<String>> {
        let bytes = self.read(path)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn list(&self, directory: &str) -> Result<BTreeSet<String>> {
        let directory = self.resolve(directory)?;
        let prefix = format!("{directory}/");
        let mut names: BTreeSet<_> = self.store.tree.list(&directory)?.into_iter().collect();
        let below = |path: &&String| path.starts_with(&prefix);
        let managed = self.managed.range(prefix.clone()..).map(|(path, _)| path);
        let wanted = self.wants.range(prefix.clone()..).map(|(path, _)| path);
        let overlaid = managed
            .take_while(below)
            .chain(wanted.take_while(below))
            .chain(self.shared.keys().chain(self.packaged.keys()).filter(below));
        for path in overlaid.filter(|path| parent(path) == directory) {
            let name = &path[prefix.len()..];
            match self.overlay(path) {
                Some(Item::Absent) => names.remove(name),
                _ => names.insert(name.to_owned()),
            };
        }
        Ok(names)
    }

    /// Whether one of the update's packages has a unit or a program of this name.
    pub fn is_packaged(&self, name: &str) -> bool {
        let mut items = self.packaged.iter();
        items.any(|(path, item)| {
            *item != Item::Absent && !item.is_directory() && file_name(path) == name
        })
    }

    /// A file of Refit's own making, which belongs to root and has mode 0644.
    pub fn plain_file(&mut self, text: &str) -> Item {
        Item::plain_file(&self.objects.add(text))
    }

    pub fn want(&mut self, given: &str, item: Item, subject: &Subject) -> Result<()> {
        let (located, followed) = (self.locate(given)?, self.resolve(given).ok());
        // Replacing or removing a link such as /lib would hide everything behind it.
        let directory = match followed {
            Some(path) if self.kind(&path)? == Some(Kind::Directory) => Some(path),
            _ => None,
        };
        let path = match (directory, &item) {
            (Some(path), Item::Directory { .. }) => path,
            (Some(path), _)
                if (path == located || !matches!(item, Item::Link { .. }))
                    && !self.list(&path)?.is_empty() =>
            {
                bail!(
                    "{given} is a directory with files in it, and Refit replaces or removes only single files; name those"
                )
            }
            _ => located,
        };
        self.refuse_protected(given, &path)?;
        self.want_own(path, item, subject)
    }

    /// `path` is where `given` leads.
    pub fn refuse_protected(&self, given: &str, path: &str) -> Result<()> {
        let in_store = paths::is_within(path, &self.store.directory);
        let names = [path, given, if in_store { paths::STATE_DIR } else { "/" }];
        if let Some(why) = names.into_iter().find_map(paths::protected) {
            bail!("{given} cannot be changed: {why}");
        }
        if path == "/" || paths::is_virtual(path) {
            bail!("{given} is not a file on a disk; use a sysctl file, a udev rule or a unit");
        }
        Ok(())
    }

    /// Asks for a path with no links in it, which may be one of Refit's own.
    pub fn want_own(&mut self, path: String, item: Item, subject: &Subject) -> Result<()> {
        if let Some(Want {
            item: other,
            subject: Some(by),
        }) = self.wants.get(&path)
            && *other != item
        {
            bail!("{by} and {subject} both decide what is at {path}; keep one of them");
        }
        if item != Item::Absent {
            self.want_directory(parent(&path), Meta::root(0o755))?;
        }
        let subject = Some(subject.clone());
        self.wants.insert(path, Want { item, subject });
        Ok(())
    }

    /// Asks that a path with no links in it is a directory, of any mode and owner.
    pub fn want_directory(&mut self, path: &str, if_new: Meta) -> Result<()> {
        match self.kind(path)? {
            Some(Kind::Directory) => Ok(()),
            Some(_) => bail!("{path} is not a directory, so nothing can be put below it"),
            None => {
                self.want_directory(parent(path), Meta::root(0o755))?;
                let (item, subject) = (Item::Directory { meta: if_new }, None);
                self.wants.insert(path.to_owned(), Want { item, subject });
                Ok(())
            }
        }
    }
}
