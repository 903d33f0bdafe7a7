//! Carries out the creates, updates and replacements of a saved plan, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::StatusCode;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::api::{WriteMode, is_not_found, parse};
use super::errors::{ALREADY_ALLOCATED, request_failed};
use super::fields::OUR_MANAGER;
use super::hooks::Phase;
use super::object::{CRD, IMPLICIT_ANNOTATION, INSTANCE_ANNOTATION, Key, Object};
use super::remove::Deletion;
use super::request::UpdateKind;
use super::session::{ClusterSession, Step};
use super::settings::FIRST_ORDER;
use crate::base::Json;
use crate::base::text::count;
use crate::infra::connect::Reply;
use crate::model::plan::Stop;
use crate::provider::Session;

/// How long the server may take to serve the kind of a CRD that was just applied.
const NEW_KIND_TIMEOUT: Duration = Duration::from_secs(30);

/// How long the server may take to use the new schema of a CRD that was just changed.
const NEW_SCHEMA_TIMEOUT: Duration = Duration::from_secs(3);

/// How long another Service of the resource may take to give up a port or an address.
const PORT_TIMEOUT: Duration = Duration::from_secs(5);

/// The pause before a write is sent again, if the server refused it for one of the three temporary reasons above.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The objects that are written concurrently, because they have the same order and the same kind rank.
struct Group {
    order: i64,
    indexes: Vec<usize>,
}

impl ClusterSession {
    /// Carries out the saved plan for `Goal::Converge`. The objects and `Sync` hooks of one order must be ready before
    /// those of a higher order are applied.
    pub async fn apply_in_order(&mut self) -> Result<(), Stop> {
        if self.saved_plan.create_namespace {
            self.create_namespace().await?;
        }
        // The hooks may need the Namespaces and the CRDs, so those come first.
        let (first_groups, later_groups): (Vec<Group>, Vec<Group>) = self
            .write_groups()
            .into_iter()
            .partition(|group| group.order == FIRST_ORDER);
        for group in &first_groups {
            self.apply_group(group).await?;
        }
        self.run_hooks(Phase::Before).await?;

        let mut orders: BTreeSet<i64> = later_groups.iter().map(|group| group.order).collect();
        orders.extend(self.sync_hook_orders());
        for order in orders {
            if self.options.wait != Some(false) {
                self.wait_until_ready(self.objects_before(order)).await?;
            }
            for group in &later_groups {
                if group.order == order {
                    self.apply_group(group).await?;
                }
            }
            self.run_sync_hooks(order).await?;
        }
        match self.obstacle() {
            Some(obstacle) => Err(obstacle),
            None => Ok(()),
        }
    }

    /// Carries out the saved plan for `Goal::Repair`. A repair waits for nothing, and goes on past an object that
    /// fails.
    pub async fn repair(&mut self) -> Result<(), Stop> {
        if self.saved_plan.create_namespace {
            self.create_namespace().await?;
        }
        let mut results = Vec::new();
        for group in self.write_groups() {
            results.push(self.apply_group(&group).await);
        }
        first_failure(results)?;
        Ok(())
    }

    /// Returns the objects that the plan writes, in groups that are sorted by order and then by kind rank.
    fn write_groups(&self) -> Vec<Group> {
        let mut groups: BTreeMap<(i64, u8), Group> = BTreeMap::new();
        for &index in self.saved_plan.steps.keys() {
            let order = self.order_of(index);
            let position = (order, self.objects[index].key.kind_rank());
            let group = groups.entry(position).or_insert(Group {
                order,
                indexes: Vec::new(),
            });
            group.indexes.push(index);
        }
        groups.into_values().collect()
    }

    fn order_of(&self, index: usize) -> i64 {
        let settings = self.objects[index].settings;
        match self.saved_plan.steps.get(&index) {
            Some(Step::Create) => settings.create_order,
            _ => settings.modify_order,
        }
    }

    /// Returns the indexes of the objects that must be ready before `order` begins, whether or not the plan writes
    /// them. The Namespaces and CRDs that go first are not waited for.
    fn objects_before(&self, order: i64) -> Vec<usize> {
        let earlier_orders = FIRST_ORDER + 1..order;
        (0..self.objects.len())
            .filter(|index| earlier_orders.contains(&self.order_of(*index)))
            .collect()
    }

    /// Writes a group of objects concurrently. If some writes fail, the others are still recorded.
    async fn apply_group(&mut self, group: &Group) -> Result<(), Stop> {
        if group
            .indexes
            .iter()
            .any(|index| self.awaits_port(&self.objects[*index].key))
        {
            Box::pin(self.free_ports()).await?;
        }
        let mut requests = Vec::with_capacity(group.indexes.len());
        for index in &group.indexes {
            requests.push(self.apply_object(&self.objects[*index], &self.saved_plan.steps[index]));
        }
        let results = self.api.concurrently(requests).await;
        for (index, result) in group.indexes.iter().zip(&results) {
            if let Ok(stored) = result {
                self.record_applied(*index, stored);
            }
        }
        first_failure(results)?;
        Ok(())
    }

    fn awaits_port(&self, key: &Key) -> bool {
        self.saved_plan.services_awaiting_ports.contains(key)
    }

