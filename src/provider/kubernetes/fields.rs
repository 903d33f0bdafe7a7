//! Addresses the fields of an object by path, and reads `managedFields` to tell which field manager owns each.
//!
//! The server describes a manager's fields as a *field set*, which is a tree of JSON objects. Each key in that tree is
//! a *selector*: `f:NAME` selects a field, `k:{…}` selects a list item by its merge keys, `v:VALUE` selects a list item
//! by its value, and `i:INDEX` selects one by its position. The key `.` stands for the enclosing value itself.

use std::collections::BTreeSet;

use serde_json::Map;

use crate::base::Json;
use crate::base::json::{entries, items, text};

/// The path to a field. In a list, a step is the item's `name` if that name is unique, and otherwise the item's index.
pub type Path = Vec<String>;

/// The name of trueup's own field manager.
pub const OUR_MANAGER: &str = "trueup";

/// The field managers whose fields become ours when an object is adopted.
const PREDECESSORS: [&str; 12] = [
    "argocd-application-controller",
    "argocd-controller",
    "before-first-apply",
    "helm",
    "helm-controller",
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-last-applied",
    "kustomize-controller",
    "oc",
    OUR_MANAGER,
];

/// An entry of an object's `managedFields`.
#[derive(Clone, Copy)]
pub struct Manager<'a> {
    pub entry: &'a Json,
}

impl<'a> Manager<'a> {
    pub fn all(live: &'a Json) -> impl Iterator<Item = Self> + Clone {
        items(&live["metadata"]["managedFields"])
            .iter()
            .map(|entry| Self { entry })
    }

    pub fn name(self) -> &'a str {
        text(&self.entry["manager"])
    }

    pub fn field_set(self) -> &'a Json {
        &self.entry["fieldsV1"]
    }

    /// Returns the time of the manager's last write, in a form that sorts chronologically.
    pub fn last_write_time(self) -> &'a str {
        text(&self.entry["time"])
    }

    /// Returns whether the manager wrote through a subresource, such as `status` or `scale`.
    pub fn is_for_subresource(self) -> bool {
        !self.entry["subresource"].is_null()
    }

    pub fn is_ours(self) -> bool {
        self.name() == OUR_MANAGER
    }

    /// Returns whether the entry is for trueup's server-side applies, as opposed to its patches and replacements.
    pub fn is_our_apply(self) -> bool {
        self.is_ours() && self.entry["operation"] == "Apply"
    }

    /// Returns whether the manager is a deployment tool whose fields trueup takes over when it adopts the object.
    pub fn is_predecessor(self) -> bool {
        PREDECESSORS.contains(&self.name()) && !self.is_for_subresource()
    }

    /// Returns whether the manager is `kubectl` or `oc`, which usually means that a person made the edit.
    pub fn is_kubectl(self) -> bool {
        (self.name().starts_with("kubectl") || self.name() == "oc") && !self.is_for_subresource()
    }
}

