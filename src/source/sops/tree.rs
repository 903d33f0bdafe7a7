//! SOPS's YAML and JSON files, and the JSON that wraps a file of any other type.

use super::{Decrypted, Keys, Metadata, Opener, Plain, damaged};
use crate::base::{Json, Limits, RepoPath, Result};
use crate::yaml::{self, Content, Node};

pub fn decrypt(path: &RepoPath, text: &str, keys: Keys<'_>, limits: &Limits) -> Result<Decrypted> {
    let documents = yaml::parse(text, limits)?;
    let mut opener =
        Opener::new(documents.iter().find_map(|node| node.get("sops")).map(metadata).unwrap_or_default(), keys)?;
    if let [only] = &documents[..]
        && let Some(sealed) = only.text_at("data").filter(|_| only.entries().len() == 2 && !path.is_yaml_or_json())
    {
        let plain = opener.open(&["data"], sealed)?.ok_or_else(|| damaged("its `data` is not encrypted"))?;
        return opener.finish(plain.bytes);
    }
    let mut out = String::new();
    for node in &documents {
        let json = open(&mut opener, node, &mut Vec::new())?.unwrap_or_default();
        let is_json = text.trim_start().starts_with('{') && documents.len() == 1;
        out += &if is_json { format!("{json:#}\n") } else { format!("---\n{}", yaml::emit(&json)) };
    }
    opener.finish(out.into_bytes())
}

fn metadata(node: &Node) -> Metadata {
    let groups = node.get("key_groups").map(Node::items).filter(|groups| groups.len() == 1).unwrap_or_default();
    let keys = || groups.iter().chain([node]).filter_map(|group| group.get("age")).flat_map(Node::items);
    let each = |key: &str| keys().filter_map(|age| age.text_at(key)).map(str::to_owned).collect();
    Metadata {
        envelopes: each("enc"),
        recipients: each("recipient"),
        modified: node.text_at("lastmodified").unwrap_or_default().to_owned(),
        mac: node.text_at("mac").unwrap_or_default().to_owned(),
        mac_only_encrypted: node.text_at("mac_only_encrypted") == Some("true"),
    }
}

/// `None` for a comment, which in a list is written as an item.
fn open<'n>(opener: &mut Opener, node: &'n Node, path: &mut Vec<&'n str>) -> Result<Option<Json>> {
    match &node.content {
        Content::List(items) => {
            items.iter().filter_map(|item| open(opener, item, path).transpose()).collect::<Result<_>>().map(Some)
        }
        Content::Map(entries) => {
            let mut map = serde_json::Map::new();
            for (key, value) in entries {
                let key = key.text().unwrap_or_default();
                if !(path.is_empty() && key == "sops") {
                    path.push(key);
                    map.extend(open(opener, value, path)?.map(|value| (key.to_owned(), value)));
                    path.pop();
                }
            }
            Ok(Some(map.into()))
        }
        Content::Scalar(scalar) => match opener.open(path, &scalar.text).map_err(|error| error.position(node.at))? {
            Some(plain) => Ok(typed(plain)),
            None => {
                let json = node.to_json()?;
                // The checksum is over Go's spelling of each value.
                opener.pass(&match &json {
                    Json::Null => String::new(),
                    Json::Bool(flag) => if *flag { "True" } else { "False" }.to_owned(),
                    Json::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
                    other => crate::base::text::plain(other),
                });
                Ok(Some(json))
            }
        },
    }
}

fn typed(Plain { bytes, class }: Plain) -> Option<Json> {
    let text = String::from_utf8_lossy(&bytes);
    match class.as_str() {
        "comment" => None,
        "bool" => Some(text.eq_ignore_ascii_case("true").into()),
        "int" | "float" => Some(text.parse::<serde_json::Number>().map_or_else(|_| Json::from(&*text), Json::from)),
        _ => Some(text.into()),
    }
}
