//! Extracts what one file of a module declares: variables, outputs, a backend, and the modules that it calls.

use std::collections::BTreeMap;

use super::file_reads::FileReads;
use super::json_syntax;
use super::lexer::{Token, string_literal};
use super::outline::{Attribute, BlockHeader, Outline, block_kinds};
use crate::base::{Code, Diagnostic, Position, Severity};
use crate::model::source::literal::is_nesting_error;

/// Where a module's `backend` or `cloud` block puts the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// The state is in a remote backend or at an absolute path, so it outlasts the workspace.
    OutsideWorkspace,
    /// The backend is `local` with a relative path, which would leave the state in a workspace that is thrown away.
    InWorkspace,
    /// The backend is `local`, and its path is an expression.
    ComputedPath,
}

/// What one code file of a module declares.
#[derive(Default)]
pub struct ModuleFacts {
    /// The name of each variable, and whether it is sensitive.
    pub variables: BTreeMap<String, bool>,
    pub outputs: Vec<String>,
    /// The backend, or `None` if the file has no `backend` or `cloud` block.
    pub backend: Option<Backend>,
    /// Whether variables are read at a time other than planning: by `init`, for settings and module sources, or again
    /// by `apply`, for ephemeral variables.
    pub reads_variables_outside_plan: bool,
    pub required_versions: Vec<String>,
    /// The `source` of each module that the file calls, if that is a literal string.
    pub module_sources: Vec<String>,
    /// For each module `source` that is an expression, the literal text that it starts with.
    pub computed_source_prefixes: Vec<String>,
    /// The strings that look like paths out of the module's folder. The files that they name become part of the source.
    pub parent_relative_paths: Vec<String>,
    pub file_reads: FileReads,
    /// An error if the file is certainly invalid, or a warning if it may be.
    pub syntax_error: Option<Diagnostic>,
}

impl ModuleFacts {
    /// Estimates the memory that [`Self::of`] takes, from the number of places where a token can end.
    pub fn memory_to_read(bytes: &[u8]) -> usize {
        const TOKEN_MEMORY: usize = 250;
        let ends_token = |pair: &&[u8]| !pair[1].is_ascii_alphanumeric() && *pair != b"  ";
        bytes.windows(2).filter(ends_token).count() * TOKEN_MEMORY
    }

    /// Reads a code file. `is_json` is true for a `.tf.json` or `.tofu.json` file.
    pub fn of(bytes: &[u8], is_json: bool) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let (outline, syntax_error) = if is_json { read_json(text) } else { read_hcl(text) };
        let mut facts = Self {
            syntax_error,
            parent_relative_paths: parent_relative_paths(text),
            file_reads: FileReads::of(&outline),
            ..Self::default()
        };
        // Blocks come first, because attributes refine what their blocks declare.
        for block_path in &outline.block_paths {
            facts.add_block(block_path);
        }
        for attribute in &outline.attributes {
            facts.add_attribute(attribute);
        }
        facts
    }

    fn add_block(&mut self, block_path: &[BlockHeader]) {
        let label = innermost_label(block_path);
        match block_kinds(block_path).as_slice() {
            ["variable"] => {
                self.variables.entry(label.to_owned()).or_default();
            }
            ["output"] => self.outputs.push(label.to_owned()),
            // The default path is relative. A `path` attribute may change this in `add_attribute`.
            ["terraform", "backend"] if label == "local" => self.backend = Some(Backend::InWorkspace),
            ["terraform", "backend" | "cloud"] => self.backend = Some(Backend::OutsideWorkspace),
            _ => {}
        }
    }

    fn add_attribute(&mut self, attribute: &Attribute) {
        let value = attribute.value.as_slice();
        let label = innermost_label(&attribute.enclosing_blocks);
        let kinds = block_kinds(&attribute.enclosing_blocks);
        match (kinds.as_slice(), attribute.name.as_str(), string_literal(value)) {
            (["variable"], "sensitive", _) => {
                self.variables.insert(label.to_owned(), is_true(value));
            }
            (["variable"], "ephemeral", _) => self.reads_variables_outside_plan |= is_true(value),
            (["module"], "source", Some(source)) => self.module_sources.push(source.to_owned()),
            (["module"], "source", None) => {
                self.reads_variables_outside_plan = true;
                self.computed_source_prefixes.push(literal_prefix(value).to_owned());
            }
            (["module"], "version", None) => self.reads_variables_outside_plan = true,
            (["terraform"], "required_version", Some(constraint)) => self.required_versions.push(constraint.to_owned()),
            (["terraform", "backend"], "path", None) if label == "local" => self.backend = Some(Backend::ComputedPath),
            (["terraform", "backend"], "path", Some(path)) if label == "local" && path.starts_with('/') => {
                self.backend = Some(Backend::OutsideWorkspace);
            }
            _ => {}
        }
        if kinds.first() == Some(&"terraform") {
            self.reads_variables_outside_plan |= reads_variable_or_local(value);
        }
    }
}

