//! A variable after precedence, and its value once what it reads is known.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::base::{Diagnostic, Json, Result, Value};
use crate::expr::{Scope, Syntax, Template};

/// The key in `providerOptions` below which values keep their types and their nulls.
pub const HELM_VALUES: &str = "values";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    pub name: String,
    /// Text anywhere in it may hold expressions.
    pub value: Json,
    pub sensitive: bool,
    pub immutable: bool,
    /// Restrictions that can be checked only once expressions have values.
    pub choices: Vec<Choices>,
    /// The level that gave the value.
    #[serde(skip)]
    pub from: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choices {
    pub values: Vec<String>,
    pub several: bool,
}

impl Choices {
    pub fn admit(&self, value: &str) -> bool {
        let listed = |value: &str| self.values.iter().any(|choice| choice == value);
        match serde_json::from_str::<Vec<Json>>(value) {
            Ok(chosen) if self.several => chosen.iter().all(|one| listed(&crate::base::text::plain(one))),
            _ => listed(value),
        }
    }
}

impl Bound {
    pub fn plain(name: &str, text: &str) -> Self {
        Self {
            name: name.into(),
            value: text.into(),
            sensitive: false,
            immutable: false,
            choices: Vec::new(),
            from: Arc::default(),
        }
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Value> {
        let name = &self.name;
        let value =
            evaluate(&self.value, scope, Syntax::Spec, false).map_err(|error| error.context(format!("`{name}`")))?;
        for choices in self.choices.iter().filter(|_| !value.has_unknown()) {
            let allowed = choices.values.iter().map(|choice| Template::evaluate_text(choice, Syntax::Spec, scope));
            let allowed = allowed.collect::<Result<Vec<_>>>()?;
            let evaluated =
                Choices { values: allowed.iter().map(Value::expose_text).collect(), several: choices.several };
            if !allowed.iter().any(Value::has_unknown) && !evaluated.admit(&value.expose_text()) {
                return Err(Diagnostic::error(
                    "override-restricted",
                    format!("the value of `{name}` is not one of its choices"),
                )
                .help("see `options.override` where it is declared"));
            }
        }
        Ok(value.secret_if(self.sensitive))
    }

    pub fn as_env(&self, scope: &Scope) -> Result<(String, Value)> {
        Ok((self.name.clone(), as_text(self.evaluate(scope)?)))
    }

    /// The content is in base64.
    pub fn as_file(&self, scope: &Scope) -> Result<(String, Value)> {
        let value = self.evaluate(scope)?;
        if value.has_unknown() {
            return Ok((self.name.clone(), value));
        }
        let text = value.expose_text();
        let bytes = match self.value.as_str().is_some_and(Template::may_be_in) {
            true => text.into_bytes(),
            false => STANDARD.decode(text.split_whitespace().collect::<String>()).map_err(|_| {
                Diagnostic::error("invalid-value", format!("the data of the file `{}` is not base64", self.name))
                    .help("encode it")
            })?,
        };
        Ok((self.name.clone(), Value::Text(STANDARD.encode(bytes)).secret_if(value.has_secret())))
    }
}

pub fn evaluate(json: &Json, scope: &Scope, syntax: Syntax, text_only: bool) -> Result<Value> {
    Ok(match json {
        Json::String(text) if text_only => as_text(Template::evaluate_text(text, syntax, scope)?),
        Json::String(text) => Template::evaluate_text(text, syntax, scope)?,
        Json::Array(items) => {
            Value::List(items.iter().map(|item| evaluate(item, scope, syntax, text_only)).collect::<Result<_>>()?)
        }
        Json::Object(map) => {
            let entries = map.iter().map(|(key, item)| match text_only && key == HELM_VALUES {
                true => Ok((key.clone(), evaluate(item, scope, Syntax::Source, false)?)),
                false => Ok((key.clone(), evaluate(item, scope, syntax, text_only)?)),
            });
            Value::Map(entries.collect::<Result<_>>()?)
        }
        other => other.clone().into(),
    })
}

pub(super) fn as_text(value: Value) -> Value {
    if value.has_unknown() { Value::Unknown } else { Value::Text(value.expose_text()).secret_if(value.has_secret()) }
}
