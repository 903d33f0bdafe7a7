//! Splits text into literal parts and expressions, and puts it together again with their values.

use super::ast::{Expr, Parsed, Reference};
use super::eval::{Scope, check_value_size, evaluate, join};
use super::{builtin, embedded};
use crate::base::text::position_at;
use crate::base::{Limits, Result, Value};

/// Where the text comes from, which decides what counts as an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Every `$( … )$` and `#{ … }#` must be a valid expression.
    Spec,
    /// Only a `$( … )$` that starts from a known root is an expression, so shell scripts pass through.
    Source,
}

/// Text with expressions in it.
#[derive(Clone, Debug)]
pub struct Template {
    parts: Vec<Part>,
    /// An extra `$` has escaped an expression, so evaluating changes the text even if nothing is filled in.
    has_escapes: bool,
}

#[derive(Clone, Debug)]
struct Part {
    offset: usize,
    expr: Expr,
    /// This is false for the literal text between expressions.
    is_expression: bool,
}

impl Template {
    /// Whether `text` might contain an expression. This quick test rules out most text.
    pub fn may_be_in(text: &str) -> bool {
        text.contains(")$") || text.contains("}#") || text.contains(builtin::MARK)
    }

    /// Parses `text`. The position of an error is relative to the start of `text`.
    pub fn parse(text: &str, syntax: Syntax, limits: &Limits) -> Result<Self> {
        let mut template = Self {
            parts: Vec::new(),
            has_escapes: false,
        };
        let search_end = search_end(text, syntax);
        let mut search_from = 0;
        let mut consumed = 0;
        while let Some(rest) = text.get(search_from..search_end)
            && let Some(distance) = rest.find(['$', '#', '{'])
        {
            let start = search_from + distance;
            let found = embedded::parse_prefix(&text[start..], syntax, limits)
                .map_err(|error| error.position(position_at(text, start)))?;
            let Some(Parsed { expr, length }) = found else {
                search_from = start + 1;
                continue;
            };
            let end = start + length;
            let is_builtin = text[start..].starts_with('{');
            let is_escaped = text[consumed..start].ends_with('$') && !is_builtin;
            if is_escaped {
                template.has_escapes = true;
                template.push_text(&text[consumed..start - 1], consumed);
                template.push_text(&text[start..end], start);
            } else {
                template.push_text(&text[consumed..start], consumed);
                template.parts.push(Part {
                    offset: start,
                    expr,
                    is_expression: true,
                });
            }
            search_from = end;
            consumed = end;
        }
        template.push_text(&text[consumed..], consumed);
        Ok(template)
    }

    /// Evaluates text that `parse` has already accepted under the operator's limits.
    pub fn evaluate_text(text: &str, syntax: Syntax, scope: &Scope) -> Result<Value> {
        if !Self::may_be_in(text) {
            return Ok(text.into());
        }
        Self::parse_checked(text, syntax)?.evaluate(scope)
    }

    /// Parses text that `parse` has already accepted under the operator's limits.
    pub fn parse_checked(text: &str, syntax: Syntax) -> Result<Self> {
        Self::parse(text, syntax, &Limits::for_checked_text())
    }

    /// Returns the expression, if the text is one expression and nothing else.
    pub(super) fn into_whole(mut self) -> Option<Expr> {
        if self.is_whole() {
            Some(self.parts.remove(0).expr)
        } else {
            None
        }
    }

    /// Whether evaluating gives back the text as it is.
    pub fn is_literal(&self) -> bool {
        !self.has_escapes && !self.parts.iter().any(|part| part.is_expression)
    }

    /// Whether the text is one expression and nothing else, so that its value keeps its type.
    pub fn is_whole(&self) -> bool {
        matches!(&self.parts[..], [part] if part.is_expression)
    }

    /// Lists each reference, with the offset of the expression that it is in.
    pub fn references(&self) -> Vec<(usize, &Reference)> {
        let mut all = Vec::new();
        for part in &self.parts {
            let mut found = Vec::new();
            part.expr.references(&mut found);
            all.extend(found.into_iter().map(|reference| (part.offset, reference)));
        }
        all
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Value> {
        match &self.parts[..] {
            [part] if part.is_expression => evaluate(&part.expr, scope),
            parts => join(parts.iter().map(|part| &part.expr), scope),
        }
    }

    /// Evaluates each expression, and returns the values that contain a secret. An expression that fails is skipped.
    pub fn secret_values(&self, scope: &Scope) -> Vec<Value> {
        let mut secrets = Vec::new();
        for part in &self.parts {
            if part.is_expression
                && let Ok(value) = evaluate(&part.expr, scope)
                && value.has_secret()
            {
                secrets.push(value);
            }
        }
        secrets
    }

    /// Fills in the text, with secrets in the clear. Unlike `evaluate`, it keeps the known text around an unknown
    /// value, for a preview to show.
    pub fn expose_text(&self, scope: &Scope) -> Result<String> {
        self.expose_within(scope, &check_value_size)
    }

    /// Like `expose_text`, but calls `check` with the length of the result as it grows.
    pub fn expose_within(&self, scope: &Scope, check: &dyn Fn(usize) -> Result<()>) -> Result<String> {
        self.expose(scope, |_, value| value.expose_text(), check)
    }

    /// Like `expose_text`, but `quote` writes each value. Its first argument is the text before the value.
    pub fn expose_quoted(&self, scope: &Scope, quote: impl Fn(&str, &Value) -> String) -> Result<String> {
        self.expose(scope, quote, &check_value_size)
    }

    fn expose(
        &self,
        scope: &Scope,
        quote: impl Fn(&str, &Value) -> String,
        check: &dyn Fn(usize) -> Result<()>,
    ) -> Result<String> {
        let mut out = String::new();
        for part in &self.parts {
            let value = evaluate(&part.expr, scope)?;
            let text = if part.is_expression {
                quote(&out, &value)
            } else {
                value.expose_text()
            };
            check(out.len() + text.len())?;
            out.push_str(&text);
        }
        Ok(out)
    }

    fn push_text(&mut self, text: &str, offset: usize) {
        if !text.is_empty() {
            self.parts.push(Part {
                offset,
                expr: Expr::Literal(text.into()),
                is_expression: false,
            });
        }
    }
}

/// Returns the offset at which the search for expressions can stop.
///
/// In a source file, no expression can start after the last closing delimiter or built-in variable, and each attempt to
/// parse one there could read far ahead.
fn search_end(text: &str, syntax: Syntax) -> usize {
    match syntax {
        Syntax::Spec => text.len(),
        Syntax::Source => {
            let last_close = text.rfind(")$").unwrap_or(0);
            let last_builtin = text.rfind(builtin::MARK).unwrap_or(0);
            last_close.max(last_builtin)
        }
    }
}
