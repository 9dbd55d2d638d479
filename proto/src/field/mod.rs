//! Reading schemaless input so that every problem is found, not just the first.
//!
//! A [`Field`] is a value that knows where it stands. Asking it for a type
//! that it does not have files a problem in its [`Report`] and yields nothing,
//! and the reader carries on. An absent field and a null one are the same.

mod report;
mod spelling;

use serde_json::Value;

pub use self::{
    report::Report,
    spelling::{closest, suggestion},
};
use crate::problem::Problem;

/// Keys that are often written in the wrong place, each with its remedy.
pub type Strays = &'static [(&'static str, &'static str)];

/// A value and its place in an object.
#[derive(Clone)]
pub struct Field<'a> {
    report: &'a Report,
    pub path: String,
    pub value: &'a Value,
    /// The file or unit that this field describes, which messages begin with.
    subject: Option<&'a str>,
}

impl<'a> Field<'a> {
    fn describe(&self, message: &str) -> String {
        match self.subject {
            Some(subject) => format!("{subject}: {message}"),
            None => message.to_owned(),
        }
    }

    pub fn error(&self, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        let message = self.describe(message.as_ref());
        self.report.error(&self.path, message, remedy);
    }

    /// An error on one line of this field's text.
    pub(crate) fn error_in_text(
        &self,
        line: usize,
        message: impl AsRef<str>,
        remedy: impl AsRef<str>,
    ) {
        let problem = Problem::error(self.describe(message.as_ref()), remedy);
        self.report.add(&self.path, problem.on_line(line));
    }

    pub fn warn(&self, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        let message = self.describe(message.as_ref());
        self.report.warn(&self.path, message, remedy);
    }

    /// Reports that the field has no effect.
    pub(crate) fn ignored(&self, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        let message = self.describe(message.as_ref());
        self.report.ignored(&self.path, message, remedy);
    }

    /// Whether nothing in this object may be ignored.
    pub(crate) fn is_strict(&self) -> bool {
        self.report.strict
    }

    pub(crate) fn listed_twice(&self) {
        self.error("listed twice in this config", "keep one entry");
    }

    /// Refuses the field unless it is empty.
    pub fn refuse(&self, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        if !self.is_empty() {
            self.error(message, remedy);
        }
    }

    /// Names the text under `key` in every message about this field and those below it.
    #[must_use]
    pub fn named_by(mut self, key: &str) -> Self {
        self.subject = self.get(key).value.as_str().or(self.subject);
        self
    }

    /// Whether the name that [`Field::named_by`] gave passes a test.
    pub(crate) fn subject_is(&self, test: impl Fn(&str) -> bool) -> bool {
        self.subject.is_some_and(test)
    }

    /// Whether the value asks for nothing, like the blanks that generators leave.
    pub fn is_empty(&self) -> bool {
        is_empty(self.value)
    }

    fn child(&self, path: String, value: &'a Value) -> Self {
        Self {
            report: self.report,
            path,
            value,
            subject: self.subject,
        }
    }

    fn member(&self, key: &str, value: &'a Value) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.child(format!("{}{dot}{key}", self.path), value)
    }

    /// The field under `key`, in any letter case, as Go's decoder finds it.
    pub fn get(&self, key: &str) -> Self {
        let found = self.value.as_object().and_then(|map| {
            let loosely = || map.iter().find(|(k, _)| k.eq_ignore_ascii_case(key));
            map.get_key_value(key).or_else(loosely)
        });
        match found {
            Some((key, value)) => self.member(key, value),
            None => self.member(key, &Value::Null),
        }
    }

    fn typed<T>(&self, read: Option<T>, wanted: &str, remedy: &str) -> Option<T> {
        if read.is_none() && !self.value.is_null() {
            let found = match self.value {
                Value::Null | Value::Bool(_) => "a boolean",
                Value::Number(_) => "a number",
                Value::String(_) => "text",
                Value::Array(_) => "a list",
                Value::Object(_) => "a mapping",
            };
            self.error(format!("expected {wanted}, found {found}"), remedy);
        }
        read
    }

