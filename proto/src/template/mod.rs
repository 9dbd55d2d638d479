//! Templates: Jinja text that each node fills in with its own values.
//!
//! The agent expands a config's templates for each node, to learn whether that node
//! must update. It sends the values that it used, and the daemon expands them again.

mod check;
mod engine;
mod shape;
#[cfg(test)]
mod tests;
mod values;

use minijinja::{Environment, ErrorKind};
use sha2::{Digest, Sha256};
pub use values::{Inputs, Keys, NodeValues};

use self::{check::Analysis, values::Input};
use crate::{
    config::{NodeConfig, Source},
    field::Field,
    limits,
    plan::unit_of_file,
    text::{printable, truncate},
};

/// What is wrong on one line of a template.
#[derive(Debug)]
struct Fault {
    line: usize,
    message: String,
    remedy: String,
    /// Whether the template has passed a limit.
    is_limit: bool,
}

impl Fault {
    fn new(line: usize, message: impl ToString, remedy: impl ToString) -> Self {
        Self {
            line,
            message: message.to_string(),
            remedy: remedy.to_string(),
            is_limit: false,
        }
    }

    fn limit(line: usize, message: String, remedy: &str) -> Self {
        let is_limit = true;
        Self {
            is_limit,
            ..Self::new(line, message, remedy)
        }
    }

    fn too_large(line: usize) -> Self {
        let limit = limits::TEMPLATE_BYTES >> 20;
        let message = format!("the output can pass the limit of {limit} MiB");
        Self::limit(line, message, "make it shorter")
    }

    fn too_slow(line: usize) -> Self {
        let message = format!("this passes the limit of {} steps", limits::TEMPLATE_STEPS);
        Self::limit(line, message, "use shorter loops and values")
    }

    fn at(self, place: &str) -> Error {
        let text = format!(
            "{place}, line {}: {}; {}",
            self.line, self.message, self.remedy
        );
        Error(printable(&truncate(&text, 600)))
    }
}

/// Why a config's templates give no result on a node. It names the template, the line and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

struct Compiled {
    /// The file, block or unit.
    place: String,
    in_unit: bool,
    analysis: Analysis,
    environment: Environment<'static>,
}

/// All templates of one config, compiled.
#[derive(Default)]
pub struct Templates {
    compiled: Vec<Compiled>,
    inputs: Inputs,
    /// What they cost before the first loop.
    steps: u64,
}

/// The result of a config's templates on one node, as the agent needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// It changes with the output, and only with that.
    pub hash: String,
    /// The [`NodeValues`] that were read, as JSON.
    pub values: String,
}

/// Each template with its place and whether systemd reads it: files, then blocks, then units.
fn sources(config: &NodeConfig) -> impl Iterator<Item = (String, bool, &str)> {
    let files = config.sources().filter_map(|(path, source)| match source {
        Source::Template(text) => Some((path.to_string(), unit_of_file(path).is_some(), &**text)),
        _ => None,
    });
    let blocks = config.blocks.iter().flat_map(|(path, blocks)| {
        blocks
            .iter()
            .filter(|(_, block)| block.is_template)
            .filter_map(move |(name, block)| {
                let place = format!("the block {name} in {path}");
                Some((place, unit_of_file(path).is_some(), block.text.as_deref()?))
            })
    });
    let units = config.units.iter().filter(|(_, unit)| unit.is_template);
    let units = units
        .filter_map(|(name, unit)| Some((format!("unit {name}"), true, unit.contents.as_deref()?)));
    files.chain(blocks).chain(units)
}

pub(crate) fn any_in(config: &NodeConfig) -> bool {
    sources(config).next().is_some()
}

/// Reports what is wrong with a template on any node. It runs once, on made-up
/// values, which show only whether it ends within the limits.
pub(crate) fn validate(source: &str, field: &Field) {
    let name = source.trim();
    if !name.contains(char::is_whitespace) && name.ends_with(".j2") {
        let remedy = "write `template: |`, and the file's contents on the lines below";
        return field.error("this is the name of a file, and not a template", remedy);
    }
    let mut templates = Templates::default();
    let fault = templates
        .add(String::new(), false, source)
        .err()
        .or_else(|| {
            let run = templates.run(&templates.inputs.example());
            run.err()
                .map(|(_, fault)| fault)
                .filter(|fault| fault.is_limit)
        });
    let mut inputs = templates
        .compiled
        .iter()
        .flat_map(|template| &template.analysis.inputs);
    if inputs.any(|(_, input)| *input == Input::Annotation(None)) {
        let message = "this reads all annotations, and each that an add-on rewrites may update the node again";
        field.warn(message, "read them by their keys");
    }
    if let Some(Fault {
        line,
        message,
        remedy,
        ..
    }) = fault
    {
        field.error_in_text(
            line,
            format!("line {line} of the template: {message}"),
            remedy,
        );
    }
}

