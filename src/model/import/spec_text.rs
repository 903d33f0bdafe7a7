//! Writes a spec as a person would: the keys in their usual order, and short collections on one line.

use crate::base::{Json, json, yaml};

const MAX_LINE_CHARS: usize = 120;

/// The keys that come first in a map, in this order. The others follow by name, and then `LAST_KEYS`.
const FIRST_KEYS: [&str; 14] = [
    "apiVersion",
    "group",
    "kind",
    "metadata",
    "name",
    "key",
    "target",
    "dependsOn",
    "provider",
    "repositoryOptions",
    "namespace",
    "repository",
    "chart",
    "version",
];
const LAST_KEYS: [&str; 3] = ["helm", "resources", "values"];

pub fn spec_text(spec: &Json) -> String {
    let mut out = String::new();
    write_block(spec, 0, &mut out);
    out
}

/// Writes a collection from the current column. Any further lines start at column `indent`.
fn write_block(value: &Json, indent: usize, out: &mut String) {
    let padding = " ".repeat(indent);
    let is_list = value.is_array();
    let lines: Vec<(String, &Json)> = if is_list {
        json::items(value).iter().map(|item| ("-".to_owned(), item)).collect()
    } else {
        let entries = ordered_entries(value).into_iter();
        entries
            .map(|(key, item)| (format!("{}:", yaml::quote(key)), item))
            .collect()
    };
    for (index, (prefix, item)) in lines.into_iter().enumerate() {
        if index > 0 {
            out.push_str(&padding);
        }
        out.push_str(&prefix);
        let room = MAX_LINE_CHARS.saturating_sub(indent + prefix.len() + 1);
        if item.is_string() {
            out.push_str(&text_after_prefix(item, &padding));
        } else if let Some(line) = one_line(item, 0).filter(|line| line.len() <= room || !has_children(item)) {
            out.extend([" ", &line, "\n"]);
        } else {
            let before_first_line = if is_list {
                " ".to_owned()
            } else {
                format!("\n{padding}  ")
            };
            out.push_str(&before_first_line);
            write_block(item, indent + 2, out);
        }
    }
}

/// Formats text to follow `-` or a key. Text of several lines becomes a literal block, if it can be one.
fn text_after_prefix(text: &Json, padding: &str) -> String {
    let list_item = yaml::emit(&Json::Array(vec![text.clone()]));
    let mut out = String::new();
    for (index, line) in list_item["-".len()..].split_inclusive('\n').enumerate() {
        if index > 0 && line != "\n" {
            out.push_str(padding);
        }
        out.push_str(line);
    }
    out
}

fn has_children(value: &Json) -> bool {
    json::children(value).next().is_some()
}

/// Returns a value in flow style, unless it is nested too deeply to read well or has text of several lines.
fn one_line(value: &Json, depth: usize) -> Option<String> {
    if depth >= 2 && has_children(value) {
        return None;
    }
    match value {
        Json::Object(_) => {
            let mut entries = Vec::new();
            for (key, item) in ordered_entries(value) {
                entries.push(format!("{}: {}", flow_text(key), one_line(item, depth + 1)?));
            }
            Some(format!("{{{}}}", entries.join(", ")))
        }
        Json::Array(items) => {
            let items: Option<Vec<String>> = items.iter().map(|item| one_line(item, depth + 1)).collect();
            Some(format!("[{}]", items?.join(", ")))
        }
        Json::String(text) if text.contains('\n') => None,
        Json::String(text) => Some(flow_text(text)),
        other => Some(yaml::inline(other)),
    }
}

fn flow_text(text: &str) -> String {
    if text.contains([',', '[', ']', '{', '}', ':', '?']) {
        yaml::inline(&text.into())
    } else {
        yaml::quote(text)
    }
}

fn ordered_entries(map: &Json) -> Vec<(&String, &Json)> {
    let rank = |key: &str| {
        let among_last = LAST_KEYS.iter().position(|last| *last == key);
        let among_first = FIRST_KEYS.iter().position(|first| *first == key);
        (among_last, among_first.unwrap_or(FIRST_KEYS.len()))
    };
    let mut entries: Vec<_> = json::entries(map).collect();
    entries.sort_by_key(|(key, _)| rank(key));
    entries
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::Limits;
    use crate::model::import::scan::documents;

    #[test]
    fn awkward_values_are_read_back_unchanged() {
        let texts = json!([
            "yes",
            "1_000",
            "a, b",
            "a: b",
            "",
            " x",
            "one\n\ntwo\n",
            "one\n two",
            "\n",
            "{x}",
            "#",
            "~"
        ]);
        let spec = json!({"kind": "X", "apiVersion": "v", "spec": {
            "values": {"texts": texts, "short": ["a,b", "on", 1.5, null], "a: b": {}, "deep": [[[1]], {"x": [{"y": []}]}]},
            "patch": "- op: add\n  path: /a\n",
        }});
        let text = spec_text(&spec);
        assert!(
            text.starts_with("apiVersion: v\nkind: X\nspec:\n  patch: |\n    - op: add\n"),
            "{text}"
        );
        assert_eq!(documents(text.as_bytes(), &Limits::default()).unwrap(), [spec]);
    }
}
