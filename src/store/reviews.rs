//! Pull requests, and the promotions that we propose.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::{Batch, Store, locked};
use crate::base::{EnvId, Result};
use crate::record::{ProposalRecord, ReviewRecord};

pub type Reviews = BTreeMap<u64, Arc<ReviewRecord>>;

impl Store {
    /// Wakes when any changes.
    pub fn watch_reviews(&self) -> watch::Receiver<Reviews> {
        self.reviews.subscribe()
    }

    pub fn reviews(&self) -> Reviews {
        self.reviews.borrow().clone()
    }

    pub fn review(&self, number: u64) -> Option<Arc<ReviewRecord>> {
        self.reviews.borrow().get(&number).cloned()
    }

    /// Leaves `posted` as the reporter last wrote it.
    pub fn save_review(&self, review: &ReviewRecord) -> Result<()> {
        self.update_review(review.number, |old| {
            *old = Some(ReviewRecord { posted: old.take().and_then(|old| old.posted), ..review.clone() })
        })
    }

    pub fn update_review(&self, number: u64, change: impl FnOnce(&mut Option<ReviewRecord>)) -> Result<()> {
        let _updating = locked(&self.updating);
        let before = self.review(number);
        let (mut review, mut batch, key) = (before.as_deref().cloned(), Batch::default(), format!("review/{number}"));
        change(&mut review);
        match &review {
            _ if review.as_ref() == before.as_deref() => return Ok(()),
            Some(review) => self.put(&mut batch, &key, review)?,
            None => batch.remove(key),
        }
        self.commit(batch)?;
        self.reviews.send_modify(|all| match review {
            Some(review) => drop(all.insert(number, Arc::new(review))),
            None => drop(all.remove(&number)),
        });
        Ok(())
    }

    /// The id of the user that our last comment appeared under.
    pub fn forge_user(&self) -> Result<Option<i64>> {
        self.get("forge-user")
    }

    pub fn set_forge_user(&self, id: i64) -> Result<()> {
        if self.forge_user()? == Some(id) { Ok(()) } else { self.put_one("forge-user", &id) }
    }

    pub fn proposals(&self) -> Result<BTreeMap<EnvId, ProposalRecord>> {
        Ok(self.get("proposals")?.unwrap_or_default())
    }

    pub fn set_proposal(&self, id: &EnvId, proposal: Option<ProposalRecord>) -> Result<()> {
        let mut all = self.proposals()?;
        if all.remove(id) == proposal {
            return Ok(());
        }
        all.extend(proposal.map(|proposal| (id.clone(), proposal)));
        self.put_one("proposals", &all)
    }
}
