//! Reads a `.tf.json` file into the same outline as a file in HCL's native syntax.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::lexer::{Token, tokenize_json_string};
use super::outline::{Attribute, BlockHeader, Outline, block_kinds};
use crate::base::Json;

pub fn parse(text: &str) -> serde_json::Result<Outline> {
    let root: JsonNode = serde_json::from_str(text)?;
    let mut outline = Outline::default();
    add_body(&root, &[], &mut outline);
    Ok(outline)
}

/// A JSON value that keeps repeated keys, which HCL reads as several blocks.
#[derive(Deserialize)]
#[serde(untagged)]
enum JsonNode {
    Object(#[serde(deserialize_with = "deserialize_entries")] Vec<(String, JsonNode)>),
    List(Vec<JsonNode>),
    Scalar(Json),
}

fn deserialize_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, JsonNode)>, D::Error> {
    deserializer.deserialize_map(EntriesVisitor)
}

struct EntriesVisitor;

impl<'de> Visitor<'de> for EntriesVisitor {
    type Value = Vec<(String, JsonNode)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(entries)
    }
}

impl JsonNode {
    /// Returns the entries of an object, or of a list of objects, which HCL accepts wherever it accepts one object.
    /// Entries with the key `//` are comments and are left out.
    fn entries(&self) -> Vec<&(String, JsonNode)> {
        match self {
            Self::Object(entries) => entries.iter().filter(|(key, _)| key != "//").collect(),
            Self::List(items) => items.iter().flat_map(Self::entries).collect(),
            Self::Scalar(_) => Vec::new(),
        }
    }

    /// Appends the tokens that the value would have in the native syntax. Objects get square brackets, as lists do,
    /// because no reader of these tokens tells the two apart.
    fn push_tokens(&self, tokens: &mut Vec<Token>) {
        match self {
            Self::Scalar(Json::String(text)) => tokens.extend(tokenize_json_string(text)),
            Self::Scalar(scalar) => tokens.push(Token::Word(scalar.to_string())),
            Self::List(items) => {
                tokens.push(Token::Open('['));
                for item in items {
                    item.push_tokens(tokens);
                    tokens.push(Token::Symbol(','));
                }
                tokens.push(Token::Close);
            }
            Self::Object(entries) => {
                tokens.push(Token::Open('['));
                for (key, value) in entries {
                    tokens.extend(tokenize_json_string(key));
                    tokens.push(Token::Symbol('='));
                    value.push_tokens(tokens);
                    tokens.push(Token::Newline);
                }
                tokens.push(Token::Close);
            }
        }
    }
}

/// Returns how many labels the block under `key` has, or `None` if `key` is an attribute. JSON does not show the
/// difference, so it has to come from OpenTofu's schema.
fn block_label_count(enclosing_blocks: &[BlockHeader], key: &str) -> Option<usize> {
    match (block_kinds(enclosing_blocks).as_slice(), key) {
        ([], "resource" | "data" | "ephemeral") | (["check"], "data") => Some(2),
        ([], "variable" | "output" | "module" | "provider" | "check") => Some(1),
        (["terraform"], "backend") | (["resource" | "removed"], "provisioner") => Some(1),
        ([], _) | (["terraform"], "cloud" | "required_providers") => Some(0),
        _ => None,
    }
}

fn add_body(body: &JsonNode, enclosing_blocks: &[BlockHeader], outline: &mut Outline) {
    for (key, value) in body.entries() {
        if let Some(label_count) = block_label_count(enclosing_blocks, key) {
            let header = BlockHeader {
                kind: key.clone(),
                labels: Vec::new(),
            };
            add_blocks(value, header, label_count, enclosing_blocks, outline);
        } else {
            let mut tokens = Vec::new();
            value.push_tokens(&mut tokens);
            outline.attributes.push(Attribute {
                enclosing_blocks: enclosing_blocks.to_vec(),
                name: key.clone(),
                value: tokens,
            });
        }
    }
}

/// Adds the blocks in `value`. Each level of nested objects gives one more label, until `header` has `label_count`.
fn add_blocks(
    value: &JsonNode,
    header: BlockHeader,
    label_count: usize,
    enclosing_blocks: &[BlockHeader],
    outline: &mut Outline,
) {
    if header.labels.len() == label_count {
        let block_path = [enclosing_blocks, &[header]].concat();
        add_body(value, &block_path, outline);
        outline.block_paths.push(block_path);
        return;
    }
    for (label, inner) in value.entries() {
        let mut labelled = header.clone();
        labelled.labels.push(label.clone());
        add_blocks(inner, labelled, label_count, enclosing_blocks, outline);
    }
}
