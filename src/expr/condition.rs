//! Success and skip conditions: an expression, or Rafay's `if … { success: true }` clauses.

use super::parse::{Parser, expected, refuse_starlark};
use super::{Syntax, Template};
use crate::base::{Limits, Result};

const FIELDS: [&str; 4] = ["success", "failed", "skip", "reason"];

/// Checks that a condition can be read.
pub fn check_condition(text: &str, limits: &Limits) -> Result<()> {
    refuse_starlark(text)?;
    Limits::check(text.len(), limits.expression_bytes, "bytes in an expression", "expressionBytes")?;
    let text = text.trim();
    if text.starts_with("$(") || text.starts_with("#{") {
        return Template::parse(text, Syntax::Spec, limits).map(drop);
    }
    let mut parser = Parser::new(text, limits);
    if !text.split_whitespace().any(|word| word == "if") {
        parser.expression()?;
        return if parser.rest.trim().is_empty() {
            Ok(())
        } else {
            Err(expected("a comparison, or `if … { success: true }`"))
        };
    }
    while !parser.rest.trim().is_empty() {
        if parser.eat("if") {
            parser.expression()?;
            parser.expect("{")?;
            while !parser.eat("}") {
                field(&mut parser)?;
            }
        } else {
            field(&mut parser)?;
        }
    }
    Ok(())
}

fn field(parser: &mut Parser<'_>) -> Result<()> {
    if !FIELDS.iter().any(|name| parser.eat(name)) {
        return Err(expected("`success`, `failed`, `skip` or `reason`"));
    }
    parser.expect(":")?;
    parser.expression()?;
    parser.eat(",");
    Ok(())
}
