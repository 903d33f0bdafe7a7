//! Keeps what was last seen of each followed item. None of this is stored.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use tokio::sync::Notify;

use crate::base::{Digest, EnvId, locked};
use crate::model::plan::Readiness;
use crate::model::record::{DeploymentId, Owner};
use crate::provider::WatchEvent;

/// What a watch or a look has found out about an item.
#[derive(Clone, PartialEq)]
pub enum Sighting {
    /// The whole item was read.
    Judged {
        readiness: Readiness,
        scale: Scale,
    },
    /// Only the item's metadata was read.
    Exists,
    Missing,
    /// The item could not be read, for this reason.
    Unreadable(String),
}

/// What an item has been asked for, and how many of its replicas serve.
#[derive(Clone, Copy, PartialEq)]
pub struct Scale {
    pub generation: Option<i64>,
    pub ready_replicas: Option<i64>,
}

impl Sighting {
    pub fn of(event: Option<&WatchEvent>) -> Self {
        let Some(event) = event else {
            return Self::Missing;
        };
        match event.readiness.clone() {
            Some(readiness) => Self::Judged {
                readiness,
                scale: Scale {
                    generation: event.generation,
                    ready_replicas: event.ready_replicas,
                },
            },
            None => Self::Exists,
        }
    }
}

/// Where a sighting comes from.
#[derive(Clone, Copy)]
pub enum Source {
    /// A watch that reads whole items, or one that reads only their metadata.
    Watch { is_whole: bool },
    /// A look that began at this tick. A watch may have seen something newer since.
    Look { started: u64 },
}

#[derive(Clone)]
pub struct Entry {
    pub sighting: Sighting,
    /// The item's scale when it was last seen ready.
    pub when_ready: Option<Scale>,
    /// Whether a working watch covers the item. If none does, the item is looked at from time to time.
    is_watched: bool,
    /// Whether the item's health needs the whole item, so that a watch of its metadata says nothing.
    needs_whole: bool,
    tick: u64,
}

#[derive(Default)]
struct OfDeployment {
    /// The entries by item key.
    entries: HashMap<String, Entry>,
    rules_digest: Option<Digest>,
    /// Whether a followed item has no entry.
    has_unseen_item: bool,
    /// The tick at which the rules last changed. Earlier sightings were judged by the old rules.
    rules_changed: u64,
}

#[derive(Default)]
struct State {
    /// The sightings are kept by deployment, so that they outlast a rename.
    deployments: HashMap<DeploymentId, OfDeployment>,
    /// A counter that orders the sightings.
    tick: u64,
    /// The environments whose health must be worked out again.
    changed: BTreeSet<EnvId>,
    /// The environments with an item that nothing has reported on lately.
    unseen: BTreeSet<EnvId>,
    /// The environments whose health has changed in a way that may open or close gates.
    news_for_gates: BTreeSet<EnvId>,
}

#[derive(Default)]
pub struct Sightings {
    state: Mutex<State>,
    /// This lock is kept while an environment's health is worked out and set, so that an older result never wins.
    refreshing: Mutex<()>,
    is_followed: AtomicBool,
    pub(super) on_changed: Notify,
    pub(super) on_unseen: Notify,
}

impl Sightings {
    /// Returns whether a daemon keeps health up to date. Otherwise it is known only after a look.
    pub fn is_followed(&self) -> bool {
        self.is_followed.load(Ordering::Relaxed)
    }

    pub(super) fn start_following(&self) {
        self.is_followed.store(true, Ordering::Relaxed);
    }

