//! Finds and evaluates the `$( )$` expressions in source files.
//!
//! In YAML and JSON files, each scalar is rewritten as a whole and quoted as needed, so a string value cannot add keys
//! or otherwise change the structure. Other files are treated as plain text.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::expr::{Reference, Scope, Syntax, Template};
use crate::base::text::position_at;
use crate::base::{Json, Limits, Position, RepoPath, Result, Value, yaml};

/// A part of a file that is evaluated as a unit: one scalar of a YAML or JSON file, or the whole of any other file.
struct Segment {
    /// The content, without quotes, escapes and indentation.
    text: String,
    /// Where the segment is written in the file.
    byte_range: Range<usize>,
}

impl Segment {
    /// Returns the position in the file of the expression that starts at `offset` in the segment's text.
    ///
    /// Quotes and indentation make offsets in the text differ from offsets in the file. So this counts the opening
    /// delimiters before the expression, and skips as many in the file.
    fn position_in_file(&self, offset: usize, file_text: &str) -> Position {
        let delimiter = if self.text[offset..].starts_with("{{{") {
            "{{{"
        } else {
            "$("
        };
        let earlier_delimiters = self.text[..offset].matches(delimiter).count();
        let offset_as_written = file_text[self.byte_range.clone()]
            .match_indices(delimiter)
            .nth(earlier_delimiters)
            .map_or(0, |(index, _)| index);
        position_at(file_text, self.byte_range.start + offset_as_written)
    }

    /// Converts a line and column in the segment's text, both counted from 1, to a byte offset in that text.
    fn offset_of(&self, line: usize, column: usize) -> usize {
        let line_start: usize = self.text.split_inclusive('\n').take(line - 1).map(str::len).sum();
        let character = self.text[line_start..].char_indices().nth(column - 1);
        line_start + character.map_or(0, |(index, _)| index)
    }

    /// Parses the segment's expressions. An error gets its position in the file.
    fn parse(&self, file_text: &str, limits: &Limits) -> Result<Template> {
        Template::parse(&self.text, Syntax::Source, limits).map_err(|error| {
            let offset = self.offset_of(error.line.unwrap_or(1), error.column.unwrap_or(1));
            error.position(self.position_in_file(offset, file_text))
        })
    }
}

/// Returns each distinct reference in a file's expressions, with the position of its first use.
///
/// Returns `None` if the file needs no substitution. An empty list means that it needs substitution and reads nothing,
/// as when it contains only escaped expressions.
pub fn find_references(path: &RepoPath, bytes: &[u8], limits: &Limits) -> Result<Option<Vec<(Reference, Position)>>> {
    // UTF-16 without a byte order mark must be an error here, or the file would be used with its expressions unfilled.
    if path.is_yaml_or_json() && bytes.contains(&0) && Template::may_be_in(&yaml::searchable_text(bytes)) {
        yaml::decode(bytes)?;
    }
    let Some(file_text) = decode_text(path, bytes).filter(|text| Template::may_be_in(text)) else {
        return Ok(None);
    };
    let mut needs_substitution = false;
    let mut references = Vec::new();
    let mut seen_references = BTreeSet::new();
    for segment in split_into_segments(path, &file_text, limits)? {
        if !Template::may_be_in(&segment.text) {
            continue;
        }
        let template = segment.parse(&file_text, limits)?;
        if template.is_literal() {
            continue;
        }
        needs_substitution = true;
        for (offset, reference) in template.references() {
            if seen_references.insert(reference.clone()) {
                references.push((reference.clone(), segment.position_in_file(offset, &file_text)));
            }
        }
    }
    Ok(needs_substitution.then_some(references))
}

fn split_into_segments(path: &RepoPath, file_text: &str, limits: &Limits) -> Result<Vec<Segment>> {
    if !path.is_yaml_or_json() {
        return Ok(vec![Segment {
            text: file_text.to_owned(),
            byte_range: 0..file_text.len(),
        }]);
    }
    match yaml::scalars(file_text, limits) {
        Ok(scalars) => Ok(scalars
            .into_iter()
            .map(|(scalar, byte_range)| Segment {
                text: scalar.text,
                byte_range,
            })
            .collect()),
        // A file without expressions is never rewritten, so it does not have to be valid YAML.
        Err(_) if Template::parse(file_text, Syntax::Source, limits).is_ok_and(|template| template.is_literal()) => {
            Ok(Vec::new())
        }
        Err(error) => Err(error),
    }
}

/// Returns the file with its expressions evaluated. Secrets in the result are not masked, so `on_secret` is called with
/// each text that an expression derives from a secret.
pub fn substitute(
    path: &RepoPath,
    bytes: &[u8],
    scope: &Scope,
    limits: &Limits,
    on_secret: &dyn Fn(String),
) -> Result<Vec<u8>> {
    let Some(file_text) = decode_text(path, bytes) else {
        return Ok(bytes.to_vec());
    };
    let evaluator = Evaluator {
        scope,
        scope_has_secrets: scope.values().any(Value::has_secret),
        limits,
        on_secret,
    };
    let output = if path.is_yaml_or_json() {
        yaml::rewrite(&file_text, limits, |scalar, _| evaluator.evaluate_scalar(&scalar.text))?
    } else {
        evaluator.evaluate_as_text(&evaluator.parse_and_report_secrets(&file_text)?)?
    };
    Ok(output.into_bytes())
}

