//! Reading a template without running it: the names that it uses, and how large its values can get.
//!
//! MiniJinja limits the number of steps, but one step can double a string. No variable
//! outlives a round of its loop, so one pass over the syntax tree bounds every value.

use std::collections::BTreeMap;

use minijinja::machinery::{
    self, Token,
    ast::{BinOpKind, CallArg, Expr, Stmt},
};

use super::{
    Fault,
    engine::{FILTERS, NUMERIC_FILTERS, TESTS},
    values::{Input, is_written_by_refit},
};
use crate::{
    field::closest,
    limits::{TEMPLATE_BYTES, TEMPLATE_VALUE_BYTES},
};

const VALUES: [&str; 5] = ["name", "address", "arch", "labels", "annotations"];
const USE_VALUES: &str = "use node.name, node.address, node.arch, node.labels[\"KEY\"] or \
    node.annotations[\"KEY\"]; put literal braces in {% raw %}";
/// The parser and the compiler go one call deeper for each operator of a chain, and for each `elif`.
const LONGEST_CHAIN: usize = 100;

/// The most that an expression can come to.
#[derive(Clone, Copy)]
enum Size {
    Number,
    Bytes(usize),
}

impl Size {
    /// One of the node's values, or the result of a filter.
    const VALUE: Self = Self::Bytes(TEMPLATE_VALUE_BYTES);

    fn bytes(self) -> usize {
        match self {
            Self::Number => 40,
            Self::Bytes(bytes) => bytes,
        }
    }

    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Number, Self::Number) => Self::Number,
            _ => Self::Bytes(self.bytes().max(other.bytes())),
        }
    }
}

#[derive(Default)]
struct Checker<'t> {
    variables: BTreeMap<&'t str, Size>,
    inputs: Vec<(usize, Input)>,
}

/// The values that the template reads, each with its line.
pub fn check(source: &str) -> Result<Vec<(usize, Input)>, Fault> {
    limit_chains(source)?;
    let tree = machinery::parse(source, "", Default::default(), Default::default())?;
    let mut checker = Checker::default();
    checker.statement(&tree)?;
    Ok(checker.inputs)
}

fn limit_chains(source: &str) -> Result<(), Fault> {
    let (mut operators, mut branches) = (0, 0);
    for token in machinery::tokenize(source, false, Default::default(), Default::default()) {
        let (token, span) = token?;
        match token {
            Token::VariableStart | Token::BlockStart => operators = 0,
            Token::Ident("elif") => branches += 1,
            Token::Comma | Token::Colon | Token::Str(_) | Token::String(_) | Token::Int(_) => {}
            _ => operators += 1,
        }
        if operators.max(branches) > LONGEST_CHAIN {
            let message = format!(
                "this passes the limit of {LONGEST_CHAIN} names and operators in a tag, or of as many elifs"
            );
            let remedy = "split it with {% set %}, or look the value up in a mapping";
            return Err(Fault::new(span.start_line.into(), message, remedy));
        }
    }
    Ok(())
}

fn line(expression: &Expr) -> usize {
    expression.span().start_line.into()
}

fn literal<'e>(expression: &'e Expr) -> Option<&'e str> {
    match expression {
        Expr::Const(constant) => constant.value.as_str(),
        _ => None,
    }
}

/// `a.b` and `a["b"]`, as `a` and `b`.
fn member<'e, 't>(expression: &'e Expr<'t>) -> Option<(&'e Expr<'t>, &'e str)> {
    match expression {
        Expr::GetAttr(get) => Some((&get.expr, get.name)),
        Expr::GetItem(get) => Some((&get.expr, literal(&get.subscript_expr)?)),
        _ => None,
    }
}

/// The `b` of `node.b`.
fn member_of_node<'e>(expression: &'e Expr) -> Option<&'e str> {
    let (parent, name) = member(expression)?;
    matches!(parent, Expr::Var(variable) if variable.id == "node").then_some(name)
}

fn unknown(at: &Expr, what: &str, name: &str, known: &[&str], otherwise: &str) -> Fault {
    let remedy = match closest(name, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant}?"),
        None => otherwise.to_owned(),
    };
    Fault::new(line(at), format!("unknown {what}{name}"), remedy)
}

fn require_known(at: &Expr, what: &str, name: &str, known: &str) -> Result<(), Fault> {
    let known = Vec::from_iter(known.split_whitespace());
    match known.contains(&name) {
        true => Ok(()),
        false => {
            let remedy = format!("use one of {}", known.join(", "));
            Err(unknown(at, what, name, &known, &remedy))
        }
    }
}

