//! Identifies the items that a provider owns on a target, and records what is known about each of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::Digest;

/// One thing that a provider owns on a target, such as a Kubernetes object or a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Item {
    /// Identifies the target itself, for example by a cluster's UID. The realm is never a connection's name, because
    /// two connections can lead to one target, and one connection can be pointed at another target.
    pub realm: String,
    /// Identifies the item within its realm.
    pub key: String,
}

/// What a provider last knew about an item. All fields are empty between the item's claim and its first apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ItemState {
    /// Distinguishes this object from a later object with the same name.
    pub uid: Option<String>,
    /// The digest of the content that was last sent to the target.
    #[serde(rename = "sent")]
    pub applied_digest: Option<Digest>,
    /// The target's own change marker, such as a `resourceVersion`, when the item last matched its desired state.
    pub revision: Option<String>,
    /// The digest of the item's live content when the item last matched its desired state.
    #[serde(rename = "seen")]
    pub live_digest: Option<Digest>,
    /// Whether the item existed before trueup took it over.
    pub adopted: bool,
    /// Whether the item contains generated values that exist nowhere else.
    #[serde(rename = "unique")]
    pub has_generated_values: bool,
    /// Whether the item ran to completion, as a Job does. A finished item that disappears is not drift.
    pub finished: bool,
    /// Why the item failed. The failure still counts after the item has expired from the target.
    pub failure: Option<String>,
    /// Whether the item was healthy at `revision`.
    pub ready: bool,
    /// The address at which the item can be reached.
    pub address: Option<String>,
    /// The kind that this item defines, as a CRD does. Deleting this item deletes every item of that kind.
    #[serde(rename = "defines")]
    pub defined_kind: Option<String>,
    /// Whether Git last asked for the item never to be pruned, in a way that the live item does not show. `None` means
    /// that nothing is recorded either way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub never_pruned: Option<bool>,
    /// The images of the item's containers, as they were last applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// The addresses of a module's resources after its last apply, if the module keeps its state in its own backend.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
}

/// The items that one deployment owns.
pub type Inventory = BTreeMap<Item, ItemState>;

/// The names that a resource and its environment had when the resource was first applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OriginalName {
    pub env: String,
    pub resource: String,
}
