//! Reads and checks a Rancher cluster template, or a single cluster configuration as Rancher's UI exports it.
//!
//! Nothing in this folder does I/O or needs a Rancher server, so intake and the offline commands can use all of it.

mod check;
mod schema;
mod secrets;
mod spelling;
#[cfg(test)]
mod tests;

use schema::{CONFIG_SCHEMA, TEMPLATE_SCHEMA, find_property, find_setting, normalise_key, revision_schema};
use secrets::asks_for_secret;
pub use secrets::{KUBELET_ENV, is_kubelet_credential, secrets_in_live_revision};
use serde_json::json;
use spelling::{TemplateReader, to_api_spelling};

use crate::base::json::{self, items, text};
use crate::base::yaml::{self, Node};
use crate::base::{Code, Diagnostic, Digest, Json, Limits, Origin, RepoPath, Result, has_errors};
use crate::model::source::document_schema::DocumentSchema;
use crate::model::source::gather::{SourceSettings, TemplateFormat, Walk};
use crate::model::source::is_unresolved;
use crate::model::spec::{ProviderKind, ProviderOptions};

const FORMAT: TemplateFormat = TemplateFormat {
    options_key: "rancher",
    identifying_key: "templateRevisions",
    is_template,
};

/// The top-level keys that identify a template or an exported configuration, after `normalise_key`.
const IDENTIFYING_KEYS: [&str; 3] = ["templaterevisions", "rancherkubernetesengineconfig", "rkeconfig"];

/// A cluster template, with every key spelt as Rancher's API expects it.
#[derive(Clone, Default)]
pub struct ClusterTemplate {
    /// The template's name. It is `None` if the file is only an exported configuration.
    pub name: Option<String>,
    /// The template's description, labels, annotations and members.
    pub body: Json,
    pub revisions: Vec<Revision>,
}

/// One revision of a [`ClusterTemplate`].
#[derive(Clone)]
pub struct Revision {
    pub name: String,
    pub is_enabled: bool,
    pub is_default: bool,
    /// The revision's cluster configuration, questions, labels and annotations.
    pub body: Json,
    /// The JSON pointers of the credentials in `body`. Rancher never returns these values.
    pub secret_pointers: Vec<String>,
}

/// Whether the expressions in a file have been replaced by their values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expressions {
    /// The file is as it was committed, so a literal credential in it is exposed in Git.
    Unevaluated,
    Evaluated,
}

/// Extracts the `template` setting.
pub fn settings(_kind: ProviderKind, options: &ProviderOptions) -> SourceSettings {
    let template = options.rancher.as_ref().and_then(|rancher| rancher.template.clone());
    SourceSettings::for_template(template, Vec::new())
}

/// Gathers a source folder and checks the cluster template in it.
pub fn gather(walk: &mut Walk<'_>, _dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    let path = walk.find_main_template(settings.template.as_deref(), &FORMAT)?;
    let Some((blob, bytes)) = walk.add_and_read(&path)? else {
        let error = Diagnostic::error(Code::MissingFile, format!("there is no file `{path}`"));
        return Err(error.help("`template` starts from the source folder"));
    };
    let origin = Origin::new(&path, blob, 0);
    let (_, diagnostics) = read(&origin, &bytes, walk.limits(), Expressions::Unevaluated);
    walk.report_all(diagnostics);
    walk.reject_expressions_outside_yaml(&origin);
    Ok(())
}

/// Checks one file on its own. Returns `None` if it is neither a cluster template nor an exported configuration.
pub fn check_file(origin: &Origin, bytes: &[u8], limits: &Limits) -> Option<Vec<Diagnostic>> {
    if !is_template(bytes) {
        return None;
    }
    let (_, diagnostics) = read(origin, bytes, limits, Expressions::Unevaluated);
    Some(diagnostics)
}

/// Returns whether a file is a cluster template or an exported configuration, going by its top-level keys. If the file
/// does not parse, its lines are searched instead.
pub fn is_template(bytes: &[u8]) -> bool {
    let is_identifying = |key: &str| IDENTIFYING_KEYS.contains(&normalise_key(key).as_str());
    let text = yaml::searchable_text(bytes);
    match yaml::parse(&text, &Limits::default()) {
        Ok(documents) => documents
            .iter()
            .flat_map(Node::entries)
            .any(|(key, _)| key.text().is_some_and(is_identifying)),
        Err(_) => text
            .lines()
            .filter_map(|line| line.split_once(':'))
            .any(|(key, _)| is_identifying(key)),
    }
}

/// Reads and checks a file. Returns the template unless there is an error, and all diagnostics.
pub fn read(
    origin: &Origin,
    bytes: &[u8],
    limits: &Limits,
    expressions: Expressions,
) -> (Option<ClusterTemplate>, Vec<Diagnostic>) {
    let mut reader = TemplateReader::new(origin, limits);
    match read_and_check(&mut reader, bytes, expressions) {
        Ok(_) if has_errors(&reader.diagnostics) => (None, reader.diagnostics),
        Ok(template) => (Some(template), reader.diagnostics),
        Err(error) => (None, vec![error.at(origin.at(""))]),
    }
}

