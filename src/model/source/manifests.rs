//! Reads Kubernetes objects from a manifest file.

use super::openshift::{self, Parameter, is_template};
use crate::base::yaml::{self, Content, Node};
use crate::base::{Code, Diagnostic, Json, Limits, Result, json};

/// The annotations that make an object a hook, which may have `generateName` in place of `name`.
const HOOK_ANNOTATIONS: [&str; 2] = ["helm.sh/hook", "argocd.argoproj.io/hook"];

/// Checks that every document in a file is a Kubernetes object. Returns the parameters of the OpenShift Templates in
/// it.
pub(super) fn check(bytes: &[u8], limits: &Limits) -> Result<Vec<Parameter>, Vec<Diagnostic>> {
    let start = || (Vec::new(), Vec::new());
    let text = yaml::decode(bytes)?;
    let (parameters, errors) = yaml::fold_documents(&text, limits, start, |(parameters, errors), document| {
        let mut objects = Vec::new();
        if let Err(error) = add_objects(document, &mut objects) {
            errors.push(error);
        }
        for template in objects.iter().filter(|object| is_template(object)) {
            match openshift::parameters(template) {
                Ok(template_parameters) => parameters.extend(template_parameters),
                Err(error) => errors.push(error.position(document.locate("/parameters"))),
            }
        }
        Limits::check(errors.len(), limits.objects, "invalid objects in a file", "objects")
    })?;
    if errors.is_empty() { Ok(parameters) } else { Err(errors) }
}

/// The Kubernetes objects of one or more files, which together must stay within `limits.renderMemory`.
#[derive(Default)]
pub struct Objects {
    pub list: Vec<Json>,
    memory: usize,
}

impl Objects {
    /// Parses a file, and adds its objects as [`objects_in`] finds them.
    pub fn add_file(&mut self, bytes: &[u8], limits: &Limits) -> Result<()> {
        let start = || Self {
            list: Vec::new(),
            memory: self.memory,
        };
        let added = yaml::fold_documents(&yaml::decode(bytes)?, limits, start, |added, document| {
            let first = added.list.len();
            add_objects(document, &mut added.list)?;
            added.memory += added.list[first..].iter().map(json::memory).sum::<usize>();
            limits.check_render_memory(added.memory)
        })?;
        self.list.extend(added.list);
        self.memory = added.memory;
        Ok(())
    }
}

/// Parses a file, and returns its Kubernetes objects as [`objects_in`] does.
pub fn objects(bytes: &[u8], limits: &Limits) -> Result<Vec<Json>> {
    let mut objects = Objects::default();
    objects.add_file(bytes, limits)?;
    Ok(objects.list)
}

/// Returns the Kubernetes objects in parsed documents. A List is replaced by its items. Empty documents and trueup's
/// own specs are skipped.
pub fn objects_in(documents: &[Node]) -> Result<Vec<Json>> {
    let mut objects = Vec::new();
    for document in documents {
        add_objects(document, &mut objects)?;
    }
    Ok(objects)
}

fn add_objects(node: &Node, objects: &mut Vec<Json>) -> Result<()> {
    let is_trueup_spec = node
        .text_at("apiVersion")
        .is_some_and(|version| version.starts_with("trueup/"));
    if node.is_null() || is_trueup_spec {
        return Ok(());
    }
    if let Some(items) = list_items(node) {
        for item in items {
            add_objects(item, objects)?;
        }
        return Ok(());
    }
    let object = node.to_json()?;
    check_identity(&object).map_err(|(error, pointer)| error.position(node.locate(pointer)))?;
    objects.push(object);
    Ok(())
}

/// Returns the items of a List, or `None` if `node` is not one. The kind alone does not decide, because the name of a
/// custom kind can end in `List` too.
fn list_items(node: &Node) -> Option<&[Node]> {
    let items = node.get("items")?;
    let is_list =
        node.text_at("kind")?.ends_with("List") && (items.is_null() || matches!(items.content, Content::List(_)));
    is_list.then_some(items.items())
}

/// Checks that an object has an `apiVersion`, a `kind` and a name, and that its namespace, annotations and labels have
/// the right types. An error comes with the JSON pointer of the field.
pub fn check_identity(object: &Json) -> Result<(), (Diagnostic, &'static str)> {
    let metadata = &object["metadata"];
    let is_hook = HOOK_ANNOTATIONS
        .iter()
        .any(|key| metadata["annotations"][key].is_string());
    let has_only_generate_name = metadata["generateName"].is_string() && metadata["name"].is_null();
    let name_pointer = if is_hook && has_only_generate_name {
        "/metadata/generateName"
    } else {
        "/metadata/name"
    };

    for pointer in ["/apiVersion", "/kind", name_pointer] {
        if object.pointer(pointer).and_then(Json::as_str).is_none_or(str::is_empty) {
            let help = if has_only_generate_name && pointer == name_pointer {
                "give it a name; only a hook can have `generateName` instead"
            } else {
                "add or quote it; a file that is not a manifest belongs outside this folder"
            };
            let message = format!("a Kubernetes object needs `{}`, as text", dotted_path(pointer));
            return Err((Diagnostic::error(Code::InvalidManifest, message).help(help), pointer));
        }
    }

    for pointer in ["/metadata/namespace", "/metadata/annotations", "/metadata/labels"] {
        let has_valid_type = match object.pointer(pointer) {
            // A string is allowed in place of a map, because it may be an expression whose value is a map.
            None | Some(Json::Null | Json::String(_)) => true,
            Some(Json::Object(_)) => pointer != "/metadata/namespace",
            Some(_) => false,
        };
        if !has_valid_type {
            let error = Diagnostic::error(
                Code::InvalidManifest,
                format!("`{}` has the wrong type", dotted_path(pointer)),
            )
            .help("a namespace is text; labels and annotations are maps");
            return Err((error, pointer));
        }
    }
    Ok(())
}

/// Converts a JSON pointer such as `/metadata/name` to `metadata.name`.
fn dotted_path(pointer: &str) -> String {
    pointer[1..].replace('/', ".")
}
