//! Fills a combination's items into the `$(each.NAME.KEY)$` references of a set's `environment`.
//!
//! This works on the parsed document, so an item's text can never change the document's structure.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::Items;
use crate::base::text::{pointer_segment, suggest};
use crate::base::yaml::{Content, Node};
use crate::base::{Code, Diagnostic, Position, Result};

/// One step of a reference: `.key`, `."any key"`, `[0]`, or `[each.tier.name]` for a key that another item gives.
const STEP: &str = r#"\.([\w-]+)|\."([^"]*)"|\[(\d+)\]|\[each((?:\.[\w-]+)+)\]"#;

static STEP_PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(STEP).expect("a fixed pattern"));
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"\$\(\s*each((?:{STEP})+)\s*\)\$")).expect("a fixed pattern"));

/// Returns the generator and the key of its item for each reference in a text, including one inside another's brackets.
pub fn keys_read_by(text: &str) -> Vec<(String, String)> {
    let mut pending: Vec<&str> = REFERENCE
        .captures_iter(text)
        .filter_map(|found| Some(found.get(1)?.as_str()))
        .collect();
    let mut read = Vec::new();
    while let Some(steps) = pending.pop() {
        let mut keys = Vec::new();
        for step in STEP_PATTERN.captures_iter(steps) {
            pending.extend(step.get(4).map(|inner| inner.as_str()));
            keys.extend(step.iter().skip(1).flatten().next().map(|key| key.as_str().to_owned()));
        }
        let mut keys = keys.into_iter();
        read.push((keys.next().unwrap_or_default(), keys.next().unwrap_or_default()));
    }
    read
}

/// A reference in a text, with what it leads to.
pub(super) struct Resolved<'a> {
    /// The bytes of the text that spell the reference.
    pub range: Range<usize>,
    /// The generator's name, followed by the keys and indexes within its item.
    pub path: Vec<String>,
    pub value: &'a Node,
}

pub(super) struct Filler<'a> {
    pub items: &'a Items,
}

impl<'a> Filler<'a> {
    /// Returns a copy of `node` with its references filled in. Each mistake comes with its JSON pointer.
    pub fn fill(&self, node: &Node, pointer: &str, mistakes: &mut Vec<(String, Diagnostic)>) -> Node {
        let content = match &node.content {
            Content::Scalar(scalar) => match self.fill_scalar(&scalar.text) {
                Ok(Some(value)) => return moved_to(value, node.at),
                Ok(None) => return node.clone(),
                Err(error) => {
                    mistakes.push((pointer.to_owned(), error));
                    return node.clone();
                }
            },
            Content::List(items) => {
                let filled = items.iter().enumerate();
                let filled = filled.map(|(index, item)| self.fill(item, &format!("{pointer}/{index}"), mistakes));
                Content::List(filled.collect())
            }
            Content::Map(entries) => {
                let mut filled = Vec::new();
                for (key, value) in entries {
                    let pointer = format!("{pointer}/{}", pointer_segment(key.text().unwrap_or_default()));
                    filled.push((self.fill(key, &pointer, mistakes), self.fill(value, &pointer, mistakes)));
                }
                Content::Map(filled)
            }
        };
        Node {
            content,
            at: node.at,
            bytes: node.bytes.clone(),
        }
    }

    /// Returns the size that `node` will have once it is filled, without filling it.
    pub fn filled_size(&self, node: &Node) -> usize {
        let added: usize = self
            .references_in(node)
            .iter()
            .map(|reference| reference.value.size())
            .sum();
        node.size() + added
    }

