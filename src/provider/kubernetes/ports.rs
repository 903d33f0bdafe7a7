//! Frees the node ports and cluster IPs that a Service takes over from another Service of the same resource.
//!
//! A prune normally comes after the apply, but the server never gives one port or address to two Services. A Service
//! that Git has dropped is therefore deleted during the apply if it is in the way.

use std::collections::BTreeSet;

use super::object::{Endpoint, Key, Object, SERVICE};
use super::remove::{PlannedDeletion, Removal};
use super::session::ClusterSession;
use crate::base::Json;
use crate::base::json::items;
use crate::model::plan::{Change, Inventory, Stop};

/// A declared Service that wants a port or an address which another Service has.
struct Takeover {
    taker: Key,
    /// The first such port or address, as a phrase for a message.
    allocation: String,
}

impl ClusterSession {
    /// Plans the delete of each dropped Service that is in the way of a declared one, and returns those changes. Also
    /// saves which Services have to wait for a port.
    pub async fn plan_freeing_ports(&mut self, inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        let takers: Vec<&Object> = self
            .objects
            .iter()
            .filter(|object| object.key.group_kind() == SERVICE && !allocations(&object.json).is_empty())
            .collect();
        if takers.is_empty() {
            return Ok(Vec::new());
        }
        let endpoint = Endpoint {
            api_version: "v1".into(),
            plural: "services".into(),
            namespaced: true,
        };
        let mut changes = Vec::new();
        for (item, recorded) in inventory {
            let key = match Key::parse(&item.key) {
                Some(key) if item.realm == self.realm && key.group_kind() == SERVICE => key,
                _ => continue,
            };
            let takeovers = self.find_takeovers(&key, &endpoint, &takers).await?;
            let Some(first_takeover) = takeovers.first() else {
                continue;
            };
            // A Service that is still declared gives the port up when it is updated, so it is not deleted.
            let is_dropped = !self.objects.iter().any(|object| object.key == key);
            if is_dropped {
                let Removal::Delete(planned) = self.examine_for_removal(&key, Some(&endpoint), Some(recorded)).await?
                else {
                    continue;
                };
                let PlannedDeletion { deletion, change } = *planned;
                changes.push(self.mark_as_early_delete(change, first_takeover));
                self.saved_plan.deletions.push(deletion);
            }
            for takeover in takeovers {
                self.saved_plan.services_awaiting_ports.insert(takeover.taker);
            }
        }
        Ok(changes)
    }

    /// Returns those of the `takers` that want a port or an address which the live Service `key` has.
    async fn find_takeovers(&self, key: &Key, endpoint: &Endpoint, takers: &[&Object]) -> Result<Vec<Takeover>, Stop> {
        // A Service is never in its own way.
        let other_takers: Vec<&Object> = takers.iter().copied().filter(|taker| taker.key != *key).collect();
        if other_takers.is_empty() {
            return Ok(Vec::new());
        }
        let Some(live) = self.api.get::<Json>(&endpoint.path(key), &key.to_string()).await? else {
            return Ok(Vec::new());
        };
        let allocated = allocations(&live);
        let mut takeovers = Vec::new();
        for taker in other_takers {
            if let Some(allocation) = allocations(&taker.json).intersection(&allocated).next() {
                takeovers.push(Takeover {
                    taker: taker.key.clone(),
                    allocation: allocation.clone(),
                });
            }
        }
        Ok(takeovers)
    }

    /// Explains in a Service's delete why it comes early. The delete interrupts traffic, so it counts as a loss of data
    /// and waits for approval.
    fn mark_as_early_delete(&self, mut change: Change, takeover: &Takeover) -> Change {
        let Takeover { taker, allocation } = takeover;
        let note = format!("it goes first, since {taker} takes over {allocation}; until then nothing answers there");
        change.diff = change.diff.with_note(&note, &self.cx.redactor);
        change.loses_data = true;
        change
    }

    /// Deletes the Services that `plan_freeing_ports` found to be in the way. A second call does nothing.
    pub async fn free_ports(&mut self) -> Result<(), Stop> {
        for deletion in std::mem::take(&mut self.saved_plan.deletions) {
            self.delete_and_wait(&deletion).await?;
            self.cx.journal.record(&self.item(&deletion.key), None);
            self.cx.journal.done(&deletion.key.to_string());
        }
        Ok(())
    }
}

/// Returns the node ports and cluster IPs that a Service has or asks for, each as a phrase for a message. No other
/// Service in the cluster can have any of them.
fn allocations(service: &Json) -> BTreeSet<String> {
    let spec = &service["spec"];
    let node_ports = items(&spec["ports"]).iter().map(|port| &port["nodePort"]);
    let mut allocations = BTreeSet::new();
    for port in node_ports
        .chain([&spec["healthCheckNodePort"]])
        .filter_map(Json::as_u64)
    {
        if port > 0 {
            allocations.insert(format!("the node port {port}"));
        }
    }
    for address in items(&spec["clusterIPs"])
        .iter()
        .chain([&spec["clusterIP"]])
        .filter_map(Json::as_str)
    {
        if !matches!(address, "" | "None") {
            allocations.insert(format!("the address {address}"));
        }
    }
    allocations
}
