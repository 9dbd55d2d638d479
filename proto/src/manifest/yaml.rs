//! YAML and JSON documents as values that remember their lines.
//!
//! The syntax is the parser's business. This module builds the values, and
//! keeps their depth and their size in memory within the limits.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, value::RawValue};
use serde_saphyr::granit_parser::{
    self, ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag,
};

use super::{lines::Lines, scalar};
use crate::{limits, problem::Problem};

/// Roughly what a value takes in memory, and what a mapping takes on top.
const VALUE_BYTES: usize = 160;
const MAPPING_BYTES: usize = 640;
/// Past this many problems, the rest of a file is not read.
const MOST_PROBLEMS: usize = 200;

const NO_BREAK_INDENTATION: &str = "this is indented with a no-break space";
const PLAIN_SPACE: &str = "replace it with a plain space";

/// A document, or a part of one.
#[derive(Clone, Default)]
pub struct Node {
    pub value: Value,
    pub lines: Lines,
}

/// Hands over each valid document, and returns the problems of all.
pub fn documents(text: &str, mut each: impl FnMut(Node)) -> Vec<Problem> {
    let mut state = State::default();
    for part in json_stream(text).unwrap_or_else(|| vec![text]) {
        let options = granit_parser::options! { emit_comments: false };
        let mut reader = Reader {
            parser: Parser::new_from_str_with_options(part, options),
            text: part,
            anchors: HashMap::new(),
            state: &mut state,
        };
        if reader.stream(&mut each).is_none() {
            break;
        }
        state.lines_before += part.matches('\n').count();
    }
    state.problems
}

/// JSON objects one after another, as `jq` prints them, which is not YAML.
fn json_stream(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        parts.push(text.get(start..values.byte_offset())?);
        start = values.byte_offset();
    }
    Some(parts)
}

#[derive(Default)]
struct State {
    lines_before: usize,
    bytes: usize,
    /// The deepest level reached, from which an anchored value's height follows.
    deepest: usize,
    problems: Vec<Problem>,
}

/// Why reading stopped. The problem has been noted.
enum Stop {
    Document,
    File,
}

struct Anchored {
    node: Node,
    bytes: usize,
    height: usize,
}

struct Reader<'t, 's> {
    parser: Parser<'t, StrInput<'t>>,
    text: &'t str,
    anchors: HashMap<usize, Anchored>,
    state: &'s mut State,
}