impl<'t> Checker<'t> {
    fn body(&mut self, statements: &[Stmt<'t>]) -> Result<(), Fault> {
        statements.iter().try_for_each(|it| self.statement(it))
    }

    fn statement(&mut self, statement: &Stmt<'t>) -> Result<(), Fault> {
        let span = match statement {
            Stmt::Template(template) => return self.body(&template.children),
            Stmt::EmitRaw(_) => return Ok(()),
            Stmt::EmitExpr(emit) => return self.expression(&emit.expr).map(drop),
            Stmt::Set(set) => {
                let size = self.expression(&set.expr)?;
                return self.assign(&set.target, size);
            }
            Stmt::IfCond(branch) => {
                self.expression(&branch.expr)?;
                self.body(&branch.true_body)?;
                return self.body(&branch.false_body);
            }
            Stmt::ForLoop(each) if !each.recursive => {
                let item = self.items(&each.iter)?;
                self.assign(&each.target, item)?;
                self.variables.insert("loop", Size::Number);
                self.sum(&each.filter_expr)?;
                self.body(&each.body)?;
                return self.body(&each.else_body);
            }
            Stmt::ForLoop(it) => it.span(),
            Stmt::WithBlock(it) => it.span(),
            Stmt::SetBlock(it) => it.span(),
            Stmt::AutoEscape(it) => it.span(),
            Stmt::FilterBlock(it) => it.span(),
            Stmt::Do(it) => it.span(),
        };
        let remedy = "use if, for, raw and `set NAME = VALUE`";
        let line = span.start_line.into();
        Err(Fault::new(line, "this tag is not supported", remedy))
    }

    fn assign(&mut self, target: &Expr<'t>, size: Size) -> Result<(), Fault> {
        match target {
            Expr::Var(variable) if variable.id != "node" => {
                let known = self.variables.entry(variable.id).or_insert(size);
                *known = known.or(size);
                Ok(())
            }
            Expr::List(list) => list.items.iter().try_for_each(|it| self.assign(it, size)),
            _ => {
                let remedy = "choose a plain name other than node";
                Err(Fault::new(line(target), "this cannot be set", remedy))
            }
        }
    }

    /// One item of what a loop or a filter goes through. Only those take a `range`.
    fn items(&mut self, expression: &Expr<'t>) -> Result<Size, Fault> {
        match expression {
            Expr::Call(call) if matches!(&call.expr, Expr::Var(it) if it.id == "range") => {
                self.arguments(&call.args).map(|_| Size::Number)
            }
            _ => self.expression(expression),
        }
    }

    fn arguments(&mut self, arguments: &[CallArg<'t>]) -> Result<Option<Size>, Fault> {
        let mut largest = None;
        for argument in arguments {
            let (CallArg::Pos(it)
            | CallArg::Kwarg(_, it)
            | CallArg::PosSplat(it)
            | CallArg::KwargSplat(it)) = argument;
            let size = self.expression(it)?;
            largest = Some(largest.map_or(size, |other| size.or(other)));
        }
        Ok(largest)
    }

    fn sum<'e>(&mut self, all: impl IntoIterator<Item = &'e Expr<'t>>) -> Result<Size, Fault>
    where
        't: 'e,
    {
        let sizes = all
            .into_iter()
            .map(|it| Ok(self.expression(it)?.bytes() + 8));
        sizes.sum::<Result<_, _>>().map(Size::Bytes)
    }

    fn expression(&mut self, expression: &Expr<'t>) -> Result<Size, Fault> {
        let size = match self.value_of_node(expression)? {
            Some(size) => size,
            None => self.computed(expression)?,
        };
        match size.bytes() <= TEMPLATE_BYTES {
            true => Ok(size),
            false => Err(Fault::too_large(line(expression))),
        }
    }

    /// Notes that the key is read, if `map` is the node's labels or annotations.
    fn key_of_node(&mut self, map: &Expr, key: &str) -> Result<Option<Size>, Fault> {
        let (input, size) = match member_of_node(map) {
            Some("labels") => (Input::Label(Some(key.into())), Size::Bytes(63)),
            Some("annotations") => (Input::Annotation(Some(key.into())), Size::VALUE),
            _ => return Ok(None),
        };
        if is_written_by_refit(key) {
            let message = format!("each update changes {key}, so the updates would never end");
            return Err(Fault::new(line(map), message, "use another key"));
        }
        self.inputs.push((line(map), input));
        Ok(Some(size))
    }

    fn value_of_node(&mut self, expression: &Expr) -> Result<Option<Size>, Fault> {
        let Some(name) = member_of_node(expression) else {
            let member = member(expression);
            return member.map_or(Ok(None), |(map, key)| self.key_of_node(map, key));
        };
        let (input, size) = match name {
            "name" => (None, Size::Bytes(253)),
            "address" => (Some(Input::Address), Size::Bytes(63)),
            "arch" => (Some(Input::Arch), Size::Bytes(63)),
            "labels" => (Some(Input::Label(None)), Size::VALUE),
            "annotations" => (Some(Input::Annotation(None)), Size::VALUE),
            _ => return Err(unknown(expression, "name node.", name, &VALUES, USE_VALUES)),
        };
        self.inputs.extend(input.map(|it| (line(expression), it)));
        Ok(Some(size))
    }

    fn computed(&mut self, at: &Expr<'t>) -> Result<Size, Fault> {
        Ok(match at {
            Expr::Const(it) => it
                .value
                .as_str()
                .map_or(Size::Number, |it| Size::Bytes(it.len())),
            Expr::Var(it) if it.id == "node" => {
                return Err(Fault::new(line(at), "node is not a value", USE_VALUES));
            }
            Expr::Var(it) => *self.variables.get(it.id).ok_or_else(|| {
                let known = Vec::from_iter(self.variables.keys().copied().chain(["node"]));
                unknown(at, "name ", it.id, &known, USE_VALUES)
            })?,
            Expr::GetAttr(it) => self.expression(&it.expr)?,
            Expr::GetItem(it) => {
                self.expression(&it.subscript_expr)?;
                self.expression(&it.expr)?
            }
            Expr::Slice(it) => {
                self.sum([&it.start, &it.stop, &it.step].into_iter().flatten())?;
                self.expression(&it.expr)?
            }
            Expr::UnaryOp(it) => self.expression(&it.expr).map(|_| Size::Number)?,
            Expr::Compare(it) => {
                self.sum(it.ops.iter().map(|op| &op.expr).chain([&it.expr]))?;
                Size::Number
            }
            Expr::BinOp(it) => self.operator(&it.op, &it.left, &it.right)?,
            Expr::IfExpr(it) => {
                self.expression(&it.test_expr)?;
                let size = self.expression(&it.true_expr)?;
                let other = it.false_expr.as_ref().map(|it| self.expression(it));
                size.or(other.transpose()?.unwrap_or(size))
            }
            Expr::List(it) => self.sum(&it.items)?,
            Expr::Map(it) => self.sum(it.keys.iter().chain(&it.values))?,
            Expr::Test(it) => {
                require_known(at, "test ", it.name, TESTS)?;
                self.arguments(&it.args)?;
                self.expression(&it.expr).map(|_| Size::Number)?
            }
            Expr::Filter(it) if matches!(it.name, "default" | "d") => {
                let given = it.expr.as_ref().map(|it| self.expression(it)).transpose()?;
                let other = self.arguments(&it.args)?.unwrap_or(Size::Bytes(0));
                given.map_or(other, |given| given.or(other))
            }
            Expr::Filter(it) => {
                require_known(at, "filter ", it.name, &format!("default {FILTERS}"))?;
                it.expr.as_ref().map(|it| self.items(it)).transpose()?;
                self.arguments(&it.args)?;
                match NUMERIC_FILTERS.contains(&it.name) {
                    true => Size::Number,
                    false => Size::VALUE,
                }
            }
            Expr::Call(_) => {
                let message = "there are no methods, and the only function is `range`, in a loop";
                let remedy =
                    "use a filter, such as `| default(\"a\")`, `| split(\".\")` or `| items`";
                return Err(Fault::new(line(at), message, remedy));
            }
        })
    }

    fn operator(&mut self, kind: &BinOpKind, a: &Expr<'t>, b: &Expr<'t>) -> Result<Size, Fault> {
        if let (BinOpKind::In, Some(key)) = (kind, literal(a))
            && self.key_of_node(b, key)?.is_some()
        {
            return Ok(Size::Number);
        }
        let (left, right) = (self.expression(a)?, self.expression(b)?);
        let count = |it: &Expr| it.as_const()?.as_usize();
        Ok(match (kind, left, right) {
            (BinOpKind::Add | BinOpKind::Mul, Size::Number, Size::Number) => Size::Number,
            (BinOpKind::Add | BinOpKind::Concat, ..) => Size::Bytes(left.bytes() + right.bytes()),
            (BinOpKind::ScAnd | BinOpKind::ScOr, ..) => left.or(right),
            (BinOpKind::Mul, ..) => {
                let repeated = count(b).zip(Some(left)).or(count(a).zip(Some(right)));
                let (times, text) = repeated.ok_or_else(|| {
                    let message = "text can be repeated only a fixed number of times";
                    Fault::new(line(a), message, "to multiply numbers, add `| int` to each")
                })?;
                Size::Bytes(text.bytes().max(1).saturating_mul(times))
            }
            _ => Size::Number,
        })
    }
}
