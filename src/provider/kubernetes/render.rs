use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::object::Key;
use super::programs;
use crate::base::{Diagnostic, Json, Limits, UNKNOWN};
use crate::plan::{Content, Inputs, Piece, Rendered, Stop};
use crate::provider::Cx;
use crate::source::{Layout, objects};

pub async fn render(inputs: &Inputs, cx: &Cx) -> Result<Rendered, Stop> {
    let namespace = inputs.options.expose().pointer("/kubernetes/namespace").and_then(Json::as_str).map(str::to_owned);
    let manifests = match inputs.source.layout() {
        Layout::Manifests => read_manifests(inputs, cx)?,
        Layout::Kustomization => programs::kustomize(inputs, cx).await?,
        Layout::Chart => programs::helm(inputs, namespace.as_deref(), cx).await?,
    };
    Limits::check(manifests.len(), cx.tools.config.limits.objects, "objects in a resource", "objects")?;
    let mut ids = BTreeSet::new();
    let pieces = manifests.into_iter().map(|mut json| {
        let key = Key::of(&json, None, namespace.as_deref());
        let id = key.to_string();
        if !key.is_addressable() {
            return Err(Diagnostic::error("invalid-manifest", format!("{id} has a `/` in its name or namespace"))
                .help("remove it")
                .into());
        }
        if !ids.insert(id.clone()) && !id.contains(UNKNOWN) {
            return Err(super::duplicate(&id).into());
        }
        prepare(&mut json, &key)?;
        Ok(Piece { id, content: Content::Object(json) })
    });
    pieces.collect()
}

fn prepare(json: &mut Json, key: &Key) -> Result<(), Stop> {
    // An export holds what the server wrote, and the server refuses that in an apply.
    *json = super::object::essence(json.take());
    if let Some(namespace) = &key.namespace {
        json["metadata"]["namespace"] = namespace.as_str().into();
    }
    // The server moves `stringData` to `data` without recording an owner, so a removed key would stay for ever.
    if key.class() == ("", "Secret")
        && let Some(plain) =
            json.as_object_mut().and_then(|object| object.remove("stringData")).filter(|plain| !plain.is_null())
    {
        let invalid = |what: &str| {
            Diagnostic::error("invalid-manifest", format!("{key}: {what} has the wrong type"))
                .help("`data` and `stringData` are maps of text; quote numbers, and write $(\"\\(var.x)\")$ for one from a variable")
        };
        if !json["data"].is_null() && !json["data"].is_object() {
            return Err(invalid("`data`").into());
        }
        for (name, value) in plain.as_object().ok_or_else(|| invalid("`stringData`"))? {
            let text = if value.is_null() {
                ""
            } else {
                value.as_str().ok_or_else(|| invalid(&format!("`stringData.{name}`")))?
            };
            json["data"][name] = STANDARD.encode(text).into();
        }
    }
    Ok(())
}

pub fn check_size(bytes: usize, limits: &Limits) -> Result<(), Diagnostic> {
    Limits::check(bytes, limits.manifest_bytes, "bytes in a render", "manifestBytes")
}

fn read_manifests(inputs: &Inputs, cx: &Cx) -> Result<Vec<Json>, Diagnostic> {
    let (limits, mut manifests, mut size) = (&cx.tools.config.limits, Vec::new(), 0);
    for (path, file) in &inputs.source.files {
        let bytes = cx.read(inputs, path, file)?;
        size += bytes.len();
        check_size(size, limits)?;
        manifests.extend(objects(&bytes, limits).map_err(|error| error.in_file(path, file.blob))?);
    }
    Ok(manifests)
}
