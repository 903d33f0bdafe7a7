//! Posts the difference between what the records say of each commit and what the forge was last told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use tokio::sync::{Notify, watch};

use crate::base::{CommitId, Diagnostic, Result};
use crate::forge::{Forge, Refusal};
use crate::gate::retry::backoff;
use crate::record::{CommitStatus, StatusRecord, Verdict};
use crate::resolve::{Generation, Head};
use crate::store::Store;
use crate::view::{commit_status, overtaken};

const CONTEXT: &str = "trueup/sync";
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// While a forge is down, at most this many commits wait for their status.
const BACKLOG: usize = 500;

pub struct Reporter {
    forge: Box<dyn Forge>,
    store: Arc<Store>,
    generations: watch::Receiver<Arc<Generation>>,
    has_news: Notify,
    posting: tokio::sync::Mutex<()>,
}

impl Reporter {
    pub fn new(forge: Box<dyn Forge>, store: Arc<Store>, generations: watch::Receiver<Arc<Generation>>) -> Self {
        Self { forge, store, generations, has_news: Notify::new(), posting: Default::default() }
    }

    /// Never ends. Judging and posting run apart, so that a slow forge makes no commit miss its result.
    pub async fn run(&self) {
        let judging = async {
            let (mut generations, mut revisions) = (self.generations.clone(), self.store.revisions());
            loop {
                if self.judge().unwrap_or(false) {
                    self.has_news.notify_one();
                }
                // Many environments end at once, and each would cost a look at all of them.
                tokio::time::sleep(Duration::from_millis(20)).await;
                tokio::select! {
                    Ok(()) = generations.changed() => {}
                    Ok(()) = revisions.changed() => {}
                }
            }
        };
        let posting = async {
            let mut failures = 0;
            loop {
                let Err((error, asked)) = self.post().await else {
                    failures = 0;
                    self.has_news.notified().await;
                    continue;
                };
                if failures == 0 {
                    tracing::warn!("{error}");
                }
                let pause = backoff(Duration::from_secs(1), failures, LONGEST_BACKOFF);
                tokio::time::sleep(asked.map_or(pause, |asked| asked.clamp(pause, Duration::from_secs(3600)))).await;
                failures += 1;
            }
        };
        tokio::join!(judging, posting);
    }

    /// One try, for a command that is about to exit. What fails is posted by the next.
    pub async fn flush(&self) -> Result<()> {
        self.judge()?;
        self.post().await.map_err(|(error, _)| error)
    }

    /// Returns whether any status changed.
    fn judge(&self) -> Result<bool> {
        let generation = self.generations.borrow().clone();
        // A failed fetch says nothing about the commit that was read before it.
        if generation.is_stale || generation.heads.is_empty() {
            return Ok(false);
        }
        let mut heads: BTreeMap<&CommitId, Vec<&Head>> = BTreeMap::new();
        generation
            .heads
            .iter()
            .filter_map(|head| Some((head.commit.as_ref()?, head)))
            .for_each(|(commit, head)| heads.entry(commit).or_default().push(head));
        let records = self.store.envs();
        self.store.update_statuses(|statuses| {
            for status in statuses
                .iter_mut()
                .filter(|status| !heads.contains_key(&status.commit) && status.desired.verdict == Verdict::Pending)
            {
                status.desired = overtaken();
            }
            for (commit, heads) in &heads {
                let desired = commit_status(heads, &generation, &records);
                match statuses.iter_mut().find(|status| status.commit == **commit) {
                    Some(status) => status.desired = desired,
                    None => statuses.push(StatusRecord {
                        commit: (*commit).clone(),
                        since: Utc::now(),
                        desired,
                        posted: None,
                    }),
                }
            }
            statuses
                .retain(|status| heads.contains_key(&status.commit) || status.posted.as_ref() != Some(&status.desired));
            while statuses.len() > BACKLOG
                && let Some(oldest) = statuses.iter().position(|status| status.posted.is_none())
            {
                statuses.remove(oldest);
            }
        })
    }

    async fn post(&self) -> Result<(), (Diagnostic, Option<Duration>)> {
        let _alone = self.posting.lock().await;
        let stored = |error| (error, None);
        while let Some(status) = self
            .store
            .statuses()
            .map_err(stored)?
            .into_iter()
            .find(|status| status.posted.as_ref() != Some(&status.desired))
        {
            // Whoever follows a commit sees it begin, however quickly it ends.
            let begins = status.posted.is_none() && status.desired.verdict == Verdict::Success;
            let mut next = if begins { CommitStatus::syncing() } else { status.desired.clone() };
            match self.forge.post_status(&status.commit, CONTEXT, &next).await {
                Ok(()) => {}
                Err(Refusal::NoSuchCommit) => next = status.desired.clone(),
                Err(Refusal::ForNow(error, pause)) => return Err((error, pause)),
            }
            let note = |all: &mut Vec<StatusRecord>| {
                all.iter_mut().filter(|one| one.commit == status.commit).for_each(|one| one.posted = Some(next.clone()))
            };
            self.store.update_statuses(note).map_err(stored)?;
        }
        Ok(())
    }
}
