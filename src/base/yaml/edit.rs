//! Sets one value in a file, and leaves every other byte as it is.

use std::ops::Range;

use super::{Content, Node, Style, inline, parse, quote};
use crate::base::{Code, Diagnostic, Json, Limits, Result};

/// One step of the path to a value.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(&'a str),
    /// Selects the item of a list that has this `name`, or that is this text.
    Named(&'a str),
    /// Selects an item of a list that exists.
    Index(usize),
}

/// Returns the node at `path`, if there is one.
pub fn find<'n>(node: &'n Node, path: &[Step<'_>]) -> Option<&'n Node> {
    let Some((step, rest)) = path.split_first() else {
        return Some(node);
    };
    let child = match *step {
        Step::Key(key) => node.get(key)?,
        Step::Named(name) => node.items().iter().find(|item| has_name(item, name))?,
        Step::Index(index) => node.items().get(index)?,
    };
    find(child, rest)
}

pub(super) fn has_name(item: &Node, name: &str) -> bool {
    item.text().or(item.text_at("name")) == Some(name)
}

/// Sets the value at `path` in one document of `text`, and adds whatever is missing along the path.
///
/// The result is parsed again, so an edit that would change anything else fails.
pub fn set(text: &str, document: usize, path: &[Step<'_>], value: &str) -> Result<String> {
    let limits = Limits::default();
    let before = parse(text, &limits)?;
    let root = before.get(document).ok_or_else(cannot_edit)?;
    let editor = Editor {
        text,
        value,
        is_json: text.trim_start().starts_with('{'),
    };
    let edited = editor.edit(root, path).ok_or_else(cannot_edit)?;

    let mut expected: Vec<Json> = before.iter().map(to_untyped_json).collect();
    set_in_json(&mut expected[document], path, value);
    match parse(&edited, &limits) {
        Ok(after) if after.iter().map(to_untyped_json).eq(expected) => Ok(edited),
        _ => Err(cannot_edit()),
    }
}

pub(super) fn cannot_edit() -> Diagnostic {
    let message = "the value cannot be set without changing another, as when an anchor shares it";
    Diagnostic::error(Code::CannotEdit, message).help("edit the file by hand")
}

/// Writes `value` into `text`. Each editing method returns the whole new text, or `None` if it cannot make the edit.
struct Editor<'a> {
    text: &'a str,
    value: &'a str,
    is_json: bool,
}

impl Editor<'_> {
    fn edit(&self, node: &Node, path: &[Step<'_>]) -> Option<String> {
        match (&node.content, path) {
            (Content::Scalar(_), _) if node.bytes.is_empty() => None,
            (Content::Scalar(scalar), []) => self.replace_scalar(node, scalar.style),
            (Content::Scalar(_), _) if node.is_null() => self.replace(node.bytes.clone(), &self.flow(path)),
            (Content::Scalar(_), [Step::Key(_), ..]) => self.expand_name(node, path),
            (Content::Map(_), [Step::Key(key), rest @ ..]) => self.edit_map(node, key, rest),
            (Content::List(items), [Step::Index(index), rest @ ..]) => self.edit(items.get(*index)?, rest),
            (Content::List(items), [Step::Named(name), rest @ ..]) => {
                match items.iter().find(|item| has_name(item, name)) {
                    Some(item) => self.edit(item, rest),
                    None => self.prepend_item(node, path),
                }
            }
            _ => None,
        }
    }

    /// Replaces a scalar, and keeps its kind of quotes where the new value allows that.
    fn replace_scalar(&self, node: &Node, style: Style) -> Option<String> {
        if style == Style::Block {
            return self.replace_block(node);
        }
        let new = match self.text[node.bytes.clone()].chars().next() {
            Some('\'') if !self.value.contains(char::is_control) => format!("'{}'", self.value.replace('\'', "''")),
            Some('"') => inline(&self.value.into()),
            _ => self.flow_scalar(self.value),
        };
        self.replace(node.bytes.clone(), &new)
    }

    /// Replaces a `|` or `>` block with its header, unless the header has a comment, which would be lost.
    fn replace_block(&self, node: &Node) -> Option<String> {
        let mut all = super::parse::scalars(self.text, &Limits::default()).ok()?.into_iter();
        let (_, block) = all.find(|(_, bytes)| bytes.contains(&node.bytes.start))?;
        if self.text[block.clone()].lines().next()?.contains('#') {
            return None;
        }
        self.replace(block, &self.flow_scalar(self.value))
    }

    /// Turns a scalar, which is short for `{name: TEXT}`, into that map with one more entry.
    fn expand_name(&self, node: &Node, path: &[Step<'_>]) -> Option<String> {
        let name = &self.text[node.bytes.clone()];
        self.replace(node.bytes.clone(), &self.flow_with_name(name, path))
    }

    fn edit_map(&self, map: &Node, key: &str, rest: &[Step<'_>]) -> Option<String> {
        let Some((name, value)) = map.entry(key) else {
            return self.add_entry(map, format!("{}: {}", self.flow_scalar(key), self.flow(rest)));
        };
        let is_value_omitted = value.bytes.is_empty() && value.is_null();
        if !is_value_omitted {
            return self.edit(value, rest);
        }
        let after_colon = name.bytes.end + self.text[name.bytes.end..].find(':')? + 1;
        self.insert(after_colon, &format!(" {}", self.flow(rest)))
    }

    /// Adds an entry after the last one whose value is a scalar on its key's line, or else at the start of the map.
    fn add_entry(&self, map: &Node, entry: String) -> Option<String> {
        let is_flow = self.is_flow(map);
        let new_line_at = |key: &Node| format!("{}{}", self.line_break(), " ".repeat(key.at.column - 1));
        let last_simple = map.entries().iter().rfind(|(key, value)| is_simple_entry(key, value));
        if let Some((key, value)) = last_simple {
            return if is_flow {
                self.insert(value.bytes.end, &format!(", {entry}"))
            } else {
                self.insert(self.line_end(value.bytes.end), &(new_line_at(key) + &entry))
            };
        }
        match map.entries().first() {
            Some((key, _)) if is_flow => self.insert(key.bytes.start, &(entry + ", ")),
            Some((key, _)) => self.insert(key.bytes.start, &(entry + &new_line_at(key))),
            None => self.insert(map.bytes.start + 1, &entry),
        }
    }

    /// Adds the item that the first step of `path` names, at the start of the list.
    fn prepend_item(&self, list: &Node, path: &[Step<'_>]) -> Option<String> {
        let in_brackets = self.flow(path);
        let item = &in_brackets[1..in_brackets.len() - 1];
        let after_bracket = list.bytes.start + 1;
        match list.items().first() {
            None => self.insert(after_bracket, item),
            Some(_) if self.is_flow(list) => self.insert(after_bracket, &format!("{item}, ")),
            Some(first) => {
                let dash = self.text[..first.bytes.start].rfind('-')?;
                let indent = self.text[..dash].rsplit('\n').next()?;
                self.insert(dash, &format!("- {item}{}{indent}", self.line_break()))
            }
        }
    }

    /// Writes the new value in flow style, nested in the maps and lists that `path` describes.
    fn flow(&self, path: &[Step<'_>]) -> String {
        match path {
            [] => self.flow_scalar(self.value),
            [Step::Key(key), rest @ ..] => format!("{{{}: {}}}", self.flow_scalar(key), self.flow(rest)),
            [Step::Named(_)] => format!("[{}]", self.flow_scalar(self.value)),
            [Step::Named(name), rest @ ..] => format!("[{}]", self.flow_with_name(&self.flow_scalar(name), rest)),
            [Step::Index(_), rest @ ..] => format!("[{}]", self.flow(rest)),
        }
    }

    /// Like `flow` for a path that starts with a key, with a `name` entry added in front. `name` is YAML already.
    fn flow_with_name(&self, name: &str, path: &[Step<'_>]) -> String {
        let map = self.flow(path);
        let after_brace = &map[1..];
        format!("{{{}: {name}, {after_brace}", self.flow_scalar("name"))
    }

    fn flow_scalar(&self, text: &str) -> String {
        if self.is_json || text.contains([',', '[', ']', '{', '}', ':']) {
            inline(&text.into())
        } else {
            quote(text)
        }
    }

    fn is_flow(&self, collection: &Node) -> bool {
        self.text
            .get(collection.bytes.start..)
            .is_some_and(|rest| rest.starts_with(['{', '[']))
    }

    fn line_break(&self) -> &'static str {
        if self.text.contains("\r\n") { "\r\n" } else { "\n" }
    }

    fn line_end(&self, offset: usize) -> usize {
        match self.text[offset..].find(['\r', '\n']) {
            Some(distance) => offset + distance,
            None => self.text.len(),
        }
    }

    fn insert(&self, offset: usize, new: &str) -> Option<String> {
        self.replace(offset..offset, new)
    }

    fn replace(&self, range: Range<usize>, new: &str) -> Option<String> {
        Some([self.text.get(..range.start)?, new, self.text.get(range.end..)?].concat())
    }
}

/// Whether the value is a scalar that is written on its key's line and is not a block.
fn is_simple_entry(key: &Node, value: &Node) -> bool {
    matches!(&value.content, Content::Scalar(scalar) if scalar.style != Style::Block)
        && value.at.line == key.at.line
        && !value.bytes.is_empty()
}

/// Converts a tree to JSON in which every scalar except null is a string.
pub(super) fn to_untyped_json(node: &Node) -> Json {
    match &node.content {
        _ if node.is_null() => Json::Null,
        Content::Scalar(scalar) => scalar.text.as_str().into(),
        Content::List(items) => items.iter().map(to_untyped_json).collect(),
        Content::Map(entries) => entries
            .iter()
            .map(|(key, value)| (key.text().unwrap_or_default().to_owned(), to_untyped_json(value)))
            .collect(),
    }
}

/// Makes the same edit in JSON, which gives the result that the edited text must parse to.
fn set_in_json(json: &mut Json, path: &[Step<'_>], value: &str) {
    match path {
        [] => *json = value.into(),
        [Step::Key(key), rest @ ..] => {
            let mut map = match json.take() {
                Json::Object(map) => map,
                Json::String(name) => [("name".to_owned(), name.into())].into_iter().collect(),
                _ => serde_json::Map::new(),
            };
            let key = match map.keys().find(|known| known.eq_ignore_ascii_case(key)) {
                Some(known) => known.clone(),
                None => (*key).to_owned(),
            };
            set_in_json(map.entry(key).or_insert(Json::Null), rest, value);
            *json = map.into();
        }
        [Step::Index(index), rest @ ..] => {
            if let Some(item) = json.get_mut(index) {
                set_in_json(item, rest, value);
            }
        }
        [Step::Named(name), rest @ ..] => {
            let mut items = match json.take() {
                Json::Array(items) => items,
                _ => Vec::new(),
            };
            let index = match items.iter().position(|item| *item == *name || item["name"] == *name) {
                Some(index) => index,
                None => {
                    items.insert(0, (*name).into());
                    0
                }
            };
            set_in_json(&mut items[index], rest, value);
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
        assert_eq!(
            edit("# c\nspec:\n  version:   'v1'  # why\n"),
            "# c\nspec:\n  version:   '1.20'  # why\n"
        );
        assert_eq!(edit("spec: {version: v1, a: b}"), "spec: {version: \"1.20\", a: b}");
        assert_eq!(
            edit("spec:\r\n  a: b # x\r\n  c: [d]\r\n"),
            "spec:\r\n  a: b # x\r\n  version: \"1.20\"\r\n  c: [d]\r\n"
        );
        assert_eq!(
            edit("spec:\n  version: |\n    one\n    two\n  # next\n  a: b\n"),
            "spec:\n  version: \"1.20\"\n  # next\n  a: b\n"
        );
        assert_eq!(edit("spec: shop\n"), "spec: {name: shop, version: \"1.20\"}\n");
        assert_eq!(edit("spec:\n  version:\nb: 1\n"), "spec:\n  version: \"1.20\"\nb: 1\n");
        assert_eq!(
            edit("{\"spec\": {\"a\": 1}}"),
            "{\"spec\": {\"a\": 1, \"version\": \"1.20\"}}"
        );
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
        assert_eq!(
            edit("variables: []\n"),
            "variables: [{name: image, value: \"shop:2\"}]\n"
        );
        assert_eq!(
            edit("stage: x\n"),
            "stage: x\nvariables: [{name: image, value: \"shop:2\"}]\n"
        );
    }

    #[test]
    fn a_shared_value_is_left_alone() {
        assert_eq!(
            set("a: &v v1\nversion: *v\n", 0, &[Key("version")], "v2")
                .unwrap_err()
                .code,
            Code::CannotEdit
        );
    }
}
