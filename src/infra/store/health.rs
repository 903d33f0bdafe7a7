//! Keeps each environment's live health in memory. Only the start of an outage is stored, so that it outlasts a restart.

use std::sync::Arc;

use super::Store;
use super::database::{Batch, env_key};
use crate::base::{EnvId, Result, Timestamp, locked};
use crate::model::plan::Health;
use crate::model::record::{EnvHealth, ResourceHealth};

pub(super) const DEGRADED_SINCE: &str = "degraded";

impl Store {
    /// Returns an environment's health, or `None` if it has not been looked at since the store was opened.
    pub fn health(&self, id: &EnvId) -> Option<Arc<EnvHealth>> {
        locked(&self.health).get(id).cloned()
    }

    /// Replaces an environment's health, and returns the result. Only one caller at a time may set health.
    pub fn set_health(&self, id: &EnvId, resources: Vec<ResourceHealth>) -> Result<Arc<EnvHealth>> {
        let key = env_key(DEGRADED_SINCE, id);
        let before = self.health(id);
        let stored_since: Option<Timestamp> = match &before {
            Some(before) if before.resources == resources => return Ok(before.clone()),
            Some(before) => before.degraded_since,
            None => self.get(&key)?,
        };
        let mut health = EnvHealth {
            resources,
            ..EnvHealth::default()
        };
        let worst = health.worst().map(|worst| worst.health);
        if worst == Some(Health::Unknown) {
            health.unknown_since = before.and_then(|before| before.unknown_since).or(Some(self.now()));
        }
        health.degraded_since = match worst {
            Some(Health::Degraded) => stored_since.or(Some(self.now())),
            Some(Health::Unknown) => stored_since,
            _ => None,
        };
        if health.degraded_since != stored_since {
            let mut batch = Batch::default();
            match health.degraded_since {
                Some(since) => self.put(&mut batch, &key, &since)?,
                None => batch.remove(&key),
            }
            self.commit(batch)?;
        }
        let health = Arc::new(health);
        locked(&self.health).insert(id.clone(), health.clone());
        self.notify_changed();
        Ok(health)
    }
}
