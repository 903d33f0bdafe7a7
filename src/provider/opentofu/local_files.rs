//! Handles the files that a module writes into its own checkout with `local_file` or `local_sensitive_file`.
//!
//! Every run has a fresh workspace, which lacks those files. The program would report them as drift and plan to create
//! them again, although nothing has changed.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::base::json::{items, text};
use crate::base::{Json, RepoPath};
use crate::infra::exec::{Workspace, read_regular_file};
use crate::model::source::is_module_code;

/// The attributes that must be equal for a planned file to be the same as the recorded one.
const COMPARED_ATTRIBUTES: [&str; 5] = [
    "filename",
    "content",
    "content_base64",
    "sensitive_content",
    "file_permission",
];

fn is_local_file(resource: &Json) -> bool {
    matches!(text(&resource["type"]), "local_file" | "local_sensitive_file")
}

/// Writes back into the checkout each file that `state` records. `max_bytes` limits a file that is copied from another.
pub fn restore(state: &Json, workspace: &Workspace, module_dir: &RepoPath, max_bytes: u64) {
    for resource in items(&state["resources"]) {
        if resource["mode"] == "managed" && is_local_file(resource) {
            for instance in items(&resource["instances"]) {
                restore_file(&instance["attributes"], workspace, module_dir, max_bytes);
            }
        }
    }
}

fn restore_file(attributes: &Json, workspace: &Workspace, module_dir: &RepoPath, max_bytes: u64) {
    let Some(path) = path_in_checkout(&attributes["filename"], workspace, module_dir) else {
        return;
    };
    // Generated code, such as a `backend.tf`, takes effect only once it is committed. A committed file is never
    // overwritten.
    if is_module_code(path.name()) || workspace.source_path(&path).symlink_metadata().is_ok() {
        return;
    }
    let Some(content) = recorded_content(attributes, workspace, module_dir, max_bytes) else {
        return;
    };
    let mode = u32::from_str_radix(text(&attributes["file_permission"]), 8).unwrap_or(0o644);
    // If the file cannot be written, the plan shows it as missing.
    let _ = workspace.write_source_with_mode(&path, &content, mode & 0o755);
}

/// Returns a file's content, from whichever attribute the resource uses to give it.
fn recorded_content(
    attributes: &Json,
    workspace: &Workspace,
    module_dir: &RepoPath,
    max_bytes: u64,
) -> Option<Vec<u8>> {
    if let Some(content) = attributes["content"]
        .as_str()
        .or(attributes["sensitive_content"].as_str())
    {
        return Some(content.as_bytes().to_vec());
    }
    if let Some(encoded) = attributes["content_base64"].as_str() {
        return STANDARD.decode(encoded).ok();
    }
    let source = path_in_checkout(&attributes["source"], workspace, module_dir)?;
    read_regular_file(&workspace.source_path(&source), max_bytes)
}

/// Resolves a file name that is absolute or relative to the root module. Returns `None` if it is outside the checkout.
fn path_in_checkout(filename: &Json, workspace: &Workspace, module_dir: &RepoPath) -> Option<RepoPath> {
    let filename = filename.as_str()?;
    let checkout_root = workspace.source_path(&RepoPath::root());
    match Path::new(filename).strip_prefix(checkout_root) {
        Ok(relative) => RepoPath::parse(relative.to_str()?).ok(),
        Err(_) => module_dir.join(filename).ok(),
    }
}

/// Returns whether an entry of `resource_changes` only creates a missing file again, exactly as it was.
///
/// This covers the files that `restore` does not write: code, a file that replaces a committed one, and any file in a
/// run that HCP Terraform hosts.
pub fn is_identical_rewrite(resource: &Json, plan: &Json) -> bool {
    let planned = &resource["change"]["after"];
    let creates_file_in_checkout = is_local_file(resource)
        && resource["change"]["actions"] == json!(["create"])
        && planned["filename"].as_str().is_some_and(|name| !name.starts_with('/'));
    // The plan does not show the content of a file that is copied from `source`, so it cannot be compared.
    if !creates_file_in_checkout || !planned["source"].is_null() {
        return false;
    }
    items(&plan["resource_drift"])
        .iter()
        .filter(|drift| drift["address"] == resource["address"])
        .map(|drift| &drift["change"]["before"])
        .any(|recorded| COMPARED_ATTRIBUTES.iter().all(|key| recorded[key] == planned[key]))
}
