//! Typed access to each kind of record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::holds::checkpoint_prefix;
use super::runs::run_key;
use super::{Batch, Store, locked};
use crate::base::{Digest, EnvId, Result};
use crate::record::{Alerted, EnvRecord, Release, RunRecord, StatusRecord};

/// The tables that go with an environment.
const OWN: [&str; 5] = ["env", "approvals", "rejections", "orders", "releases"];

pub(super) fn key(table: &str, id: &EnvId) -> String {
    format!("{table}/{}/{}", id.project, id.name)
}

impl Store {
    pub fn env(&self, id: &EnvId) -> Option<Arc<EnvRecord>> {
        locked(&self.envs).get(id).cloned()
    }

    pub fn envs(&self) -> BTreeMap<EnvId, Arc<EnvRecord>> {
        locked(&self.envs).clone()
    }

    pub fn env_ids(&self) -> BTreeSet<EnvId> {
        locked(&self.envs).keys().cloned().collect()
    }

    pub fn save_env(&self, record: &EnvRecord) -> Result<()> {
        if self.env(&record.id).is_some_and(|old| Digest::of(&*old) == Digest::of(record)) {
            return Ok(());
        }
        let saved = self.put_one(&key("env", &record.id), record);
        // Even if the disk refused it, `status` should say how the run ended.
        locked(&self.envs).insert(record.id.clone(), Arc::new(record.clone()));
        self.announce();
        saved
    }

    /// Saves a record whose resources, or whose id, had other names. Its claims and its history go with it, in one step.
    pub fn rename(&self, old: Option<&EnvId>, record: &EnvRecord) -> Result<()> {
        let mut batch = Batch::default();
        if let Some(old) = old {
            OWN.iter().for_each(|table| batch.remove(key(table, old)));
            self.put(&mut batch, &key("releases", &record.id), &self.releases(old)?)?;
            self.put(&mut batch, &key("orders", &record.id), &self.orders(old)?)?;
            self.keys(&checkpoint_prefix(old))?.iter().for_each(|key| batch.remove(key));
            self.checkpoints(old)?.iter().try_for_each(|one| self.put_checkpoint(&mut batch, &record.id, one))?;
            for run in self.runs(old)? {
                batch.remove(run_key(old, run.ended));
                self.put(&mut batch, &run_key(&record.id, run.ended), &RunRecord { env: record.id.clone(), ..run })?;
            }
        }
        self.put(&mut batch, &key("env", &record.id), record)?;
        self.commit_with_owners(batch, record)?;
        let mut envs = locked(&self.envs);
        envs.retain(|id, _| Some(id) != old);
        envs.insert(record.id.clone(), Arc::new(record.clone()));
        drop(envs);
        self.announce();
        old.map_or(Ok(()), |old| self.drop_orders_of_incident(old))
    }

    /// Its runs stay, as the record of what was destroyed.
    pub fn remove_env(&self, id: &EnvId) -> Result<()> {
        let mut batch = Batch::default();
        OWN.iter().for_each(|table| batch.remove(key(table, id)));
        self.keys(&checkpoint_prefix(id))?.iter().for_each(|key| batch.remove(key));
        self.commit(batch)?;
        locked(&self.envs).remove(id);
        self.announce();
        self.drop_orders_of_incident(id)
    }

    /// A suspension stays: it may cover copies that go on.
    fn drop_orders_of_incident(&self, id: &EnvId) -> Result<()> {
        self.update_holds(|holds| {
            let hold = holds.of(id);
            (hold.rollback, hold.pass, hold.forget) = Default::default();
        })
    }

    pub fn alerted(&self, receiver: Digest) -> Result<Alerted> {
        Ok(self.get(&format!("alerted/{}", receiver.short()))?.unwrap_or_default())
    }

    pub fn save_alerted(&self, receiver: Digest, alerted: &Alerted) -> Result<()> {
        self.put_one(&format!("alerted/{}", receiver.short()), alerted)
    }

    pub fn releases(&self, id: &EnvId) -> Result<Vec<Release>> {
        Ok(self.get(&key("releases", id))?.unwrap_or_default())
    }

    pub fn save_releases(&self, id: &EnvId, history: &[Release]) -> Result<()> {
        self.put_one(&key("releases", id), &history)
    }

    pub fn statuses(&self) -> Result<Vec<StatusRecord>> {
        Ok(self.get("statuses")?.unwrap_or_default())
    }

    pub fn update_statuses(&self, change: impl FnOnce(&mut Vec<StatusRecord>)) -> Result<()> {
        let _updating = locked(&self.updating);
        let before = self.statuses()?;
        let mut statuses = before.clone();
        change(&mut statuses);
        if statuses == before { Ok(()) } else { self.put_one("statuses", &statuses) }
    }
}
