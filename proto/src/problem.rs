//! What is wrong with an input, where, and what to do about it.

use std::fmt;

use kube::{Resource, ResourceExt};
use serde::Serialize;

use crate::text::{printable, truncate};

/// Keys and names come from the input, and can be of any length.
const LONGEST_TEXT: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// The input is refused.
    Error,
    /// The input works, but perhaps not as its author meant.
    Warning,
    /// Something was skipped.
    Note,
}

/// An object, by kind and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[display("{}/{}", sanitize(kind), sanitize(name))]
pub struct ObjectRef {
    pub kind: String,
    pub name: String,
}

impl ObjectRef {
    pub fn of<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self {
            kind: K::kind(&()).into_owned(),
            name: object.name_any(),
        }
    }
}

/// One finding. Its texts are safe to print, and never quote a file's contents.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub file: Option<String>,
    /// In the file. While that is unknown, in the text of the field.
    pub line: Option<usize>,
    pub severity: Severity,
    pub object: Option<ObjectRef>,
    /// Such as `spec.config.storage.files[0].mode`. Empty for the whole object.
    pub field: String,
    pub message: String,
    pub remedy: String,
}

fn sanitize(text: &str) -> String {
    printable(&truncate(text, LONGEST_TEXT))
}

impl Problem {
    pub fn new(severity: Severity, message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            file: None,
            line: None,
            severity,
            object: None,
            field: String::new(),
            message: sanitize(message.as_ref()),
            remedy: sanitize(remedy.as_ref()),
        }
    }

    pub fn error(message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self::new(Severity::Error, message, remedy)
    }

    pub fn warning(message: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self::new(Severity::Warning, message, remedy)
    }

    #[must_use]
    pub fn at(mut self, object: &ObjectRef, field: &str) -> Self {
        self.object = Some(object.clone());
        self.field = sanitize(field);
        self
    }

    #[must_use]
    pub fn in_file(mut self, file: &str) -> Self {
        self.file = Some(sanitize(file));
        self
    }

    #[must_use]
    pub fn on_line(mut self, line: usize) -> Self {
        self.line = Some(line);
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// `FILE:LINE`, as far as they are known.
    pub fn position(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (file, _) => file.clone().unwrap_or_default(),
        }
    }

    /// `KIND/NAME: FIELD`, as far as they are known.
    pub fn subject(&self) -> String {
        match (&self.object, self.field.as_str()) {
            (Some(object), "") => object.to_string(),
            (Some(object), field) => format!("{object}: {field}"),
            (None, field) => field.to_owned(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in [self.position(), self.subject()] {
            if !place.is_empty() {
                write!(f, "{place}: ")?;
            }
        }
        f.write_str(&self.message)?;
        if !self.remedy.is_empty() {
            write!(f, "; {}", self.remedy)?;
        }
        Ok(())
    }
}

/// Why an input was refused: at least one error, and the warnings found beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Fails if one of the problems is an error, and otherwise hands them back.
    pub fn check(problems: Vec<Problem>) -> Result<Vec<Problem>, Self> {
        if problems.iter().any(Problem::is_error) {
            Err(Self(problems))
        } else {
            Ok(problems)
        }
    }

    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.is_error())
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// The first few errors on one line, to fit a condition's message.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut errors = self.errors();
        let named: Vec<_> = errors.by_ref().take(5).map(Problem::to_string).collect();
        f.write_str(&named.join(" | "))?;
        match errors.count() {
            0 => Ok(()),
            rest => write!(f, " | and {rest} more, which `refit validate` lists"),
        }
    }
}

impl std::error::Error for Problems {}
