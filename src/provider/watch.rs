//! The types with which a provider reports changes on a target as they happen.

use std::collections::HashSet;
use std::sync::Arc;

use crate::base::Digest;
use crate::model::plan::Readiness;
use crate::model::record::Deployment;

/// The items that one watch covers, such as the Deployments in one namespace of one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchSelector {
    pub connection: String,
    /// The project for which the watch runs. It is empty unless the connection has a separate user for each project.
    pub project: String,
    /// The target that the items are on, as in `Item::realm`.
    pub realm: String,
    /// The type of the items, such as a Kubernetes group and kind.
    pub class: String,
    /// The part of the realm to watch, such as a namespace. With `None`, the whole realm is watched.
    pub scope: Option<String>,
    pub depth: WatchDepth,
}

/// How much of each item a watch reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchDepth {
    /// The watch reads only enough to see that an item has changed.
    Metadata,
    /// The watch reads whole items, to judge their health. A health rule may need them in a particular API version.
    Whole { api_version: Option<String> },
}

/// The state in which a watch has seen an item.
pub struct WatchEvent {
    /// The item's revision on the target, which is compared with `ItemState::revision`.
    pub revision: String,
    /// A digest of the item that stays the same when only its status changes.
    pub content: Digest,
    /// A number that goes up when the item is asked for something new, such as more replicas.
    pub generation: Option<i64>,
    /// How many of the item's replicas serve, if it has replicas and was read whole.
    pub ready_replicas: Option<i64>,
    /// The item's readiness, if the whole item was read.
    pub readiness: Option<Readiness>,
}

/// Receives what a watch sees.
pub trait WatchListener: Sync {
    /// Returns the deployment that owns the item `key`. An item with no owner need not be read any further.
    fn owner_of(&self, key: &str) -> Option<Arc<Deployment>>;

    /// Reports the current state of the item `key`. `event` is `None` if the item has been deleted.
    fn on_item(&self, key: &str, event: Option<WatchEvent>);

    /// Reports the keys of all the items that exist. Any item that is not among them has been deleted.
    fn on_full_list(&self, keys: &HashSet<String>);
}
