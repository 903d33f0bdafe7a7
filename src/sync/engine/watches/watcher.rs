//! Runs one watch, restarts it when it breaks, and tells the coordinator which claimed items have changed.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Watch;
use crate::base::{Digest, locked};
use crate::model::plan::{Item, Stop};
use crate::provider::{Provider, WatchEvent, WatchListener};
use crate::rules::retry::backoff;
use crate::sync::engine::coordinator::Message;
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
    fn on_item(&self, key: &str, event: Option<WatchEvent>) {
        let item = Item {
            realm: self.watch.selector.realm.clone(),
            key: key.to_owned(),
        };
        let Some((owner, state)) = self.services.store.claim_on(&item) else {
            locked(&self.contents).remove(key);
            return;
        };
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
