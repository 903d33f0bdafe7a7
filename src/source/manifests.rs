//! A folder of plain manifests.

use super::CHART_FILE;
use super::gather::{Role, Walk};
use super::kustomize::is_kustomization;
use crate::base::text::position_at;
use crate::base::{Diagnostic, Json, Limits, RepoPath, Result};
use crate::yaml::{self, Node};

pub(super) fn gather(walk: &mut Walk<'_>, dir: &RepoPath) -> Result<()> {
    let role = |below: &str| {
        let path = RepoPath::root().child(below);
        let special = is_kustomization(path.name()) || path.name() == CHART_FILE;
        let manifest = path.is_yaml_or_json() && !path.name().starts_with('.');
        if special { Some(Role::Carried) } else { manifest.then_some(Role::Manifest) }
    };
    walk.add_folder(dir, &|name| !name.starts_with('.'), &role)?;
    // This makes the other files' errors beside the point.
    if let Some(inner) =
        walk.source.files.keys().find(|path| is_kustomization(path.name()) || path.name() == CHART_FILE)
    {
        return Err(Diagnostic::error(
            "nested-source",
            format!("`{dir}` is read as plain manifests, but holds `{inner}`"),
        )
        .help("point `directoryPath` at one kustomization or chart, or add a kustomization here"));
    }
    Ok(())
}

pub(super) fn check(bytes: &[u8], limits: &Limits) -> Result<(), Vec<Diagnostic>> {
    refuse_unsupported(bytes)?;
    let documents = yaml::parse(&yaml::decode(bytes)?, limits)?;
    let errors: Vec<Diagnostic> =
        documents.iter().filter_map(|node| add_objects(node, &mut Vec::new()).err()).collect();
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Text that would be applied as it is, although its author meant something else.
pub(super) fn refuse_unsupported(bytes: &[u8]) -> Result<()> {
    let Ok(text) = yaml::decode(bytes) else { return Ok(()) };
    let marks = [
        ("ENC[AES256_GCM,", "this file is encrypted with SOPS, which is not supported", "use $(secret.NAME)$ instead"),
        (".global.Rafay.", "`{{{ .global.Rafay… }}}` is not supported", "use $(target.name)$ or $(target.labels.KEY)$"),
    ];
    marks.into_iter().try_for_each(|(mark, message, help)| match text.find(mark) {
        Some(at) => Err(Diagnostic::error("unsupported", message).help(help).position(position_at(&text, at))),
        None => Ok(()),
    })
}

/// The Kubernetes objects in a file, with lists flattened.
pub fn objects(bytes: &[u8], limits: &Limits) -> Result<Vec<Json>> {
    let mut objects = Vec::new();
    yaml::parse(&yaml::decode(bytes)?, limits)?.iter().try_for_each(|node| add_objects(node, &mut objects))?;
    Ok(objects)
}

fn add_objects(node: &Node, objects: &mut Vec<Json>) -> Result<()> {
    if node.is_null() || node.text_at("apiVersion").is_some_and(|version| version.starts_with("trueup/")) {
        return Ok(());
    }
    if let Some(items) = node.get("items").filter(|_| node.text_at("kind").is_some_and(|kind| kind.ends_with("List")))
        && (items.is_null() || matches!(items.content, yaml::Content::List(_)))
    {
        return items.items().iter().try_for_each(|item| add_objects(item, objects));
    }
    let object = node.to_json()?;
    for pointer in ["/apiVersion", "/kind", "/metadata/name"] {
        if object.pointer(pointer).and_then(Json::as_str).is_none_or(str::is_empty) {
            let key = pointer[1..].replace('/', ".");
            return Err(Diagnostic::error("invalid-manifest", format!("a Kubernetes object needs `{key}`, as text"))
                .help("add or quote it; a file that is not a manifest belongs outside this folder")
                .position(node.locate(pointer)));
        }
    }
    for pointer in ["/metadata/namespace", "/metadata/annotations", "/metadata/labels"] {
        let fits = |value: &Json| {
            if pointer.ends_with("space") { value.is_string() } else { value.is_object() || value.is_string() }
        };
        if object.pointer(pointer).is_some_and(|value| !value.is_null() && !fits(value)) {
            return Err(Diagnostic::error(
                "invalid-manifest",
                format!("`{}` has the wrong type", pointer[1..].replace('/', ".")),
            )
            .help("a namespace is text; labels and annotations are maps")
            .position(node.locate(pointer)));
        }
    }
    objects.push(object);
    Ok(())
}
