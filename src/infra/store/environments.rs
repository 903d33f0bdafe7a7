//! Stores each environment's record and release history, and renames or removes all that belongs to an environment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Store;
use super::checkpoints::checkpoint_prefix;
use super::database::{Batch, env_key};
use super::env_parts::{ENVS, parts_prefix};
use super::health::DEGRADED_SINCE;
use super::requests::{APPROVALS, QUEUED_ACTIONS, REJECTIONS};
use crate::base::{EnvId, Result, locked};
use crate::model::record::{EnvRecord, Release};
use crate::model::resolve::Blueprint;

const RELEASES: &str = "releases";

/// The tables whose records are removed together with their environment.
const REMOVED_WITH_ENV: [&str; 6] = [ENVS, APPROVALS, REJECTIONS, QUEUED_ACTIONS, RELEASES, DEGRADED_SINCE];

impl Store {
    pub(super) fn load_envs(&self) -> Result<BTreeMap<EnvId, Arc<EnvRecord>>> {
        let mut records = BTreeMap::new();
        for mut record in self.scan::<EnvRecord>(&format!("{ENVS}/"))? {
            self.load_parts(&mut record)?;
            records.insert(record.id.clone(), Arc::new(record));
        }
        Ok(records)
    }

    pub fn env(&self, id: &EnvId) -> Option<Arc<EnvRecord>> {
        locked(&self.envs).get(id).cloned()
    }

    pub fn envs(&self) -> BTreeMap<EnvId, Arc<EnvRecord>> {
        locked(&self.envs).clone()
    }

    /// Returns the records in the order of their ids. With many environments, this is far cheaper than `envs`.
    pub fn records(&self) -> Vec<Arc<EnvRecord>> {
        locked(&self.envs).values().cloned().collect()
    }

    pub fn env_ids(&self) -> Arc<BTreeSet<EnvId>> {
        let envs = locked(&self.envs);
        let mut ids = locked(&self.env_ids);
        if !envs.keys().eq(ids.iter()) {
            *ids = Arc::new(envs.keys().cloned().collect());
        }
        ids.clone()
    }

    /// Writes the parts of the record that differ from the stored one.
    pub fn save_env(&self, record: &EnvRecord) -> Result<()> {
        let mut batch = Batch::default();
        self.put_env(&mut batch, self.env(&record.id).as_deref(), record)?;
        let has_changed = !batch.is_empty();
        self.commit(batch)?;
        // An equal record is cached too, so that the caller and the cache go on sharing their deployments.
        let cached = Arc::new(record.clone());
        locked(&self.envs).insert(record.id.clone(), cached);
        if has_changed {
            self.notify_changed();
        }
        Ok(())
    }

    /// Saves a record whose resources have been renamed, or whose id was `old_id`. Its claims and its history move in
    /// the same commit.
    pub fn rename(&self, old_id: Option<&EnvId>, record: &EnvRecord) -> Result<()> {
        let mut batch = Batch::default();
        if let Some(old_id) = old_id {
            self.move_history(&mut batch, old_id, &record.id)?;
        }
        self.put_env(&mut batch, self.env(&record.id).as_deref(), record)?;
        self.commit_with_renamed_owners(batch, record)?;

        let mut envs = locked(&self.envs);
        if let Some(old_id) = old_id {
            envs.remove(old_id);
        }
        envs.insert(record.id.clone(), Arc::new(record.clone()));
        drop(envs);
        self.notify_changed();

        match old_id {
            Some(old_id) => self.clear_controls_except_suspension(old_id),
            None => Ok(()),
        }
    }

    /// Moves releases, queued actions, checkpoints and runs to a new id. Approvals and rejections are dropped.
    fn move_history(&self, batch: &mut Batch, from: &EnvId, to: &EnvId) -> Result<()> {
        self.remove_records_of(batch, from)?;
        self.put(batch, &env_key(RELEASES, to), &self.releases(from)?)?;
        self.put(batch, &env_key(QUEUED_ACTIONS, to), &self.queued_actions(from)?)?;
        self.copy_checkpoints(batch, from, to)?;
        self.move_runs(batch, from, to)
    }

    /// Removes an environment. Its runs stay, as the record of what was destroyed.
    pub fn remove_env(&self, id: &EnvId) -> Result<()> {
        let mut batch = Batch::default();
        self.remove_records_of(&mut batch, id)?;
        self.commit(batch)?;
        locked(&self.envs).remove(id);
        self.notify_changed();
        self.clear_controls_except_suspension(id)
    }

    fn remove_records_of(&self, batch: &mut Batch, id: &EnvId) -> Result<()> {
        locked(&self.health).remove(id);
        for table in REMOVED_WITH_ENV {
            batch.remove(&env_key(table, id));
        }
        self.remove_prefix(batch, &parts_prefix(id))?;
        self.remove_prefix(batch, &checkpoint_prefix(id))
    }

    /// Clears an environment's controls. The suspension stays, because it may also cover copies of the environment that
    /// still exist.
    fn clear_controls_except_suspension(&self, id: &EnvId) -> Result<()> {
        self.update_controls(|controls| {
            let env_controls = controls.env_mut(id);
            env_controls.rollback = None;
            env_controls.gate_bypass = None;
            env_controls.forget = None;
        })
    }

    pub fn releases(&self, id: &EnvId) -> Result<Vec<Release>> {
        Ok(self.get(&env_key(RELEASES, id))?.unwrap_or_default())
    }

    /// Returns the releases of each environment that a blueprint is promoted after, in that order.
    pub fn upstream_releases(&self, blueprint: Option<&Blueprint>) -> Result<Vec<Vec<Release>>> {
        let upstreams = blueprint.into_iter().flat_map(Blueprint::promoted_after);
        upstreams.map(|upstream| self.releases(&upstream)).collect()
    }

    pub fn update_releases(&self, id: &EnvId, change: impl FnOnce(&mut Vec<Release>)) -> Result<()> {
        self.update_for_env(RELEASES, id, change)
    }
}
