//! Builds trees from the parser's events, expanding aliases and enforcing the limits on size and depth.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;
use granit_parser::{Event, ScalarStyle, Span, Tag};

use super::mapping::{RepeatedKeys, build_map};
use super::mistakes::position;
use super::{Content, Node, Scalar, Style, shield};
use crate::base::{Code, Diagnostic, Limits, Position, Result};

/// For the limit on aliases, a long scalar counts as one more node for each run of this many bytes.
const BYTES_PER_NODE: usize = 64;

/// Whatever the limit says, aliases may copy this many nodes for each one that is written out.
const COPIES_PER_WRITTEN_NODE: usize = 10;

// The estimated memory of a node, first in this tree and then as JSON. A scalar also takes twice its text.
const SCALAR_MEMORY: usize = 200;
const LIST_MEMORY: usize = 450;
const MAP_MEMORY: usize = 850;

/// The parser gives this anchor id to a node that has no anchor.
const NO_ANCHOR: usize = 0;

pub struct Builder<'a> {
    limits: &'a Limits,
    repeated_keys: RepeatedKeys,
    documents: Vec<Node>,
    /// The lists and maps that have started and not yet ended, outermost first.
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, (Node, Size)>,
    written_nodes: usize,
    copied_nodes: usize,
    /// The estimated memory of the documents that have not been taken yet.
    documents_memory: usize,
    /// The estimated memory of `anchors`.
    anchors_memory: usize,
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    depth: usize,
    memory: usize,
}

struct OpenCollection {
    at: Position,
    start: usize,
    anchor: usize,
    /// In a map, keys and values alternate.
    children: Vec<Node>,
    children_size: Size,
}

impl<'a> Builder<'a> {
    pub fn new(limits: &'a Limits, repeated_keys: RepeatedKeys) -> Self {
        Self {
            limits,
            repeated_keys,
            documents: Vec::new(),
            open: Vec::new(),
            anchors: HashMap::new(),
            written_nodes: 0,
            copied_nodes: 0,
            documents_memory: 0,
            anchors_memory: 0,
        }
    }

    pub fn into_documents(self) -> Vec<Node> {
        self.documents
    }

    /// Removes and returns a document that has just ended, so that it no longer counts toward the limit on memory.
    pub fn take_document(&mut self) -> Option<Node> {
        let document = self.documents.pop()?;
        self.documents_memory = 0;
        Some(document)
    }