    /// Records that the step for the object at `index` is done. `stored` is the object as the server returned it.
    fn record_applied(&mut self, index: usize, stored: &Json) {
        // A replacement is a new object that trueup created, even if the old one was adopted.
        let was_replaced = matches!(self.saved_plan.steps[&index], Step::Replace { .. });
        let is_adopted = !was_replaced && self.item_states.get(&index).is_some_and(|state| state.adopted);
        self.record_state(index, self.state_of(stored, &self.objects[index], is_adopted));
        self.cx.journal.done(&self.objects[index].key.to_string());
        self.saved_plan.applied.insert(index);
    }

    /// Carries out one step, and returns the object as the server stored it.
    pub async fn apply_object(&self, object: &Object, step: &Step) -> Result<Json, Stop> {
        let action = format!("apply {}", object.key);
        let started = Instant::now();
        if let Step::Replace { uid } = step
            && let Some(deletion) = Deletion::of_declared(object, uid)
        {
            Box::pin(self.delete_and_wait(&deletion)).await?;
        }
        loop {
            if self.cx.tools.shutdown.is_cancelled() {
                return Err(Stop::Superseded);
            }
            let reply = Box::pin(self.send_step(object, step)).await?;
            if reply.status.is_success() {
                return parse(&reply, &action);
            }
            if !self.is_refusal_temporary(object, &reply, started.elapsed()) {
                return Err(request_failed(&reply, &action, Some(&object.json)));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns whether a refused write should be sent again, because another write of this apply may be about to take
    /// effect. `elapsed` is the time since the step began.
    fn is_refusal_temporary(&self, object: &Object, reply: &Reply, elapsed: Duration) -> bool {
        let message = String::from_utf8_lossy(&reply.body);

        // The server accepts a CRD a moment before it serves the new kind or uses the new schema.
        let crd_timeout = if is_not_found(reply) && !object.served && !message.contains("namespaces") {
            NEW_KIND_TIMEOUT
        } else if message.contains("not declared in schema") {
            NEW_SCHEMA_TIMEOUT
        } else {
            Duration::ZERO
        };
        let plan_writes_crd = self
            .saved_plan
            .steps
            .keys()
            .any(|index| self.objects[*index].key.group_kind() == CRD);
        if plan_writes_crd && elapsed < crd_timeout {
            return true;
        }

        // The Service that gives up the port is being changed at the same time.
        message.contains(ALREADY_ALLOCATED) && self.awaits_port(&object.key) && elapsed < PORT_TIMEOUT
    }

    async fn send_step(&self, object: &Object, step: &Step) -> Result<Reply, Stop> {
        if let Step::Update(kind) = step {
            return self.update_or_create(object, *kind).await;
        }
        if object.key.is_project() && self.uses_project_requests().await? {
            return self.request_project(&object.json).await;
        }
        let reply = self.create(object, WriteMode::Persist).await?;
        // These statuses can mean that the object exists, and needs a request that is built from the live version.
        let may_need_live_object = matches!(reply.status, StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY);
        if may_need_live_object && matches!(step, Step::Apply) {
            return self.update_or_create(object, UpdateKind::Ordinary).await;
        }
        Ok(reply)
    }

    async fn update_or_create(&self, object: &Object, kind: UpdateKind) -> Result<Reply, Stop> {
        match self.read_live(object).await? {
            Some(mut live) => self.update(object, &mut live, kind, WriteMode::Persist).await,
            None => self.create(object, WriteMode::Persist).await,
        }
    }

    /// Creates the resource's namespace. It is never claimed, and so never pruned, because others may come to use it.
    async fn create_namespace(&self) -> Result<(), Stop> {
        let annotations = json!({IMPLICIT_ANNOTATION: "true", INSTANCE_ANNOTATION: self.instance()});
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": self.namespace, "annotations": annotations},
        });
        let reply = if self.uses_project_requests().await? {
            self.request_project(&manifest).await?
        } else {
            let path = format!("/api/v1/namespaces?fieldManager={OUR_MANAGER}");
            self.api.post(&path, &manifest).await?
        };
        // A conflict means that somebody else has created the namespace since the plan.
        if reply.status == StatusCode::CONFLICT {
            return Ok(());
        }
        let id = Key::namespace(&self.namespace).to_string();
        if !reply.status.is_success() {
            return Err(request_failed(&reply, &format!("create {id}"), None));
        }
        self.cx.journal.done(&id);
        Ok(())
    }
}

/// Returns all the values, or if any result is a failure, the first failure with a count of the others.
pub fn first_failure<T>(results: Vec<Result<T, Stop>>) -> Result<Vec<T>, Stop> {
    let mut values = Vec::with_capacity(results.len());
    let mut failures = Vec::new();
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(failure) => failures.push(failure),
        }
    }
    match summarize_failures(failures) {
        Some(failure) => Err(failure),
        None => Ok(values),
    }
}

/// Returns the first failure with a count of the others added to its message, or `None` if there are no failures.
pub fn summarize_failures(failures: Vec<Stop>) -> Option<Stop> {
    let mut failures = failures.into_iter();
    let mut first = failures.next()?;
    let other_count = failures.len();
    if other_count > 0
        && let Stop::Fail(error) | Stop::Retry(error) = &mut first
    {
        error.message += &format!(" (and {} failed)", count(other_count, "more object"));
    }
    Some(first)
}
