//! Finds the paths that a kustomization, or the configuration of a built-in kustomize plugin, refers to.

use serde::Deserialize;

use crate::base::json::entries;
use crate::base::{Code, Json, Limits, Result, yaml};

/// What kustomize does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// The path is a file of objects, or the folder of another kustomization.
    Resource,
    /// The path is a file or kustomization whose objects configure plugins.
    Plugin,
    /// The text is not a path, but the configuration of plugins, written inline.
    InlinePlugin,
    /// The path is any other input file, such as a patch.
    File,
}

/// The keys of a kustomization whose values are paths. A dot separates nested keys, and any list on the way is searched
/// item by item.
const KUSTOMIZATION_KEYS: [(&str, Usage); 22] = [
    ("resources", Usage::Resource),
    ("bases", Usage::Resource),
    ("components", Usage::Resource),
    ("generators", Usage::Plugin),
    ("transformers", Usage::Plugin),
    ("validators", Usage::Plugin),
    ("crds", Usage::File),
    ("configurations", Usage::File),
    ("patches", Usage::File),
    ("patches.path", Usage::File),
    ("patchesStrategicMerge", Usage::File),
    ("patchesJson6902.path", Usage::File),
    ("replacements.path", Usage::File),
    ("openapi.path", Usage::File),
    ("configMapGenerator.files", Usage::File),
    ("configMapGenerator.envs", Usage::File),
    ("configMapGenerator.env", Usage::File),
    ("secretGenerator.files", Usage::File),
    ("secretGenerator.envs", Usage::File),
    ("secretGenerator.env", Usage::File),
    ("helmCharts.valuesFile", Usage::File),
    ("helmCharts.additionalValuesFiles", Usage::File),
];

/// The keys of a built-in plugin's configuration whose values are paths, in the notation of `KUSTOMIZATION_KEYS`.
const PLUGIN_KEYS: [&str; 7] = [
    "path",
    "paths",
    "files",
    "envs",
    "env",
    "replacements.path",
    "targetFilePath",
];

/// A value that kustomize may treat as a path.
#[derive(Debug, PartialEq, Eq)]
pub struct Reference {
    pub usage: Usage,
    /// The path as it is written. It may also be a URL, or an inline patch or plugin.
    pub text: String,
    /// The JSON pointer of the value in its document.
    pub pointer: String,
}

impl Reference {
    /// Returns whether kustomize would fetch the reference over the network.
    pub fn is_remote(&self) -> bool {
        let text = self.text.to_lowercase();
        let is_url = text.contains("://") || text.starts_with("http:");
        let is_scp_address = text
            .split('/')
            .next()
            .is_some_and(|first_segment| first_segment.contains('@'));
        let is_git_address =
            is_scp_address || text.starts_with("github.com") || text.starts_with("git::") || text.contains("?ref=");
        // kustomize clones a repository only where it expects a kustomization.
        is_url || (is_git_address && self.usage != Usage::File)
    }
}

/// Parses the documents in a file.
///
/// trueup's YAML parser is stricter than kustomize, for example about repeated keys, so serde_yaml gets a second try.
/// serde_yaml has no limit on memory, so a large file is forgiven only its repeated keys. A file that exceeds a limit
/// gets no second try.
pub fn documents(bytes: &[u8], limits: &Limits) -> Result<Vec<Json>> {
    let text = yaml::decode(bytes)?;
    match parse_strictly(&text, limits) {
        Err(error) if error.code == Code::LimitExceeded => Err(error),
        Err(_) if text.len() > limits.spec_file_bytes => {
            let documents = yaml::parse_like_helm(&text, limits)?;
            documents.iter().map(yaml::Node::to_json).collect()
        }
        Err(error) => parse_leniently(&text).ok_or(error),
        result => result,
    }
}

fn parse_strictly(text: &str, limits: &Limits) -> Result<Vec<Json>> {
    yaml::parse(text, limits)?.iter().map(yaml::Node::to_json).collect()
}

fn parse_leniently(text: &str) -> Option<Vec<Json>> {
    serde_yaml::Deserializer::from_str(text)
        .map(|document| Json::deserialize(document).ok())
        .collect()
}

/// Returns the paths that a kustomization refers to.
pub fn in_kustomization(document: &Json) -> Vec<Reference> {
    let mut references = Vec::new();
    for (key, usage) in KUSTOMIZATION_KEYS {
        add_references(document, key, usage, &mut references);
    }
    references
}

/// Returns the paths that a plugin's configuration refers to. The document may also be a List of configurations.
pub fn in_plugin(document: &Json) -> Vec<Reference> {
    let mut references = Vec::new();
    for key in PLUGIN_KEYS {
        add_references(document, key, Usage::File, &mut references);
    }
    for (item_pointer, item) in values_at(document, "items") {
        for mut reference in in_plugin(item) {
            reference.pointer.insert_str(0, &item_pointer);
            references.push(reference);
        }
    }
    references
}

/// Returns whether text in the place of a path looks like inline YAML or JSON.
pub(super) fn is_inline_content(text: &str) -> bool {
    text.contains('\n') || text.contains(": ") || text.starts_with(['{', '['])
}

fn add_references(document: &Json, key: &str, key_usage: Usage, references: &mut Vec<Reference>) {
    for (pointer, value) in values_at(document, key) {
        let Some(mut text) = value.as_str().filter(|text| !text.is_empty()) else {
            continue;
        };
        // A generator's `files` entry may have the form `KEY=PATH`.
        if key.ends_with("files")
            && let Some((_, path)) = text.split_once('=')
        {
            text = path;
        }
        let usage = if key_usage == Usage::Plugin && is_inline_content(text) {
            Usage::InlinePlugin
        } else {
            key_usage
        };
        references.push(Reference {
            usage,
            text: text.to_owned(),
            pointer,
        });
    }
}

/// Returns the values at a dotted key, each with its JSON pointer. A list counts as its items.
pub(super) fn values_at<'a>(document: &'a Json, dotted_key: &str) -> Vec<(String, &'a Json)> {
    let mut values = vec![(String::new(), document)];
    for wanted_key in dotted_key.split('.').map(fold_case) {
        let mut children = Vec::new();
        for (pointer, parent) in values {
            for (key, child) in entries(parent).filter(|(key, _)| fold_case(key) == wanted_key) {
                if let Json::Array(items) = child {
                    for (index, item) in items.iter().enumerate() {
                        children.push((format!("{pointer}/{key}/{index}"), item));
                    }
                } else {
                    children.push((format!("{pointer}/{key}"), child));
                }
            }
        }
        values = children;
    }
    values
}

/// Normalises the case of a key. Go's JSON decoder ignores case, by Unicode's rules, so kustomize does too.
fn fold_case(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_despite_repeated_keys_and_unusual_case() {
        let text =
            "resources: [old]\nresources: [a]\nSecretGenerator: [{FILES: [k=../b]}]\ntransformers: ['{path: c}']";
        let documents = documents(text.as_bytes(), &Limits::default()).unwrap();
        let references = in_kustomization(&documents[0]);
        let actual: Vec<_> = references
            .iter()
            .map(|reference| (reference.usage, reference.text.as_str()))
            .collect();
        let expected = [
            (Usage::Resource, "a"),
            (Usage::InlinePlugin, "{path: c}"),
            (Usage::File, "../b"),
        ];
        assert_eq!(actual, expected);
    }
}