fn read_and_check(reader: &mut TemplateReader<'_>, bytes: &[u8], expressions: Expressions) -> Result<ClusterTemplate> {
    let documents = yaml::parse(&yaml::decode(bytes)?, reader.limits)?;
    let documents: Vec<&Node> = documents.iter().filter(|node| !node.is_null()).collect();
    let [root] = documents[..] else {
        let error = Diagnostic::error(Code::InvalidTemplate, "the file must contain exactly one document");
        return Err(error.help("keep one template in it"));
    };
    let is_export =
        has_property(root, &CONFIG_SCHEMA, "rkeConfig") && !has_property(root, &TEMPLATE_SCHEMA, "templateRevisions");
    let schema: &DocumentSchema = if is_export { &CONFIG_SCHEMA } else { &TEMPLATE_SCHEMA };
    let mut document = reader.read_document(&schema.json, root)?;
    for (diagnostic, pointer) in schema.check(&document, |value| value.as_str().is_some_and(is_unresolved)) {
        reader.report(&pointer, diagnostic);
    }
    if expressions == Expressions::Unevaluated {
        reader.warn_of_plaintext_credentials(&schema.json, &document, "");
    }
    if is_export {
        return Ok(template_for_export(reader, document));
    }
    reader.check_template(&document);
    let name = take_key(&mut document, "name");
    let revisions = take_key(&mut document, "templateRevisions");
    Ok(ClusterTemplate {
        name: Some(text(&name).to_owned()),
        body: document,
        revisions: items(&revisions).iter().map(Revision::from_document).collect(),
    })
}

/// Returns whether the map `node` has the schema's property `name`, in any spelling.
fn has_property(node: &Node, schema: &DocumentSchema, name: &str) -> bool {
    node.entries()
        .iter()
        .filter_map(|(key, _)| find_property(&schema.json, key.text().unwrap_or_default()))
        .any(|property| property.name == name)
}

/// Removes a key from a map and returns its value, or null if there is none.
fn take_key(map: &mut Json, key: &str) -> Json {
    json::remove(map, &[key]).unwrap_or_default()
}

/// Checks an exported configuration, and makes it the default revision of a template that has no other.
fn template_for_export(reader: &mut TemplateReader<'_>, config: Json) -> ClusterTemplate {
    let document = json!({"default": true, "clusterConfig": config});
    reader.nest_under("/clusterConfig");
    reader.check_revision(&document, "");
    let mut revision = Revision::from_document(&document);
    revision.name = revision.name_from_content();
    ClusterTemplate {
        name: None,
        body: json!({}),
        revisions: vec![revision],
    }
}

impl Revision {
    /// Converts a revision from the schema's spelling.
    fn from_document(document: &Json) -> Self {
        let mut secret_pointers = Vec::new();
        let mut body = to_api_spelling(revision_schema(), document, "", &mut secret_pointers);
        let name = take_key(&mut body, "name");
        let enabled = take_key(&mut body, "enabled");
        let default = take_key(&mut body, "default");
        if let Some(Json::Array(questions)) = body.get_mut("questions") {
            convert_questions(questions, "/questions", &mut secret_pointers);
        }
        Self {
            name: text(&name).to_owned(),
            is_enabled: enabled != false,
            is_default: default == true,
            body,
            secret_pointers,
        }
    }

    /// Returns a name that changes with the configuration, so that an edit makes a new revision and does not touch the
    /// one that clusters use. Credentials are left out of the digest, so that the name cannot be used to guess them.
    fn name_from_content(&self) -> String {
        let mut public_body = self.body.clone();
        for pointer in &self.secret_pointers {
            if let Some(secret) = public_body.pointer_mut(pointer) {
                *secret = Json::Null;
            }
        }
        if let Some(Json::Array(variables)) = public_body.pointer_mut(KUBELET_ENV) {
            variables.retain(|variable| !is_kubelet_credential(text(variable)));
        }
        format!("config-{}", &Digest::of(&public_body).short()[..8])
    }
}

/// Converts each question's `variable` to the API's spelling, and records the defaults that are credentials.
fn convert_questions(questions: &mut [Json], pointer: &str, secret_pointers: &mut Vec<String>) {
    for (index, question) in questions.iter_mut().enumerate() {
        let Ok(setting) = find_setting(text(&question["variable"])) else {
            continue;
        };
        if asks_for_secret(question) {
            secret_pointers.push(format!("{pointer}/{index}/default"));
        }
        question["variable"] = setting.api_path.into();
        // If a question is sent with no type, Rancher returns the name of its own schema as the type.
        if !question["type"].is_string() {
            question["type"] = "string".into();
        }
        if let Some(Json::Array(subquestions)) = question.get_mut("subquestions") {
            convert_questions(
                subquestions,
                &format!("{pointer}/{index}/subquestions"),
                secret_pointers,
            );
        }
    }
}
