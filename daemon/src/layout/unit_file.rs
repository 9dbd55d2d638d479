//! Reading a unit as systemd would: its file, then its drop-ins by name.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::paths::UNIT_DIR;

use super::View;

/// Where systemd looks for units, strongest first.
const SEARCH: [&str; 6] = [
    UNIT_DIR,
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
];

pub struct UnitFile {
    pub path: String,
    /// Section, key and value.
    settings: Vec<(String, String, String)>,
}

/// For `a@b.service`: `a`, `b` and `service`.
pub fn split_instance(name: &str) -> Option<(&str, &str, &str)> {
    let (prefix, rest) = name.split_once('@')?;
    let (instance, kind) = rest.rsplit_once('.')?;
    Some((prefix, instance, kind))
}

impl UnitFile {
    /// `None` if the unit has no file, or is masked.
    pub fn find(view: &View, name: &str) -> Result<Option<Self>> {
        let template = split_instance(name).map(|(prefix, _, kind)| format!("{prefix}@.{kind}"));
        let names: Vec<&str> = [name].into_iter().chain(template.as_deref()).collect();
        let places = |suffix: &'static str| {
            let names = names.iter();
            names.flat_map(move |name| SEARCH.map(|dir| format!("{dir}/{name}{suffix}")))
        };
        let mut found = None;
        for path in places("") {
            if view.kind(&view.locate(&path)?)?.is_some() {
                found = view.text(&path)?.map(|text| (path, text));
                break;
            }
        }
        let Some((path, text)) = found else {
            return Ok(None);
        };
        let mut drop_ins = BTreeMap::new();
        for directory in places(".d") {
            for name in view.list(&directory)? {
                let path = format!("{directory}/{name}");
                if name.ends_with(".conf") && !name.starts_with('.') {
                    drop_ins.entry(name).or_insert(path);
                }
            }
        }
        let mut settings = parse(&text);
        for path in drop_ins.values() {
            settings.extend(parse(&view.text(path)?.unwrap_or_default()));
        }
        Ok(Some(Self { path, settings }))
    }

    /// The values of a setting that accumulates. An empty one starts the list anew.
    pub fn values(&self, section: &str, key: &str) -> Vec<&str> {
        let mut values = Vec::new();
        for (_, _, value) in self
            .settings
            .iter()
            .filter(|(s, k, _)| s == section && k == key)
        {
            match value.as_str() {
                "" => values.clear(),
                value => values.push(value),
            }
        }
        values
    }
}

/// The assignments of a unit file or an environment file.
pub fn parse(text: &str) -> Vec<(String, String, String)> {
    let (mut settings, mut section, mut line) = (Vec::new(), String::new(), String::new());
    let lines = text.lines().map(str::trim).chain([""]);
    for piece in lines.filter(|piece| !piece.starts_with(['#', ';'])) {
        if let Some(start) = piece.strip_suffix('\\') {
            line.extend([start, " "]);
            continue;
        }
        line.push_str(piece);
        if let Some(name) = line.strip_prefix('[').and_then(|l| l.strip_suffix(']')) {
            section = name.to_owned();
        } else if let Some((key, value)) = line.split_once('=') {
            settings.push((section.clone(), key.trim().into(), value.trim().into()));
        }
        line.clear();
    }
    settings
}
