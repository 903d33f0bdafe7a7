//! Gives each pull request at most one visit at a time. It awaits no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;

use super::Reviewer;
use super::listing::Listing;
use super::visit::{Memory, Visit};
use crate::base::CommitId;
use crate::forge::Fate;

/// A sync changes many records at once.
const SETTLE: Duration = Duration::from_millis(200);

struct Running {
    task: Id,
    /// The head and base that it is for, if the pull request is open.
    subject: Option<(CommitId, String)>,
    superseded: CancellationToken,
}

impl Reviewer {
    /// Ends after shutdown, once every preview has: a task that owns a child is never dropped.
    pub async fn run(self: Arc<Self>) {
        let (sender, listings) = watch::channel(Arc::<Listing>::default());
        let shutdown = &self.tools.shutdown;
        let asking = async { tokio::join!(self.keep_listing(sender), self.keep_proposing(listings.clone())) };
        tokio::join!(shutdown.run_until_cancelled(asking), self.dispatch(listings.clone()));
    }

    async fn dispatch(self: &Arc<Self>, mut listings: watch::Receiver<Arc<Listing>>) {
        let (mut generations, mut revisions, shutdown) =
            (self.tracker.generations(), self.store.revisions(), &self.tools.shutdown);
        let (mut memories, mut running, mut due) =
            (HashMap::<u64, Memory>::new(), BTreeMap::<u64, Running>::new(), BTreeSet::new());
        let (mut tasks, mut reviews, mut quiet_until) =
            (JoinSet::new(), self.store.watch_reviews(), tokio::time::Instant::now());
        loop {
            let settled = async {
                tokio::time::sleep_until(quiet_until).await;
                tokio::select! {
                    changed = revisions.changed() => changed,
                    changed = reviews.changed() => changed,
                }
            };
            let is_for_all = tokio::select! {
                () = shutdown.cancelled() => break,
                Ok(()) = listings.changed() => true,
                Ok(()) = generations.changed() => true,
                Ok(()) = settled => true,
                Some(ended) = tasks.join_next_with_id() => {
                    let task = ended.as_ref().map_or_else(|panic| panic.id(), |(task, _)| *task);
                    running.retain(|_, one| one.task != task);
                    memories.extend(ended.map(|(_, kept)| kept));
                    false
                }
            };
            let (listing, generation) = (listings.borrow().clone(), generations.borrow().clone());
            let subject = |number: &u64| {
                listing
                    .pulls
                    .get(number)
                    .filter(|pull| pull.fate == Fate::Open)
                    .map(|pull| (pull.head.clone(), pull.base.clone()))
            };
            if is_for_all {
                let of_stages = listing.pulls.values().filter(|pull| listing.stages.contains_key(&pull.base));
                due = of_stages.map(|pull| pull.number).chain(self.store.reviews().into_keys()).collect();
                memories.retain(|number, _| due.contains(number));
                running
                    .iter()
                    .filter(|(number, one)| one.subject != subject(number))
                    .for_each(|(_, one)| one.superseded.cancel());
                quiet_until = tokio::time::Instant::now() + SETTLE;
            }
            for number in due.extract_if(.., |number| !running.contains_key(number)).collect::<Vec<_>>() {
                let (superseded, mut memory) = (shutdown.child_token(), memories.remove(&number).unwrap_or_default());
                let visit = Visit {
                    reviewer: self.clone(),
                    number,
                    listing: listing.clone(),
                    generation: generation.clone(),
                    superseded: superseded.clone(),
                };
                let task = tasks.spawn(async move {
                    visit.make(&mut memory).await;
                    (number, memory)
                });
                running.insert(number, Running { task: task.id(), subject: subject(&number), superseded });
            }
        }
        while tasks.join_next().await.is_some() {}
    }
}
