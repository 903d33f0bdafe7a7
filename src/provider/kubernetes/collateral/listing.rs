//! Lists the metadata of every object that could be deleted along with some roots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use tokio_util::sync::CancellationToken;

use super::cascade::{ListedObject, Root};
use super::kinds::is_never_listed;
use crate::model::plan::Stop;
use crate::provider::SharedWork;
use crate::provider::kubernetes::api::{Api, JSON, is_not_found, parse};
use crate::provider::kubernetes::discovery::is_subresource;
use crate::provider::kubernetes::live::{self, Metadata};
use crate::provider::kubernetes::object::{CRD, Endpoint, Key, group_of, version_path};

/// The names of the kinds or API versions that could not be listed in a Namespace or a CRD, by that container's id.
pub type UnlistedKinds = BTreeMap<String, BTreeSet<String>>;

/// The objects that a search found, and the gaps in that search.
#[derive(Default)]
pub struct Listing {
    pub objects: Vec<ListedObject>,
    pub unlisted: UnlistedKinds,
}

impl Listing {
    fn add_objects(&mut self, group: &str, kind: &str, objects: Vec<Metadata>) {
        for metadata in objects {
            let key = Key {
                group: group.to_owned(),
                kind: kind.to_owned(),
                namespace: metadata.namespace.clone(),
                name: metadata.name.clone(),
            };
            self.objects.push(ListedObject::new(key, &metadata));
        }
    }

    /// Records that `container` may have objects of the kind or API version `name`, which could not be listed.
    fn add_unlisted(&mut self, container: &Root, name: &str) {
        self.unlisted
            .entry(container.key.to_string())
            .or_default()
            .insert(name.to_owned());
    }

    fn merge(&mut self, other: Self) {
        self.objects.extend(other.objects);
        for (container, kinds) in other.unlisted {
            self.unlisted.entry(container).or_default().extend(kinds);
        }
    }
}

/// The kinds in the cluster that a cascade can delete.
#[derive(Default)]
struct DiscoveredKinds {
    /// One endpoint for each kind that can be listed and deleted, by group and kind.
    endpoints: BTreeMap<(String, String), Endpoint>,
    /// The API versions whose server did not say which kinds it has.
    unavailable_versions: BTreeSet<String>,
}

/// Identifies who reads a cluster. The cluster's client is identified by its address in memory, which no other client
/// can have while somebody waits for a reading through it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Reader {
    client: usize,
    user_and_groups: Option<(String, Vec<String>)>,
}

impl Reader {
    fn of(api: &Api) -> Self {
        Self {
            client: Arc::as_ptr(&api.cluster).addr(),
            user_and_groups: api.identity.clone().map(|identity| (identity.user, identity.groups)),
        }
    }
}

// When a change to a shared base makes many environments prune at once, they share these readings.
static DISCOVERIES: SharedWork<Reader, Arc<DiscoveredKinds>> = SharedWork::new();
static NAMESPACE_LISTINGS: SharedWork<(Reader, BTreeSet<String>), Arc<Listing>> = SharedWork::new();

/// Lists every object that deleting `roots` could reach, and records where that was not possible. The listing begins
/// after this call, even if it is shared with others.
pub async fn list_candidates(api: &Api, roots: &[Root], cancel: &CancellationToken) -> Result<Arc<Listing>, Stop> {
    let listing = async { list_all_kinds(api, roots, cancel).await.map(Arc::new) };
    if roots.iter().any(|root| root.key.namespace.is_none()) {
        return listing.await;
    }
    // For roots that are in namespaces, the listing depends on nothing but those namespaces.
    let namespaces = roots.iter().filter_map(Root::namespace_to_search).map(str::to_owned);
    let key = (Reader::of(api), namespaces.collect());
    NAMESPACE_LISTINGS.join_next(key, cancel, listing).await
}

async fn list_all_kinds(api: &Api, roots: &[Root], cancel: &CancellationToken) -> Result<Listing, Stop> {
    let discovery = async { discover_kinds(api).await.map(Arc::new) };
    let kinds = DISCOVERIES.join_next(Reader::of(api), cancel, discovery).await?;
    let mut listing = Listing::default();
    record_discovery_gaps(&mut listing, &kinds, roots);

    let requests: Vec<_> = kinds
        .endpoints
        .iter()
        .map(|((group, kind), endpoint)| list_kind(api, group, kind, endpoint, roots))
        .collect();
    for kind_listing in api.concurrently(requests).await {
        listing.merge(kind_listing?);
    }
    Ok(listing)
}

