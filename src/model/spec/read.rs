//! Reads the specs in one YAML or JSON file.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::check::{check_expressions, check_spec};
use super::classify::{Dialect, SpecType, classify, may_name_a_kind, mentions_api_group};
use super::explain;
use super::kinds::*;
use super::normalise::normalise;
use super::schema::compiled_schema;
use super::set::Combination;
use crate::base::yaml::{self, Node};
use crate::base::{
    BlobId, Blobs, Code, DEFAULT_PROJECT, Diagnostic, Json, Limits, Origin, RepoPath, Result, Severity, has_errors,
};

const ENVIRONMENT: SpecType = SpecType {
    kind: Kind::Environment,
    dialect: Dialect::Trueup,
};

/// The result of reading one file.
#[derive(Debug, Default)]
pub struct SpecFile {
    /// The specs that have no errors.
    pub specs: Vec<Arc<Spec>>,
    /// The specs that have errors. An environment that uses one of them is held.
    pub broken: Vec<(SpecId, Origin)>,
    /// Whether an error hides which objects the file declares. If so, a missing object must not count as removed.
    pub has_unidentified_specs: bool,
    /// Whether the file has documents that are not specs, or has no specs at all.
    pub has_other_content: bool,
    /// The names of the variables that are marked sensitive anywhere in the file, even in a spec with errors.
    pub sensitive: Vec<String>,
    /// The `sealed://` keys of each spec that names a Rafay sealed file, even if the spec has errors.
    pub sealed: Vec<(String, SpecId)>,
    pub diagnostics: Vec<Diagnostic>,
}

impl SpecFile {
    /// Returns the result for a file that is too large to be either a spec file or a manifest, or else `None`.
    ///
    /// Such a file is refused without being read, because it may not fit in memory.
    pub fn too_large(file: &RepoPath, size: usize, limits: &Limits) -> Option<Self> {
        let max_size = limits.manifest_bytes.max(limits.spec_file_bytes);
        let error = Limits::check(size, max_size, "bytes in a YAML or JSON file", "manifestBytes").err()?;
        Some(Self {
            has_unidentified_specs: true,
            diagnostics: error.in_file(file, BlobId::default()).into(),
            ..Self::default()
        })
    }

    /// Returns whether the file declares specs, or may declare some that an error hides.
    pub fn has_specs(&self) -> bool {
        self.has_unidentified_specs || !self.specs.is_empty() || !self.broken.is_empty()
    }

    /// Reads the Environment that an EnvironmentSet makes for one combination, as if it were a file of its own.
    pub fn of_combination(combination: Arc<Combination>, limits: &Limits) -> Self {
        let mut file = Self::default();
        let (document, mistakes) = combination.document();
        let origin = combination.origin();
        if mistakes.is_empty() {
            file.add_spec(&document, ENVIRONMENT, origin, Some(combination), limits);
            return file;
        }
        // The document has gaps, so checking it would only report those again.
        let id = spec_id(
            &normalise(&document, ENVIRONMENT, &origin, &mut Vec::new()),
            Kind::Environment,
        );
        match id {
            Some(id) if !mistakes.iter().any(may_affect_identity) => file.broken.push((id, origin)),
            _ => file.has_unidentified_specs = true,
        }
        file.diagnostics = mistakes;
        file
    }

    fn add_document(&mut self, node: &Node, origin: Origin, limits: &Limits) {
        match classify(node, &origin) {
            Ok(Some(spec_type)) => self.add_spec(node, spec_type, origin, None, limits),
            Ok(None) => self.has_other_content = true,
            Err(diagnostic) => {
                self.has_unidentified_specs |= diagnostic.is_error();
                self.has_other_content |= diagnostic.severity == Severity::Warning;
                self.diagnostics.push(diagnostic);
            }
        }
    }

