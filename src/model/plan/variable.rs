//! Defines a variable whose precedence has been resolved, and evaluates the expressions in its value.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::base::expr::{Scope, Syntax, Template};
use crate::base::text::plain;
use crate::base::{Code, Diagnostic, Json, Result, Value};

/// The key in `providerOptions` below which values keep their types and their nulls, as Helm values must.
pub const HELM_VALUES: &str = "values";

/// A variable with the value that won by precedence. Expressions in the value are not evaluated yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedVariable {
    pub name: String,
    /// The value as written. Any string in it may contain expressions.
    pub value: Json,
    pub sensitive: bool,
    pub immutable: bool,
    /// Restrictions on the value that can be checked only after expressions have been evaluated.
    pub choices: Vec<Choices>,
    /// The level of precedence that supplied the value.
    #[serde(skip)]
    pub level: Arc<str>,
}

/// The values that a restricted variable may take.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choices {
    pub values: Vec<String>,
    /// Whether the variable may be a JSON list of several of the values.
    #[serde(rename = "several")]
    pub allows_multiple: bool,
}

impl Choices {
    /// Returns whether `value` is one of the choices, or a list of choices where that is allowed.
    pub fn allows(&self, value: &str) -> bool {
        let is_choice = |text: &str| self.values.iter().any(|choice| choice == text);
        match serde_json::from_str::<Vec<Json>>(value) {
            Ok(elements) if self.allows_multiple => elements.iter().all(|element| is_choice(&plain(element))),
            _ => is_choice(value),
        }
    }
}

impl ResolvedVariable {
    /// Creates a variable that has a text value and no restrictions, and is not sensitive.
    pub fn from_text(name: &str, text: &str) -> Self {
        Self {
            name: name.into(),
            value: text.into(),
            sensitive: false,
            immutable: false,
            choices: Vec::new(),
            level: Arc::default(),
        }
    }

    /// Evaluates the value. If the result is known, it is also checked against the variable's choices.
    pub fn evaluate(&self, scope: &Scope) -> Result<Value> {
        let value = evaluate_json(&self.value, scope, Syntax::Spec, false)
            .map_err(|error| error.context(format!("`{}`", self.name)))?;
        if !value.has_unknown() {
            for choices in &self.choices {
                self.check_choices(&value, choices, scope)?;
            }
        }
        Ok(value.secret_if(self.sensitive))
    }

    /// Fails if `value` is not among `choices`. The check is skipped while any of the choices is still unknown.
    fn check_choices(&self, value: &Value, choices: &Choices, scope: &Scope) -> Result<()> {
        let allowed: Vec<Value> = choices
            .values
            .iter()
            .map(|choice| Template::evaluate_text(choice, Syntax::Spec, scope))
            .collect::<Result<_>>()?;
        let evaluated = Choices {
            values: allowed.iter().map(Value::expose_text).collect(),
            allows_multiple: choices.allows_multiple,
        };
        if allowed.iter().any(Value::has_unknown) || evaluated.allows(&value.expose_text()) {
            return Ok(());
        }
        let message = format!("the value of `{}` is not one of its choices", self.name);
        Err(Diagnostic::error(Code::OverrideRestricted, message).help("see `options.override` where it is declared"))
    }

    /// Evaluates the variable as an environment variable, and returns its name and its text.
    pub fn evaluate_as_env(&self, scope: &Scope) -> Result<(String, Value)> {
        Ok((self.name.clone(), into_text(self.evaluate(scope)?)))
    }

    /// Evaluates the variable as a file, and returns its path and its content in base64.
    ///
    /// A value with an expression gives the content itself. A literal value must be written in base64.
    pub fn evaluate_as_file(&self, scope: &Scope) -> Result<(String, Value)> {
        let value = self.evaluate(scope)?;
        if value.has_unknown() {
            return Ok((self.name.clone(), value));
        }
        let text = value.expose_text();
        let has_expression = self.value.as_str().is_some_and(Template::may_be_in);
        let bytes = if has_expression {
            text.into_bytes()
        } else {
            let encoded: String = text.split_whitespace().collect();
            STANDARD.decode(encoded).map_err(|_| {
                let message = format!("the data of the file `{}` is not base64", self.name);
                Diagnostic::error(Code::InvalidValue, message).help("encode it")
            })?
        };
        let content = Value::Text(STANDARD.encode(bytes)).secret_if(value.has_secret());
        Ok((self.name.clone(), content))
    }
}

/// Evaluates the expressions in every string of `json`.
///
/// If `text_only` is true, a string stays a string even if its expression has another type. Strings below the key
/// `HELM_VALUES` are the exception: they keep their expression's type, and use the syntax of source files.
pub fn evaluate_json(json: &Json, scope: &Scope, syntax: Syntax, text_only: bool) -> Result<Value> {
    match json {
        Json::String(text) => {
            let value = Template::evaluate_text(text, syntax, scope)?;
            Ok(if text_only { into_text(value) } else { value })
        }
        Json::Array(elements) => {
            let values = elements
                .iter()
                .map(|element| evaluate_json(element, scope, syntax, text_only));
            Ok(Value::List(values.collect::<Result<_>>()?))
        }
        Json::Object(object) => {
            let mut values = BTreeMap::new();
            for (key, child) in object {
                let value = if text_only && key == HELM_VALUES {
                    evaluate_json(child, scope, Syntax::Source, false)?
                } else {
                    evaluate_json(child, scope, syntax, text_only)?
                };
                values.insert(key.clone(), value);
            }
            Ok(Value::Map(values))
        }
        scalar => Ok(scalar.clone().into()),
    }
}

/// Converts a value to text. The result is unknown or secret if any part of the value is.
pub(super) fn into_text(value: Value) -> Value {
    if value.has_unknown() {
        Value::Unknown
    } else {
        Value::Text(value.expose_text()).secret_if(value.has_secret())
    }
}
