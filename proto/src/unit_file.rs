//! The settings in a unit's text, as systemd reads them.

use crate::config::UnitName;

/// The settings of `[Install]` that make links, with their directories' suffixes.
pub const DEPENDENCIES: [(&str, &str); 3] = [
    ("WantedBy", ".wants"),
    ("RequiredBy", ".requires"),
    ("UpheldBy", ".upholds"),
];

/// For `a@b.service`: `a`, `b` and `service`.
pub fn split_instance(name: &str) -> Option<(&str, &str, &str)> {
    let (prefix, rest) = name.split_once('@')?;
    let (instance, kind) = rest.rsplit_once('.')?;
    Some((prefix, instance, kind))
}

/// For `a@b.service`: `a@.service`.
pub fn template_of(name: &str) -> Option<String> {
    split_instance(name).map(|(prefix, _, kind)| format!("{prefix}@.{kind}"))
}

/// The assignments of a unit file or an environment file: section, key and value.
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

/// The assignments of a unit and its drop-ins.
#[derive(Clone, Debug, Default)]
pub struct Settings(Vec<(String, String, String)>);

impl Settings {
    pub fn of<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> Self {
        let each = texts.into_iter().flat_map(|text| parse(text.as_ref()));
        Self(each.collect())
    }

    /// Each assignment's section, key and value, in order.
    pub fn all(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.0
            .iter()
            .map(|(section, key, value)| (&**section, &**key, &**value))
    }

    /// The values of a setting that accumulates. An empty one starts the list anew.
    pub fn values(&self, section: &str, key: &str) -> Vec<&str> {
        let mut values = Vec::new();
        for (_, _, value) in self.0.iter().filter(|(s, k, _)| s == section && k == key) {
            match value.as_str() {
                "" => values.clear(),
                value => values.push(value),
            }
        }
        values
    }

    /// The words of those values.
    pub fn words(&self, section: &str, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        let values = self.values(section, key).into_iter();
        values.flat_map(str::split_whitespace)
    }

    /// The units that enabling this one makes start it, as they are written.
    pub fn wanted_by(&self) -> impl Iterator<Item = &str> {
        let keys = DEPENDENCIES.into_iter();
        keys.flat_map(|(key, _)| self.words("Install", key))
    }

    /// Every word of its commands, which includes each program and script that it names.
    pub fn command_words(&self) -> impl Iterator<Item = &str> {
        let commands = self.0.iter().filter(|(_, key, _)| key.starts_with("Exec"));
        let is_separator = |c: char| c.is_whitespace() || "\"';&|()".contains(c);
        let words = commands.flat_map(move |(.., line)| line.split(is_separator));
        words.map(|word| word.trim_start_matches(['-', '@', ':', '+', '!']))
    }

    pub fn environment_files(&self) -> impl Iterator<Item = &str> {
        let files = self.values("Service", "EnvironmentFile").into_iter();
        files.map(|path| path.trim_start_matches('-'))
    }

    /// Why enabling the unit will not make a boot start it, and the remedy.
    pub fn enabling_problem(&self, name: &UnitName) -> Option<(String, &'static str)> {
        let is_malformed = |word: &&str| !word.contains('%') && word.parse::<UnitName>().is_err();
        let has = |key| self.words("Install", key).next().is_some();
        if let Some(word) = self.wanted_by().find(is_malformed) {
            let message = format!("[Install] names {word}, which is not a unit");
            Some((message, "write it like WantedBy=multi-user.target"))
        } else if self.wanted_by().next().is_none() && !has("Alias") && !has("Also") {
            let message = "the unit has no [Install] section with WantedBy=, so no boot starts it";
            Some((
                message.into(),
                "add one, such as WantedBy=multi-user.target",
            ))
        } else if name.is_template()
            && !has("DefaultInstance")
            && !self.wanted_by().any(|by| by.contains('@'))
        {
            let message = "a template cannot be enabled, only its instances";
            Some((message.into(), "enable one by its name, as in a@x.service"))
        } else {
            None
        }
    }
}
