//! Stores each environment's recent runs and their logs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Store;
use super::database::{Batch, env_key};
use crate::base::{Diagnostic, EnvId, Lines, Result, Timestamp};
use crate::infra::vault::Vault;
use crate::model::record::{Checkpoint, RunRecord};

const ALL_RUNS_PREFIX: &str = "run/";
const LOGS_DIR: &str = "logs";

fn run_prefix(id: &EnvId) -> String {
    env_key("run", id) + "/"
}

/// Returns a run's key. The time is padded, so that an environment's keys sort from its oldest run to its newest.
pub(super) fn run_key(id: &EnvId, ended: Timestamp) -> String {
    format!("{}{:020}", run_prefix(id), ended.timestamp_micros())
}

/// What a key says about its run, without decrypting the record.
struct RunKey {
    env: EnvId,
    ended_micros: i64,
}

impl RunKey {
    fn parse(key: &str) -> Option<Self> {
        let (env, ended) = key.strip_prefix(ALL_RUNS_PREFIX)?.rsplit_once('/')?;
        Some(Self {
            env: env.to_owned().into(),
            ended_micros: ended.parse().ok()?,
        })
    }
}

impl Store {
    /// Returns an environment's runs, oldest first.
    pub fn runs(&self, id: &EnvId) -> Result<Vec<RunRecord>> {
        self.scan(&run_prefix(id))
    }

    /// Returns the runs that ended at or after `since`, oldest first.
    pub fn runs_since(&self, id: &EnvId, since: Timestamp) -> Result<Vec<RunRecord>> {
        // A tilde sorts after every digit.
        let end = run_prefix(id) + "~";
        self.decode_all(self.db.range(run_key(id, since)..end))
    }

    /// Returns up to `limit` runs of the selected environments, newest first. Only those records are decrypted.
    pub fn newest_runs(&self, is_selected: &dyn Fn(&EnvId) -> bool, limit: usize) -> Result<Vec<RunRecord>> {
        let mut selected = Vec::new();
        for key in self.keys(ALL_RUNS_PREFIX)? {
            if let Some(run) = RunKey::parse(&key)
                && is_selected(&run.env)
            {
                selected.push((run.ended_micros, key));
            }
        }
        selected.sort_by_key(|(ended_micros, _)| Reverse(*ended_micros));
        let mut runs = Vec::new();
        for (_, key) in selected.iter().take(limit) {
            if let Some(run) = self.get(key)? {
                runs.push(run);
            }
        }
        Ok(runs)
    }

    /// Adds a run, and drops the environment's oldest so that at most `max_runs` remain.
    pub fn add_run(
        &self,
        run: &RunRecord,
        log: &Lines,
        checkpoint: Option<&Checkpoint>,
        max_runs: usize,
    ) -> Result<()> {
        let mut batch = Batch::default();
        let earlier_keys = self.keys(&run_prefix(&run.env))?;
        for key in earlier_keys.iter().rev().skip(max_runs.saturating_sub(1)) {
            self.remove_run(&mut batch, key)?;
        }
        self.put(&mut batch, &run_key(&run.env, run.ended), run)?;
        if let Some(checkpoint) = checkpoint {
            self.add_checkpoint(&mut batch, &run.env, checkpoint)?;
        }
        self.commit(batch)?;

        self.folder
            .machine()
            .before_write()
            .map_err(|error| Diagnostic::io("write", &self.path(LOGS_DIR), error))?;
        self.logs().save(&run.id, log)?;
        self.notify_changed();
        Ok(())
    }

    /// Drops the runs that ended before `cutoff`, and those beyond `max_runs` for each environment. An environment
    /// that still exists keeps its newest run, however old that is.
    pub fn trim_runs(&self, cutoff: Timestamp, max_runs: usize) -> Result<()> {
        let mut batch = Batch::default();
        let mut counts = BTreeMap::<EnvId, usize>::new();
        for key in self.keys(ALL_RUNS_PREFIX)?.iter().rev() {
            let Some(run) = RunKey::parse(key) else { continue };
            let env_exists = self.env(&run.env).is_some();
            let newer_runs = counts.entry(run.env).or_default();
            let is_expired = run.ended_micros < cutoff.timestamp_micros();
            let is_current = env_exists && *newer_runs == 0;
            if *newer_runs >= max_runs || (is_expired && !is_current) {
                self.remove_run(&mut batch, key)?;
            }
            *newer_runs += 1;
        }
        self.commit(batch)
    }

    /// Adds the run's removal to `batch`, and removes its log at once.
    fn remove_run(&self, batch: &mut Batch, key: &str) -> Result<()> {
        batch.remove(key);
        if let Some(run) = self.get::<RunRecord>(key)? {
            self.logs().remove(&run.id)?;
        }
        Ok(())
    }

    pub fn log(&self, run_id: &str) -> Result<Lines> {
        Ok(self.logs().load(run_id)?.unwrap_or_default())
    }

    fn logs(&self) -> Vault {
        Vault::new(self.path(LOGS_DIR), self.sealer.derive("logs"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::infra::store::StateFolder;
    use crate::model::record::{EnvRecord, State};

    #[test]
    fn old_runs_and_logs_are_dropped_except_the_last_of_an_existing_environment() {
        let dir = tempfile::tempdir().unwrap();
        let folder = StateFolder::lock(dir.path()).unwrap().unwrap();
        let store = Store::open(folder, Some(crate::base::Secret::new("key".into()))).unwrap();
        let day = |number: i64| Timestamp::from_timestamp(number * 86_400, 0).unwrap();
        for (name, days) in [("gone", &[1, 2][..]), ("quiet", &[1, 2]), ("busy", &[1, 11, 12, 13])] {
            let env = EnvId::new("p", name);
            store.save_env(&EnvRecord::new(&env, "")).unwrap();
            for number in days {
                let run = RunRecord {
                    id: format!("{name}{number}"),
                    env: env.clone(),
                    commit: None,
                    started: day(*number),
                    ended: day(*number),
                    state: State::Success,
                    message: String::new(),
                    action: None,
                    changes: Default::default(),
                    approvals: Vec::new(),
                    checkpoint: None,
                };
                store.add_run(&run, &Lines::default(), None, 50).unwrap();
            }
        }
        store.remove_env(&EnvId::new("p", "gone")).unwrap();
        store.trim_runs(day(10), 2).unwrap();
        let left: Vec<String> = store
            .newest_runs(&|_| true, 9)
            .unwrap()
            .into_iter()
            .map(|run| run.id)
            .collect();
        assert_eq!(left, ["busy13", "busy12", "quiet2"]);
        assert_eq!(std::fs::read_dir(store.path("logs")).unwrap().count(), 3);
    }
}
