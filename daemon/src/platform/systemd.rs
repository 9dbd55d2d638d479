//! Reading units as systemd does: from the whole search path, through aliases and templates,
//! with the drop-ins for a unit's names, their prefixes and its type.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use refit_proto::{
    early_boot::drop_in_directories,
    paths::UNIT_SEARCH_PATH,
    unit_file::{Settings, template_of},
};

use crate::{
    disk::{Kind, file_name},
    machine::{CopyEntry, CopyFiles},
    view::View,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadState {
    Missing,
    Masked,
    Present,
}

pub struct UnitFile {
    pub state: LoadState,
    /// Empty if the unit is missing.
    pub path: String,
    /// The settings of the file and of the drop-ins.
    pub settings: Settings,
    /// The name that was asked for, and then the names of its template and of its alias targets.
    names: Vec<String>,
}

impl UnitFile {
    /// `None` if the unit has no file, or is masked.
    pub fn find(view: &View, name: &str) -> Result<Option<Self>> {
        Units::of(view)?.find(name)
    }

    /// Whether a program has made the unit, which then could not be started again.
    pub fn is_transient(&self) -> bool {
        self.path.contains("/transient/")
    }
}

/// The text of a regular file. Anything else, such as `/dev/null`, has none.
pub fn text(view: &View, path: &str) -> Result<String> {
    Ok(match view.kind(&view.resolve(path)?)? {
        Some(Kind::File) => view.text(path)?.unwrap_or_default(),
        _ => String::new(),
    })
}

/// The units of a tree.
pub struct Units<'a> {
    pub view: &'a View<'a>,
    /// The directories of the search path that exist, strongest first.
    pub directories: Vec<&'static str>,
}

impl<'a> Units<'a> {
    pub fn of(view: &'a View<'a>) -> Result<Self> {
        let mut directories = Vec::new();
        for directory in UNIT_SEARCH_PATH {
            if view.kind(&view.resolve(directory)?)? == Some(Kind::Directory) {
                directories.push(directory);
            }
        }
        Ok(Self { view, directories })
    }

    fn places(&self, name: &str) -> impl Iterator<Item = String> {
        self.directories
            .iter()
            .map(move |directory| format!("{directory}/{name}"))
    }

