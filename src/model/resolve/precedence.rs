//! Picks one value from all the definitions of a name, and enforces the limits that weaker levels put on overrides.
//!
//! No message quotes a value, because any value may be a secret.

use super::definitions::Definition;
use super::references::{self, LocatedReference};
use super::sealed::SealedNames;
use crate::base::expr::{Syntax, Template};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Json, Result};
use crate::model::plan::{Choices, ResolvedVariable};
use crate::model::source::hcl_value;
use crate::model::spec::{OverrideType, SEALED, ValueType};

/// The value that won, with the definition that it came from.
pub struct ResolvedValue<'d, 'a> {
    pub bound: ResolvedVariable,
    definition: &'d Definition<'a>,
}

impl ResolvedValue<'_, '_> {
    /// Returns the references in the value and in its choices.
    pub fn references(&self) -> Vec<LocatedReference<'static>> {
        references::in_bound(&self.bound, &|| self.definition.anchor())
    }
}

/// The strongest definition that has a value, before that value is parsed.
struct Winner<'d, 'a> {
    definition: &'d Definition<'a>,
    text: &'a str,
    value_type: ValueType,
    /// The restrictions that can be checked only once expressions have been evaluated.
    deferred_choices: Vec<Choices>,
}

/// Resolves `name` from its definitions, which are ordered weakest first. Returns `None` if none of them has a value.
pub fn resolve_value<'d, 'a>(
    name: &str,
    definitions: &[&'d Definition<'a>],
    sealed_names: SealedNames<'_>,
) -> Result<Option<ResolvedValue<'d, 'a>>> {
    let sensitive = definitions.iter().any(|definition| definition.sensitive);
    let Some(winner) = find_winner(name, definitions, sensitive)? else {
        return Ok(None);
    };
    let definition = winner.definition;
    let value = match sealed_names.expression(definition.spec, winner.text) {
        Some(expression) => expression.into(),
        None => parse_value(winner.text, winner.value_type).map_err(|error| {
            error
                .context(format!("`{name}`"))
                .at(definition.anchor().child("value"))
        })?,
    };
    let bound = ResolvedVariable {
        name: name.to_owned(),
        value,
        sensitive,
        immutable: definitions.iter().any(|definition| definition.options.immutable),
        choices: winner.deferred_choices,
        level: definition.level_label.clone(),
    };
    Ok(Some(ResolvedValue { bound, definition }))
}

/// Finds the strongest value. Fails if any value on the way breaks a weaker definition's limit, even a value that is
/// itself overridden.
fn find_winner<'d, 'a>(
    name: &str,
    definitions: &[&'d Definition<'a>],
    is_sensitive: bool,
) -> Result<Option<Winner<'d, 'a>>> {
    let mut winner: Option<Winner<'d, 'a>> = None;
    let mut value_type = ValueType::Text;
    for (index, &definition) in definitions.iter().enumerate() {
        value_type = definition.value_type.unwrap_or(value_type);
        let Some(written) = definition.value else {
            continue;
        };
        let text = replace_choice_key(written, &definitions[..=index]);

        // Repeating the weaker value overrides nothing, and Rafay's exports often do so.
        let repeats_weaker_value = winner.as_ref().is_some_and(|weaker| weaker.text == text);
        let mut deferred_choices = Vec::new();
        if !repeats_weaker_value {
            for weaker in &definitions[..index] {
                let checked = check_override(name, text, weaker, is_sensitive);
                if let Some(choices) = checked.map_err(|error| error.at(definition.anchor()))? {
                    deferred_choices.push(choices);
                }
            }
        }
        winner = Some(Winner {
            definition,
            text,
            value_type,
            deferred_choices,
        });
    }
    Ok(winner)
}

/// Replaces a key of `restrictedKeyValues` with the value that it stands for. Any other text is returned unchanged.
fn replace_choice_key<'a>(mut text: &'a str, definitions: &[&Definition<'a>]) -> &'a str {
    for definition in definitions {
        if let Some(value) = definition.options.r#override.restricted_key_values.get(text) {
            text = value;
        }
    }
    text
}

/// Returns the values that a definition lets stronger levels set. Returns `None` if they may set anything, and an empty
/// list if they may not override it at all.
pub fn allowed_overrides(definition: &Definition<'_>) -> Option<Choices> {
    let rule = &definition.options.r#override;
    match rule.r#type {
        OverrideType::Allowed => None,
        OverrideType::NotAllowed => Some(Choices {
            values: Vec::new(),
            allows_multiple: false,
        }),
        OverrideType::Restricted => Some(Choices {
            values: rule.restricted_values.clone(),
            allows_multiple: rule.multi_select,
        }),
        OverrideType::RestrictedKeyValues => Some(Choices {
            values: rule.restricted_key_values.values().cloned().collect(),
            allows_multiple: rule.multi_select,
        }),
    }
}

/// Checks that `weaker` allows `value` to override it. If an expression or a secret makes that impossible to tell yet,
/// returns the choices to check once the value is known.
fn check_override(name: &str, value: &str, weaker: &Definition<'_>, is_sensitive: bool) -> Result<Option<Choices>> {
    let Some(choices) = allowed_overrides(weaker) else {
        return Ok(None);
    };
    let rule = &weaker.options.r#override;
    if rule.r#type == OverrideType::NotAllowed {
        let message = format!("{} does not allow `{name}` to be overridden", weaker.level_label);
        return Err(Diagnostic::error(Code::OverrideNotAllowed, message)
            .help("remove it here, or change `options.override.type` there"));
    }
    if choices.allows(value) {
        return Ok(None);
    }
    let needs_evaluation = Template::may_be_in(value)
        || value.starts_with(SEALED)
        || choices.values.iter().any(|choice| Template::may_be_in(choice));
    if needs_evaluation {
        return Ok(Some(choices));
    }

    let help = if is_sensitive {
        "use one of its listed values".to_owned()
    } else {
        let choice_names = rule.restricted_values.iter().chain(rule.restricted_key_values.keys());
        format!("use one of: {}", list(choice_names, 20))
    };
    let message = format!("{} does not allow this value for `{name}`", weaker.level_label);
    Err(Diagnostic::error(Code::OverrideRestricted, message).help(help))
}

/// Parses a value that may contain expressions.
///
/// JSON and HCL are parsed before the expressions in them are evaluated, so that an expression's result cannot add
/// structure. A value that is one expression and nothing else is not parsed, and gets the type of its result.
fn parse_value(text: &str, value_type: ValueType) -> Result<Json> {
    if value_type != ValueType::Text && is_single_expression(text.trim()) {
        return Ok(text.trim().into());
    }
    parse_literal(text, value_type)
}

fn is_single_expression(text: &str) -> bool {
    Template::may_be_in(text) && Template::parse_checked(text, Syntax::Spec).is_ok_and(|template| template.is_whole())
}

/// Parses text as `value_type`, and gives expressions no special treatment.
pub fn parse_literal(text: &str, value_type: ValueType) -> Result<Json> {
    match value_type {
        ValueType::Text | ValueType::Expression => Ok(text.into()),
        ValueType::Hcl => hcl_value(text),
        ValueType::Json => serde_json::from_str(text).map_err(|error| {
            let message = format!("the value is not JSON, from its column {}", error.column());
            Diagnostic::error(Code::InvalidValue, message).help("put text in double quotes, or set `valueType: text`")
        }),
    }
}
