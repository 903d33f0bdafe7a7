//! Stores each environment's recent runs and their logs, and the run that is under way.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Store;
use super::database::{Batch, env_key, next_timed_key, timed_key};
use crate::base::{EnvId, Lines, Result, Timestamp};
use crate::model::record::{Checkpoint, RunRecord};
use crate::rules::clock::is_from_the_future;

pub(super) const ALL_RUNS_PREFIX: &str = "run/";

/// The table of the runs that are under way, each in the form that it has if it never ends.
const UNFINISHED_RUNS: &str = "unfinished";

fn run_prefix(id: &EnvId) -> String {
    env_key("run", id) + "/"
}

/// A run's id is too short to be unique in a large fleet, so its start is part of its log's key.
pub(super) fn log_key(run: &RunRecord) -> String {
    timed_key(&format!("log/{}/", run.id), run.started.timestamp_micros())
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
        let prefix = run_prefix(id);
        let first_key = timed_key(&prefix, since.timestamp_micros());
        let mut keys = self.keys(&prefix)?;
        keys.retain(|key| *key >= first_key);
        // After the clock has gone back, a key can be later than its run.
        let now = self.now();
        let mut runs: Vec<RunRecord> = self.get_all(&keys)?;
        runs.retain(|run| run.ended >= since && !is_from_the_future(run.ended, now));
        Ok(runs)
    }

    /// Returns up to `limit` runs of the selected environments, newest first. Only those records are decrypted.
    pub fn newest_runs(&self, is_selected: &dyn Fn(&EnvId) -> bool, limit: usize) -> Result<Vec<RunRecord>> {
        let mut selected = Vec::new();
        for key in self.keys(ALL_RUNS_PREFIX)? {
            if let Some(run) = RunKey::parse(&key)
                && is_selected(&run.env)
            {
                selected.push((self.believable_end(&key, &run)?, key));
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

    /// Returns when a run ended. After the clock was ahead, an environment's keys stay in the future, and only the
    /// record has the real time. A run from when the clock was ahead counts as the oldest.
    fn believable_end(&self, key: &str, parsed: &RunKey) -> Result<i64> {
        let now = self.now();
        let is_believable = |time: &Timestamp| !is_from_the_future(*time, now);
        let mut ended = Timestamp::from_timestamp_micros(parsed.ended_micros).filter(is_believable);
        if ended.is_none() {
            ended = self.get::<RunRecord>(key)?.map(|run| run.ended).filter(is_believable);
        }
        Ok(ended.map_or(0, |time| time.timestamp_micros()))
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
        let prefix = run_prefix(&run.env);
        let earlier_keys = self.keys(&prefix)?;
        for key in earlier_keys.iter().rev().skip(max_runs.saturating_sub(1)) {
            self.remove_run(&mut batch, key)?;
        }
        self.remove_run(&mut batch, &env_key(UNFINISHED_RUNS, &run.env))?;
        self.put(&mut batch, &next_timed_key(&prefix, &earlier_keys, run.ended), run)?;
        self.put(&mut batch, &log_key(run), log)?;
        if let Some(checkpoint) = checkpoint {
            self.add_checkpoint(&mut batch, &run.env, checkpoint)?;
        }
        self.commit(batch)?;
        self.notify_changed();
        Ok(())
    }

    /// Saves a run that is under way, with its log so far. Unless [`Store::add_run`] or
    /// [`Store::drop_unfinished_run`] follows, the next start adds it to the environment's runs as it is.
    pub fn save_unfinished_run(&self, run: &RunRecord, log: &Lines) -> Result<()> {
        let mut batch = Batch::default();
        self.put(&mut batch, &env_key(UNFINISHED_RUNS, &run.env), run)?;
        self.put(&mut batch, &log_key(run), log)?;
        self.commit(batch)
    }

    pub fn drop_unfinished_run(&self, id: &EnvId) -> Result<()> {
        let mut batch = Batch::default();
        self.remove_run(&mut batch, &env_key(UNFINISHED_RUNS, id))?;
        self.commit(batch)
    }

    /// Adds the runs that were under way when the last process died to their environments' runs.
    pub(super) fn record_interrupted_runs(&self) -> Result<()> {
        for run in self.scan::<RunRecord>(&format!("{UNFINISHED_RUNS}/"))? {
            self.add_run(&run, &self.log(&run)?, None, usize::MAX)?;
        }
        Ok(())
    }

    pub(super) fn move_runs(&self, batch: &mut Batch, from: &EnvId, to: &EnvId) -> Result<()> {
        let old_prefix = run_prefix(from);
        for key in self.keys(&old_prefix)? {
            if let Some(mut run) = self.get::<RunRecord>(&key)? {
                run.env = to.clone();
                batch.remove(&key);
                self.put(batch, &key.replacen(&old_prefix, &run_prefix(to), 1), &run)?;
            }
        }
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

    /// Adds the removal of a run and its log to `batch`, if there is such a run.
    fn remove_run(&self, batch: &mut Batch, key: &str) -> Result<()> {
        if let Some(run) = self.get::<RunRecord>(key)? {
            batch.remove(key);
            batch.remove(&log_key(&run));
        }
        Ok(())
    }

    pub fn log(&self, run: &RunRecord) -> Result<Lines> {
        Ok(self.get(&log_key(run))?.unwrap_or_default())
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
                    is_repair: false,
                    cause: None,
                    orders: Vec::new(),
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
        assert_eq!(store.keys("log/").unwrap().len(), 3);
    }
}
