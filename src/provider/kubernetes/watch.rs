//! Watches the metadata of one kind, so that drift is noticed at once. It lists the objects first, and then watches for
//! changes from the version of that list.

use std::collections::HashSet;
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::{Instant, sleep_until};

use super::api::{Api, parse};
use super::fields::Manager;
use super::object::{Endpoint, Key, encode};
use super::{discovery, live};
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Digest, Json};
use crate::model::plan::Stop;
use crate::provider::{WatchEvent, WatchListener, WatchSelector};

/// The server is asked to end each watch request after this long.
const SERVER_TIMEOUT_SECONDS: u64 = 300;

/// A watch request that lasts this long has outlived the server's timeout, so its connection has silently died.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(SERVER_TIMEOUT_SECONDS + 30);

/// The least time between two watch requests. Without it, a proxy that ends every watch at once would cause a busy
/// loop.
const MIN_REQUEST_INTERVAL: Duration = Duration::from_secs(1);

/// Reports the objects of the watched kind to `listener`, and then each change to them.
///
/// Returns `Ok` when the caller has to start again from a new list. A `Stop::Fail` means that the server refuses the
/// watch, so a retry would not help.
pub async fn list_and_watch(api: &Api, watched: &WatchSelector, listener: &dyn WatchListener) -> Result<(), Stop> {
    // `WatchSelector::class` is `GROUP/KIND`, which becomes a key when any name is added.
    let Some(Key { group, kind, .. }) = Key::parse(&format!("{}/any", watched.class)) else {
        return Ok(());
    };
    let Some(endpoint) = discovery::find_endpoint(api, &group, &kind).await? else {
        listener.on_full_list(&HashSet::new());
        return Ok(());
    };
    let collection = endpoint.collection(watched.scope.as_deref());
    let watcher = Watcher {
        api,
        listener,
        group,
        kind,
        endpoint,
        collection,
    };
    let resource_version = watcher.list().await?;
    watcher.watch_from(resource_version).await
}

/// Reports one collection of objects to a listener.
struct Watcher<'a> {
    api: &'a Api,
    listener: &'a dyn WatchListener,
    group: String,
    kind: String,
    endpoint: Endpoint,
    /// The URL path of the watched objects.
    collection: String,
}

impl Watcher<'_> {
    /// Reports every object that exists, and returns the resource version of the list.
    async fn list(&self) -> Result<String, Stop> {
        let mut keys = HashSet::new();
        let mut continue_token = String::new();
        loop {
            let path = live::page_path(&self.collection, &continue_token);
            let reply = self
                .api
                .send(Method::GET, &path, live::ACCEPT_METADATA_LIST, None)
                .await?;
            self.fail_if_refused(reply.status)?;
            let page: Json = parse(&reply, &format!("list {}", self.endpoint.plural))?;
            for object in items(&page["items"]) {
                let key = self.key_of(object);
                self.listener.on_item(&key, Some(self.event_for(object)));
                keys.insert(key);
            }
            continue_token = text(&page["metadata"]["continue"]).to_owned();
            if continue_token.is_empty() {
                self.listener.on_full_list(&keys);
                return Ok(text(&page["metadata"]["resourceVersion"]).to_owned());
            }
        }
    }

    /// Reports the changes after `resource_version`. Each request resumes where the previous one ended, until the
    /// server reports an error, such as that the version is too old.
    async fn watch_from(&self, mut resource_version: String) -> Result<(), Stop> {
        loop {
            let started = Instant::now();
            let options = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={SERVER_TIMEOUT_SECONDS}");
            let path = format!(
                "{}?{options}&resourceVersion={}",
                self.collection,
                encode(&resource_version)
            );
            let mut saw_error = false;
            let on_line = |line: &[u8]| {
                let event: Json = serde_json::from_slice(line).unwrap_or_default();
                let object = &event["object"];
                match text(&event["type"]) {
                    "ADDED" | "MODIFIED" => self
                        .listener
                        .on_item(&self.key_of(object), Some(self.event_for(object))),
                    "DELETED" => self.listener.on_item(&self.key_of(object), None),
                    "BOOKMARK" => {}
                    _ => saw_error = true,
                }
                resource_version = text(&object["metadata"]["resourceVersion"]).to_owned();
            };
            let status = self
                .api
                .stream(&path, live::ACCEPT_METADATA, CLIENT_TIMEOUT, on_line)
                .await?;
            self.fail_if_refused(status)?;
            if saw_error || !status.is_success() {
                return Ok(());
            }
            sleep_until(started + MIN_REQUEST_INTERVAL).await;
        }
    }

    fn fail_if_refused(&self, status: StatusCode) -> Result<(), Stop> {
        if !matches!(status, StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED) {
            return Ok(());
        }
        let message = format!(
            "cannot watch {}, so their drift is found on schedule only",
            self.endpoint.plural
        );
        let error = Diagnostic::error(Code::Kubernetes, message);
        Err(Stop::Fail(
            error.help("grant the connection's account `list` and `watch`"),
        ))
    }

    fn key_of(&self, object: &Json) -> String {
        let metadata = &object["metadata"];
        let key = Key {
            group: self.group.clone(),
            kind: self.kind.clone(),
            namespace: metadata["namespace"].as_str().map(str::to_owned),
            name: text(&metadata["name"]).to_owned(),
        };
        key.to_string()
    }

    /// Returns the event for a version of an object. Where possible, its digest ignores changes to the status.
    fn event_for(&self, object: &Json) -> WatchEvent {
        let metadata = &object["metadata"];
        let revision = text(&metadata["resourceVersion"]).to_owned();
        let content_version: Json = match self.kind.as_str() {
            // This kind has no generation, and its status changes every few seconds. Its field managers show an edit.
            "HorizontalPodAutoscaler" => Manager::all(object)
                .filter(|manager| !manager.is_for_subresource())
                .map(|manager| manager.entry.clone())
                .collect(),
            // The status of these kinds contains an address, which is an output, so every change counts.
            "Ingress" | "Route" => revision.as_str().into(),
            _ => metadata.get("generation").cloned().unwrap_or(revision.as_str().into()),
        };
        // A change to the metadata does not raise the generation.
        let compared_metadata =
            ["uid", "labels", "annotations", "finalizers", "deletionTimestamp"].map(|field| &metadata[field]);
        WatchEvent {
            content: Digest::of(&(content_version, compared_metadata)),
            revision,
        }
    }
}
