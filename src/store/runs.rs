//! Each environment's last runs, and their logs.

use super::tables::key;
use super::{Batch, Store};
use crate::base::{EnvId, Lines, Result, Timestamp};
use crate::record::RunRecord;
use crate::vault::Vault;

const RUNS_KEPT: usize = 50;

pub(super) fn run_key(id: &EnvId, ended: Timestamp) -> String {
    format!("{}/{:020}", key("run", id), ended.timestamp_micros())
}

impl Store {
    pub fn runs_since(&self, id: &EnvId, since: Timestamp) -> Result<Vec<RunRecord>> {
        let entries = self.db.range(run_key(id, since)..key("run", id) + "/~");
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

    pub fn add_run(&self, run: &RunRecord, log: &Lines) -> Result<()> {
        let mut batch = Batch::default();
        for (key, sealed) in self.db.scan_prefix(key("run", &run.env) + "/").rev().skip(RUNS_KEPT - 1).flatten() {
            self.logs().remove(&self.decode::<RunRecord>(&key, &sealed)?.id)?;
            batch.remove(key);
        }
        self.put(&mut batch, &run_key(&run.env, run.ended), run)?;
        self.commit(batch)?;
        self.logs().save(&run.id, log)
    }

    /// `run` is a record's id.
    pub fn log(&self, run: &str) -> Result<Lines> {
        Ok(self.logs().load(run)?.unwrap_or_default())
    }

    fn logs(&self) -> Vault {
        Vault::new(self.path("logs"), self.sealer.derive("logs"))
    }
}
