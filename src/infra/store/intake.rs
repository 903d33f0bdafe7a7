//! Stores what was read from Git: the branch heads, the intake record and the ledger of versions.

use std::sync::Arc;

use super::Store;
use super::database::Batch;
use crate::base::{Digest, Result, locked};
use crate::model::catalog::{Ledger, Version, VersionId};
use crate::model::record::{BranchHeads, IntakeRecord};

const BRANCH_HEADS_KEY: &str = "tips";
const INTAKE_KEY: &str = "intake";
const VERSION_PREFIX: &str = "version/";

/// The intake record and the ledger. Both are slow to decode, so the store caches them.
pub type StoredIntake = (Arc<IntakeRecord>, Arc<Ledger>);

impl Store {
    pub fn intake(&self) -> Result<StoredIntake> {
        let mut cache = locked(&self.intake_cache);
        if let Some(cached) = &*cache {
            return Ok(cached.clone());
        }
        let versions: Vec<(VersionId, Version)> = self.scan(VERSION_PREFIX)?;
        let ledger = Arc::new(Ledger(versions.into_iter().collect()));
        let record = self.get(INTAKE_KEY)?.unwrap_or_default();
        Ok(cache.insert((record, ledger)).clone())
    }

    pub fn branch_heads(&self) -> Result<BranchHeads> {
        match self.get(BRANCH_HEADS_KEY)? {
            Some(heads) => Ok(heads),
            // A state folder of format 1 may have the heads only inside its intake record.
            None => Ok(self.get(INTAKE_KEY)?.unwrap_or_default()),
        }
    }

    pub fn save_branch_heads(&self, heads: &BranchHeads) -> Result<()> {
        if self.get::<BranchHeads>(BRANCH_HEADS_KEY)?.as_ref() == Some(heads) {
            return Ok(());
        }
        self.save(BRANCH_HEADS_KEY, heads)
    }

    /// Saves the branch heads, and whatever has changed in the record and the ledger, in one commit.
    pub fn save_intake(&self, heads: &BranchHeads, record: IntakeRecord, ledger: Ledger) -> Result<()> {
        let (old_record, old_ledger) = self.intake()?;
        let mut batch = Batch::default();
        for (id, version) in ledger.changes_from(&old_ledger) {
            self.put(
                &mut batch,
                &format!("{VERSION_PREFIX}{}", Digest::of(id)),
                &(id, version),
            )?;
        }
        if record != *old_record {
            self.put(&mut batch, INTAKE_KEY, &record)?;
        }
        self.put(&mut batch, BRANCH_HEADS_KEY, heads)?;
        self.commit(batch)?;
        *locked(&self.intake_cache) = Some((Arc::new(record), Arc::new(ledger)));
        Ok(())
    }
}
