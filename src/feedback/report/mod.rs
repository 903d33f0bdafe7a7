//! Posts commit statuses and pull request comments to the forge.
//!
//! The store has each status and comment twice: as it should be, and as it was last posted. The reporter posts the
//! difference, so nothing is lost while the forge is down, and a restart repeats nothing.

mod comments;
mod desired;
mod statuses;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::problem::CurrentProblem;
use crate::base::{CommitId, Result};
use crate::infra::forge::{Forge, ForgeError, ForgeResult};
use crate::infra::store::Store;
use crate::model::config::Config;
use crate::model::record::{ReviewRecord, StatusRecord};
use crate::model::resolve::Generation;
use crate::rules::retry::backoff;

/// The longest pause while the forge as a whole is unavailable.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// The longest pause for one post that the forge refuses, as it does for a locked pull request or a protected branch.
const MAX_REFUSAL_BACKOFF: Duration = Duration::from_secs(600);

/// How many times the comment of a pull request that has ended is retried before it is given up.
const MAX_COMMENT_RETRIES: u32 = 10;

/// Keeps the forge's statuses and comments in step with the store.
pub struct Reporter {
    forge: Arc<dyn Forge>,
    config: Arc<Config>,
    store: Arc<Store>,
    generations: watch::Receiver<Arc<Generation>>,
    /// Wakes the posting loop when there may be something new to post.
    store_changed: Notify,
    /// The posts that the forge has refused. The lock is kept while posting, so only one caller posts at a time.
    retries: Mutex<HashMap<PostKey, Retry>>,
    pub problem: CurrentProblem,
}

/// Something that is waiting to be posted.
enum Post {
    Comment(Arc<ReviewRecord>),
    Status(Box<StatusRecord>),
}

/// Identifies a comment or status, whatever its current text.
#[derive(PartialEq, Eq, Hash)]
enum PostKey {
    Comment { pull: u64 },
    Status { commit: CommitId, context: String },
}

impl PostKey {
    fn of_comment(review: &ReviewRecord) -> Self {
        Self::Comment { pull: review.number }
    }

    fn of_status(status: &StatusRecord) -> Self {
        Self::Status {
            commit: status.commit.clone(),
            context: status.context.clone(),
        }
    }
}

/// When a refused post is tried again.
struct Retry {
    /// How many retries have failed, not counting the first attempt.
    failed_retries: u32,
    not_before: Instant,
}

impl Reporter {
    pub fn new(
        forge: Arc<dyn Forge>,
        config: Arc<Config>,
        store: Arc<Store>,
        generations: watch::Receiver<Arc<Generation>>,
    ) -> Self {
        Self {
            forge,
            config,
            store,
            generations,
            store_changed: Notify::new(),
            retries: Mutex::default(),
            problem: CurrentProblem::default(),
        }
    }

    /// Keeps the forge up to date, and never returns.
    ///
    /// Statuses are worked out and posted in separate loops, so that a slow forge makes no commit miss its result.
    pub async fn run(&self) {
        tokio::join!(self.update_loop(), self.posting_loop());
    }

