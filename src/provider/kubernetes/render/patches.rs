//! Applies an Override's patches to rendered objects.

use crate::base::json::{self, items, text};
use crate::base::text::wildcard;
use crate::base::{Code, Diagnostic, Json, Limits, Result, yaml};
use crate::model::source::check_identity;

/// The fields of a patch that select objects, and so are not merged into them.
const SELECTOR_FIELDS: [&[&str]; 4] = [
    &["apiVersion"],
    &["kind"],
    &["metadata", "name"],
    &["metadata", "namespace"],
];

/// Applies the patches in `content`, in which each YAML document is one patch or a list of them.
///
/// A patch selects objects by `kind` and `metadata`. If it has a `patch` field, that is applied as a JSON patch.
/// Otherwise the patch itself is merged in. With `must_match`, a patch that selects no object is an error.
pub fn apply(
    content: &[u8],
    objects: &mut [Json],
    must_match: bool,
    default_namespace: Option<&str>,
    limits: &Limits,
) -> Result<()> {
    let documents = yaml::parse(&yaml::decode(content)?, limits)?
        .iter()
        .map(yaml::Node::to_json)
        .collect::<Result<Vec<_>>>()?;
    for patch in documents.iter().flat_map(patches_in).filter(|patch| !patch.is_null()) {
        let kind = text(&patch["kind"]);
        if kind.is_empty() {
            return Err(Diagnostic::error(Code::InvalidOverride, "a patch needs `kind`")
                .help("add it, and `metadata.name` to choose among objects of that kind"));
        }
        let mut has_matched = false;
        for object in objects.iter_mut() {
            if selects(patch, object, default_namespace) {
                has_matched = true;
                patch_object(object, patch)?;
            }
        }
        if must_match && !has_matched {
            let name = text(&patch["metadata"]["name"]);
            let message = format!("its patch for {kind} `{name}` matches no object");
            return Err(Diagnostic::error(Code::InvalidOverride, message).help("correct the kind or the name"));
        }
    }
    Ok(())
}

fn patches_in(document: &Json) -> &[Json] {
    if document.is_array() {
        items(document)
    } else {
        std::slice::from_ref(document)
    }
}

/// Whether the patch applies to the object. A patch's name and namespace are optional, and may have wildcards.
fn selects(patch: &Json, object: &Json, default_namespace: Option<&str>) -> bool {
    let matches = |field: &str, value: Option<&str>| match patch["metadata"][field].as_str() {
        Some(pattern) => wildcard(pattern, value.unwrap_or_default()),
        None => true,
    };
    let metadata = &object["metadata"];
    text(&object["kind"]).eq_ignore_ascii_case(text(&patch["kind"]))
        && (patch["apiVersion"].is_null() || api_group(patch) == api_group(object))
        && matches("name", metadata["name"].as_str())
        && matches("namespace", metadata["namespace"].as_str().or(default_namespace))
}

/// Returns the group in an object's `apiVersion`, or `None` for the core group.
fn api_group(object: &Json) -> Option<&str> {
    let (group, _version) = text(&object["apiVersion"]).rsplit_once('/')?;
    Some(group)
}

/// Applies one patch, and checks that the object still has a valid kind and name afterwards.
fn patch_object(object: &mut Json, patch: &Json) -> Result<()> {
    if let Some(steps) = patch.get("patch") {
        apply_json_patch(object, steps, text(&patch["kind"]))?;
    } else {
        let mut changes = patch.clone();
        for field in SELECTOR_FIELDS {
            json::remove(&mut changes, field);
        }
        merge(object, &changes);
    }
    check_identity(object).map_err(|(error, _pointer)| error)
}

fn apply_json_patch(object: &mut Json, steps: &Json, kind: &str) -> Result<()> {
    let steps: json_patch::Patch = serde_json::from_value(steps.clone()).map_err(|_| {
        Diagnostic::error(Code::InvalidOverride, "`patch` is not a JSON patch")
            .help("list steps such as {op: replace, path: /spec/replicas, value: 3}")
    })?;
    json_patch::patch(object, &steps).map_err(|error| {
        let name = text(&object["metadata"]["name"]);
        Diagnostic::error(Code::InvalidOverride, format!("cannot patch {kind} `{name}`: {error}"))
            .help("`replace` needs the field to exist, and `add` its parent")
    })
}

/// Applies a JSON merge patch, except that lists of named items are merged by name instead of being replaced.
fn merge(target: &mut Json, patch: &Json) {
    match (&mut *target, patch) {
        (Json::Object(map), Json::Object(changes)) => {
            for (key, value) in changes {
                if value.is_null() {
                    map.remove(key);
                } else {
                    merge(map.entry(key).or_insert(Json::Null), value);
                }
            }
        }
        (Json::Array(list), Json::Array(changes)) if has_named_items(list) && has_named_items(changes) => {
            merge_by_name(list, changes);
        }
        _ => *target = patch.clone(),
    }
}

fn has_named_items(list: &[Json]) -> bool {
    !list.is_empty() && list.iter().all(|item| item["name"].is_string())
}

/// Merges each change into the item with the same name, or appends it. `$patch: delete` removes the item instead.
fn merge_by_name(list: &mut Vec<Json>, changes: &[Json]) {
    for change in changes {
        let is_deletion = change["$patch"] == "delete";
        match list.iter().position(|item| item["name"] == change["name"]) {
            Some(index) if is_deletion => {
                list.remove(index);
            }
            Some(index) => merge(&mut list[index], change),
            None if is_deletion => {}
            None => list.push(change.clone()),
        }
    }
}
