//! Collecting the problems of one object.

use std::cell::{Cell, RefCell};

use serde_json::Value;

use super::Field;
use crate::problem::{ObjectRef, Problem, Severity};

/// How many errors, and how many warnings, are kept of one object.
const MOST_PROBLEMS: usize = 200;

/// The problems of one object.
pub struct Report {
    object: ObjectRef,
    problems: RefCell<Vec<Problem>>,
    errors: Cell<usize>,
    others: Cell<usize>,
}

impl Report {
    pub fn new(object: ObjectRef) -> Self {
        Self {
            object,
            problems: RefCell::default(),
            errors: Cell::new(0),
            others: Cell::new(0),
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
        self.add(path, Problem::error(message, remedy));
    }

    pub fn warn(&self, path: &str, message: impl AsRef<str>, remedy: impl AsRef<str>) {
        self.add(path, Problem::warning(message, remedy));
    }

    fn add(&self, path: &str, problem: Problem) {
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
            let note = Problem::new(Severity::Note, message, "mend the listed ones first");
            problems.push(note.at(&self.object, ""));
        }
        problems
    }
}
