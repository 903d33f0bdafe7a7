//! Finds the collateral of a delete: the objects that Kubernetes deletes along with the ones that a plan names. These
//! are the contents of a Namespace, the objects of a CRD's kind, and the dependants of an owner.
//!
//! A plan shows the collateral, so that an approval covers it. The search is repeated just before the delete, and the
//! delete is refused if it would destroy more than was shown.
//!
//! `listing` reads what exists, `cascade` works out what would be deleted, `classify` decides whose each object is, and
//! `kinds` knows which kinds represent data.

mod cascade;
mod classify;
mod kinds;
mod listing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use cascade::Root;
use classify::{Collateral, CollateralObject, DeletedUids, Ownership, OwnershipEvidence};
pub use kinds::represents_data;
use listing::{Listing, UnlistedKinds};
use tokio::time::Instant;

use super::object::{Key, STATEFUL_SET, encode};
use super::session::ClusterSession;
use crate::base::json::{items, text};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Digest, Json, Redactor};
use crate::model::plan::{Action, Change, MaskedDiff, Stop};

/// If the plan's listing is younger than this, an owner is deleted without listing its dependants again. The contents
/// of a container are always listed again.
const LISTING_MAX_AGE: Duration = Duration::from_secs(1);

/// The collateral that the plan found, kept for comparison with the cluster just before each delete.
#[derive(Default)]
pub struct PlannedCollateral {
    /// The objects that the plan deletes directly.
    roots: Vec<Root>,
    /// The ownership of each object that the plan showed as collateral, by UID.
    shown: BTreeMap<String, Ownership>,
    /// Everything that the plan expected to be deleted, whether it was shown or not.
    deleted_uids: DeletedUids,
    /// The ids of the containers whose contents could not be listed completely.
    unlisted_containers: BTreeSet<String>,
    listed_at: Option<Instant>,
}

impl PlannedCollateral {
    /// Returns whether the cluster must be listed again before the objects with these UIDs are deleted.
    fn needs_recheck(&self, uids: &[&str]) -> bool {
        let is_listing_recent = self
            .listed_at
            .is_some_and(|listed_at| listed_at.elapsed() < LISTING_MAX_AGE);
        self.roots
            .iter()
            .filter(|root| uids.contains(&root.uid.as_str()))
            .any(|root| root.key.is_container() || !is_listing_recent)
    }

    /// Returns whether the plan's approval does not cover an object: either the plan did not show it, or it has since
    /// become protected or been applied by another resource.
    fn is_unexpected(&self, collateral: &CollateralObject<'_>) -> bool {
        let Some(planned_ownership) = self.shown.get(&collateral.object.uid) else {
            return true;
        };
        *planned_ownership != collateral.ownership
            && matches!(collateral.ownership, Ownership::Protected | Ownership::Unclaimed)
    }

    /// Returns a message if a newer listing shows that the deletes might destroy more than the plan showed.
    fn find_discrepancy(&self, listing: &Listing, collateral: &Collateral<'_>) -> Option<String> {
        if let Some(unexpected) = collateral.shown.iter().find(|object| self.is_unexpected(object)) {
            return Some(format!(
                "deleting {} would now take {} too, which its plan did not show or described differently",
                unexpected.root, unexpected.object.key
            ));
        }
        let container = listing
            .unlisted
            .keys()
            .find(|container| !self.unlisted_containers.contains(*container))?;
        Some(format!("trueup can no longer list everything in {container}"))
    }
}

impl ClusterSession {
    /// Finds the collateral of deleting `roots`, appends it to `changes`, and stores it in the saved plan.
    pub async fn plan_collateral(&mut self, roots: Vec<Root>, changes: &mut Vec<Change>) -> Result<(), Stop> {
        if roots.is_empty() {
            return Ok(());
        }
        let listing = listing::list_candidates(&self.api, &roots, &self.cx.tools.shutdown).await?;
        let volume_claim_prefixes = self.volume_claim_prefixes(&roots).await?;
        let evidence = OwnershipEvidence {
            leaving: &self.leaving,
            volume_claim_prefixes: &volume_claim_prefixes,
            previously_found: &DeletedUids::new(),
        };
        let mut collateral = classify::find_collateral(&roots, &listing.objects, &evidence);
        // What people and controllers have put into a pull request's own namespace was made to go with it.
        if super::confinement::makes_namespace(&self.options) {
            for shown in collateral
                .shown
                .iter_mut()
                .filter(|shown| shown.ownership == Ownership::Foreign)
            {
                shown.ownership = Ownership::Ours;
            }
        }

        warn_of_unlisted_contents(changes, &listing.unlisted, &self.cx.redactor);
        let mut shown = BTreeMap::new();
        for collateral_object in &collateral.shown {
            changes.push(collateral_change(collateral_object, &self.cx.redactor));
            shown.insert(collateral_object.object.uid.clone(), collateral_object.ownership);
        }
        self.saved_plan.collateral = PlannedCollateral {
            shown,
            deleted_uids: collateral.deleted_uids,
            unlisted_containers: listing.unlisted.keys().cloned().collect(),
            listed_at: Some(Instant::now()),
            roots,
        };
        Ok(())
    }

