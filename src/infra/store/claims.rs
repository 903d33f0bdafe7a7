//! Stores claims, which say which deployment owns each item. They are the only state that runs share.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Store;
use super::database::Batch;
use crate::base::{Digest, Result, locked};
use crate::model::plan::{Inventory, Item, ItemState};
use crate::model::record::{Claim, DeploymentId, EnvRecord, Owner};

const CLAIM_PREFIX: &str = "claim/";

/// All claims, indexed in memory by item and by deployment.
#[derive(Default)]
pub(super) struct Claims {
    owners: HashMap<Item, Owner>,
    inventories: HashMap<DeploymentId, Inventory>,
    /// The items that are being deleted. They cannot be handed over, and nothing can be claimed inside them.
    being_deleted: HashMap<Item, ItemState>,
}

/// Takes a container, its recorded state and an item, and says whether deleting the container would delete the item.
pub type ContainsItem<'a> = &'a dyn Fn(&Item, &ItemState, &Item) -> bool;

/// Why items could not be claimed.
pub enum Conflict {
    /// The item's owner is not the one that the plan expected, or its owner is deleting it.
    OwnerChanged(Item),
    /// The first item would be inside the second, which is being deleted.
    ContainerBeingDeleted(Item, Item),
}

impl Claims {
    fn state_of(&self, item: &Item) -> Option<&ItemState> {
        let owner = self.owners.get(item)?;
        self.inventories.get(&owner.deployment)?.get(item)
    }

    fn insert(&mut self, item: Item, owner: Owner, state: ItemState) {
        self.remove(&item);
        let inventory = self.inventories.entry(owner.deployment.clone()).or_default();
        inventory.insert(item.clone(), state);
        self.owners.insert(item, owner);
    }

    fn remove(&mut self, item: &Item) {
        if let Some(owner) = self.owners.remove(item)
            && let Some(inventory) = self.inventories.get_mut(&owner.deployment)
        {
            inventory.remove(item);
        }
    }

    /// Returns a container that is being deleted and would take `item` with it.
    fn deleted_container_of(&self, item: &Item, contains: ContainsItem<'_>) -> Option<&Item> {
        self.being_deleted
            .iter()
            .find(|(container, state)| container.realm == item.realm && contains(container, state, item))
            .map(|(container, _)| container)
    }
}

/// Keeps items from being handed over while they are deleted. Dropping the guard releases them.
pub struct DeletionGuard<'a> {
    store: &'a Store,
    items: Vec<Item>,
}

impl Drop for DeletionGuard<'_> {
    fn drop(&mut self) {
        let mut claims = locked(&self.store.claims);
        for item in &self.items {
            claims.being_deleted.remove(item);
        }
    }
}

impl Store {
    pub(super) fn load_claims(&self) -> Result<Claims> {
        let mut claims = Claims::default();
        for claim in self.scan::<Claim>(CLAIM_PREFIX)? {
            claims.insert(claim.item, claim.owner, claim.state);
        }
        Ok(claims)
    }

    pub fn inventory(&self, deployment: &DeploymentId) -> Inventory {
        let claims = locked(&self.claims);
        claims.inventories.get(deployment).cloned().unwrap_or_default()
    }

    /// Returns a deployment's items, without those that are being deleted.
    pub fn staying_inventory(&self, deployment: &DeploymentId) -> Inventory {
        let claims = locked(&self.claims);
        let mut inventory = claims.inventories.get(deployment).cloned().unwrap_or_default();
        inventory.retain(|item, _| !claims.being_deleted.contains_key(item));
        inventory
    }

    /// Returns one digest of the deployment's items, sorted.
    pub fn inventory_digest(&self, deployment: &DeploymentId) -> Digest {
        let claims = locked(&self.claims);
        let items: Vec<&Item> = match claims.inventories.get(deployment) {
            Some(inventory) => inventory.keys().collect(),
            None => Vec::new(),
        };
        Digest::of(&items)
    }

    pub fn owner_of(&self, item: &Item) -> Option<Owner> {
        locked(&self.claims).owners.get(item).cloned()
    }

    pub fn claim_on(&self, item: &Item) -> Option<(Owner, ItemState)> {
        let claims = locked(&self.claims);
        let owner = claims.owners.get(item)?;
        let state = claims.state_of(item)?;
        Some((owner.clone(), state.clone()))
    }

    /// Returns the claimed items that satisfy `predicate`.
    pub fn items_where(&self, predicate: &dyn Fn(&Item) -> bool) -> Vec<Item> {
        let claims = locked(&self.claims);
        claims.owners.keys().filter(|item| predicate(item)).cloned().collect()
    }

    /// Returns the keys of the deployment's items that were seen at another revision than the recorded one. A revision
    /// of `None` in `seen` means that the item is gone, which also counts as a change.
    pub fn changed_keys(&self, deployment: &DeploymentId, seen: &BTreeMap<Item, Option<String>>) -> BTreeSet<String> {
        let claims = locked(&self.claims);
        let Some(inventory) = claims.inventories.get(deployment) else {
            return BTreeSet::new();
        };
        let mut keys = BTreeSet::new();
        for (item, revision) in seen {
            if let Some(recorded) = inventory.get(item)
                && (revision.is_none() || recorded.revision != *revision)
            {
                keys.insert(item.key.clone());
            }
        }
        keys
    }

