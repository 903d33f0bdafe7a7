//! Keeps the values of Secrets out of the specs.
//!
//! A Kustomization can substitute a Secret's value into a HelmRelease. An import gives such a variable a marker as its
//! value, and later turns each marker into an expression that reads a secret from the config file.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::base::Json;

static MARKER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"trueup-secret-(\w+)-trueup-marker").expect("it is valid"));

pub fn marker_for(variable: &str) -> String {
    format!("trueup-secret-{variable}-trueup-marker")
}

/// Returns whether a text has a marker, or what `${x^^}`, `${x:3}` and the like leave of one.
pub fn has_marker(text: &str) -> bool {
    let text = text.to_lowercase();
    text.contains("trueup-secret") || text.contains("-trueup-marker")
}

/// Replaces each marker in `json`, and returns the names of their variables.
pub fn replace_by_expressions(json: &mut Json) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let text = json.to_string();
    let replaced = MARKER.replace_all(&text, |found: &Captures<'_>| {
        names.insert(found[1].to_owned());
        format!("$(secret.{})$", &found[1])
    });
    if let Ok(replaced) = serde_json::from_str(&replaced) {
        *json = replaced;
    }
    names
}
