//! MiniJinja, set up so that no value goes missing and no filter runs away.

use std::{
    io,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value, context,
    value::{Object, Rest, ValueKind},
};

use super::{Fault, NodeValues};
use crate::{
    limits::{TEMPLATE_BYTES, TEMPLATE_VALUE_BYTES},
    text::truncate,
};

const NAME: &str = "template";
/// Those beside `default`, which alone takes an undefined value.
pub const FILTERS: &str = "abs bool capitalize count dictsort first float indent int items join last \
    length list lower max min reject replace reverse round select sort split string sum title \
    tojson trim unique upper";
pub const NUMERIC_FILTERS: [&str; 8] = [
    "abs", "bool", "count", "float", "int", "length", "round", "sum",
];
pub const TESTS: &str = "defined divisibleby endingwith eq even false ge gt in le lt mapping ne none \
    number odd sequence startingwith string true undefined";
/// They turn no value into text, so a refused one may pass through unread.
const STRUCTURAL_FILTERS: &str = "count dictsort items length list reject select sort";
/// Their results grow with the product of their arguments.
const EXPANDING_FILTERS: &str = "indent join replace tojson";
/// The bytes that all filters of a template may go through.
const FILTER_WORK: usize = 8 << 20;

#[derive(Debug, Default)]
struct Work(AtomicUsize);

impl Object for Work {}

/// Holds one template, which may take so many of the engine's steps.
pub fn compile(source: &str, steps: u64) -> Result<Environment<'static>, Error> {
    static SHARED: LazyLock<Environment> = LazyLock::new(environment);
    let mut environment = SHARED.clone();
    environment.set_fuel(Some(steps));
    environment.add_template_owned(NAME, source.to_owned())?;
    Ok(environment)
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_keep_trailing_newline(true);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(|out, state, value| {
        // An `if` with no `else` gives an undefined value on purpose. No other gets this far.
        if !value.is_undefined() {
            measure(value, false)?;
        }
        minijinja::escape_formatter(out, state, value)
    });
    for name in FILTERS.split_whitespace() {
        environment.add_filter(name, move |state: &State, arguments: Rest<Value>| {
            filter(name, state, &arguments)
        });
    }
    environment
}

/// Roughly the bytes in a value. It fails for one that is or holds an undefined value.
fn measure(value: &Value, allow_refused: bool) -> Result<usize, Error> {
    let inner = |item: Value| Ok(8 + measure(&item, allow_refused)?);
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Invalid if !allow_refused => {
            Err(Error::new(ErrorKind::InvalidOperation, value.to_string()))
        }
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.map(inner).sum(),
        ValueKind::Map => {
            let entry = |key: Value| Ok(inner(value.get_item(&key)?)? + inner(key)?);
            value.try_iter()?.map(entry).sum()
        }
        _ => Ok(value.as_str().map_or(0, str::len)),
    }
}

/// The largest factor by which an argument can make each byte grow.
fn growth(argument: &Value) -> usize {
    let named = argument.try_iter().into_iter().flatten();
    match argument.kind() {
        ValueKind::Map => named
            .flat_map(|key| argument.get_item(&key))
            .map(|value| growth(&value))
            .sum(),
        ValueKind::Number => argument.as_usize().unwrap_or(usize::MAX).min(FILTER_WORK),
        _ => argument.to_string().len(),
    }
}

/// A label is always text, so `"false"` is false, as in Ansible.
fn switch(text: &str) -> Result<Value, Error> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true.into()),
        "false" | "no" | "off" | "0" | "" => Ok(false.into()),
        _ => Err(Error::new(
            ErrorKind::InvalidOperation,
            "it is neither true nor false",
        )),
    }
}

