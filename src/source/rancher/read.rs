//! Either spelling of a cluster template to the schema's, and that to the API's.

use std::collections::BTreeMap;

use crate::base::json::{entries, items, text};
use crate::base::text::pointer_segment;
use crate::base::{Diagnostic, Json, Limits, Origin, Result};
use crate::source::conform::inner;
use crate::yaml::{self, Content, Node};

/// Rancher's API refuses these, although RKE has them.
const NEVER_TAKEN: [&str; 2] = ["/rkeConfig/sshKeyPath", "/rkeConfig/sshCertPath"];

pub fn loosely(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

/// The schema's name for a key, and its schema.
pub fn property<'s>(schema: &'s Json, key: &str) -> Option<(&'s String, &'s Json)> {
    let key = loosely(key);
    entries(&schema["properties"]).find(|(name, own)| {
        let others = items(&own["x-aliases"]).iter().chain([&own["x-api"]]).filter_map(Json::as_str);
        others.chain([name.as_str()]).any(|spelling| loosely(spelling) == key)
    })
}

pub struct Speller<'s> {
    pub origin: &'s Origin,
    pub limits: &'s Limits,
    /// Where each pointer in the result is written.
    pub places: BTreeMap<String, String>,
    pub found: Vec<Diagnostic>,
}

impl Speller<'_> {
    pub fn report(&mut self, pointer: &str, found: Diagnostic) {
        let mut known = pointer;
        while !known.is_empty() && !self.places.contains_key(known) {
            known = known.rsplit_once('/').map_or("", |(above, _)| above);
        }
        self.found.push(found.at(self.origin.at(self.places.get(known).cloned().unwrap_or_default())));
    }

    /// What does not fit the schema is kept, for the check to refuse. `at` is the pointer here, and the written one.
    pub fn respell(&mut self, schema: &Json, node: &Node, at: (&str, &str)) -> Result<Json> {
        self.places.insert(at.0.to_owned(), at.1.to_owned());
        let below = |own: &str, written: &str| {
            (format!("{}/{}", at.0, pointer_segment(own)), format!("{}/{}", at.1, pointer_segment(written)))
        };
        match (text(&schema["type"]), &node.content) {
            ("object", Content::Map(all)) if schema["properties"].is_object() => {
                let mut map = serde_json::Map::new();
                for (key, value) in all.iter().filter(|(_, value)| !value.is_null()) {
                    let written = key.text().unwrap_or_default();
                    let (name, own) =
                        property(schema, written).map_or((written, &Json::Null), |(name, own)| (name, own));
                    let (here, there) = below(name, written);
                    let value = self.respell(own, value, (&here, &there))?;
                    if own["x-ignored"] == true || NEVER_TAKEN.iter().any(|end| here.ends_with(end)) {
                        let is_idle =
                            name == "type" || value == "" || entries(&value).next().is_none() && value.is_object();
                        let warning =
                            Diagnostic::warning("ignored-key", format!("`{written}` is no part of a cluster template"));
                        (!is_idle).then(|| self.report(&here, warning.help("remove it")));
                    } else if map.insert(name.to_owned(), value).is_some() {
                        let error =
                            Diagnostic::error("duplicate-key", format!("`{name}` is given twice, in two spellings"));
                        self.report(&here, error.help("keep one"));
                    }
                }
                Ok(map.into())
            }
            ("object", Content::Map(all)) if schema["additionalProperties"].is_object() || at.0.ends_with("Args") => {
                let set = all.iter().filter(|(_, value)| !value.is_null());
                let value = |node: &Node| node.text().map_or_else(|| node.to_json(), |text| Ok(text.into()));
                set.map(|(key, node)| Ok((key.text().unwrap_or_default().to_owned(), value(node)?))).collect()
            }
            ("object", Content::Map(_)) if !at.0.contains("Args") => node.to_json().map(camel_cased),
            ("object", Content::Scalar(scalar)) if schema["x-yaml-text"] == true || schema["x-secret"] == true => {
                let parsed = yaml::parse(&scalar.text, self.limits).ok().and_then(|all| all.first()?.to_json().ok());
                Ok(parsed.filter(Json::is_object).unwrap_or_else(|| scalar.text.as_str().into()))
            }
            ("array", Content::List(all)) => (all.iter().enumerate())
                .map(|(index, item)| {
                    let (here, there) = below(&index.to_string(), &index.to_string());
                    self.respell(&schema["items"], item, (&here, &there))
                })
                .collect(),
            ("array", Content::Map(all)) if schema["x-keyed-by"].is_string() => (all.iter().enumerate())
                .map(|(index, (key, item))| {
                    let (here, there) = below(&index.to_string(), key.text().unwrap_or_default());
                    let mut item = self.respell(&schema["items"], item, (&here, &there))?;
                    crate::base::json::set(&mut item, &[text(&schema["x-keyed-by"])], key.text().into());
                    Ok(item)
                })
                .collect(),
            ("string", Content::Scalar(scalar)) if !node.is_null() => Ok(scalar.text.as_str().into()),
            // An export quotes some, and a text variable gives them so.
            ("boolean" | "integer", Content::Scalar(scalar)) => {
                let unquoted =
                    serde_json::from_str::<Json>(&scalar.text).ok().filter(|json| json.is_boolean() || json.is_i64());
                unquoted.map_or_else(|| node.to_json(), Ok)
            }
            _ => node.to_json(),
        }
    }
}

/// Rancher's export writes `api_version` inside the Kubernetes objects that a configuration holds.
fn camel_cased(json: Json) -> Json {
    let respelt = |key: String| match key.chars().all(|c| c.is_ascii_lowercase() || c == '_') {
        true => (key.split('_').enumerate())
            .map(|(index, word)| match word.split_at_checked(1).filter(|_| index > 0) {
                Some((first, rest)) => first.to_uppercase() + rest,
                None => word.to_owned(),
            })
            .collect(),
        false => key,
    };
    match json {
        Json::Array(all) => all.into_iter().map(camel_cased).collect(),
        Json::Object(map) => map.into_iter().map(|(key, value)| (respelt(key), camel_cased(value))).collect(),
        other => other,
    }
}

pub fn api_name<'s>(name: &'s str, schema: &'s Json) -> &'s str {
    schema["x-api"].as_str().unwrap_or(name)
}

/// Adds the pointer of each credential in the result to `secrets`.
pub fn for_api(schema: &Json, json: &Json, at: &str, secrets: &mut Vec<String>) -> Json {
    secrets.extend((schema["x-secret"] == true).then(|| at.to_owned()));
    let mut below =
        |key: &str, own: &Json, value: &Json| for_api(own, value, &format!("{at}/{}", pointer_segment(key)), secrets);
    match (json, schema["x-keyed-by"].as_str()) {
        (Json::Object(map), _) if schema.is_object() => (map.iter())
            .map(|(name, value)| {
                let own = inner(schema, name);
                (api_name(name, own).to_owned(), below(api_name(name, own), own, value))
            })
            .collect(),
        (Json::Array(all), Some(key)) => (all.iter())
            .map(|item| {
                let (name, mut value) = (text(&item[key]).to_owned(), below(text(&item[key]), &schema["items"], item));
                // A vCenter's name is only its key, and a service's is a field too.
                (key == "name").then(|| crate::base::json::remove(&mut value, &[key]));
                (name, value)
            })
            .collect(),
        (Json::Array(all), None) => {
            all.iter().enumerate().map(|(index, item)| below(&index.to_string(), &schema["items"], item)).collect()
        }
        _ => json.clone(),
    }
}
