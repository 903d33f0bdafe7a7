//! Parses and evaluates success and skip conditions: either one expression, or Rafay's `if … { success: true }`
//! clauses.

use super::ast::{Expr, Reference};
use super::eval::{Scope, evaluate};
use super::parse::{Parser, expected, refuse_starlark};
use super::{Syntax, Template};
use crate::base::{Code, Diagnostic, Json, Limits, Result, Value};

#[derive(Clone, Copy)]
enum Field {
    Success,
    Failed,
    Skip,
    Reason,
}

const FIELDS: [(&str, Field); 4] = [
    ("success", Field::Success),
    ("failed", Field::Failed),
    ("skip", Field::Skip),
    ("reason", Field::Reason),
];

pub struct Condition(Vec<Clause>);

/// Sets its fields if its test is true, or if it has no test. A lone expression is one clause that sets `success`.
struct Clause {
    test: Option<Expr>,
    fields: Vec<(Field, Expr)>,
}

/// The result of a condition. If no clause has decided, neither flag is set.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// A clause has set `success` or `skip` to true.
    pub holds: bool,
    pub failed: bool,
    pub reason: Option<Value>,
}

/// Checks that a condition parses.
pub fn check_condition(text: &str, limits: &Limits) -> Result<()> {
    Condition::parse(text, limits)?;
    Ok(())
}

impl Condition {
    /// Parses text that `check_condition` has already accepted under the operator's limits.
    pub fn parse_checked(text: &str) -> Result<Self> {
        Self::parse(text, &Limits::for_checked_text())
    }

    fn parse(text: &str, limits: &Limits) -> Result<Self> {
        refuse_starlark(text)?;
        limits.check_expression(text.len())?;
        let text = text.trim();
        if starts_with_clause(text) {
            return Ok(Self(parse_clauses(text, limits)?));
        }
        let Some(expr) = parse_lone_expression(text, limits)? else {
            return Err(expected("a comparison, or `if … { success: true }`"));
        };
        Ok(Self(vec![Clause {
            test: None,
            fields: vec![(Field::Success, expr)],
        }]))
    }

    pub fn references(&self) -> Vec<&Reference> {
        let mut found = Vec::new();
        for clause in &self.0 {
            if let Some(test) = &clause.test {
                test.references(&mut found);
            }
            for (_, expr) in &clause.fields {
                expr.references(&mut found);
            }
        }
        found
    }

    /// Whether any clause sets `success` or `skip`. A condition with no such clause only names failures.
    pub fn can_be_met(&self) -> bool {
        let mut fields = self.0.iter().flat_map(|clause| &clause.fields);
        fields.any(|(field, _)| matches!(field, Field::Success | Field::Skip))
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        for clause in &self.0 {
            if let Some(test) = &clause.test
                && !is_true(test, scope)?
            {
                continue;
            }
            for (field, expr) in &clause.fields {
                match field {
                    Field::Success | Field::Skip => verdict.holds |= is_true(expr, scope)?,
                    Field::Failed => verdict.failed |= is_true(expr, scope)?,
                    Field::Reason => verdict.reason = Some(evaluate(expr, scope)?),
                }
            }
        }
        Ok(verdict)
    }
}

fn is_true(expr: &Expr, scope: &Scope) -> Result<bool> {
    match evaluate(expr, scope)?.expose() {
        Json::Bool(flag) => Ok(flag),
        _ => Err(
            Diagnostic::error(Code::ExpressionType, "the condition is neither true nor false")
                .help("compare values that are known by then, as in `status.http.statusCode == 200`"),
        ),
    }
}

fn starts_with_clause(text: &str) -> bool {
    let is_field = |word: &str| FIELDS.iter().any(|(name, _)| *name == word);
    text.starts_with("if ")
        || text.starts_with("if\t")
        || text.split_once(':').is_some_and(|(first, _)| is_field(first.trim()))
}

/// Parses one expression, with or without delimiters. Returns `None` if the text has anything else in it.
fn parse_lone_expression(text: &str, limits: &Limits) -> Result<Option<Expr>> {
    if text.starts_with("$(") || text.starts_with("#{") {
        return Ok(Template::parse(text, Syntax::Spec, limits)?.into_whole());
    }
    let mut parser = Parser::new(text, limits);
    let expr = parser.expression()?;
    if parser.is_at_end() { Ok(Some(expr)) } else { Ok(None) }
}

fn parse_clauses(text: &str, limits: &Limits) -> Result<Vec<Clause>> {
    let mut parser = Parser::new(text, limits);
    let mut clauses = Vec::new();
    while !parser.is_at_end() {
        let mut clause = Clause {
            test: None,
            fields: Vec::new(),
        };
        if parser.eat("if") {
            clause.test = Some(parser.expression()?);
            parser.expect("{")?;
            while !parser.eat("}") {
                clause.fields.push(parse_field(&mut parser)?);
            }
        } else {
            clause.fields.push(parse_field(&mut parser)?);
        }
        clauses.push(clause);
    }
    Ok(clauses)
}

fn parse_field(parser: &mut Parser<'_>) -> Result<(Field, Expr)> {
    let Some((_, field)) = FIELDS.into_iter().find(|(name, _)| parser.eat(name)) else {
        return Err(expected("`success`, `failed`, `skip` or `reason`"));
    };
    parser.expect(":")?;
    let expr = parser.expression()?;
    parser.eat(",");
    Ok((field, expr))
}
