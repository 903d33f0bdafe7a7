//! Decides who owns each collateral object, and whether a plan shows the object.

use std::collections::{BTreeMap, BTreeSet};

use super::cascade::{CascadedDelete, ListedObject, Root, follow_cascades};
use crate::model::plan::ItemState;
use crate::provider::kubernetes::object::{Key, VOLUME_CLAIM};

/// Who owns a collateral object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// The object is being removed by the environment, or was created for an object that is.
    Ours,
    /// The object is marked to be kept.
    Protected,
    /// Some trueup instance applied the object, but it is not among the items that are being removed.
    Unclaimed,
    /// Somebody else created the object.
    Foreign,
}

impl Ownership {
    /// Returns why deleting such an object needs an approval that names the plan's digest, or `None` if it does not.
    pub fn reason_for_explicit_approval(self) -> Option<&'static str> {
        match self {
            Self::Ours => None,
            Self::Protected => Some("it is marked to be kept"),
            Self::Unclaimed => Some("it was left running, or belongs to another resource"),
            Self::Foreign => Some("somebody else made it"),
        }
    }
}

/// The UID of each object that is deleted, mapped to whether the object is ours.
pub type DeletedUids = BTreeMap<String, bool>;

/// A collateral object that a plan shows.
pub struct CollateralObject<'a> {
    pub object: &'a ListedObject,
    /// The key of the object whose delete causes `object` to be deleted.
    pub root: &'a Key,
    pub ownership: Ownership,
}

/// What is deleted along with some roots.
pub struct Collateral<'a> {
    /// The objects that a plan shows, sorted by key.
    pub shown: Vec<CollateralObject<'a>>,
    /// Everything that is deleted, including the roots and the objects that are not shown.
    pub deleted_uids: DeletedUids,
}

/// The facts from which objects are recognised as ours.
pub struct OwnershipEvidence<'a> {
    /// The items that the environment removes in the same run, by key.
    pub leaving: &'a BTreeMap<String, ItemState>,
    /// `NAMESPACE/TEMPLATE-STATEFULSET` for each volume claim template of a StatefulSet among those items.
    pub volume_claim_prefixes: &'a BTreeSet<String>,
    /// The result of an earlier search. It still identifies the owners that have been deleted since then.
    pub previously_found: &'a DeletedUids,
}

impl OwnershipEvidence<'_> {
    /// Returns the state of the item that the environment removes, if `object` is the one that was applied for that
    /// item.
    fn leaving_state(&self, object: &ListedObject) -> Option<&ItemState> {
        self.leaving
            .get(&object.key.to_string())
            .filter(|state| match &state.uid {
                Some(uid) => *uid == object.uid,
                // The item was claimed but its apply was never recorded, so only the field manager can tell.
                None => object.was_applied_by_trueup,
            })
    }

    /// Returns whether the object is a volume claim that one of our StatefulSets created. A StatefulSet does not own
    /// its volume claims, so they are recognised by their names, which are `TEMPLATE-STATEFULSET-ORDINAL`.
    fn is_our_volume_claim(&self, key: &Key) -> bool {
        let Some((prefix, ordinal)) = key.name.rsplit_once('-') else {
            return false;
        };
        let namespace = key.namespace.as_deref().unwrap_or_default();
        key.group_kind() == VOLUME_CLAIM
            && ordinal.parse::<u32>().is_ok()
            && self.volume_claim_prefixes.contains(&format!("{namespace}/{prefix}"))
    }
}

/// Works out which of the `objects` are deleted along with `roots`, and which of those a plan shows.
pub fn find_collateral<'a>(
    roots: &'a [Root],
    objects: &'a [ListedObject],
    evidence: &OwnershipEvidence<'_>,
) -> Collateral<'a> {
    let deletes = follow_cascades(roots, objects);
    let mut deleted_uids = mark_our_objects(roots, &deletes, evidence);
    mark_dependants_of_our_objects(&deletes, &mut deleted_uids);

    let mut shown = Vec::new();
    for delete in deletes {
        if let Some(ownership) = ownership_to_show(delete, &deleted_uids, evidence) {
            shown.push(CollateralObject {
                object: delete.object,
                root: &delete.root.key,
                ownership,
            });
        }
    }
    shown.sort_by(|a, b| a.object.key.cmp(&b.object.key));
    Collateral { shown, deleted_uids }
}

