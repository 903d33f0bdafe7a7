//! Deletes objects that Git no longer declares. `plan` decides which objects are deleted, and `delete` deletes them.

mod delete;
mod plan;

pub use plan::{PlannedDeletion, Removal};

use super::collateral::{Root, represents_data};
use super::object::{Endpoint, Key, Object};
use super::settings::Settings;
use crate::base::Json;
use crate::base::json::{items, text};

/// A live object that is to be deleted.
pub struct Deletion {
    pub key: Key,
    pub endpoint: Endpoint,
    /// The UID of the object that was examined. An object with the same name and another UID is not deleted.
    pub uid: String,
    pub settings: Settings,
}

impl Deletion {
    /// Returns the deletion of the live version of a declared object, or `None` if the object's kind is unknown.
    pub fn of_declared(object: &Object, uid: &str) -> Option<Self> {
        Some(Self {
            key: object.key.clone(),
            endpoint: object.endpoint.clone()?,
            uid: uid.to_owned(),
            settings: object.settings,
        })
    }

    /// Returns the object as a starting point in the search for what else would be deleted.
    pub fn to_root(&self) -> Root {
        Root::new(&self.key, &self.uid, self.settings.propagation)
    }
}

/// Returns whether deleting a live object destroys something that applying it again would not bring back.
pub fn delete_loses_data(key: &Key, live: &Json) -> bool {
    let finalizers = items(&live["metadata"]["finalizers"]).iter().map(text);
    key.is_data_kind() || represents_data(key, finalizers)
}