impl<'t> Reader<'t, '_> {
    /// `None` if the rest of the file is not to be read.
    fn stream(&mut self, each: &mut impl FnMut(Node)) -> Option<()> {
        loop {
            match self.document() {
                Ok(Some(document)) => each(document),
                Ok(None) => return Some(()),
                Err(Stop::Document) if matches!(self.parser.proceed_next_document(), Ok(true)) => {}
                Err(_) => return None,
            }
        }
    }

    fn document(&mut self) -> Result<Option<Node>, Stop> {
        self.anchors.clear();
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(None),
                (event, line) if event.is_node() => return self.node(event, line, 0).map(Some),
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'t>, usize), Stop> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.state.lines_before + span.start.line())),
            Some(Err(error)) => Err(self.malformed(&error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn malformed(&mut self, error: &ScanError) -> Stop {
        let (line, column) = (error.marker().line(), error.marker().col() + 1);
        // The scanner reads ahead, and may meet its own limit before the values meet ours.
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return self.too_deep(self.state.lines_before + line);
        }
        // The parser may stumble only some lines after the cause.
        let mut lines = self.text.lines().take(line).enumerate();
        let is_indentation = |c: char| c == ' ' || c == '-';
        if let Some((index, _)) = lines.find(|(_, text)| {
            let rest = text.trim_start_matches(is_indentation);
            rest.starts_with('\u{a0}')
        }) {
            let line = self.state.lines_before + index + 1;
            return self.fail(line, NO_BREAK_INDENTATION, PLAIN_SPACE);
        }
        let message = format!(
            "not valid YAML or JSON at column {column}: {}",
            error.info()
        );
        let remedy = "check the indentation and the quotes here and just above; indent with spaces";
        self.fail(self.state.lines_before + line, message, remedy)
    }

    fn fail(&mut self, line: usize, message: impl AsRef<str>, remedy: &str) -> Stop {
        let noted = self.note(Problem::error(message, remedy).on_line(line));
        noted.err().unwrap_or(Stop::Document)
    }

    fn note(&mut self, problem: Problem) -> Result<(), Stop> {
        let problems = &mut self.state.problems;
        problems.push(problem);
        if problems.len() < MOST_PROBLEMS {
            return Ok(());
        }
        let message = format!("the file has {MOST_PROBLEMS} problems, and the rest was not read");
        problems.push(Problem::error(message, "fix the listed ones first"));
        Err(Stop::File)
    }

    fn spend(&mut self, bytes: usize, line: usize) -> Result<(), Stop> {
        self.state.bytes += bytes;
        if self.state.bytes <= limits::EXPANDED_BYTES {
            return Ok(());
        }
        let limit = limits::EXPANDED_BYTES >> 20;
        let message =
            format!("with aliases expanded, the file passes the limit of {limit} MiB in memory");
        self.fail(line, message, "split the file, or use fewer aliases");
        Err(Stop::File)
    }

    fn reach(&mut self, depth: usize, line: usize) -> Result<(), Stop> {
        self.state.deepest = self.state.deepest.max(depth);
        if depth <= limits::DEPTH {
            return Ok(());
        }
        Err(self.too_deep(line))
    }

    fn too_deep(&mut self, line: usize) -> Stop {
        let message = format!("the nesting passes the limit of depth {}", limits::DEPTH);
        self.fail(line, message, "flatten the document");
        Stop::File
    }

    /// The value that `event` starts, inside `depth` collections.
    fn node(&mut self, event: Event<'t>, line: usize, depth: usize) -> Result<Node, Stop> {
        let anchor = event.anchor_id();
        let (bytes_before, deepest_before) = (self.state.bytes, self.state.deepest);
        self.state.deepest = depth;
        self.spend(VALUE_BYTES, line)?;
        let mut node = match event {
            Event::Scalar(text, style, _, tag) => {
                self.spend(text.len(), line)?;
                if style == ScalarStyle::Plain
                    && let Some(problem) = no_break_space(&text)
                {
                    self.note(problem.on_line(line))?;
                }
                if text.is_empty()
                    && style == ScalarStyle::Plain
                    && tag
                        .as_ref()
                        .is_some_and(|tag| tag.suffix_in_namespace(YAML_TAGS).is_none())
                {
                    let message =
                        "YAML reads a word that begins with ! as a tag, so this value is empty";
                    self.note(Problem::warning(message, "quote it").on_line(line))?;
                }
                Node {
                    value: scalar(&text, style, tag.as_deref()),
                    lines: Lines {
                        // The parser places it at its first line that is not empty.
                        text: (style == ScalarStyle::Literal).then(|| {
                            line.saturating_sub(text.len() - text.trim_start_matches('\n').len())
                        }),
                        ..Lines::default()
                    },
                }
            }
            Event::SequenceStart(..) => self.sequence(line, depth + 1)?,
            Event::MappingStart(..) => self.mapping(line, depth + 1)?,
            Event::Alias(id) => self.alias(id, line, depth)?,
            _ => return Err(self.fail(line, "the document is cut short", "complete it")),
        };
        node.lines.line = line;
        if let Some(id) = anchor {
            let (bytes, height) = (self.state.bytes - bytes_before, self.state.deepest - depth);
            self.spend(bytes, line)?;
            let node = node.clone();
            self.anchors.insert(
                id,
                Anchored {
                    node,
                    bytes,
                    height,
                },
            );
        }
        self.state.deepest = self.state.deepest.max(deepest_before);
        Ok(node)
    }

    fn alias(&mut self, id: usize, line: usize, depth: usize) -> Result<Node, Stop> {
        let Some(&Anchored { bytes, height, .. }) = self.anchors.get(&id) else {
            return Err(self.fail(line, "the alias refers to its own anchor", "remove it"));
        };
        self.spend(bytes, line)?;
        self.reach(depth + height, line)?;
        let anchored = self.anchors.get(&id).map(|anchored| anchored.node.clone());
        Ok(anchored.unwrap_or_default())
    }

    fn sequence(&mut self, line: usize, depth: usize) -> Result<Node, Stop> {
        self.reach(depth, line)?;
        let (mut items, mut below) = (Vec::new(), Vec::new());
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::SequenceEnd) {
                return Ok(collection(items.into(), below));
            }
            let item = self.node(event, line, depth)?;
            items.push(item.value);
            below.push((Box::default(), item.lines));
        }
    }

    fn mapping(&mut self, line: usize, depth: usize) -> Result<Node, Stop> {
        self.reach(depth, line)?;
        self.spend(MAPPING_BYTES, line)?;
        let (mut members, mut below, mut merged) = (Map::new(), Vec::new(), Vec::new());
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                break;
            }
            let merges = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let key = self.key(event, line, depth)?;
            let (event, value_line) = self.next()?;
            let mut member = self.node(event, value_line, depth)?;
            if merges {
                merged.extend(self.merged(member.value, line)?);
                continue;
            }
            if let Some(lost) = members.get(&key).filter(|lost| **lost != member.value) {
                self.note(repeated(&key, lost).on_line(line))?;
            }
            member.lines.line = line;
            below.push((key.as_str().into(), member.lines));
            members.insert(key, member.value);
        }
        for (key, value) in merged {
            members.entry(key).or_insert(value);
        }
        Ok(collection(members.into(), below))
    }

    fn key(&mut self, event: Event<'t>, line: usize, depth: usize) -> Result<String, Stop> {
        let written = event.scalar().map(|(text, _)| text.to_owned());
        match (written, self.node(event, line, depth)?.value) {
            (Some(key), _) | (None, Value::String(key)) => Ok(key),
            _ => Err(self.fail(
                line,
                "a key here is a list or a mapping",
                "quote text that begins with {{, or put it below a |; if the whole file is a template, pass its output",
            )),
        }
    }

    /// The members that a `<<` key brings in, those that win first.
    fn merged(&mut self, value: Value, line: usize) -> Result<Vec<(String, Value)>, Stop> {
        let sources = match value {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        let mut members = Vec::new();
        for source in sources {
            let Value::Object(source) = source else {
                return Err(self.fail(line, "<< takes only mappings", "give an alias of one"));
            };
            members.extend(source);
        }
        Ok(members)
    }
}

