//! Stores which alerts and commit statuses have been sent, so that a restart loses none of them.
//!
//! Only a crash between sending one and storing that fact repeats it.

use super::Store;
use crate::base::{Digest, Result, locked};
use crate::model::record::{SentAlerts, StatusRecord};

const STATUSES_KEY: &str = "statuses";

impl Store {
    pub fn alerted(&self, receiver: Digest) -> Result<SentAlerts> {
        Ok(self.get(&alerted_key(receiver))?.unwrap_or_default())
    }

    pub fn save_alerted(&self, receiver: Digest, alerted: &SentAlerts) -> Result<()> {
        self.save(&alerted_key(receiver), alerted)
    }

    pub fn statuses(&self) -> Result<Vec<StatusRecord>> {
        Ok(self.get(STATUSES_KEY)?.unwrap_or_default())
    }

    pub fn update_statuses(&self, change: impl FnOnce(&mut Vec<StatusRecord>)) -> Result<()> {
        let _guard = locked(&self.update_lock);
        let before = self.statuses()?;
        let mut statuses = before.clone();
        change(&mut statuses);
        if statuses == before {
            return Ok(());
        }
        self.save(STATUSES_KEY, &statuses)
    }
}

fn alerted_key(receiver: Digest) -> String {
    format!("alerted/{}", receiver.short())
}
