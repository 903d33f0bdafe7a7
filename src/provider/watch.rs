//! The types with which a provider reports changes on a target as they happen.

use std::collections::HashSet;

use crate::base::Digest;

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
}

/// The state in which a watch has seen an item.
pub struct WatchEvent {
    /// The item's revision on the target, which is compared with `ItemState::revision`.
    pub revision: String,
    /// A digest of the item that stays the same when only its status changes.
    pub content: Digest,
}

/// Receives what a watch sees.
pub trait WatchListener: Sync {
    /// Reports the current state of the item `key`. `event` is `None` if the item has been deleted.
    fn on_item(&self, key: &str, event: Option<WatchEvent>);

    /// Reports the keys of all the items that exist. Any item that is not among them has been deleted.
    fn on_full_list(&self, keys: &HashSet<String>);
}
