//! Units as files and links, made the way `systemctl enable` and `mask` make them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use refit_proto::{
    config::UnitName,
    paths::{PROXY_DROP_IN, UNIT_DIR},
    plan::unit_of_file,
    unit_file::{DEPENDENCIES, split_instance},
};

use crate::{
    disk::{Item, Kind, file_name},
    platform::systemd::{UnitFile, Units},
    store::{Subject, Unit},
    view::View,
};

const MASK: &str = "/dev/null";

/// Returns a note for each unit that will not do what its entry seems to say.
pub fn lay_out(view: &mut View, units: &BTreeMap<String, Unit>) -> Result<Vec<String>> {
    for (name, unit) in units {
        files(view, name, unit).with_context(|| format!("unit {name}"))?;
    }
    let mut notes = Vec::new();
    for (name, unit) in units {
        let own = own_name(view, name)?;
        if let Some(enabled) = unit.enabled {
            let subject = Subject::Unit(name.clone());
            set_enabled(view, units, (&own, unit), enabled, &subject).context(subject)?;
        }
        notes.extend(problem(view, &own, unit)?.map(|problem| format!("unit {name}: {problem}")));
    }
    Ok(notes)
}

/// The name of the unit that an alias stands for, or else the name itself.
fn own_name(view: &View, name: &str) -> Result<String> {
    if let Some(file) = UnitFile::find(view, name)?.filter(|_| !name.contains('@')) {
        let path = view.resolve(&file.path)?;
        let own = file_name(&path);
        if own != name
            && !own.contains('@')
            && own.parse::<UnitName>().is_ok()
            && exists(view, own)?
        {
            return Ok(own.to_owned());
        }
    }
    Ok(name.to_owned())
}

fn set_enabled(
    view: &mut View,
    units: &BTreeMap<String, Unit>,
    (name, unit): (&str, &Unit),
    enabled: bool,
    subject: &Subject,
) -> Result<()> {
    let (mut left, mut seen) = (vec![name.to_owned()], BTreeSet::new());
    while let Some(next) = left.pop() {
        // What the config says of a unit counts for more than another unit's `Also=`.
        let explicit = units.get(next.as_str()).and_then(|unit| unit.enabled);
        if explicit.is_some() && next != name || !seen.insert(next.clone()) {
            continue;
        }
        let file = UnitFile::find(view, &next)?;
        left.extend(file.iter().flat_map(|file| install(file, &next, "Also")));
        match file {
            file if !enabled => disable(view, &next, file.as_ref(), subject)?,
            Some(file) => {
                enable(view, &next, &file, subject)?;
                if next == name
                    && unit.contents.is_some()
                    && !name.contains('@')
                    && file.settings.wanted_by().next().is_some()
                {
                    remove_stale_links(view, name, subject)?;
                }
            }
            None if next != name || unit.mask == Some(true) => {}
            None if view.link(&format!("{UNIT_DIR}/{name}"))?.as_deref() == Some(MASK) => bail!(
                "cannot be enabled: this node masks it; give it `mask: false` in \
                 spec.config.systemd.units"
            ),
            None => bail!(
                "cannot be enabled: this node has no such unit; correct the name, \
                 or give it its text"
            ),
        }
    }
    Ok(())
}

/// As `systemctl reenable` does, for a unit whose `[Install]` has been replaced.
fn remove_stale_links(view: &mut View, name: &str, subject: &Subject) -> Result<()> {
    for path in dependency_links(view, UNIT_DIR, name)? {
        if !view.wants.contains_key(&view.locate(&path)?) {
            view.want(&path, Item::Absent, subject)?;
        }
    }
    Ok(())
}

