//! Places in an object, and which field manager owns each.

use serde_json::Map;

use crate::base::Json;
use crate::base::json::{items, text};

/// In a list, a step is the item's `name` if it has one of its own, and otherwise its index.
pub type Path = Vec<String>;

pub const OURS: &str = "trueup";

/// The tools whose objects are adopted with all of their fields.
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
    OURS,
];

/// An entry of `managedFields`.
#[derive(Clone, Copy)]
pub struct Manager<'a>(pub &'a Json);

impl<'a> Manager<'a> {
    pub fn all(live: &'a Json) -> impl Iterator<Item = Self> + Clone {
        items(&live["metadata"]["managedFields"]).iter().map(Self)
    }

    pub fn name(self) -> &'a str {
        text(&self.0["manager"])
    }

    pub fn is_ours(self) -> bool {
        self.name() == OURS
    }

    pub fn is_our_apply(self) -> bool {
        self.is_ours() && self.0["operation"] == "Apply"
    }

    pub fn is_predecessor(self) -> bool {
        PREDECESSORS.contains(&self.name()) && self.0["subresource"].is_null()
    }

    pub fn is_a_person(self) -> bool {
        (self.name().starts_with("kubectl") || self.name() == "oc") && self.0["subresource"].is_null()
    }
}

/// The fields of all the managers together, in the server's own notation.
pub fn union<'a>(managers: impl Iterator<Item = Manager<'a>>) -> Json {
    let mut all = Json::Object(Map::new());
    managers
        .map(|manager| &manager.0["fieldsV1"])
        .filter(|own| own.is_object())
        .for_each(|own| json_patch::merge(&mut all, own));
    all
}

/// The steps of a field set below this point.
pub fn steps(set: &Json) -> impl Iterator<Item = (&String, &Json)> {
    set.as_object().into_iter().flatten().filter(|(step, _)| *step != ".")
}

/// The item that a field set's step means. A key that an item leaves to its default fits any value.
pub fn position(list: &[Json], step: &str) -> Option<usize> {
    let (class, value) = step.split_once(':').and_then(|(class, rest)| Some((class, rest.parse::<Json>().ok()?)))?;
    match class {
        "k" => list.iter().position(|item| {
            let mut keys = value.as_object().into_iter().flatten().filter(|(key, _)| !item[key].is_null()).peekable();
            keys.peek().is_some() && keys.all(|(key, wanted)| item[key] == *wanted)
        }),
        "v" => list.iter().position(|item| *item == value),
        _ => value.as_u64().map(|index| index as usize).filter(|index| *index < list.len()),
    }
}

/// The places that a field set ends at.
pub fn paths(set: &Json, json: &Json) -> Vec<Path> {
    let below = steps(set).filter_map(|(step, inner)| {
        let (label, child) = match step.strip_prefix("f:") {
            Some(key) => (key.to_owned(), json.get(key)?),
            None => position(items(json), step).map(|at| (label(items(json), at), &json[at]))?,
        };
        Some(prefixed(&label, if steps(inner).next().is_none() { vec![Path::new()] } else { paths(inner, child) }))
    });
    below.flatten().collect()
}

pub fn label(list: &[Json], index: usize) -> String {
    let is_own = |name: &&str| list.iter().filter(|item| item["name"] == **name).count() == 1;
    list[index]["name"].as_str().filter(is_own).map_or_else(|| index.to_string(), str::to_owned)
}

pub fn children(json: &Json) -> Vec<(String, &Json)> {
    match json {
        Json::Object(map) => map.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Json::Array(list) => list.iter().enumerate().map(|(index, child)| (label(list, index), child)).collect(),
        _ => Vec::new(),
    }
}

/// Each scalar, with its place.
pub fn leaves(json: &Json) -> Vec<(Path, &Json)> {
    let (mut found, mut ahead) = (Vec::new(), vec![(Path::new(), json)]);
    while let Some((path, json)) = ahead.pop() {
        ahead.extend(children(json).into_iter().map(|(step, child)| ([&path[..], &[step]].concat(), child)));
        found.extend((!json.is_object() && !json.is_array()).then_some((path, json)));
    }
    found
}

fn index_of(list: &[Json], step: &str) -> Option<usize> {
    list.iter().position(|item| item["name"] == step).or_else(|| step.parse().ok())
}

pub fn get<'j>(json: &'j Json, path: &[String]) -> Option<&'j Json> {
    path.iter().try_fold(json, |json, step| match json {
        Json::Array(list) => list.get(index_of(list, step)?),
        other => other.get(step),
    })
}

pub fn get_mut<'j>(json: &'j mut Json, path: &[String]) -> Option<&'j mut Json> {
    path.iter().try_fold(json, |json, step| match json {
        Json::Array(list) => index_of(list, step).and_then(|at| list.get_mut(at)),
        other => other.get_mut(step),
    })
}

/// The deepest places where two objects differ.
pub fn differing(before: &Json, after: &Json) -> Vec<Path> {
    let (old, new) = (children(before), children(after));
    let mut labels: Vec<&String> = old.iter().chain(&new).map(|(label, _)| label).collect();
    labels.sort();
    labels.dedup();
    let below =
        labels.into_iter().flat_map(|label| match [before, after].map(|side| get(side, std::slice::from_ref(label))) {
            [old, new] if old == new => Vec::new(),
            [Some(old), Some(new)] => prefixed(label, differing(old, new)),
            _ => vec![vec![label.clone()]],
        });
    let below: Vec<Path> = below.collect();
    if below.is_empty() && before != after { vec![Path::new()] } else { below }
}

pub fn prefixed(step: &str, paths: Vec<Path>) -> Vec<Path> {
    paths.into_iter().map(|path| [vec![step.to_owned()], path].concat()).collect()
}

/// Takes out what only `gone` owns and `desired` does not name, as the server does when a manager lets go of it.
pub fn strip(json: &mut Json, gone: &Json, kept: &Json, desired: &Json) {
    for (step, inner) in steps(gone) {
        let others = &kept[step];
        if let Some(key) = step.strip_prefix("f:") {
            match json.get_mut(key) {
                Some(child) if !others.is_null() || !desired[key].is_null() => {
                    strip(child, inner, others, &desired[key])
                }
                _ => drop(json.as_object_mut().map(|map| map.remove(key))),
            }
        } else if let Some((at, list)) = position(items(json), step).zip(json.as_array_mut()) {
            match position(items(desired), step).map(|own| &desired[own]) {
                None if others.is_null() => drop(list.remove(at)),
                own => strip(&mut list[at], inner, others, own.unwrap_or(&Json::Null)),
            }
        }
    }
}
