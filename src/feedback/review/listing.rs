//! Polls the forge for its pull requests, and fetches their head commits into the mirror.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Reviewer, mirror_ref};
use crate::base::Result;
use crate::infra::forge::{ForgeResult, Pull, PullState};
use crate::infra::git::Remote;
use crate::model::record::QueueEntry;
use crate::model::resolve::Generation;
use crate::rules::retry::backoff;

const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// The base of the backoff while the remote does not offer the head of a listed pull request yet.
const UNFETCHED_RETRY_DELAY: Duration = Duration::from_millis(125);

/// How long a forge may take to mark a pull request as merged after the merge has reached the branch.
pub(super) const FORGE_LAG: Duration = Duration::from_secs(20);

/// How long to wait after a webhook, because one push causes several deliveries.
const DEBOUNCE: Duration = Duration::from_millis(30);

/// The forge's pull requests at one moment.
#[derive(Default)]
pub struct Listing {
    /// The generation when the forge was asked. A newer generation may come from the merge of any listed pull request.
    pub generation: Arc<Generation>,
    /// Whether `generation` is so new that the forge may still list the pull request that produced it as open.
    pub may_lag: bool,
    /// The number of the poll that produced this listing, counting from 1.
    pub round: u64,
    /// The open pull requests, and those that have ended since they were last updated, by number.
    pub pulls: BTreeMap<u64, Pull>,
    pub stages_by_branch: BTreeMap<String, String>,
    /// The pull requests whose head the remote does not offer yet.
    pub unfetched: Vec<u64>,
    /// The commit of each pull request that is in a merge queue.
    pub queue: BTreeMap<u64, QueueEntry>,
}

impl Listing {
    /// Returns whether a pull request's base is the branch of a stage.
    pub fn targets_a_stage(&self, pull: &Pull) -> bool {
        self.stages_by_branch.contains_key(&pull.base)
    }
}

