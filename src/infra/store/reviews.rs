//! Stores what is known of pull requests, and the promotions that trueup has proposed.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::Store;
use super::database::Batch;
use crate::base::{EnvId, Result, locked};
use crate::model::record::{ProposalRecord, ReviewRecord, UpdateRecord};
use crate::view::PreviewReport;

const REVIEW_PREFIX: &str = "review/";
const PREVIEW_PREFIX: &str = "preview/";
const FORGE_USER_KEY: &str = "forge-user";
const PROPOSALS_KEY: &str = "proposals";
const UPDATES_KEY: &str = "updates";

/// The records of pull requests, by number.
pub type Reviews = BTreeMap<u64, Arc<ReviewRecord>>;

impl Store {
    pub(super) fn load_reviews(&self) -> Result<Reviews> {
        let reviews: Vec<Arc<ReviewRecord>> = self.scan(REVIEW_PREFIX)?;
        Ok(reviews.into_iter().map(|review| (review.number, review)).collect())
    }

    /// Returns a receiver that wakes when any review changes.
    pub fn watch_reviews(&self) -> watch::Receiver<Reviews> {
        self.reviews.subscribe()
    }

    pub fn reviews(&self) -> Reviews {
        self.reviews.borrow().clone()
    }

    pub fn review(&self, number: u64) -> Option<Arc<ReviewRecord>> {
        self.reviews.borrow().get(&number).cloned()
    }

    /// Saves `review`, but leaves its `posted` field as the reporter last wrote it.
    pub fn save_review(&self, review: &ReviewRecord) -> Result<()> {
        self.update_review(review.number, |stored| {
            let posted = stored.take().and_then(|old| old.posted);
            *stored = Some(ReviewRecord {
                posted,
                ..review.clone()
            });
        })
    }

    /// Changes a review's record. `change` removes the record by setting it to `None`.
    pub fn update_review(&self, number: u64, change: impl FnOnce(&mut Option<ReviewRecord>)) -> Result<()> {
        let _guard = locked(&self.update_lock);
        let before = self.review(number);
        let mut review = before.as_deref().cloned();
        change(&mut review);
        if review.as_ref() == before.as_deref() {
            return Ok(());
        }
        let key = format!("{REVIEW_PREFIX}{number}");
        let mut batch = Batch::default();
        match &review {
            Some(review) => self.put(&mut batch, &key, review)?,
            None => {
                batch.remove(&key);
                batch.remove(&format!("{PREVIEW_PREFIX}{number}"));
            }
        }
        self.commit(batch)?;
        self.reviews.send_modify(|reviews| {
            match review {
                Some(review) => reviews.insert(number, Arc::new(review)),
                None => reviews.remove(&number),
            };
        });
        Ok(())
    }

    /// Returns the last preview of a pull request. It is kept for as long as the pull request's record.
    pub fn preview(&self, number: u64) -> Result<Option<PreviewReport>> {
        self.get(&format!("{PREVIEW_PREFIX}{number}"))
    }

    pub fn save_preview(&self, number: u64, preview: &PreviewReport) -> Result<()> {
        self.save(&format!("{PREVIEW_PREFIX}{number}"), preview)?;
        self.notify_changed();
        Ok(())
    }

    /// Returns the id of the forge user under which trueup's last comment appeared.
    pub fn forge_user(&self) -> Result<Option<i64>> {
        self.get(FORGE_USER_KEY)
    }

    pub fn set_forge_user(&self, id: i64) -> Result<()> {
        if self.forge_user()? == Some(id) {
            return Ok(());
        }
        self.save(FORGE_USER_KEY, &id)
    }

    pub fn update_record(&self, stage: &str) -> Result<Option<UpdateRecord>> {
        let mut records: BTreeMap<String, UpdateRecord> = self.get(UPDATES_KEY)?.unwrap_or_default();
        Ok(records.remove(stage))
    }

    pub fn set_update_record(&self, stage: &str, record: Option<UpdateRecord>) -> Result<()> {
        let mut records: BTreeMap<String, UpdateRecord> = self.get(UPDATES_KEY)?.unwrap_or_default();
        match record {
            Some(record) => records.insert(stage.to_owned(), record),
            None => records.remove(stage),
        };
        self.save(UPDATES_KEY, &records)
    }

    pub fn proposals(&self) -> Result<BTreeMap<EnvId, ProposalRecord>> {
        Ok(self.get(PROPOSALS_KEY)?.unwrap_or_default())
    }

    pub fn set_proposal(&self, id: &EnvId, proposal: Option<ProposalRecord>) -> Result<()> {
        let mut proposals = self.proposals()?;
        if proposals.get(id) == proposal.as_ref() {
            return Ok(());
        }
        match proposal {
            Some(proposal) => proposals.insert(id.clone(), proposal),
            None => proposals.remove(id),
        };
        self.save(PROPOSALS_KEY, &proposals)
    }
}
