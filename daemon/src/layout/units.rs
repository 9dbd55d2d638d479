//! Units as files and links, made the way `systemctl enable` and `mask` make them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use refit_proto::{config::UnitName, paths::UNIT_DIR};

use super::{
    View,
    unit_file::{UnitFile, split_instance},
};
use crate::{
    disk::{Item, Kind},
    store::{Subject, Unit},
};

const MASK: &str = "/dev/null";

/// The settings of `[Install]` that make links, with their directories' suffixes.
const DEPENDENCIES: [(&str, &str); 3] = [
    ("WantedBy", ".wants"),
    ("RequiredBy", ".requires"),
    ("UpheldBy", ".upholds"),
];

pub fn lay_out(view: &mut View, units: &BTreeMap<String, Unit>) -> Result<()> {
    for (name, unit) in units {
        files(view, name, unit).with_context(|| format!("unit {name}"))?;
    }
    for (name, unit) in units {
        let Some(enabled) = unit.enabled else {
            continue;
        };
        let subject = Subject::Unit(name.clone());
        let (mut left, mut seen) = (vec![name.clone()], BTreeSet::new());
        while let Some(next) = left.pop() {
            // What the config says of a unit counts for more than another unit's `Also=`.
            let explicit = units.get(next.as_str()).and_then(|unit| unit.enabled);
            if explicit.is_some() && next != *name || !seen.insert(next.clone()) {
                continue;
            }
            let file = UnitFile::find(view, &next)?;
            left.extend(file.iter().flat_map(|file| install(file, &next, "Also")));
            match file {
                file if !enabled => disable(view, &next, file.as_ref(), &subject)?,
                Some(file) => enable(view, &next, &file, &subject)?,
                None if next != *name || unit.mask == Some(true) => {}
                None => bail!(
                    "unit {name} cannot be enabled: this node has no such unit, or masks it; \
                     give it `contents`, or `mask: false`"
                ),
            }
        }
    }
    Ok(())
}

pub fn exists(view: &View, name: &str) -> Result<bool> {
    Ok(UnitFile::find(view, name)?.is_some())
}

/// The unit that a path under the unit directory defines, amends or enables.
pub fn named_by(path: &str) -> Option<UnitName> {
    let below = path.strip_prefix(UNIT_DIR)?.strip_prefix('/')?;
    let name = match below.split_once('/') {
        Some((directory, file)) => directory.strip_suffix(".d").unwrap_or(file),
        None => below,
    };
    let is_template = split_instance(name).is_some_and(|(_, instance, _)| instance.is_empty());
    name.parse().ok().filter(|_| !is_template)
}

fn files(view: &mut View, name: &str, unit: &Unit) -> Result<()> {
    let (path, subject) = (format!("{UNIT_DIR}/{name}"), Subject::Unit(name.to_owned()));
    match (unit.mask, &unit.contents) {
        (Some(true), _) => view.want(&path, Item::link(MASK), &subject)?,
        (_, Some(contents)) => view.want(&path, Item::plain_file(contents), &subject)?,
        (Some(false), None) if view.link(&path)?.as_deref() == Some(MASK) => {
            view.want(&path, Item::Absent, &subject)?;
        }
        _ => {}
    }
    for (file, contents) in &unit.drop_ins {
        if file.contains('/') || file.starts_with('.') {
            bail!("invalid drop-in name {file:?}: use a form like 10-mine.conf");
        }
        let path = format!("{path}.d/{file}");
        let item = contents.as_ref().map_or(Item::Absent, Item::plain_file);
        view.want(&path, item, &subject)?;
    }
    Ok(())
}

/// The well-formed unit names in a setting of `[Install]`.
fn install(file: &UnitFile, name: &str, key: &str) -> Vec<String> {
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let (prefix, instance, _) = split_instance(name).unwrap_or((stem, "", ""));
    let specifiers = [("%n", name), ("%N", stem), ("%p", prefix), ("%i", instance)];
    let expand = |word: &str| {
        let specifiers = specifiers.iter();
        specifiers.fold(word.to_owned(), |word, (from, to)| word.replace(from, to))
    };
    let words = file.values("Install", key).into_iter();
    words
        .flat_map(str::split_whitespace)
        .map(expand)
        .filter(|word| word.parse::<UnitName>().is_ok())
        .collect()
}

fn enable(view: &mut View, name: &str, file: &UnitFile, subject: &Subject) -> Result<()> {
    let default = file.values("Install", "DefaultInstance").pop();
    let name = match (split_instance(name), default) {
        (Some((prefix, "", kind)), Some(instance)) => {
            let name: UnitName = format!("{prefix}@{instance}.{kind}").parse()?;
            name.to_string()
        }
        _ => name.to_owned(),
    };
    for (key, suffix) in DEPENDENCIES {
        for by in install(file, &name, key) {
            let path = format!("{UNIT_DIR}/{by}{suffix}/{name}");
            // systemd reads only the name of such a link, so the node's own will do.
            let present = view.link(&path)?.filter(|target| target != MASK);
            let target = present.unwrap_or_else(|| file.path.clone());
            view.want(&path, Item::link(target), subject)?;
        }
    }
    for alias in install(file, &name, "Alias") {
        let path = format!("{UNIT_DIR}/{alias}");
        let target = match view.kind(&view.locate(&path)?)? {
            _ if alias == name => continue,
            Some(Kind::Link(target)) if view.resolve(&path)? == view.resolve(&file.path)? => target,
            Some(Kind::File) => bail!("unit {name} cannot be enabled: its alias {path} is a file"),
            _ => file.path.clone(),
        };
        view.want(&path, Item::link(target), subject)?;
    }
    Ok(())
}

fn disable(view: &mut View, name: &str, file: Option<&UnitFile>, subject: &Subject) -> Result<()> {
    let is_it = |link: &str| match (split_instance(name), split_instance(link)) {
        (Some((prefix, "", kind)), Some(other)) => (prefix, kind) == (other.0, other.2),
        _ => link == name,
    };
    let mut links = Vec::new();
    for directory in view.list(UNIT_DIR)? {
        if DEPENDENCIES.iter().any(|(_, s)| directory.ends_with(s)) {
            let directory = format!("{UNIT_DIR}/{directory}");
            let names = view.list(&directory)?.into_iter().filter(|l| is_it(l));
            links.extend(names.map(|link| format!("{directory}/{link}")));
        }
    }
    if let Some(file) = file {
        for alias in install(file, name, "Alias").iter().filter(|a| *a != name) {
            let path = format!("{UNIT_DIR}/{alias}");
            if view.resolve(&path)? == view.resolve(&file.path)? {
                links.push(path);
            }
        }
    }
    for path in links {
        if view.link(&path)?.is_some() {
            view.want(&path, Item::Absent, subject)?;
        }
    }
    Ok(())
}