impl Templates {
    pub fn of(config: &NodeConfig) -> Result<Self, Error> {
        let mut templates = Self::default();
        for (place, in_unit, source) in sources(config) {
            let added = templates.add(place.clone(), in_unit, source);
            added.map_err(|fault| fault.at(&place))?;
        }
        Ok(templates)
    }

    fn add(&mut self, place: String, in_unit: bool, source: &str) -> Result<(), Fault> {
        let analysis = check::check(source)?;
        // Compiling works out the constants, so this comes first.
        self.steps += analysis.steps;
        let left = limits::TEMPLATE_STEPS
            .checked_sub(self.steps)
            .ok_or_else(|| Fault::too_slow(1))?;
        let environment = engine::compile(source, left / (1 + analysis.surcharge))?;
        analysis
            .inputs
            .iter()
            .for_each(|(_, input)| self.inputs.insert(input));
        self.compiled.push(Compiled {
            place,
            in_unit,
            analysis,
            environment,
        });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.compiled.is_empty()
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// The output of each template: of the files, then of the blocks, then of the units.
    pub(crate) fn expand(&self, node: NodeValues) -> Result<Vec<String>, Error> {
        let (node, _) = self.select(node)?;
        self.run(&node).map_err(|(place, fault)| fault.at(place))
    }

    pub fn fingerprint(&self, node: NodeValues) -> Result<Fingerprint, Error> {
        let (node, values) = self.select(node)?;
        let mut hasher = Sha256::new();
        for output in self.run(&node).map_err(|(place, fault)| fault.at(place))? {
            hasher.update((output.len() as u64).to_be_bytes());
            hasher.update(output);
        }
        let hash = hex::encode(&hasher.finalize()[..8]);
        Ok(Fingerprint { hash, values })
    }

    fn select(&self, node: NodeValues) -> Result<(NodeValues, String), Error> {
        let node = self.inputs.select(node);
        let json = serde_json::to_string(&node).map_err(|error| Error(error.to_string()))?;
        if json.len() > limits::TEMPLATE_VALUE_BYTES {
            let limit = limits::TEMPLATE_VALUE_BYTES >> 10;
            return Err(Error(format!(
                "the values that the templates read pass the limit of {limit} KiB; read annotations by their keys"
            )));
        }
        Ok((node, json))
    }

    fn run(&self, node: &NodeValues) -> Result<Vec<String>, (&str, Fault)> {
        let (mut outputs, mut steps, mut bytes) = (Vec::new(), self.steps, 0);
        for compiled in &self.compiled {
            let place = &*compiled.place;
            let context = engine::context(node, compiled.in_unit);
            let run = engine::run(&compiled.environment, &context);
            let (output, taken) = run.map_err(|error| (place, compiled.explain(error, node)))?;
            (steps, bytes) = (
                steps + taken * (1 + compiled.analysis.surcharge),
                bytes + output.len(),
            );
            if steps > limits::TEMPLATE_STEPS {
                return Err((place, Fault::too_slow(1)));
            } else if bytes > limits::TEMPLATES_BYTES {
                let limit = limits::TEMPLATES_BYTES >> 20;
                let message = format!("the templates together pass the limit of {limit} MiB");
                return Err((place, Fault::new(1, message, "make them shorter")));
            }
            outputs.push(output);
        }
        Ok(outputs)
    }
}

impl Compiled {
    /// The engine does not say which value was undefined, so this looks on the line and then above it.
    fn explain(&self, error: minijinja::Error, node: &NodeValues) -> Fault {
        if error.kind() != ErrorKind::UndefinedError {
            return error.into();
        }
        let line = error.line().unwrap_or(1);
        let missing = |is_near: &dyn Fn(usize) -> bool| {
            let near = self.analysis.inputs.iter().filter(|(at, _)| is_near(*at));
            let mut names: Vec<_> = near
                .filter_map(|(_, input)| input.missing_from(node))
                .collect();
            names.dedup();
            (!names.is_empty()).then(|| format!("the node has no {}", names.join(", and no ")))
        };
        let message = missing(&|at| at == line).or_else(|| missing(&|at| at < line));
        let message = message.unwrap_or_else(|| "a value is undefined".into());
        Fault::new(
            line,
            message,
            "set it, or add `| default(…)` right after it",
        )
    }
}
