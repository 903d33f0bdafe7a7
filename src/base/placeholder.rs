//! Values that cannot be shown, once they have been written into text.
//!
//! Inside trueup such a value is `Value::Unknown` or `Value::Secret`. A template or an outside program takes only text,
//! so there it travels as a placeholder. This file is the one place that finds a placeholder in text again.

use super::{Json, MASK, UNKNOWN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    /// It stands for an output that will exist only after an apply.
    Unknown,
    /// It stands for a secret that was masked, or that an offline command does not read.
    Secret,
}

impl Placeholder {
    pub fn text(self) -> &'static str {
        match self {
            Self::Unknown => UNKNOWN,
            Self::Secret => MASK,
        }
    }

    /// The placeholder that makes up the whole of `text`, if one does.
    pub fn of(text: &str) -> Option<Self> {
        [Self::Unknown, Self::Secret]
            .into_iter()
            .find(|placeholder| placeholder.text() == text)
    }

    pub fn is_in(self, text: &str) -> bool {
        text.contains(self.text())
    }

    /// Whether any key or string in `json` has this placeholder.
    pub fn is_in_json(self, json: &Json) -> bool {
        match json {
            Json::String(text) => self.is_in(text),
            Json::Array(items) => items.iter().any(|item| self.is_in_json(item)),
            Json::Object(map) => map.iter().any(|(key, value)| self.is_in(key) || self.is_in_json(value)),
            Json::Null | Json::Bool(_) | Json::Number(_) => false,
        }
    }

    pub fn any_in(text: &str) -> bool {
        Self::Unknown.is_in(text) || Self::Secret.is_in(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_placeholder_is_found_in_keys_and_nested_strings() {
        assert!(Placeholder::Unknown.is_in_json(&json!({"a": [format!("x-{UNKNOWN}")]})));
        assert!(Placeholder::Secret.is_in_json(&json!({MASK: 1})));
        assert!(!Placeholder::Secret.is_in_json(&json!({"a": UNKNOWN})));
        assert_eq!(Placeholder::of(UNKNOWN), Some(Placeholder::Unknown));
        assert_eq!(Placeholder::of(&format!("x-{UNKNOWN}")), None);
    }
}
