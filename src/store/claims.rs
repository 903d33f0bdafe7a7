//! Who owns each item: the only state that runs share.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{Batch, Store, locked};
use crate::base::{Digest, Result};
use crate::plan::{Inventory, Item, Owned};
use crate::record::{Claim, DeploymentId, EnvRecord, Owner};

#[derive(Default)]
pub struct Claims {
    owners: HashMap<Item, Owner>,
    inventories: HashMap<DeploymentId, Inventory>,
    /// Being deleted now, so not to be handed over.
    leaving: HashSet<Item>,
}

impl FromIterator<Claim> for Claims {
    fn from_iter<I: IntoIterator<Item = Claim>>(all: I) -> Self {
        let mut claims = Self::default();
        all.into_iter().for_each(|claim| claims.set(&claim.item, Some((claim.owner, claim.owned))));
        claims
    }
}

impl Claims {
    fn owned(&self, item: &Item) -> Option<&Owned> {
        self.inventories.get(&self.owners.get(item)?.deployment)?.get(item)
    }

    fn set(&mut self, item: &Item, claim: Option<(Owner, Owned)>) {
        if let Some(old) = self.owners.remove(item) {
            self.inventories.entry(old.deployment).and_modify(|inventory| drop(inventory.remove(item)));
        }
        if let Some((owner, owned)) = claim {
            self.inventories.entry(owner.deployment.clone()).or_default().insert(item.clone(), owned);
            self.owners.insert(item.clone(), owner);
        }
    }
}

/// Keeps items from being handed over while they are deleted.
pub struct Leaving<'a> {
    store: &'a Store,
    items: Vec<Item>,
}

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let mut claims = locked(&self.store.claims);
        for item in &self.items {
            claims.leaving.remove(item);
        }
    }
}

impl Store {
    pub fn inventory(&self, deployment: &DeploymentId) -> Inventory {
        locked(&self.claims).inventories.get(deployment).cloned().unwrap_or_default()
    }

    /// Equal to the digest of the same items as a sorted list.
    pub fn inventory_digest(&self, deployment: &DeploymentId) -> Digest {
        Digest::of(
            &locked(&self.claims).inventories.get(deployment).into_iter().flat_map(Inventory::keys).collect::<Vec<_>>(),
        )
    }

    pub fn claim_on(&self, item: &Item) -> Option<(Owner, Owned)> {
        let claims = locked(&self.claims);
        Some((claims.owners.get(item)?.clone(), claims.owned(item)?.clone()))
    }

    pub fn items_where(&self, test: &dyn Fn(&Item) -> bool) -> Vec<Item> {
        locked(&self.claims).owners.keys().filter(|item| test(item)).cloned().collect()
    }

    /// The keys of a deployment's items that were seen at another revision than the recorded one, or seen gone.
    pub fn moved_on(&self, deployment: &DeploymentId, seen: &BTreeMap<Item, Option<String>>) -> BTreeSet<String> {
        let claims = locked(&self.claims);
        let moved = seen.iter().filter(|(item, revision)| {
            let owned = claims.inventories.get(deployment).and_then(|inventory| inventory.get(item));
            owned.is_some_and(|owned| revision.is_none() || owned.revision != **revision)
        });
        moved.map(|(item, _)| item.key.clone()).collect()
    }

    /// Commits `batch` together with the names that `record` now gives its claims' owners.
    pub(super) fn commit_with_owners(&self, mut batch: Batch, record: &EnvRecord) -> Result<()> {
        let (mut claims, mut renamed) = (locked(&self.claims), Vec::new());
        for (id, deployment) in &record.deployments {
            let owner = Owner { env: record.id.clone(), resource: deployment.name.clone(), deployment: id.clone() };
            for (item, owned) in claims.inventories.get(id).into_iter().flatten() {
                self.put(
                    &mut batch,
                    &self.claim_key(item),
                    &Claim { item: item.clone(), owner: owner.clone(), owned: owned.clone() },
                )?;
                renamed.push((item.clone(), owner.clone()));
            }
        }
        self.commit(batch)?;
        claims.owners.extend(renamed);
        Ok(())
    }

    /// An object's name can hold a secret, and keys are not sealed.
    fn claim_key(&self, item: &Item) -> String {
        format!("claim/{}", self.digest_key.digest(item))
    }

    /// The claims that others have on these items.
    pub fn rival_claims(&self, items: &[Item], ours: &DeploymentId) -> BTreeMap<Item, (Owner, Owned)> {
        let claims = locked(&self.claims);
        let rivals = items.iter().filter_map(|item| {
            let owner = claims.owners.get(item).filter(|owner| owner.deployment != *ours)?;
            Some((item.clone(), (owner.clone(), claims.owned(item)?.clone())))
        });
        rivals.collect()
    }

    /// Every claimed item with its UID, but for those that `skip` names.
    pub fn claims_except(&self, skip: &dyn Fn(&Item) -> bool) -> Vec<(Item, Option<String>)> {
        let claims = locked(&self.claims);
        let kept = claims.inventories.values().flatten().filter(|(item, _)| !skip(item));
        let mut all: Vec<_> = kept.map(|(item, owned)| (item.clone(), owned.uid.clone())).collect();
        all.sort();
        all
    }

    /// Claims every item or none. `from` says who gives up those that are handed over.
    /// Returns an item whose owner is not the expected one, if there is such an item.
    pub fn claim(&self, owner: &Owner, items: &[Item], from: &BTreeMap<Item, (Owner, Owned)>) -> Result<Option<Item>> {
        let mut claims = locked(&self.claims);
        let mut taken = Vec::new();
        for item in items {
            match claims.owners.get(item) {
                Some(present) if present == owner => {}
                Some(present)
                    if claims.leaving.contains(item) || from.get(item).is_none_or(|(giver, _)| giver != present) =>
                {
                    return Ok(Some(item.clone()));
                }
                _ => taken.push((item.clone(), Some(claims.owned(item).cloned().unwrap_or_default()))),
            }
        }
        self.write_claims(&mut claims, owner, taken).map(|()| None)
    }

    /// Records what a provider did. `None` ends a claim. An item that has changed hands meanwhile is left alone.
    pub fn update_claims(&self, owner: &Owner, mut entries: Vec<(Item, Option<Owned>)>) -> Result<()> {
        let mut claims = locked(&self.claims);
        entries.retain(|(item, owned)| claims.owners.get(item) == Some(owner) && claims.owned(item) != owned.as_ref());
        self.write_claims(&mut claims, owner, entries)
    }

    /// `None` if any of the items is no longer the owner's.
    pub fn mark_leaving(&self, owner: &Owner, items: &[Item]) -> Option<Leaving<'_>> {
        let mut claims = locked(&self.claims);
        items.iter().all(|item| claims.owners.get(item) == Some(owner)).then(|| {
            claims.leaving.extend(items.iter().cloned());
            Leaving { store: self, items: items.to_vec() }
        })
    }

    fn write_claims(&self, claims: &mut Claims, owner: &Owner, entries: Vec<(Item, Option<Owned>)>) -> Result<()> {
        let mut batch = Batch::default();
        for (item, owned) in &entries {
            let key = self.claim_key(item);
            match owned.clone() {
                Some(owned) => {
                    self.put(&mut batch, &key, &Claim { item: item.clone(), owner: owner.clone(), owned })?
                }
                None => batch.remove(key),
            }
        }
        self.commit(batch)?;
        entries.into_iter().for_each(|(item, owned)| claims.set(&item, owned.map(|owned| (owner.clone(), owned))));
        Ok(())
    }
}
