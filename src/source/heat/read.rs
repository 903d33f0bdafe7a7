//! YAML as Heat reads it. It differs from kubectl's: `y` and `1e3` are text, and `1.0` stays a fraction.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::text::plain;
use crate::base::{Diagnostic, Json, Limits, Result};
use crate::yaml::{self, Content, Node, Scalar, Style};

static INTEGER: LazyLock<Regex> = LazyLock::new(|| pattern("0b[01_]+|0[0-7_]+|0|[1-9][0-9_]*|0x[0-9a-fA-F_]+"));
static BASE_60: LazyLock<Regex> = LazyLock::new(|| pattern("[1-9][0-9_]*(:[0-5]?[0-9])+"));
static FRACTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?"));

fn pattern(unsigned: &str) -> Regex {
    Regex::new(&format!("^[-+]?(?:{unsigned})$")).expect("a test uses each pattern")
}

/// The file's one document.
pub fn document(bytes: &[u8], limits: &Limits) -> Result<Json> {
    let text = yaml::decode(bytes)?;
    let documents = yaml::parse(&text, limits)?;
    let mut documents = documents.iter().filter(|node| !node.is_null());
    let Some(first) = documents.next() else { return Ok(Json::Object(Default::default())) };
    if let Some(second) = documents.next() {
        let error = Diagnostic::error("invalid-template", "Heat reads one document from a file, and this is a second");
        return Err(error.help("move it to a file of its own").position(second.at));
    }
    // Heat reads a file that starts with a brace as JSON, where `1e3` is a number.
    serde_json::from_str(&text).or_else(|_| value(first))
}

fn value(node: &Node) -> Result<Json> {
    match &node.content {
        Content::Scalar(Scalar { text, style: Style::Plain }) => match text.as_str() {
            "y" | "Y" | "n" | "N" => Ok(text.as_str().into()),
            _ if INTEGER.is_match(text) => node.to_json(),
            _ if BASE_60.is_match(text) => Ok(base_60(text).unwrap_or_else(|| text.as_str().into())),
            _ if FRACTION.is_match(text) => Ok(text.replace('_', "").parse::<f64>().map_or(Json::Null, Json::from)),
            _ => node.to_json().map(|json| if json.is_number() { text.as_str().into() } else { json }),
        },
        Content::Scalar(_) => node.to_json(),
        Content::List(items) => items.iter().map(value).collect(),
        Content::Map(entries) => {
            let mut map = serde_json::Map::new();
            for (key, item) in entries {
                if map.insert(plain(&value(key)?), value(item)?).is_some() {
                    let error = Diagnostic::error("duplicate-key", "Heat reads this key as an earlier one");
                    return Err(error.help("put both in quotes").position(key.at));
                }
            }
            Ok(map.into())
        }
    }
}

fn base_60(text: &str) -> Option<Json> {
    let digits = text.trim_start_matches(['+', '-']).replace('_', "");
    let size = digits.split(':').try_fold(0i64, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?))?;
    Some(if text.starts_with('-') { -size } else { size }.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_have_the_types_that_heat_gives_them() {
        let text = "a: [y, N, yes, 1e3, 1.0, 1.5e+3, 010, 089, 0o7, 0x1F, 1_000, 22:22, 2015-04-30, ~]\n80: x";
        let expected = json!(["y", "N", true, "1e3", 1.0, 1500.0, 8, "089", "0o7", 31, 1000, 1342, "2015-04-30", null]);
        assert_eq!(document(text.as_bytes(), &Limits::default()).unwrap(), json!({"a": expected, "80": "x"}));
        assert_eq!(document(b"{\"a\": 1e3}", &Limits::default()).unwrap(), json!({"a": 1000.0}));
        assert_eq!(document(b"a: 1\n---\nb: 2", &Limits::default()).unwrap_err().line, Some(3));
    }
}
