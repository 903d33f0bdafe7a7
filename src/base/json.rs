//! Reads and changes JSON of any shape. Writing through an index would panic if the user gave a value of the wrong
//! type.

use super::Json;

/// Returns the string, or an empty string for any other type.
pub fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

/// Returns the items of a list, or none for any other type.
pub fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the entries of a map, or none for any other type.
pub fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flatten()
}

/// Returns the entries of a map, or the items of a list with their indexes as keys.
pub fn children(json: &Json) -> impl Iterator<Item = (String, &Json)> {
    let listed = items(json)
        .iter()
        .enumerate()
        .map(|(index, item)| (index.to_string(), item));
    entries(json).map(|(key, item)| (key.clone(), item)).chain(listed)
}

/// Sets the value at `path`, and creates the maps that lead to it.
///
/// If a value of another type is in the way, nothing changes, and that value is left for a later check to report.
pub fn set(json: &mut Json, path: &[&str], value: Json) {
    let Some((key, rest)) = path.split_first() else {
        *json = value;
        return;
    };
    if json.is_null() || json.is_object() {
        set(&mut json[*key], rest, value);
    }
}

/// Merges `more` into `json` as Helm merges values: maps key by key, and anything else by replacing it. A null stays.
pub fn merge(json: &mut Json, more: Json) {
    match (json, more) {
        (Json::Object(map), Json::Object(more)) => {
            for (key, value) in more {
                merge(map.entry(key).or_insert(Json::Null), value);
            }
        }
        (json, more) => *json = more,
    }
}

/// Removes and returns the value at `path`.
pub fn remove(json: &mut Json, path: &[&str]) -> Option<Json> {
    let (last, parents) = path.split_last()?;
    let mut parent = json;
    for key in parents {
        parent = parent.get_mut(*key)?;
    }
    parent.as_object_mut()?.remove(*last)
}

/// Removes each key whose value is null, false, an empty list or an empty map, except below the keys in `verbatim`.
pub fn drop_unset(json: &mut Json, verbatim: &[&str]) {
    match json {
        Json::Array(items) => {
            for item in items {
                drop_unset(item, verbatim);
            }
        }
        Json::Object(map) => {
            for (key, value) in map.iter_mut() {
                if !verbatim.contains(&key.as_str()) {
                    drop_unset(value, verbatim);
                }
            }
            map.retain(|_, value| !is_unset(value));
        }
        _ => {}
    }
}

fn is_unset(json: &Json) -> bool {
    match json {
        Json::Null | Json::Bool(false) => true,
        Json::Array(items) => items.is_empty(),
        Json::Object(map) => map.is_empty(),
        _ => false,
    }
}

/// Returns every scalar in a document except the nulls, each with its JSON pointer.
pub fn scalars(json: &Json) -> Vec<(String, &Json)> {
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), json)];
    while let Some((pointer, value)) = pending.pop() {
        if value.is_object() || value.is_array() {
            let below = |step: &str| format!("{pointer}/{}", super::text::pointer_segment(step));
            pending.extend(children(value).map(|(step, child)| (below(&step), child)));
        } else if !value.is_null() {
            found.push((pointer, value));
        }
    }
    found
}

/// Estimates how many bytes of memory a value takes. Small maps and short texts take many times their written size.
pub fn memory(json: &Json) -> usize {
    /// A map allocates room for this many entries at a time.
    const ENTRIES_PER_NODE: usize = 11;
    const NODE_BYTES: usize = 640;
    /// The allocator hands out no less than this.
    const MIN_ALLOCATION: usize = 32;

    let text_memory = |text: &String| MIN_ALLOCATION + text.len();
    match json {
        Json::Null | Json::Bool(_) | Json::Number(_) => 0,
        Json::String(text) => text_memory(text),
        Json::Array(items) => {
            MIN_ALLOCATION + items.capacity() * size_of::<Json>() + items.iter().map(memory).sum::<usize>()
        }
        Json::Object(entries) => {
            // Once there are several nodes, each is only about half full.
            let nodes = if entries.len() <= ENTRIES_PER_NODE {
                entries.len().min(1)
            } else {
                2 * entries.len().div_ceil(ENTRIES_PER_NODE)
            };
            let contents: usize = entries
                .iter()
                .map(|(key, value)| text_memory(key) + memory(value))
                .sum();
            nodes * NODE_BYTES + contents
        }
    }
}

/// Returns whether a value is null, or an empty string, list or object.
pub fn is_empty(value: &Json) -> bool {
    match value {
        Json::Null => true,
        Json::String(text) => text.is_empty(),
        Json::Array(items) => items.is_empty(),
        Json::Object(entries) => entries.is_empty(),
        Json::Bool(_) | Json::Number(_) => false,
    }
}
