//! The value of a variable or an output: JSON in which any part may be secret or not yet known.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Json, MASK, Secret, decoy};

/// The text that is shown for a value that will exist only after an apply.
pub const UNKNOWN: &str = "(known after apply)";

/// A JSON value whose parts may also be secret or unknown.
///
/// The serde form exposes secrets, so it is only for digests and the sealed store. Show users `masked()`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Null,
    Bool(bool),
    Number(serde_json::Number),
    Text(String),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
    Secret(#[serde(serialize_with = "Secret::store")] Secret<Box<Value>>),
    Unknown,
}

impl Value {
    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    /// Marks the value as secret if `secret` is true. An unknown value stays unknown.
    pub fn secret_if(self, secret: bool) -> Self {
        match self {
            Self::Secret(_) | Self::Unknown => self,
            _ if secret => Self::Secret(Secret::new(Box::new(self))),
            _ => self,
        }
    }

    pub fn has_secret(&self) -> bool {
        self.any(&|value| matches!(value, Self::Secret(_)))
    }

    pub fn has_unknown(&self) -> bool {
        self.any(&|value| matches!(value, Self::Unknown))
    }

    /// Whether `test` is true of this value or of any value nested in it.
    fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        if test(self) {
            return true;
        }
        match self {
            Self::List(items) => items.iter().any(|item| item.any(test)),
            Self::Map(entries) => entries.values().any(|item| item.any(test)),
            Self::Secret(inner) => inner.expose().any(test),
            _ => false,
        }
    }

    /// Returns the outermost secret parts of the value.
    pub fn secrets(&self) -> Vec<&Self> {
        match self {
            Self::Secret(_) => vec![self],
            Self::List(items) => items.iter().flat_map(Self::secrets).collect(),
            Self::Map(entries) => entries.values().flat_map(Self::secrets).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns every string in the secret parts of the value.
    pub fn secret_texts(&self) -> Vec<String> {
        let exposed: Json = self.secrets().into_iter().map(Self::expose).collect();
        super::json::scalars(&exposed)
            .into_iter()
            .filter_map(|(_, scalar)| Some(scalar.as_str()?.to_owned()))
            .collect()
    }

    /// Replaces `old` with `new` in the secret parts only. A short `old` is replaced only where it is the whole string.
    pub fn replace_secret(&mut self, old: &str, new: &str) {
        self.replace_within(false, old, new);
    }

    fn replace_within(&mut self, is_secret: bool, old: &str, new: &str) {
        const MIN_SUBSTRING_BYTES: usize = 4;
        match self {
            Self::Text(text) if is_secret && (old.len() >= MIN_SUBSTRING_BYTES || text == old) => {
                *text = text.replace(old, new);
            }
            Self::List(items) => {
                for item in items {
                    item.replace_within(is_secret, old, new);
                }
            }
            Self::Map(entries) => {
                for item in entries.values_mut() {
                    item.replace_within(is_secret, old, new);
                }
            }
            Self::Secret(secret) => {
                let mut inner = secret.expose().clone();
                inner.replace_within(true, old, new);
                *secret = Secret::new(inner);
            }
            _ => {}
        }
    }

    /// Returns a copy in which each string and whole number in the secret parts is replaced with a decoy.
    pub fn with_decoys(&self) -> Self {
        self.decoys_within(false)
    }

    fn decoys_within(&self, is_secret: bool) -> Self {
        match self {
            Self::Text(text) if is_secret => Self::Text(decoy(text)),
            Self::Number(number) if is_secret => match decoy(&number.to_string()).parse() {
                Ok(replacement) => Self::Number(replacement),
                Err(_) => self.clone(),
            },
            Self::List(items) => Self::List(items.iter().map(|item| item.decoys_within(is_secret)).collect()),
            Self::Map(entries) => Self::map(entries.iter().map(|(key, item)| (key, item.decoys_within(is_secret)))),
            Self::Secret(secret) => secret.expose().decoys_within(true).secret_if(true),
            _ => self.clone(),
        }
    }

    /// Converts the value to JSON with its secrets masked, so that it can be shown.
    pub fn masked(&self) -> Json {
        self.to_json(false)
    }

    /// Converts the value to JSON with its secrets in the clear, for a provider to send.
    pub fn expose(&self) -> Json {
        self.to_json(true)
    }

    /// Returns a string without quotes, and any other value as compact JSON. Secrets are in the clear.
    pub fn expose_text(&self) -> String {
        super::text::plain(&self.expose())
    }

    fn to_json(&self, expose: bool) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => number.clone().into(),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(|item| item.to_json(expose)).collect(),
            Self::Map(entries) => entries
                .iter()
                .map(|(key, item)| (key.clone(), item.to_json(expose)))
                .collect(),
            Self::Secret(inner) if expose => inner.expose().to_json(true),
            Self::Secret(_) => MASK.into(),
            Self::Unknown => UNKNOWN.into(),
        }
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) => Self::Number(number),
            Json::String(text) => Self::Text(text),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(entries) => Self::map(entries.into_iter().map(|(key, item)| (key, item.into()))),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
