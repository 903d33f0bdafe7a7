//! Stores checkpoints: the inputs with which an environment was last healthy, and to which a rollback can return.

use super::Store;
use super::database::{Batch, env_key, next_timed_key};
use crate::base::{EnvId, Result, Timestamp};
use crate::model::record::Checkpoint;

const CHECKPOINTS: &str = "healthy";
const MAX_CHECKPOINTS: usize = 10;

pub(super) fn checkpoint_prefix(id: &EnvId) -> String {
    env_key(CHECKPOINTS, id) + "/"
}

impl Store {
    /// Returns an environment's checkpoints, newest first.
    pub fn checkpoints(&self, id: &EnvId) -> Result<Vec<Checkpoint>> {
        let mut checkpoints = self.scan(&checkpoint_prefix(id))?;
        checkpoints.reverse();
        Ok(checkpoints)
    }

    /// Marks the checkpoints that are newer than `after` as abandoned.
    pub fn abandon_checkpoints(&self, id: &EnvId, after: Timestamp) -> Result<()> {
        let mut batch = Batch::default();
        for key in self.keys(&checkpoint_prefix(id))? {
            if let Some(mut checkpoint) = self.get::<Checkpoint>(&key)?
                && checkpoint.at > after
                && !checkpoint.is_abandoned
            {
                checkpoint.is_abandoned = true;
                self.put(&mut batch, &key, &checkpoint)?;
            }
        }
        self.commit(batch)
    }

    /// Adds a checkpoint in place of any earlier one with the same inputs, and drops the oldest beyond the limit.
    pub(super) fn add_checkpoint(&self, batch: &mut Batch, id: &EnvId, checkpoint: &Checkpoint) -> Result<()> {
        let short_id = checkpoint.id.short();
        let prefix = checkpoint_prefix(id);
        let earlier_keys = self.keys(&prefix)?;
        // The new checkpoint counts toward the limit.
        let mut kept = 1;
        for key in earlier_keys.iter().rev() {
            if key.ends_with(&short_id) || kept == MAX_CHECKPOINTS {
                batch.remove(key);
            } else {
                kept += 1;
            }
        }
        let key = next_timed_key(&prefix, &earlier_keys, checkpoint.at);
        self.put(batch, &format!("{key}-{short_id}"), checkpoint)
    }

    pub(super) fn copy_checkpoints(&self, batch: &mut Batch, from: &EnvId, to: &EnvId) -> Result<()> {
        let old_prefix = checkpoint_prefix(from);
        for key in self.keys(&old_prefix)? {
            if let Some(checkpoint) = self.get::<Checkpoint>(&key)? {
                self.put(
                    batch,
                    &key.replacen(&old_prefix, &checkpoint_prefix(to), 1),
                    &checkpoint,
                )?;
            }
        }
        Ok(())
    }
}
