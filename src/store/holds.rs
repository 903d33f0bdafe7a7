//! Suspensions, rollbacks and other orders of an incident, and each environment's last healthy inputs.

use std::sync::Arc;

use super::tables::key;
use super::{Batch, Store, locked};
use crate::base::{EnvId, Result, Timestamp};
use crate::record::{Checkpoint, Hold, Holds};

const CHECKPOINTS_KEPT: usize = 10;

pub(super) fn checkpoint_prefix(id: &EnvId) -> String {
    key("healthy", id) + "/"
}

impl Store {
    pub fn holds(&self) -> Arc<Holds> {
        locked(&self.holds).clone()
    }

    pub fn update_holds(&self, change: impl FnOnce(&mut Holds)) -> Result<()> {
        let _updating = locked(&self.updating);
        let before = self.holds();
        let mut holds = (*before).clone();
        change(&mut holds);
        holds.envs.retain(|_, hold| *hold != Hold::default());
        if holds != *before {
            self.put_one("holds", &holds)?;
            *locked(&self.holds) = Arc::new(holds);
            self.announce();
        }
        Ok(())
    }

    /// The newest first.
    pub fn checkpoints(&self, id: &EnvId) -> Result<Vec<Checkpoint>> {
        self.scan(&checkpoint_prefix(id)).map(|all| all.into_iter().rev().collect())
    }

    pub fn abandon_checkpoints(&self, id: &EnvId, after: Timestamp) -> Result<()> {
        let mut batch = Batch::default();
        for later in self.checkpoints(id)?.into_iter().filter(|one| one.at > after && !one.is_abandoned) {
            self.put_checkpoint(&mut batch, id, &Checkpoint { is_abandoned: true, ..later })?;
        }
        self.commit(batch)
    }

    /// It takes the place of an earlier one with the same inputs.
    pub(super) fn add_checkpoint(&self, batch: &mut Batch, id: &EnvId, checkpoint: &Checkpoint) -> Result<()> {
        let (all, ending) = (self.keys(&checkpoint_prefix(id))?, checkpoint.id.short());
        let (same, others): (Vec<_>, Vec<_>) = all.iter().rev().partition(|key| key.ends_with(&ending));
        same.into_iter().chain(others.into_iter().skip(CHECKPOINTS_KEPT - 1)).for_each(|key| batch.remove(key));
        self.put_checkpoint(batch, id, checkpoint)
    }

    pub(super) fn put_checkpoint(&self, batch: &mut Batch, id: &EnvId, checkpoint: &Checkpoint) -> Result<()> {
        let (at, ending) = (checkpoint.at.timestamp_micros(), checkpoint.id.short());
        self.put(batch, &format!("{}{at:020}-{ending}", checkpoint_prefix(id)), checkpoint)
    }
}
