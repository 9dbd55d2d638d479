//! Manifests as people keep them, read into objects.
//!
//! Bytes become text ([`encoding`]), text becomes documents that remember
//! their lines ([`yaml`]), and each document of a known kind is checked against
//! its CRD and typed ([`kinds`]). Problems found later, in rendering, name an
//! object and a field, and [`Manifests::locate`] adds the file and the line.

mod encoding;
mod kinds;
mod lines;
mod local;
mod metadata;
mod objects;
mod offline;
mod rules;
mod scalar;
mod schema;
mod yaml;

use std::{collections::BTreeMap, rc::Rc};

use kube::ResourceExt;
use serde_json::Value;

pub use objects::{Object, Objects};
pub use offline::Offline;

use self::{
    kinds::{DocumentType, Kind},
    lines::Lines,
    schema::Checker,
    yaml::Node,
};
use crate::{
    butane::{self, LocalFiles},
    field::Report,
    limits,
    problem::{ObjectRef, Problem},
    render,
};

/// What stands in for the name of an object that has none.
const UNNAMED: &str = "(unnamed)";

/// Where an object was written.
struct Origin {
    file: Rc<str>,
    lines: Lines,
    butane: bool,
}

impl Origin {
    fn locate(&self, mut problem: Problem) -> Problem {
        if self.butane {
            problem.field = butane::written_as(&problem.field);
        }
        let line = match problem.line {
            Some(line) => self.lines.find_in_text(&problem.field, line),
            None => self.lines.find(&problem.field),
        };
        problem.in_file(&self.file).on_line(line)
    }
}

/// The objects of some files, and what is wrong with each taken alone.
#[derive(Default)]
pub struct Manifests {
    pub objects: Objects,
    pub problems: Vec<Problem>,
    /// The MachineConfigs that Butane files stand for, in the order read.
    pub converted: Vec<Value>,
    origins: BTreeMap<ObjectRef, Origin>,
    local: Vec<local::Document>,
    checker: Checker,
    unnamed: usize,
}

impl Manifests {
    /// Reads one file. `local` serves the files that Butane documents in it refer to.
    pub fn add(&mut self, file: &str, bytes: &[u8], local: &dyn LocalFiles) {
        let name = Rc::from(file);
        let problems = if bytes.len() > limits::MANIFEST_BYTES {
            let limit = limits::MANIFEST_BYTES >> 20;
            let message = format!("the file passes the limit of {limit} MiB");
            vec![Problem::error(
                message,
                "split it, and ship large files in a package or an image",
            )]
        } else if bytes.trim_ascii().is_empty() {
            vec![Problem::warning("the file is empty", "check what wrote it")]
        } else {
            match encoding::text(bytes) {
                Ok(text) => yaml::documents(&text, |node| self.add_document(&name, node, local)),
                Err(problem) => vec![*problem],
            }
        };
        let placed = problems.into_iter().map(|problem| problem.in_file(file));
        self.problems.extend(placed);
    }

    /// Adds the file and the line to a problem of one of these objects.
    pub fn locate(&self, problem: Problem) -> Problem {
        match problem.object.as_ref().and_then(|o| self.origins.get(o)) {
            Some(origin) if problem.file.is_none() => origin.locate(problem),
            _ => problem,
        }
    }

    fn add_document(&mut self, file: &Rc<str>, node: Node, local: &dyn LocalFiles) {
        let Node { value, lines } = node;
        let origin = |lines, butane| Origin {
            file: file.clone(),
            lines,
            butane,
        };
        match kinds::classify(&value) {
            DocumentType::Empty => {}
            DocumentType::List => {
                for item in items(value, lines) {
                    self.add_document(file, item, local);
                }
            }
            DocumentType::Known(kind) => {
                let report = self.report(kind, &value);
                self.add_object(kind, Some(value), report, origin(lines, false));
            }
            DocumentType::Butane => self.add_butane(&value, origin(lines, true), local),
            DocumentType::Local => {
                let document = local::Document::new(value, origin(lines, false));
                self.local.push(document);
            }
            DocumentType::Other(problem) => {
                let problem = problem.in_file(file).on_line(lines.find("kind"));
                self.problems.push(problem);
            }
        }
    }

    fn report(&mut self, kind: &Kind, document: &Value) -> Report {
        let name = document["metadata"]["name"]
            .as_str()
            .filter(|name| !name.is_empty());
        let name = name.map(str::to_owned).unwrap_or_else(|| {
            self.unnamed += 1;
            format!("{UNNAMED}-{}", self.unnamed)
        });
        let kind = kind.name.clone();
        Report::new(ObjectRef { kind, name })
    }

    fn add_butane(&mut self, document: &Value, origin: Origin, local: &dyn LocalFiles) {
        let Some(kind) = kinds::machine_config() else {
            return;
        };
        let report = self.report(kind, document);
        let translated = butane::translate(&report.field("", Some(document)), local);
        self.converted.extend(translated.clone());
        self.add_object(kind, translated, report, origin);
    }

    /// Refuses a second object of one name, since the order of the files would decide between them.
    fn add_object(&mut self, kind: &Kind, document: Option<Value>, report: Report, origin: Origin) {
        let object = document.and_then(|document| {
            warn_if_large(&document, &report);
            kind.read(document, &self.checker, &report)
        });
        let reference = report.object().clone();
        let earlier = self
            .objects
            .0
            .get(&reference)
            .zip(self.origins.get(&reference));
        if let Some(((earlier, place), later)) = earlier.zip(object.as_ref())
            && !mean_the_same(earlier, later)
        {
            let message = format!(
                "{}:{} defines this object differently",
                place.file, place.lines.line
            );
            report.error(
                "metadata.name",
                message,
                "rename one of the two, or pass only one",
            );
        }
        let is_first = earlier.is_none();
        let placed = report.finish().into_iter().map(|p| origin.locate(p));
        self.problems.extend(placed);
        if let Some(object) = object.filter(|_| is_first) {
            self.objects.insert(object);
            self.origins.insert(reference, origin);
        }
    }
}

fn warn_if_large(object: &Value, report: &Report) {
    if object.to_string().len() > limits::CLIENT_SIDE_APPLY_BYTES {
        let message = "this object is over 256 KiB, which plain `kubectl apply` refuses";
        report.warn("", message, "apply it with `kubectl apply --server-side`");
    }
}

/// A Butane file and its output often lie side by side, in different encodings.
fn mean_the_same(a: &Object, b: &Object) -> bool {
    match (a, b) {
        _ if a == b => true,
        (Object::MachineConfig(a), Object::MachineConfig(b)) if a.labels() == b.labels() => {
            render::decode(a).is_ok_and(|config| Ok(config) == render::decode(b))
        }
        _ => false,
    }
}

fn items(mut list: Value, mut lines: Lines) -> impl Iterator<Item = Node> {
    if let Some(inner) = list.get_mut("items") {
        (list, lines) = (inner.take(), lines.take("items"));
    }
    let values = match list {
        Value::Array(values) => values,
        other => vec![other],
    };
    let lines = lines.below.into_iter().map(|(_, lines)| lines);
    let each = values
        .into_iter()
        .zip(lines.chain(std::iter::repeat_with(Lines::default)));
    each.map(|(value, lines)| Node { value, lines })
}
