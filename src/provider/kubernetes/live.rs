//! Reads the metadata of live objects with as few requests as possible. A kind that has many objects is listed, and
//! other objects are read one by one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use http::{Method, StatusCode};
use serde::Deserialize;

use super::api::{Api, is_not_found, parse};
use super::object::{Endpoint, Key, LAST_APPLIED_ANNOTATION, encode};
use crate::model::plan::Stop;

/// The `Accept` header that asks for only the metadata of an object.
pub const ACCEPT_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// The `Accept` header that asks for only the metadata of the objects in a list.
pub const ACCEPT_METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// How many objects are requested in each page of a list.
const PAGE_SIZE: usize = 1000;

/// With fewer objects of a kind than this, or fewer namespaces, a request for each is cheaper than a list that also
/// returns other people's objects.
pub const MIN_REQUESTS_FOR_LIST: usize = 4;

/// The parts of an object's `metadata` that trueup uses.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    pub managed_fields: Vec<ManagedFieldsEntry>,
    /// In the metadata of a list, the token that asks for the next page.
    #[serde(rename = "continue")]
    continue_token: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ManagedFieldsEntry {
    pub manager: String,
}

/// A response with only metadata. It is either one object, or a list of them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PartialObject {
    metadata: Metadata,
    items: Option<Vec<PartialObject>>,
}

/// The metadata of those of the requested objects that exist, by each object's position in the request.
type MetadataByPosition = HashMap<usize, Metadata>;

/// A requested object.
struct Target<'a> {
    position: usize,
    key: &'a Key,
}

/// Returns the metadata of those of the `objects` that exist, by their position in `objects`.
pub async fn fetch_metadata(api: &Api, objects: &[(&Endpoint, &Key)]) -> Result<MetadataByPosition, Stop> {
    let mut targets_by_kind: BTreeMap<&Endpoint, Vec<Target<'_>>> = BTreeMap::new();
    for (position, &(endpoint, key)) in objects.iter().enumerate() {
        targets_by_kind
            .entry(endpoint)
            .or_default()
            .push(Target { position, key });
    }
    let mut requests = Vec::new();
    for (endpoint, targets) in &targets_by_kind {
        requests.push(fetch_kind(api, endpoint, targets));
    }
    let mut found = MetadataByPosition::new();
    for result in api.concurrently(requests).await {
        found.extend(result?);
    }
    Ok(found)
}

