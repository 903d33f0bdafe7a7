//! Asks the forge for its pull requests, and fetches their commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Reviewer;
use crate::base::Result;
use crate::forge::{Answer, Fate, Pull};
use crate::gate::retry::backoff;
use crate::resolve::Generation;

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

const FORGE_LAG: Duration = Duration::from_secs(20);

/// One push makes several deliveries.
const SETTLE: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Listing {
    /// The one in force when the forge was asked. Under a newer one, any of these may be what has just been merged.
    pub generation: Arc<Generation>,
    /// That one is new enough for the forge not to have marked its pull request as merged yet.
    pub may_lag: bool,
    /// Counts from 1.
    pub round: u64,
    /// The open ones, and those that have ended since we last looked.
    pub pulls: BTreeMap<u64, Pull>,
    /// Each stage's name, by its branch.
    pub stages: BTreeMap<String, String>,
    /// Those whose head the remote does not offer yet.
    pub unfetched: Vec<u64>,
}

impl Reviewer {
    /// Never ends.
    pub(super) async fn keep_listing(self: &Arc<Self>, listings: watch::Sender<Arc<Listing>>) {
        let (interval, mut failures, mut lags) = (self.config().source.interval, 0, 0);
        let mut generations = self.tracker.generations();
        let _ = generations.wait_for(|generation| !generation.heads.is_empty()).await;
        let mut newest = (Arc::<Generation>::default(), Instant::now());
        for round in 1.. {
            let generation = generations.borrow_and_update().clone();
            if !Arc::ptr_eq(&generation, &newest.0) {
                newest = (generation.clone(), Instant::now());
            }
            let may_lag = newest.1.elapsed() < FORGE_LAG;
            let pause = match self.list(round).await {
                Ok(listing) => {
                    (failures, lags) = (0, if listing.unfetched.is_empty() { 0 } else { lags + 1 });
                    listings.send_replace(Arc::new(Listing { generation, may_lag, ..listing }));
                    if lags > 0 { backoff(Duration::from_millis(125), lags, interval).min(interval) } else { interval }
                }
                Err(refusal) => {
                    if failures == 0 {
                        tracing::warn!("cannot read the pull requests: {}", refusal.error);
                    }
                    failures += 1;
                    refusal.pause.unwrap_or(backoff(interval, failures - 1, LONGEST_BACKOFF))
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.has_news.notified() => sleep(SETTLE).await,
                Ok(()) = generations.changed() => {}
            }
        }
    }

    async fn list(self: &Arc<Self>, round: u64) -> Answer<Listing> {
        let mut pulls: BTreeMap<u64, Pull> =
            self.forge.open_pulls().await?.into_iter().map(|pull| (pull.number, pull)).collect();
        let reviews = self.store.reviews();
        let gone = reviews
            .values()
            .filter(|review| review.merge.is_none() && !review.is_over && !pulls.contains_key(&review.number));
        // One can also slip between two pages, so each is asked for by name.
        for number in gone.map(|review| review.number).collect::<Vec<_>>() {
            match self.forge.pull(number).await {
                Err(refusal) if refusal.status == Some(404) => {
                    self.store.update_review(number, |review| *review = None)?
                }
                pull => drop(pulls.insert(number, pull?)),
            }
        }
        Ok(self.blocking(move |this| this.fetch_heads(round, pulls)).await?)
    }

    fn fetch_heads(&self, round: u64, pulls: BTreeMap<u64, Pull>) -> Result<Listing> {
        let stages: BTreeMap<String, String> =
            self.tracker.stage_branches()?.into_iter().map(|(stage, branch)| (branch, stage)).collect();
        let open = || pulls.values().filter(|pull| pull.fate == Fate::Open && stages.contains_key(&pull.base));
        let missing = || open().filter(|pull| !self.mirror.has(&pull.head));
        let wanted: Vec<&Pull> = missing().collect();
        if !wanted.is_empty() {
            let remote = self.tracker.remote()?;
            let fetch = |pulls: &[&Pull]| {
                // A forge moves its own ref a moment after the branch.
                let refs = pulls
                    .iter()
                    .flat_map(|pull| [Some(self.forge.head_ref(pull.number)), pull.branch.clone()])
                    .flatten();
                self.mirror.fetch(&remote, false, |_| refs.collect())
            };
            // If the remote answers at all, one commit that cannot be fetched must not stop the rest.
            if fetch(&wanted).is_err() {
                fetch(&[])?;
                for (pull, error) in wanted.iter().filter_map(|pull| Some((pull, fetch(&[pull]).err()?))) {
                    tracing::warn!("pull request {}: {error}", pull.number);
                }
            }
        }
        for pull in wanted.into_iter().filter(|pull| self.mirror.has(&pull.head)) {
            self.mirror.set_ref(&format!("pulls/{}", pull.number), &pull.head)?;
        }
        Ok(Listing {
            round,
            unfetched: missing().map(|pull| pull.number).collect(),
            pulls,
            stages,
            ..Listing::default()
        })
    }
}
