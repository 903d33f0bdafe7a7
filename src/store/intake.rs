//! What was learnt from Git: the branches' tips, the intake record and the ledger.

use std::sync::Arc;

use super::{Batch, Store, locked};
use crate::base::{Digest, Result};
use crate::catalog::{Ledger, Version, VersionId};
use crate::record::{IntakeRecord, Tips};

/// Both are slow to decode, so they are kept once they have been.
pub type Learnt = (Arc<IntakeRecord>, Arc<Ledger>);

impl Store {
    pub fn intake(&self) -> Result<Learnt> {
        let mut kept = locked(&self.learnt);
        if let Some(learnt) = &*kept {
            return Ok(learnt.clone());
        }
        let versions: Vec<(VersionId, Version)> = self.scan("version/")?;
        let learnt = (self.get("intake")?.unwrap_or_default(), Arc::new(Ledger(versions.into_iter().collect())));
        Ok(kept.insert(learnt).clone())
    }

    /// A folder that has no such record has them inside the intake record.
    pub fn tips(&self) -> Result<Tips> {
        self.get("tips")?.map_or_else(|| Ok(self.get("intake")?.unwrap_or_default()), Ok)
    }

    pub fn save_tips(&self, tips: &Tips) -> Result<()> {
        self.put_one("tips", tips)
    }

    /// Writes whatever differs, in one step.
    pub fn save_intake(&self, tips: &Tips, record: IntakeRecord, ledger: Ledger) -> Result<()> {
        let ((old_record, old_ledger), mut batch) = (self.intake()?, Batch::default());
        let standing = |version: &Version| (version.standing, version.disabled_in_place);
        for (id, version) in
            ledger.0.iter().filter(|(id, version)| old_ledger.0.get(id).map(standing) != Some(standing(version)))
        {
            self.put(&mut batch, &format!("version/{}", Digest::of(id)), &(id, version))?;
        }
        if record != *old_record {
            self.put(&mut batch, "intake", &record)?;
        }
        if self.get::<Tips>("tips")?.as_ref() != Some(tips) {
            self.put(&mut batch, "tips", tips)?;
        }
        self.commit(batch)?;
        *locked(&self.learnt) = Some((Arc::new(record), Arc::new(ledger)));
        Ok(())
    }
}
