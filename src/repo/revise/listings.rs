//! Remembers what registries have answered, so that one round of updates asks each only once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::runtime::Handle;

use crate::base::{Code, Diagnostic, Result};
use crate::infra::connect::{Connections, VersionSource};

const CONCURRENT_LISTINGS: usize = 4;

/// A source of versions, and the project whose access is used.
pub(super) type ListingKey = (VersionSource, String);

/// Its methods block, so they must not be called on an async worker thread.
pub struct Listings {
    connections: Arc<Connections>,
    runtime: Handle,
    versions: BTreeMap<ListingKey, Result<Vec<String>>>,
    /// The digests by image, tag, project and the value that the spec had.
    digests: BTreeMap<[String; 4], Result<String>>,
}

impl Listings {
    pub fn new(connections: Arc<Connections>, runtime: Handle) -> Self {
        Self {
            connections,
            runtime,
            versions: BTreeMap::new(),
            digests: BTreeMap::new(),
        }
    }

    /// Lists the sources that have not been listed yet, several at a time.
    pub(super) fn fetch(&mut self, mut keys: BTreeSet<ListingKey>) {
        keys.retain(|key| !self.versions.contains_key(key));
        let listings = stream::iter(keys)
            .map(|key| {
                let (connections, (source, project)) = (self.connections.clone(), key.clone());
                let request = async move { connections.list_versions(&source, &project).await };
                let versions = in_task(self.runtime.clone(), request);
                async move { (key, versions.await) }
            })
            .buffer_unordered(CONCURRENT_LISTINGS);
        let listed = self.runtime.block_on(listings.collect::<Vec<_>>());
        self.versions.extend(listed);
    }

    /// Returns what [`Self::fetch`] has found.
    pub(super) fn versions(&self, key: &ListingKey) -> Result<&[String]> {
        self.versions
            .get(key)
            .map_or(Ok(&[]), |listed| listed.as_deref().map_err(Diagnostic::clone))
    }

    /// Returns a tag's digest. It is asked for again once a commit has changed the spec's value, `current`, because that
    /// may be newer than the remembered answer.
    pub(super) fn digest(&mut self, image: &str, tag: &str, project: &str, current: &str) -> Result<String> {
        let ask = || {
            let connections = self.connections.clone();
            let [image, tag, project] = [image, tag, project].map(str::to_owned);
            let request = async move { connections.digest_of_image(&image, &tag, &project).await };
            self.runtime.block_on(in_task(self.runtime.clone(), request))
        };
        self.digests
            .entry([image, tag, project, current].map(str::to_owned))
            .or_insert_with(ask)
            .clone()
    }
}

/// Runs a request as a task, which the runtime drops at shutdown. On a blocking thread its timers would panic then.
async fn in_task<T: Send + 'static>(
    runtime: Handle,
    request: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    runtime.spawn(request).await.unwrap_or_else(|_| {
        Err(Diagnostic::error(Code::Interrupted, "the request to the registry was cut short").help("try again"))
    })
}
