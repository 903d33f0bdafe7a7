//! Writes a user's text so that a spec reads it as that very text, and reads it back for a form.

use crate::base::expr::{Scope, Syntax, Template};
use crate::base::{Code, Diagnostic, Json, Limits, Placeholder, Result};
use crate::model::source::hcl_value;
use crate::model::spec::{SEALED, ValueType};

/// Returns whether a spec finds no expression and no secret in this text, whichever type it is read as.
///
/// Two resources, or two versions of a template, may give one variable different types. Escapes in JSON or HCL can spell
/// an expression that the text itself does not show.
pub(super) fn is_plain_as_any_type(text: &str) -> bool {
    let parsed = [serde_json::from_str(text).ok(), hcl_value(text).ok()];
    is_plain(text) && parsed.iter().flatten().all(has_only_plain_strings)
}

fn has_only_plain_strings(value: &Json) -> bool {
    match value {
        Json::String(text) => is_plain(text),
        Json::Array(items) => items.iter().all(has_only_plain_strings),
        Json::Object(entries) => entries.values().all(has_only_plain_strings),
        _ => true,
    }
}

fn is_plain(text: &str) -> bool {
    let is_literal =
        Template::parse(text, Syntax::Spec, &Limits::default()).is_ok_and(|template| template.is_literal());
    let is_secret = text.trim_start().starts_with(SEALED);
    is_literal && !is_secret && !Placeholder::any_in(text) && constant_text(text).as_deref() == Some(text)
}

/// Returns an expression that is only a string literal, and so gives this very text.
pub(super) fn escape_text(text: &str) -> Result<String> {
    let escaped = format!("$({})$", Json::from(text));
    if Placeholder::any_in(text) || constant_text(&escaped).as_deref() != Some(text) {
        let error = Diagnostic::error(Code::InvalidValue, "the value cannot be written as plain text");
        return Err(error.help("take any control characters out of it"));
    }
    Ok(escaped)
}

/// Returns JSON text for a value, in which each string that a spec would evaluate is escaped.
pub(super) fn escape_json(value: &Json) -> Result<String> {
    let escape = |text: &str| {
        if is_plain(text) {
            Ok(text.to_owned())
        } else {
            escape_text(text)
        }
    };
    let json = map_strings(value, &escape)?.to_string();
    // The spec reader looks for expressions before it parses the JSON, so it must not see their first characters.
    Ok(json
        .replace("$(", "\\u0024(")
        .replace("#{", "\\u0023{")
        .replace("{{{", "\\u007b{{"))
}

/// Returns the answer to a form that a spec's text stands for. An expression that reads anything is left as it is.
pub fn answer_of(written: &str, value_type: ValueType) -> String {
    let unescape = |text: &str| constant_text(text).unwrap_or(text.to_owned());
    if value_type == ValueType::Json
        && let Ok(value) = serde_json::from_str::<Json>(written)
    {
        return match map_strings(&value, &|text| Ok(unescape(text))) {
            Ok(unescaped) if unescaped != value => unescaped.to_string(),
            _ => written.to_owned(),
        };
    }
    unescape(written)
}

/// Changes each string in a value. Keys are never evaluated, so they stay as they are.
fn map_strings(value: &Json, change: &dyn Fn(&str) -> Result<String>) -> Result<Json> {
    Ok(match value {
        Json::String(text) => change(text)?.into(),
        Json::Array(items) => {
            let changed = items.iter().map(|item| map_strings(item, change));
            Json::Array(changed.collect::<Result<_>>()?)
        }
        Json::Object(entries) => {
            let changed = entries
                .iter()
                .map(|(key, entry)| Ok((key.clone(), map_strings(entry, change)?)));
            Json::Object(changed.collect::<Result<_>>()?)
        }
        other => other.clone(),
    })
}

/// Returns what a spec's text stands for, or `None` if that depends on anything else.
fn constant_text(written: &str) -> Option<String> {
    let template = Template::parse(written, Syntax::Spec, &Limits::default()).ok()?;
    if !template.references().is_empty() {
        return None;
    }
    template.expose_text(&Scope::new()).ok()
}