    pub fn text(&self) -> Option<&'a str> {
        let remedy = match self.value {
            Value::Array(_) | Value::Object(_) => "write one string, with `|` for several lines",
            _ => "put it in quotes",
        };
        self.typed(self.value.as_str(), "text", remedy)
    }

    /// The text, unless it is empty.
    pub fn filled_text(&self) -> Option<&'a str> {
        self.text().filter(|text| !text.is_empty())
    }

    pub fn required_text(&self, remedy: &str) -> Option<&'a str> {
        if self.value.is_null() || self.value == "" {
            self.error("this field is missing", remedy);
        }
        self.filled_text()
    }

    pub fn boolean(&self) -> Option<bool> {
        let remedy = "write true or false, without quotes";
        self.typed(self.value.as_bool(), "a boolean", remedy)
    }

    pub fn integer(&self) -> Option<i64> {
        let whole = |n: &f64| n.fract() == 0.0 && n.abs() < 1e15;
        let from_float = || self.value.as_f64().filter(whole).map(|n| n as i64);
        let remedy = "write digits only, without quotes or a unit";
        let read = self.value.as_i64().or_else(from_float);
        self.typed(read, "a whole number", remedy)
    }

    pub fn integer_in(&self, low: i64, high: i64) -> Option<i64> {
        let number = self.integer()?;
        let fits = (low..=high).contains(&number);
        if !fits {
            let remedy = format!("use a number from {low} to {high}");
            self.error(format!("{number} is out of range"), remedy);
        }
        fits.then_some(number)
    }

    pub fn number(&self) -> Option<f64> {
        self.typed(self.value.as_f64(), "a number", "write it without quotes")
    }

    /// The text, if it is one of the choices.
    pub fn choice(&self, choices: &[&str]) -> Option<&'a str> {
        let text = self.text()?;
        if choices.contains(&text) {
            return Some(text);
        }
        let named: Vec<_> = choices.iter().copied().filter(|c| !c.is_empty()).collect();
        let remedy = suggestion(text, &named);
        self.error(format!("{text:?} is not a known value"), remedy);
        None
    }

    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let list = self.typed(
            self.value.as_array(),
            "a list",
            "start each entry with `- `",
        );
        let parent = self.clone();
        let items = list.into_iter().flatten().enumerate();
        items.map(move |(index, item)| parent.child(format!("{}[{index}]", parent.path), item))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let remedy = "write `key: value` pairs, and check the indentation";
        let map = self.typed(self.value.as_object(), "a mapping", remedy);
        let parent = self.clone();
        let entries = map.into_iter().flatten();
        entries.map(move |(key, value)| (key.as_str(), parent.member(key, value)))
    }

    /// Checks that this is a mapping with only the `known` keys, which are
    /// separated by spaces.
    pub fn expect_keys(&self, known: &str, strays: Strays) {
        let known: Vec<_> = known.split_whitespace().collect();
        for (key, field) in self.entries() {
            match known.iter().find(|known| known.eq_ignore_ascii_case(key)) {
                Some(spelling) if *spelling == key => {}
                Some(spelling) => field.miscapitalised(spelling, self),
                None => field.unknown(key, &known, strays),
            }
        }
    }

    /// Reports a key of `parent` that differs from `spelling` in letter case only.
    pub fn miscapitalised(&self, spelling: &str, parent: &Self) {
        if parent.get(spelling).path == self.path {
            self.warn(format!("read as {spelling}"), "spell it that way");
        } else {
            self.error(format!("{spelling} is given twice"), "join the two");
        }
    }

    /// Reports an unknown key: as an error if it is plain what its author
    /// meant, since that would be lost, and otherwise as a warning.
    pub fn unknown(&self, key: &str, known: &[&str], strays: Strays) {
        let stray = strays.iter().find(|(s, _)| s.eq_ignore_ascii_case(key));
        let blank = self.is_empty() && !self.value.is_boolean();
        if self.is_strict() {
            // To a later release, even a blank value can mean something.
            self.ignored(format!("unknown key {key}"), "remove it");
        } else if let Some((_, remedy)) = stray {
            if !blank {
                self.error(format!("{key} would have no effect here"), remedy);
            }
        } else if let Some(meant) = closest(key, known.iter().copied()) {
            let report = if blank { Self::warn } else { Self::error };
            let remedy = format!("did you mean {meant}?");
            report(self, format!("unknown key {key}"), remedy);
        } else if !blank {
            self.warn(format!("unknown key {key} has no effect"), "remove it");
        }
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) | Value::Number(_) => false,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_empty),
        Value::Object(map) => map.values().all(is_empty),
    }
}
