//! Records which of its own objects a chart reads with `lookup`, so that `refresh` can tell when one has changed.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::Revision;
use super::program::{Helm, none_if_chart_fails};
use crate::base::{Digest, Json};
use crate::model::plan::Stop;
use crate::provider::kubernetes::api::Api;
use crate::provider::kubernetes::discovery;
use crate::provider::kubernetes::object::{Key, without_system_fields};
use crate::provider::kubernetes::render::object_id;

/// Returns the id of each of `objects` that the chart looks up, with the digest of the live object if there is one.
///
/// This may leave `helm` at the next revision, so it must be the last step of a rendering.
pub async fn looked_up_objects(
    helm: &mut Helm<'_>,
    api: &Api,
    objects: &[Json],
) -> Result<BTreeMap<String, Option<Digest>>, Stop> {
    // Many charts look up their own objects only in an upgrade, so an install is rendered once more as an upgrade.
    // That rendering may fail, but what the chart reads before it fails still counts.
    if !helm.revision.is_upgrade && helm.may_look_up() && helm.may_read_revision() {
        helm.set_revision(Revision::after(helm.revision.number))?;
        none_if_chart_fails(helm.render_documents().await)?;
    }

    let keys = looked_up_keys(helm, api, objects).await?;
    let mut looked_up = Vec::new();
    for object in objects {
        if keys
            .iter()
            .any(|key| object["kind"] == key.kind && object["metadata"]["name"] == key.name)
        {
            looked_up.push(object.clone());
        }
    }
    let live_objects = helm.sources.live_objects(&looked_up, helm.options).await?;
    let mut digests = BTreeMap::new();
    for (object, live_object) in looked_up.iter().zip(live_objects) {
        let digest = live_object.map(|live_object| Digest::of(&without_system_fields(live_object)));
        digests.insert(object_id(object, helm.options), digest);
    }
    Ok(digests)
}

/// Returns the key of each of `objects` that the chart has requested, by name or as part of a list.
async fn looked_up_keys(helm: &Helm<'_>, api: &Api, objects: &[Json]) -> Result<Vec<Key>, Stop> {
    let requested_paths = helm.looked_up_paths();
    if requested_paths.is_empty() {
        return Ok(Vec::new());
    }
    let was_requested = |path: String| requested_paths.contains(&*percent_decode_str(&path).decode_utf8_lossy());
    let mut keys = Vec::new();
    for object in discovery::locate(api, objects.to_vec(), &helm.namespace).await? {
        let Some(endpoint) = &object.endpoint else { continue };
        if was_requested(endpoint.path(&object.key))
            || was_requested(endpoint.collection(object.key.namespace.as_deref()))
            || was_requested(endpoint.collection(None))
        {
            keys.push(object.key);
        }
    }
    Ok(keys)
}
