//! Reads the stamp annotations of live objects. A stamp says how many writes an instance's store had seen when the
//! instance last applied the object, so the `Timeline` can use it to notice that the state folder is out of date.

use std::collections::{BTreeMap, BTreeSet};

use super::api::Api;
use super::apply::first_failure;
use super::discovery;
use super::live::{self, Metadata};
use super::object::{INTERNAL_GROUP, Key, STAMP_ANNOTATION};
use crate::infra::vault::Timeline;
use crate::model::plan::{Item, Stop};

/// With at least this many namespaces, one list of the whole cluster is cheaper than a list of each namespace.
const MIN_NAMESPACES_FOR_CLUSTER_LIST: usize = 4;

/// Shows `timeline` the stamp of every live object that has the same kind and namespace as one of `items`.
pub async fn report_to_timeline(api: &Api, items: &[Item], timeline: &Timeline) -> Result<(), Stop> {
    let mut namespaces_by_kind: BTreeMap<(String, String), BTreeSet<Option<String>>> = BTreeMap::new();
    for item in items {
        if let Some(key) = Key::parse(&item.key)
            && key.group != INTERNAL_GROUP
        {
            namespaces_by_kind
                .entry((key.group, key.kind))
                .or_default()
                .insert(key.namespace);
        }
    }
    let requests: Vec<_> = namespaces_by_kind
        .iter()
        .map(|((group, kind), namespaces)| report_kind(api, group, kind, namespaces, timeline))
        .collect();
    first_failure(api.concurrently(requests).await)?;
    Ok(())
}

async fn report_kind(
    api: &Api,
    group: &str,
    kind: &str,
    namespaces: &BTreeSet<Option<String>>,
    timeline: &Timeline,
) -> Result<(), Stop> {
    let Some(endpoint) = discovery::find_endpoint(api, group, kind).await? else {
        return Ok(());
    };
    if namespaces.len() >= MIN_NAMESPACES_FOR_CLUSTER_LIST
        && let Some(objects) = live::list_all(api, &endpoint, None).await?
    {
        report_objects(&objects, timeline);
        return Ok(());
    }
    for namespace in namespaces {
        if let Some(objects) = live::list_all(api, &endpoint, namespace.as_deref()).await? {
            report_objects(&objects, timeline);
        }
    }
    Ok(())
}

fn report_objects(objects: &[Metadata], timeline: &Timeline) {
    for metadata in objects {
        if let Some(stamp) = metadata.annotations.get(STAMP_ANNOTATION) {
            timeline.check_stamp(stamp);
        }
    }
}
