//! Starts an update of each pull request whenever something changes, with at most one running for each at a time.
//!
//! The dispatcher itself waits for no I/O, so a slow pull request delays no other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Reviewer;
use super::listing::Listing;
use super::update::{PullCache, PullUpdate, has_expired};
use crate::base::CommitId;
use crate::infra::forge::PullState;
use crate::model::resolve::Generation;

/// How long changes in the store are ignored after updates were scheduled, because a sync changes many records at once.
const DEBOUNCE: Duration = Duration::from_millis(200);

impl Reviewer {
    /// Follows the pull requests until shutdown.
    ///
    /// Returns only after every preview has ended, because a task that owns a child process must not be dropped.
    pub async fn run(self: Arc<Self>) {
        let (listing_sender, listings) = watch::channel(Arc::<Listing>::default());
        let forge_loops = async {
            tokio::join!(
                self.listing_loop(listing_sender),
                self.proposal_loop(listings.clone()),
                self.environment_loop(listings.clone())
            )
        };
        tokio::join!(
            self.tools.shutdown.run_until_cancelled(forge_loops),
            self.dispatch_loop(listings.clone())
        );
    }

    async fn dispatch_loop(self: &Arc<Self>, mut listings: watch::Receiver<Arc<Listing>>) {
        let mut generations = self.tracker.generations();
        let mut revisions = self.store.revisions();
        let mut reviews = self.store.watch_reviews();
        let mut dispatcher = Dispatcher::default();
        let mut debounce_until = Instant::now();
        loop {
            let store_changed = async {
                sleep_until(debounce_until).await;
                tokio::select! {
                    changed = revisions.changed() => changed,
                    changed = reviews.changed() => changed,
                }
            };
            let affects_all_pulls = tokio::select! {
                () = self.tools.shutdown.cancelled() => break,
                Ok(()) = listings.changed() => true,
                Ok(()) = generations.changed() => true,
                Ok(()) = store_changed => true,
                Some(result) = dispatcher.tasks.join_next_with_id() => {
                    dispatcher.note_finished(result);
                    false
                }
            };
            let listing = listings.borrow().clone();
            let generation = generations.borrow().clone();
            if affects_all_pulls {
                dispatcher.schedule_all(self, &listing);
                debounce_until = Instant::now() + DEBOUNCE;
            }
            dispatcher.start_due(self, &listing, &generation);
        }
        while dispatcher.tasks.join_next().await.is_some() {}
    }
}

/// The updates that are running or due. The collections are keyed by pull request number.
#[derive(Default)]
struct Dispatcher {
    tasks: JoinSet<FinishedUpdate>,
    running: BTreeMap<u64, RunningUpdate>,
    due: BTreeSet<u64>,
    /// The cache of each pull request. A running update takes its cache, and returns it when it ends.
    caches: HashMap<u64, PullCache>,
}

struct RunningUpdate {
    task: task::Id,
    /// The head commit and base branch when the update began, or `None` if the pull request was not open.
    head_and_base: Option<(CommitId, String)>,
    superseded: CancellationToken,
}

struct FinishedUpdate {
    number: u64,
    cache: PullCache,
}

impl Dispatcher {
    /// Makes every pull request whose base is a stage's branch, and every pull request with a record, due for an
    /// update.
    ///
    /// Cancels each running update whose pull request has a new head or base, or has ended.
    fn schedule_all(&mut self, reviewer: &Reviewer, listing: &Listing) {
        let reviews = reviewer.store.reviews();
        let needing_work = reviews
            .values()
            .filter(|review| !review.is_archived() || has_expired(review))
            .map(|review| review.number);
        self.due = listing
            .pulls
            .values()
            .filter(|pull| listing.targets_a_stage(pull))
            .map(|pull| pull.number)
            .chain(needing_work)
            .collect();
        self.caches.retain(|number, _| self.due.contains(number));
        for (number, update) in &self.running {
            if update.head_and_base != head_and_base(listing, *number) {
                update.superseded.cancel();
            }
        }
    }

    /// Starts the updates that are due. A pull request whose last update is still running stays due.
    fn start_due(&mut self, reviewer: &Arc<Reviewer>, listing: &Arc<Listing>, generation: &Arc<Generation>) {
        let startable: Vec<u64> = self
            .due
            .extract_if(.., |number| !self.running.contains_key(number))
            .collect();
        for number in startable {
            let superseded = reviewer.tools.shutdown.child_token();
            let mut cache = self.caches.remove(&number).unwrap_or_default();
            let update = PullUpdate {
                reviewer: reviewer.clone(),
                number,
                listing: listing.clone(),
                generation: generation.clone(),
                superseded: superseded.clone(),
            };
            let task = self.tasks.spawn(async move {
                update.run(&mut cache).await;
                FinishedUpdate { number, cache }
            });
            let running = RunningUpdate {
                task: task.id(),
                head_and_base: head_and_base(listing, number),
                superseded,
            };
            self.running.insert(number, running);
        }
    }

    /// Notes that an update has ended. If it panicked, its cache is lost and the next update starts without one.
    fn note_finished(&mut self, result: Result<(task::Id, FinishedUpdate), JoinError>) {
        let task = match result {
            Ok((task, finished)) => {
                self.caches.insert(finished.number, finished.cache);
                task
            }
            Err(panic) => panic.id(),
        };
        self.running.retain(|_, update| update.task != task);
    }
}

/// Returns the head commit and base branch of a pull request, or `None` if it is not open.
fn head_and_base(listing: &Listing, number: u64) -> Option<(CommitId, String)> {
    let pull = listing
        .pulls
        .get(&number)
        .filter(|pull| pull.state == PullState::Open)?;
    Some((pull.head.clone(), pull.base.clone()))
}
