//! Checks the answers to a form, and turns them into the text that a spec must have.
//!
//! No message quotes an answer, because somebody may have typed a secret into the wrong field.

use std::collections::BTreeMap;

use super::plain_text::{escape_json, escape_text, is_plain_as_any_type};
use super::{Form, Input};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Json, Result};
use crate::model::plan::Choices;
use crate::model::source::hcl_value;
use crate::model::spec::{SEALED, ValueType};

/// A variable as it is to be written in an Environment.
#[derive(Debug, PartialEq)]
pub struct WrittenValue {
    pub name: String,
    pub text: String,
    /// Whether the text must be read as JSON, whichever type the template gives the variable.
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

/// Returns the input with this name, unless the template fixes its value.
pub fn settable_input(form: &Form, name: &str) -> Result<Input> {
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
    // A default and a choice are the template's own text, so they may be expressions.
    if input.default.as_deref() == Some(text) {
        return Ok(written(text.to_owned(), false));
    }
    if !input.choices.is_empty() {
        let choices = Choices {
            values: input.choices.clone(),
            allows_multiple: input.multiple,
        };
        if !choices.allows(text) {
            return Err(invalid("this value is not allowed"));
        }
        return Ok(written(text.to_owned(), false));
    }

    let value = match input.value_type {
        ValueType::Text | ValueType::Expression => Json::from(text),
        ValueType::Json => serde_json::from_str(text).map_err(|_| invalid("the value is not JSON"))?,
        ValueType::Hcl => hcl_value(text).map_err(|_| invalid("the value is not an HCL literal"))?,
    };
    check_schema(input, &value)?;
    if is_plain_as_any_type(text) {
        return Ok(written(text.to_owned(), false));
    }
    match input.value_type {
        ValueType::Text | ValueType::Expression => Ok(written(escape_text(text)?, false)),
        ValueType::Json | ValueType::Hcl => Ok(written(escape_json(&value)?, true)),
    }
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
        .is_some_and(|schema| schema.get("type").is_some_and(|name| name != "string"))
        && !validator.is_valid(value);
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
