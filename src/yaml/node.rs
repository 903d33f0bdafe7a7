use std::ops::Range;

use super::scalar;
use crate::base::{Json, Position, Result};

#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub at: Position,
    /// Where a scalar is written, quotes included, or where a map or list starts. For an alias, its anchor's.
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
    /// Its type follows from its spelling.
    Plain,
    /// Quoted, or tagged as text.
    Text,
    Block,
}

impl Node {
    /// A scalar's text as it was written, whatever its type.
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

    /// The entry with this key, or else with one that differs only in case.
    pub fn entry(&self, key: &str) -> Option<&(Node, Node)> {
        let find = |same: fn(&str, &str) -> bool| {
            self.entries().iter().find(|(name, _)| name.text().is_some_and(|name| same(name, key)))
        };
        find(|a, b| a == b).or_else(|| find(str::eq_ignore_ascii_case))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|(_, value)| value)
    }

    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key).filter(|value| !value.is_null())?.text()
    }

    /// Where a JSON pointer leads, or its nearest parent that is written.
    pub fn locate(&self, pointer: &str) -> Position {
        let (mut node, mut at) = (self, self.at);
        for segment in pointer.split('/').skip(1) {
            let segment = segment.replace("~1", "/").replace("~0", "~");
            if let Some((key, value)) = node.entry(&segment) {
                (node, at) = (value, key.at);
            } else if let Some(item) = segment.parse().ok().and_then(|index: usize| node.items().get(index)) {
                (node, at) = (item, item.at);
            } else if segment != "0" {
                // A lone value may stand for a list of one.
                break;
            }
        }
        at
    }

    /// The value that kubectl would read.
    pub fn to_json(&self) -> Result<Json> {
        match &self.content {
            Content::Scalar(Scalar { text, style: Style::Plain }) => {
                scalar::resolve(text).map_err(|error| error.position(self.at))
            }
            Content::Scalar(scalar) => Ok(scalar.text.as_str().into()),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => {
                let mut map = serde_json::Map::new();
                for (key, value) in entries {
                    // `on` and `yes` are both the key "true".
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