    /// Returns `NAMESPACE/TEMPLATE-STATEFULSET` for each volume claim template of each StatefulSet that the environment
    /// removes from a Namespace among `roots`. These prefixes identify the volume claims that our StatefulSets created.
    async fn volume_claim_prefixes(&self, roots: &[Root]) -> Result<BTreeSet<String>, Stop> {
        let mut prefixes = BTreeSet::new();
        for id in self.leaving.keys() {
            let Some(key) = Key::parse(id).filter(|key| key.group_kind() == STATEFUL_SET) else {
                continue;
            };
            let namespace = key.namespace.as_deref().unwrap_or_default();
            if !roots.iter().any(|root| root.key.is_namespace_named(namespace)) {
                continue;
            }
            let path = format!(
                "/apis/apps/v1/namespaces/{}/statefulsets/{}",
                encode(namespace),
                encode(&key.name)
            );
            let stateful_set: Json = self.api.get(&path, &key.to_string()).await?.unwrap_or_default();
            for template in items(&stateful_set["spec"]["volumeClaimTemplates"]) {
                let template_name = text(&template["metadata"]["name"]);
                prefixes.insert(format!("{namespace}/{template_name}-{}", key.name));
            }
        }
        Ok(prefixes)
    }

    /// Searches for collateral again, just before the objects with these UIDs are deleted. Fails if the plan's deletes
    /// would now destroy more than the plan showed.
    pub async fn recheck_collateral(&self, uids: &[&str]) -> Result<(), Stop> {
        let planned = &self.saved_plan.collateral;
        if !planned.needs_recheck(uids) {
            return Ok(());
        }
        let listing = listing::list_candidates(&self.api, &planned.roots, &self.cx.tools.shutdown).await?;
        let evidence = OwnershipEvidence {
            leaving: &self.leaving,
            // The StatefulSets may have gone by now, but `previously_found` says which volume claims were theirs.
            volume_claim_prefixes: &BTreeSet::new(),
            previously_found: &planned.deleted_uids,
        };
        let collateral = classify::find_collateral(&planned.roots, &listing.objects, &evidence);
        let Some(message) = planned.find_discrepancy(&listing, &collateral) else {
            return Ok(());
        };
        let error = Diagnostic::error(Code::PlanChanged, message);
        Err(Stop::Retry(error.help("it is not deleted, and is planned again")))
    }
}

/// Adds a warning to the change of each container whose contents could not be listed completely. Such a change needs an
/// approval that names the plan's digest.
fn warn_of_unlisted_contents(changes: &mut [Change], unlisted: &UnlistedKinds, redactor: &Redactor) {
    for change in changes {
        let Some(kinds) = unlisted.get(&change.id) else {
            continue;
        };
        let warning = format!(
            "trueup cannot list {} in it, so it may take more than is shown",
            list(kinds, 3)
        );
        change.diff = std::mem::take(&mut change.diff).with_note(&warning, redactor);
        change.fingerprint = Digest::of(&(change.fingerprint, kinds));
        change.needs_digest = Some(warning);
    }
}

/// Returns the change that shows one collateral object in a plan.
fn collateral_change(collateral: &CollateralObject<'_>, redactor: &Redactor) -> Change {
    let CollateralObject {
        object,
        root,
        ownership,
    } = collateral;
    let approval_reason = ownership.reason_for_explicit_approval();
    let note = match approval_reason {
        Some(reason) => format!("it goes with {root}; {reason}"),
        None => format!("it goes with {root}"),
    };
    let diff = MaskedDiff::default().with_note(&note, redactor);
    Change {
        deleted_with: Some(root.to_string()),
        needs_digest: approval_reason.map(str::to_owned),
        loses_data: object.has_data(),
        ..Change::new(Action::Delete, object.key.to_string(), diff, Digest::of(&object.uid))
    }
}
