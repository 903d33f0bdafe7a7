//! Posts the difference between what the records say and what the forge was last told.

mod comments;
mod statuses;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::base::{CommitId, Result};
use crate::config::Config;
use crate::forge::{Answer, Forge, Refusal};
use crate::gate::retry::backoff;
use crate::record::SYNC_CONTEXT;
use crate::resolve::Generation;
use crate::store::Store;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// For the comment of a pull request that has ended.
const MOST_TRIES: u32 = 10;

/// The longest, for one post that the forge refuses, as on a locked pull request or a protected branch.
const REFUSED_PAUSE: Duration = Duration::from_secs(600);

#[derive(PartialEq, Eq, Hash)]
enum Post {
    Comment(u64),
    Status(CommitId, String),
}

pub struct Reporter {
    forge: Arc<dyn Forge>,
    config: Arc<Config>,
    store: Arc<Store>,
    generations: watch::Receiver<Arc<Generation>>,
    has_news: Notify,
    /// How often each has been refused, and when it is tried again. It is held while posting.
    refused: Mutex<HashMap<Post, (u32, Instant)>>,
}

impl Reporter {
    pub fn new(
        forge: Arc<dyn Forge>,
        config: Arc<Config>,
        store: Arc<Store>,
        generations: watch::Receiver<Arc<Generation>>,
    ) -> Self {
        Self { forge, config, store, generations, has_news: Notify::new(), refused: Mutex::default() }
    }

    /// Never ends. Judging and posting run apart, so that a slow forge makes no commit miss its result.
    pub async fn run(&self) {
        let judging = async {
            let (mut generations, mut revisions, mut reviews) =
                (self.generations.clone(), self.store.revisions(), self.store.watch_reviews());
            loop {
                let started = Instant::now();
                let _ = self.judge();
                self.has_news.notify_one();
                // Many environments end at once, and each would cost a look at all of them.
                sleep((started.elapsed() * 10).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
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
                let refusal = match self.post().await {
                    Ok(single) => {
                        single.iter().for_each(|refusal| tracing::warn!("{}", refusal.error));
                        let again = self.refused.lock().await.values().map(|(_, until)| *until).min();
                        let _ =
                            timeout_at(again.unwrap_or(Instant::now() + REFUSED_PAUSE), self.has_news.notified()).await;
                        failures = 0;
                        continue;
                    }
                    Err(refusal) => refusal,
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
        self.post().await?.map_or(Ok(()), |refusal| Err(refusal.error))
    }

    /// What runs comes first. A comment goes before its statuses, so that a green one has its plan beside it.
    /// Returns the first refusal that was about one post alone, which holds up no other.
    async fn post(&self) -> Answer<Option<Refusal>> {
        let (mut refused, mut first) = (self.refused.lock().await, None);
        loop {
            let is_due = |post: Post| refused.get(&post).is_none_or(|(_, until)| *until <= Instant::now());
            let mut all = self.store.statuses()?;
            all.retain(|status| is_due(Post::Status(status.commit.clone(), status.context.clone())));
            let status = statuses::next(all);
            let is_urgent = status.as_ref().is_some_and(|status| status.context.starts_with(SYNC_CONTEXT));
            let mut reviews = self.store.reviews().into_values().filter(|_| !is_urgent);
            let (post, answer) = match (
                reviews.find(|review| is_due(Post::Comment(review.number)) && review.unposted().is_some()),
                status,
            ) {
                (Some(review), _) => (Post::Comment(review.number), self.post_comment(&review).await),
                (None, Some(status)) => {
                    (Post::Status(status.commit.clone(), status.context.clone()), self.post_status(&status).await)
                }
                (None, None) => {
                    refused.retain(|_, (_, until)| *until > Instant::now());
                    return Ok(first);
                }
            };
            let failures = refused.remove(&post).map_or(0, |(failures, _)| failures + 1);
            match answer {
                Err(refusal) if refusal.status.is_some() => {
                    if let (Post::Comment(number), MOST_TRIES..) = (&post, failures) {
                        self.store.update_review(*number, |review| drop(review.take_if(|review| review.is_over)))?;
                    }
                    refused.insert(
                        post,
                        (failures, Instant::now() + backoff(Duration::from_secs(2), failures, REFUSED_PAUSE)),
                    );
                    first = first.or(Some(refusal).filter(|_| failures == 0));
                }
                other => other?,
            }
        }
    }
}
