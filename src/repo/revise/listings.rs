//! Remembers what registries have answered, so that one round of updates asks each only once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::runtime::Handle;

use crate::base::{Diagnostic, Result};
use crate::infra::connect::{Connections, VersionSource};

const CONCURRENT_LISTINGS: usize = 4;

/// A source of versions, and the project whose access is used.
pub(super) type ListingKey = (VersionSource, String);

/// Its methods block, so they must not be called on an async worker thread.
pub struct Listings {
    connections: Arc<Connections>,
    runtime: Handle,
    versions: BTreeMap<ListingKey, Result<Vec<String>>>,
    /// The digests by image, tag and project.
    digests: BTreeMap<[String; 3], Result<String>>,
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
        let connections = &self.connections;
        let listings = stream::iter(keys)
            .map(|key| async move {
                let versions = connections.list_versions(&key.0, &key.1).await;
                (key, versions)
            })
            .buffer_unordered(CONCURRENT_LISTINGS);
        self.versions
            .extend(self.runtime.block_on(listings.collect::<Vec<_>>()));
    }

    /// Returns what [`Self::fetch`] has found.
    pub(super) fn versions(&self, key: &ListingKey) -> Result<&[String]> {
        self.versions
            .get(key)
            .map_or(Ok(&[]), |listed| listed.as_deref().map_err(Diagnostic::clone))
    }

    pub(super) fn digest(&mut self, image: &str, tag: &str, project: &str) -> Result<String> {
        let ask = || {
            self.runtime
                .block_on(self.connections.digest_of_image(image, tag, project))
        };
        self.digests
            .entry([image, tag, project].map(str::to_owned))
            .or_insert_with(ask)
            .clone()
    }
}