fn filter(name: &str, state: &State, arguments: &[Value]) -> Result<Value, Error> {
    static BUILT_IN: LazyLock<Environment> = LazyLock::new(Environment::new);
    let is_among = |names: &str| names.split(' ').any(|listed| listed == name);
    let size = |value: &Value| measure(value, is_among(STRUCTURAL_FILTERS));
    let mut cost = arguments.iter().map(size).sum::<Result<usize, _>>()?;
    if is_among(EXPANDING_FILTERS) {
        cost = cost.saturating_mul(1 + arguments.iter().skip(1).map(growth).sum::<usize>());
    }
    let (work, cost) = (
        state.get_or_set_temp_object("work", Work::default),
        cost.min(FILTER_WORK),
    );
    if work.0.fetch_add(cost, Ordering::Relaxed) + cost >= FILTER_WORK {
        return Err(ErrorKind::OutOfFuel.into());
    }
    let input = arguments.first().and_then(Value::as_str);
    let result = match (name, input) {
        ("bool", Some(text)) => switch(text),
        _ => BUILT_IN.empty_state().apply_filter(name, arguments),
    };
    let result = result.map_err(|error| match input.zip(error.detail()) {
        Some((text, why)) => {
            let message = format!("`| {name}` cannot take {:?}: {why}", truncate(text, 63));
            Error::new(error.kind(), message)
        }
        None => error,
    })?;
    // The first of an empty list is undefined, and may yet get a default.
    if !result.is_undefined() && size(&result)? > TEMPLATE_VALUE_BYTES {
        let limit = TEMPLATE_VALUE_BYTES >> 10;
        let message = format!("the result of {name} passes the limit of {limit} KiB");
        return Err(Error::new(ErrorKind::InvalidOperation, message));
    }
    Ok(result)
}

/// A value that could break out of its line fails the template that reads it.
fn text(what: &str, value: &str, in_unit: bool) -> Value {
    let breaks_line = |c: char| c.is_control() && c != '\t' || matches!(c, '\u{2028}' | '\u{2029}');
    let problem = if value.contains(breaks_line) {
        "has a line break or another control character"
    } else if in_unit && value.contains(['"', '\'', '\\', '$', ';', '`']) {
        "has a quote, a backslash, a $ or a semicolon, which a unit would read as syntax"
    } else if in_unit {
        return value.replace('%', "%%").into();
    } else {
        return value.into();
    };
    Error::new(ErrorKind::InvalidOperation, format!("{what} {problem}")).into()
}

pub fn context(node: &NodeValues, in_unit: bool) -> Value {
    let map = |what: &str, all: &std::collections::BTreeMap<String, String>| {
        let each = all.iter().map(|(key, value)| {
            (
                key.clone(),
                text(&format!("the {what} {key}"), value, in_unit),
            )
        });
        each.collect::<Value>()
    };
    let optional = |what, value: Option<&String>| {
        value.map_or(Value::UNDEFINED, |value| text(what, value, in_unit))
    };
    let node = Value::from_iter([
        ("name", text("the name", &node.name, in_unit)),
        ("address", optional("the address", node.address.as_ref())),
        ("arch", optional("the architecture", node.arch.as_ref())),
        ("labels", map("label", &node.labels)),
        ("annotations", map("annotation", &node.annotations)),
    ]);
    context! { node }
}

struct Limited(Vec<u8>);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() <= TEMPLATE_BYTES {
            self.0.write(bytes)
        } else {
            Err(io::ErrorKind::FileTooLarge.into())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The template's output, and the steps that it took.
pub fn run(compiled: &Environment, context: &Value) -> Result<(String, u64), Error> {
    let mut output = Limited(Vec::new());
    let done = compiled
        .get_template(NAME)?
        .render_captured_to(context, &mut output)?;
    let (steps, _) = done.state().fuel_levels().unwrap_or_default();
    Ok((String::from_utf8_lossy(&output.0).into_owned(), steps))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let line = error.line().unwrap_or(1);
        let detail = error
            .detail()
            .map_or_else(|| error.kind().to_string(), str::to_owned);
        match error.kind() {
            ErrorKind::OutOfFuel => Self::too_slow(line),
            ErrorKind::WriteFailure => Self::too_large(line),
            ErrorKind::SyntaxError => {
                let remedy = "correct it; put literal braces in {% raw %}";
                Self::new(line, format!("invalid syntax: {detail}"), remedy)
            }
            _ => Self::new(line, detail, "correct the template, or the node's value"),
        }
    }
}
