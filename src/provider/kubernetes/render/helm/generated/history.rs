//! Gathers what is known about a chart's generated text from before the new rendering.

use std::collections::{BTreeMap, BTreeSet};

use super::is_configuration;
use super::storage::StoredTexts;
use super::variations::{Variations, VaryingText};
use crate::base::text::wildcard;
use crate::base::{Digest, Json};
use crate::model::plan::{Rendered, Stop};
use crate::provider::kubernetes::render::helm::program::Helm;
use crate::provider::kubernetes::render::object_id;

/// The sources of earlier text, and the user's requests to give some of it up.
pub struct History<'a> {
    /// The generated text that was stored with the earlier rendering.
    pub stored_texts: &'a StoredTexts,
    /// The recipe of each text in `stored_texts`.
    pub recipes: &'a BTreeMap<String, Digest>,
    /// The earlier rendering's objects, and the live form of objects that it does not have.
    pub objects: Vec<Json>,
    /// The earlier objects in which any text that is not in `stored_texts` is known to have come from Git.
    pub objects_from_git: Vec<Json>,
    /// The patterns in `helm.renew` that are new or have changed since the earlier rendering.
    pub renew_patterns: &'a [&'a String],
}

impl History<'_> {
    /// Whether the user asks for this value to be generated again.
    pub fn asks_to_renew(&self, value: &VaryingText) -> bool {
        self.renew_patterns
            .iter()
            .any(|pattern| wildcard(pattern, &value.location.value_name()))
    }
}

/// Returns the earlier rendering's objects, followed by the live form of the fresh objects that it does not have.
///
/// If Helm or another resource created an object, its generated values exist only in the cluster. Only ConfigMaps,
/// Secrets and objects with varying text are read from there.
pub async fn earlier_or_live_objects(
    helm: &Helm<'_>,
    earlier: Option<&Rendered>,
    fresh_objects: &[Json],
    variations: &Variations,
) -> Result<Vec<Json>, Stop> {
    let earlier_objects = earlier.map(objects_by_id).unwrap_or_default();
    let varying_objects: BTreeSet<usize> = variations.values.iter().map(|value| value.span.object_index).collect();
    let mut objects_to_read = Vec::new();
    for (index, object) in fresh_objects.iter().enumerate() {
        let is_relevant = varying_objects.contains(&index) || is_configuration(object);
        if is_relevant && !earlier_objects.contains_key(&object_id(object, helm.options)) {
            objects_to_read.push(object.clone());
        }
    }
    let live_objects = helm.sources.live_objects(&objects_to_read, helm.options).await?;
    let mut objects: Vec<Json> = earlier_objects.into_values().cloned().collect();
    objects.extend(live_objects.into_iter().flatten());
    Ok(objects)
}

/// Returns the earlier objects that the chart did not look up, and which therefore have no text from the cluster.
///
/// Returns an empty list if the earlier rendering has no record of its lookups.
pub fn objects_from_git(earlier: Option<&Rendered>) -> Vec<Json> {
    let Some(earlier) = earlier else { return Vec::new() };
    let Some(release) = &earlier.release else {
        return Vec::new();
    };
    objects_by_id(earlier)
        .into_iter()
        .filter(|(id, _)| !release.looked_up.contains_key(*id))
        .map(|(_, object)| object.clone())
        .collect()
}

fn objects_by_id(rendered: &Rendered) -> BTreeMap<&String, &Json> {
    rendered.objects().collect()
}
