//! Decides whether a live object is ours, or would have to be adopted from somebody else.

use crate::base::Json;
use crate::model::plan::ItemState;
use crate::provider::kubernetes::object::{IMPLICIT_ANNOTATION, instance_of};
use crate::provider::kubernetes::request::UpdateKind;
use crate::provider::kubernetes::session::ClusterSession;

/// Where a live object came from, according to its annotations and the inventory.
pub struct Provenance {
    /// The object is already ours.
    pub is_owned: bool,
    /// Applying the object would take it over from whoever made it.
    pub needs_adoption: bool,
    /// Somebody else created the object, whether it is adopted by this plan or was adopted earlier.
    pub is_adopted: bool,
    /// The object's instance annotation is the one that this instance would write.
    pub has_our_annotation: bool,
    /// The object's instance annotation names another trueup instance.
    pub is_from_other_instance: bool,
    /// The Helm release that the object belongs to, if this resource is a chart with a different release name.
    pub other_release: Option<String>,
}

impl Provenance {
    pub fn update_kind(&self) -> UpdateKind {
        if self.needs_adoption {
            UpdateKind::Adoption
        } else {
            UpdateKind::Ordinary
        }
    }
}

impl ClusterSession {
    /// Works out where a live object came from. `recorded` is the inventory's state for the object.
    pub(super) fn provenance_of(&self, live: &Json, recorded: Option<&ItemState>) -> Provenance {
        let annotations = &live["metadata"]["annotations"];
        let our_instance = self.instance();
        let live_instance = instance_of(live);
        let has_our_annotation = live_instance == our_instance;
        let is_from_other_instance = live_instance.is_some() && our_instance.is_some() && !has_our_annotation;

        let was_applied_by_us = match recorded {
            // A state without a UID is a claim whose apply was never recorded. Only the annotation can show that the
            // apply reached the cluster.
            Some(state) => state.uid.is_some() || has_our_annotation,
            // Without a state folder there is no inventory, so an annotation from any instance has to be enough.
            None => our_instance.is_none() && live_instance.is_some(),
        };
        let is_owned = was_applied_by_us && !is_from_other_instance;
        let is_our_implicit_namespace = annotations[IMPLICIT_ANNOTATION].is_string() && has_our_annotation;
        let needs_adoption = !is_owned && !is_our_implicit_namespace;

        // An object that somebody deleted and created again is still repaired. It counts as adopted, because the data
        // in it is not ours to delete.
        let was_recreated =
            |state: &ItemState| live_instance.is_none() && state.uid.as_deref() != live["metadata"]["uid"].as_str();
        let was_adopted = is_owned && recorded.is_some_and(|state| state.adopted || was_recreated(state));

        let other_release = match annotations["meta.helm.sh/release-name"].as_str() {
            Some(name) if self.is_chart && name != self.release_name => Some(name.to_owned()),
            _ => None,
        };
        Provenance {
            is_owned,
            needs_adoption,
            is_adopted: needs_adoption || was_adopted,
            has_our_annotation,
            is_from_other_instance,
            other_release,
        }
    }
}