    /// Returns every reference in a node that can be resolved.
    pub fn references_in(&self, node: &Node) -> Vec<Resolved<'a>> {
        match &node.content {
            Content::Scalar(scalar) => self.resolve_all(&scalar.text).unwrap_or_default(),
            Content::List(items) => items.iter().flat_map(|item| self.references_in(item)).collect(),
            Content::Map(entries) => {
                let nodes = entries.iter().flat_map(|(key, value)| [key, value]);
                nodes.flat_map(|node| self.references_in(node)).collect()
            }
        }
    }

    /// Returns `None` for a text with no reference. A text that is one reference takes the type of its value.
    fn fill_scalar(&self, text: &str) -> Result<Option<Node>> {
        match &self.resolve_all(text)?[..] {
            [] => Ok(None),
            [only] if only.range.len() == text.len() => Ok(Some(only.value.clone())),
            _ => Ok(Some(Node::from_text(&self.fill_text(text)?))),
        }
    }

    pub fn fill_text(&self, text: &str) -> Result<String> {
        let mut filled = String::new();
        let mut consumed = 0;
        for reference in self.resolve_all(text)? {
            filled += &text[consumed..reference.range.start];
            filled += as_text(reference.value, &reference.path)?;
            consumed = reference.range.end;
        }
        Ok(filled + &text[consumed..])
    }

    pub fn resolve_all(&self, text: &str) -> Result<Vec<Resolved<'a>>> {
        let mut resolved = Vec::new();
        if !text.contains("each") {
            return Ok(resolved);
        }
        for reference in REFERENCE.captures_iter(text) {
            let path = self.parse_path(&reference[1])?;
            resolved.push(Resolved {
                range: reference.get_match().range(),
                value: self.look_up(&path)?,
                path,
            });
        }
        Ok(resolved)
    }

    fn parse_path(&self, steps: &str) -> Result<Vec<String>> {
        let mut path = Vec::new();
        for step in STEP_PATTERN.captures_iter(steps) {
            if let Some(inner_steps) = step.get(4) {
                let inner_path = self.parse_path(inner_steps.as_str())?;
                path.push(as_text(self.look_up(&inner_path)?, &inner_path)?.to_owned());
            } else if let Some(key) = step.iter().skip(1).flatten().next() {
                path.push(key.as_str().to_owned());
            }
        }
        Ok(path)
    }

    fn look_up(&self, path: &[String]) -> Result<&'a Node> {
        let missing = |depth: usize, known: Vec<&str>| {
            let parent = [&["each".to_owned()], &path[..depth]].concat().join(".");
            let key = &path[depth];
            Diagnostic::error(Code::UnknownReference, format!("`{parent}` has no `{key}`")).help(suggest(
                key,
                known,
                "give every item that key, with null for no value",
            ))
        };
        let generators = || self.items.keys().map(String::as_str).collect();
        let mut node = &self.items.get(&path[0]).ok_or_else(|| missing(0, generators()))?.values;
        for (depth, key) in path.iter().enumerate().skip(1) {
            let known = || node.entries().iter().filter_map(|(name, _)| name.text()).collect();
            node = child(node, key).ok_or_else(|| missing(depth, known()))?;
        }
        Ok(node)
    }
}

/// Returns the value of a map's key, or the item at a list's index.
pub(super) fn child<'n>(node: &'n Node, key: &str) -> Option<&'n Node> {
    node.get(key).or_else(|| node.items().get(key.parse::<usize>().ok()?))
}

fn as_text<'n>(value: &'n Node, path: &[String]) -> Result<&'n str> {
    value.text().filter(|_| !value.is_null()).ok_or_else(|| {
        Diagnostic::error(Code::ExpressionType, format!("`each.{}` is not text", path.join(".")))
            .help("a map, a list or null can only be a whole value")
    })
}

/// Gives a node, and all that is in it, the position of the reference that it replaces. It may come from another file.
fn moved_to(mut node: Node, at: Position) -> Node {
    node.at = at;
    node.content = match node.content {
        Content::List(items) => Content::List(items.into_iter().map(|item| moved_to(item, at)).collect()),
        Content::Map(entries) => {
            let moved = entries
                .into_iter()
                .map(|(key, value)| (moved_to(key, at), moved_to(value, at)));
            Content::Map(moved.collect())
        }
        scalar @ Content::Scalar(_) => scalar,
    };
    node
}
