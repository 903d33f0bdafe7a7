//! Checks the syntax of the expressions and conditions in a spec's text values.
//!
//! The check reads JSON, not typed specs, so that it also runs on a spec that fails its schema.

use crate::base::expr::{Syntax, Template, check_condition};
use crate::base::text::pointer_segment;
use crate::base::{Anchor, Diagnostic, Json, Limits, Result};

/// The keys that hold prose or another language, and so no expressions.
const SKIPPED_KEYS: [&str; 5] = ["description", "readme", "schema", "function", "displayMetadata"];

/// Text that contains none of these has no expression in it.
const EXPRESSION_OPENERS: [&str; 3] = ["$(", "#{", "{{{"];

/// One step of the path from the root of the JSON to a value.
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// Checks every text value in `json`, which is at `root` in its file.
pub fn check_expressions(json: &Json, root: &Anchor, limits: &Limits) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    visit_texts(json, &mut Vec::new(), &mut |path, text| {
        if let Err(mut error) = check_text(path, text, limits) {
            // The parser's position is within the text, not within the file.
            error.line = None;
            error.column = None;
            diagnostics.push(error.at(anchor_of(root, path)));
        }
    });
    diagnostics
}

fn check_text(path: &[Step<'_>], text: &str, limits: &Limits) -> Result<()> {
    // Helm values and patches use the syntax of source files.
    if is_under_values(path) {
        return Template::parse(text, Syntax::Source, limits).map(drop);
    }
    match path.last() {
        Some(Step::Key("script")) => Ok(()),
        Some(Step::Key("successCondition" | "condition")) => check_condition(text, limits),
        _ if EXPRESSION_OPENERS.iter().any(|opener| text.contains(opener)) => {
            Template::parse(text, Syntax::Spec, limits).map(drop)
        }
        _ => Ok(()),
    }
}

fn is_under_values(path: &[Step<'_>]) -> bool {
    path.iter().any(|step| matches!(step, Step::Key("values")))
}

fn anchor_of(root: &Anchor, path: &[Step<'_>]) -> Anchor {
    let mut anchor = root.clone();
    for step in path {
        anchor = match step {
            Step::Key(key) => anchor.child(pointer_segment(key)),
            Step::Index(index) => anchor.child(index),
        };
    }
    anchor
}

fn visit_texts<'a>(json: &'a Json, path: &mut Vec<Step<'a>>, on_text: &mut impl FnMut(&[Step<'a>], &str)) {
    match json {
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push(Step::Index(index));
                visit_texts(item, path, on_text);
                path.pop();
            }
        }
        Json::Object(map) => {
            // Under `values` the user chooses the keys, so none of them is special.
            let has_user_keys = is_under_values(path);
            for (key, item) in map {
                if has_user_keys || !SKIPPED_KEYS.contains(&key.as_str()) {
                    path.push(Step::Key(key));
                    visit_texts(item, path, on_text);
                    path.pop();
                }
            }
        }
        Json::String(text) => on_text(path, text),
        _ => {}
    }
}
