//! Defines views of the store and of a provider's session that can only read.
//!
//! Planning and previews are given these and nothing else, so the compiler rules out that they save a record or apply a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::{Diagnostic, Digest, DigestKey, EnvId, Result, Timestamp};
use crate::infra::store::Store;
use crate::infra::vault::Vault;
use crate::model::plan::{Goal, Inputs, Inventory, Item, ItemState, Plan, Rendered, Stop};
use crate::model::record::{
    Approval, Controls, DeploymentId, EnvHealth, EnvRecord, Owner, Rejection, Release, ReservedDeployment, ReviewRecord,
};
use crate::provider::{ResourceContext, Session};

/// The store's reading methods. `Store` documents each of them.
#[derive(Clone, Copy)]
pub struct ReadOnlyStore<'a>(&'a Store);

impl<'a> From<&'a Store> for ReadOnlyStore<'a> {
    fn from(store: &'a Store) -> Self {
        Self(store)
    }
}

impl<'a> ReadOnlyStore<'a> {
    pub fn now(self) -> Timestamp {
        self.0.now()
    }

    pub fn new_id(self) -> Result<String> {
        self.0.new_id()
    }

    pub fn digest_key(self) -> &'a DigestKey {
        &self.0.digest_key
    }

    pub fn env(self, id: &EnvId) -> Option<Arc<EnvRecord>> {
        self.0.env(id)
    }

    pub fn health(self, id: &EnvId) -> Option<Arc<EnvHealth>> {
        self.0.health(id)
    }

    pub fn records(self) -> Vec<Arc<EnvRecord>> {
        self.0.records()
    }

    pub fn controls(self) -> Arc<Controls> {
        self.0.controls()
    }

    pub fn inventory(self, deployment: &DeploymentId) -> Inventory {
        self.0.inventory(deployment)
    }

    pub fn inventory_digest(self, deployment: &DeploymentId) -> Digest {
        self.0.inventory_digest(deployment)
    }

    pub fn claims_of_others(self, items: &[Item], ours: &DeploymentId) -> BTreeMap<Item, (Owner, ItemState)> {
        self.0.claims_of_others(items, ours)
    }

    pub fn claims_where(self, is_selected: &dyn Fn(&Item, &ItemState) -> bool) -> Vec<(Item, Option<String>)> {
        self.0.claims_where(is_selected)
    }

    pub fn approvals(self, id: &EnvId) -> Result<Vec<Approval>> {
        self.0.approvals(id)
    }

    pub fn reviews(self) -> BTreeMap<u64, Arc<ReviewRecord>> {
        self.0.reviews()
    }

    pub fn rejections(self, id: &EnvId) -> Result<Vec<Rejection>> {
        self.0.rejections(id)
    }

    pub fn reserved_deployment(self, id: &EnvId, resource: &str) -> Result<Option<ReservedDeployment>> {
        self.0.reserved_deployment(id, resource)
    }

    pub fn retired(self, id: &EnvId) -> Result<BTreeSet<String>> {
        self.0.retired_resources(id)
    }

    pub fn releases(self, id: &EnvId) -> Result<Vec<Release>> {
        self.0.releases(id)
    }

    pub fn rendering(self, deployment: &DeploymentId, inputs: Digest) -> Option<Rendered> {
        self.0.rendering(deployment, inputs)
    }

    /// Returns a deployment's own folder, from which its provider reads the state.
    pub fn vault(self, deployment: &DeploymentId) -> Vault {
        self.0.vault(deployment)
    }
}

/// A provider's session that can plan, and cannot apply. `Session` documents each method.
pub struct PlanningSession(Box<dyn Session>);

impl PlanningSession {
    pub async fn open(inputs: &Inputs, rendered: Rendered, cx: &ResourceContext) -> Result<Self, Stop> {
        let session = cx
            .tools
            .provider(inputs.provider)
            .open(inputs, rendered, cx.clone())
            .await?;
        Ok(Self(session))
    }

    /// Returns the whole session. The caller proves that it may write by showing the writable store.
    pub fn unlock(&mut self, _proof: &Store) -> &mut dyn Session {
        &mut *self.0
    }

    pub fn realm(&self) -> &str {
        self.0.realm()
    }

    pub fn wants(&self) -> Vec<Item> {
        self.0.wants()
    }

    pub fn shared_items(&self) -> Vec<Item> {
        self.0.shared_items()
    }

    pub fn leave_to_others(&mut self, items: &[Item]) {
        self.0.leave_to_others(items);
    }

    pub fn note_leaving(&mut self, items: &Inventory) {
        self.0.note_leaving(items);
    }

    pub async fn init(&mut self) -> Result<(), Stop> {
        self.0.init().await
    }

    pub async fn plan(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        self.0.plan(goal, inventory).await
    }

    pub fn plan_json(&self) -> Option<String> {
        self.0.plan_json()
    }

    pub fn plan_warnings(&self) -> Vec<Diagnostic> {
        self.0.plan_warnings()
    }

    pub async fn close(&mut self) {
        self.0.close().await;
    }
}
