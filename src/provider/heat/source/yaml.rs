//! Parses YAML as Heat does. Unlike kubectl, Heat reads `y` and `1e3` as text, and keeps `1.0` as a float.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Map;

use crate::base::text::plain;
use crate::base::yaml::{self, Content, Node, Scalar, Style};
use crate::base::{Code, Diagnostic, Json, Limits, Result};

static INTEGER: LazyLock<Regex> = LazyLock::new(|| signed("0b[01_]+|0[0-7_]+|0|[1-9][0-9_]*|0x[0-9a-fA-F_]+"));
static BASE_60: LazyLock<Regex> = LazyLock::new(|| signed("[1-9][0-9_]*(:[0-5]?[0-9])+"));
static FLOAT: LazyLock<Regex> = LazyLock::new(|| signed(r"([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?"));

/// Compiles a pattern that matches a whole number literal with an optional sign.
fn signed(unsigned: &str) -> Regex {
    Regex::new(&format!("^[-+]?(?:{unsigned})$")).expect("a test uses each pattern")
}

/// Parses a file that must have at most one document. An empty file gives an empty map.
pub fn parse_document(bytes: &[u8], limits: &Limits) -> Result<Json> {
    let text = yaml::decode(bytes)?;
    let documents = yaml::parse(&text, limits)?;
    let mut documents = documents.iter().filter(|node| !node.is_null());
    let Some(first) = documents.next() else {
        return Ok(Json::Object(Map::new()));
    };
    if let Some(second) = documents.next() {
        let message = "Heat reads one document from a file, and this is a second";
        let error = Diagnostic::error(Code::InvalidTemplate, message).help("move it to a file of its own");
        return Err(error.position(second.at));
    }
    // Heat reads a file that starts with a brace as JSON, where `1e3` is a number.
    serde_json::from_str(&text).or_else(|_| to_json(first))
}

fn to_json(node: &Node) -> Result<Json> {
    match &node.content {
        Content::Scalar(Scalar {
            text,
            style: Style::Plain,
        }) => unquoted_scalar_to_json(node, text),
        Content::Scalar(_) => node.to_json(),
        Content::List(items) => items.iter().map(to_json).collect(),
        Content::Map(entries) => {
            let mut map = Map::new();
            for (key, value) in entries {
                // Keys that are written differently, such as `yes` and `true`, can have the same value.
                if map.insert(plain(&to_json(key)?), to_json(value)?).is_some() {
                    let error = Diagnostic::error(Code::DuplicateKey, "Heat reads this key as an earlier one");
                    return Err(error.help("put both in quotes").position(key.at));
                }
            }
            Ok(map.into())
        }
    }
}

fn unquoted_scalar_to_json(node: &Node, text: &str) -> Result<Json> {
    if matches!(text, "y" | "Y" | "n" | "N") {
        return Ok(text.into());
    }
    if INTEGER.is_match(text) {
        return node.to_json();
    }
    if BASE_60.is_match(text) {
        return Ok(parse_base_60(text).map_or_else(|| text.into(), Json::from));
    }
    if FLOAT.is_match(text) {
        return Ok(text.replace('_', "").parse::<f64>().map_or(Json::Null, Json::from));
    }
    // Anything else that kubectl reads as a number is text to Heat.
    match node.to_json()? {
        Json::Number(_) => Ok(text.into()),
        value => Ok(value),
    }
}

/// Parses a YAML 1.1 base 60 integer, such as `22:22`. Returns `None` if it overflows.
fn parse_base_60(text: &str) -> Option<i64> {
    let digits = text.trim_start_matches(['+', '-']).replace('_', "");
    let mut magnitude: i64 = 0;
    for part in digits.split(':') {
        magnitude = magnitude.checked_mul(60)?.checked_add(part.parse().ok()?)?;
    }
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_have_the_types_that_heat_gives_them() {
        let text = "a: [y, N, yes, 1e3, 1.0, 1.5e+3, 010, 089, 0o7, 0x1F, 1_000, 22:22, 2015-04-30, ~]\n80: x";
        let expected = json!([
            "y",
            "N",
            true,
            "1e3",
            1.0,
            1500.0,
            8,
            "089",
            "0o7",
            31,
            1000,
            1342,
            "2015-04-30",
            null
        ]);
        assert_eq!(
            parse_document(text.as_bytes(), &Limits::default()).unwrap(),
            json!({"a": expected, "80": "x"})
        );
        assert_eq!(
            parse_document(b"{\"a\": 1e3}", &Limits::default()).unwrap(),
            json!({"a": 1000.0})
        );
        assert_eq!(
            parse_document(b"a: 1\n---\nb: 2", &Limits::default()).unwrap_err().line,
            Some(3)
        );
    }
}
