//! Stores generated text with a rendering, and finds it again for the next one.
//!
//! One field can contain several generated values, such as a password for each user in a config file. Values can be
//! added, removed and reordered, so each is stored under several keys, which are tried from the most reliable down.

use std::collections::{BTreeMap, BTreeSet};

use super::leaves::Location;
use super::variations::VaryingText;

/// Generated text by key. A location's key has all the texts at that location in order, and any other key has one text.
pub type StoredTexts = BTreeMap<String, Vec<String>>;

/// Returns the key under which all the texts at a location are stored.
pub fn location_key(location: &Location) -> String {
    format!("{}/{}", location.object, location.field)
}

/// The keys under which one value is stored.
struct ValueKeys {
    /// The key that is made from the text around the value. It stays valid when the items of a list move.
    context_key: String,
    /// The value's location and the word before it. Several values can share this prefix.
    word_prefix: String,
    /// The value's position among those with the same `word_prefix`.
    position: usize,
}

impl ValueKeys {
    /// Returns the key of the value at `position` among those with the same `word_prefix`.
    fn position_key(&self, position: usize) -> String {
        format!("{}#{position}", self.word_prefix)
    }
}

fn keys_of(values: &[&VaryingText]) -> Vec<ValueKeys> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    let mut next_position = |prefix: &str| {
        let count = counts.entry(prefix.to_owned()).or_default();
        let position = *count;
        *count += 1;
        position
    };
    let mut keys = Vec::new();
    for value in values {
        let word_prefix = format!("{}#{}", location_key(&value.location), value.word_before);
        let context_prefix = format!("{word_prefix}#{}", value.context.short());
        let context_key = format!("{context_prefix}#{}", next_position(&context_prefix));
        let position = next_position(&word_prefix);
        keys.push(ValueKeys {
            context_key,
            word_prefix,
            position,
        });
    }
    keys
}

/// Stores each of `texts` under the keys of the corresponding one of `values`.
pub fn store(values: &[&VaryingText], texts: &[&String]) -> StoredTexts {
    let mut stored = StoredTexts::new();
    for ((value, keys), &text) in values.iter().zip(keys_of(values)).zip(texts) {
        stored
            .entry(location_key(&value.location))
            .or_default()
            .push(text.clone());
        stored.insert(keys.position_key(keys.position), vec![text.clone()]);
        stored.insert(keys.context_key, vec![text.clone()]);
    }
    stored
}

/// Returns the stored text of each value, if it has one. No text is given to two values at the same location.
pub fn load(values: &[&VaryingText], stored: &StoredTexts) -> Vec<Option<String>> {
    let all_keys = keys_of(values);
    let stored_text = |key: &str| stored.get(key).and_then(|texts| texts.first());
    let mut texts: Vec<Option<String>> = vec![None; values.len()];
    let mut assigned: BTreeSet<(&Location, &String)> = BTreeSet::new();

    // First, match values by the text around them.
    for (index, keys) in all_keys.iter().enumerate() {
        if let Some(text) = stored_text(&keys.context_key)
            && assigned.insert((&values[index].location, text))
        {
            texts[index] = Some(text.clone());
        }
    }

    // Next, match by position. A position means the same only if no value has been added or removed.
    for (index, keys) in all_keys.iter().enumerate() {
        let count = all_keys
            .iter()
            .filter(|peer| peer.word_prefix == keys.word_prefix)
            .count();
        let is_same_count =
            stored_text(&keys.position_key(count - 1)).is_some() && stored_text(&keys.position_key(count)).is_none();
        if texts[index].is_none()
            && is_same_count
            && let Some(text) = stored_text(&keys.position_key(keys.position))
            && assigned.insert((&values[index].location, text))
        {
            texts[index] = Some(text.clone());
        }
    }

    // Last, match a value that is, and was, the only one at its location. The word before it may have changed, since
    // that word can come from the chart's values, as a user's name does.
    for (index, value) in values.iter().enumerate() {
        let is_only_value = values.iter().filter(|peer| peer.location == value.location).count() == 1;
        if texts[index].is_none()
            && is_only_value
            && let Some([text]) = stored.get(&location_key(&value.location)).map(Vec::as_slice)
        {
            texts[index] = Some(text.clone());
        }
    }
    texts
}
