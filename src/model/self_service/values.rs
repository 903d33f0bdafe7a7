//! Checks the answers to a form, and turns them into the text that a spec must have.
//!
//! No message quotes an answer, because somebody may have typed a secret into the wrong field.

use std::collections::BTreeMap;

use super::{Form, Input};
use crate::base::expr::{Scope, Syntax, Template};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Json, Limits, Placeholder, Result};
use crate::model::plan::Choices;
use crate::model::source::hcl_value;
use crate::model::spec::{SEALED, ValueType};

/// A variable as it is to be written in an Environment.
#[derive(Debug, PartialEq)]
pub struct WrittenValue {
    pub name: String,
    pub text: String,
    /// Whether the text is JSON although the input's type is HCL.
    pub needs_json_type: bool,
}

/// Returns the variables for these answers. `known_secrets` is `None` if there is no config file to list them.
pub fn written_values(
    form: &Form,
    values: &BTreeMap<String, String>,
    secrets: &BTreeMap<String, String>,
    known_secrets: Option<&[String]>,
) -> Result<Vec<WrittenValue>> {
    let mut written = Vec::new();
    for (name, text) in values {
        let input = settable_input(form, name)?;
        if input.sensitive {
            let message = format!("`{name}` is sensitive, so its value must not be written into Git");
            let help = format!("name a secret of the config file, with `--secret {name}=NAME` or under `secrets`");
            return Err(Diagnostic::error(Code::InvalidValue, message).help(help));
        }
        written.push(plain_value(&input, text).map_err(|error| error.context(format!("`{name}`")))?);
    }
    for (name, secret) in secrets {
        if !settable_input(form, name)?.sensitive {
            let error = Diagnostic::error(
                Code::InvalidValue,
                format!("`{name}` is not sensitive, so it takes no secret"),
            );
            return Err(error.help("give it a value"));
        }
        let is_name = !secret.is_empty() && secret.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
        if !is_name || known_secrets.is_some_and(|known| !known.contains(secret)) {
            let known = known_secrets.unwrap_or_default().iter().map(String::as_str);
            let error = Diagnostic::error(
                Code::NotGranted,
                format!("`{name}` names no secret that the project may use"),
            );
            return Err(error.help(suggest("", known, "add it under `secrets` in the config file")));
        }
        written.push(WrittenValue {
            name: name.clone(),
            text: format!("{SEALED}{secret}"),
            needs_json_type: false,
        });
    }
    Ok(written)
}

fn settable_input(form: &Form, name: &str) -> Result<Input> {
    match (
        form.inputs.iter().find(|input| input.name == name),
        form.unlisted.get(name),
    ) {
        (Some(input), _) if input.fixed => {
            let error = Diagnostic::error(Code::OverrideNotAllowed, format!("the template fixes `{name}`"));
            Err(error.help("leave it out"))
        }
        (Some(input), _) => Ok(input.clone()),
        (None, Some(&sensitive)) => Ok(Input {
            name: name.to_owned(),
            sensitive,
            ..Input::default()
        }),
        (None, None) => {
            let names = form
                .inputs
                .iter()
                .filter(|input| !input.fixed)
                .map(|input| input.name.as_str());
            let error = Diagnostic::error(Code::UnknownVariable, format!("the template has no input `{name}`"));
            Err(error.help(suggest(name, names, "leave it out")))
        }
    }
}