    fn add_spec(
        &mut self,
        node: &Node,
        spec_type: SpecType,
        origin: Origin,
        combination: Option<Arc<Combination>>,
        limits: &Limits,
    ) {
        let mut diagnostics = Vec::new();
        let json = normalise(node, spec_type, &origin, &mut diagnostics);
        let passes_schema = validate(&json, spec_type.kind, &origin, &mut diagnostics);
        // The expressions in a set are checked in each Environment that it makes.
        if spec_type.kind != Kind::EnvironmentSet {
            diagnostics.extend(check_expressions(&json["spec"], &origin.at("/spec"), limits));
        }
        let annotations = &json["metadata"]["annotations"];
        diagnostics.extend(check_expressions(
            annotations,
            &origin.at("/metadata/annotations"),
            limits,
        ));
        collect_sensitive_names(&json["spec"], &mut self.sensitive);

        let id = spec_id(&json, spec_type.kind);
        self.has_unidentified_specs |= id.is_none() || diagnostics.iter().any(may_affect_identity);
        if let Some(id) = id {
            self.add_sealed_keys(&json["spec"], &id);
            let mut spec = None;
            if passes_schema {
                match deserialize_spec(id.clone(), origin.clone(), json) {
                    Ok(mut typed) => {
                        typed.combination = combination;
                        if let Body::EnvironmentSet(set) = &mut typed.body {
                            set.written = Some(Arc::new(node.clone()));
                        }
                        diagnostics.extend(check_spec(&typed));
                        spec = Some(typed);
                    }
                    Err(error) => diagnostics.push(error.at(origin.at("/spec"))),
                }
            }
            match spec {
                Some(spec) if !has_errors(&diagnostics) => self.specs.push(Arc::new(spec)),
                _ => self.broken.push((id, origin)),
            }
        }
        drop_follow_on_errors(&mut diagnostics);
        self.diagnostics.extend(diagnostics);
    }

    fn add_sealed_keys(&mut self, body: &Json, id: &SpecId) {
        let names_sealed_file = !body["secret"].is_null();
        if names_sealed_file {
            for key in sealed_keys(body) {
                self.sealed.push((key, id.clone()));
            }
        }
    }
}

/// Reads the specs in a file.
///
/// `expects_specs` says that the file had specs before, or was named as a spec file. A parse failure is an error only
/// in such a file, or in one that mentions an API group of trueup or Rafay.
pub fn read(file: &RepoPath, blob: BlobId, bytes: &[u8], expects_specs: bool, limits: &Limits) -> SpecFile {
    let mut result = SpecFile::default();
    let text = yaml::decode(bytes);
    let searchable = yaml::searchable_text(bytes);
    let must_parse = expects_specs || mentions_api_group(&searchable);
    if !must_parse && !may_name_a_kind(&searchable) {
        result.has_other_content = true;
        return result;
    }

    let size_check = Limits::check(
        bytes.len(),
        limits.spec_file_bytes,
        "bytes in a spec file",
        "specFileBytes",
    );
    match size_check.and_then(|()| yaml::parse(&text?, limits)) {
        Ok(documents) => {
            for (document, node) in documents.iter().enumerate() {
                if !node.is_null() {
                    let origin = Origin::new(file, blob, document);
                    result.add_document(node, origin, limits);
                }
            }
        }
        Err(error) if must_parse => {
            result.has_unidentified_specs = true;
            result.diagnostics.push(error.in_file(file, blob));
        }
        Err(_) => {}
    }
    if !result.has_specs() && result.diagnostics.is_empty() {
        result.has_other_content = true;
    }
    result
}

/// Returns the JSON that the schema validated for a spec. Policies are checked against this JSON.
pub fn normalised(spec: &Spec, blobs: &dyn Blobs, limits: &Limits) -> Option<Json> {
    let origin = &spec.origin;
    if let Some(combination) = &spec.combination {
        return Some(normalise(
            &combination.document().0,
            ENVIRONMENT,
            origin,
            &mut Vec::new(),
        ));
    }
    let bytes = blobs.read(origin.blob).ok()?;
    let documents = yaml::parse(&yaml::decode(&bytes).ok()?, limits).ok()?;
    let node = documents.get(origin.document)?;
    let spec_type = classify(node, origin).ok()??;
    Some(normalise(node, spec_type, origin, &mut Vec::new()))
}

/// Validates a document against its kind's schema, and returns whether it passed.
fn validate(json: &Json, kind: Kind, origin: &Origin, diagnostics: &mut Vec<Diagnostic>) -> bool {
    let validator = &compiled_schema(kind).validator;
    if validator.is_valid(json) {
        return true;
    }
    for error in validator.iter_errors(json) {
        let (diagnostic, pointer) = explain(&error);
        diagnostics.push(diagnostic.at(origin.at(pointer)));
    }
    false
}

fn spec_id(json: &Json, kind: Kind) -> Option<SpecId> {
    let name = json["metadata"]["name"].as_str()?;
    let project = json["metadata"]["project"].as_str().unwrap_or(DEFAULT_PROJECT);
    Some(SpecId::new(kind, project, name))
}

/// Returns whether a diagnostic is an error outside `spec`, where a typo may change the object's name or project.
fn may_affect_identity(diagnostic: &Diagnostic) -> bool {
    let is_in_body = diagnostic
        .anchor
        .as_ref()
        .is_some_and(|anchor| anchor.pointer.starts_with("/spec"));
    diagnostic.is_error() && !is_in_body
}

