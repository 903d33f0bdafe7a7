//! A Rancher cluster template, or one cluster configuration as Rancher's UI exports it.

mod check;
mod read;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use read::{Speller, for_api, loosely, property};
use serde_json::json;

use super::conform::Published;
use super::gather::Walk;
use super::stands_in;
use crate::base::json::{children, items, text};
use crate::base::{Diagnostic, Digest, Json, Limits, Origin, Result, has_errors};
use crate::yaml;

static TEMPLATE: LazyLock<Published> =
    LazyLock::new(|| Published::new(include_bytes!("../../../schemas/rancher/cluster-template.json")));
static CONFIG: LazyLock<Published> =
    LazyLock::new(|| Published::of(revision_schema()["properties"]["clusterConfig"].clone()));

/// In a revision, as the API spells it.
pub const KUBELET_ENV: &str = "/clusterConfig/rancherKubernetesEngineConfig/services/kubelet/extraEnv";

fn revision_schema() -> &'static Json {
    &TEMPLATE.json["properties"]["templateRevisions"]["items"]
}

/// Everything is in the API's spelling.
#[derive(Clone, Default)]
pub struct ClusterTemplate {
    /// A lone configuration has none.
    pub name: Option<String>,
    /// Its description, labels, annotations and members.
    pub body: Json,
    pub revisions: Vec<Revision>,
}

#[derive(Clone)]
pub struct Revision {
    pub name: String,
    pub is_enabled: bool,
    pub is_default: bool,
    /// Its configuration, questions, labels and annotations.
    pub body: Json,
    /// The pointers of the credentials in that, which Rancher never gives back.
    pub secrets: Vec<String>,
}

impl Revision {
    pub fn secret_texts(&self) -> impl Iterator<Item = &str> {
        let marked = self.secrets.iter().filter_map(|pointer| self.body.pointer(pointer)).flat_map(secret_texts);
        marked.chain(kubelet_keys(&self.body))
    }
}

/// Whether this entry of the kubelet's environment is one that Rancher takes out, as a credential.
pub fn is_kubelet_key(entry: &str) -> bool {
    entry.contains("AWS_SECRET_ACCESS_KEY")
}

fn kubelet_keys(revision: &Json) -> impl Iterator<Item = &str> {
    let entries =
        revision.pointer(KUBELET_ENV).map(items).unwrap_or_default().iter().filter(|one| is_kubelet_key(text(one)));
    entries.filter_map(|entry| Some(text(entry).split_once('=')?.1)).filter(|key| !key.is_empty())
}

/// The credentials in a revision as Rancher has it. It takes most out, but not all.
pub fn secrets_in(live: &Json) -> Vec<&str> {
    fn below<'j>(schema: &Json, json: &'j Json) -> Vec<&'j str> {
        let inner = |key: &str| property(schema, key).map_or(&schema["items"], |(_, own)| own);
        match () {
            () if schema["x-secret"] == true => secret_texts(json),
            () if schema.is_object() => children(json).flat_map(|(key, item)| below(inner(&key), item)).collect(),
            () => Vec::new(),
        }
    }
    let questions = items(&live["questions"]).iter().flat_map(|one| items(&one["subquestions"]).iter().chain([one]));
    let defaults =
        questions.filter(|question| asks_for_secret(question)).flat_map(|question| secret_texts(&question["default"]));
    below(revision_schema(), live).into_iter().chain(defaults).chain(kubelet_keys(live)).collect()
}

fn asks_for_secret(question: &Json) -> bool {
    question["type"] == "password"
        || check::field(&CONFIG.json, text(&question["variable"])).is_ok_and(|(_, field)| field["x-secret"] == true)
}

/// In an encryption configuration only the keys are secret.
fn secret_texts(json: &Json) -> Vec<&str> {
    let inner = children(json).filter(|(key, item)| key == "secret" || !item.is_string());
    json.as_str()
        .filter(|text| !text.is_empty())
        .into_iter()
        .chain(inner.flat_map(|(_, item)| secret_texts(item)))
        .collect()
}

/// By its top-level keys, or by its lines if it does not parse.
pub fn is_template(bytes: &[u8]) -> bool {
    let is_own =
        |key: &str| ["templaterevisions", "rancherkubernetesengineconfig", "rkeconfig"].contains(&&*loosely(key));
    let Ok(text) = yaml::decode(bytes) else { return false };
    match yaml::parse(&text, &Limits::default()) {
        Ok(documents) => documents.iter().flat_map(yaml::Node::entries).any(|(key, _)| key.text().is_some_and(is_own)),
        Err(_) => text.lines().filter_map(|line| line.split_once(':')).any(|(key, _)| is_own(key)),
    }
}

/// The template, if there are no errors, and all that was found. `is_committed` means that no value is filled in yet.
pub fn read(
    origin: &Origin,
    bytes: &[u8],
    limits: &Limits,
    is_committed: bool,
) -> (Option<ClusterTemplate>, Vec<Diagnostic>) {
    let mut speller = Speller { origin, limits, places: Default::default(), found: Vec::new() };
    match read_checked(&mut speller, bytes, is_committed) {
        Ok(template) => (Some(template).filter(|_| !has_errors(&speller.found)), speller.found),
        Err(error) => (None, error.at(origin.at("")).into()),
    }
}

