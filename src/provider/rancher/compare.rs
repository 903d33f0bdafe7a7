//! What Git asks for, beside what Rancher gives back with its own defaults and without the credentials.

use serde_json::json;

use crate::base::json::{entries, items, text};
use crate::base::text::plain;
use crate::base::{Digest, Json};
use crate::source::rancher::{KUBELET_ENV, Revision, is_kubelet_key};

pub const INSTANCE: &str = "trueup/instance";

/// The labels, annotations and other keys that we set, so that one which leaves Git can be removed.
const MANAGED: &str = "trueup/managed";

const MAPS: [&str; 2] = ["labels", "annotations"];
const WHOLES: [&str; 2] = ["description", "members"];

/// With nothing that Rancher adds or trims by itself: empty values, the names of its types, and outer white space.
pub fn essence(json: &Json) -> Json {
    let is_noise = |key: &str, value: &Json| match value {
        Json::String(text) => text.is_empty() || (key == "type" && text.starts_with("/v3/schemas/")),
        Json::Array(all) => all.is_empty(),
        Json::Object(all) => all.is_empty(),
        other => other.is_null(),
    };
    match json {
        Json::Object(map) => map
            .iter()
            .map(|(key, value)| (key.clone(), essence(value)))
            .filter(|(key, value)| !is_noise(key, value))
            .collect(),
        Json::Array(all) => all.iter().map(essence).collect(),
        Json::String(text) => text.trim().into(),
        other => other.clone(),
    }
}

/// What `live` has at the keys of `shapes`. Where it means the same as the first of them, it is spelt so.
pub fn project(live: &Json, shapes: &[&Json]) -> Json {
    let below = |live: &Json, pick: &dyn Fn(&Json) -> &Json| {
        project(live, &shapes.iter().map(|shape| pick(shape)).collect::<Vec<_>>())
    };
    let wanted = shapes.first().copied().unwrap_or(&Json::Null);
    match live {
        _ if shapes.iter().any(|shape| shape.is_object()) && (live.is_object() || live.is_null()) => {
            let keys = shapes.iter().flat_map(|shape| entries(shape)).map(|(key, _)| key);
            keys.map(|key| (key.clone(), below(&live[key], &|shape| &shape[key]))).collect()
        }
        Json::Array(all) => all.iter().enumerate().map(|(index, item)| below(item, &|shape| &shape[index])).collect(),
        // Go leaves out a false and a 0.
        Json::Null if *wanted == false || *wanted == 0 => wanted.clone(),
        _ if !wanted.is_null() && plain(live) == plain(wanted) => wanted.clone(),
        _ => live.clone(),
    }
}

/// The live revision as far as Git speaks of it, now or `earlier`, with the credentials that it was sent.
pub fn as_asked(live: &Json, wanted: &Revision, earlier: Option<&Revision>) -> Json {
    let shapes: Vec<&Json> = [Some(wanted), earlier].into_iter().flatten().map(|one| &one.body).collect();
    let (mut asked, sent) = (project(live, &shapes), earlier.unwrap_or(wanted));
    for pointer in &sent.secrets {
        if let Some(place) = asked.pointer_mut(pointer) {
            *place = sent.body.pointer(pointer).cloned().unwrap_or_default();
        }
    }
    if let Some(place) = asked.pointer_mut(KUBELET_ENV) {
        let mut env: Vec<Json> = items(place).iter().filter(|entry| !is_kubelet_key(text(entry))).cloned().collect();
        let all = sent.body.pointer(KUBELET_ENV).map(items).unwrap_or_default().iter().enumerate();
        all.filter(|(_, entry)| is_kubelet_key(text(entry)))
            .for_each(|(at, key)| env.insert(at.min(env.len()), key.clone()));
        *place = env.into();
    }
    asked["questions"] =
        if asked["questions"].is_null() { live["questions"].clone() } else { asked["questions"].take() };
    essence(&asked)
}

/// It changes with any edit of the configuration, even of a key that Git does not set. It does not with the empty
/// defaults that a newer Rancher adds.
pub fn config_digest(live: &Json) -> Digest {
    fn clear_zeros(json: &mut Json) {
        match json {
            Json::Array(all) => all.iter_mut().for_each(clear_zeros),
            Json::Object(map) => map.values_mut().for_each(clear_zeros),
            _ if *json == false || *json == 0 => *json = Json::Null,
            _ => {}
        }
    }
    let mut config = json!([live["clusterConfig"], live["questions"]]);
    clear_zeros(&mut config);
    Digest::of(&essence(&config))
}

fn managed(live: &Json) -> Vec<String> {
    serde_json::from_str(text(&live["annotations"][MANAGED])).unwrap_or_default()
}

/// The labels, annotations, description and members that Git sets or did set: as they are, and as they are to be.
pub fn metadata(live: &Json, wanted: &Json) -> [Json; 2] {
    let (was_ours, mut sides) = (managed(live), [json!({}), json!({})]);
    for (side, from) in sides.iter_mut().zip([live, wanted]) {
        for map in MAPS {
            let is_ours = |key: &str| wanted[map].get(key).is_some() || was_ours.contains(&format!("{map}/{key}"));
            side[map] = entries(&from[map])
                .filter(|(key, _)| is_ours(key))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
        }
        for key in WHOLES.into_iter().filter(|key| wanted.get(key).is_some() || was_ours.iter().any(|ours| ours == key))
        {
            side[key] = if key == "members" { members(&from[key]) } else { from[key].clone() };
        }
    }
    sides.map(|side| essence(&side))
}

/// In no order of their own.
fn members(all: &Json) -> Json {
    let who = |member: &Json| {
        member["userPrincipalId"]
            .as_str()
            .filter(|id| !id.is_empty())
            .unwrap_or(text(&member["groupPrincipalId"]))
            .to_owned()
    };
    let mut all: Vec<String> =
        items(all).iter().map(|member| format!("{} as {}", who(member), text(&member["accessType"]))).collect();
    all.sort();
    all.into()
}

/// What to send for `metadata`. Rancher replaces each map whole, so others' keys are sent again.
pub fn with_metadata(mut body: Json, live: &Json, wanted: &Json, instance: &str) -> Json {
    let (was_ours, mut ours) = (managed(live), Vec::new());
    for map in MAPS {
        let theirs = entries(&live[map]).filter(|(key, _)| !was_ours.contains(&format!("{map}/{key}")));
        body[map] = theirs.chain(entries(&wanted[map])).map(|(key, value)| (key.clone(), value.clone())).collect();
        ours.extend(entries(&wanted[map]).map(|(key, _)| format!("{map}/{key}")));
    }
    for (key, empty) in WHOLES.into_iter().zip([json!(""), json!([])]) {
        ours.extend(wanted.get(key).map(|_| key.to_owned()));
        if let Some(value) = wanted.get(key).cloned().or(was_ours.iter().any(|ours| ours == key).then_some(empty)) {
            body[key] = value;
        }
    }
    (body["annotations"][INSTANCE], body["annotations"][MANAGED]) = (instance.into(), json!(ours).to_string().into());
    body
}