/// Returns the UIDs of everything that is deleted, and marks the objects that the evidence directly shows to be ours.
fn mark_our_objects(roots: &[Root], deletes: &[CascadedDelete<'_>], evidence: &OwnershipEvidence<'_>) -> DeletedUids {
    let mut deleted_uids = evidence.previously_found.clone();
    for root in roots {
        deleted_uids.insert(root.uid.clone(), true);
    }
    for state in evidence.leaving.values() {
        if let Some(uid) = &state.uid {
            deleted_uids.insert(uid.clone(), true);
        }
    }
    for CascadedDelete { object, .. } in deletes {
        let is_ours =
            evidence.leaving_state(object).is_some() || object.is_hook || evidence.is_our_volume_claim(&object.key);
        // An object that is already marked as ours stays ours.
        *deleted_uids.entry(object.uid.clone()).or_default() |= is_ours;
    }
    deleted_uids
}

/// Marks as ours whatever a controller created for one of our objects, through any number of levels.
///
/// Only a reference with `controller: true` counts, because anybody can add a plain owner reference to their object.
fn mark_dependants_of_our_objects(deletes: &[CascadedDelete<'_>], deleted_uids: &mut DeletedUids) {
    loop {
        let is_ours = |uid: &str| deleted_uids.get(uid) == Some(&true);
        let dependants: Vec<&ListedObject> = deletes
            .iter()
            .map(|delete| delete.object)
            .filter(|object| !is_ours(&object.uid) && object.controller_uids().any(is_ours))
            .collect();
        if dependants.is_empty() {
            return;
        }
        for dependant in dependants {
            deleted_uids.insert(dependant.uid.clone(), true);
        }
    }
}

/// Returns the ownership with which a plan shows a deleted object, or `None` if the plan leaves the object out.
fn ownership_to_show(
    delete: CascadedDelete<'_>,
    deleted_uids: &DeletedUids,
    evidence: &OwnershipEvidence<'_>,
) -> Option<Ownership> {
    let CascadedDelete { object, root } = delete;
    if object.is_terminating {
        return None;
    }
    let leaving_state = evidence.leaving_state(object);
    if object.is_protected || leaving_state.is_some_and(|state| state.never_pruned == Some(true)) {
        return Some(Ownership::Protected);
    }
    if leaving_state.is_some() {
        // The object already appears in its own resource's plan, and its container is deleted only after the object has
        // gone.
        if root.contains(&object.key) {
            return None;
        }
        return Some(Ownership::Ours);
    }
    // Hooks are never in an inventory, so a hook counts as unclaimed only if it has data.
    if object.was_applied_by_trueup && (!object.is_hook || object.has_data()) {
        return Some(Ownership::Unclaimed);
    }
    let has_deleted_controller = object.controller_uids().any(|uid| deleted_uids.contains_key(uid));
    let is_by_product = object.is_created_automatically || object.is_hook || has_deleted_controller;
    if is_by_product && !object.has_data() {
        return None;
    }
    let is_ours = deleted_uids[&object.uid];
    Some(if is_ours { Ownership::Ours } else { Ownership::Foreign })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use self::Property::*;
    use super::*;
    use crate::model::spec::PropagationPolicy;
    use crate::provider::kubernetes::fields::OUR_MANAGER;

    /// A property of an object in a test. Owners are given by name, because each object's UID is its name.
    enum Property {
        AppliedByTrueup,
        MarkedToBeKept,
        Hook,
        ControlledBy(&'static str),
        OwnedBy(&'static str),
    }

    fn object(id: &str, properties: &[Property]) -> ListedObject {
        let key = Key::parse(id).unwrap();
        let mut metadata = json!({"uid": key.name, "annotations": {}, "managedFields": []});
        let mut owners = Vec::new();
        for property in properties {
            match property {
                AppliedByTrueup => metadata["managedFields"] = json!([{"manager": OUR_MANAGER}]),
                MarkedToBeKept => metadata["annotations"]["trueup/prune"] = "false".into(),
                Hook => metadata["annotations"]["helm.sh/hook"] = "pre-install".into(),
                ControlledBy(uid) => owners.push(json!({"uid": uid, "controller": true})),
                OwnedBy(uid) => owners.push(json!({"uid": uid, "controller": false})),
            }
        }
        metadata["ownerReferences"] = owners.into();
        ListedObject::new(key, &serde_json::from_value(metadata).unwrap())
    }

    /// Returns `NAME OWNERSHIP` for each object that a plan which deletes `root_ids` would show as collateral.
    fn shown_collateral(root_ids: &[&str], objects: &[ListedObject], other_leaving_ids: &[&str]) -> Vec<String> {
        let mut leaving = BTreeMap::new();
        for id in root_ids.iter().chain(other_leaving_ids) {
            let state = ItemState {
                uid: Some(Key::parse(id).unwrap().name),
                ..ItemState::default()
            };
            leaving.insert(id.to_string(), state);
        }
        let roots: Vec<Root> = root_ids
            .iter()
            .map(|id| Key::parse(id).unwrap())
            .map(|key| Root::new(&key, &key.name, PropagationPolicy::Background))
            .collect();
        let evidence = OwnershipEvidence {
            leaving: &leaving,
            volume_claim_prefixes: &BTreeSet::from(["n/data-db".to_owned()]),
            previously_found: &DeletedUids::new(),
        };
        find_collateral(&roots, objects, &evidence)
            .shown
            .iter()
            .map(|shown| format!("{} {:?}", shown.object.key.name, shown.ownership))
            .collect()
    }

    #[test]
    fn deleting_a_namespace_shows_its_contents_except_automatically_created_objects() {
        let objects = [
            object("core/ConfigMap/n/kube-root-ca.crt", &[]),
            object("core/ConfigMap/n/kept", &[AppliedByTrueup, MarkedToBeKept]),
            object("core/ConfigMap/n/orphaned", &[AppliedByTrueup]),
            object("core/ConfigMap/n/sibling", &[AppliedByTrueup]),
            object("core/ConfigMap/other/far", &[]),
            object("core/PersistentVolumeClaim/n/data-db-0", &[]),
            object("core/PersistentVolumeClaim/n/old-db-2024", &[]),
            object("core/Pod/n/pod", &[ControlledBy("set")]),
            object("core/Pod/n/their-pod", &[ControlledBy("their-app")]),
            object("apps/Deployment/n/their-app", &[]),
            object("apps/ReplicaSet/n/set", &[ControlledBy("web")]),
            object("batch/Job/n/migrate", &[AppliedByTrueup, Hook]),
        ];
        let roots = ["core/Namespace/n", "apps/Deployment/n/web", "apps/StatefulSet/n/db"];
        assert_eq!(
            shown_collateral(&roots, &objects, &["core/ConfigMap/n/sibling"]),
            [
                "kept Protected",
                "orphaned Unclaimed",
                "data-db-0 Ours",
                "old-db-2024 Foreign",
                "their-app Foreign"
            ]
        );
    }

    #[test]
    fn a_dependant_is_deleted_only_if_all_its_owners_are() {
        let objects = [
            object("core/ConfigMap/n/other", &[]),
            object("core/ConfigMap/n/shared", &[OwnedBy("db"), OwnedBy("other")]),
            object("core/PersistentVolumeClaim/n/data", &[ControlledBy("set")]),
            object("core/Secret/n/managed", &[AppliedByTrueup, ControlledBy("db")]),
            object("core/Secret/n/note", &[OwnedBy("db")]),
            object("apps/StatefulSet/n/set", &[ControlledBy("db")]),
        ];
        assert_eq!(
            shown_collateral(&["example.com/Db/n/db"], &objects, &[]),
            ["data Ours", "managed Unclaimed", "note Foreign"]
        );
    }
}
