//! Finds the endpoints at which kinds are served. It asks only about the API groups in use, so a broken API elsewhere
//! in the cluster does no harm.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};

use super::api::Api;
use super::ignore::IgnoredFields;
use super::object::{CRD, Endpoint, Key, Object, encode, group_of, version_path};
use super::settings::Settings;
use crate::base::json::text;
use crate::base::{Digest, Json};
use crate::model::plan::Stop;

/// The endpoints of one API version, by kind.
type EndpointsByKind = BTreeMap<String, Endpoint>;

/// What a CRD says about the kind that it defines.
struct DefinedKind {
    plural: String,
    namespaced: bool,
}

/// The kinds that some manifests can use.
struct KnownKinds {
    /// The kinds that the server serves, by API version.
    served: BTreeMap<String, EndpointsByKind>,
    /// The kinds that the CRDs among the manifests define, by group and kind.
    defined: BTreeMap<(String, String), DefinedKind>,
}

impl KnownKinds {
    /// Returns the endpoint for a manifest, if the server already serves that version of its kind.
    fn served_endpoint(&self, manifest: &Json) -> Option<Endpoint> {
        let endpoints = self.served.get(text(&manifest["apiVersion"]))?;
        endpoints.get(text(&manifest["kind"])).cloned()
    }

    /// Returns the endpoint that a manifest will have once one of the CRDs among the manifests has been applied.
    fn future_endpoint(&self, manifest: &Json) -> Option<Endpoint> {
        let api_version = text(&manifest["apiVersion"]);
        let group_kind = (group_of(api_version).to_owned(), text(&manifest["kind"]).to_owned());
        let defined = self.defined.get(&group_kind)?;
        Some(Endpoint {
            api_version: api_version.to_owned(),
            plural: defined.plural.clone(),
            namespaced: defined.namespaced,
        })
    }
}

/// Turns manifests into objects with keys and endpoints, sorted by key. The objects have the default settings.
pub async fn locate(api: &Api, manifests: Vec<Json>, default_namespace: &str) -> Result<Vec<Object>, Stop> {
    let kinds = KnownKinds {
        served: served_kinds(api, &manifests).await?,
        defined: defined_kinds(&manifests),
    };
    let mut objects: Vec<Object> = manifests
        .into_iter()
        .map(|manifest| to_object(manifest, &kinds, default_namespace))
        .collect();
    objects.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(objects)
}

/// Asks the server for the kinds in each API version that the manifests use.
async fn served_kinds(api: &Api, manifests: &[Json]) -> Result<BTreeMap<String, EndpointsByKind>, Stop> {
    let api_versions: BTreeSet<String> = manifests
        .iter()
        .map(|manifest| text(&manifest["apiVersion"]).to_owned())
        .collect();
    let requests: Vec<_> = api_versions
        .iter()
        .map(|api_version| kinds_in(api, api_version))
        .collect();
    let results = api.concurrently(requests).await;
    let mut served = BTreeMap::new();
    for (api_version, endpoints) in api_versions.into_iter().zip(results) {
        served.insert(api_version, endpoints?);
    }
    Ok(served)
}

fn defined_kinds(manifests: &[Json]) -> BTreeMap<(String, String), DefinedKind> {
    let (_, crd_kind) = CRD;
    let mut defined = BTreeMap::new();
    for crd in manifests.iter().filter(|manifest| manifest["kind"] == crd_kind) {
        let spec = &crd["spec"];
        let group_kind = (text(&spec["group"]).to_owned(), text(&spec["names"]["kind"]).to_owned());
        let kind = DefinedKind {
            plural: text(&spec["names"]["plural"]).to_owned(),
            namespaced: spec["scope"] != "Cluster",
        };
        defined.insert(group_kind, kind);
    }
    defined
}

fn to_object(mut manifest: Json, kinds: &KnownKinds, default_namespace: &str) -> Object {
    let served_endpoint = kinds.served_endpoint(&manifest);
    let served = served_endpoint.is_some();
    let endpoint = served_endpoint.or_else(|| kinds.future_endpoint(&manifest));
    let namespaced = endpoint.as_ref().map(|endpoint| endpoint.namespaced);
    let key = Key::of(&manifest, namespaced, Some(default_namespace));
    // The manifest must agree with the key, so it gains the default namespace, or loses one that its kind cannot have.
    if let Some(metadata) = manifest["metadata"].as_object_mut() {
        metadata.remove("namespace");
        if let Some(namespace) = &key.namespace {
            metadata.insert("namespace".to_owned(), namespace.as_str().into());
        }
    }
    Object {
        key,
        digest: Digest::of(&manifest),
        json: manifest,
        endpoint,
        served,
        settings: Settings::default(),
        ignored: IgnoredFields::default(),
    }
}

/// Returns the endpoint of any version that serves a kind, or `None` if the cluster does not have the kind.
pub async fn find_endpoint(api: &Api, group: &str, kind: &str) -> Result<Option<Endpoint>, Stop> {
    for api_version in versions_of(api, group).await? {
        if let Some(endpoint) = kinds_in(api, &api_version).await?.remove(kind) {
            return Ok(Some(endpoint));
        }
    }
    Ok(None)
}

/// Returns the API versions of a group, such as `apps/v1`.
async fn versions_of(api: &Api, group: &str) -> Result<Vec<String>, Stop> {
    if group.is_empty() {
        return Ok(vec!["v1".to_owned()]);
    }
    let path = format!("/apis/{}", encode(group));
    let Some(api_group) = api.get::<APIGroup>(&path, &format!("the API group {group}")).await? else {
        return Ok(Vec::new());
    };
    Ok(api_group
        .versions
        .into_iter()
        .map(|version| version.group_version)
        .collect())
}

/// Returns the endpoints of an API version, by kind. There are none if the cluster does not serve that version.
pub async fn kinds_in(api: &Api, api_version: &str) -> Result<EndpointsByKind, Stop> {
    let description = format!("the API {api_version}");
    let path = version_path(api_version);
    // A CRD's group must have a dot in it, so the kinds of any other group are fixed.
    let resource_list: Option<APIResourceList> = if group_of(api_version).contains('.') {
        api.get(&path, &description).await?
    } else {
        api.get_recent(&path, &description).await?
    };
    let Some(resource_list) = resource_list else {
        return Ok(EndpointsByKind::new());
    };
    let mut endpoints = EndpointsByKind::new();
    for resource in resource_list.resources {
        if !is_subresource(&resource) {
            let endpoint = Endpoint {
                api_version: api_version.to_owned(),
                plural: resource.name,
                namespaced: resource.namespaced,
            };
            endpoints.insert(resource.kind, endpoint);
        }
    }
    Ok(endpoints)
}

/// Returns whether an entry of the discovery API is for a subresource, such as `pods/log`.
pub fn is_subresource(resource: &APIResource) -> bool {
    resource.name.contains('/')
}