    async fn update_loop(&self) {
        let mut generations = self.generations.clone();
        let mut revisions = self.store.revisions();
        let mut reviews = self.store.watch_reviews();
        loop {
            let started = Instant::now();
            // After a failure, the next change causes another attempt.
            let _ = self.update_desired_statuses();
            self.store_changed.notify_one();
            // Each update reads every environment, and many runs end at once, so pause in proportion to the cost.
            sleep((started.elapsed() * 10).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
            tokio::select! {
                Ok(()) = generations.changed() => {}
                Ok(()) = revisions.changed() => {}
                Ok(()) = reviews.changed() => {}
            }
        }
    }

    async fn posting_loop(&self) {
        let mut failures = 0;
        loop {
            match self.post_all_due().await {
                Ok(first_refusal) => {
                    if let Some(refusal) = first_refusal {
                        tracing::warn!("{}", refusal.error);
                        self.problem.set(Some(refusal.error), &self.store);
                    } else if self.retries.lock().await.is_empty() {
                        self.problem.set(None, &self.store);
                    }
                    self.wait_for_change_or_retry().await;
                    failures = 0;
                }
                Err(refusal) => {
                    if failures == 0 {
                        tracing::warn!("{}", refusal.error);
                    }
                    self.problem.set(Some(refusal.error), &self.store);
                    let requested_pause = refusal.pause.unwrap_or_default();
                    sleep(backoff(Duration::from_secs(1), failures, MAX_BACKOFF).max(requested_pause)).await;
                    failures += 1;
                }
            }
        }
    }

    async fn wait_for_change_or_retry(&self) {
        let next_retry = self.retries.lock().await.values().map(|retry| retry.not_before).min();
        let deadline = next_retry.unwrap_or(Instant::now() + MAX_REFUSAL_BACKOFF);
        let _ = timeout_at(deadline, self.store_changed.notified()).await;
    }

    /// Tries once to post everything, for a command that is about to exit. The next command posts whatever fails.
    pub async fn flush(&self) -> Result<()> {
        self.update_desired_statuses()?;
        match self.post_all_due().await? {
            Some(refusal) => Err(refusal.error),
            None => Ok(()),
        }
    }

    /// Posts everything that is due. Fails if the forge as a whole is unavailable.
    ///
    /// If the forge refuses only one post, that post is retried later and the others go on. The first such refusal that
    /// is not a repeat is returned.
    async fn post_all_due(&self) -> ForgeResult<Option<ForgeError>> {
        let mut retries = self.retries.lock().await;
        let mut first_refusal = None;
        while let Some(post) = self.next_post(&retries)? {
            // A forge that knows more than the disk would look like a state folder that has gone back in time.
            self.store.saved().await?;
            let (key, result) = match &post {
                Post::Comment(review) => (PostKey::of_comment(review), self.post_comment(review).await),
                Post::Status(status) => (PostKey::of_status(status), self.post_status(status).await),
            };
            let failed_retries = retries.remove(&key).map_or(0, |retry| retry.failed_retries + 1);
            let Err(refusal) = result else { continue };
            if refusal.status.is_none() {
                return Err(refusal);
            }
            if let PostKey::Comment { pull } = key
                && failed_retries >= MAX_COMMENT_RETRIES
            {
                self.forget_review_if_over(pull)?;
            }
            let not_before = Instant::now() + backoff(Duration::from_secs(2), failed_retries, MAX_REFUSAL_BACKOFF);
            retries.insert(
                key,
                Retry {
                    failed_retries,
                    not_before,
                },
            );
            if failed_retries == 0 {
                first_refusal.get_or_insert(refusal);
            }
        }
        // A retry that is due but was not made is for something that no longer needs posting.
        retries.retain(|_, retry| retry.not_before > Instant::now());
        Ok(first_refusal)
    }

    /// Chooses what to post next.
    ///
    /// The statuses of syncs come first. A pull request's comment comes before its statuses, so that a green status
    /// always has its plan beside it.
    fn next_post(&self, retries: &HashMap<PostKey, Retry>) -> Result<Option<Post>> {
        let is_due = |key: PostKey| retries.get(&key).is_none_or(|retry| retry.not_before <= Instant::now());
        let mut due_statuses = self.store.statuses()?;
        due_statuses.retain(|status| is_due(PostKey::of_status(status)));
        let status = statuses::next_to_post(due_statuses);
        if !status.as_ref().is_some_and(statuses::is_about_sync) {
            let mut reviews = self.store.reviews().into_values();
            if let Some(review) =
                reviews.find(|review| is_due(PostKey::of_comment(review)) && review.unposted_comment().is_some())
            {
                return Ok(Some(Post::Comment(review)));
            }
        }
        Ok(status.map(Box::new).map(Post::Status))
    }

    fn forget_review_if_over(&self, pull: u64) -> Result<()> {
        self.store.update_review(pull, |review| {
            if review.as_ref().is_some_and(|review| review.is_finished) {
                *review = None;
            }
        })
    }
}