async fn fetch_kind(api: &Api, endpoint: &Endpoint, targets: &[Target<'_>]) -> Result<MetadataByPosition, Stop> {
    if targets.len() >= MIN_REQUESTS_FOR_LIST
        && let Some(found) = fetch_by_listing(api, endpoint, targets).await?
    {
        return Ok(found);
    }
    fetch_one_by_one(api, endpoint, targets).await
}

/// Finds the targets in a list of the whole cluster, or in lists of their namespaces. Returns `None` if some namespace
/// cannot be listed.
async fn fetch_by_listing(
    api: &Api,
    endpoint: &Endpoint,
    targets: &[Target<'_>],
) -> Result<Option<MetadataByPosition>, Stop> {
    let mut positions = PositionsByName::new();
    let mut namespaces = BTreeSet::new();
    for Target { position, key } in targets {
        positions.insert((key.namespace.as_deref(), &key.name), *position);
        namespaces.insert(key.namespace.as_deref());
    }
    if namespaces.len() >= MIN_REQUESTS_FOR_LIST
        && let Some(found) = find_in_list(api, endpoint, None, &positions).await?
    {
        return Ok(Some(found));
    }

    let mut requests = Vec::new();
    for namespace in namespaces {
        requests.push(find_in_list(api, endpoint, namespace, &positions));
    }
    let mut found = MetadataByPosition::new();
    let mut is_complete = true;
    for result in api.concurrently(requests).await {
        match result? {
            Some(found_in_namespace) => found.extend(found_in_namespace),
            None => is_complete = false,
        }
    }
    Ok(if is_complete { Some(found) } else { None })
}

/// The position of each target, by its namespace and its name.
type PositionsByName<'a> = HashMap<(Option<&'a str>, &'a str), usize>;

/// Lists a kind, and keeps only the targets. Returns `None` if the kind cannot be listed there.
async fn find_in_list(
    api: &Api,
    endpoint: &Endpoint,
    namespace: Option<&str>,
    positions: &PositionsByName<'_>,
) -> Result<Option<MetadataByPosition>, Stop> {
    let mut found = MetadataByPosition::new();
    let keep_if_target = |metadata: Metadata| {
        let position = positions
            .get(&(metadata.namespace.as_deref(), metadata.name.as_str()))
            .copied();
        if let Some(position) = position {
            found.insert(position, metadata);
        }
    };
    let is_complete = visit_list(api, endpoint, namespace, keep_if_target).await?;
    Ok(if is_complete { Some(found) } else { None })
}

async fn fetch_one_by_one(api: &Api, endpoint: &Endpoint, targets: &[Target<'_>]) -> Result<MetadataByPosition, Stop> {
    let requests: Vec<_> = targets
        .iter()
        .map(|target| fetch_one(api, endpoint, target.key))
        .collect();
    let results = api.concurrently(requests).await;
    let mut found = MetadataByPosition::new();
    for (target, result) in targets.iter().zip(results) {
        if let Some(metadata) = result? {
            found.insert(target.position, metadata);
        }
    }
    Ok(found)
}

async fn fetch_one(api: &Api, endpoint: &Endpoint, key: &Key) -> Result<Option<Metadata>, Stop> {
    let reply = api
        .send(Method::GET, &endpoint.path(key), ACCEPT_METADATA, None)
        .await?;
    if is_not_found(&reply) {
        return Ok(None);
    }
    let object: PartialObject = parse(&reply, &format!("read {key}"))?;
    Ok(Some(object.metadata))
}

/// Returns the metadata of every object of a kind in a namespace, or with `None`, in the whole cluster. Returns `None`
/// if the account may not list them, or if their server is down.
pub async fn list_all(api: &Api, endpoint: &Endpoint, namespace: Option<&str>) -> Result<Option<Vec<Metadata>>, Stop> {
    let mut objects = Vec::new();
    let keep = |mut metadata: Metadata| {
        // This annotation is a complete copy of the object, which would take a lot of memory.
        metadata.annotations.remove(LAST_APPLIED_ANNOTATION);
        objects.push(metadata);
    };
    let is_complete = visit_list(api, endpoint, namespace, keep).await?;
    Ok(if is_complete { Some(objects) } else { None })
}

/// Lists a kind page by page, and passes each object to `visit`. Returns whether the server gave the whole list.
async fn visit_list(
    api: &Api,
    endpoint: &Endpoint,
    namespace: Option<&str>,
    mut visit: impl FnMut(Metadata) + Send,
) -> Result<bool, Stop> {
    let collection = endpoint.collection(namespace);
    let mut continue_token = String::new();
    loop {
        let reply = api
            .send(
                Method::GET,
                &page_path(&collection, &continue_token),
                ACCEPT_METADATA_LIST,
                None,
            )
            .await?;
        let is_refused = matches!(
            reply.status,
            StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_FOUND
        );
        // One kind's conversion webhook or API server may be down while the rest of the cluster works.
        if is_refused || reply.status.is_server_error() {
            return Ok(false);
        }
        let page: PartialObject = parse(&reply, &format!("list {}", endpoint.plural))?;
        for object in page.items.unwrap_or_default() {
            visit(object.metadata);
        }
        continue_token = page.metadata.continue_token.unwrap_or_default();
        if continue_token.is_empty() {
            return Ok(true);
        }
    }
}

/// Returns the URL path for one page of a collection. An empty `continue_token` asks for the first page.
fn page_path(collection: &str, continue_token: &str) -> String {
    if continue_token.is_empty() {
        format!("{collection}?limit={PAGE_SIZE}")
    } else {
        format!("{collection}?limit={PAGE_SIZE}&continue={}", encode(continue_token))
    }
}
