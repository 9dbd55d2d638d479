//! A unit as a boot finds it: anywhere in the search path, with the drop-ins for
//! its name, its prefixes and its type.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use refit_proto::{early_boot::drop_in_directories, paths::UNIT_SEARCH_PATH, unit_file};

use crate::{
    disk::Kind,
    layout::View,
    machine::{CopyEntry, CopyFiles},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    Missing,
    Masked,
    Present,
}

pub struct Unit {
    pub file: File,
    /// Keys and values, without those of `[Install]`. A link in `.requires` is a `Requires=`.
    pub settings: Vec<(String, String)>,
}

/// The text of a regular file. Anything else, such as `/dev/null`, has none.
pub fn text(view: &View, path: &str) -> Result<String> {
    Ok(match view.kind(&view.resolve(path)?)? {
        Some(Kind::File) => view.text(path)?.unwrap_or_default(),
        _ => String::new(),
    })
}

/// The search path's directories that exist, with the names in each.
pub struct Units<'a> {
    pub view: &'a View<'a>,
    directories: Vec<(&'static str, BTreeSet<String>)>,
}

impl<'a> Units<'a> {
    pub fn list(view: &'a View<'a>) -> Result<Self> {
        let listed = UNIT_SEARCH_PATH.map(|directory| Ok((directory, view.list(directory)?)));
        let directories = listed.into_iter().collect::<Result<_>>()?;
        Ok(Self { view, directories })
    }

    fn places(&self, name: &str) -> Vec<String> {
        let having = self
            .directories
            .iter()
            .filter(|(_, all)| all.contains(name));
        having.map(|(dir, _)| format!("{dir}/{name}")).collect()
    }

    /// The paths in these directories, by file name. The first of a name wins.
    fn entries(&self, directories: &[String]) -> Result<BTreeMap<String, String>> {
        let mut entries = BTreeMap::new();
        for place in directories.iter().flat_map(|name| self.places(name)) {
            for name in self.view.list(&place)? {
                let path = format!("{place}/{name}");
                entries.entry(name).or_insert(path);
            }
        }
        Ok(entries)
    }

    /// The whole search path as one directory, which systemd reads to the same effect.
    pub fn merged(&self) -> Result<CopyFiles> {
        let lasting = self
            .directories
            .iter()
            .filter(|(dir, _)| !dir.ends_with("/transient"));
        let mut merged = CopyFiles::new();
        for name in BTreeSet::from_iter(lasting.flat_map(|(_, names)| names)) {
            let Some(path) = self.places(name).into_iter().next() else {
                continue;
            };
            let target = self.view.resolve(&path)?;
            let real = target.rsplit('/').next().unwrap_or_default();
            if self.view.kind(&target)? == Some(Kind::Directory) {
                for (inner, path) in self.entries(std::slice::from_ref(name))? {
                    // In `.wants` and its like, the link is the dependency.
                    let entry = match self.view.link(&path)? {
                        Some(target) if !name.ends_with(".d") => CopyEntry::Link(target),
                        _ => CopyEntry::Text(text(self.view, &path)?),
                    };
                    merged.insert(format!("{name}/{inner}"), entry);
                }
            } else if real != name && !self.places(real).is_empty() {
                merged.insert(name.clone(), CopyEntry::Link(real.to_owned()));
            } else {
                merged.insert(name.clone(), CopyEntry::Text(text(self.view, &path)?));
            }
        }
        Ok(merged)
    }

    pub fn load(&self, name: &str) -> Result<Unit> {
        let (mut names, mut texts, mut file) = (vec![name.to_owned()], Vec::new(), File::Missing);
        // An alias leads to a name, and a stronger directory may have a file of that name.
        while let Some(path) = names.last().and_then(|n| self.places(n).into_iter().next()) {
            let target = self.view.resolve(&path)?;
            let real = target.rsplit('/').next().unwrap_or_default();
            if !names.iter().any(|known| known == real) && !self.places(real).is_empty() {
                names.push(real.to_owned());
                continue;
            }
            let text = text(self.view, &path)?;
            file = match text.is_empty() {
                true => File::Masked,
                false => File::Present,
            };
            texts.push(text);
            break;
        }
        let directories: Vec<_> = names.iter().flat_map(|n| drop_in_directories(n)).collect();
        for (name, path) in self.entries(&directories)? {
            if name.ends_with(".conf") {
                texts.push(text(self.view, &path)?);
            }
        }
        let mut settings: Vec<_> = texts
            .iter()
            .flat_map(|text| unit_file::parse(text))
            .filter(|(section, ..)| section != "Install")
            .map(|(_, key, value)| (key, value))
            .collect();
        let requires: Vec<_> = names.iter().map(|n| format!("{n}.requires")).collect();
        let required = self.entries(&requires)?.into_keys();
        settings.extend(required.map(|unit| ("Requires".to_owned(), unit)));
        Ok(Unit { file, settings })
    }
}

impl Unit {
    /// The words of all settings with one of these keys.
    pub fn words(&self, keys: &[&str]) -> Vec<&str> {
        let settings = self.settings.iter().filter(|(k, _)| keys.contains(&&**k));
        settings.flat_map(|(_, v)| v.split_whitespace()).collect()
    }
}
