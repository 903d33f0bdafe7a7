//! Decides whether the text at some place is an expression, a mistaken expression, or ordinary text such as a shell
//! command substitution.

use super::ast::{Expr, Parsed, ROOTS};
use super::parse::{Parser, is_name_char, refuse_starlark};
use super::{Syntax, builtin};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Limits, Result};

/// The search for a closing delimiter is bounded, or a file full of `$(` would take quadratic time.
const MAX_LOOKAHEAD: usize = 4096;

/// Text that starts with an opening delimiter.
struct Candidate<'a> {
    open: &'static str,
    close: &'static str,
    /// Everything after the opening delimiter, to the end of the text.
    body: &'a str,
    syntax: Syntax,
}

/// Parses the expression that `text` starts with. Returns `None` if it starts with ordinary text.
pub fn parse_prefix(text: &str, syntax: Syntax, limits: &Limits) -> Result<Option<Parsed>> {
    let (open, close) = match text.get(..2) {
        Some("$(") => ("$(", ")$"),
        Some("#{") if syntax == Syntax::Spec => ("#{", "}#"),
        Some("{{") => return builtin::parse_prefix(text),
        _ => return Ok(None),
    };
    let candidate = Candidate {
        open,
        close,
        body: &text[open.len()..],
        syntax,
    };
    match candidate.parse(limits) {
        Ok(parsed) => candidate.accept(parsed, limits),
        Err(error) => match candidate.error_to_report(error) {
            Some(error) => Err(error),
            None => Ok(None),
        },
    }
}

impl Candidate<'_> {
    fn parse(&self, limits: &Limits) -> Result<Parsed> {
        let mut parser = Parser::new(self.body, limits);
        let mut result = parser.expression();
        if result.is_ok()
            && let Err(error) = parser.expect(self.close)
        {
            result = Err(error);
        }
        if let Err(error) = &result
            && error.code != Code::LimitExceeded
            && self.is_unquoted_string()
        {
            parser = Parser::new(self.body, limits);
            result = parser.string(self.close);
        }
        Ok(Parsed {
            expr: result?,
            length: self.open.len() + self.body.len() - parser.rest.len(),
        })
    }

    /// Rafay allows a string with interpolations to go without quotes, as in `$(key=\(environment.name))$`.
    fn is_unquoted_string(&self) -> bool {
        self.syntax == Syntax::Spec
            && self
                .enclosed()
                .is_some_and(|inside| inside.contains("\\(") && !inside.contains('"'))
    }

    /// Returns the text between the delimiters, if the closing one is on the same line and nothing else opens before
    /// it.
    fn enclosed(&self) -> Option<&str> {
        let line = self.body[..self.body.floor_char_boundary(MAX_LOOKAHEAD)]
            .lines()
            .next()?;
        let (inside, _) = line.split_once(self.close)?;
        if inside.contains(self.open) { None } else { Some(inside) }
    }

    /// Decides what to say about text that did not parse. Returns `None` if it was probably not meant as an expression.
    fn error_to_report(&self, error: Diagnostic) -> Option<Diagnostic> {
        let is_too_big = error.code == Code::LimitExceeded;
        let is_meant_as_expression = match self.syntax {
            Syntax::Spec if is_too_big => true,
            Syntax::Spec => {
                let may_be_starlark = self.close == "}#" && self.body.contains(self.close);
                if may_be_starlark && let Err(refusal) = refuse_starlark(self.body) {
                    return Some(refusal);
                }
                self.enclosed().is_some() || starts_with_root(self.body)
            }
            Syntax::Source => {
                (is_too_big && self.body.contains(self.close)) || self.enclosed().is_some_and(starts_with_root)
            }
        };
        if is_meant_as_expression { Some(error) } else { None }
    }

    /// Checks text that did parse. Returns `None` if it only happens to look like an expression.
    fn accept(&self, parsed: Parsed, limits: &Limits) -> Result<Option<Parsed>> {
        let mut references = Vec::new();
        parsed.expr.references(&mut references);
        let is_bare_name = matches!(&parsed.expr, Expr::Path(reference) if reference.0.len() == 1);
        let has_known_root = references.iter().any(|reference| ROOTS.contains(&reference.root()));
        if self.syntax == Syntax::Source && (is_bare_name || !has_known_root) {
            return Ok(None);
        }
        // `$(HOST)$(PORT)` is two Kubernetes variables, and the `$` in the middle closes nothing.
        let following = &self.body[parsed.length - self.open.len()..];
        if is_bare_name && following.starts_with('(') {
            return Ok(None);
        }
        if let Some(reference) = references.iter().find(|reference| !ROOTS.contains(&reference.root())) {
            let root = reference.root();
            let error = Diagnostic::error(Code::UnknownRoot, format!("an expression cannot start with `{root}`"));
            return Err(error.help(suggest(root, ROOTS, "start from a root")));
        }
        limits.check_expression(parsed.length)?;
        Ok(Some(parsed))
    }
}

fn starts_with_root(body: &str) -> bool {
    let body = body.trim_start();
    let (word, rest) = body.split_at(body.find(|c| !is_name_char(c)).unwrap_or(body.len()));
    ROOTS.contains(&word) && rest.starts_with(['.', '['])
}
