//! Watches one kind, so that drift and a loss of health are noticed at once. It lists the objects first, and then
//! watches for changes from the version of that list.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until};

use super::api::Api;
use super::collection::{Collection, Head, Listed, is_refusal};
use super::fields::Manager;
use super::health::{HealthRules, assess, definitions};
use super::object::{Key, encode};
use crate::base::json::text;
use crate::base::{Code, Diagnostic, Digest, Json};
use crate::model::plan::{Readiness, Stop};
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
    let Some(watcher) = Watcher::new(api, watched, listener).await? else {
        listener.on_full_list(&HashSet::new());
        return Ok(());
    };
    let namespace = watched.scope.as_deref();
    let mut keys = HashSet::new();
    let mut report = |key: Key, object: &RawValue| {
        watcher.report(&key, object);
        keys.insert(key.to_string());
    };
    let Listed::Complete { resource_version } = watcher.collection.list(namespace, &mut report).await? else {
        return Err(watcher.refusal());
    };
    listener.on_full_list(&std::mem::take(&mut keys));
    watcher.watch_from(namespace, resource_version).await
}

/// Reads the objects with these keys once, and reports each to `listener`.
pub async fn look(
    api: &Api,
    watched: &WatchSelector,
    keys: &[String],
    listener: &dyn WatchListener,
) -> Result<(), Stop> {
    let mut existing = HashSet::new();
    if let Some(watcher) = Watcher::new(api, watched, listener).await? {
        let keys: Vec<Key> = keys.iter().filter_map(|key| Key::parse(key)).collect();
        let mut report = |key: Key, object: &RawValue| {
            watcher.report(&key, object);
            existing.insert(key.to_string());
        };
        watcher.collection.read(&keys, &mut report).await?;
    }
    listener.on_full_list(&existing);
    Ok(())
}

/// One line of a watch's response.
#[derive(Deserialize)]
struct Change<'c> {
    r#type: &'c str,
    #[serde(borrow)]
    object: &'c RawValue,
}

/// Reports one collection of objects to a listener.
struct Watcher<'a> {
    collection: Collection<'a>,
    listener: &'a dyn WatchListener,
    /// Whether the kind's CRD shows that its objects will report their readiness.
    promises_status: bool,
    /// Whether the connection still leads to the cluster that the objects were applied to.
    is_same_cluster: bool,
}

impl<'a> Watcher<'a> {
    /// Returns `None` if the cluster does not have the watched kind.
    async fn new(api: &'a Api, watched: &WatchSelector, listener: &'a dyn WatchListener) -> Result<Option<Self>, Stop> {
        // `WatchSelector::class` is `GROUP/KIND`, which becomes a key when any name is added.
        let Some(Key { group, kind, .. }) = Key::parse(&format!("{}/any", watched.class)) else {
            return Ok(None);
        };
        let Some(collection) = Collection::find(api, &group, &kind, &watched.depth).await? else {
            return Ok(None);
        };
        let promises_status = collection.is_whole && definitions::promises_status(api, &collection.endpoint).await?;
        Ok(Some(Self {
            is_same_cluster: !collection.is_whole || api.realm().await? == watched.realm,
            collection,
            listener,
            promises_status,
        }))
    }

    /// Reports the changes after `resource_version`. Each request resumes where the previous one ended, until the
    /// server reports an error, such as that the version is too old.
    async fn watch_from(&self, namespace: Option<&str>, mut resource_version: String) -> Result<(), Stop> {
        let collection = &self.collection;
        let options = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={SERVER_TIMEOUT_SECONDS}");
        let watch_path = format!("{}?{options}", collection.endpoint.collection(namespace));
        loop {
            let started = Instant::now();
            let path = format!("{watch_path}&resourceVersion={}", encode(&resource_version));
            let mut saw_error = false;
            let on_line = |line: &[u8]| {
                let Ok(change) = serde_json::from_slice::<Change<'_>>(line) else {
                    saw_error = true;
                    return;
                };
                let head = Head::of(change.object);
                let key = collection.key_of(&head);
                match change.r#type {
                    "ADDED" | "MODIFIED" => self.report(&key, change.object),
                    "DELETED" => self.listener.on_item(&key.to_string(), None),
                    "BOOKMARK" => {}
                    _ => saw_error = true,
                }
                resource_version = head.resource_version;
            };
            let status = collection
                .api
                .stream(&path, collection.accept(), CLIENT_TIMEOUT, on_line)
                .await?;
            if is_refusal(status) {
                return Err(self.refusal());
            }
            if saw_error || !status.is_success() {
                return Ok(());
            }
            sleep_until(started + MIN_REQUEST_INTERVAL).await;
        }
    }

    fn refusal(&self) -> Stop {
        let plural = &self.collection.endpoint.plural;
        let message = format!("cannot watch {plural}, so their drift is found on schedule only");
        Stop::Fail(
            Diagnostic::error(Code::Kubernetes, message).help("grant the connection's account `list` and `watch`"),
        )
    }

    fn report(&self, key: &Key, object: &RawValue) {
        let id = key.to_string();
        let Some(owner) = self.listener.owner_of(&id) else {
            return;
        };
        let live = self.collection.parse(object);
        let mut event = self.event_for(&live);
        if !self.is_same_cluster {
            event.readiness = Some(Readiness::Unknown(super::inspect::OTHER_CLUSTER.into()));
        } else if self.collection.is_whole {
            event.readiness = Some(assess(
                key,
                &live,
                &HealthRules::of(&owner.inputs),
                self.promises_status,
            ));
        }
        self.listener.on_item(&id, Some(event));
    }

    /// Returns the event for a version of an object. Where possible, its digest ignores changes to the status.
    fn event_for(&self, object: &Json) -> WatchEvent {
        let metadata = &object["metadata"];
        let revision = text(&metadata["resourceVersion"]).to_owned();
        let content_version: Json = match self.collection.kind.as_str() {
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
            generation: metadata["generation"].as_i64(),
            ready_replicas: [
                "availableReplicas",
                "readyReplicas",
                "numberAvailable",
                "readyInstances",
            ]
            .into_iter()
            .find_map(|counter| object["status"][counter].as_i64()),
            readiness: None,
        }
    }
}
