//! Builds a YAML map from its keys and values: checks the keys, and expands merge keys (`<<`).

use std::collections::HashMap;

use super::mistakes::{duplicate, unrendered};
use super::{Content, Node, Style};
use crate::base::{Code, Diagnostic, Result};

type Entries = Vec<(Node, Node)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RepeatedKeys {
    Refuse,
    TakeLast,
}

/// Builds a map from `children`, in which keys and values alternate.
pub fn build_map(children: Vec<Node>, repeated_keys: RepeatedKeys) -> Result<Content> {
    let entries = pair_up(children)?;
    let mut keys: Vec<&Node> = entries
        .iter()
        .map(|(key, _)| key)
        .filter(|key| !is_merge_key(key))
        .collect();
    let has_merges = keys.len() < entries.len();
    keys.sort_by_key(|key| key.text());
    let repeated = keys.windows(2).find(|pair| pair[0].text() == pair[1].text());
    if repeated_keys == RepeatedKeys::Refuse
        && let Some([first, second]) = repeated
    {
        return Err(duplicate(key_text(first), Some(first.at), second.at));
    }
    if !has_merges && repeated.is_none() {
        return Ok(Content::Map(entries));
    }
    Ok(Content::Map(keep_last_of_each_key(expand_merges(entries)?)))
}

fn pair_up(children: Vec<Node>) -> Result<Entries> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut children = children.into_iter();
    while let Some(key) = children.next()
        && let Some(value) = children.next()
    {
        match key.content {
            Content::Scalar(_) => entries.push((key, value)),
            // YAML reads the template `{{ x }}` as a map whose key is a map.
            Content::Map(_) => return Err(unrendered().position(key.at)),
            Content::List(_) => {
                let error = Diagnostic::error(Code::YamlSyntax, "a key is a list").help("quote the key");
                return Err(error.position(key.at));
            }
        }
    }
    Ok(entries)
}

/// Replaces each merge key with the entries that it merges, ordered so that the entry that wins comes last.
///
/// As in kubectl, a later entry wins over an earlier one, except that in a list of merged maps the first map wins.
fn expand_merges(entries: Entries) -> Result<Entries> {
    let mut expanded = Vec::new();
    for (key, value) in entries {
        if !is_merge_key(&key) {
            expanded.push((key, value));
            continue;
        }
        let sources = match value.content {
            Content::List(items) => items,
            _ => vec![value],
        };
        for source in sources.into_iter().rev() {
            let Content::Map(merged) = source.content else {
                let error = Diagnostic::error(Code::YamlSyntax, "`<<` merges only maps");
                return Err(error
                    .help("give it an alias of a map, or a list of them")
                    .position(key.at));
            };
            expanded.extend(merged);
        }
    }
    Ok(expanded)
}

fn keep_last_of_each_key(mut entries: Entries) -> Entries {
    let mut last_index = HashMap::with_capacity(entries.len());
    for (index, (key, _)) in entries.iter().enumerate() {
        last_index.insert(key_text(key).to_owned(), index);
    }
    let mut index = 0;
    entries.retain(|(key, _)| {
        let is_last = last_index[key_text(key)] == index;
        index += 1;
        is_last
    });
    entries
}

fn is_merge_key(key: &Node) -> bool {
    matches!(&key.content, Content::Scalar(scalar) if scalar.style == Style::Plain && scalar.text == "<<")
}

fn key_text(key: &Node) -> &str {
    key.text().unwrap_or_default()
}
