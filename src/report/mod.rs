//! Posts the difference between what the records say and what the forge was last told.

mod comments;
mod statuses;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::base::Result;
use crate::forge::{Answer, Forge};
use crate::gate::retry::backoff;
use crate::record::SYNC_CONTEXT;
use crate::resolve::Generation;
use crate::store::Store;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// For a comment that the forge refuses, as on a locked pull request.
const REFUSED_PAUSE: Duration = Duration::from_secs(600);

pub struct Reporter {
    forge: Arc<dyn Forge>,
    store: Arc<Store>,
    generations: watch::Receiver<Arc<Generation>>,
    has_news: Notify,
    /// When each refused comment may be tried again. It is held while posting.
    refused: Mutex<HashMap<u64, Instant>>,
}

impl Reporter {
    pub fn new(forge: Arc<dyn Forge>, store: Arc<Store>, generations: watch::Receiver<Arc<Generation>>) -> Self {
        Self { forge, store, generations, has_news: Notify::new(), refused: Mutex::default() }
    }

    /// Never ends. Judging and posting run apart, so that a slow forge makes no commit miss its result.
    pub async fn run(&self) {
        let judging = async {
            let (mut generations, mut revisions, mut reviews) =
                (self.generations.clone(), self.store.revisions(), self.store.watch_reviews());
            loop {
                let _ = self.judge();
                self.has_news.notify_one();
                // Many environments end at once, and each would cost a look at all of them.
                sleep(Duration::from_millis(20)).await;
                tokio::select! {
                    Ok(()) = generations.changed() => {}
                    Ok(()) = revisions.changed() => {}
                    Ok(()) = reviews.changed() => {}
                }
            }
        };
        let posting = async {
            let mut failures = 0;
            loop {
                let Err(refusal) = self.post().await else {
                    failures = 0;
                    let _ = timeout(REFUSED_PAUSE, self.has_news.notified()).await;
                    continue;
                };
                if failures == 0 {
                    tracing::warn!("{}", refusal.error);
                }
                sleep(
                    backoff(Duration::from_secs(1), failures, LONGEST_BACKOFF).max(refusal.pause.unwrap_or_default()),
                )
                .await;
                failures += 1;
            }
        };
        tokio::join!(judging, posting);
    }

    /// One try, for a command that is about to exit. What fails is posted by the next.
    pub async fn flush(&self) -> Result<()> {
        self.judge()?;
        Ok(self.post().await?)
    }

    /// What runs comes first. A comment goes before its statuses, so that a green one has its plan beside it.
    async fn post(&self) -> Answer<()> {
        let mut refused = self.refused.lock().await;
        loop {
            refused.retain(|_, until| *until > Instant::now());
            let due =
                self.store.statuses()?.into_iter().filter(|status| status.posted.as_ref() != Some(&status.desired));
            let status = due.min_by_key(|status| {
                (!status.context.starts_with(SYNC_CONTEXT), status.context == SYNC_CONTEXT && status.posted.is_some())
            });
            let review = self
                .store
                .reviews()
                .into_values()
                .find(|review| !refused.contains_key(&review.number) && review.unposted().is_some());
            match (status, review) {
                (Some(status), None) => self.post_status(&status).await?,
                (Some(status), _) if status.context.starts_with(SYNC_CONTEXT) => self.post_status(&status).await?,
                (_, Some(review)) => match self.post_comment(&review).await {
                    Err(refusal) if refusal.status.is_some() => {
                        tracing::warn!("cannot comment on pull request {}: {}", review.number, refusal.error);
                        refused.insert(review.number, Instant::now() + REFUSED_PAUSE);
                        if review.is_over {
                            self.store
                                .update_review(review.number, |ended| drop(ended.take_if(|ended| ended.is_over)))?;
                        }
                    }
                    other => other?,
                },
                (None, None) => return Ok(()),
            }
        }
    }
}
