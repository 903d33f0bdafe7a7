//! Works out an environment's health from what was last seen of its items. This sends no request.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::sightings::{Entry, Scale, Sighting};
use crate::base::{EnvId, Redactor, Result};
use crate::model::plan::{Item, ItemState, Readiness};
use crate::model::record::{DeploymentId, EnvHealth, EnvRecord, ResourceHealth, State};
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
    let before = store.health(id);
    // During an outage, something that does not serve is not given the benefit of the doubt.
    let is_in_outage = before.as_ref().is_some_and(|before| before.degraded_since.is_some());
    let may_be_starting = record.state == State::InProgress && !is_in_outage;
    let mut resources = Vec::new();
    for deployment_id in record.deployments.keys() {
        resources.extend(judge(services, &record, deployment_id, may_be_starting, &mask));
    }
    if resources.is_empty() && before.is_none() {
        return Ok(());
    }

    let after = store.set_health(id, resources)?;
    for effect in health::soak_changes(before.as_deref(), &after, store.now()) {
        store.update_releases(id, |history| promotion::record_health(history, effect, store.now()))?;
    }
    if services.sightings.is_followed() && health::concerns_gates(before.as_deref(), &after) {
        log_news(id, before.as_deref(), &after);
        services.sightings.add_news_for_gates(id);
    }
    Ok(())
}

fn log_news(id: &EnvId, before: Option<&EnvHealth>, after: &EnvHealth) {
    let was_degraded = before.is_some_and(EnvHealth::is_degraded);
    let Some(worst) = after.worst() else { return };
    if after.is_degraded() && !was_degraded {
        tracing::warn!(env = %id, resource = worst.name, "degraded: {}", worst.message);
    } else if was_degraded && !after.is_degraded() {
        tracing::info!(env = %id, "its health is now {}", worst.health);
    }
}

/// Returns a deployment's health, or `None` if its provider cannot tell.
fn judge(
    services: &Services,
    record: &EnvRecord,
    id: &DeploymentId,
    may_be_starting: bool,
    mask: &dyn Fn(&str) -> String,
) -> Option<ResourceHealth> {
    let deployment = &record.deployments[id];
    let is_rolling_out = !deployment.complete || !deployment.was_healthy;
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
        let when_ready = entry.and_then(|entry| entry.when_ready);
        facts.push(ItemFacts {
            readiness: readiness_of(inspector, item, state, depth, entry),
            has_lost_replicas: match entry.map(|entry| &entry.sighting) {
                Some(Sighting::Judged { scale, .. }) => has_lost_replicas(when_ready, *scale),
                _ => false,
            },
            is_starting: may_be_starting && is_rolling_out && when_ready.is_none(),
        });
    }
    sightings.note_refresh(&record.id, id, followed.rules_digest, has_unseen_item);

    let combined = health::combine(&facts);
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
        is_rolling_out,
        has_lost_readiness: combined.has_lost_readiness,
    })
}

fn readiness_of(
    inspector: &dyn Inspector,
    item: &Item,
    state: &ItemState,
    depth: &WatchDepth,
    entry: Option<&Entry>,
) -> Readiness {
    match entry.map(|entry| &entry.sighting) {
        Some(Sighting::Unreadable(reason)) => Readiness::Unknown(reason.clone()),
        // Such an item is followed only to see that its target answers. If it has gone, that is drift.
        Some(_) if *depth == WatchDepth::Metadata => Readiness::Ready,
        Some(Sighting::Judged { readiness, .. }) => readiness.clone(),
        _ if state.uid.is_none() => Readiness::Pending("it has not been created yet".into()),
        Some(Sighting::Missing) => inspector.readiness_of_missing(item, state),
        Some(Sighting::Exists) | None => Readiness::Unknown("it has not been looked at yet".into()),
    }
}

/// An item that has never been seen ready gives nothing to compare with, so any missing replica counts as lost.
fn has_lost_replicas(when_ready: Option<Scale>, now: Scale) -> bool {
    match when_ready {
        Some(before) => before.generation == now.generation && now.ready_replicas < before.ready_replicas,
        None => now.ready_replicas.is_some(),
    }
}
