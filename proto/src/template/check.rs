//! Reading a template without running it: the names that it uses, and what its steps can cost.
//!
//! MiniJinja limits the number of steps, but one step can double a string. No variable
//! outlives a round of its loop, so one pass over the syntax tree bounds every value.

use std::collections::BTreeMap;

use minijinja::machinery::{
    self, Token,
    ast::{BinOpKind, CallArg, CompareOpKind, Expr, Stmt},
};

use super::{
    Fault,
    engine::{FILTERS, NUMERIC_FILTERS, TESTS},
    shape::Shape,
    values::{Input, is_written_by_refit},
};
use crate::{
    field::{closest, suggestion},
    limits::TEMPLATE_BYTES,
};

const VALUES: [&str; 5] = ["name", "address", "arch", "labels", "annotations"];
const USE_VALUES: &str = "use node.name, node.address, node.arch, node.labels[\"KEY\"] or \
    node.annotations[\"KEY\"]; give a secret a file of its own, and put literal braces in {% raw %}";
/// The parser and the compiler go one call deeper for each operator of a chain, and for each `elif`.
const LONGEST_CHAIN: usize = 100;

const DEEPEST_VALUE: usize = 32;
/// So many bytes that an operator handles count as a step. Outside loops they may also stay in memory.
const BYTES_IN_STEP: usize = 64;
const BYTES_IN_STEP_OF_LOOP: usize = 512;

#[derive(Default)]
pub struct Analysis {
    /// The values that the template reads, each with its line.
    pub inputs: Vec<(usize, Input)>,
    /// What its operators cost if each runs once.
    pub steps: u64,
    /// The steps that each of the engine's counts for in addition, for the operators in loops.
    pub surcharge: u64,
}

#[derive(Default)]
struct Checker<'t> {
    variables: BTreeMap<&'t str, Shape>,
    is_in_loop: bool,
    found: Analysis,
}

pub fn check(source: &str) -> Result<Analysis, Fault> {
    limit_chains(source)?;
    let tree = machinery::parse(source, "", Default::default(), Default::default())?;
    let mut checker = Checker::default();
    checker.statement(&tree)?;
    Ok(checker.found)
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

fn is_label_or_annotation(expression: &Expr) -> bool {
    let map = member(expression).and_then(|(map, _)| member_of_node(map));
    matches!(map, Some("labels" | "annotations"))
}

fn text_as_number(at: &Expr) -> Fault {
    let message = "only one side is a number or a boolean, and a node's values are text";
    Fault::new(line(at), message, "add `| int` or `| bool` to the other")
}

fn arguments<'e, 't>(all: &'e [CallArg<'t>]) -> impl Iterator<Item = &'e Expr<'t>> {
    all.iter().map(
        |(CallArg::Pos(argument)
         | CallArg::Kwarg(_, argument)
         | CallArg::PosSplat(argument)
         | CallArg::KwargSplat(argument))| argument,
    )
}

fn unknown(at: &Expr, what: &str, name: &str, known: &[&str]) -> Fault {
    let remedy = match closest(name, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant}?"),
        None => USE_VALUES.to_owned(),
    };
    Fault::new(line(at), format!("unknown {what}{name}"), remedy)
}

fn require_known(at: &Expr, what: &str, name: &str, known: &str) -> Result<(), Fault> {
    let known: Vec<_> = known.split_whitespace().collect();
    if known.contains(&name) {
        Ok(())
    } else {
        let message = format!("unknown {what}{name}");
        Err(Fault::new(line(at), message, suggestion(name, &known)))
    }
}

