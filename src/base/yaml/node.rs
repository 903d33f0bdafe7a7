//! The tree of a parsed YAML document, in which every node knows where it is written.

use std::ops::Range;

use super::scalar;
use crate::base::{Json, Position, Result};

#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub at: Position,
    /// For a scalar, the bytes that spell it, quotes included. For a map or a list, an empty range at its start.
    /// An alias has the range of its anchor.
    pub bytes: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Content {
    Scalar(Scalar),
    List(Vec<Node>),
    /// Keys are scalars, and merge keys are already expanded.
    Map(Vec<(Node, Node)>),
}

#[derive(Clone, Debug)]
pub struct Scalar {
    pub text: String,
    pub style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// The scalar has no quotes, so its type follows from its spelling.
    Plain,
    /// The scalar is quoted, or tagged as text.
    Text,
    /// The scalar is a `|` or `>` block.
    Block,
}

impl Node {
    /// Creates a node that is written nowhere.
    pub fn new(content: Content) -> Self {
        Self {
            content,
            at: Position { line: 1, column: 1 },
            bytes: 0..0,
        }
    }

    /// Creates a scalar that is text, whatever it looks like.
    pub fn from_text(text: &str) -> Self {
        Self::new(Content::Scalar(Scalar {
            text: text.to_owned(),
            style: Style::Text,
        }))
    }

    pub fn from_json(json: &Json) -> Self {
        let content = match json {
            Json::String(text) => return Self::from_text(text),
            Json::Array(items) => Content::List(items.iter().map(Self::from_json).collect()),
            Json::Object(map) => {
                let entries = map
                    .iter()
                    .map(|(key, value)| (Self::from_text(key), Self::from_json(value)));
                Content::Map(entries.collect())
            }
            other => Content::Scalar(Scalar {
                text: other.to_string(),
                style: Style::Plain,
            }),
        };
        Self::new(content)
    }

    /// Removes a key from a map, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Content::Map(entries) = &mut self.content else {
            return None;
        };
        let index = entries.iter().position(|(name, _)| name.text() == Some(key))?;
        Some(entries.remove(index).1)
    }

    /// Sets a key of a map. Any other node is left as it is, for a later check to report.
    pub fn insert(&mut self, key: &str, value: Self) {
        self.remove(key);
        if let Content::Map(entries) = &mut self.content {
            entries.push((Self::from_text(key), value));
        }
    }

    /// Counts the nodes and the bytes of text in this node, as a measure of its size.
    pub fn size(&self) -> usize {
        let inner: usize = match &self.content {
            Content::Scalar(scalar) => scalar.text.len(),
            Content::List(items) => items.iter().map(Self::size).sum(),
            Content::Map(entries) => entries.iter().map(|(key, value)| key.size() + value.size()).sum(),
        };
        1 + inner
    }

    /// Returns a scalar's text as it was written, whatever its type.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(scalar) => Some(&scalar.text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar(Scalar { text, style: Style::Plain }) if scalar::is_null(text))
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => &[],
        }
    }

    /// Finds the entry with this key, or else one whose key differs only in case.
    pub fn entry(&self, key: &str) -> Option<&(Node, Node)> {
        let entries = self.entries();
        if let Some(exact) = entries.iter().find(|(name, _)| name.text() == Some(key)) {
            return Some(exact);
        }
        entries
            .iter()
            .find(|(name, _)| name.text().is_some_and(|name| name.eq_ignore_ascii_case(key)))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|(_, value)| value)
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key).filter(|value| !value.is_null())?.text()
    }

    /// Returns the position that a JSON pointer leads to, or else that of its nearest parent that is written.
    pub fn locate(&self, pointer: &str) -> Position {
        let mut node = self;
        let mut at = self.at;
        for segment in pointer.split('/').skip(1) {
            let segment = segment.replace("~1", "/").replace("~0", "~");
            if let Some((key, value)) = node.entry(&segment) {
                node = value;
                at = key.at;
            } else if let Ok(index) = segment.parse::<usize>()
                && let Some(item) = node.items().get(index)
            {
                node = item;
                at = item.at;
            } else if segment != "0" {
                // The search goes on past index 0, because a lone value may stand for a list of one.
                break;
            }
        }
        at
    }

    /// Converts the node to the value that kubectl would read.
    pub fn to_json(&self) -> Result<Json> {
        match &self.content {
            Content::Scalar(Scalar {
                text,
                style: Style::Plain,
            }) => scalar::resolve(text).map_err(|error| error.position(self.at)),
            Content::Scalar(scalar) => Ok(scalar.text.as_str().into()),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => {
                let mut map = serde_json::Map::new();
                for (key, value) in entries {
                    // Keys that are spelled differently may still collide: `on` and `yes` are both the key "true".
                    let name = crate::base::text::plain(&key.to_json()?);
                    if map.insert(name.clone(), value.to_json()?).is_some() {
                        return Err(super::mistakes::duplicate(&name, None, key.at));
                    }
                }
                Ok(map.into())
            }
        }
    }
}