fn innermost_label(blocks: &[BlockHeader]) -> &str {
    blocks.last().map_or("", BlockHeader::first_label)
}

/// Returns whether a value is `true`, or the string `"true"`, which HCL converts to a boolean.
fn is_true(value: &[Token]) -> bool {
    matches!(value, [Token::Word(word)] if word == "true") || string_literal(value) == Some("true")
}

/// Returns the literal text at the start of a string with interpolations, or `""` for any other expression.
fn literal_prefix(value: &[Token]) -> &str {
    match value {
        [Token::StringStart, Token::Text(prefix), .., Token::StringEnd] => prefix,
        _ => "",
    }
}

fn reads_variable_or_local(value: &[Token]) -> bool {
    value
        .windows(2)
        .any(|pair| matches!(pair, [Token::Word(root), Token::Symbol('.')] if root == "var" || root == "local"))
}

/// Returns the quoted strings that start with `../`, optionally after `${path.module}/` or `${path.root}/`. A path with
/// an interpolation is cut back to the last folder before it.
///
/// A frozen version is compared with Git by the files that these paths add. If this function found more paths, versions
/// frozen by an earlier release would appear to have been edited.
fn parent_relative_paths(text: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for between_quotes in text.split('"') {
        let path = between_quotes
            .strip_prefix("${path.module}/")
            .or_else(|| between_quotes.strip_prefix("${path.root}/"))
            .unwrap_or(between_quotes);
        if !path.starts_with("../") {
            continue;
        }
        let constant_part = match path.split_once("${") {
            Some((before_interpolation, _)) => before_interpolation.rsplit_once('/').map_or("", |(dir, _)| dir),
            None => path,
        };
        paths.push(constant_part.to_owned());
    }
    paths
}

/// Returns the outline of a file in the native syntax, and its syntax error if it has one.
///
/// The `hcl` crate's parser rejects some valid HCL. Its error stays an error only if the outline is malformed too.
/// Otherwise the error becomes a warning, or is dropped if a known limit of that parser explains it.
fn read_hcl(text: &str) -> (Outline, Option<Diagnostic>) {
    let outline = Outline::of_hcl(text);
    let Err(parse_error) = hcl::edit::parser::parse_body(text) else {
        return (outline, None);
    };
    let position = Position {
        line: parse_error.location().line(),
        column: parse_error.location().column(),
    };
    let error =
        Diagnostic::error(Code::HclSyntax, format!("invalid HCL: {}", parse_error.message())).position(position);
    let diagnostic = if outline.is_malformed {
        Some(error.help("`tofu validate` says more"))
    } else if is_nesting_error(&parse_error) || has_multiline_for_expression(&outline) {
        None
    } else {
        Some(downgrade_to_warning(error))
    };
    (outline, diagnostic)
}

/// Returns whether a `for` expression may span several lines. That is common, and the `hcl` crate often rejects it.
fn has_multiline_for_expression(outline: &Outline) -> bool {
    let for_keyword = Token::Word("for".into());
    outline
        .attributes
        .iter()
        .any(|attribute| attribute.value.contains(&for_keyword) && attribute.value.contains(&Token::Newline))
}