    /// The strongest place that has something of this name.
    fn place(&self, name: &str) -> Result<Option<String>> {
        for path in self.places(name) {
            if self.view.kind(&self.view.locate(&path)?)?.is_some() {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// The name of the unit that the file at `path` is an alias of.
    fn alias_target(&self, path: &str) -> Result<Option<String>> {
        let target = self.view.resolve(path)?;
        let name = file_name(&target);
        let is_alias = name != file_name(path) && self.place(name)?.is_some();
        Ok(is_alias.then(|| name.to_owned()))
    }

    /// The paths in directories such as `a.service.d`, by file name. The first of a name wins.
    fn entries(
        &self,
        directories: impl IntoIterator<Item = String>,
    ) -> Result<BTreeMap<String, String>> {
        let mut entries = BTreeMap::new();
        for directory in directories {
            for place in self.places(&directory) {
                for name in self.view.list(&place)? {
                    let path = format!("{place}/{name}");
                    entries.entry(name).or_insert(path);
                }
            }
        }
        Ok(entries)
    }

    pub fn load(&self, name: &str) -> Result<UnitFile> {
        let mut names = vec![name.to_owned()];
        let mut path = self.place(name)?;
        if let Some(template) = template_of(name).filter(|template| template != name) {
            path = path.or(self.place(&template)?);
            names.push(template);
        }
        // An alias leads to a name, and a stronger directory may have a file of that name.
        while let Some(alias) = &path
            && let Some(target) = self
                .alias_target(alias)?
                .filter(|target| !names.contains(target))
        {
            path = self.place(&target)?;
            names.push(target);
        }
        let own_text = path
            .as_ref()
            .map(|path| text(self.view, path))
            .transpose()?;
        let state = match own_text.as_deref() {
            None => LoadState::Missing,
            Some("") => LoadState::Masked,
            Some(_) => LoadState::Present,
        };
        let mut texts: Vec<_> = own_text.into_iter().collect();
        for (name, path) in self.entries(names.iter().flat_map(|name| drop_in_directories(name)))? {
            if name.ends_with(".conf") && !name.starts_with('.') {
                texts.push(text(self.view, &path)?);
            }
        }
        Ok(UnitFile {
            state,
            path: path.unwrap_or_default(),
            settings: Settings::of(texts),
            names,
        })
    }

    /// `None` if the unit has no file, or is masked.
    pub fn find(&self, name: &str) -> Result<Option<UnitFile>> {
        Ok(Some(self.load(name)?).filter(|unit| unit.state == LoadState::Present))
    }

    /// The units that `unit` needs in order to start.
    pub fn required_by(&self, unit: &UnitFile) -> Result<Vec<String>> {
        let links = self.entries(unit.names.iter().map(|name| format!("{name}.requires")))?;
        let keys = ["Requires", "Requisite", "BindsTo"];
        // An empty assignment does not reset a dependency.
        let settings = unit
            .settings
            .all()
            .filter(|(section, key, _)| *section == "Unit" && keys.contains(key));
        let named = settings.flat_map(|(.., value)| value.split_whitespace());
        Ok(named.map(str::to_owned).chain(links.into_keys()).collect())
    }

    /// The whole search path as one directory, which systemd reads to the same effect.
    pub fn merged(&self) -> Result<CopyFiles> {
        let (mut seen, mut merged) = (BTreeSet::new(), CopyFiles::new());
        for directory in self
            .directories
            .iter()
            .filter(|directory| !directory.ends_with("/transient"))
        {
            for name in self
                .view
                .list(directory)?
                .into_iter()
                .filter(|name| seen.insert(name.clone()))
            {
                let path = format!("{directory}/{name}");
                if self.view.kind(&self.view.resolve(&path)?)? == Some(Kind::Directory) {
                    for (inner, path) in self.entries([name.clone()])? {
                        // In `.wants` and its like, the link is the dependency.
                        let entry = match self.view.link(&path)? {
                            Some(target) if !name.ends_with(".d") => CopyEntry::Link(target),
                            _ => CopyEntry::Text(text(self.view, &path)?),
                        };
                        merged.insert(format!("{name}/{inner}"), entry);
                    }
                } else if let Some(target) = self.alias_target(&path)? {
                    merged.insert(name, CopyEntry::Link(target));
                } else {
                    merged.insert(name, CopyEntry::Text(text(self.view, &path)?));
                }
            }
        }
        Ok(merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        disk::{Item, Tree, memory::MemoryDisk},
        store::{Store, Subject},
    };

    #[test]
    fn a_unit_is_read_as_systemd_reads_it() {
        let disk = MemoryDisk::new();
        let store = Store::at(Tree(&disk)).unwrap();
        let mut view = View::live(&store);
        for (path, text) in [
            ("/lib/systemd/system/a-b.service", "packaged"),
            (
                "/etc/systemd/system.control/a-b.service.d/1.conf",
                "control",
            ),
            ("/lib/systemd/system/a-.service.d/2.conf", "prefix"),
            ("/lib/systemd/system/a-b.service.d/3.conf", "hidden"),
            ("/etc/systemd/system/a-b.service.d/3.conf", "own"),
            (
                "/etc/systemd/system/alias.service",
                "/lib/systemd/system/a-b.service",
            ),
            ("/lib/systemd/system/t@.service", "template"),
            ("/lib/systemd/system/t@x.service.d/1.conf", "instance"),
            ("/lib/systemd/system/masked.service", "packaged"),
            ("/etc/systemd/system/masked.service", "/dev/null"),
        ] {
            let item = if text.starts_with('/') {
                Item::link(text)
            } else {
                view.plain_file(&format!("[Unit]\nDescription={text}\n"))
            };
            view.want_own(path.into(), item, &Subject::Path(path.into()))
                .unwrap();
        }
        let units = Units::of(&view).unwrap();
        for (name, state, descriptions) in [
            (
                "a-b.service",
                LoadState::Present,
                "packaged control prefix own",
            ),
            (
                "alias.service",
                LoadState::Present,
                "packaged control prefix own",
            ),
            ("t@x.service", LoadState::Present, "template instance"),
            ("masked.service", LoadState::Masked, ""),
            ("other.service", LoadState::Missing, ""),
        ] {
            let unit = units.load(name).unwrap();
            let found = unit.settings.values("Unit", "Description").join(" ");
            assert_eq!((unit.state, &*found), (state, descriptions), "{name}");
        }
    }
}