    pub(super) fn lock_refresh(&self) -> MutexGuard<'_, ()> {
        locked(&self.refreshing)
    }

    /// Returns a tick that is later than every sighting so far.
    pub(super) fn tick(&self) -> u64 {
        let mut state = locked(&self.state);
        state.tick += 1;
        state.tick
    }

    pub fn record(&self, owner: &Owner, key: &str, sighting: Sighting, source: Source) {
        let mut state = locked(&self.state);
        state.tick += 1;
        let now = state.tick;
        let entries = &mut state.deployments.entry(owner.deployment.clone()).or_default().entries;
        let last = entries.get(key);
        let (is_watched, tick) = match source {
            Source::Watch { is_whole: false } if last.is_some_and(|last| last.needs_whole) => return,
            Source::Watch { .. } => (true, now),
            Source::Look { started } if last.is_some_and(|last| last.tick > started) => return,
            Source::Look { started } => (last.is_some_and(|last| last.is_watched), started),
        };
        let entry = Entry {
            when_ready: match &sighting {
                Sighting::Judged {
                    readiness: Readiness::Ready,
                    scale,
                } => Some(*scale),
                _ => last.and_then(|last| last.when_ready),
            },
            is_watched,
            needs_whole: matches!(sighting, Sighting::Judged { .. }) || last.is_some_and(|last| last.needs_whole),
            tick,
            sighting,
        };
        let has_changed = last.is_none_or(|last| last.sighting != entry.sighting);
        entries.insert(key.to_owned(), entry);
        if has_changed {
            state.changed.insert(owner.env.clone());
            self.on_changed.notify_one();
        }
    }

    /// Notes that the watch on an item has broken, so that the item is looked at instead.
    pub fn mark_unwatched(&self, owner: &Owner, key: &str) {
        let mut state = locked(&self.state);
        let deployment = state.deployments.get_mut(&owner.deployment);
        if let Some(entry) = deployment.and_then(|deployment| deployment.entries.get_mut(key))
            && std::mem::take(&mut entry.is_watched)
        {
            state.unseen.insert(owner.env.clone());
            self.on_unseen.notify_one();
        }
    }

    /// Returns the entries of a deployment's followed items, and forgets its other items. `followed` says for each key
    /// whether the whole item is needed, and was made at the tick `as_of`.
    pub(super) fn entries(
        &self,
        id: &DeploymentId,
        followed: &HashMap<&str, bool>,
        as_of: u64,
    ) -> HashMap<String, Entry> {
        let mut state = locked(&self.state);
        let Some(deployment) = state.deployments.get_mut(id) else {
            return HashMap::new();
        };
        deployment
            .entries
            .retain(|key, entry| match followed.get(key.as_str()) {
                Some(true) if entry.sighting == Sighting::Exists => false,
                Some(needs_whole) => {
                    entry.needs_whole = *needs_whole;
                    true
                }
                None => entry.tick > as_of,
            });
        deployment.entries.shrink_to_fit();
        deployment.entries.clone()
    }

    /// Notes the rules by which a deployment is judged, and whether it has an item that nothing has reported on. Asks for
    /// a look if the deployment needs one.
    pub(super) fn note_refresh(&self, env: &EnvId, id: &DeploymentId, rules_digest: Digest, has_unseen_item: bool) {
        let mut state = locked(&self.state);
        let now = state.tick;
        let deployment = state.deployments.entry(id.clone()).or_default();
        let has_new_rules = deployment
            .rules_digest
            .replace(rules_digest)
            .is_some_and(|last| last != rules_digest);
        if has_new_rules {
            deployment.rules_changed = now;
        }
        deployment.has_unseen_item = has_unseen_item;
        if has_new_rules || has_unseen_item {
            state.unseen.insert(env.clone());
            self.on_unseen.notify_one();
        }
    }

    /// Returns whether any of a deployment's items has no sighting that a watch keeps up to date.
    pub(super) fn needs_look(&self, id: &DeploymentId) -> bool {
        let state = locked(&self.state);
        let Some(deployment) = state.deployments.get(id) else {
            return false;
        };
        let is_outdated = |entry: &Entry| {
            !entry.is_watched
                || entry.tick < deployment.rules_changed
                || matches!(entry.sighting, Sighting::Unreadable(_))
        };
        deployment.has_unseen_item || deployment.entries.values().any(is_outdated)
    }

    /// Returns whether any of a deployment's items was last seen to be missing or unready.
    pub(super) fn has_unready_item(&self, id: &DeploymentId) -> bool {
        let is_unready = |entry: &Entry| match &entry.sighting {
            Sighting::Judged { readiness, .. } => *readiness != Readiness::Ready,
            Sighting::Missing => true,
            Sighting::Exists | Sighting::Unreadable(_) => false,
        };
        let state = locked(&self.state);
        state
            .deployments
            .get(id)
            .is_some_and(|deployment| deployment.entries.values().any(is_unready))
    }

    pub(super) fn add_news_for_gates(&self, id: &EnvId) {
        locked(&self.state).news_for_gates.insert(id.clone());
        self.on_changed.notify_one();
    }

    pub(super) fn take_news_for_gates(&self) -> BTreeSet<EnvId> {
        std::mem::take(&mut locked(&self.state).news_for_gates)
    }

    pub(super) fn take_changed(&self) -> BTreeSet<EnvId> {
        std::mem::take(&mut locked(&self.state).changed)
    }

    pub(super) fn take_unseen(&self) -> BTreeSet<EnvId> {
        std::mem::take(&mut locked(&self.state).unseen)
    }

    pub(super) fn forget_deployments(&self, is_gone: impl Fn(&DeploymentId) -> bool) {
        locked(&self.state).deployments.retain(|id, _| !is_gone(id));
    }
}
