//! Works out an environment's health from what was last seen of its items. This sends no request.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::sightings::{Entry, Sighting};
use crate::base::{EnvId, Redactor, Result};
use crate::model::plan::{Item, ItemState, Readiness};
use crate::model::record::{Deployment, DeploymentId, EnvRecord, ResourceHealth, State};
use crate::provider::{Inspector, WatchDepth};
use crate::rules::health::{self, ItemFacts};
use crate::rules::promotion;
use crate::sync::plan::secrets;
use crate::sync::services::Services;

/// Sets an environment's health in the store, and interrupts or resumes its soak.
pub fn refresh(services: &Services, id: &EnvId) -> Result<()> {
    let store = &services.store;
    let _only_refresh = services.sightings.lock_refresh();
    let Some(record) = store.env(id) else {
        return Ok(());
    };
    // Most environments are healthy, and have no message to mask.
    let redactor = LazyCell::new(|| secrets::redactor_for(services.read_only(), &record));
    let mask = |text: &str| Redactor::redact(&redactor, text);
    let mut resources = Vec::new();
    for (deployment_id, deployment) in &record.deployments {
        resources.extend(judge(services, &record, deployment_id, deployment, &mask));
    }
    let before = store.health(id);
    if resources.is_empty() && before.is_none() {
        return Ok(());
    }

    let now = store.set_health(id, resources)?;
    let effect = health::soak_effect(&now);
    if let Some(effect) = effect
        && before.is_none_or(|before| health::soak_effect(&before) != Some(effect))
    {
        store.update_releases(id, |history| promotion::record_health(history, effect, store.now()))?;
    }
    Ok(())
}

/// Returns a deployment's health, or `None` if its provider cannot tell.
fn judge(
    services: &Services,
    record: &EnvRecord,
    id: &DeploymentId,
    deployment: &Deployment,
    mask: &dyn Fn(&str) -> String,
) -> Option<ResourceHealth> {
    let inspector = services.tools.provider(deployment.inputs.provider).inspector()?;
    let sightings = &services.sightings;
    let as_of = sightings.tick();
    let inventory = services.store.staying_inventory(id);
    let followed = inspector.followed(&deployment.inputs, &inventory);
    let needs_whole: HashMap<&str, bool> = followed
        .items
        .iter()
        .map(|(item, depth)| (item.key.as_str(), *depth != WatchDepth::Metadata))
        .collect();
    let entries = sightings.entries(id, &needs_whole, as_of);

    let mut has_unseen_item = false;
    let mut facts = Vec::new();
    for (item, depth) in &followed.items {
        let state = &inventory[item];
        let entry = entries.get(&item.key);
        has_unseen_item |= entry.is_none() && state.uid.is_some();
        facts.push(item_facts(inspector, item, state, depth, entry));
    }
    sightings.note_refresh(&record.id, id, followed.rules_digest, has_unseen_item);

    let has_served = deployment.was_healthy || deployment.fallback.is_some();
    let combined = health::combine(&facts, !has_served && record.state == State::InProgress);
    let worst_item = combined.worst.map(|index| followed.items[index].0.clone());
    let message = match (combined.worst, &worst_item) {
        (Some(index), Some(item)) => mask(&format!("{}: {}", item.key, facts[index].readiness.reason())),
        _ => String::new(),
    };
    Some(ResourceHealth {
        name: deployment.name.clone(),
        deployment: id.clone(),
        health: combined.health,
        message,
        worst_item,
        counts: followed.counts,
        is_rolling_out: !deployment.complete || !deployment.was_healthy,
        has_lost_readiness: combined.has_lost_readiness,
    })
}

fn item_facts(
    inspector: &dyn Inspector,
    item: &Item,
    state: &ItemState,
    depth: &WatchDepth,
    entry: Option<&Entry>,
) -> ItemFacts {
    let mut is_changing = false;
    let readiness = match entry.map(|entry| &entry.sighting) {
        Some(Sighting::Unreadable(reason)) => Readiness::Unknown(reason.clone()),
        // Such an item is followed only to see that its target answers. If it has gone, that is drift.
        Some(_) if *depth == WatchDepth::Metadata => Readiness::Ready,
        Some(Sighting::Judged { readiness, generation }) => {
            let ready_generation = entry.and_then(|entry| entry.ready_generation);
            is_changing = ready_generation.is_some() && ready_generation != *generation;
            readiness.clone()
        }
        _ if state.uid.is_none() => Readiness::Pending("it has not been created yet".into()),
        Some(Sighting::Missing) => inspector.readiness_of_missing(item, state),
        Some(Sighting::Exists) | None => Readiness::Unknown("it has not been looked at yet".into()),
    };
    ItemFacts { readiness, is_changing }
}