/// Records the containers among `roots` that may have objects of kinds which discovery did not return.
fn record_discovery_gaps(listing: &mut Listing, kinds: &DiscoveredKinds, roots: &[Root]) {
    for root in roots {
        if root.key.is_namespace() {
            for api_version in &kinds.unavailable_versions {
                listing.add_unlisted(root, api_version);
            }
        } else if root.key.group_kind() == CRD {
            // A CRD that has no served version can still have objects.
            let is_served = kinds.endpoints.keys().any(|(group, kind)| root.defines(group, kind));
            if !is_served {
                listing.add_unlisted(root, &root.key.name);
            }
        }
    }
}

/// Lists the objects of one kind: in the whole cluster if that is needed and allowed, and otherwise in the namespaces
/// of the roots.
async fn list_kind(api: &Api, group: &str, kind: &str, endpoint: &Endpoint, roots: &[Root]) -> Result<Listing, Stop> {
    let mut listing = Listing::default();
    if roots.iter().any(|root| needs_cluster_wide_list(root, endpoint)) {
        if let Some(objects) = live::list_all(api, endpoint, None).await? {
            listing.add_objects(group, kind, objects);
            return Ok(listing);
        }
        for root in roots {
            if root.defines(group, kind) {
                listing.add_unlisted(root, &endpoint.plural);
            }
        }
    }
    if !endpoint.namespaced {
        return Ok(listing);
    }

    let namespaces: BTreeSet<&str> = roots.iter().filter_map(Root::namespace_to_search).collect();
    for namespace in namespaces {
        if let Some(objects) = live::list_all(api, endpoint, Some(namespace)).await? {
            listing.add_objects(group, kind, objects);
            continue;
        }
        for root in roots {
            if root.key.is_namespace_named(namespace) {
                listing.add_unlisted(root, &endpoint.plural);
            }
        }
    }
    Ok(listing)
}

/// Returns whether deleting `root` could reach objects of the endpoint's kind anywhere in the cluster.
fn needs_cluster_wide_list(root: &Root, endpoint: &Endpoint) -> bool {
    // The dependants of a namespaced owner are in the owner's namespace.
    if root.key.namespace.is_some() {
        return false;
    }
    // For a Namespace, the namespaced kinds are searched only inside it.
    if root.key.is_namespace() && endpoint.namespaced {
        return false;
    }
    root.deletes_dependants || root.key.group_kind() == CRD
}

/// Asks every API version in the cluster for its kinds. A kind that has several versions gets the first one listed.
async fn discover_kinds(api: &Api) -> Result<DiscoveredKinds, Stop> {
    let api_versions = discover_api_versions(api).await?;
    let paths: Vec<String> = api_versions
        .iter()
        .map(|api_version| version_path(api_version))
        .collect();
    let requests: Vec<_> = paths
        .iter()
        .map(|path| api.send(Method::GET, path, JSON, None))
        .collect();
    let replies = api.concurrently(requests).await;

    let mut kinds = DiscoveredKinds::default();
    for (api_version, reply) in api_versions.into_iter().zip(replies) {
        let reply = reply?;
        if is_not_found(&reply) {
            continue;
        }
        let Ok(resource_list) = parse::<APIResourceList>(&reply, "list the kinds") else {
            kinds.unavailable_versions.insert(api_version);
            continue;
        };
        let group = group_of(&api_version);
        for resource in resource_list.resources {
            if !is_searched(group, &resource) {
                continue;
            }
            let endpoint = Endpoint {
                api_version: api_version.clone(),
                plural: resource.name,
                namespaced: resource.namespaced,
            };
            kinds
                .endpoints
                .entry((group.to_owned(), resource.kind))
                .or_insert(endpoint);
        }
    }
    Ok(kinds)
}

/// Returns every API version that the cluster serves, such as `v1` and `apps/v1`.
async fn discover_api_versions(api: &Api) -> Result<Vec<String>, Stop> {
    let mut api_versions = vec!["v1".to_owned()];
    if let Some(group_list) = api.get::<APIGroupList>("/apis", "the API groups").await? {
        for group in group_list.groups {
            api_versions.extend(group.versions.into_iter().map(|version| version.group_version));
        }
    }
    Ok(api_versions)
}

/// Returns whether the search for collateral includes a kind.
fn is_searched(group: &str, resource: &APIResource) -> bool {
    let supports = |verb: &str| resource.verbs.iter().any(|supported| supported == verb);
    supports("list") && supports("delete") && !is_subresource(resource) && !is_never_listed(group, &resource.kind)
}
