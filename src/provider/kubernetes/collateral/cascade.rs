//! Predicts which objects Kubernetes deletes as a consequence of deleting others.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::kinds::{is_created_automatically, represents_data};
use crate::model::spec::PropagationPolicy;
use crate::provider::kubernetes::fields::OUR_MANAGER;
use crate::provider::kubernetes::live::{Metadata, OwnerReference};
use crate::provider::kubernetes::object::{CRD, Key};
use crate::provider::kubernetes::{hooks, settings};

/// An object that a plan deletes or replaces directly, and from which a cascade of deletes may start.
#[derive(Clone)]
pub struct Root {
    pub key: Key,
    pub uid: String,
    /// The kind that the object defines, if it is a CRD and the kind is known.
    pub defined_kind: Option<String>,
    /// Whether the object's dependants are deleted too, instead of being orphaned.
    pub deletes_dependants: bool,
}

impl Root {
    pub fn new(key: &Key, uid: &str, propagation: PropagationPolicy) -> Self {
        Self {
            key: key.clone(),
            uid: uid.to_owned(),
            defined_kind: None,
            deletes_dependants: propagation != PropagationPolicy::Orphan,
        }
    }

    /// Returns whether this root is a Namespace or a CRD that has the object with this key in it.
    pub fn contains(&self, key: &Key) -> bool {
        self.key.contains(self.defined_kind.as_deref(), key)
    }

    /// Returns whether this root is the CRD of a kind.
    pub fn defines(&self, group: &str, kind: &str) -> bool {
        let any_object_of_kind = Key {
            group: group.to_owned(),
            kind: kind.to_owned(),
            namespace: None,
            name: String::new(),
        };
        self.key.group_kind() == CRD && self.contains(&any_object_of_kind)
    }

    /// Returns the namespace that contains this root's collateral, if there is one such namespace.
    pub fn namespace_to_search(&self) -> Option<&str> {
        if self.key.is_namespace() {
            Some(&self.key.name)
        } else if self.deletes_dependants {
            self.key.namespace.as_deref()
        } else {
            None
        }
    }
}

/// The facts about a live object that decide whether a cascade deletes it, and how much that matters.
#[derive(Clone)]
pub struct ListedObject {
    pub key: Key,
    pub uid: String,
    owners: Vec<OwnerReference>,
    pub is_terminating: bool,
    /// The object is marked to be kept.
    pub is_protected: bool,
    /// Some trueup instance has applied the object, according to its field managers. Annotations cannot show that,
    /// because controllers copy them to the objects that they create.
    pub was_applied_by_trueup: bool,
    /// The object is a Helm or Argo CD hook that trueup ran.
    pub is_hook: bool,
    /// The cluster creates the object by itself. See `kinds::is_created_automatically`.
    pub is_created_automatically: bool,
    represents_data: bool,
}

impl ListedObject {
    pub fn new(key: Key, metadata: &Metadata) -> Self {
        let partial_object = json!({"metadata": {"annotations": metadata.annotations, "labels": metadata.labels}});
        let service_account = metadata
            .annotations
            .get("kubernetes.io/service-account.name")
            .map(String::as_str);
        let was_applied_by_trueup = metadata.managed_fields.iter().any(|entry| entry.manager == OUR_MANAGER);
        Self {
            uid: metadata.uid.clone(),
            owners: metadata.owner_references.clone(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            is_protected: settings::is_protected(&partial_object),
            was_applied_by_trueup,
            is_hook: was_applied_by_trueup && hooks::is_hook(&partial_object),
            is_created_automatically: is_created_automatically(&key, service_account),
            represents_data: represents_data(&key, metadata.finalizers.iter().map(String::as_str)),
            key,
        }
    }

    /// Returns whether deleting the object may destroy data or infrastructure outside the cluster.
    pub fn has_data(&self) -> bool {
        self.key.is_data_kind() || self.represents_data
    }

    /// Returns the UIDs of the owners whose references have `controller: true`.
    pub fn controller_uids(&self) -> impl Iterator<Item = &str> {
        self.owners
            .iter()
            .filter(|owner| owner.controller)
            .map(|owner| owner.uid.as_str())
    }

    fn owner_uids(&self) -> impl Iterator<Item = &str> {
        self.owners.iter().map(|owner| owner.uid.as_str())
    }
}

/// An object that a cascade deletes, and the root from which that cascade starts.
#[derive(Clone, Copy)]
pub struct CascadedDelete<'a> {
    pub object: &'a ListedObject,
    pub root: &'a Root,
}

/// Returns those of the `objects` that are deleted as a consequence of deleting `roots`.
///
/// An object is deleted if it is in a container among the roots, or if all of its owners are deleted. Each deleted
/// object may own others, so the search is repeated until it finds nothing new.
pub fn follow_cascades<'a>(roots: &'a [Root], objects: &'a [ListedObject]) -> Vec<CascadedDelete<'a>> {
    let mut search = CascadeSearch::new(roots, objects);
    let root_uids: HashSet<&str> = roots.iter().map(|root| root.uid.as_str()).collect();
    let mut survivors: Vec<&ListedObject> = objects
        .iter()
        .filter(|object| !root_uids.contains(object.uid.as_str()))
        .collect();
    let mut deletes = Vec::new();
    loop {
        let count_before = deletes.len();
        for object in std::mem::take(&mut survivors) {
            match search.root_that_deletes(object) {
                Some(root) => {
                    search.root_by_deleted_owner.insert(&object.uid, root);
                    deletes.push(CascadedDelete { object, root });
                }
                None => survivors.push(object),
            }
        }
        if deletes.len() == count_before {
            return deletes;
        }
    }
}

/// The state of `follow_cascades`.
struct CascadeSearch<'a> {
    /// The roots that are Namespaces or CRDs.
    containers: Vec<&'a Root>,
    /// The UIDs of all listed objects.
    existing_uids: HashSet<&'a str>,
    /// The root behind each object that is known so far to be deleted along with its dependants, by the object's UID.
    root_by_deleted_owner: HashMap<&'a str, &'a Root>,
}

impl<'a> CascadeSearch<'a> {
    fn new(roots: &'a [Root], objects: &'a [ListedObject]) -> Self {
        Self {
            containers: roots.iter().filter(|root| root.key.is_container()).collect(),
            existing_uids: objects.iter().map(|object| object.uid.as_str()).collect(),
            root_by_deleted_owner: roots
                .iter()
                .filter(|root| root.deletes_dependants)
                .map(|root| (root.uid.as_str(), root))
                .collect(),
        }
    }

    /// Returns the root whose cascade deletes `object`, or `None` if no cascade is known to reach it so far.
    fn root_that_deletes(&self, object: &ListedObject) -> Option<&'a Root> {
        if let Some(container) = self.containers.iter().copied().find(|root| root.contains(&object.key)) {
            return Some(container);
        }
        // An owner that was not listed may no longer exist, so it is not counted on to keep the object alive.
        let has_surviving_owner = object
            .owner_uids()
            .any(|uid| self.existing_uids.contains(uid) && !self.root_by_deleted_owner.contains_key(uid));
        if has_surviving_owner {
            return None;
        }
        object
            .owner_uids()
            .find_map(|uid| self.root_by_deleted_owner.get(uid).copied())
    }
}
