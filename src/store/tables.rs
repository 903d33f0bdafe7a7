//! Typed access to each kind of record.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Batch, Store, locked};
use crate::base::{Digest, EnvId, Result, Timestamp};
use crate::catalog::{Ledger, Version, VersionId};
use crate::record::{Approval, EnvRecord, IntakeRecord, Release, RunRecord, StatusRecord};

const RUNS_KEPT: usize = 50;

fn key(table: &str, id: &EnvId) -> String {
    format!("{table}/{}/{}", id.project, id.name)
}

impl Store {
    pub fn intake(&self) -> Result<(IntakeRecord, Ledger)> {
        let versions: Vec<(VersionId, Version)> = self.scan("version/")?;
        Ok((self.intake_record()?, Ledger(versions.into_iter().collect())))
    }

    /// Without the ledger, which is slow to read.
    pub fn intake_record(&self) -> Result<IntakeRecord> {
        Ok(self.get("intake")?.unwrap_or_default())
    }

    /// Writes the versions that differ from `before`, in one step with the record.
    pub fn save_intake(&self, record: &IntakeRecord, ledger: &Ledger, before: &Ledger) -> Result<()> {
        let mut batch = Batch::default();
        let standing = |version: &Version| (version.standing, version.disabled_in_place);
        for (id, version) in
            ledger.0.iter().filter(|(id, version)| before.0.get(id).map(standing) != Some(standing(version)))
        {
            self.put(&mut batch, &format!("version/{}", Digest::of(id)), &(id, version))?;
        }
        self.put(&mut batch, "intake", record)?;
        self.commit(batch)
    }

    pub fn env(&self, id: &EnvId) -> Option<Arc<EnvRecord>> {
        locked(&self.envs).get(id).cloned()
    }

    pub fn envs(&self) -> BTreeMap<EnvId, Arc<EnvRecord>> {
        locked(&self.envs).clone()
    }

    pub fn save_env(&self, record: &EnvRecord) -> Result<()> {
        if self.env(&record.id).is_some_and(|old| Digest::of(&*old) == Digest::of(record)) {
            return Ok(());
        }
        let saved = self.put_one(&key("env", &record.id), record);
        // Even if the disk refused it, `status` should say how the run ended.
        locked(&self.envs).insert(record.id.clone(), Arc::new(record.clone()));
        self.revision.send_modify(|revision| *revision += 1);
        saved
    }

    /// Saves a record whose resources, or whose id, had other names. Its claims and its history go with it, in one step.
    pub fn rename(&self, old: Option<&EnvId>, record: &EnvRecord) -> Result<()> {
        let mut batch = Batch::default();
        if let Some(old) = old {
            ["env", "approvals", "releases"].iter().for_each(|table| batch.remove(key(table, old)));
            self.put(&mut batch, &key("releases", &record.id), &self.releases(old)?)?;
            for run in self.runs(Some(old))? {
                let at = run.ended.timestamp_micros();
                batch.remove(format!("{}/{at:020}", key("run", old)));
                self.put(
                    &mut batch,
                    &format!("{}/{at:020}", key("run", &record.id)),
                    &RunRecord { env: record.id.clone(), ..run },
                )?;
            }
        }
        self.put(&mut batch, &key("env", &record.id), record)?;
        self.commit_with_owners(batch, record)?;
        let mut envs = locked(&self.envs);
        envs.retain(|id, _| Some(id) != old);
        envs.insert(record.id.clone(), Arc::new(record.clone()));
        drop(envs);
        self.revision.send_modify(|revision| *revision += 1);
        Ok(())
    }

    /// Its runs stay, as the record of what was destroyed.
    pub fn remove_env(&self, id: &EnvId) -> Result<()> {
        let mut batch = Batch::default();
        ["env", "approvals", "releases"].iter().for_each(|table| batch.remove(key(table, id)));
        self.commit(batch)?;
        locked(&self.envs).remove(id);
        self.revision.send_modify(|revision| *revision += 1);
        Ok(())
    }

    pub fn approvals(&self, id: &EnvId) -> Result<Vec<Approval>> {
        Ok(self.get(&key("approvals", id))?.unwrap_or_default())
    }

    pub fn update_approvals(&self, id: &EnvId, change: impl FnOnce(&mut Vec<Approval>)) -> Result<()> {
        let _updating = locked(&self.updating);
        let mut approvals = self.approvals(id)?;
        let before = Digest::of(&approvals);
        change(&mut approvals);
        if Digest::of(&approvals) == before { Ok(()) } else { self.put_one(&key("approvals", id), &approvals) }
    }

    pub fn releases(&self, id: &EnvId) -> Result<Vec<Release>> {
        Ok(self.get(&key("releases", id))?.unwrap_or_default())
    }

    pub fn save_releases(&self, id: &EnvId, history: &[Release]) -> Result<()> {
        self.put_one(&key("releases", id), &history)
    }

    pub fn runs_since(&self, id: &EnvId, since: Timestamp) -> Result<Vec<RunRecord>> {
        let prefix = key("run", id);
        let entries = self.db.range(format!("{prefix}/{:020}", since.timestamp_micros())..format!("{prefix}/~"));
        entries
            .map(|entry| {
                entry.map_err(|error| self.failure(error)).and_then(|(key, sealed)| self.decode(&key, &sealed))
            })
            .collect()
    }

    /// Oldest first.
    pub fn runs(&self, id: Option<&EnvId>) -> Result<Vec<RunRecord>> {
        let mut runs: Vec<RunRecord> = self.scan(&id.map_or("run/".to_owned(), |id| key("run", id) + "/"))?;
        runs.sort_by_key(|run| run.ended);
        Ok(runs)
    }

    pub fn add_run(&self, run: &RunRecord) -> Result<()> {
        let (mut batch, prefix) = (Batch::default(), key("run", &run.env) + "/");
        self.db.scan_prefix(&prefix).keys().rev().skip(RUNS_KEPT - 1).flatten().for_each(|old| batch.remove(old));
        self.put(&mut batch, &format!("{prefix}{:020}", run.ended.timestamp_micros()), run)?;
        self.commit(batch)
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