    pub fn handle(&mut self, event: Event<'_>, span: &Span) -> Result<()> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let size = Size {
                    nodes: 1 + value.len() / BYTES_PER_NODE,
                    depth: 0,
                    memory: SCALAR_MEMORY + 2 * value.len(),
                };
                self.written_nodes += size.nodes;
                self.count_memory(size.memory)?;
                let node = Node {
                    content: Content::Scalar(build_scalar(value, style, tag.as_deref())?),
                    at: position(span.start),
                    bytes: span.byte_range().unwrap_or_default(),
                };
                self.add(node, size, anchor_id)
            }
            Event::Alias { anchor_id, .. } => self.expand_alias(anchor_id),
            Event::SequenceStart { anchor_id, .. } => self.open_collection(span, anchor_id, LIST_MEMORY),
            Event::MappingStart { anchor_id, .. } => self.open_collection(span, anchor_id, MAP_MEMORY),
            Event::SequenceEnd { .. } => self.close_collection(|items| Ok(Content::List(items))),
            Event::MappingEnd { .. } => {
                let repeated_keys = self.repeated_keys;
                self.close_collection(|children| build_map(children, repeated_keys))
            }
            _ => Ok(()),
        }
    }

    fn expand_alias(&mut self, anchor: usize) -> Result<()> {
        // An anchor is recorded only when its node ends, so one that is missing here is still open.
        let Some(&(_, size)) = self.anchors.get(&anchor) else {
            let error = Diagnostic::error(Code::YamlSyntax, "an alias refers to the value that contains it");
            return Err(error.help("move the alias out of its anchor"));
        };
        self.count_copy(size)?;
        self.count_memory(size.memory)?;
        self.check_depth(size.depth)?;
        let (node, _) = &self.anchors[&anchor];
        self.add(node.clone(), size, NO_ANCHOR)
    }

    fn open_collection(&mut self, span: &Span, anchor: usize, memory: usize) -> Result<()> {
        self.written_nodes += 1;
        self.count_memory(memory)?;
        self.open.push(OpenCollection {
            at: position(span.start),
            start: span.start.byte_offset().unwrap_or_default(),
            anchor,
            children: Vec::new(),
            children_size: Size {
                memory,
                ..Size::default()
            },
        });
        self.check_depth(0)
    }

    fn close_collection(&mut self, build: impl FnOnce(Vec<Node>) -> Result<Content>) -> Result<()> {
        let Some(collection) = self.open.pop() else {
            return Ok(());
        };
        let size = Size {
            nodes: collection.children_size.nodes + 1,
            depth: collection.children_size.depth + 1,
            memory: collection.children_size.memory,
        };
        let node = Node {
            content: build(collection.children)?,
            at: collection.at,
            bytes: collection.start..collection.start,
        };
        self.add(node, size, collection.anchor)
    }

    /// Adds a finished node to the innermost open collection, or as a document if there is none.
    fn add(&mut self, node: Node, size: Size, anchor: usize) -> Result<()> {
        if anchor != NO_ANCHOR {
            self.count_copy(size)?;
            self.anchors_memory += size.memory;
            self.count_memory(0)?;
            self.anchors.insert(anchor, (node.clone(), size));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.children_size.nodes += size.nodes;
                parent.children_size.memory += size.memory;
                parent.children_size.depth = parent.children_size.depth.max(size.depth);
                parent.children.push(node);
            }
            None => self.documents.push(node),
        }
        Ok(())
    }

    fn count_copy(&mut self, size: Size) -> Result<()> {
        self.copied_nodes += size.nodes;
        let budget = self
            .limits
            .yaml_alias_nodes
            .max(self.written_nodes * COPIES_PER_WRITTEN_NODE);
        Limits::check(self.copied_nodes, budget, "nodes from YAML aliases", "yamlAliasNodes")
    }

    fn count_memory(&mut self, bytes: usize) -> Result<()> {
        self.documents_memory += bytes;
        Limits::check(
            self.documents_memory + self.anchors_memory,
            self.limits.document_memory,
            "bytes of memory for a YAML document",
            "documentMemory",
        )
    }

    fn check_depth(&self, extra_levels: usize) -> Result<()> {
        let depth = self.open.len() + extra_levels;
        Limits::check(depth, self.limits.yaml_depth, "levels of YAML nesting", "yamlDepth")
    }
}

/// Builds a scalar. A standard tag such as `!!int` counts for more than the way in which the scalar is quoted.
pub fn build_scalar(value: Cow<'_, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar> {
    let mut text = if style.is_omitted() {
        String::new()
    } else {
        shield::restore_builtins(value.into_owned())
    };
    let standard_tag = tag.filter(|tag| tag.handle() == "tag:yaml.org,2002:").map(Tag::suffix);
    let style = match standard_tag {
        Some("int" | "float" | "bool" | "null" | "merge") => Style::Plain,
        Some("binary") => {
            text = decode_binary(text)?;
            Style::Text
        }
        _ if style.is_literal() || style.is_folded() => Style::Block,
        _ if style.is_plain() && tag.is_none() => Style::Plain,
        _ => Style::Text,
    };
    Ok(Scalar { text, style })
}

fn decode_binary(mut encoded: String) -> Result<String> {
    encoded.retain(|c| !c.is_whitespace());
    let bytes = base64::engine::general_purpose::STANDARD
        .decode(&encoded)
        .map_err(|_| {
            Diagnostic::error(Code::YamlValue, "a `!!binary` value is not base64").help("encode it, or drop the tag")
        })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