impl<'t> Checker<'t> {
    fn body(&mut self, statements: &[Stmt<'t>]) -> Result<(), Fault> {
        statements
            .iter()
            .try_for_each(|statement| self.statement(statement))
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
                let all = self.items(&each.iter)?;
                self.assign(&each.target, all.item())?;
                // Each of its members is a number, but the loop itself holds what it goes through.
                self.variables.insert(
                    "loop",
                    Shape {
                        is_number: true,
                        ..all.derived(Shape::NUMBER.bytes)
                    },
                );
                let was_in_loop = std::mem::replace(&mut self.is_in_loop, true);
                self.operands(&each.filter_expr)?;
                self.body(&each.body)?;
                self.is_in_loop = was_in_loop;
                return self.body(&each.else_body);
            }
            Stmt::ForLoop(syntax) => syntax.span(),
            Stmt::WithBlock(syntax) => syntax.span(),
            Stmt::SetBlock(syntax) => syntax.span(),
            Stmt::AutoEscape(syntax) => syntax.span(),
            Stmt::FilterBlock(syntax) => syntax.span(),
            Stmt::Do(syntax) => syntax.span(),
        };
        let remedy = "use if, for, raw and `set NAME = VALUE`";
        let line = span.start_line.into();
        Err(Fault::new(line, "this tag is not supported", remedy))
    }

    fn assign(&mut self, target: &Expr<'t>, shape: Shape) -> Result<(), Fault> {
        match target {
            Expr::Var(variable) if variable.id != "node" => {
                let known = self.variables.entry(variable.id).or_insert(shape);
                *known = known.or(shape);
                Ok(())
            }
            Expr::List(list) => list
                .items
                .iter()
                .try_for_each(|item| self.assign(item, shape.item())),
            _ => {
                let remedy = "choose a plain name other than node";
                Err(Fault::new(line(target), "this cannot be set", remedy))
            }
        }
    }

    /// What a loop or a filter goes through. Only those take a `range`.
    fn items(&mut self, expression: &Expr<'t>) -> Result<Shape, Fault> {
        match expression {
            Expr::Call(call) if matches!(&call.expr, Expr::Var(syntax) if syntax.id == "range") => {
                self.operands(arguments(&call.args)).map(|_| Shape::NUMBER)
            }
            _ => self.expression(expression),
        }
    }

    fn charge(&mut self, bytes: usize) {
        self.found.steps += (bytes / BYTES_IN_STEP) as u64;
        if self.is_in_loop {
            self.found.surcharge = self
                .found
                .surcharge
                .max((bytes / BYTES_IN_STEP_OF_LOOP) as u64);
        }
    }

    fn each<'e>(&mut self, all: impl IntoIterator<Item = &'e Expr<'t>>) -> Result<Vec<Shape>, Fault>
    where
        't: 'e,
    {
        all.into_iter()
            .map(|expression| self.expression(expression))
            .collect()
    }

    /// Values that one step reads whole.
    fn operands<'e>(
        &mut self,
        all: impl IntoIterator<Item = &'e Expr<'t>>,
    ) -> Result<Vec<Shape>, Fault>
    where
        't: 'e,
    {
        let shapes = self.each(all)?;
        self.charge(shapes.iter().map(|shape| shape.bytes).sum());
        Ok(shapes)
    }

    fn expression(&mut self, expression: &Expr<'t>) -> Result<Shape, Fault> {
        let shape = match self.value_of_node(expression)? {
            Some(shape) => shape,
            None => self.computed(expression)?,
        };
        if shape.bytes > TEMPLATE_BYTES {
            Err(Fault::too_large(line(expression)))
        } else if shape.depth > DEEPEST_VALUE {
            let message = format!(
                "this passes the limit of {DEEPEST_VALUE} values that are built on one another"
            );
            Err(Fault::new(line(expression), message, "make it simpler"))
        } else {
            Ok(shape)
        }
    }

    /// Notes that the key is read, if `map` is the node's labels or annotations.
    fn key_of_node(&mut self, map: &Expr, key: &str) -> Result<Option<Shape>, Fault> {
        let (input, shape) = match member_of_node(map) {
            Some("labels") => (Input::Label(Some(key.into())), Shape::text(63)),
            Some("annotations") => (Input::Annotation(Some(key.into())), Shape::VALUE),
            _ => return Ok(None),
        };
        if is_written_by_refit(key) {
            let message = format!("each update changes {key}, so the updates would never end");
            return Err(Fault::new(line(map), message, "use another key"));
        }
        self.found.inputs.push((line(map), input));
        Ok(Some(shape))
    }

    fn value_of_node(&mut self, expression: &Expr) -> Result<Option<Shape>, Fault> {
        let Some(name) = member_of_node(expression) else {
            let member = member(expression);
            return member.map_or(Ok(None), |(map, key)| self.key_of_node(map, key));
        };
        let mapping = Shape {
            nesting: 1,
            ..Shape::VALUE
        };
        let (input, shape) = match name {
            "name" => (None, Shape::text(253)),
            "address" => (Some(Input::Address), Shape::text(63)),
            "arch" => (Some(Input::Arch), Shape::text(63)),
            "labels" => (Some(Input::Label(None)), mapping),
            "annotations" => (Some(Input::Annotation(None)), mapping),
            _ => return Err(unknown(expression, "name node.", name, &VALUES)),
        };
        self.found
            .inputs
            .extend(input.map(|input| (line(expression), input)));
        Ok(Some(shape))
    }

    fn computed(&mut self, at: &Expr<'t>) -> Result<Shape, Fault> {
        match at {
            Expr::Const(syntax) => Ok(syntax
                .value
                .as_str()
                .map_or(Shape::NUMBER, |text| Shape::text(text.len()))),
            Expr::Var(syntax) if syntax.id == "node" => {
                Err(Fault::new(line(at), "node is not a value", USE_VALUES))
            }
            Expr::Var(syntax) => self.variables.get(syntax.id).copied().ok_or_else(|| {
                let known: Vec<_> = self.variables.keys().copied().chain(["node"]).collect();
                unknown(at, "name ", syntax.id, &known)
            }),
            Expr::GetAttr(syntax) => self.expression(&syntax.expr).map(Shape::item),
            Expr::GetItem(syntax) => {
                self.operands([&syntax.subscript_expr])?;
                Ok(Shape::any_of(self.operands([&syntax.expr])?).item())
            }
            Expr::Slice(syntax) => {
                self.operands(
                    [&syntax.start, &syntax.stop, &syntax.step]
                        .into_iter()
                        .flatten(),
                )?;
                let whole = Shape::any_of(self.operands([&syntax.expr])?);
                Ok(whole.derived(whole.bytes))
            }
            Expr::UnaryOp(syntax) => self.expression(&syntax.expr).map(|_| Shape::NUMBER),
            Expr::Compare(syntax) => {
                let all =
                    self.operands(syntax.ops.iter().map(|op| &op.expr).chain([&syntax.expr]))?;
                let mut kinds = syntax.ops.iter().map(|comparison| comparison.op);
                let is_of_members =
                    kinds.any(|kind| matches!(kind, CompareOpKind::In | CompareOpKind::NotIn));
                if is_of_members || all.iter().all(|shape| shape.is_number == all[0].is_number) {
                    Ok(Shape::NUMBER)
                } else {
                    Err(text_as_number(at))
                }
            }
            Expr::BinOp(syntax) => self.operator(&syntax.op, &syntax.left, &syntax.right),
            Expr::IfExpr(syntax) => {
                self.expression(&syntax.test_expr)?;
                let both = self.each([&syntax.true_expr].into_iter().chain(&syntax.false_expr))?;
                Ok(Shape::any_of(both))
            }
            Expr::List(syntax) => Ok(Shape::collection(&self.each(&syntax.items)?)),
            Expr::Map(syntax) => {
                let map = Shape::collection(&self.each(syntax.keys.iter().chain(&syntax.values))?);
                self.charge(map.bytes);
                Ok(map)
            }
            Expr::Test(syntax) => {
                require_known(at, "test ", syntax.name, TESTS)?;
                self.operands(arguments(&syntax.args).chain([&syntax.expr]))
                    .map(|_| Shape::NUMBER)
            }
            Expr::Filter(syntax) if matches!(syntax.name, "default" | "d") => {
                let both = self.each(syntax.expr.iter().chain(arguments(&syntax.args)))?;
                Ok(Shape::any_of(both))
            }
            // The engine limits what a filter reads and returns.
            Expr::Filter(syntax) => {
                require_known(at, "filter ", syntax.name, &format!("default {FILTERS}"))?;
                let given = syntax
                    .expr
                    .as_ref()
                    .map(|subject| self.items(subject))
                    .transpose()?;
                let widest =
                    Shape::any_of(self.each(arguments(&syntax.args))?.into_iter().chain(given));
                Ok(if NUMERIC_FILTERS.contains(&syntax.name) {
                    Shape::NUMBER
                } else {
                    Shape {
                        depth: widest.depth + 1,
                        ..Shape::VALUE
                    }
                })
            }
            Expr::Call(_) => {
                let message = "there are no methods, and the only function is `range`, in a loop";
                let remedy =
                    "use a filter, such as `| default(\"a\")`, `| split(\".\")` or `| items`";
                Err(Fault::new(line(at), message, remedy))
            }
        }
    }

    fn operator(&mut self, kind: &BinOpKind, a: &Expr<'t>, b: &Expr<'t>) -> Result<Shape, Fault> {
        if let (BinOpKind::In, Some(key)) = (kind, literal(a))
            && self.key_of_node(b, key)?.is_some()
        {
            return Ok(Shape::NUMBER);
        }
        let (left, right) = (self.expression(a)?, self.expression(b)?);
        let (either, both) = (left.or(right), left.bytes + right.bytes);
        let is_mixed = left.is_number != right.is_number;
        let result = match kind {
            // The engine would put any text above any number.
            BinOpKind::Lt | BinOpKind::Lte | BinOpKind::Gt | BinOpKind::Gte if is_mixed => {
                return Err(text_as_number(a));
            }
            BinOpKind::Eq | BinOpKind::Ne | BinOpKind::Add | BinOpKind::Sub
                if is_mixed && [a, b].into_iter().any(is_label_or_annotation) =>
            {
                return Err(text_as_number(a));
            }
            BinOpKind::ScAnd | BinOpKind::ScOr => return Ok(either),
            // It would write an undefined item as a word.
            BinOpKind::Concat if either.nesting > 0 => {
                return Err(Fault::new(
                    line(a),
                    "`~` takes no list or mapping",
                    "add `| join` or `| tojson`",
                ));
            }
            BinOpKind::Concat => Shape::text(both),
            BinOpKind::Add if !either.is_number => either.derived(both),
            BinOpKind::Mul if !either.is_number => {
                let count = |operand: &Expr, shape: Shape| {
                    Some(operand)
                        .filter(|_| shape.is_number)?
                        .as_const()?
                        .as_usize()
                };
                let repeated = count(b, right)
                    .zip(Some(left))
                    .or(count(a, left).zip(Some(right)));
                let (times, text) = repeated.ok_or_else(|| {
                    let message = "text can be repeated only a fixed number of times";
                    Fault::new(line(a), message, "to multiply numbers, add `| int` to each")
                })?;
                text.derived(text.bytes.max(1).saturating_mul(times))
            }
            _ => Shape::NUMBER,
        };
        self.charge(both.max(result.bytes.min(TEMPLATE_BYTES)));
        Ok(result)
    }
}
