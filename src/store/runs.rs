//! Each environment's last runs, and their logs.

use std::collections::BTreeMap;

use super::tables::key;
use super::{Batch, Store};
use crate::base::{EnvId, Lines, Result, Timestamp};
use crate::record::{Checkpoint, RunRecord};
use crate::vault::Vault;

pub(super) fn run_key(id: &EnvId, ended: Timestamp) -> String {
    format!("{}/{:020}", key("run", id), ended.timestamp_micros())
}

/// A key's environment, and the microsecond at which its run ended.
fn parts(key: &str) -> Option<(EnvId, i64)> {
    let (env, ended) = key.strip_prefix("run/")?.rsplit_once('/')?;
    Some((env.to_owned().into(), ended.parse().ok()?))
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
    pub fn runs(&self, id: &EnvId) -> Result<Vec<RunRecord>> {
        self.scan(&(key("run", id) + "/"))
    }

    /// The newest first. Only those that are returned are opened.
    pub fn newest_runs(&self, is_meant: &dyn Fn(&EnvId) -> bool, most: usize) -> Result<Vec<RunRecord>> {
        let mut keys = self.keys("run/")?;
        keys.retain(|key| parts(key).is_some_and(|(env, _)| is_meant(&env)));
        keys.sort_by_cached_key(|key| std::cmp::Reverse(parts(key).map(|(_, ended)| ended)));
        keys.iter().take(most).filter_map(|key| self.get(key).transpose()).collect()
    }

    /// `kept` is how many of the environment's runs there are to be at most.
    pub fn add_run(&self, run: &RunRecord, log: &Lines, checkpoint: Option<&Checkpoint>, kept: usize) -> Result<()> {
        let (mut batch, earlier) = (Batch::default(), self.keys(&(key("run", &run.env) + "/"))?);
        earlier.iter().rev().skip(kept.saturating_sub(1)).try_for_each(|key| self.drop_run(&mut batch, key))?;
        self.put(&mut batch, &run_key(&run.env, run.ended), run)?;
        checkpoint.iter().try_for_each(|checkpoint| self.add_checkpoint(&mut batch, &run.env, checkpoint))?;
        self.commit(batch)?;
        self.logs().save(&run.id, log)?;
        self.announce();
        Ok(())
    }

    /// Drops the runs that ended before `oldest`, and any past `kept`. An environment that exists keeps its last.
    pub fn trim_runs(&self, oldest: Timestamp, kept: usize) -> Result<()> {
        let (mut batch, mut counts) = (Batch::default(), BTreeMap::<EnvId, usize>::new());
        for key in self.keys("run/")?.iter().rev() {
            let Some((env, ended)) = parts(key) else { continue };
            let exists = self.env(&env).is_some();
            let newer = counts.entry(env).or_default();
            if *newer >= kept || (ended < oldest.timestamp_micros() && (*newer > 0 || !exists)) {
                self.drop_run(&mut batch, key)?;
            }
            *newer += 1;
        }
        self.commit(batch)
    }

    fn drop_run(&self, batch: &mut Batch, key: &str) -> Result<()> {
        batch.remove(key);
        self.get::<RunRecord>(key)?.map_or(Ok(()), |run| self.logs().remove(&run.id))
    }

    /// `run` is a record's id.
    pub fn log(&self, run: &str) -> Result<Lines> {
        Ok(self.logs().load(run)?.unwrap_or_default())
    }

    fn logs(&self) -> Vault {
        Vault::new(self.path("logs"), self.sealer.derive("logs"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{EnvRecord, State};
    use crate::store::StateFolder;

    #[test]
    fn old_runs_go_with_their_logs_but_for_the_last_of_what_exists() {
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
        let left: Vec<String> = store.newest_runs(&|_| true, 9).unwrap().into_iter().map(|run| run.id).collect();
        assert_eq!(left, ["busy13", "busy12", "quiet2"]);
        assert_eq!(std::fs::read_dir(store.path("logs")).unwrap().count(), 3);
    }
}
