//! Success and skip conditions: an expression, or Rafay's `if … { success: true }` clauses.

use super::ast::{Expr, Reference};
use super::eval::{Scope, evaluate};
use super::parse::{Parser, expected, refuse_starlark};
use super::{Syntax, Template};
use crate::base::{Diagnostic, Json, Limits, Result, Value};

const FIELDS: [&str; 4] = ["success", "failed", "skip", "reason"];

pub struct Condition(Vec<Clause>);

/// A lone expression is one clause, which always sets `success`.
struct Clause {
    test: Option<Expr>,
    fields: Vec<(&'static str, Expr)>,
}

/// Neither flag is set when no clause has decided.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// `success` or `skip` is true.
    pub holds: bool,
    pub failed: bool,
    pub reason: Option<Value>,
}

/// Checks that a condition can be read.
pub fn check_condition(text: &str, limits: &Limits) -> Result<()> {
    Condition::parse(text, limits).map(drop)
}

impl Condition {
    /// For text that `check_condition` has already accepted under the operator's limits.
    pub fn parse_checked(text: &str) -> Result<Self> {
        Self::parse(text, &Limits::for_checked_text())
    }

    fn parse(text: &str, limits: &Limits) -> Result<Self> {
        refuse_starlark(text)?;
        Limits::check(text.len(), limits.expression_bytes, "bytes in an expression", "expressionBytes")?;
        let text = text.trim();
        let lone = |expr: Option<Expr>| {
            let expr = expr.ok_or_else(|| expected("a comparison, or `if … { success: true }`"))?;
            Ok(Self(vec![Clause { test: None, fields: vec![("success", expr)] }]))
        };
        if text.starts_with("$(") || text.starts_with("#{") {
            return lone(Template::parse(text, Syntax::Spec, limits)?.into_whole());
        }
        let (mut parser, mut clauses) = (Parser::new(text, limits), Vec::new());
        let starts_with_field = text.split_once(':').is_some_and(|(first, _)| FIELDS.contains(&first.trim()));
        if !text.starts_with("if ") && !text.starts_with("if\t") && !starts_with_field {
            return lone(Some(parser.expression()?).filter(|_| parser.rest.trim().is_empty()));
        }
        while !parser.rest.trim().is_empty() {
            let mut clause = Clause { test: None, fields: Vec::new() };
            if parser.eat("if") {
                clause.test = Some(parser.expression()?);
                parser.expect("{")?;
                while !parser.eat("}") {
                    clause.fields.push(field(&mut parser)?);
                }
            } else {
                clause.fields.push(field(&mut parser)?);
            }
            clauses.push(clause);
        }
        Ok(Self(clauses))
    }

    pub fn references(&self) -> Vec<&Reference> {
        let mut found = Vec::new();
        for clause in &self.0 {
            clause
                .test
                .iter()
                .chain(clause.fields.iter().map(|(_, expr)| expr))
                .for_each(|expr| expr.references(&mut found));
        }
        found
    }

    /// Whether any clause can say that it holds. If none can, it only names failures.
    pub fn can_hold(&self) -> bool {
        self.0.iter().flat_map(|clause| &clause.fields).any(|(name, _)| matches!(*name, "success" | "skip"))
    }

    pub fn judge(&self, scope: &Scope) -> Result<Verdict> {
        let is_true = |expr: &Expr| match evaluate(expr, scope)?.expose() {
            Json::Bool(flag) => Ok(flag),
            _ => Err(Diagnostic::error("expression-type", "the condition is neither true nor false")
                .help("compare values that are known by then, as in `status.http.statusCode == 200`")),
        };
        let mut verdict = Verdict::default();
        for clause in &self.0 {
            if !clause.test.as_ref().map_or(Ok(true), is_true)? {
                continue;
            }
            for (name, expr) in &clause.fields {
                match *name {
                    "reason" => verdict.reason = Some(evaluate(expr, scope)?),
                    "failed" => verdict.failed |= is_true(expr)?,
                    _ => verdict.holds |= is_true(expr)?,
                }
            }
        }
        Ok(verdict)
    }
}

fn field(parser: &mut Parser<'_>) -> Result<(&'static str, Expr)> {
    let name = FIELDS.into_iter().find(|name| parser.eat(name));
    let name = name.ok_or_else(|| expected("`success`, `failed`, `skip` or `reason`"))?;
    parser.expect(":")?;
    let expr = parser.expression()?;
    parser.eat(",");
    Ok((name, expr))
}
