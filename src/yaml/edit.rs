//! Sets one value in a file, and leaves every other byte as it is.

use super::{Content, Node, Style, inline, parse, quote};
use crate::base::{Diagnostic, Json, Limits, Result};

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(&'a str),
    /// The item of a list that has this `name`, or is this text.
    Named(&'a str),
}

/// What is missing along `path` is added. The result is read back, so an edit that would change anything else fails.
pub fn set(text: &str, document: usize, path: &[Step<'_>], value: &str) -> Result<String> {
    let limits = Limits::default();
    let before = parse(text, &limits)?;
    let edited = before.get(document).and_then(|root| edit(text, root, path, value));
    let mut expected: Vec<Json> = before.iter().map(as_text).collect();
    expected.get_mut(document).into_iter().for_each(|root| put(root, path, value));
    let fits = |edited: &String| parse(edited, &limits).is_ok_and(|after| after.iter().map(as_text).eq(expected));
    edited.filter(fits).ok_or_else(|| {
        Diagnostic::error(
            "cannot-edit",
            "the value cannot be set without changing another, as when an anchor shares it",
        )
        .help("edit the file by hand")
    })
}

fn edit(text: &str, node: &Node, path: &[Step<'_>], value: &str) -> Option<String> {
    let splice = |from: usize, to: usize, new: &str| Some([text.get(..from)?, new, text.get(to..)?].concat());
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let is_flow = text.get(node.bytes.start..).is_some_and(|rest| rest.starts_with(['{', '[']));
    let is_json = text.trim_start().starts_with('{');
    let written = |path: &[Step<'_>]| flow(path, value, is_json);
    match (&node.content, path) {
        (Content::Scalar(_), _) if node.bytes.is_empty() => None,
        (Content::Scalar(scalar), []) => {
            let new = match text[node.bytes.clone()].chars().next() {
                Some('\'') if !value.contains(char::is_control) => format!("'{}'", value.replace('\'', "''")),
                Some('"') => inline(&value.into()),
                _ if scalar.style == Style::Block => return None,
                _ => written(&[]),
            };
            splice(node.bytes.start, node.bytes.end, &new)
        }
        (Content::Scalar(_), _) if node.is_null() => splice(node.bytes.start, node.bytes.end, &written(path)),
        // Text alone stood for `{name: TEXT}`.
        (Content::Scalar(_), [Step::Key(_), ..]) => {
            let name = format!("{{{}: {}, ", word("name", is_json), &text[node.bytes.clone()]);
            splice(node.bytes.start, node.bytes.end, &(name + &written(path)[1..]))
        }
        (Content::Map(entries), [Step::Key(key), rest @ ..]) => {
            match node.entry(key) {
                Some((name, inner)) if inner.bytes.is_empty() && inner.is_null() => {
                    let colon = name.bytes.end + text[name.bytes.end..].find(':')? + 1;
                    return splice(colon, colon, &format!(" {}", written(rest)));
                }
                Some((_, inner)) => return edit(text, inner, rest, value),
                None => {}
            }
            let entry = format!("{}: {}", word(key, is_json), written(rest));
            let on_one_line = entries.iter().rev().find(|(name, inner)| {
                matches!(&inner.content, Content::Scalar(scalar) if scalar.style != Style::Block)
                    && inner.at.line == name.at.line
                    && !inner.bytes.is_empty()
            });
            let indent = |name: &Node| format!("{line_break}{}", " ".repeat(name.at.column - 1));
            let (at, new) = match (on_one_line, entries.first()) {
                (Some((_, inner)), _) if is_flow => (inner.bytes.end, format!(", {entry}")),
                (Some((name, inner)), _) => (
                    inner.bytes.end
                        + text[inner.bytes.end..].find(['\r', '\n']).unwrap_or(text.len() - inner.bytes.end),
                    indent(name) + &entry,
                ),
                (None, Some((name, _))) => {
                    (name.bytes.start, if is_flow { entry + ", " } else { entry + &indent(name) })
                }
                (None, None) => (node.bytes.start + 1, entry),
            };
            splice(at, at, &new)
        }
        (Content::List(items), [Step::Named(name), rest @ ..]) => {
            if let Some(item) = items.iter().find(|item| item.text().or(item.text_at("name")) == Some(name)) {
                return edit(text, item, rest, value);
            }
            let item = written(path);
            let item = &item[1..item.len() - 1];
            let Some(first) = items.first().filter(|_| !is_flow) else {
                return splice(
                    node.bytes.start + 1,
                    node.bytes.start + 1,
                    &format!("{item}{}", if items.is_empty() { "" } else { ", " }),
                );
            };
            let dash = text[..first.bytes.start].rfind('-')?;
            let indent = text[..dash].rsplit('\n').next()?;
            splice(dash, dash, &format!("- {item}{line_break}{indent}"))
        }
        _ => None,
    }
}

/// `value` below `path`, in flow style.
fn flow(path: &[Step<'_>], value: &str, is_json: bool) -> String {
    match path {
        [] => word(value, is_json),
        [Step::Key(key), rest @ ..] => format!("{{{}: {}}}", word(key, is_json), flow(rest, value, is_json)),
        [Step::Named(name), rest @ ..] => {
            format!("[{{{}: {}, {}]", word("name", is_json), word(name, is_json), &flow(rest, value, is_json)[1..])
        }
    }
}

fn word(text: &str, is_json: bool) -> String {
    if is_json || text.contains([',', '[', ']', '{', '}', ':']) { inline(&text.into()) } else { quote(text) }
}

/// The tree with every scalar as its text.
fn as_text(node: &Node) -> Json {
    match &node.content {
        _ if node.is_null() => Json::Null,
        Content::Scalar(scalar) => scalar.text.as_str().into(),
        Content::List(items) => items.iter().map(as_text).collect(),
        Content::Map(entries) => {
            entries.iter().map(|(key, value)| (key.text().unwrap_or_default().to_owned(), as_text(value))).collect()
        }
    }
}

fn put(json: &mut Json, path: &[Step<'_>], value: &str) {
    let Some((step, rest)) = path.split_first() else { return *json = value.into() };
    match (*step, json.take()) {
        (Step::Key(key), old) => {
            let mut map = match old {
                Json::Object(map) => map,
                Json::String(name) => [("name".to_owned(), name.into())].into_iter().collect(),
                _ => serde_json::Map::new(),
            };
            let key = map.keys().find(|known| known.eq_ignore_ascii_case(key)).map_or(key.to_owned(), String::clone);
            put(map.entry(key).or_insert(Json::Null), rest, value);
            *json = map.into();
        }
        (Step::Named(name), old) => {
            let mut items = old.as_array().cloned().unwrap_or_default();
            let at = items.iter().position(|item| *item == name || item["name"] == name).unwrap_or_else(|| {
                items.insert(0, name.into());
                0
            });
            put(&mut items[at], rest, value);
            *json = items.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Step::{Key, Named};
    use super::*;

    #[test]
    fn a_value_is_replaced_in_its_own_style() {
        let edit = |text: &str| set(text, 0, &[Key("spec"), Key("version")], "1.20").unwrap();
        assert_eq!(edit("# c\nspec:\n  version:   'v1'  # why\n"), "# c\nspec:\n  version:   '1.20'  # why\n");
        assert_eq!(edit("spec: {version: v1, a: b}"), "spec: {version: \"1.20\", a: b}");
        assert_eq!(
            edit("spec:\r\n  a: b # x\r\n  c: [d]\r\n"),
            "spec:\r\n  a: b # x\r\n  version: \"1.20\"\r\n  c: [d]\r\n"
        );
        assert_eq!(edit("spec: shop\n"), "spec: {name: shop, version: \"1.20\"}\n");
        assert_eq!(edit("spec:\n  version:\nb: 1\n"), "spec:\n  version: \"1.20\"\nb: 1\n");
        assert_eq!(edit("{\"spec\": {\"a\": 1}}"), "{\"spec\": {\"a\": 1, \"version\": \"1.20\"}}");
    }

    #[test]
    fn a_named_item_is_found_or_added() {
        let edit = |text: &str| set(text, 0, &[Key("variables"), Named("image"), Key("value")], "shop:2").unwrap();
        assert_eq!(
            edit("variables:\n- name: image\n  value: shop:1\n"),
            "variables:\n- name: image\n  value: \"shop:2\"\n"
        );
        assert_eq!(
            edit("variables:\n  - name: a\n"),
            "variables:\n  - {name: image, value: \"shop:2\"}\n  - name: a\n"
        );
        assert_eq!(edit("variables: []\n"), "variables: [{name: image, value: \"shop:2\"}]\n");
        assert_eq!(edit("stage: x\n"), "stage: x\nvariables: [{name: image, value: \"shop:2\"}]\n");
    }

    #[test]
    fn a_shared_value_is_left_alone() {
        assert_eq!(set("a: &v v1\nversion: *v\n", 0, &[Key("version")], "v2").unwrap_err().code, "cannot-edit");
    }
}