/// Returns the outline of a file in the JSON syntax, or an empty outline and the syntax error.
fn read_json(text: &str) -> (Outline, Option<Diagnostic>) {
    match json_syntax::parse(text) {
        Ok(outline) => (outline, None),
        Err(parse_error) => {
            let position = Position {
                line: parse_error.line().max(1),
                column: parse_error.column().max(1),
            };
            let error = Diagnostic::error(Code::HclSyntax, "invalid JSON").help("`tofu validate` says more");
            (Outline::default(), Some(error.position(position)))
        }
    }
}

/// Turns an error into a warning, for a case in which OpenTofu may still accept the module.
pub fn downgrade_to_warning(mut error: Diagnostic) -> Diagnostic {
    error.severity = Severity::Warning;
    error.help("this stops nothing, since OpenTofu may accept it; check with `tofu validate`")
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::base::Limits;

    fn facts_of(text: &str) -> ModuleFacts {
        ModuleFacts::of(text.as_bytes(), text.starts_with('{'))
    }

    #[test]
    fn variables_modules_and_backends_are_read_in_both_syntaxes() {
        let hcl = "variable \"pw\" { sensitive = true }\nmodule \"m\" { source = \"../m\" }\nterraform {\n backend \"s3\" {}\n}";
        let json = r#"{"terraform": {"backend": {"s3": {}}}, "variable": {"pw": {"sensitive": true}},
            "module": [{"m": {"source": "../m"}}], "terraform": {}}"#;
        for text in [hcl, json] {
            let facts = facts_of(text);
            assert!(facts.variables["pw"]);
            assert_eq!(facts.backend, Some(Backend::OutsideWorkspace));
            assert_eq!(facts.module_sources, ["../m"]);
        }
    }

    #[test]
    fn the_path_of_a_local_backend_decides_where_the_state_is() {
        let backend =
            |path: &str| facts_of(&format!("terraform {{\n backend \"local\" {{ path = {path} }}\n}}")).backend;
        assert_eq!(backend("\"x.tfstate\""), Some(Backend::InWorkspace));
        assert_eq!(backend("\"/x.tfstate\""), Some(Backend::OutsideWorkspace));
        assert_eq!(backend("var.state"), Some(Backend::ComputedPath));
    }

    #[test]
    fn variables_that_are_read_outside_a_plan_are_detected() {
        let reads_outside_plan = |text: &str| facts_of(text).reads_variables_outside_plan;
        assert!(reads_outside_plan("variable \"a\" { ephemeral = true }"));
        assert!(reads_outside_plan("module \"m\" { source = var.a }"));
        assert!(reads_outside_plan("terraform {\n backend \"s3\" { key = var.a }\n}"));
        assert!(reads_outside_plan(
            r#"{"terraform": {"backend": {"s3": {"key": "${local.a}"}}}}"#
        ));
        assert!(!reads_outside_plan(
            "terraform {\n backend \"s3\" {}\n}\nmodule \"m\" {\n source = \"./m\"\n a = var.a\n}"
        ));
    }

    #[test]
    fn only_certainly_invalid_syntax_is_an_error_and_later_blocks_are_still_read() {
        let deeply_nested = format!("{}1{}", "[".repeat(20_000), "]".repeat(20_000));
        let cases = [
            ("{\n for k, v in m :\n k\n =>\n v\n if\n v\n}", None),
            (&deeply_nested, None),
            ("1 ?? 2", Some(Severity::Warning)),
            ("\"open", Some(Severity::Error)),
        ];
        for (expression, expected_severity) in cases {
            let text = format!("locals {{\n a = {expression}\n}}\nterraform {{\n cloud {{}}\n}}\n");
            let thread = thread::Builder::new().stack_size(Limits::STACK_BYTES);
            let facts = thread.spawn(move || facts_of(&text)).unwrap().join().unwrap();
            assert_eq!(facts.backend, Some(Backend::OutsideWorkspace));
            assert_eq!(
                facts.syntax_error.map(|diagnostic| diagnostic.severity),
                expected_severity
            );
        }
    }
}
