//! Writes YAML that kubectl reads back unchanged.
//!
//! serde_yaml cannot do this job: it leaves strings such as `yes` and `1_000` unquoted, and kubectl reads those as a
//! boolean and a number.

use super::scalar;
use crate::base::Json;

/// A parser looks no further ahead than this for the `:` after a key, unless the key follows a `?`.
const LONGEST_KEY: usize = 1024;

/// Writes one document in block style.
pub fn emit(value: &Json) -> String {
    let mut out = String::new();
    write_block(value, 0, &mut out);
    out
}

/// Writes a value on one line, in a form that is valid at any place in a document.
pub fn inline(value: &Json) -> String {
    let mut out = String::new();
    for c in value.to_string().chars() {
        if needs_escape(c) {
            out.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            out.push(c);
        }
    }
    out
}

/// JSON allows these characters unescaped, but YAML refuses them or reads them as line breaks.
fn needs_escape(c: char) -> bool {
    matches!(
        c,
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
    )
}

/// Writes text as a scalar, with quotes only if block style needs them.
pub fn quote(text: &str) -> String {
    let is_safe_unquoted = text.starts_with(|c: char| c.is_alphanumeric() || "/_(".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && text.chars().all(is_printable)
        && scalar::resolve(text).is_ok_and(|value| value.is_string());
    if is_safe_unquoted {
        text.to_owned()
    } else {
        inline(&text.into())
    }
}

/// Writes `value` from the current column. Any further lines start at column `indent`.
fn write_block(value: &Json, indent: usize, out: &mut String) {
    let padding = " ".repeat(indent);
    match value {
        Json::Object(entries) if !entries.is_empty() => {
            for (index, (key, item)) in entries.iter().enumerate() {
                if index > 0 {
                    out.push_str(&padding);
                }
                write_key(key, &padding, out);
                if has_children(item) {
                    out.extend(["\n", &padding, "  "]);
                } else {
                    out.push(' ');
                }
                write_block(item, indent + 2, out);
            }
        }
        Json::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push_str(&padding);
                }
                out.push_str("- ");
                write_block(item, indent + 2, out);
            }
        }
        Json::String(text) if indent > 0 && fits_literal_block(text) => write_literal_block(text, &padding, out),
        Json::String(text) => out.extend([&quote(text), "\n"]),
        other => out.extend([&inline(other), "\n"]),
    }
}

fn write_key(key: &str, padding: &str, out: &mut String) {
    let key = quote(key);
    if key.len() < LONGEST_KEY {
        out.extend([&key, ":"]);
    } else {
        out.extend(["? ", &key, "\n", padding, ":"]);
    }
}

fn write_literal_block(text: &str, padding: &str, out: &mut String) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        if !line.is_empty() {
            out.extend([padding, line]);
        }
        out.push('\n');
    }
}

fn has_children(value: &Json) -> bool {
    match value {
        Json::Object(entries) => !entries.is_empty(),
        Json::Array(items) => !items.is_empty(),
        _ => false,
    }
}

/// Whether `text` has several lines, and would be read back unchanged from a `|` block.
fn fits_literal_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.lines().all(|line| line.is_empty() || !line.trim().is_empty())
        && text.chars().all(|c| is_printable(c) || matches!(c, '\n' | '\t'))
}

fn is_printable(c: char) -> bool {
    c.is_alphanumeric() || c.is_ascii_graphic() || c == ' '
}
