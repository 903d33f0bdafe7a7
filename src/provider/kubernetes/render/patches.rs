//! An Override's patches to rendered objects.

use crate::base::json::{self, items, text};
use crate::base::text::wildcard;
use crate::base::{Diagnostic, Json, Limits, Result};
use crate::yaml;

/// Each document names objects by `kind` and `metadata`. Its `patch` is a JSON patch; with none, the document itself is
/// merged in. With `must_match`, one that finds no object is an error.
pub fn apply(
    content: &[u8],
    objects: &mut [Json],
    must_match: bool,
    namespace: Option<&str>,
    limits: &Limits,
) -> Result<()> {
    let invalid = |message: String| Diagnostic::error("invalid-override", message);
    let documents =
        yaml::parse(&yaml::decode(content)?, limits)?.iter().map(yaml::Node::to_json).collect::<Result<Vec<_>>>()?;
    let patches = documents.iter().flat_map(|all| if all.is_array() { items(all) } else { std::slice::from_ref(all) });
    for patch in patches.filter(|patch| !patch.is_null()) {
        let (kind, wanted) = (text(&patch["kind"]), &patch["metadata"]);
        if kind.is_empty() {
            return Err(invalid("a patch needs `kind`".into())
                .help("add it, and `metadata.name` to choose among objects of that kind"));
        }
        let group = |json: &Json| text(&json["apiVersion"]).rsplit_once('/').map(|(group, _)| group.to_owned());
        let is_meant = |object: &&mut Json| {
            let own = [object["metadata"]["name"].as_str(), object["metadata"]["namespace"].as_str().or(namespace)];
            let fits = |(key, own): (&str, Option<&str>)| {
                wanted[key].as_str().is_none_or(|pattern| wildcard(pattern, own.unwrap_or_default()))
            };
            text(&object["kind"]).eq_ignore_ascii_case(kind)
                && (patch["apiVersion"].is_null() || group(patch) == group(object))
                && ["name", "namespace"].into_iter().zip(own).all(fits)
        };
        let mut meant = objects.iter_mut().filter(is_meant).peekable();
        if must_match && meant.peek().is_none() {
            return Err(invalid(format!("its patch for {kind} `{}` matches no object", text(&wanted["name"])))
                .help("correct the kind or the name"));
        }
        for object in meant {
            let Some(steps) = patch.get("patch") else {
                let mut rest = patch.clone();
                for identity in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
                    json::remove(&mut rest, identity);
                }
                merge(object, &rest);
                crate::source::check_identity(object).map_err(|(error, _)| error)?;
                continue;
            };
            let steps: json_patch::Patch = serde_json::from_value(steps.clone()).map_err(|_| {
                invalid("`patch` is not a JSON patch".into())
                    .help("list steps such as {op: replace, path: /spec/replicas, value: 3}")
            })?;
            json_patch::patch(object, &steps).map_err(|error| {
                invalid(format!("cannot patch {kind} `{}`: {error}", text(&object["metadata"]["name"])))
                    .help("`replace` needs the field to exist, and `add` its parent")
            })?;
            crate::source::check_identity(object).map_err(|(error, _)| error)?;
        }
    }
    Ok(())
}

/// A merge patch, except that lists of named items merge by name.
fn merge(json: &mut Json, patch: &Json) {
    let is_named = |list: &[Json]| !list.is_empty() && list.iter().all(|item| item["name"].is_string());
    match (&mut *json, patch) {
        (Json::Object(map), Json::Object(changes)) => changes.iter().for_each(|(key, value)| match value {
            Json::Null => drop(map.remove(key)),
            _ => merge(map.entry(key).or_insert(Json::Null), value),
        }),
        (Json::Array(list), Json::Array(changes)) if is_named(list) && is_named(changes) => {
            for change in changes {
                match list.iter().position(|item| item["name"] == change["name"]) {
                    at if change["$patch"] == "delete" => drop(at.map(|at| list.remove(at))),
                    Some(at) => merge(&mut list[at], change),
                    None => list.push(change.clone()),
                }
            }
        }
        _ => *json = patch.clone(),
    }
}
