//! Brings a chart's stored rendering up to date before it is applied again.
//!
//! A rendering can become outdated in two ways without a commit. An object that the chart looks up may have changed,
//! and Helm would keep that change. Or a generated certificate may be close to its expiry. Only the affected objects
//! are replaced, and the revision stays the same, so that a repair does not become an upgrade.

use std::collections::{BTreeMap, BTreeSet};

use super::Revision;
use super::generated::is_due_for_renewal;
use crate::base::{Diagnostic, Digest, Json};
use crate::model::plan::{ChartRelease, Content, Inputs, RefreshFailure, Rendered, RenderedItem, Stop};
use crate::provider::ResourceContext;
use crate::provider::kubernetes::compare::declared_parts;
use crate::provider::kubernetes::object::without_system_fields;
use crate::provider::kubernetes::render::{Sources, decode_base64, render_revision};
use crate::provider::kubernetes::settings::CONFIG_DIGEST;
use crate::provider::kubernetes::{fields, hooks, options};

/// The minimum length of a text that counts as copied. Shorter text could appear in two objects by coincidence.
const MIN_DISTINCTIVE_LENGTH: usize = 6;

/// The live form of the looked-up objects that have changed in the cluster, by id.
type ChangedObjects = BTreeMap<String, Json>;

/// Returns an updated copy of the stored rendering, or `None` if the stored rendering is still up to date.
pub async fn refresh(inputs: &Inputs, stored: &Rendered, cx: &ResourceContext) -> Result<Option<Rendered>, Stop> {
    let changed = changed_in_cluster(inputs, stored, cx).await?;
    let now = chrono::Utc::now();
    let has_expiring_certificate = stored
        .generated
        .values()
        .flatten()
        .any(|text| is_due_for_renewal(text, now));
    if changed.is_empty() && !has_expiring_certificate {
        return Ok(None);
    }
    // Many charts read their objects back only in an upgrade, so only an upgrade shows what Helm would keep of them.
    let mut revision = Revision::of(stored);
    if !changed.is_empty() {
        revision.is_upgrade = true;
    }
    match render_revision(Sources::new(inputs, cx), Some(stored), Some(revision)).await {
        Ok(fresh) => Ok(Some(merge(stored, fresh, changed))),
        Err(Stop::Fail(error) | Stop::Retry(error)) => Ok(Some(mark_outdated(stored, changed, error))),
        Err(stop) => Err(stop),
    }
}

/// Finds each looked-up object that has changed since the chart read it, and that differs from its rendering.
async fn changed_in_cluster(inputs: &Inputs, stored: &Rendered, cx: &ResourceContext) -> Result<ChangedObjects, Stop> {
    let lookups = stored.release.as_ref().map(|release| &release.looked_up);
    let mut ids = Vec::new();
    let mut objects = Vec::new();
    for (id, object) in stored.objects() {
        // A rendering with no record of its lookups may have read any of its objects.
        let may_be_looked_up = lookups.is_none_or(|lookups| lookups.contains_key(id));
        if may_be_looked_up && hooks::events(object).is_none() {
            ids.push(id);
            objects.push(object.clone());
        }
    }
    let live_objects = Sources::new(inputs, cx)
        .live_objects(&objects, &options(inputs)?)
        .await?;

    let mut changed = ChangedObjects::new();
    for ((id, object), live) in ids.into_iter().zip(&objects).zip(live_objects) {
        // Helm would keep nothing of a deleted object, so it is restored from the stored rendering.
        let Some(live) = live.map(without_system_fields) else {
            continue;
        };
        let digest_at_lookup = lookups.and_then(|lookups| lookups.get(id)).copied().flatten();
        if digest_at_lookup != Some(Digest::of(&live)) && declared_parts(&live, object) != *object {
            changed.insert(id.clone(), live);
        }
    }
    Ok(changed)
}

/// Marks the changed objects as outdated when the chart cannot be rendered. The other objects can still be repaired.
fn mark_outdated(stored: &Rendered, changed: ChangedObjects, error: Diagnostic) -> Rendered {
    let reason = match changed.keys().next() {
        Some(id) => format!("{id} was changed in the cluster, and the chart, which reads it, cannot be rendered"),
        None => "a generated certificate nears its expiry, and the chart cannot be rendered".to_owned(),
    };
    let outdated = RefreshFailure {
        ids: changed.into_keys().collect(),
        error: error.context(reason),
    };
    Rendered {
        refresh_failure: Some(outdated),
        ..stored.clone()
    }
}

