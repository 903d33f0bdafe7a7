//! What a provider needs to tell of changes as they happen.

use std::collections::HashSet;

use crate::base::Digest;

/// Items of one class that one watch covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watched {
    pub connection: String,
    /// Empty unless the connection acts as another user for each project.
    pub project: String,
    pub realm: String,
    pub class: String,
    /// `None` for the whole realm.
    pub scope: Option<String>,
}

pub struct Sighting {
    /// To compare with `Owned::revision`.
    pub revision: String,
    /// Stays the same when only the item's status changes.
    pub content: Digest,
}

pub trait Lookout: Sync {
    /// `None` for an item that has gone.
    fn saw(&self, key: &str, sighting: Option<Sighting>);
    /// These are all that there are.
    fn listed(&self, keys: &HashSet<String>);
}