fn collection(value: Value, below: Vec<(Box<str>, Lines)>) -> Node {
    let lines = Lines {
        below,
        ..Lines::default()
    };
    Node { value, lines }
}

const YAML_TAGS: &str = "tag:yaml.org,2002:";

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    let Some(tag) = tag else {
        return match style {
            ScalarStyle::Plain => scalar::resolve(text),
            _ => text.into(),
        };
    };
    match tag.suffix_in_namespace(YAML_TAGS).as_deref() {
        Some("bool" | "float" | "int" | "null") => scalar::resolve(text),
        Some("binary") => {
            let bytes = STANDARD.decode(text.split_whitespace().collect::<String>());
            let decoded = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
            decoded.map_or_else(|| text.into(), Value::from)
        }
        _ => text.into(),
    }
}

/// Text that was copied from a web page looks right, but YAML does not count these as spaces.
fn no_break_space(text: &str) -> Option<Problem> {
    if text.starts_with('\u{a0}') {
        return Some(Problem::error(NO_BREAK_INDENTATION, PLAIN_SPACE));
    }
    let after_colon = || Problem::warning("a no-break space follows a colon", PLAIN_SPACE);
    text.contains(":\u{a0}").then(after_colon)
}

/// kubectl silently keeps the last value. Published manifests count on
/// that for single values, but a lost list or mapping is never meant.
fn repeated(key: &str, lost: &Value) -> Problem {
    if lost.is_array() || lost.is_object() {
        Problem::error(
            format!("{key} is given twice, and all of the first would be lost"),
            "join the two, or put a line with --- between two documents",
        )
    } else {
        let message = format!("{key} is given twice; this last value wins");
        Problem::warning(message, "remove the other")
    }
}