/// Combines the stored rendering with the objects of the fresh one that a change in the cluster or a renewal affects.
fn merge(stored: &Rendered, fresh: Rendered, mut changed: ChangedObjects) -> Rendered {
    let fresh_release = fresh.release.clone().unwrap_or_default();
    let fresh_objects: BTreeMap<&String, &Json> = fresh.objects().collect();
    if stored.release.is_none() {
        // With no record of lookups, `changed` has every object that has drifted. The fresh rendering shows which of
        // them the chart reads. An object that it leaves out must have been looked up too.
        changed.retain(|id, _| fresh_release.looked_up.contains_key(id) || !fresh_objects.contains_key(id));
    }
    let pieces = merge_pieces(stored, &fresh_objects, &changed, &fresh_release.renewed_objects);
    let secrets: BTreeSet<String> = stored.secrets.iter().chain(&fresh.secrets).cloned().collect();

    let stored_release = stored.release.clone().unwrap_or_default();
    let mut looked_up = stored_release.looked_up;
    for (id, live) in changed {
        looked_up.insert(id, Some(Digest::of(&live)));
    }
    looked_up.extend(fresh_release.looked_up.clone());
    let release = ChartRelease {
        is_upgrade: Revision::of(stored).is_upgrade,
        // Objects that were already marked as losing values stay marked, so that a plan that waits for approval goes on
        // waiting.
        objects_losing_values: &stored_release.objects_losing_values | &fresh_release.objects_losing_values,
        looked_up,
        ..fresh_release
    };
    Rendered {
        items: pieces,
        secrets: secrets.into_iter().collect(),
        release: Some(release),
        ..fresh
    }
}

/// Returns the stored pieces, with the fresh form of each affected object.
fn merge_pieces(
    stored: &Rendered,
    fresh_objects: &BTreeMap<&String, &Json>,
    changed: &ChangedObjects,
    renewed_ids: &BTreeSet<String>,
) -> Vec<RenderedItem> {
    let obsolete_texts = obsolete_texts(stored, fresh_objects, changed);
    let mut pieces = stored.items.clone();
    for piece in &mut pieces {
        let Content::Object(stored_object) = &piece.content else {
            continue;
        };
        let Some(&fresh_object) = fresh_objects.get(&piece.id) else {
            // The chart renders this object only while it is missing, so Helm would leave the live one as it is.
            if let Some(live) = changed.get(&piece.id) {
                piece.content = Content::Object(declared_parts(live, stored_object));
            }
            continue;
        };
        let has_obsolete_text = distinctive_texts(stored_object)
            .iter()
            .any(|text| obsolete_texts.iter().any(|obsolete| text.contains(obsolete)));
        let must_restart = !renewed_ids.is_empty() && config_digest(stored_object) != config_digest(fresh_object);
        if changed.contains_key(&piece.id) || has_obsolete_text || renewed_ids.contains(&piece.id) || must_restart {
            piece.content = Content::Object(fresh_object.clone());
        }
    }
    pieces
}

/// Returns the texts that the changed objects lose in the fresh rendering, such as an old password.
///
/// Any other object that contains such a text has copied it, and must be updated too.
fn obsolete_texts(
    stored: &Rendered,
    fresh_objects: &BTreeMap<&String, &Json>,
    changed: &ChangedObjects,
) -> BTreeSet<String> {
    let mut obsolete = BTreeSet::new();
    for (id, stored_object) in stored.objects() {
        if changed.contains_key(id)
            && let Some(fresh_object) = fresh_objects.get(id)
        {
            let stored_texts = distinctive_texts(stored_object);
            obsolete.extend(stored_texts.difference(&distinctive_texts(fresh_object)).cloned());
        }
    }
    obsolete
}

/// Returns the annotation that restarts a workload when its ConfigMaps or Secrets change.
fn config_digest(workload: &Json) -> &Json {
    &workload["spec"]["template"]["metadata"]["annotations"][CONFIG_DIGEST]
}

/// Returns the strings in an object that are long enough to be recognised elsewhere. A Secret's data is decoded.
fn distinctive_texts(object: &Json) -> BTreeSet<String> {
    let is_secret = object["kind"] == "Secret";
    fields::leaves(object)
        .into_iter()
        .filter_map(|(path, leaf)| {
            let text = leaf.as_str()?;
            if is_secret && path[0] == "data" {
                decode_base64(text)
            } else {
                Some(text.to_owned())
            }
        })
        .filter(|text| text.len() >= MIN_DISTINCTIVE_LENGTH)
        .collect()
}
