//! Decrypts SOPS's YAML and JSON files, and the JSON wrapper that SOPS puts around a file of any other format.

use std::collections::BTreeMap;

use super::decryptor::{Decryptor, Plaintext};
use super::master_key::{MasterKey, SERVICES};
use super::{Decrypted, Keys, Metadata, damaged_file};
use crate::base::text::plain;
use crate::base::yaml::{self, Content, Node};
use crate::base::{Json, Limits, RepoPath, Result};

/// The top-level key that contains the metadata.
const METADATA_KEY: &str = "sops";

pub fn decrypt(path: &RepoPath, text: &str, keys: Keys<'_>, limits: &Limits) -> Result<Decrypted> {
    let documents = yaml::parse(text, limits)?;
    let mut decryptor = Decryptor::new(metadata(&documents), keys)?;

    if let Some(encrypted) = wrapped_file_content(path, &documents) {
        let Some(plaintext) = decryptor.decrypt_value(&["data"], encrypted)? else {
            return Err(damaged_file("its `data` is not encrypted"));
        };
        return decryptor.finish(plaintext.bytes);
    }

    let is_json = text.trim_start().starts_with('{') && documents.len() == 1;
    let mut output = String::new();
    for document in &documents {
        let json = decrypt_node(&mut decryptor, document, &mut Vec::new())?.unwrap_or_default();
        if is_json {
            output += &format!("{json:#}\n");
        } else {
            output += &format!("---\n{}", yaml::emit(&json));
        }
    }
    decryptor.finish(output.into_bytes())
}

/// Returns the encrypted content of a file that is neither YAML nor JSON. SOPS stores such a file as one document with
/// just the keys `data` and `sops`.
fn wrapped_file_content<'n>(path: &RepoPath, documents: &'n [Node]) -> Option<&'n str> {
    match documents {
        [document] if document.entries().len() == 2 && !path.is_yaml_or_json() => document.text_at("data"),
        _ => None,
    }
}

pub(super) fn metadata(documents: &[Node]) -> Metadata {
    let Some(node) = documents.iter().find_map(|document| document.get(METADATA_KEY)) else {
        return Metadata::default();
    };
    // With several key groups, each group has only a share of the data key, and that is not supported.
    let single_group = match node.get("key_groups").map(Node::items) {
        Some([group]) => Some(group),
        _ => None,
    };
    let entries_of = |service: &str| -> Vec<&Node> {
        let lists = single_group
            .into_iter()
            .chain([node])
            .filter_map(|parent| parent.get(service));
        lists.flat_map(Node::items).collect()
    };
    let mut master_keys = BTreeMap::new();
    for service in SERVICES {
        for (index, entry) in entries_of(service).into_iter().enumerate() {
            let master_key = MasterKey::new(service, entry.to_json().unwrap_or_default());
            master_keys.insert((service, index.to_string()), master_key);
        }
    }
    let age_entries = entries_of("age");
    let values_of = |key: &str| {
        age_entries
            .iter()
            .filter_map(|entry| entry.text_at(key))
            .map(str::to_owned)
            .collect()
    };
    Metadata {
        encrypted_data_keys: values_of("enc"),
        recipients: values_of("recipient"),
        master_keys,
        last_modified: node.text_at("lastmodified").unwrap_or_default().to_owned(),
        mac: node.text_at("mac").unwrap_or_default().to_owned(),
        mac_only_encrypted: node.text_at("mac_only_encrypted") == Some("true"),
    }
}

/// Decrypts a node and everything in it. `path` lists the map keys that lead to the node.
///
/// Returns `None` for an encrypted comment, which SOPS writes as an extra item if it is in a list.
fn decrypt_node<'n>(decryptor: &mut Decryptor, node: &'n Node, path: &mut Vec<&'n str>) -> Result<Option<Json>> {
    match &node.content {
        Content::List(items) => {
            let mut list = Vec::new();
            for item in items {
                if let Some(json) = decrypt_node(decryptor, item, path)? {
                    list.push(json);
                }
            }
            Ok(Some(Json::Array(list)))
        }
        Content::Map(entries) => {
            let mut map = serde_json::Map::new();
            for (key, value) in entries {
                let key = key.text().unwrap_or_default();
                if path.is_empty() && key == METADATA_KEY {
                    continue;
                }
                path.push(key);
                if let Some(json) = decrypt_node(decryptor, value, path)? {
                    map.insert(key.to_owned(), json);
                }
                path.pop();
            }
            Ok(Some(Json::Object(map)))
        }
        Content::Scalar(scalar) => {
            let decrypted = decryptor.decrypt_value(path, &scalar.text);
            if let Some(plaintext) = decrypted.map_err(|error| error.position(node.at))? {
                return Ok(plaintext_to_json(&plaintext));
            }
            let json = node.to_json()?;
            decryptor.add_unencrypted(&text_for_mac(&json));
            Ok(Some(json))
        }
    }
}

/// Formats an unencrypted scalar as SOPS does when it computes the MAC.
fn text_for_mac(scalar: &Json) -> String {
    match scalar {
        Json::Null => String::new(),
        Json::Bool(true) => "True".to_owned(),
        Json::Bool(false) => "False".to_owned(),
        Json::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        _ => plain(scalar),
    }
}

/// Converts a decrypted value to the type that it had before it was encrypted. Returns `None` for a comment.
fn plaintext_to_json(plaintext: &Plaintext) -> Option<Json> {
    let text = String::from_utf8_lossy(&plaintext.bytes);
    match plaintext.type_name.as_str() {
        "comment" => None,
        "bool" => Some(Json::Bool(text.eq_ignore_ascii_case("true"))),
        "int" | "float" if let Ok(number) = text.parse() => Some(Json::Number(number)),
        _ => Some(text.into()),
    }
}