/// Rendering has warned of what the config's own text shows.
fn problem(view: &View, name: &str, unit: &Unit) -> Result<Option<String>> {
    let Some(file) = UnitFile::find(view, name)? else {
        let has_drop_ins = unit.drop_ins.keys().any(|file| file != PROXY_DROP_IN);
        let is_single = !name.contains("-.") && unit.mask != Some(true);
        let is_lost = is_single && (has_drop_ins || unit.enabled == Some(false) && unit.live);
        return Ok(is_lost.then(|| "this node has no such unit; check its name".to_owned()));
    };
    match unit.enabled {
        Some(true) => {
            let problem = file.settings.enabling_problem(&name.parse()?);
            if let Some((problem, remedy)) = problem.filter(|_| unit.contents.is_none()) {
                return Ok(Some(format!("{problem}; {remedy}")));
            }
            for by in DEPENDENCIES
                .iter()
                .flat_map(|(key, _)| install(&file, name, key))
            {
                if by.ends_with(".target") && !exists(view, &by)? {
                    return Ok(Some(format!(
                        "this node has no {by}, so no boot starts it; use WantedBy=multi-user.target"
                    )));
                }
            }
        }
        Some(false) => {
            for directory in Units::of(view)?
                .directories
                .into_iter()
                .filter(|directory| directory.contains("/lib/"))
            {
                if let Some(link) = dependency_links(view, directory, name)?.first() {
                    return Ok(Some(format!(
                        "it still starts at boot, because of its package's link {link}; use Ignition's `mask: true`"
                    )));
                }
            }
        }
        None => {}
    }
    Ok(None)
}

/// The links in a directory of units that make other units start the named unit.
fn dependency_links(view: &View, units: &str, name: &str) -> Result<Vec<String>> {
    let names_unit = |link: &str| match (split_instance(name), split_instance(link)) {
        (Some((prefix, "", kind)), Some(other)) => (prefix, kind) == (other.0, other.2),
        _ => link == name,
    };
    let mut links = Vec::new();
    for directory in view.list(units)? {
        if DEPENDENCIES.iter().any(|(_, s)| directory.ends_with(s)) {
            for link in view.list(&format!("{units}/{directory}"))? {
                let path = format!("{units}/{directory}/{link}");
                if names_unit(&link) && view.link(&path)?.is_some() {
                    links.push(path);
                }
            }
        }
    }
    Ok(links)
}

/// Whether a link makes another unit start the named unit.
pub fn is_wanted(view: &View, name: &str) -> Result<bool> {
    for directory in Units::of(view)?.directories {
        if !dependency_links(view, directory, name)?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A note if the file is a drop-in of a unit that the node lacks.
pub fn lost_drop_in(view: &View, path: &str) -> Result<Option<String>> {
    let has_own_file = |unit: &UnitName| {
        ["service", "socket", "timer"].contains(&unit.split().1) && !unit.contains("-.")
    };
    Ok(match unit_of_file(path).filter(has_own_file) {
        Some(unit) if path.ends_with(".conf") && !exists(view, &unit)? => Some(format!(
            "nothing reads {path}: this node has no {unit}; check its name"
        )),
        _ => None,
    })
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
    let words = file.settings.words("Install", key);
    words
        .map(expand)
        .filter(|word| word.parse::<UnitName>().is_ok())
        .collect()
}

fn enable(view: &mut View, name: &str, file: &UnitFile, subject: &Subject) -> Result<()> {
    let default = file.settings.values("Install", "DefaultInstance").pop();
    let name = match (split_instance(name), default) {
        (Some((prefix, "", kind)), Some(instance)) => {
            let name: UnitName = format!("{prefix}@{instance}.{kind}").parse()?;
            name.to_string()
        }
        _ => name.to_owned(),
    };
    for (key, suffix) in DEPENDENCIES {
        // Only another template can start a template's instances.
        for by in install(file, &name, key)
            .iter()
            .filter(|by| !name.contains("@.") || by.contains('@'))
        {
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
            Some(Kind::File) => bail!("cannot be enabled: the alias {path} is a file"),
            _ => file.path.clone(),
        };
        view.want(&path, Item::link(target), subject)?;
    }
    Ok(())
}

fn disable(view: &mut View, name: &str, file: Option<&UnitFile>, subject: &Subject) -> Result<()> {
    let mut links = dependency_links(view, UNIT_DIR, name)?;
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
    // A new package's script enables its units before any of the config's paths is written.
    if let Some(file) = file
        && view.is_packaged(name)
        && !exists(&View::live(view.store), name)?
    {
        for (key, suffix) in DEPENDENCIES {
            for by in install(file, name, key) {
                let path = format!("{UNIT_DIR}/{by}{suffix}/{name}");
                view.want(&path, Item::Absent, subject)?;
            }
        }
    }
    Ok(())
}