/// Collects the names of the sensitive variables, environment variables and files.
///
/// This reads JSON, not a typed spec, so that the secrets of a spec with errors are masked too.
fn collect_sensitive_names(json: &Json, names: &mut Vec<String>) {
    match json {
        Json::Array(items) => {
            for item in items {
                collect_sensitive_names(item, names);
            }
        }
        Json::Object(map) => {
            if is_marked_sensitive(json) {
                names.extend(json["name"].as_str().map(str::to_owned));
                names.extend(json["key"].as_str().map(str::to_owned));
            }
            for value in map.values() {
                collect_sensitive_names(value, names);
            }
        }
        _ => {}
    }
}

/// Any value but `false` counts as a mark, so that a mistyped flag does not expose a secret.
fn is_marked_sensitive(json: &Json) -> bool {
    let flags = [
        &json["sensitive"],
        &json["options"]["sensitive"],
        &json["options"]["mask"],
    ];
    flags.iter().any(|flag| !matches!(flag, Json::Null | Json::Bool(false)))
}

fn sealed_keys(json: &Json) -> Vec<String> {
    match json {
        Json::String(text) => match text.strip_prefix(SEALED) {
            Some(key) => vec![key.trim().to_owned()],
            None => Vec::new(),
        },
        Json::Array(items) => items.iter().flat_map(sealed_keys).collect(),
        Json::Object(entries) => entries.values().flat_map(sealed_keys).collect(),
        _ => Vec::new(),
    }
}

/// Drops the diagnostics that only say that a misspelt key is missing, so that one typo gives one error.
fn drop_follow_on_errors(diagnostics: &mut Vec<Diagnostic>) {
    let intended_keys: Vec<String> = diagnostics.iter().filter_map(intended_key).collect();
    diagnostics.retain(|diagnostic| {
        diagnostic.code == Code::UnknownKey || !intended_keys.iter().any(|key| mentions_key(diagnostic, key))
    });
}

/// Returns the key that an "unknown key" error suggests.
fn intended_key(diagnostic: &Diagnostic) -> Option<String> {
    if !diagnostic.is_error() || diagnostic.code != Code::UnknownKey {
        return None;
    }
    let help = diagnostic.help.as_ref()?;
    let key = help.strip_prefix("did you mean `")?.strip_suffix("`?")?;
    Some(key.to_owned())
}

fn mentions_key(diagnostic: &Diagnostic, key: &str) -> bool {
    diagnostic.message.contains(&format!("`{key}`"))
        || diagnostic
            .help
            .as_ref()
            .is_some_and(|help| help.contains(&format!("{key}:")))
}

fn deserialize_spec(id: SpecId, origin: Origin, mut json: Json) -> Result<Spec> {
    let body = match id.kind {
        Kind::ResourceTemplate => Body::ResourceTemplate(take_field(&mut json, "spec")?),
        Kind::EnvironmentTemplate => Body::EnvironmentTemplate(take_field(&mut json, "spec")?),
        Kind::Environment => Body::Environment(take_field(&mut json, "spec")?),
        Kind::ConfigContext => Body::ConfigContext(take_field(&mut json, "spec")?),
        Kind::Resource => Body::Resource(take_field(&mut json, "spec")?),
        Kind::Repository => Body::Repository(take_field(&mut json, "spec")?),
        Kind::Target => Body::Target(take_field(&mut json, "spec")?),
        Kind::Project => Body::Project(take_field(&mut json, "spec")?),
        Kind::Policy => Body::Policy(take_field(&mut json, "spec")?),
        Kind::WorkflowHandler | Kind::Driver => Body::Handler(take_field(&mut json, "spec")?),
        Kind::Agent => Body::Agent(take_field(&mut json, "spec")?),
        Kind::Override => Body::Override(take_field(&mut json, "spec")?),
        Kind::EnvironmentSet => Body::EnvironmentSet(take_field(&mut json, "spec")?),
    };
    let metadata = take_field(&mut json, "metadata")?;
    Ok(Spec {
        id,
        origin,
        metadata,
        body,
        combination: None,
    })
}

/// Deserialises one top-level field. Serde's own message is dropped, because it may quote a secret value.
fn take_field<T: DeserializeOwned>(json: &mut Json, key: &str) -> Result<T> {
    serde_json::from_value(json[key].take()).map_err(|_| {
        Diagnostic::error(Code::InvalidValue, format!("`{key}` has a value that cannot be read"))
            .help("compare it with `trueup schema`")
    })
}
