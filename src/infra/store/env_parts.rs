//! Stores an environment's record in parts, so that a step of one resource writes only what it has changed.
//!
//! The record's own key has everything but the parts. Each deployment, row and task journal has a key of its own, and
//! so do the settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Store;
use super::database::{Batch, env_key};
use crate::base::{Digest, EnvId, Result};
use crate::model::record::{Deployment, DeploymentId, EnvRecord, ResourceRecord, Settings, TaskJournal};

pub(super) const ENVS: &str = "env";

#[derive(Serialize, Deserialize)]
enum Part {
    Deployment(DeploymentId, Arc<Deployment>),
    Row(Box<ResourceRecord>),
    Journal(String, TaskJournal),
    Settings(Settings),
}

pub(super) fn parts_prefix(id: &EnvId) -> String {
    env_key("part", id) + "/"
}

impl Store {
    /// Adds its stored parts to a record that was read from its own key.
    pub(super) fn load_parts(&self, record: &mut EnvRecord) -> Result<()> {
        for part in self.scan(&parts_prefix(&record.id))? {
            match part {
                Part::Deployment(id, deployment) => {
                    record.deployments.insert(id, deployment);
                }
                Part::Row(row) => record.resources.push(*row),
                Part::Journal(name, journal) => {
                    record.work.journals.insert(name, journal);
                }
                Part::Settings(settings) => record.settings = Some(settings),
            }
        }
        Ok(())
    }

    /// Adds to `batch` the writes that turn the `stored` record into `record`.
    pub(super) fn put_env(&self, batch: &mut Batch, stored: Option<&EnvRecord>, record: &EnvRecord) -> Result<()> {
        if stored.is_none_or(|stored| Digest::of(stored) != Digest::of(record)) {
            self.put(batch, &env_key(ENVS, &record.id), record)?;
        }
        let empty = EnvRecord::new(&record.id, "");
        let prefix = parts_prefix(&record.id);
        for (name, part) in changed_parts(stored.unwrap_or(&empty), record) {
            let key = format!("{prefix}{name}");
            match part {
                Some(part) => self.put(batch, &key, &part)?,
                None => batch.remove(&key),
            }
        }
        Ok(())
    }
}

/// Returns each part in which `new` differs from `old`, by the end of its key. A part that is gone is `None`.
fn changed_parts(old: &EnvRecord, new: &EnvRecord) -> Vec<(String, Option<Part>)> {
    let mut parts = Vec::new();
    // A run shares the stored record's deployments until it changes one, so most need no comparison.
    let is_same_deployment =
        |old: &Arc<Deployment>, new: &Arc<Deployment>| Arc::ptr_eq(old, new) || Digest::of(old) == Digest::of(new);
    for (id, deployment) in changed_entries(&old.deployments, &new.deployments, is_same_deployment) {
        let part = deployment.map(|deployment| Part::Deployment(id.clone(), deployment.clone()));
        parts.push((format!("deployment/{}", id.0), part));
    }
    for (name, journal) in changed_entries(&old.work.journals, &new.work.journals, TaskJournal::eq) {
        let part = journal.map(|journal| Part::Journal(name.clone(), journal.clone()));
        parts.push((format!("journal/{name}"), part));
    }
    for index in 0..old.resources.len().max(new.resources.len()) {
        let row = new.resources.get(index);
        if row != old.resources.get(index) {
            // The index is padded, so that the rows are read back in their order.
            let part = row.map(|row| Part::Row(Box::new(row.clone())));
            parts.push((format!("row/{index:08}"), part));
        }
    }
    if old.settings != new.settings {
        parts.push(("settings".to_owned(), new.settings.clone().map(Part::Settings)));
    }
    parts
}

/// Returns the keys whose values differ between two maps, each with its new value if it has one.
fn changed_entries<'m, K: Ord, V>(
    old: &'m BTreeMap<K, V>,
    new: &'m BTreeMap<K, V>,
    is_same: impl Fn(&V, &V) -> bool,
) -> Vec<(&'m K, Option<&'m V>)> {
    let mut changed = Vec::new();
    for (key, value) in new {
        if !old.get(key).is_some_and(|old_value| is_same(old_value, value)) {
            changed.push((key, Some(value)));
        }
    }
    for key in old.keys().filter(|key| !new.contains_key(key)) {
        changed.push((key, None));
    }
    changed
}