impl Reviewer {
    /// Sends a new listing at every poll, and never returns.
    pub(super) async fn listing_loop(self: &Arc<Self>, listings: watch::Sender<Arc<Listing>>) {
        let interval = self.config().source.interval;
        let mut generations = self.tracker.generations();
        let _ = generations.wait_for(|generation| !generation.heads.is_empty()).await;
        let mut last_generation = Arc::<Generation>::default();
        let mut generation_seen_at = Instant::now();
        let mut failures = 0;
        let mut rounds_with_unfetched = 0;
        for round in 1.. {
            let generation = generations.borrow_and_update().clone();
            if !Arc::ptr_eq(&generation, &last_generation) {
                last_generation = generation.clone();
                generation_seen_at = Instant::now();
            }
            let may_lag = generation_seen_at.elapsed() < FORGE_LAG;
            let pause = match self.list_and_fetch().await {
                Ok(listing) => {
                    failures = 0;
                    self.problem.set(None, &self.store);
                    let is_complete = listing.unfetched.is_empty();
                    listings.send_replace(Arc::new(Listing {
                        generation,
                        may_lag,
                        round,
                        ..listing
                    }));
                    if is_complete {
                        rounds_with_unfetched = 0;
                        interval
                    } else {
                        rounds_with_unfetched += 1;
                        backoff(UNFETCHED_RETRY_DELAY, rounds_with_unfetched, interval).min(interval)
                    }
                }
                Err(refusal) => {
                    if failures == 0 {
                        tracing::warn!("cannot read the pull requests: {}", refusal.error);
                    }
                    self.problem.set(
                        Some(refusal.error.context("cannot read the pull requests")),
                        &self.store,
                    );
                    let pause = refusal.pause.unwrap_or(backoff(interval, failures, MAX_BACKOFF));
                    failures += 1;
                    pause
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.poll_requested.notified() => sleep(DEBOUNCE).await,
                Ok(()) = generations.changed() => {}
            }
        }
    }

    /// Returns a listing in which `generation`, `may_lag` and `round` are still to be filled in.
    async fn list_and_fetch(self: &Arc<Self>) -> ForgeResult<Listing> {
        let pulls = self.list_pulls().await?;
        let queue = if pulls.is_empty() {
            BTreeMap::new()
        } else {
            self.forge.merge_queue().await?
        };
        let listing = self.run_blocking(move |reviewer| reviewer.fetch_heads(pulls)).await?;
        Ok(Listing { queue, ..listing })
    }

    /// Returns the open pull requests, and those that the store still records as open.
    async fn list_pulls(&self) -> ForgeResult<BTreeMap<u64, Pull>> {
        let open_pulls = self.forge.open_pulls().await?;
        let mut pulls: BTreeMap<u64, Pull> = open_pulls.into_iter().map(|pull| (pull.number, pull)).collect();
        let unlisted: Vec<u64> = self
            .store
            .reviews()
            .values()
            .filter(|review| review.merge.is_none() && !review.is_finished && !pulls.contains_key(&review.number))
            .map(|review| review.number)
            .collect();
        // An open pull request can be missed between two pages of the list, so do not assume that these have ended.
        for number in unlisted {
            match self.forge.pull(number).await {
                Ok(pull) => {
                    pulls.insert(number, pull);
                }
                Err(refusal) if refusal.status == Some(404) => {
                    self.store.update_review(number, |review| *review = None)?
                }
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(pulls)
    }

    /// Fetches the heads of the open pull requests whose base is a stage's branch, and makes the mirror keep them.
    /// Blocks.
    fn fetch_heads(&self, pulls: BTreeMap<u64, Pull>) -> Result<Listing> {
        let stages = self.tracker.stage_branches()?;
        let mut listing = Listing {
            pulls,
            stages_by_branch: stages.into_iter().map(|stage| (stage.branch, stage.stage)).collect(),
            ..Listing::default()
        };
        let missing = self.pulls_with_missing_head(&listing);
        if !missing.is_empty() {
            self.fetch_each_if_possible(&missing)?;
        }
        for pull in missing {
            if self.mirror.has_commit(&pull.head) {
                self.mirror.set_ref(&mirror_ref(pull.number), &pull.head)?;
            }
        }
        listing.unfetched = self
            .pulls_with_missing_head(&listing)
            .iter()
            .map(|pull| pull.number)
            .collect();
        Ok(listing)
    }

    fn pulls_with_missing_head<'l>(&self, listing: &'l Listing) -> Vec<&'l Pull> {
        listing
            .pulls
            .values()
            .filter(|pull| {
                pull.state == PullState::Open && listing.targets_a_stage(pull) && !self.mirror.has_commit(&pull.head)
            })
            .collect()
    }

    /// Fetches pull requests. One that cannot be fetched does not stop the others, but an unreachable remote is an error.
    fn fetch_each_if_possible(&self, pulls: &[&Pull]) -> Result<()> {
        let remote = self.tracker.remote()?;
        if self.fetch_pulls(&remote, pulls).is_ok() {
            return Ok(());
        }
        // Fetching nothing shows whether the remote answers at all.
        self.fetch_pulls(&remote, &[])?;
        for pull in pulls {
            if let Err(error) = self.fetch_pulls(&remote, &[pull]) {
                tracing::warn!("pull request {}: {error}", pull.number);
            }
        }
        Ok(())
    }

    fn fetch_pulls(&self, remote: &Remote<'_>, pulls: &[&Pull]) -> Result<()> {
        let mut refs = Vec::new();
        for pull in pulls {
            refs.push(self.forge.head_ref(pull.number));
            // The branch is fetched too, because a forge moves its ref for the pull request a moment after the branch.
            if let Some(branch) = &pull.branch {
                refs.push(branch.clone());
            }
        }
        self.mirror.fetch(remote, false, |_| refs)?;
        Ok(())
    }
}
