//! Keeps every environment's health up to date in a daemon. Watches supply most of it, and looks fill the gaps.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{look_at, refresh};
use crate::base::{EnvId, Result};
use crate::model::record::EnvRecord;
use crate::sync::services::Services;

/// The least time between two rounds of refreshes, so that a burst of events is handled together.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long an item that nothing has reported on is left to a watch that may just be starting.
const WAIT_FOR_WATCH: Duration = Duration::from_millis(500);

/// How often items with no working watch are looked at.
const POLL_INTERVAL: Duration = Duration::from_secs(15);

/// Follows health, and never returns. `on_change` is called when the gates behind an environment may open or close.
pub async fn follow(services: watch::Receiver<Services>, on_change: impl Fn(EnvId)) {
    services.borrow().sightings.start_following();
    // Looks have a loop of their own, so that a target which does not answer delays no news from the others.
    tokio::join!(keep_refreshing(&services, on_change), keep_looking(&services));
}

async fn keep_refreshing(services: &watch::Receiver<Services>, on_change: impl Fn(EnvId)) {
    let mut revisions = services.borrow().store.revisions();
    // A record that changes gets a new address. A weak reference keeps the old address from being reused.
    let mut known: HashMap<EnvId, Weak<EnvRecord>> = HashMap::new();
    loop {
        let services = services.borrow().clone();
        let started = Instant::now();
        revisions.mark_unchanged();
        let changed = services.sightings.take_changed();
        known.retain(|id, _| services.store.env(id).is_some());
        for record in services.store.records() {
            let id = &record.id;
            let is_same_record = known
                .get(id)
                .is_some_and(|known| known.as_ptr() == Arc::as_ptr(&record));
            if is_same_record && !changed.contains(id) {
                continue;
            }
            log_error(refresh(&services, id));
            known.insert(id.clone(), Arc::downgrade(&record));
        }
        for id in services.sightings.take_news_for_gates() {
            on_change(id);
        }
        // A round looks at every environment. This pause keeps it to a small part of the time.
        sleep((started.elapsed() * 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        tokio::select! {
            biased;
            Ok(()) = revisions.changed() => {}
            () = services.sightings.on_changed.notified() => {}
        }
    }
}

async fn keep_looking(services: &watch::Receiver<Services>) {
    let sightings = services.borrow().sightings.clone();
    let mut polls = interval(POLL_INTERVAL);
    polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_poll_due = tokio::select! {
            biased;
            _ = polls.tick() => true,
            () = sightings.on_unseen.notified() => false,
        };
        let mut ids = sightings.take_unseen();
        sleep(WAIT_FOR_WATCH).await;
        let services = services.borrow().clone();
        if is_poll_due {
            forget_removed(&services);
            ids.extend(services.store.env_ids().iter().cloned());
        }
        let due: BTreeSet<EnvId> = ids.into_iter().filter(|id| needs_look(&services, id)).collect();
        log_error(look_at(&services, &due).await);
    }
}

/// Returns whether an environment has an item that no watch keeps up to date.
fn needs_look(services: &Services, id: &EnvId) -> bool {
    let Some(health) = services.store.health(id) else {
        return false;
    };
    let mut resources = health.resources.iter();
    resources.any(|resource| services.sightings.needs_look(&resource.deployment))
}

fn forget_removed(services: &Services) {
    let records = services.store.records();
    let existing: HashSet<_> = records.iter().flat_map(|record| record.deployments.keys()).collect();
    services.sightings.forget_deployments(|id| !existing.contains(id));
}

fn log_error(result: Result<()>) {
    if let Err(error) = result {
        tracing::error!("{error}");
    }
}
