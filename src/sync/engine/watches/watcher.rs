//! Runs one watch, and restarts it when it breaks. It tells the coordinator which claimed items have changed, and
//! records what it sees of their health.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Watch;
use crate::base::{Digest, locked};
use crate::model::plan::{Item, Stop};
use crate::model::record::Deployment;
use crate::provider::{Provider, WatchDepth, WatchEvent, WatchListener};
use crate::rules::retry::backoff;
use crate::sync::engine::coordinator::Message;
use crate::sync::health::{Sighting, Source};
use crate::sync::services::Services;

const FIRST_RESTART_DELAY: Duration = Duration::from_millis(250);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(30);

/// A watch that has lasted this long was working, so its end does not count as a failure.
const HEALTHY_LIFETIME: Duration = Duration::from_secs(30);

pub struct Watcher {
    services: Services,
    messages: mpsc::UnboundedSender<Message>,
    watch: Watch,
    /// The digest of each claimed item's content when it was last seen, by the item's key.
    contents: Mutex<HashMap<String, Digest>>,
}

impl Watcher {
    pub(super) fn new(services: Services, messages: mpsc::UnboundedSender<Message>, watch: Watch) -> Self {
        Self {
            services,
            messages,
            watch,
            contents: Mutex::default(),
        }
    }

    /// Runs the watch, and returns only if the target forbids it.
    pub(super) async fn run(self) -> Watch {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let result = self
                .provider()
                .watch(&self.watch.selector, &self.services.tools, &self)
                .await;
            // A watch that only has to list again is back at once, unless that happens over and over.
            if result.is_err() || failures > 1 {
                self.mark_unwatched();
            }
            if let Err(Stop::Fail(error)) = result {
                if !self.has_narrower_fallback() {
                    tracing::warn!("{error}");
                }
                return self.watch;
            }
            failures = if started.elapsed() > HEALTHY_LIFETIME {
                0
            } else {
                failures + 1
            };
            sleep(backoff(FIRST_RESTART_DELAY, failures, LONGEST_RESTART_DELAY)).await;
        }
    }

    fn provider(&self) -> &'static dyn Provider {
        self.services.tools.provider(self.watch.provider)
    }

    fn mark_unwatched(&self) {
        for item in self.claimed_items() {
            if let Some(owner) = self.services.store.owner_of(&item) {
                self.services.sightings.mark_unwatched(&owner, &item.key);
            }
        }
    }

    fn item(&self, key: &str) -> Item {
        Item {
            realm: self.watch.selector.realm.clone(),
            key: key.to_owned(),
        }
    }

    /// Returns whether this watch stands for several narrower ones, which are tried if it is forbidden.
    fn has_narrower_fallback(&self) -> bool {
        let has_scope = |item: &Item| {
            self.provider()
                .watch_for(item)
                .is_some_and(|(_, scope)| scope.is_some())
        };
        self.watch.selector.scope.is_none() && self.claimed_items().iter().any(has_scope)
    }

    /// Returns the claimed items that this watch covers.
    fn claimed_items(&self) -> Vec<Item> {
        let selector = &self.watch.selector;
        let is_covered = |(class, scope): (&str, Option<&str>)| {
            class == selector.class && (selector.scope.is_none() || selector.scope.as_deref() == scope)
        };
        self.services.store.items_where(&|item| {
            item.realm == selector.realm && self.provider().watch_for(item).is_some_and(is_covered)
        })
    }
}

impl WatchListener for Watcher {
    fn owner_of(&self, key: &str) -> Option<Arc<Deployment>> {
        let owner = self.services.store.owner_of(&self.item(key))?;
        self.services
            .store
            .env(&owner.env)?
            .deployments
            .get(&owner.deployment)
            .cloned()
    }

    fn on_item(&self, key: &str, event: Option<WatchEvent>) {
        let item = self.item(key);
        let Some((owner, state)) = self.services.store.claim_on(&item) else {
            locked(&self.contents).remove(key);
            return;
        };
        let source = Source::Watch {
            is_whole: self.watch.selector.depth != WatchDepth::Metadata,
        };
        self.services
            .sightings
            .record(&owner, key, Sighting::of(event.as_ref()), source);
        if let Some(event) = &event {
            let last_content = locked(&self.contents).insert(key.to_owned(), event.content);
            let is_own_write = state.revision.as_ref() == Some(&event.revision);
            if is_own_write || last_content == Some(event.content) {
                return;
            }
        } else {
            locked(&self.contents).remove(key);
        }
        let revision = event.map(|event| event.revision);
        let _ = self.messages.send(Message::Touched {
            env: owner.env,
            item,
            revision,
        });
    }

    fn on_full_list(&self, keys: &HashSet<String>) {
        for item in self.claimed_items() {
            if !keys.contains(&item.key) {
                self.on_item(&item.key, None);
            }
        }
    }
}
