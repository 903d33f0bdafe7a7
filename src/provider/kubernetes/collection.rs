//! Reads the objects of one kind, whole or as metadata, without keeping more than a page of them in memory.

use std::collections::{BTreeSet, HashSet};

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Api, JSON, is_not_found, parse};
use super::errors::{request_failed, unexpected_response};
use super::object::{Endpoint, Key, encode};
use super::{discovery, live};
use crate::base::Json;
use crate::model::plan::Stop;
use crate::provider::WatchDepth;

const WHOLE_OBJECTS_PER_PAGE: usize = 100;
const METADATA_PER_PAGE: usize = 1000;

/// One kind, as the cluster serves it.
pub struct Collection<'a> {
    pub api: &'a Api,
    pub group: String,
    pub kind: String,
    pub endpoint: Endpoint,
    pub is_whole: bool,
}

/// How a list has ended.
pub enum Listed {
    Complete { resource_version: String },
    Refused,
}

#[derive(Deserialize)]
struct Page<'p> {
    metadata: Head,
    #[serde(borrow)]
    items: Option<Vec<&'p RawValue>>,
}

/// The few fields of an object's or a list's metadata that say whether the rest is worth parsing.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Head {
    name: String,
    namespace: Option<String>,
    pub resource_version: String,
    #[serde(rename = "continue")]
    continue_token: String,
}

impl Head {
    pub fn of(object: &RawValue) -> Self {
        #[derive(Default, Deserialize)]
        struct WithMetadata {
            metadata: Head,
        }
        serde_json::from_str::<WithMetadata>(object.get())
            .unwrap_or_default()
            .metadata
    }
}

impl<'a> Collection<'a> {
    /// Finds where a kind is served. Returns `None` if the cluster does not have the kind.
    pub async fn find(api: &'a Api, group: &str, kind: &str, depth: &WatchDepth) -> Result<Option<Self>, Stop> {
        let mut endpoint = None;
        if let WatchDepth::Whole {
            api_version: Some(api_version),
        } = depth
        {
            endpoint = discovery::kinds_in(api, api_version).await?.remove(kind);
        }
        if endpoint.is_none() {
            endpoint = discovery::find_endpoint(api, group, kind).await?;
        }
        Ok(endpoint.map(|endpoint| Self {
            api,
            group: group.to_owned(),
            kind: kind.to_owned(),
            endpoint,
            is_whole: *depth != WatchDepth::Metadata,
        }))
    }

    /// Returns the `Accept` header for one object, or for a watch.
    pub fn accept(&self) -> &'static str {
        if self.is_whole { JSON } else { live::ACCEPT_METADATA }
    }

    pub fn key_of(&self, head: &Head) -> Key {
        Key {
            group: self.group.clone(),
            kind: self.kind.clone(),
            namespace: head.namespace.clone(),
            name: head.name.clone(),
        }
    }

    /// Parses an object, and gives it the kind and the API version that the items of a list lack.
    pub fn parse(&self, object: &RawValue) -> Json {
        let mut object: Json = serde_json::from_str(object.get()).unwrap_or_default();
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.endpoint.api_version.as_str().into());
            fields.insert("kind".into(), self.kind.as_str().into());
        }
        object
    }

    /// Passes each object in a namespace, or with `None` in the whole cluster, to `visit`.
    pub async fn list(
        &self,
        namespace: Option<&str>,
        visit: &mut (dyn FnMut(Key, &RawValue) + Send),
    ) -> Result<Listed, Stop> {
        let (accept, limit) = if self.is_whole {
            (JSON, WHOLE_OBJECTS_PER_PAGE)
        } else {
            (live::ACCEPT_METADATA_LIST, METADATA_PER_PAGE)
        };
        let action = format!("list {}", self.endpoint.plural);
        let first_page = format!("{}?limit={limit}", self.endpoint.collection(namespace));
        let mut path = first_page.clone();
        loop {
            let reply = self.api.send(Method::GET, &path, accept, None).await?;
            if is_refusal(reply.status) {
                return Ok(Listed::Refused);
            }
            if !reply.status.is_success() {
                return Err(request_failed(&reply, &action, None));
            }
            let page: Page<'_> = serde_json::from_slice(&reply.body).map_err(|_| unexpected_response(&action))?;
            for object in page.items.unwrap_or_default() {
                visit(self.key_of(&Head::of(object)), object);
            }
            let Head {
                continue_token,
                resource_version,
                ..
            } = page.metadata;
            if continue_token.is_empty() {
                return Ok(Listed::Complete { resource_version });
            }
            path = format!("{first_page}&continue={}", encode(&continue_token));
        }
    }

    /// Passes to `visit` those of the objects with these keys that exist. It takes as few requests as the account's
    /// rights allow.
    pub async fn read(&self, keys: &[Key], visit: &mut (dyn FnMut(Key, &RawValue) + Send)) -> Result<(), Stop> {
        if keys.len() < live::MIN_REQUESTS_FOR_LIST {
            return self.read_each(keys.iter().collect(), visit).await;
        }
        let wanted: HashSet<(Option<&str>, &str)> = keys
            .iter()
            .map(|key| (key.namespace.as_deref(), key.name.as_str()))
            .collect();
        let mut visit_if_wanted = |key: Key, object: &RawValue| {
            if wanted.contains(&(key.namespace.as_deref(), key.name.as_str())) {
                visit(key, object);
            }
        };
        let namespaces: BTreeSet<Option<&str>> = keys.iter().map(|key| key.namespace.as_deref()).collect();
        if namespaces.len() >= live::MIN_REQUESTS_FOR_LIST
            && let Listed::Complete { .. } = self.list(None, &mut visit_if_wanted).await?
        {
            return Ok(());
        }
        for namespace in namespaces {
            if let Listed::Refused = self.list(namespace, &mut visit_if_wanted).await? {
                let in_namespace = keys.iter().filter(|key| key.namespace.as_deref() == namespace);
                self.read_each(in_namespace.collect(), &mut visit_if_wanted).await?;
            }
        }
        Ok(())
    }

    async fn read_each(&self, keys: Vec<&Key>, visit: &mut (dyn FnMut(Key, &RawValue) + Send)) -> Result<(), Stop> {
        for key in keys {
            let path = self.endpoint.path(key);
            let reply = self.api.send(Method::GET, &path, self.accept(), None).await?;
            if !is_not_found(&reply) {
                let object: Box<RawValue> = parse(&reply, &format!("read {key}"))?;
                visit(key.clone(), &object);
            }
        }
        Ok(())
    }
}

/// Returns whether the server will not list or watch a kind for this account, however often it is asked.
pub fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED)
}
