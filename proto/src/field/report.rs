//! Collecting the problems of one object.

use std::cell::{Cell, RefCell};

use serde_json::Value;

use super::Field;
use crate::problem::{ObjectRef, Problem, Severity};

/// How many errors, and how many warnings, are kept of one object.
const MOST_PROBLEMS: usize = 200;

const UPGRADE: &str = "upgrade refitd on this node to the agent's version";

/// The problems of one object.
pub struct Report {
    object: ObjectRef,
    pub(super) strict: bool,
    problems: RefCell<Vec<Problem>>,
    errors: Cell<usize>,
    others: Cell<usize>,
}

impl Report {
    pub fn new(object: ObjectRef) -> Self {
        Self {
            object,
            strict: false,
            problems: RefCell::default(),
            errors: Cell::new(0),
            others: Cell::new(0),
        }
    }

    /// For a rendered config on a node: a field that would be ignored is an error.
    pub(crate) fn strict(object: ObjectRef) -> Self {
        Self {
            strict: true,
            ..Self::new(object)
        }
    }

    pub fn object(&self) -> &ObjectRef {
        &self.object
    }

    pub fn field<'a>(&'a self, path: &str, value: Option<&'a Value>) -> Field<'a> {
        Field {
            report: self,
            path: path.to_owned(),
            value: value.unwrap_or(&Value::Null),
            subject: None,
        }
    }

    pub fn error(&self, path: &str, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        let remedy = match remedy.as_ref() {
            remedy if self.strict => format!("{remedy}, or {UPGRADE}"),
            remedy => remedy.to_owned(),
        };
        self.add(path, Problem::error(message, remedy));
    }

    /// Reports a field that has no effect: a warning, unless the report is strict.
    pub(crate) fn ignored(&self, path: &str, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        if self.strict {
            self.add(path, Problem::error(message, UPGRADE));
        } else {
            self.warn(path, message, remedy);
        }
    }

    pub fn warn(&self, path: &str, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        self.add(path, Problem::warning(message, remedy));
    }

    pub(super) fn add(&self, path: &str, problem: Problem) {
        let count = match problem.severity {
            Severity::Error => &self.errors,
            _ => &self.others,
        };
        if count.replace(count.get() + 1) < MOST_PROBLEMS {
            let problem = problem.at(&self.object, path);
            self.problems.borrow_mut().push(problem);
        }
    }

    pub fn has_errors(&self) -> bool {
        self.errors.get() > 0
    }

    pub fn finish(self) -> Vec<Problem> {
        let mut problems = self.problems.into_inner();
        let unlisted = self.errors.get() + self.others.get() - problems.len();
        if unlisted > 0 {
            let message = format!("{unlisted} more problems are not listed");
            let note = Problem::new(Severity::Note, message, "fix the listed ones first");
            problems.push(note.at(&self.object, ""));
        }
        problems
    }
}