    /// Returns the claims that deployments other than `ours` have on `items`.
    pub fn claims_of_others(&self, items: &[Item], ours: &DeploymentId) -> BTreeMap<Item, (Owner, ItemState)> {
        let claims = locked(&self.claims);
        let mut found = BTreeMap::new();
        for item in items {
            if let Some(owner) = claims.owners.get(item)
                && owner.deployment != *ours
                && let Some(state) = claims.state_of(item)
            {
                found.insert(item.clone(), (owner.clone(), state.clone()));
            }
        }
        found
    }

    /// Returns the claimed items for which `is_selected` is true, in order, each with its UID.
    pub fn claims_where(&self, is_selected: &dyn Fn(&Item, &ItemState) -> bool) -> Vec<(Item, Option<String>)> {
        let claims = locked(&self.claims);
        let mut found = Vec::new();
        for (item, state) in claims.inventories.values().flatten() {
            if is_selected(item, state) {
                found.push((item.clone(), state.uid.clone()));
            }
        }
        found.sort();
        found
    }

    /// Claims either all of `items` or none. `handovers` names the expected owner of each item that is taken over.
    pub fn claim(
        &self,
        owner: &Owner,
        items: &[Item],
        handovers: &BTreeMap<Item, (Owner, ItemState)>,
        contains: ContainsItem<'_>,
    ) -> Result<Option<Conflict>> {
        let mut claims = locked(&self.claims);
        let mut changes = Vec::new();
        for item in items {
            if let Some(current) = claims.owners.get(item) {
                if current == owner {
                    continue;
                }
                let is_handed_over = handovers.get(item).is_some_and(|(expected, _)| expected == current);
                if !is_handed_over || claims.being_deleted.contains_key(item) {
                    return Ok(Some(Conflict::OwnerChanged(item.clone())));
                }
            }
            if let Some(container) = claims.deleted_container_of(item, contains) {
                return Ok(Some(Conflict::ContainerBeingDeleted(item.clone(), container.clone())));
            }
            let state = claims.state_of(item).cloned().unwrap_or_default();
            changes.push((item.clone(), Some(state)));
        }
        self.write_claims(&mut claims, owner, changes)?;
        Ok(None)
    }

    /// Records what a provider did. A state of `None` ends the claim. Items that now have another owner are skipped.
    pub fn update_claims(&self, owner: &Owner, mut changes: Vec<(Item, Option<ItemState>)>) -> Result<()> {
        let mut claims = locked(&self.claims);
        changes
            .retain(|(item, state)| claims.owners.get(item) == Some(owner) && claims.state_of(item) != state.as_ref());
        self.write_claims(&mut claims, owner, changes)
    }

    /// Reserves `items` for deletion. The error says why they may not be deleted now.
    ///
    /// This method and `claim` take the same lock, so no environment can claim something inside an item that is being
    /// deleted.
    pub fn reserve_for_deletion(
        &self,
        owner: &Owner,
        items: &[Item],
        contains: ContainsItem<'_>,
    ) -> Result<DeletionGuard<'_>, String> {
        let mut claims = locked(&self.claims);
        if items.iter().any(|item| claims.owners.get(item) != Some(owner)) {
            return Err("some of its items have just changed hands".to_owned());
        }
        let to_delete: Inventory = items
            .iter()
            .map(|item| (item.clone(), claims.state_of(item).cloned().unwrap_or_default()))
            .collect();
        for (container, state) in &to_delete {
            for item in claims.owners.keys() {
                if item.realm == container.realm && contains(container, state, item) && !to_delete.contains_key(item) {
                    return Err(format!("{} is not deleted while it holds {}", container.key, item.key));
                }
            }
        }
        claims.being_deleted.extend(to_delete);
        Ok(DeletionGuard {
            store: self,
            items: items.to_vec(),
        })
    }

    /// Commits `batch`, and in the same commit gives the claims of `record` its current environment and resource names.
    pub(super) fn commit_with_renamed_owners(&self, mut batch: Batch, record: &EnvRecord) -> Result<()> {
        let mut claims = locked(&self.claims);
        let mut renamed = Vec::new();
        for (id, deployment) in &record.deployments {
            let Some(inventory) = claims.inventories.get(id) else {
                continue;
            };
            let owner = Owner {
                env: record.id.clone(),
                resource: deployment.name.clone(),
                deployment: id.clone(),
            };
            for (item, state) in inventory {
                self.put_claim(&mut batch, item, &owner, state)?;
                renamed.push((item.clone(), owner.clone()));
            }
        }
        self.commit(batch)?;
        claims.owners.extend(renamed);
        Ok(())
    }

    /// Saves `changes`, and updates the index in memory.
    fn write_claims(&self, claims: &mut Claims, owner: &Owner, changes: Vec<(Item, Option<ItemState>)>) -> Result<()> {
        let mut batch = Batch::default();
        for (item, state) in &changes {
            match state {
                Some(state) => self.put_claim(&mut batch, item, owner, state)?,
                None => batch.remove(&self.claim_key(item)),
            }
        }
        self.commit(batch)?;
        for (item, state) in changes {
            match state {
                Some(state) => claims.insert(item, owner.clone(), state),
                None => claims.remove(&item),
            }
        }
        Ok(())
    }

    fn put_claim(&self, batch: &mut Batch, item: &Item, owner: &Owner, state: &ItemState) -> Result<()> {
        let claim = Claim {
            item: item.clone(),
            owner: owner.clone(),
            state: state.clone(),
        };
        self.put(batch, &self.claim_key(item), &claim)
    }

    /// The key is a keyed digest, because an object's name can contain a secret and keys are not encrypted.
    fn claim_key(&self, item: &Item) -> String {
        format!("{CLAIM_PREFIX}{}", self.digest_key.digest(item))
    }
}