fn plain_value(input: &Input, text: &str) -> Result<WrittenValue> {
    let written = |text: String, needs_json_type: bool| WrittenValue {
        name: input.name.clone(),
        text,
        needs_json_type,
    };
    let invalid =
        |message: &str| Diagnostic::error(Code::InvalidValue, message).help(format!("give {}", input.summary()));
    if input.required && text.is_empty() {
        return Err(invalid("the value is empty"));
    }
    if !input.choices.is_empty() {
        let choices = Choices {
            values: input.choices.clone(),
            allows_multiple: input.multiple,
        };
        if !choices.allows(text) {
            return Err(invalid("this value is not allowed"));
        }
        // A choice is the template's own text, so it may be an expression.
        return Ok(written(text.to_owned(), false));
    }

    let value = match input.value_type {
        ValueType::Text | ValueType::Expression => Json::from(text),
        ValueType::Json => serde_json::from_str(text).map_err(|_| invalid("the value is not JSON"))?,
        ValueType::Hcl => hcl_value(text).map_err(|_| invalid("the value is not an HCL literal"))?,
    };
    check_schema(input, &value)?;
    let escaped = escape_strings(&value)?;
    Ok(match (input.value_type, &escaped) {
        (ValueType::Text | ValueType::Expression, Json::String(escaped)) => written(escaped.clone(), false),
        _ if escaped == value && is_plain(text) => written(text.to_owned(), false),
        // The spec reader looks for expressions before it parses the JSON, so it must not see their first characters.
        _ => written(hide_openers(&escaped.to_string()), input.value_type == ValueType::Hcl),
    })
}

fn check_schema(input: &Input, value: &Json) -> Result<()> {
    let Some(validator) = input
        .schema
        .as_ref()
        .and_then(|schema| jsonschema::validator_for(schema).ok())
    else {
        return Ok(());
    };
    // A text variable may stand for a number or a boolean, as it does for a module.
    let is_text = matches!(input.value_type, ValueType::Text | ValueType::Expression);
    let wants_other_type = input
        .schema
        .as_ref()
        .is_some_and(|schema| schema.get("type").is_some_and(|name| name != "string"));
    let parsed: Option<Json> = match value {
        Json::String(text) if is_text && wants_other_type => serde_json::from_str(text).ok(),
        _ => None,
    };
    validator.validate(parsed.as_ref().unwrap_or(value)).map_err(|error| {
        let place = error.instance_path().to_string();
        let message = format!("{} {place}", error.masked_with("the value"));
        Diagnostic::error(Code::InvalidValue, message.trim_end()).help(format!("give {}", input.summary()))
    })
}

/// Returns whether a spec would read this text as the text itself.
fn is_plain(text: &str) -> bool {
    let is_literal =
        Template::parse(text, Syntax::Spec, &Limits::default()).is_ok_and(|template| template.is_literal());
    is_literal && !text.starts_with(SEALED)
}

/// Writes each string that a spec would evaluate as a string literal in an expression, which gives that very string.
fn escape_strings(value: &Json) -> Result<Json> {
    Ok(match value {
        Json::String(text) if Placeholder::any_in(text) => return Err(cannot_be_written()),
        Json::String(text) if !is_plain(text) => {
            let escaped = format!("$({})$", Json::from(text.as_str()));
            if plain_text_of(&escaped).as_ref() != Some(text) {
                return Err(cannot_be_written());
            }
            escaped.into()
        }
        Json::Array(items) => Json::Array(items.iter().map(escape_strings).collect::<Result<_>>()?),
        Json::Object(entries) => {
            let escaped = entries
                .iter()
                .map(|(key, entry)| Ok((key.clone(), escape_strings(entry)?)));
            Json::Object(escaped.collect::<Result<_>>()?)
        }
        other => other.clone(),
    })
}

fn hide_openers(json: &str) -> String {
    json.replace("$(", "\\u0024(")
        .replace("#{", "\\u0023{")
        .replace("{{{", "\\u007b{{")
}

fn cannot_be_written() -> Diagnostic {
    Diagnostic::error(Code::InvalidValue, "the value cannot be written as plain text")
        .help("take any control characters out of it")
}

/// Returns what a spec's text stands for, or `None` if that depends on anything else.
pub fn plain_text_of(written: &str) -> Option<String> {
    let template = Template::parse(written, Syntax::Spec, &Limits::default()).ok()?;
    if !template.references().is_empty() {
        return None;
    }
    template.expose_text(&Scope::new()).ok()
}
