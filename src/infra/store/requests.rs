//! Stores what users ask of an environment, such as approvals and queued actions, until its next run takes them up.
//!
//! Reserved deployments and retired resources are here too. They are kept by environment id in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::MutexGuard;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Store;
use super::database::{Batch, env_key};
use crate::base::{Digest, EnvId, Json, Result, Timestamp, locked};
use crate::model::record::{Approval, AuditEntry, QueuedAction, Rejection, ReservedDeployment, plan_audit_details};

pub(super) const APPROVALS: &str = "approvals";
pub(super) const REJECTIONS: &str = "rejections";
pub(super) const QUEUED_ACTIONS: &str = "orders";
const RESERVED_DEPLOYMENTS: &str = "shelf";
const RETIRED_RESOURCES: &str = "retired";

/// An environment's reserved deployments, by resource name.
type Reservations = BTreeMap<String, ReservedDeployment>;

impl Store {
    pub fn approvals(&self, id: &EnvId) -> Result<Vec<Approval>> {
        self.get_for_env(APPROVALS, id)
    }

    pub fn update_approvals(&self, id: &EnvId, change: impl FnOnce(&mut Vec<Approval>)) -> Result<()> {
        self.update_for_env(APPROVALS, id, change)
    }

    pub fn rejections(&self, id: &EnvId) -> Result<Vec<Rejection>> {
        self.get_for_env(REJECTIONS, id)
    }

    pub fn update_rejections(&self, id: &EnvId, change: impl FnOnce(&mut Vec<Rejection>)) -> Result<()> {
        self.update_for_env(REJECTIONS, id, change)
    }

    /// Keeps runs from taking up an approval until the guard is dropped, so that a user's decision cannot be about a
    /// plan that is already being applied.
    pub fn lock_decisions(&self) -> MutexGuard<'_, ()> {
        locked(&self.decision_lock)
    }

    /// Records an approval, which replaces any rejection of the same plan.
    pub fn approve(&self, id: &EnvId, approval: Approval, reason: Option<String>, now: Timestamp) -> Result<()> {
        let plan = approval.plan;
        self.audit(&AuditEntry {
            reason,
            ..AuditEntry::new(now, &approval.by, "approve", id, self.audit_details_of_plan(id, plan))
        })?;
        self.update_rejections(id, |rejections| rejections.retain(|old| old.plan != plan))?;
        self.update_approvals(id, |approvals| {
            approvals.retain(|old| old.plan != plan);
            approvals.push(approval);
        })
    }

    /// Records a rejection, which withdraws any approval of the same plan.
    pub fn reject(&self, id: &EnvId, rejection: Rejection, now: Timestamp) -> Result<()> {
        let plan = rejection.plan;
        self.audit(&AuditEntry {
            reason: rejection.reason.clone(),
            ..AuditEntry::new(now, &rejection.by, "reject", id, self.audit_details_of_plan(id, plan))
        })?;
        self.update_approvals(id, |approvals| approvals.retain(|old| old.plan != plan))?;
        self.update_rejections(id, |rejections| {
            rejections.retain(|old| old.plan != plan);
            rejections.push(rejection);
        })
    }

    /// Describes a waiting plan for the audit log, which outlasts the plan and the run that applies it.
    fn audit_details_of_plan(&self, id: &EnvId, plan: Digest) -> Json {
        let record = self.env(id);
        match record.as_ref().and_then(|record| record.row_awaiting(plan)) {
            Some(row) => plan_audit_details(plan, &row.name, row.changes_of(plan), &row.message),
            None => json!({"plan": plan.short()}),
        }
    }

    /// Returns the environment's queued actions, oldest first.
    pub fn queued_actions(&self, id: &EnvId) -> Result<Vec<QueuedAction>> {
        self.get_for_env(QUEUED_ACTIONS, id)
    }

    pub fn update_queued_actions(&self, id: &EnvId, change: impl FnOnce(&mut Vec<QueuedAction>)) -> Result<()> {
        self.update_for_env(QUEUED_ACTIONS, id, change)
    }

    pub fn reserved_deployment(&self, id: &EnvId, resource: &str) -> Result<Option<ReservedDeployment>> {
        let mut reservations: Reservations = self.get_for_env(RESERVED_DEPLOYMENTS, id)?;
        Ok(reservations.remove(resource))
    }

    /// Sets or clears a resource's reserved deployment. A reservation outlives its environment.
    pub fn set_reserved_deployment(
        &self,
        id: &EnvId,
        resource: &str,
        reserved: Option<ReservedDeployment>,
    ) -> Result<()> {
        self.update_for_env(RESERVED_DEPLOYMENTS, id, |reservations: &mut Reservations| {
            match reserved {
                Some(reserved) => reservations.insert(resource.to_owned(), reserved),
                None => reservations.remove(resource),
            };
        })
    }

    /// Returns the environment's resources that existed before the state folder did, and have been removed since.
    /// The list outlives its environment.
    pub fn retired_resources(&self, id: &EnvId) -> Result<BTreeSet<String>> {
        self.get_for_env(RETIRED_RESOURCES, id)
    }

    pub fn add_retired_resource(&self, id: &EnvId, resource: &str) -> Result<()> {
        self.update_for_env(RETIRED_RESOURCES, id, |resources: &mut BTreeSet<String>| {
            resources.insert(resource.to_owned());
        })
    }

    fn get_for_env<T: DeserializeOwned + Default>(&self, table: &str, id: &EnvId) -> Result<T> {
        Ok(self.get(&env_key(table, id))?.unwrap_or_default())
    }

    /// Changes an environment's record in `table`. A record that becomes empty is removed.
    pub(super) fn update_for_env<T: Serialize + DeserializeOwned + Default>(
        &self,
        table: &str,
        id: &EnvId,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        let _guard = locked(&self.update_lock);
        let mut value: T = self.get_for_env(table, id)?;
        let before = Digest::of(&value);
        change(&mut value);
        let after = Digest::of(&value);
        if after == before {
            return Ok(());
        }
        let key = env_key(table, id);
        let mut batch = Batch::default();
        if after == Digest::of(&T::default()) {
            batch.remove(&key);
        } else {
            self.put(&mut batch, &key, &value)?;
        }
        self.commit(batch)
    }
}
