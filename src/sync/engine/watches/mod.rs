//! Keeps a watch running on every claimed item, so that drift and a loss of health are found as they happen.
//!
//! This file decides which watches are needed. `watcher` runs one of them.

mod watcher;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::coordinator::Message;
use crate::model::plan::Item;
use crate::model::record::EnvRecord;
use crate::model::spec::{DriftMode, ProviderId};
use crate::provider::{WatchDepth, WatchSelector};
use crate::sync::health::Selectors;
use crate::sync::services::Services;
use watcher::Watcher;

/// When a kind is watched in this many namespaces, one watch over the whole cluster is cheaper.
const MIN_SCOPES_TO_WIDEN: usize = 4;

/// A run saves its record several times, so the watches are reconciled only after a short pause.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// A watch that was forbidden is tried again after this long, since the right may have been granted.
const RETRY_FORBIDDEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Watch {
    provider: ProviderId,
    selector: WatchSelector,
}

/// Keeps the needed watches running, and never returns. Starts afresh whenever the config file is reloaded.
pub async fn keep_watching(mut services: watch::Receiver<Services>, messages: mpsc::UnboundedSender<Message>) {
    loop {
        let watches = Watches::new(services.borrow_and_update().clone(), messages.clone());
        tokio::select! {
            () = watches.run() => {}
            Ok(()) = services.changed() => {}
        }
    }
}

struct Watches {
    services: Services,
    messages: mpsc::UnboundedSender<Message>,
    /// The watches that each record needs, by the record's address. A record that changes gets a new address.
    needs: HashMap<usize, RecordNeeds>,
    /// How many records need each watch.
    demand: BTreeMap<Watch, usize>,
    /// The watches that the target has forbidden, each with the time at which it is tried again.
    forbidden: BTreeMap<Watch, Instant>,
    running: BTreeMap<Watch, AbortHandle>,
    /// The tasks that run the watches. A task ends only if its watch is forbidden.
    tasks: JoinSet<Watch>,
}

struct RecordNeeds {
    /// Keeping the record alive ensures that no other record gets its address.
    _record: Arc<EnvRecord>,
    watches: Vec<Watch>,
}

impl Watches {
    fn new(services: Services, messages: mpsc::UnboundedSender<Message>) -> Self {
        Self {
            services,
            messages,
            needs: HashMap::new(),
            demand: BTreeMap::new(),
            forbidden: BTreeMap::new(),
            running: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    async fn run(mut self) {
        let mut store_revisions = self.services.store.revisions();
        loop {
            let started = Instant::now();
            self.reconcile_watches();
            // Reconciling looks at every environment. This pause keeps it to a tenth of the time.
            let pause = SHORTEST_PAUSE.max(started.elapsed() * 10);
            tokio::select! {
                Ok(()) = store_revisions.changed() => sleep(pause).await,
                Some(ended) = self.tasks.join_next() => {
                    if let Ok(watch) = ended {
                        self.forbidden.insert(watch, Instant::now() + RETRY_FORBIDDEN_AFTER);
                    }
                }
                () = sleep(RETRY_FORBIDDEN_AFTER) => {}
            }
        }
    }

    /// Stops the watches that are no longer needed, and starts those that are missing.
    fn reconcile_watches(&mut self) {
        self.update_demand();
        self.forbidden.retain(|_, until| *until > Instant::now());
        let wanted = self.choose_watches();
        for (_, task) in self
            .running
            .extract_if(.., |watch, task| !wanted.contains(watch) || task.is_finished())
        {
            task.abort();
        }
        for watch in wanted {
            self.running.entry(watch.clone()).or_insert_with(|| {
                self.tasks
                    .spawn(Watcher::new(self.services.clone(), self.messages.clone(), watch).run())
            });
        }
    }

    fn update_demand(&mut self) {
        let mut outdated = std::mem::take(&mut self.needs);
        for record in self.services.store.records() {
            let address = Arc::as_ptr(&record).addr();
            let needs = outdated.remove(&address).unwrap_or_else(|| {
                let watches = Vec::from_iter(watches_for(&self.services, &record));
                for watch in &watches {
                    *self.demand.entry(watch.clone()).or_default() += 1;
                }
                RecordNeeds {
                    _record: record,
                    watches,
                }
            });
            self.needs.insert(address, needs);
        }
        for watch in outdated.into_values().flat_map(|needs| needs.watches) {
            self.demand.entry(watch).and_modify(|count| *count -= 1);
        }
        self.demand.retain(|_, count| *count > 0);
    }

    /// Returns the needed watches that are not forbidden, with one wide watch in place of many narrow ones.
    fn choose_watches(&self) -> BTreeSet<Watch> {
        let mut narrow_by_wide: BTreeMap<Watch, Vec<&Watch>> = BTreeMap::new();
        for watch in self.demand.keys() {
            let mut wide = watch.clone();
            wide.selector.scope = None;
            narrow_by_wide.entry(wide).or_default().push(watch);
        }
        let mut chosen = BTreeSet::new();
        for (wide, narrow) in narrow_by_wide {
            if narrow.len() >= MIN_SCOPES_TO_WIDEN && !self.forbidden.contains_key(&wide) {
                chosen.insert(wide);
            } else {
                chosen.extend(
                    narrow
                        .into_iter()
                        .filter(|watch| !self.forbidden.contains_key(watch))
                        .cloned(),
                );
            }
        }
        chosen
    }
}

fn watches_for(services: &Services, record: &EnvRecord) -> BTreeSet<Watch> {
    let mut watches = BTreeSet::new();
    for (id, deployment) in &record.deployments {
        let inputs = &deployment.inputs;
        let Some(selectors) = Selectors::of(services, record, deployment) else {
            continue;
        };
        let provider = services.tools.provider(inputs.provider);
        let inventory = services.store.inventory(id);
        let followed = provider
            .inspector()
            .map(|inspector| inspector.followed(inputs, &inventory));
        let mut items = followed.map(|followed| followed.items).unwrap_or_default();
        if !deployment.complete {
            // Health is followed even after an apply has failed, but nothing can drift before one has ended.
            items.retain(|(_, depth)| *depth != WatchDepth::Metadata);
        }
        let mut depths: BTreeMap<_, (&Item, WatchDepth)> = BTreeMap::new();
        if deployment.complete && record.drift.mode != Some(DriftMode::Off) {
            depths.extend(
                inventory
                    .keys()
                    .map(|item| ((&item.realm, provider.watch_for(item)), (item, WatchDepth::Metadata))),
            );
        }
        // A watch of whole items finds their drift too, so it takes the place of the watch of their metadata.
        depths.extend(
            items
                .iter()
                .map(|(item, depth)| ((&item.realm, provider.watch_for(item)), (item, depth.clone()))),
        );
        for (item, depth) in depths.into_values() {
            watches.extend(selectors.covering(item, depth).map(|selector| Watch {
                provider: inputs.provider,
                selector,
            }));
        }
    }
    watches
}
