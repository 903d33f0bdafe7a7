//! Writes YAML that kubectl reads back unchanged. serde_yaml leaves `yes` and `1_000` unquoted, which it does not.

use super::scalar;
use crate::base::Json;

/// A reader looks no further ahead for the `:`, unless the key follows a `?`.
const LONGEST_KEY: usize = 1024;

/// One block-style document.
pub fn emit(value: &Json) -> String {
    let mut out = String::new();
    block(value, 0, &mut out);
    out
}

/// A value on one line, fit for any place in a document.
pub fn inline(value: &Json) -> String {
    // JSON allows these raw, while YAML takes them for line breaks or refuses them.
    let special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut out = String::new();
    for c in value.to_string().chars() {
        if special(c) { out.push_str(&format!("\\u{:04x}", u32::from(c))) } else { out.push(c) }
    }
    out
}

/// Text as a scalar, in quotes only where it needs them in block style.
pub fn quote(text: &str) -> String {
    let safe = text.starts_with(|c: char| c.is_alphanumeric() || "/_(".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && text.chars().all(|c| c.is_alphanumeric() || c.is_ascii_graphic() || c == ' ')
        && scalar::resolve(text).is_ok_and(|value| value.is_string());
    if safe { text.to_owned() } else { inline(&text.into()) }
}

/// Writes `value` from the current column; further lines start at `indent`.
fn block(value: &Json, indent: usize, out: &mut String) {
    let pad = " ".repeat(indent);
    match value {
        Json::Object(entries) if !entries.is_empty() => {
            for (index, (key, item)) in entries.iter().enumerate() {
                let key = quote(key);
                let key = if key.len() < LONGEST_KEY { key } else { format!("? {key}\n{pad}") };
                out.extend([if index == 0 { "" } else { &pad }, &key, ":"]);
                let nested = item.as_object().is_some_and(|map| !map.is_empty())
                    || item.as_array().is_some_and(|list| !list.is_empty());
                out.extend(if nested { ["\n", &pad, "  "] } else { [" ", "", ""] });
                block(item, indent + 2, out);
            }
        }
        Json::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.extend([if index == 0 { "" } else { &pad }, "- "]);
                block(item, indent + 2, out);
            }
        }
        Json::String(text) if indent > 0 && fits_literal(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                out.extend([if line.is_empty() { "" } else { &pad }, line, "\n"]);
            }
        }
        Json::String(text) => out.extend([&quote(text), "\n"]),
        other => out.extend([&inline(other), "\n"]),
    }
}

fn fits_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.lines().all(|line| line.is_empty() || !line.trim().is_empty())
        && text.chars().all(|c| c.is_alphanumeric() || c.is_ascii_graphic() || matches!(c, ' ' | '\n' | '\t'))
}
