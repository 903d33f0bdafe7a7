//! Replaces `${NAME}` and its relatives in a Kubernetes object, with the same result as Flux's `postBuild`.
//!
//! Flux writes each object as YAML, substitutes in that text, and parses it again. A string that YAML writes without
//! quotes can therefore become a number or a list. This module does the same for one string at a time, so a value can
//! never add keys beside its own.

use std::collections::BTreeMap;

use globset::Glob;

use crate::base::text::plain;
use crate::base::{Code, Diagnostic, Json, Limits, Placeholder, Result, Value, yaml};

/// An object with this label or annotation set to `disabled` is left as it is.
const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";

pub struct Substituter<'a> {
    pub variables: &'a BTreeMap<String, Value>,
    pub if_unset: IfUnset,
    pub limits: &'a Limits,
    /// The callback for each text that is derived from a secret.
    pub on_secret: &'a dyn Fn(String),
}

/// What a name stands for if it is not among the variables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnset {
    /// Its default if it has one, and otherwise an error.
    Error,
    /// Its default if it has one, and otherwise empty text.
    Empty,
    /// A placeholder, because the variables in the cluster have not been read.
    Unknown,
}

impl Substituter<'_> {
    pub fn substitute_object(&self, object: &mut Json) -> Result<()> {
        let metadata = &object["metadata"];
        if metadata["labels"][OPT_OUT] == "disabled" || metadata["annotations"][OPT_OUT] == "disabled" {
            return Ok(());
        }
        self.substitute_json(object, &mut 0)
    }

    /// `total_bytes` counts the text that substitution has made in this object.
    fn substitute_json(&self, json: &mut Json, total_bytes: &mut usize) -> Result<()> {
        match json {
            Json::String(text) if text.contains('$') => *json = self.substitute_scalar(text, total_bytes)?,
            Json::Array(items) => {
                for item in items {
                    self.substitute_json(item, total_bytes)?;
                }
            }
            Json::Object(map) => {
                for (mut key, mut value) in std::mem::take(map) {
                    if key.contains('$') {
                        key = plain(&self.substitute_scalar(&key, total_bytes)?);
                    }
                    self.substitute_json(&mut value, total_bytes)?;
                    map.insert(key, value);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn substitute_scalar(&self, text: &str, total_bytes: &mut usize) -> Result<Json> {
        // YAML writes such text as a block or in double quotes, and reads it back as text.
        let stays_text = text.chars().any(|c| c.is_control() || c > '\u{ffff}');
        let written = if stays_text || is_written_unquoted(text) {
            text.to_owned()
        } else {
            format!("'{}'", text.replace('\'', "''"))
        };
        let expanded = self.expand(&written)?;
        *total_bytes += expanded.len();
        self.limits.check_render(*total_bytes)?;
        if expanded == written {
            return Ok(text.into());
        }
        if stays_text {
            return Ok(expanded.into());
        }
        // The parser's own message is dropped, because it could quote a secret.
        let documents = yaml::parse(&format!("key: {expanded}\n"), self.limits).unwrap_or_default();
        let value = documents
            .first()
            .and_then(|document| document.get("key")?.to_json().ok());
        value.ok_or_else(|| {
            let message = format!(
                "`{}` is not a YAML value once its variables are filled in",
                first_line(text)
            );
            Diagnostic::error(Code::InvalidManifest, message).help("put the variable's value in quotes")
        })
    }

    /// Returns the text with each `${…}` replaced. `$$` stands for `$`, and any other `$` stays.
    pub fn expand(&self, text: &str) -> Result<String> {
        let mut rest = text;
        let mut expanded = String::new();
        while let Some(start) = rest.find('$') {
            expanded += &rest[..start];
            rest = &rest[start..];
            if eat(&mut rest, "${") {
                expanded += &self.expansion(&mut rest, 0)?;
                self.limits.check_render(expanded.len())?;
            } else {
                let length = if rest.starts_with("$$") { 2 } else { 1 };
                rest = &rest[length..];
                expanded.push('$');
            }
        }
        Ok(expanded + rest)
    }

    /// Reads what follows a `${`, up to and including its `}`, and returns its value.
    fn expansion(&self, rest: &mut &str, depth: usize) -> Result<String> {
        Limits::check(
            depth,
            self.limits.expression_depth,
            "levels in a variable",
            "expressionDepth",
        )?;
        let written = *rest;
        let malformed = || {
            let message = format!("`${{{}` is not a variable that can be substituted", first_line(written));
            Diagnostic::error(Code::ExpressionSyntax, message).help(keep_as_text_help())
        };
        let is_length = eat(rest, "#");
        let name_length = rest
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(rest.len());
        let (name, after_name) = rest.split_at(name_length);
        *rest = after_name;
        let operation = if is_length {
            Some(Operation::Length)
        } else {
            self.operation(rest, depth)?
        };
        match operation {
            Some(operation) if !name.is_empty() && eat(rest, "}") => self.evaluate(name, &operation),
            _ => Err(malformed()),
        }
    }

    /// Reads what follows a variable's name, up to its `}`. Returns `None` if it is malformed.
    fn operation(&self, rest: &mut &str, depth: usize) -> Result<Option<Operation>> {
        const DEFAULTS: [&str; 5] = [":=", ":-", ":?", ":+", "="];
        const OTHERS: [&str; 13] = ["^^", "^", ",,", ",", "##", "#", "%%", "%", "//", "/#", "/%", "/", ":"];
        if DEFAULTS.iter().any(|operator| eat(rest, operator)) {
            return Ok(Some(Operation::Default(self.argument(rest, "}", false, depth)?)));
        }
        let Some(operator) = OTHERS.into_iter().find(|operator| eat(rest, operator)) else {
            return Ok(Some(Operation::Value));
        };
        let operation = match operator.as_bytes()[0] {
            b'^' | b',' => Operation::Case(operator),
            b'#' | b'%' => Operation::Trim(operator, self.argument(rest, "}", false, depth)?),
            b'/' => {
                let old = self.argument(rest, "/", true, depth)?;
                if old.is_empty() || !eat(rest, "/") {
                    return Ok(None);
                }
                Operation::Replace(operator, old, self.argument(rest, "}", true, depth)?)
            }
            _ => {
                let start = self.argument(rest, ":}", false, depth)?;
                let mut length = None;
                if eat(rest, ":") {
                    length = Some(self.argument(rest, "}", false, depth)?);
                }
                Operation::Substring(start, length)
            }
        };
        Ok(Some(operation))
    }

    /// Reads an operation's argument, which may contain further variables, up to any of the characters in `ends`.
    fn argument(&self, rest: &mut &str, ends: &str, has_escapes: bool, depth: usize) -> Result<String> {
        let mut text = String::new();
        while let Some(next) = rest.chars().next().filter(|next| !ends.contains(*next)) {
            if has_escapes && ["\\/", "\\\\", "$$"].iter().any(|escape| rest.starts_with(escape)) {
                text += &rest[1..2];
                *rest = &rest[2..];
            } else if eat(rest, "${") {
                text += &self.expansion(rest, depth + 1)?;
            } else {
                text.push(next);
                *rest = &rest[next.len_utf8()..];
            }
            self.limits.check_render(text.len())?;
        }
        Ok(text)
    }

    fn evaluate(&self, name: &str, operation: &Operation) -> Result<String> {
        let has_default = matches!(operation, Operation::Default(_));
        let value = match (self.variables.get(name), self.if_unset) {
            (Some(value), _) => value.clone(),
            (None, IfUnset::Unknown) => Value::Unknown,
            (None, IfUnset::Error) if !has_default => {
                let error = Diagnostic::error(Code::UnknownVariable, format!("`${{{name}}}` has no value"));
                return Err(error.help(format!("set it under `substitute`, or {}", keep_as_text_help())));
            }
            (None, IfUnset::Error | IfUnset::Empty) => Value::from(""),
        };
        let text = value.expose_text().replace('\n', "");
        if Placeholder::any_in(&text) {
            return Ok(text);
        }
        if let Operation::Replace(_, old, new) = operation {
            self.limits
                .check_render(text.matches(old).count().saturating_mul(new.len()))?;
        }
        let result = operation.apply(&text);
        if value.has_secret() && !text.is_empty() {
            (self.on_secret)(result.clone());
        }
        Ok(result)
    }
}

/// What `${…}` does with a variable's value. The `&str` in a variant is the operator as it is written.
enum Operation {
    Value,
    Length,
    Default(String),
    Case(&'static str),
    Trim(&'static str, String),
    Replace(&'static str, String, String),
    Substring(String, Option<String>),
}

impl Operation {
    fn apply(&self, value: &str) -> String {
        match self {
            Self::Default(default) if value.is_empty() => default.clone(),
            Self::Value | Self::Default(_) => value.to_owned(),
            Self::Length => value.len().to_string(),
            Self::Case(operator) => {
                let first_length = value.chars().next().map_or(0, char::len_utf8);
                let (changed, kept) = value.split_at(if operator.len() == 2 { value.len() } else { first_length });
                if operator.starts_with('^') {
                    changed.to_uppercase() + kept
                } else {
                    changed.to_lowercase() + kept
                }
            }
            Self::Trim(operator, pattern) => trim(value, operator, pattern),
            Self::Replace(operator, old, new) => match *operator {
                "//" => value.replace(old, new),
                // Unlike a shell, Flux does not replace a start or an end with nothing.
                "/#" | "/%" if new.is_empty() => value.to_owned(),
                "/#" => value
                    .strip_prefix(old)
                    .map_or(value.to_owned(), |end| format!("{new}{end}")),
                "/%" => value
                    .strip_suffix(old)
                    .map_or(value.to_owned(), |start| format!("{start}{new}")),
                _ => value.replacen(old, new, 1),
            },
            Self::Substring(start, length) => substring(value, start, length.as_deref()).unwrap_or(value.to_owned()),
        }
    }
}

/// Removes the start (`#`) or the end (`%`) that matches a pattern. A doubled operator removes the longest match.
fn trim(value: &str, operator: &str, pattern: &str) -> String {
    let takes_longest = operator.len() == 2;
    if operator.starts_with('#') {
        return trim_start(value, pattern, takes_longest).to_owned();
    }
    // Flux reverses the pattern's characters too, so a class such as `[a-c]` matches nothing at the end.
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    reversed(trim_start(&reversed(value), &reversed(pattern), takes_longest))
}

fn trim_start<'v>(value: &'v str, pattern: &str, takes_longest: bool) -> &'v str {
    let Ok(matcher) = Glob::new(pattern).map(|glob| glob.compile_matcher()) else {
        return value;
    };
    let mut ends = (1..=value.len()).filter(|&end| value.is_char_boundary(end) && matcher.is_match(&value[..end]));
    let end = if takes_longest { ends.next_back() } else { ends.next() };
    &value[end.unwrap_or(0)..]
}

/// Returns `None` if a bound is not a number. The bounds count bytes, and a negative start counts from the end.
fn substring(value: &str, start: &str, length: Option<&str>) -> Option<String> {
    let start: isize = start.parse().ok()?;
    let start = match usize::try_from(start) {
        Ok(start) => start.min(value.len()),
        Err(_) => value.len().saturating_sub(start.unsigned_abs()),
    };
    let end = match length {
        Some(length) => start.saturating_add(length.parse().ok()?).min(value.len()),
        None => value.len(),
    };
    Some(String::from_utf8_lossy(&value.as_bytes()[start..end]).into_owned())
}

/// Returns whether Go's YAML library writes one line of text, with a `$` in it, without quotes.
fn is_written_unquoted(text: &str) -> bool {
    let starts_with_indicator = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start));
    !starts_with_indicator && !text.ends_with([' ', ':']) && !text.contains(": ") && !text.contains(" #")
}

/// Consumes `token` if `rest` starts with it.
fn eat(rest: &mut &str, token: &str) -> bool {
    let Some(after) = rest.strip_prefix(token) else {
        return false;
    };
    *rest = after;
    true
}

fn first_line(text: &str) -> String {
    const MAX_CHARS: usize = 40;
    let line = text.lines().next().unwrap_or_default();
    let up_to_brace = line.split_inclusive('}').next().unwrap_or_default();
    crate::base::text::clip(up_to_brace, MAX_CHARS)
}

fn keep_as_text_help() -> String {
    format!("write `$${{` to keep it as text, or annotate the object with `{OPT_OUT}: disabled`")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn substitute(mut object: Json, if_unset: IfUnset) -> Result<Json> {
        let variables = [("x", "a.b.c"), ("n", "3"), ("e", ""), ("evil", "1\nadmin: true")];
        let substituter = Substituter {
            variables: &variables
                .map(|(name, value)| (name.to_owned(), Value::from(value)))
                .into(),
            if_unset,
            limits: &Limits::default(),
            on_secret: &drop,
        };
        substituter.substitute_object(&mut object)?;
        Ok(object)
    }

    #[test]
    fn each_form_gives_what_flux_gives() {
        let cases = [
            ("${x} $x $$ $${x}", json!("a.b.c $x $ ${x}")),
            ("${u:=d}${e:-e}${u=${x}}${x:+f}", json!("dea.b.ca.b.c")),
            ("${x:2:1}${x:4}${#x}${x^^}${x^}", json!("bc5A.B.CA.b.c")),
            ("${x#*.} ${x##*.} ${x%.*} ${x%%.*}", json!("b.c c a.b a")),
            ("${x/./-} ${x//./} ${x/#a/z} ${x/%c/z}", json!("a-b.c abc z.b.c a.b.z")),
            (
                "${x/#a/} ${x/%c/} ${x#[a-c]} ${x%[a-c]}",
                json!("a.b.c a.b.c .b.c a.b.c"),
            ),
            ("${n}", json!(3)),
            ("${e}", json!(null)),
            ("${u:=\"3\"}", json!("3")),
            ("*.${n}", json!("*.3")),
            ("${n}\n", json!("3\n")),
        ];
        for (text, expected) in cases {
            assert_eq!(
                substitute(json!({"k": text}), IfUnset::Error).unwrap()["k"],
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn mistakes_are_errors_unless_the_object_opts_out() {
        for text in ["${u}", "${x-d}", "${a.b}", "${x[0]}", "${x", "${}", "${evil}"] {
            assert!(substitute(json!({"k": text}), IfUnset::Error).is_err(), "{text}");
            let opted_out = json!({"metadata": {"labels": {OPT_OUT: "disabled"}}, "k": text});
            assert_eq!(substitute(opted_out.clone(), IfUnset::Error).unwrap(), opted_out);
        }
        assert_eq!(substitute(json!({"k": "a${u}"}), IfUnset::Empty).unwrap()["k"], "a");
    }
}