fn read_checked(speller: &mut Speller<'_>, bytes: &[u8], is_committed: bool) -> Result<ClusterTemplate> {
    let documents = yaml::parse(&yaml::decode(bytes)?, speller.limits)?;
    let [root] = documents.iter().filter(|node| !node.is_null()).collect::<Vec<_>>()[..] else {
        return Err(Diagnostic::error("invalid-template", "the file must hold exactly one document")
            .help("keep one template in it"));
    };
    let is_in = |schema: &Published, name: &str| {
        root.entries()
            .iter()
            .any(|(key, _)| property(&schema.json, key.text().unwrap_or_default()).is_some_and(|(own, _)| own == name))
    };
    let is_lone = is_in(&CONFIG, "rkeConfig") && !is_in(&TEMPLATE, "templateRevisions");
    let schema: &Published = if is_lone { &CONFIG } else { &TEMPLATE };
    let json = speller.respell(&schema.json, root, ("", ""))?;
    for (fault, pointer) in schema.check(&json, |value| value.as_str().is_some_and(stands_in)) {
        speller.report(&pointer, fault);
    }
    if is_committed {
        speller.warn_of_credentials(&schema.json, &json, "");
    }
    if is_lone {
        let written = json!({"default": true, "clusterConfig": json});
        speller.places = std::mem::take(&mut speller.places)
            .into_iter()
            .map(|(own, at)| (format!("/clusterConfig{own}"), at))
            .collect();
        speller.check_revision(&written, &CONFIG.json, "");
        return Ok(ClusterTemplate {
            name: None,
            body: json!({}),
            revisions: vec![named_by_content(revision(&written))],
        });
    }
    speller.check_template(&json, &CONFIG.json);
    let mut body = json.clone();
    let [name, revisions] =
        ["name", "templateRevisions"].map(|key| crate::base::json::remove(&mut body, &[key]).unwrap_or_default());
    Ok(ClusterTemplate {
        name: Some(text(&name).to_owned()),
        body,
        revisions: items(&revisions).iter().map(revision).collect(),
    })
}

fn revision(written: &Json) -> Revision {
    let mut secrets = Vec::new();
    let mut body = for_api(revision_schema(), written, "", &mut secrets);
    let [name, enabled, default] =
        ["name", "enabled", "default"].map(|key| crate::base::json::remove(&mut body, &[key]).unwrap_or_default());
    let questions = body.get_mut("questions").and_then(Json::as_array_mut).into_iter().flatten();
    for (index, question) in questions.enumerate() {
        respell_question(question, &format!("/questions/{index}"), &mut secrets);
    }
    Revision { name: text(&name).to_owned(), is_enabled: enabled != false, is_default: default == true, body, secrets }
}

fn respell_question(question: &mut Json, at: &str, secrets: &mut Vec<String>) {
    let Ok((path, _)) = check::field(&CONFIG.json, text(&question["variable"])) else { return };
    secrets.extend(asks_for_secret(question).then(|| format!("{at}/default")));
    // With no type, Rancher answers with the name of its own schema.
    (question["variable"], question["type"]) = (path.into(), question["type"].as_str().unwrap_or("string").into());
    for (index, inner) in
        question.get_mut("subquestions").and_then(Json::as_array_mut).into_iter().flatten().enumerate()
    {
        respell_question(inner, &format!("{at}/subquestions/{index}"), secrets);
    }
}

/// So that an edit makes a new revision, and leaves the one that clusters use. The name must not give a credential away.
fn named_by_content(revision: Revision) -> Revision {
    let mut open = revision.body.clone();
    revision.secrets.iter().for_each(|pointer| _ = open.pointer_mut(pointer).map(Json::take));
    let env = open.pointer_mut(KUBELET_ENV).and_then(Json::as_array_mut);
    env.into_iter().for_each(|env| env.retain(|entry| !is_kubelet_key(text(entry))));
    Revision { name: format!("config-{}", &Digest::of(&open).short()[..8]), ..revision }
}

pub(super) fn gather(walk: &mut Walk<'_>, named: Option<&str>) -> Result<()> {
    let path = walk.add_entry(named, ["rancher", "templateRevisions"], &is_template)?;
    let (blob, bytes) = walk.load(&path)?.ok_or_else(|| {
        Diagnostic::error("missing-file", format!("there is no file `{path}`"))
            .help("`template` starts from the source folder")
    })?;
    let origin = Origin { file: path, blob, document: 0 };
    walk.report(read(&origin, &bytes, walk.limits(), true).1);
    walk.refuse_loose_expressions(&origin);
    Ok(())
}

/// `None` if it is something else.
pub(super) fn check_alone(origin: &Origin, bytes: &[u8], limits: &Limits) -> Option<Vec<Diagnostic>> {
    is_template(bytes).then(|| read(origin, bytes, limits, true).1)
}
