//! Reading a unit as systemd would: its file, then its drop-ins by name.

use std::collections::BTreeMap;

use anyhow::Result;
use refit_proto::{
    paths::UNIT_DIR,
    unit_file::{Settings, template_of},
};

use super::View;

/// Where systemd looks for units, strongest first.
pub(super) const SEARCH: [&str; 6] = [
    UNIT_DIR,
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
];

pub struct UnitFile {
    pub path: String,
    pub settings: Settings,
}

impl UnitFile {
    /// `None` if the unit has no file, or is masked.
    pub fn find(view: &View, name: &str) -> Result<Option<Self>> {
        let template = template_of(name);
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
        let mut texts = vec![text];
        for path in drop_ins.values() {
            texts.extend(view.text(path)?);
        }
        let settings = Settings::of(texts);
        Ok(Some(Self { path, settings }))
    }
}
