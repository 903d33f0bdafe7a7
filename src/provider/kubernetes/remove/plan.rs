//! Decides, for each item that is being removed, whether to delete its object or only to forget it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{Deletion, delete_loses_data};
use crate::base::json::text;
use crate::base::{Digest, Json};
use crate::model::plan::{Action, Change, Inventory, Item, ItemState, MaskedDiff, Stop};
use crate::provider::kubernetes::apply::first_failure;
use crate::provider::kubernetes::collateral::Root;
use crate::provider::kubernetes::object::{
    CRD, DELETES_VOLUME_CLAIMS_NOTE, Endpoint, GroupKind, INTERNAL_GROUP, Key, STAMP_ANNOTATION,
    delete_drops_volume_claims, instance_of, without_system_fields,
};
use crate::provider::kubernetes::session::ClusterSession;
use crate::provider::kubernetes::settings::{Settings, is_protected};
use crate::provider::kubernetes::{discovery, hooks, peers};

/// What happens to the object of an item that is being removed.
pub enum Removal {
    Delete(Box<PlannedDeletion>),
    /// The object is marked to be kept, so it stays in the cluster.
    Keep,
    /// There is nothing to delete: the object is gone, is not the one that we applied, or has become a hook.
    Forget,
}

/// A deletion, and the change that shows it in the plan.
pub struct PlannedDeletion {
    pub deletion: Deletion,
    pub change: Change,
}

/// An item in this cluster that is being removed.
struct Candidate<'a> {
    item: &'a Item,
    key: Key,
    /// The inventory's state for the item.
    recorded: Option<&'a ItemState>,
}

impl ClusterSession {
    /// Fills in the saved plan for `Goal::Remove`, and returns the changes to show.
    pub async fn plan_removal(&mut self, items: &[Item], inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        let mut changes = self.forget_items_in_other_clusters(items);

        let candidates = self.removal_candidates(items, inventory);
        let removals = self.examine_candidates(&candidates).await?;
        self.save_removals(&candidates, removals, &mut changes);

        Box::pin(self.plan_collateral(self.objects_deleted_by_removal(inventory), &mut changes)).await?;
        self.plan_delete_hooks(items, &mut changes).await?;
        Ok(changes)
    }

    /// Plans to forget the items that are in a cluster which the connection no longer leads to, and returns the changes
    /// that say so.
    fn forget_items_in_other_clusters(&mut self, items: &[Item]) -> Vec<Change> {
        let mut changes = Vec::new();
        for item in items {
            if item.realm != self.realm {
                changes.push(self.cx.out_of_reach(item));
                self.saved_plan.items_to_forget.push(item.clone());
            }
        }
        changes
    }

