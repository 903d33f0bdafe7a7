//! Checks a rendered object and puts it into the form in which it is sent to the API server.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::base::{Code, Diagnostic, Json, Placeholder, Result, json};
use crate::model::source::is_encrypted;
use crate::model::spec::KubernetesOptions;
use crate::provider::kubernetes::object::{Key, without_system_fields};
use crate::provider::kubernetes::{fields, project};

/// Checks the object's metadata, makes the object ready for an apply, and returns its key.
pub fn normalise(object: &mut Json, options: &KubernetesOptions) -> Result<Key> {
    let key = Key::of(object, None, options.namespace.as_deref());
    if !key.is_addressable() {
        let message = format!("{key} has a `/` in its name or namespace");
        return Err(Diagnostic::error(Code::InvalidManifest, message).help("remove it"));
    }
    check_metadata_maps(object, &key)?;
    if key.is_project() {
        project::check_metadata(object).map_err(|error| error.context(&key))?;
    }
    // A manifest that was exported from a cluster has fields that the server wrote, and an apply of those is refused.
    *object = without_system_fields(object.take());
    if let Some(namespace) = &key.namespace {
        object["metadata"]["namespace"] = namespace.as_str().into();
    }
    if key.group_kind() == ("", "Secret") {
        move_string_data(object, &key)?;
    }
    Ok(key)
}

/// Checks that `metadata.labels` and `metadata.annotations` are maps, if the object has them.
fn check_metadata_maps(object: &Json, key: &Key) -> Result<()> {
    let metadata = &object["metadata"];
    let non_map_field = ["labels", "annotations"]
        .into_iter()
        .find(|&field| !metadata[field].is_null() && !metadata[field].is_object());
    let Some(field) = non_map_field else {
        return Ok(());
    };
    // A placeholder may stand for a whole map that is not known yet.
    if metadata[field].as_str().and_then(Placeholder::of).is_some() {
        return Ok(());
    }
    let message = format!("{key}: `metadata.{field}` is not a map");
    Err(Diagnostic::error(Code::InvalidManifest, message).help("write `key: value` lines below it"))
}

/// Moves a Secret's `stringData` into its `data`.
///
/// The server would do the same, but without recording a field manager, so a key that is later removed from Git would
/// stay in the cluster for ever.
fn move_string_data(secret: &mut Json, key: &Key) -> Result<()> {
    let string_data = json::remove(secret, &["stringData"]).unwrap_or_default();
    if string_data.is_null() {
        return Ok(());
    }
    let wrong_type = |field: &str| {
        Diagnostic::error(Code::InvalidManifest, format!("{key}: `{field}` has the wrong type")).help(
            "`data` and `stringData` are maps of text; quote numbers, and write $(\"\\(var.x)\")$ for one from a variable",
        )
    };
    if !secret["data"].is_null() && !secret["data"].is_object() {
        return Err(wrong_type("data"));
    }
    let entries = string_data.as_object().ok_or_else(|| wrong_type("stringData"))?;
    for (name, value) in entries {
        let text = match value {
            Json::Null => "",
            Json::String(text) => text,
            _ => return Err(wrong_type(&format!("stringData.{name}"))),
        };
        secret["data"][name] = STANDARD.encode(text).into();
    }
    Ok(())
}

/// Refuses an object that contains SOPS ciphertext, whether as plain text or in base64.
///
/// Helm or kustomize can read a file that trueup did not know to be in use, and therefore did not decrypt.
pub fn refuse_ciphertext(object: &Json, key: &Key) -> Result<()> {
    let is_ciphertext =
        |text: &str| is_encrypted(text.as_bytes()) || STANDARD.decode(text).is_ok_and(|decoded| is_encrypted(&decoded));
    let has_ciphertext = fields::leaves(object)
        .into_iter()
        .filter_map(|(_, value)| value.as_str())
        .any(is_ciphertext);
    if has_ciphertext {
        let message = format!("{key} contains text that SOPS encrypted");
        return Err(Diagnostic::error(Code::SopsCiphertext, message)
            .help("encrypt a whole manifest, a values file or a generator's file; no other is decrypted"));
    }
    Ok(())
}
