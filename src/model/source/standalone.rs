//! Checks one file on its own, with no spec to supply values, as `validate --schema-only` does.

use std::collections::BTreeMap;

use super::manifests::{check_identity, objects};
use super::{Schemas, openshift, sops};
use crate::base::expr::Template;
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Json, Limits, Origin, Placeholder, RepoPath, Result, yaml};

/// Checks a file in a provider's own format, or else as Kubernetes manifests.
///
/// `check_provider_format` is given the content with placeholders for encrypted values, and returns `None` if no
/// provider recognises it. The result is `None` if the file contains no Kubernetes object either.
pub fn check_standalone(
    file: &RepoPath,
    bytes: &[u8],
    limits: &Limits,
    check_provider_format: impl FnOnce(&Origin, &[u8]) -> Result<Option<Vec<Diagnostic>>>,
) -> Result<Option<Vec<Diagnostic>>> {
    let decrypted;
    let bytes = if sops::is_encrypted(bytes) {
        decrypted = sops::decrypt(file, bytes, sops::Keys::None, limits)?;
        &decrypted.bytes
    } else {
        bytes
    };
    match check_provider_format(&origin_of(file, 0), bytes)? {
        Some(diagnostics) => Ok(Some(diagnostics)),
        None => check_manifests(file, bytes, limits),
    }
}

fn origin_of(file: &RepoPath, document: usize) -> Origin {
    Origin {
        file: file.clone(),
        document,
        ..Origin::default()
    }
}

/// Checks each Kubernetes object against its schema. Returns `None` if the file contains no object.
fn check_manifests(file: &RepoPath, bytes: &[u8], limits: &Limits) -> Result<Option<Vec<Diagnostic>>> {
    let declared_objects = objects(bytes, limits)?;
    // A CRD in the file provides the schema for the custom resources beside it.
    let mut schemas = Schemas::default();
    for object in &declared_objects {
        schemas.add_if_crd(object);
    }
    let mut diagnostics = Vec::new();
    for (index, document) in yaml::parse(&yaml::decode(bytes)?, limits)?.iter().enumerate() {
        diagnostics.extend(check_document(document.to_json()?, &origin_of(file, index), &schemas)?);
    }
    if declared_objects.is_empty() {
        return Ok(None);
    }
    Ok(Some(diagnostics))
}

/// A part of a YAML document that may be a Kubernetes object.
struct Candidate {
    object: Json,
    /// The JSON pointer of the object in its document.
    pointer: String,
    /// Whether the object is one of the `objects` of an OpenShift Template.
    is_in_template: bool,
}

/// Checks a document, the items in it if it is a list, and the objects of any OpenShift Template among them.
fn check_document(root: Json, origin: &Origin, schemas: &Schemas) -> Result<Vec<Diagnostic>> {
    let mut pending = Vec::new();
    for (index, item) in items(&root["items"]).iter().enumerate() {
        pending.push(Candidate {
            object: item.clone(),
            pointer: format!("/items/{index}"),
            is_in_template: false,
        });
    }
    pending.push(Candidate {
        object: root,
        pointer: String::new(),
        is_in_template: false,
    });

    let mut diagnostics = Vec::new();
    while let Some(mut candidate) = pending.pop() {
        if let Err((error, field)) = check_identity(&candidate.object) {
            // The function `objects` has already checked everything but the contents of Templates.
            if candidate.is_in_template {
                diagnostics.push(error.at(origin.at(format!("{}{field}", candidate.pointer))));
            }
            continue;
        }
        openshift::modernise(&mut candidate.object);
        if openshift::is_template(&candidate.object) {
            pending.extend(expand_template(&candidate)?);
        }
        diagnostics.extend(check_object(candidate, origin, schemas));
    }
    Ok(diagnostics)
}

/// Returns the objects of an OpenShift Template, with a placeholder for the value of each parameter.
fn expand_template(template: &Candidate) -> Result<Vec<Candidate>> {
    let values: BTreeMap<_, _> = openshift::parameters(&template.object)?
        .into_iter()
        .map(|parameter| (parameter.name, Placeholder::Unknown.text().to_owned()))
        .collect();
    let processed = openshift::process(&template.object, &values).0;
    let candidates = processed.into_iter().enumerate().map(|(index, object)| Candidate {
        object,
        pointer: format!("{}/objects/{index}", template.pointer),
        is_in_template: true,
    });
    Ok(candidates.collect())
}

fn check_object(candidate: Candidate, origin: &Origin, schemas: &Schemas) -> Vec<Diagnostic> {
    let Candidate {
        mut object,
        pointer,
        is_in_template,
    } = candidate;
    replace_expressions_with_placeholders(&mut object);

    let mut faults = Vec::new();
    if is_in_template {
        faults.extend(Schemas::drop_unknown(&mut object));
    }
    faults.extend(schemas.check(&object));
    if !schemas.covers(&object) && !is_in_template && !text(&object["apiVersion"]).starts_with("trueup/") {
        let message = format!(
            "there is no schema for {} here, so only its identity was checked",
            text(&object["kind"])
        );
        faults.push((Diagnostic::notice(Code::NotChecked, message), "/kind".to_owned()));
    }
    faults
        .into_iter()
        .map(|(diagnostic, field)| diagnostic.at(origin.at(format!("{pointer}{field}"))))
        .collect()
}

fn replace_expressions_with_placeholders(json: &mut Json) {
    match json {
        Json::String(text) if Template::may_be_in(text) => *text = Placeholder::Unknown.text().into(),
        Json::Array(items) => {
            for item in items {
                replace_expressions_with_placeholders(item);
            }
        }
        Json::Object(map) => {
            for value in map.values_mut() {
                replace_expressions_with_placeholders(value);
            }
        }
        _ => {}
    }
}