    fn removal_candidates<'a>(&self, items: &'a [Item], inventory: &'a Inventory) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        for item in items {
            if item.realm == self.realm
                && let Some(key) = Key::parse(&item.key)
            {
                let recorded = inventory.get(item);
                candidates.push(Candidate { item, key, recorded });
            }
        }
        candidates
    }

    /// Reads the candidates' live objects concurrently, and returns what happens to each, in the same order.
    async fn examine_candidates(&self, candidates: &[Candidate<'_>]) -> Result<Vec<Removal>, Stop> {
        let endpoints = self.discover_endpoints(candidates).await?;
        let mut requests = Vec::with_capacity(candidates.len());
        for Candidate { key, recorded, .. } in candidates {
            let endpoint = endpoints[&key.group_kind()].as_ref();
            requests.push(self.examine_for_removal(key, endpoint, *recorded));
        }
        first_failure(self.api.concurrently(requests).await)
    }

    /// Returns an endpoint for each of the candidates' kinds, or `None` for a kind that the cluster does not serve.
    async fn discover_endpoints<'c>(
        &self,
        candidates: &'c [Candidate<'_>],
    ) -> Result<BTreeMap<GroupKind<'c>, Option<Endpoint>>, Stop> {
        let mut endpoints = BTreeMap::new();
        for Candidate { key, .. } in candidates {
            if let Entry::Vacant(entry) = endpoints.entry(key.group_kind()) {
                let endpoint = if key.group == INTERNAL_GROUP {
                    None
                } else {
                    discovery::find_endpoint(&self.api, &key.group, &key.kind).await?
                };
                entry.insert(endpoint);
            }
        }
        Ok(endpoints)
    }

    /// Reads the live object of an item that is being removed, and decides what happens to it. `recorded` is the
    /// inventory's state for the item.
    pub async fn examine_for_removal(
        &self,
        key: &Key,
        endpoint: Option<&Endpoint>,
        recorded: Option<&ItemState>,
    ) -> Result<Removal, Stop> {
        let (Some(endpoint), Some(recorded)) = (endpoint, recorded) else {
            return Ok(Removal::Forget);
        };
        let Some(live) = self.api.get::<Json>(&endpoint.path(key), &key.to_string()).await? else {
            return Ok(Removal::Forget);
        };
        if let Some(stamp) = live["metadata"]["annotations"][STAMP_ANNOTATION].as_str() {
            self.cx.tools.timeline.check_stamp(stamp);
        }
        if self.is_recorded_as_never_pruned(key, recorded) {
            self.cx.note(&format!(
                "{key} stays, since it came from a chart's `crds/` folder or was marked to be left alone"
            ));
            return Ok(Removal::Keep);
        }
        if is_protected(&live) {
            return Ok(Removal::Keep);
        }
        if !self.is_the_object_we_applied(&live, recorded) || hooks::is_hook(&live) {
            return Ok(Removal::Forget);
        }
        Ok(Removal::Delete(Box::new(
            self.plan_deletion(key, endpoint, live, recorded),
        )))
    }

    fn is_recorded_as_never_pruned(&self, key: &Key, recorded: &ItemState) -> bool {
        // If the inventory does not say which folder a chart's CRD came from, it is safer to keep the CRD.
        let is_chart_crd = self.is_chart && key.group_kind() == CRD;
        recorded.never_pruned.unwrap_or(is_chart_crd)
    }

    /// Returns whether `live` is the very object that this instance applied, and no other instance has taken it over.
    fn is_the_object_we_applied(&self, live: &Json, recorded: &ItemState) -> bool {
        let live_instance = instance_of(live);
        let has_our_annotation = live_instance == self.instance();
        match &recorded.uid {
            Some(uid) => uid == text(&live["metadata"]["uid"]) && (live_instance.is_none() || has_our_annotation),
            // The item was claimed but its apply was never recorded, so only the annotation can tell.
            None => has_our_annotation,
        }
    }

    /// Returns the deletion of a live object, and a change with the facts that decide whether it needs approval.
    fn plan_deletion(&self, key: &Key, endpoint: &Endpoint, live: Json, recorded: &ItemState) -> PlannedDeletion {
        let uid = text(&live["metadata"]["uid"]).to_owned();
        // The manifest has left Git, so the order and the propagation policy come from the live annotations.
        let (settings, _) = Settings::of(&live, key, &self.options);
        let drops_volume_claims = delete_drops_volume_claims(key, &live);
        let destroys_data = drops_volume_claims || delete_loses_data(key, &live);
        let has_generated_values = recorded.has_generated_values;
        let asks_for_confirmation = peers::asks_before_delete(&live);

        let mut diff = MaskedDiff::of_objects(Some(&without_system_fields(live)), None, &self.cx.redactor);
        if drops_volume_claims {
            diff = diff.with_note(DELETES_VOLUME_CLAIMS_NOTE, &self.cx.redactor);
        }
        let change = Change {
            loses_data: destroys_data || has_generated_values || asks_for_confirmation,
            takes_over: destroys_data && recorded.adopted,
            ..Change::new(Action::Delete, key.to_string(), diff, Digest::of(&uid))
        };
        let deletion = Deletion {
            key: key.clone(),
            endpoint: endpoint.clone(),
            uid,
            settings,
        };
        PlannedDeletion { deletion, change }
    }

    /// Stores what happens to each candidate in the saved plan, and appends the deletes to `changes`.
    ///
    /// A Namespace or a CRD is not deleted if it contains a kept candidate, which would be deleted along with it.
    fn save_removals(&mut self, candidates: &[Candidate<'_>], removals: Vec<Removal>, changes: &mut Vec<Change>) {
        let kept_keys: Vec<&Key> = candidates
            .iter()
            .zip(&removals)
            .filter(|(_, removal)| matches!(removal, Removal::Keep))
            .map(|(candidate, _)| &candidate.key)
            .collect();
        for (candidate, removal) in candidates.iter().zip(removals) {
            let Removal::Delete(planned) = removal else {
                self.saved_plan.items_to_forget.push(candidate.item.clone());
                continue;
            };
            let key = &candidate.key;
            let defined_kind = candidate.recorded.and_then(|state| state.defined_kind.as_deref());
            if let Some(kept_key) = kept_keys.iter().find(|kept_key| key.contains(defined_kind, kept_key)) {
                self.cx.note(&format!(
                    "{key} stays, since it contains {kept_key}, which is marked to be kept"
                ));
                self.saved_plan.items_to_forget.push(candidate.item.clone());
            } else {
                self.saved_plan.deletions.push(planned.deletion);
                changes.push(planned.change);
            }
        }
    }

    fn objects_deleted_by_removal(&self, inventory: &Inventory) -> Vec<Root> {
        let mut roots = Vec::new();
        for deletion in &self.saved_plan.deletions {
            let recorded = inventory.get(&self.item(&deletion.key));
            roots.push(Root {
                defined_kind: recorded.and_then(|state| state.defined_kind.clone()),
                ..deletion.to_root()
            });
        }
        roots
    }
}