/// Returns one field set with the fields of all the managers of `live` that `is_included` accepts.
pub fn field_set_of(live: &Json, is_included: impl Fn(Manager<'_>) -> bool) -> Json {
    let mut union = Json::Object(Map::new());
    for manager in Manager::all(live) {
        if is_included(manager) && manager.field_set().is_object() {
            json_patch::merge(&mut union, manager.field_set());
        }
    }
    union
}

/// Returns the paths of the fields of all the managers of `live` that `is_included` accepts.
pub fn paths_owned_by(live: &Json, is_included: impl Fn(Manager<'_>) -> bool) -> Vec<Path> {
    paths_in_field_set(&field_set_of(live, is_included), live)
}

/// Returns the paths in `object` of the leaves of a field set. A field that the object does not have is left out.
pub fn paths_in_field_set(field_set: &Json, object: &Json) -> Vec<Path> {
    let mut paths = Vec::new();
    for (selector, nested_set) in selectors(field_set) {
        let Some((step, child)) = select_child(object, selector) else {
            continue;
        };
        if selectors(nested_set).next().is_none() {
            paths.push(vec![step]);
        } else {
            paths.extend(prefixed(&step, paths_in_field_set(nested_set, child)));
        }
    }
    paths
}

/// Returns the child of `parent` that a selector refers to, with the step of a path that leads to it.
fn select_child<'j>(parent: &'j Json, selector: &str) -> Option<(String, &'j Json)> {
    if let Some(name) = selector.strip_prefix("f:") {
        return Some((name.to_owned(), parent.get(name)?));
    }
    let list = items(parent);
    let index = find_item(list, selector)?;
    Some((step_to_item(list, index), &list[index]))
}

/// Returns the selectors at the top of a field set, each with the field set below it.
pub fn selectors(field_set: &Json) -> impl Iterator<Item = (&String, &Json)> {
    entries(field_set).filter(|(selector, _)| *selector != ".")
}

/// Returns the index of the list item that a selector refers to.
pub fn find_item(list: &[Json], selector: &str) -> Option<usize> {
    let (prefix, argument) = selector.split_once(':')?;
    let argument: Json = argument.parse().ok()?;
    match prefix {
        "k" => list.iter().position(|item| has_merge_keys(item, &argument)),
        "v" => list.iter().position(|item| *item == argument),
        _ => {
            let index = argument.as_u64()? as usize;
            if index < list.len() { Some(index) } else { None }
        }
    }
}

/// Returns whether a list item has these values for its merge keys. A key that the item leaves to its default matches
/// any value, but the item must set at least one of the keys.
fn has_merge_keys(item: &Json, merge_keys: &Json) -> bool {
    let mut set_keys = entries(merge_keys).filter(|(key, _)| !item[key].is_null()).peekable();
    set_keys.peek().is_some() && set_keys.all(|(key, value)| item[key] == *value)
}

/// Returns the step of a path that leads to the list item at `index`. See `Path`.
pub fn step_to_item(list: &[Json], index: usize) -> String {
    let is_unique = |name: &str| list.iter().filter(|item| item["name"] == name).count() == 1;
    match list[index]["name"].as_str() {
        Some(name) if is_unique(name) => name.to_owned(),
        _ => index.to_string(),
    }
}

/// Returns the values in a map or a list, each with the step of a path that leads to it.
pub fn children(parent: &Json) -> Vec<(String, &Json)> {
    match parent {
        Json::Object(map) => map.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Json::Array(list) => list
            .iter()
            .enumerate()
            .map(|(index, child)| (step_to_item(list, index), child))
            .collect(),
        _ => Vec::new(),
    }
}

/// Returns each scalar in `root`, with its path.
pub fn leaves(root: &Json) -> Vec<(Path, &Json)> {
    let mut leaves = Vec::new();
    let mut unvisited = vec![(Path::new(), root)];
    while let Some((path, value)) = unvisited.pop() {
        if !value.is_object() && !value.is_array() {
            leaves.push((path, value));
            continue;
        }
        for (step, child) in children(value) {
            let mut child_path = path.clone();
            child_path.push(step);
            unvisited.push((child_path, child));
        }
    }
    leaves
}

/// Returns the index of the list item that a step of a path leads to. The index may be out of range.
fn index_of_step(list: &[Json], step: &str) -> Option<usize> {
    let index_by_name = list.iter().position(|item| item["name"] == step);
    index_by_name.or_else(|| step.parse().ok())
}

fn get_child<'j>(parent: &'j Json, step: &str) -> Option<&'j Json> {
    match parent {
        Json::Array(list) => list.get(index_of_step(list, step)?),
        other => other.get(step),
    }
}

/// Returns the value at `path`.
pub fn get<'j>(root: &'j Json, path: &[String]) -> Option<&'j Json> {
    path.iter().try_fold(root, |parent, step| get_child(parent, step))
}

/// Returns the value at `path`, for changing it.
pub fn get_mut<'j>(root: &'j mut Json, path: &[String]) -> Option<&'j mut Json> {
    path.iter().try_fold(root, |parent, step| match parent {
        Json::Array(list) => {
            let index = index_of_step(list, step)?;
            list.get_mut(index)
        }
        other => other.get_mut(step),
    })
}

/// Returns the deepest paths at which two values differ.
pub fn differing_paths(before: &Json, after: &Json) -> Vec<Path> {
    let all_children = children(before).into_iter().chain(children(after));
    let steps: BTreeSet<String> = all_children.map(|(step, _)| step).collect();
    let mut paths = Vec::new();
    for step in steps {
        match (get_child(before, &step), get_child(after, &step)) {
            (old, new) if old == new => {}
            (Some(old), Some(new)) => paths.extend(prefixed(&step, differing_paths(old, new))),
            _ => paths.push(vec![step]),
        }
    }
    // If no child differs, the values are different scalars, have different types, or list their items in another
    // order.
    if paths.is_empty() && before != after {
        paths.push(Path::new());
    }
    paths
}

/// Returns the paths with `step` put in front of each.
pub fn prefixed(step: &str, mut paths: Vec<Path>) -> Vec<Path> {
    for path in &mut paths {
        path.insert(0, step.to_owned());
    }
    paths
}

/// Removes the fields that the server would remove if some managers gave them up.
///
/// These are the fields that are in the field set `released`, are not in the field set `retained` of the other
/// managers, and are not declared in `manifest`.
pub fn remove_released(object: &mut Json, released: &Json, retained: &Json, manifest: &Json) {
    for (selector, released_below) in selectors(released) {
        let retained_below = &retained[selector];
        let has_other_manager = !retained_below.is_null();
        if let Some(name) = selector.strip_prefix("f:") {
            let Some(map) = object.as_object_mut() else {
                continue;
            };
            let declared = &manifest[name];
            if !has_other_manager && declared.is_null() {
                map.remove(name);
            } else if let Some(child) = map.get_mut(name) {
                remove_released(child, released_below, retained_below, declared);
            }
        } else if let Some(list) = object.as_array_mut()
            && let Some(index) = find_item(list, selector)
        {
            let declared = find_item(items(manifest), selector).map(|declared_index| &manifest[declared_index]);
            if !has_other_manager && declared.is_none() {
                list.remove(index);
            } else {
                remove_released(
                    &mut list[index],
                    released_below,
                    retained_below,
                    declared.unwrap_or(&Json::Null),
                );
            }
        }
    }
}
