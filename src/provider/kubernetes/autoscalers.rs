//! Finds the workloads whose replicas an autoscaler controls, so that trueup never writes that field.

use std::collections::BTreeSet;

use http::{Method, StatusCode};

use super::api::{JSON, is_not_found, parse};
use super::fields::Manager;
use super::object::{Key, encode};
use super::session::ClusterSession;
use crate::base::Json;
use crate::base::json::{items, text};
use crate::model::plan::{Inventory, Stop};

/// A kind of autoscaler that is looked for outside the resource.
struct AutoscalerKind {
    group: &'static str,
    version: &'static str,
    plural: &'static str,
    kind: &'static str,
}

const HORIZONTAL_POD_AUTOSCALER: AutoscalerKind = AutoscalerKind {
    group: "autoscaling",
    version: "v1",
    plural: "horizontalpodautoscalers",
    kind: "HorizontalPodAutoscaler",
};

const KEDA_SCALED_OBJECT: AutoscalerKind = AutoscalerKind {
    group: "keda.sh",
    version: "v1alpha1",
    plural: "scaledobjects",
    kind: "ScaledObject",
};

/// The name of an autoscaler's field manager contains one of these words.
const AUTOSCALER_MANAGER_WORDS: [&str; 3] = ["kube-controller-manager", "keda", "autoscaler"];

/// Returns whether `autoscaler` scales `workload`. The caller must have checked that both are in the same namespace.
pub fn targets(autoscaler: &Json, workload: &Key) -> bool {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    // KEDA lets the kind be left out.
    target["name"] == workload.name && target["kind"].as_str().unwrap_or("Deployment") == workload.kind
}

impl ClusterSession {
    /// Returns those of the `indexes` whose objects are scaled by an autoscaler that the resource does not declare.
    pub async fn find_externally_autoscaled(
        &self,
        indexes: &[usize],
        inventory: &Inventory,
    ) -> Result<Vec<usize>, Stop> {
        let namespaces: BTreeSet<&str> = indexes
            .iter()
            .filter_map(|index| self.objects[*index].key.namespace.as_deref())
            .collect();
        let mut autoscaled = Vec::new();
        for namespace in namespaces {
            let autoscalers = self.external_autoscalers(namespace, inventory).await?;
            for &index in indexes {
                let object = &self.objects[index];
                if object.key.namespace.as_deref() != Some(namespace) {
                    continue;
                }
                let is_autoscaled = match &autoscalers {
                    Some(autoscalers) => autoscalers.iter().any(|autoscaler| targets(autoscaler, &object.key)),
                    // The autoscalers cannot be listed, so the workload's field managers are the only evidence.
                    None => self
                        .read_live(object)
                        .await?
                        .is_some_and(|live| was_scaled_by_controller(&live)),
                };
                if is_autoscaled {
                    autoscaled.push(index);
                }
            }
        }
        Ok(autoscaled)
    }

    /// Returns the autoscalers in a namespace that are not the resource's own, or `None` if the account may not list
    /// HorizontalPodAutoscalers there.
    async fn external_autoscalers(&self, namespace: &str, inventory: &Inventory) -> Result<Option<Vec<Json>>, Stop> {
        let Some(mut autoscalers) = self
            .list_external(&HORIZONTAL_POD_AUTOSCALER, namespace, inventory)
            .await?
        else {
            return Ok(None);
        };
        if let Some(scaled_objects) = self.list_external(&KEDA_SCALED_OBJECT, namespace, inventory).await? {
            autoscalers.extend(scaled_objects);
            // KEDA creates a HorizontalPodAutoscaler for each ScaledObject and deletes the two together, so only the
            // ScaledObject counts.
            autoscalers
                .retain(|autoscaler| autoscaler["metadata"]["ownerReferences"][0]["kind"] != KEDA_SCALED_OBJECT.kind);
        }
        Ok(Some(autoscalers))
    }

    /// Lists the autoscalers of one kind that are not in the inventory. Returns `None` if listing them is forbidden.
    async fn list_external(
        &self,
        autoscaler_kind: &AutoscalerKind,
        namespace: &str,
        inventory: &Inventory,
    ) -> Result<Option<Vec<Json>>, Stop> {
        let AutoscalerKind {
            group,
            version,
            plural,
            kind,
        } = *autoscaler_kind;
        let path = format!("/apis/{group}/{version}/namespaces/{}/{plural}", encode(namespace));
        let reply = self.api.send(Method::GET, &path, JSON, None).await?;
        if reply.status == StatusCode::FORBIDDEN {
            return Ok(None);
        }
        if is_not_found(&reply) {
            return Ok(Some(Vec::new()));
        }
        let list: Json = parse(&reply, &format!("list {plural}"))?;
        let mut external = Vec::new();
        for autoscaler in items(&list["items"]) {
            let key = Key {
                group: group.into(),
                kind: kind.into(),
                namespace: Some(namespace.into()),
                name: text(&autoscaler["metadata"]["name"]).to_owned(),
            };
            // An autoscaler in the inventory is either declared, and so already known, or about to be pruned.
            if !inventory.contains_key(&self.item(&key)) {
                external.push(autoscaler.clone());
            }
        }
        Ok(Some(external))
    }
}

/// Returns whether a controller, and not a person, last set the workload's replicas.
fn was_scaled_by_controller(live: &Json) -> bool {
    Manager::all(live).any(|manager| {
        let is_autoscaler = AUTOSCALER_MANAGER_WORDS
            .iter()
            .any(|word| manager.name().contains(word));
        is_autoscaler && manager.field_set()["f:spec"]["f:replicas"].is_object()
    })
}