/// Evaluates the expressions of one file.
struct Evaluator<'a> {
    scope: &'a Scope,
    scope_has_secrets: bool,
    limits: &'a Limits,
    on_secret: &'a dyn Fn(String),
}

impl Evaluator<'_> {
    /// Returns the new value of a YAML or JSON scalar, or `None` to leave it as it is. A scalar that is one expression
    /// and nothing else gets the type of that expression's value.
    fn evaluate_scalar(&self, text: &str) -> Result<Option<Json>> {
        if !Template::may_be_in(text) {
            return Ok(None);
        }
        let template = self.parse_and_report_secrets(text)?;
        if template.is_literal() {
            Ok(None)
        } else if template.is_whole() {
            Ok(Some(template.evaluate(self.scope)?.expose()))
        } else {
            Ok(Some(Json::String(self.evaluate_as_text(&template)?)))
        }
    }

    fn evaluate_as_text(&self, template: &Template) -> Result<String> {
        template.expose_within(self.scope, &|size| self.limits.check_render(size))
    }

    fn parse_and_report_secrets(&self, text: &str) -> Result<Template> {
        let template = Template::parse_checked(text, Syntax::Source)?;
        if self.scope_has_secrets {
            for secret in template.secret_values(self.scope).iter().flat_map(Value::secret_texts) {
                (self.on_secret)(secret);
            }
        }
        Ok(template)
    }
}

/// Decodes a file as text, or returns `None` if it is binary. Only YAML and JSON may be in an encoding other than
/// UTF-8.
fn decode_text<'a>(path: &RepoPath, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
    if path.is_yaml_or_json() {
        yaml::decode(bytes).ok()
    } else {
        str::from_utf8(bytes).ok().map(Cow::Borrowed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn scope_with_variables(variables: Json) -> Scope {
        Scope::from([("var".to_owned(), Value::from(variables))])
    }

    fn render(file_name: &str, text: &str) -> String {
        let scope = scope_with_variables(json!({"n": 3, "evil": "x\nadmin: true # \"", "list": [1, "no"]}));
        let path = RepoPath::parse(file_name).unwrap();
        let bytes = substitute(&path, text.as_bytes(), &scope, &Limits::default(), &drop).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn values_keep_their_type_and_add_no_structure() {
        let text = "# keep $(var.n)$\na: $(var.n)$\nb: 'x-$(var.evil)$'\nc: |\n  é $(var.evil)$\n  $(POD)\n\nd: $(var.list)$ # too\n\
                    e: $$(var.n)$\nf:\n- >-\n  $(var.n)$ a\n- z";
        let output = render("a.yaml", text);
        assert!(output.starts_with("# keep $(var.n)$\n"));
        assert!(output.contains("# too"));
        let expected = json!({"a": 3, "b": "x-x\nadmin: true # \"", "c": "é x\nadmin: true # \"\n$(POD)\n", "d": [1, "no"],
            "e": "$(var.n)$", "f": ["3 a", "z"]});
        assert_eq!(
            yaml::parse(&output, &Limits::default()).unwrap()[0].to_json().unwrap(),
            expected
        );
        assert_eq!(render("a.json", r#"{"a": "$(var.n)$"}"#), r#"{"a": 3}"#);
        assert_eq!(render("run.sh", "echo $(date) $(var.n)$"), "echo $(date) 3");
    }

    #[test]
    fn text_next_to_a_scalar_does_not_merge_with_its_new_value() {
        assert_eq!(render("a.yaml", "a: \"$(var.n)$\"#c\n"), "a: 3 #c\n");
        assert_eq!(render("a.json", r#"{"$(var.n)$":1}"#), r#"{"3":1}"#);
        assert_eq!(
            render("a.yaml", "a: |\n  $(var.n)$\u{a0}\nb: 1"),
            "a: \"3\u{a0}\\n\"\nb: 1"
        );
    }

    #[test]
    fn the_size_limit_applies_to_all_substituted_values_together() {
        let scope = scope_with_variables(json!({"a": "x".repeat(40)}));
        let path = RepoPath::parse("a.yaml").unwrap();
        let limits = Limits {
            manifest_bytes: 100,
            ..Limits::default()
        };
        let render_items =
            |count: usize| substitute(&path, "- $(var.a)$\n".repeat(count).as_bytes(), &scope, &limits, &drop);
        assert!(render_items(2).is_ok());
        assert!(render_items(3).is_err());
    }

    #[test]
    fn a_reference_in_a_block_scalar_is_located_on_its_own_line() {
        let text = b"a: |\n  $(POD)\n  x $(var.n)$\n";
        let path = RepoPath::parse("a.yaml").unwrap();
        let references = find_references(&path, text, &Limits::default()).unwrap().unwrap();
        let (_, position) = references[0];
        assert_eq!(position, Position { line: 3, column: 5 });
    }
}
