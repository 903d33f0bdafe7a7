//! Takes Helm values and substituted variables out of ConfigMaps and Secrets.
//!
//! Those in the cluster are read before a run decides whether the inputs have changed, and are kept in
//! `Inputs::from_target`. A rendering therefore still follows from its inputs alone, and a rollback restores the values.

use std::collections::BTreeMap;

use super::api::Api;
use super::render::decode_base64;
use crate::base::json::{entries, text};
use crate::base::{Code, Diagnostic, Json, Limits, Placeholder, Result, Value, yaml};
use crate::model::plan::{Inputs, Stop};
use crate::model::source::helm_set;
use crate::model::spec::{ValueSource, ValueSourceKind};
use crate::provider::Tools;

const DEFAULT_VALUES_KEY: &str = "values.yaml";

/// What the content of a ConfigMap or a Secret is used for.
#[derive(Clone, Copy)]
pub enum Use {
    /// Each key is a variable.
    Variables,
    /// One key has Helm values.
    HelmValues,
}

impl Use {
    /// Returns the key in `Inputs::from_target` for the entry of this use's list that has this index.
    pub fn key(self, index: usize) -> String {
        match self {
            Self::Variables => format!("variables {index}"),
            Self::HelmValues => format!("values {index}"),
        }
    }
}

/// Reads the ConfigMaps and Secrets that have no `file`. Returns `None` if there are none.
pub async fn read_from_cluster(inputs: &Inputs, project: &str, tools: &Tools) -> Result<Option<Value>, Stop> {
    let options = super::options(inputs)?;
    let variables = options
        .substitute
        .iter()
        .flat_map(|settings| settings.from.iter().enumerate());
    let values = options.helm.iter().flat_map(|helm| helm.values_from.iter().enumerate());
    let wanted: Vec<(Use, (usize, &ValueSource))> = variables
        .map(|entry| (Use::Variables, entry))
        .chain(values.map(|entry| (Use::HelmValues, entry)))
        .filter(|(_, (_, source))| source.file.is_none())
        .collect();
    if wanted.is_empty() {
        return Ok(None);
    }

    let api = Api::connect(tools, &tools.cluster_connection(inputs)?, project).await?;
    let mut contents = BTreeMap::new();
    for (purpose, (index, source)) in wanted {
        let namespace = source.namespace.as_ref().or(options.namespace.as_ref());
        let object = get(&api, source, namespace.unwrap_or(&api.cluster.namespace)).await?;
        // Another controller may be about to make the object, so the error is retried.
        let content = content_of(source, object.as_ref(), purpose, &tools.config.limits).map_err(Stop::Retry)?;
        contents.extend(content.map(|content| (purpose.key(index), content)));
    }
    Ok(Some(Value::Map(contents)))
}

async fn get(api: &Api, source: &ValueSource, namespace: &str) -> Result<Option<Json>, Stop> {
    let name = &source.name;
    if Placeholder::Unknown.is_in(name) || Placeholder::Unknown.is_in(namespace) {
        return Err(Stop::UnknownOutput);
    }
    let is_name = |text: &str| {
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    if !is_name(name) || !is_name(namespace) {
        let message = format!("`{namespace}/{name}` cannot name a {:?}", source.kind);
        return Err(Diagnostic::error(Code::InvalidValue, message).help("correct it").into());
    }
    let plural = match source.kind {
        ValueSourceKind::ConfigMap => "configmaps",
        ValueSourceKind::Secret => "secrets",
    };
    let path = format!("/api/v1/namespaces/{namespace}/{plural}/{name}");
    api.get(&path, &format!("core/{:?}/{namespace}/{name}", source.kind))
        .await
}

/// Returns what `source` takes from its object, or `None` if that is optional and missing.
///
/// For variables, that is a map. For Helm values, it is a map too, or the one value for `targetPath`.
pub fn content_of(source: &ValueSource, object: Option<&Json>, purpose: Use, limits: &Limits) -> Result<Option<Value>> {
    let subject = format!("the {:?} `{}`", source.kind, source.name);
    let missing = |message: String| {
        if source.optional {
            return Ok(None);
        }
        Err(Diagnostic::error(Code::NotFound, message)
            .help("create it, correct its name or namespace, or set `optional`"))
    };
    let Some(object) = object else {
        let place = source
            .file
            .as_ref()
            .map_or("the cluster".to_owned(), |file| format!("`{file}`"));
        return missing(format!("{subject} is not in {place}"));
    };
    let is_secret = source.kind == ValueSourceKind::Secret;
    let mut data = data_of(object, is_secret);
    let json = match purpose {
        Use::Variables => data.into_iter().collect(),
        Use::HelmValues => {
            let key = source.key.as_deref().unwrap_or(DEFAULT_VALUES_KEY);
            let Some(text) = data.remove(key) else {
                return missing(format!("{subject} has no key `{key}`"));
            };
            if source.target_path.is_some() {
                one_value(&text, source.literal)
            } else if Placeholder::Secret.is_in(&text) {
                return Ok(Some(Value::Unknown));
            } else {
                parse_values(&text, limits).ok_or_else(|| {
                    let message = format!("the key `{key}` of {subject} is not a YAML map");
                    Diagnostic::error(Code::InvalidValue, message).help("correct it, or set `targetPath`")
                })?
            }
        }
    };
    Ok(Some(with_secret_leaves(json, is_secret)))
}

/// Returns the text under each key of a ConfigMap or a Secret. A manifest of a Secret may use `stringData`.
fn data_of(object: &Json, is_secret: bool) -> BTreeMap<String, String> {
    let mut data = BTreeMap::new();
    for (key, value) in entries(&object["data"]) {
        let is_encoded = is_secret && !Placeholder::Secret.is_in(text(value));
        let content = if is_encoded {
            decode_base64(text(value))
        } else {
            Some(text(value).to_owned())
        };
        data.extend(content.map(|content| (key.clone(), content)));
    }
    data.extend(entries(&object["stringData"]).map(|(key, value)| (key.clone(), text(value).to_owned())));
    data
}

/// Reads text as Flux does for `targetPath`: in quotes it stays text, and otherwise `helm --set` decides.
fn one_value(text: &str, is_literal: bool) -> Json {
    if is_literal {
        return text.into();
    }
    let is_quoted = ['"', '\'']
        .iter()
        .any(|quote| text.starts_with(*quote) && text.ends_with(*quote));
    if is_quoted {
        helm_set::parse_value(text.trim_matches(['"', '\'']), true)
    } else {
        helm_set::parse_value(text, false)
    }
}

/// The parser's own message is dropped, because it could quote a secret.
fn parse_values(text: &str, limits: &Limits) -> Option<Json> {
    let documents = yaml::parse_like_helm(text, limits).ok()?;
    match documents.first().map(yaml::Node::to_json).transpose().ok()? {
        None | Some(Json::Null) => Some(serde_json::json!({})),
        Some(values) => values.is_object().then_some(values),
    }
}

/// Marks each scalar as secret, and not the map around it, so that a map can still be taken apart.
fn with_secret_leaves(json: Json, is_secret: bool) -> Value {
    match json {
        Json::Object(map) => Value::map(
            map.into_iter()
                .map(|(key, value)| (key, with_secret_leaves(value, is_secret))),
        ),
        other => Value::from(other).secret_if(is_secret),
    }
}
