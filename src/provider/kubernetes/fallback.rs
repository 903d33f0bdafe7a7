//! Recognises the edits that a server-side apply refuses although `kubectl apply` accepts them, so that they can be
//! sent again the way that kubectl sends them.

use super::errors::{ValidationError, validation_errors};
use super::fields::{self, Path};
use crate::base::{Json, json};
use crate::infra::connect::Reply;

/// The phrases with which the server says that a field is not allowed together with the value of another.
const FORBIDDEN_FIELD_PHRASES: [&str; 3] = ["may not be specified", "only allowed", "must not be set"];

/// Returns whether an apply was refused because two items of a list have the same key, as two `env` entries with the
/// same name do.
pub fn reports_duplicate_keys(reply: &Reply) -> bool {
    !reply.status.is_success() && String::from_utf8_lossy(&reply.body).contains("duplicate entries for key")
}

/// Returns the live fields that make the updated object invalid, and that the manifest does not declare.
///
/// These are defaults that the server chose for the old object, such as `rollingUpdate` next to a strategy that is now
/// `Recreate`. No manager owns a default, so no apply removes it.
pub fn find_stale_defaults(reply: &Reply, manifest: &Json, live: &Json) -> Vec<Path> {
    let owned_by_others = fields::paths_owned_by(live, |manager| !manager.is_ours());
    let mut stale_paths = Vec::new();
    for error in validation_errors(reply) {
        // kubectl drops the rest of a strategy or a volume whoever set it, and leaves any other field to its owner.
        let overrides_owner = error.field.ends_with(".rollingUpdate") || error.field.contains(".volumes[");
        for path in suspected_paths(&error, live) {
            let is_declared = fields::get(manifest, &path).is_some_and(|value| !value.is_null());
            let is_live = fields::get(live, &path).is_some();
            let has_other_owner = owned_by_others.iter().any(|owned| owned.starts_with(&path));
            if is_live && !is_declared && (overrides_owner || !has_other_owner) {
                stale_paths.push(path);
            }
        }
    }
    stale_paths
}

/// Returns the fields that could have caused a validation error by being left over from the old object.
fn suspected_paths(error: &ValidationError, live: &Json) -> Vec<Path> {
    let path = parse_field(&error.field, live);
    if error.message.contains("more than 1") {
        // The server names the new member of a union, such as a volume's source. The stale member is next to it.
        union_members(&path[..path.len().saturating_sub(1)], live)
    } else if FORBIDDEN_FIELD_PHRASES
        .iter()
        .any(|phrase| error.message.contains(phrase))
    {
        vec![path]
    } else {
        Vec::new()
    }
}

/// Returns the paths of the fields directly below `union_path` whose values are maps.
fn union_members(union_path: &[String], live: &Json) -> Vec<Path> {
    let Some(union) = fields::get(live, union_path) else {
        return Vec::new();
    };
    let mut members = Vec::new();
    for (name, value) in json::entries(union) {
        if value.is_object() {
            let mut path = union_path.to_vec();
            path.push(name.clone());
            members.push(path);
        }
    }
    members
}

/// Converts a field in the server's notation, such as `spec.volumes[0].emptyDir`, to a path. An index becomes the name
/// of the item that `live` has at that position.
fn parse_field(field: &str, live: &Json) -> Path {
    let mut path = Path::new();
    for step in field.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
        let list = fields::get(live, &path).map(json::items).unwrap_or_default();
        match step.parse::<usize>() {
            Ok(index) if index < list.len() => path.push(fields::step_to_item(list, index)),
            _ => path.push(step.to_owned()),
        }
    }
    path
}
