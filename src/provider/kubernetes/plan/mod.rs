//! Plans a sync or a repair: which objects to write, which hooks to run, and which changes to show.
//!
//! This file plans the resource as a whole, and `object` plans one object. `existing` compares an object with its live
//! version, and `provenance` tells who owns that live version.

mod existing;
mod object;
mod provenance;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use http::{Method, StatusCode};
use object::{ObjectPlan, Subject};
use serde_json::json;

use super::api::{JSON, is_not_found};
use super::apply::summarize_failures;
use super::collateral::Root;
use super::dry_run::Schema;
use super::live::{self, Metadata};
use super::object::{CRD, Key, encode};
use super::peers;
use super::session::{ClusterSession, Step, matches_any_id};
use crate::base::json::text;
use crate::base::{Code, Diagnostic, Digest, Json};
use crate::model::plan::{Action, Change, Goal, Inventory, ItemState, MaskedDiff, Stop};
use crate::provider::Purpose;

/// What is known about the resource's objects before any of them is planned.
struct Observations<'a> {
    /// The inventory's state for each object, by index.
    recorded: Vec<Option<&'a ItemState>>,
    /// The metadata of the selected objects that exist, by index.
    live_metadata: HashMap<usize, Metadata>,
    /// The group and kind that each new or changed CRD defines.
    redefined_kinds: BTreeSet<(String, String)>,
}

impl Observations<'_> {
    fn schema_of(&self, key: &Key) -> Schema {
        let defines_key = |(group, kind): &(String, String)| *group == key.group && *kind == key.kind;
        if self.redefined_kinds.iter().any(defines_key) {
            Schema::Changing
        } else {
            Schema::Current
        }
    }
}

/// The result of planning each object, by index.
type ObjectPlans = BTreeMap<usize, Result<ObjectPlan, Stop>>;

impl ClusterSession {
    /// Fills in the saved plan for `Goal::Converge` or `Goal::Repair`, and returns the changes to show.
    ///
    /// A repair considers only the objects that are in the inventory, runs no hooks, and goes on without an object that
    /// cannot be planned.
    pub async fn plan_apply(&mut self, goal: &Goal, inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        let is_repair = *goal == Goal::Repair;
        let recorded = self.recorded_states(inventory);
        let selected = self.select_objects(goal, &recorded);
        let observations = Observations {
            live_metadata: self.fetch_live_metadata(&selected).await?,
            redefined_kinds: self.redefined_kinds(&recorded),
            recorded,
        };

        // Port conflicts are planned first, because the dry run of a Service has to know that it waits for a port.
        let mut changes = if is_repair {
            Vec::new()
        } else {
            Box::pin(self.plan_freeing_ports(inventory)).await?
        };

        let mut plans = self.plan_objects(&selected, &observations).await;
        let autoscaled = self.ignore_autoscaled_replicas(&plans, inventory).await?;
        plans.extend(self.plan_objects(&autoscaled, &observations).await);
        if !is_repair {
            require_all_planned(&plans)?;
        }
        self.save_object_plans(plans, &observations, &mut changes);

        Box::pin(self.plan_collateral(self.objects_deleted_by_apply(), &mut changes)).await?;

        let mut needs_namespace = self.creates_object_in_namespace();
        if !is_repair {
            let has_due_hooks = Box::pin(self.plan_hooks(inventory, &mut changes)).await?;
            needs_namespace |= has_due_hooks;
        }
        if needs_namespace && self.must_create_namespace().await? {
            self.saved_plan.create_namespace = true;
            changes.insert(0, self.namespace_creation());
        }
        Ok(changes)
    }

    /// Returns the inventory's state for each object, by index.
    fn recorded_states<'i>(&self, inventory: &'i Inventory) -> Vec<Option<&'i ItemState>> {
        self.objects
            .iter()
            .map(|object| inventory.get(&self.item(&object.key)))
            .collect()
    }

    /// Returns the indexes of the objects that this plan considers.
    fn select_objects(&self, goal: &Goal, recorded: &[Option<&ItemState>]) -> Vec<usize> {
        let mut selected: Vec<usize> = (0..self.objects.len()).collect();
        if *goal == Goal::Repair {
            selected.retain(|index| recorded[*index].is_some());
        }
        if let Some(keys) = &self.selected_keys {
            selected.retain(|index| keys.contains(&self.objects[*index].key.to_string()));
        }
        selected
    }

    /// Returns the metadata of those objects at `indexes` that exist, by index.
    async fn fetch_live_metadata(&self, indexes: &[usize]) -> Result<HashMap<usize, Metadata>, Stop> {
        let mut served_indexes = Vec::new();
        let mut targets = Vec::new();
        for &index in indexes {
            let object = &self.objects[index];
            if object.served
                && let Some(endpoint) = &object.endpoint
            {
                served_indexes.push(index);
                targets.push((endpoint, &object.key));
            }
        }
        let by_position = live::fetch_metadata(&self.api, &targets).await?;
        Ok(by_position
            .into_iter()
            .map(|(position, metadata)| (served_indexes[position], metadata))
            .collect())
    }

    /// Returns the group and kind that each CRD defines, for the CRDs that differ from what was last applied.
    fn redefined_kinds(&self, recorded: &[Option<&ItemState>]) -> BTreeSet<(String, String)> {
        let mut kinds = BTreeSet::new();
        for (object, state) in self.objects.iter().zip(recorded) {
            let last_sent = state.and_then(|state| state.applied_digest);
            if object.key.group_kind() == CRD && last_sent != Some(object.digest) {
                let spec = &object.json["spec"];
                kinds.insert((text(&spec["group"]).to_owned(), text(&spec["names"]["kind"]).to_owned()));
            }
        }
        kinds
    }

    /// Plans the objects at `indexes` concurrently.
    async fn plan_objects(&self, indexes: &[usize], observations: &Observations<'_>) -> ObjectPlans {
        let mut requests = Vec::with_capacity(indexes.len());
        for index in indexes {
            let object = &self.objects[*index];
            let subject = Subject {
                object,
                recorded: observations.recorded[*index],
                schema: observations.schema_of(&object.key),
            };
            requests.push(self.plan_object(subject, observations.live_metadata.get(index)));
        }
        let results = self.api.concurrently(requests).await;
        indexes.iter().copied().zip(results).collect()
    }

    /// Finds the workloads whose replicas the plans would change although an external autoscaler controls them, and
    /// makes them ignore `spec.replicas`. Returns their indexes, because they must be planned again.
    async fn ignore_autoscaled_replicas(
        &mut self,
        plans: &ObjectPlans,
        inventory: &Inventory,
    ) -> Result<Vec<usize>, Stop> {
        let rescaled: Vec<usize> = plans
            .iter()
            .filter(|(_, plan)| matches!(plan, Ok(ObjectPlan::Write(write)) if write.changes_replicas))
            .map(|(index, _)| *index)
            .collect();
        let autoscaled = Box::pin(self.find_externally_autoscaled(&rescaled, inventory)).await?;
        for index in &autoscaled {
            self.objects[*index].ignored.leave_replicas_to_external_autoscaler();
        }
        Ok(autoscaled)
    }

    /// Stores the objects' states and steps in the session, and appends their changes to `changes`.
    fn save_object_plans(&mut self, plans: ObjectPlans, observations: &Observations<'_>, changes: &mut Vec<Change>) {
        self.item_states.clear();
        for (index, state) in observations.recorded.iter().copied().enumerate() {
            if let Some(state) = state {
                self.item_states.insert(index, state.clone());
            }
        }
        for (index, plan) in plans {
            match plan {
                Ok(ObjectPlan::Write(write)) => {
                    self.item_states.insert(index, write.state);
                    self.saved_plan.steps.insert(index, write.step);
                    if let Some(change) = write.change {
                        changes.push(self.note_regenerated_values(&self.objects[index].key, change));
                    }
                }
                Ok(ObjectPlan::Unchanged(Some(new_state))) => self.record_state(index, *new_state),
                Ok(ObjectPlan::Unchanged(None)) => {}
                Ok(ObjectPlan::Skipped) => self.save_skipped(index),
                Ok(ObjectPlan::Terminating) => self.save_terminating(index, changes),
                Err(stop) => self.saved_plan.obstacles.push(stop),
            }
        }
    }

    /// Leaves a skipped object out of the health checks and the outputs.
    fn save_skipped(&mut self, index: usize) {
        // A skip annotation in Git is never applied, so a later prune would not find it on the live object. The
        // inventory has to remember it.
        if peers::is_skipped(&self.objects[index].json) {
            let mut state = self.item_states.get(&index).cloned().unwrap_or_default();
            state.never_pruned = Some(true);
            state.applied_digest = None;
            self.record_state(index, state);
        }
        self.item_states.remove(&index);
    }

    /// Leaves a terminating object out of the plan, and asks for a retry. A preview shows that the object will be
    /// created again.
    fn save_terminating(&mut self, index: usize, changes: &mut Vec<Change>) {
        const HELP: &str = "it is made again once it has gone; if it stays, look at its finalizers";
        let object = &self.objects[index];
        let error = Diagnostic::error(Code::Kubernetes, format!("{} is being deleted", object.key));
        self.saved_plan.obstacles.push(Stop::Retry(error.help(HELP)));
        self.item_states.remove(&index);
        if self.cx.purpose == Purpose::Preview {
            let diff = MaskedDiff::default().with_note(&format!("it is being deleted; {HELP}"), &self.cx.redactor);
            changes.push(Change::new(Action::Create, object.key.to_string(), diff, object.digest));
        }
    }

    /// Adds a note to a change that gives a generated value new text. If nobody asked for the new text, the change
    /// counts as a loss of data, and so waits for approval.
    fn note_regenerated_values(&self, key: &Key, mut change: Change) -> Change {
        if change.action == Action::Create || !self.cx.is_new_deploy {
            return change;
        }
        if matches_any_id(key, &self.chart.objects_losing_values) {
            let note = "a generated value in it cannot be kept through this change, and its present text is lost";
            change.diff = change.diff.with_note(note, &self.cx.redactor);
            change.loses_data = true;
        } else if matches_any_id(key, &self.chart.renewed_objects) {
            change.diff = change
                .diff
                .with_note("a generated value in it is made again", &self.cx.redactor);
        }
        change
    }

    /// Returns the objects that the apply deletes: those that it replaces, and the Services whose ports it frees.
    fn objects_deleted_by_apply(&self) -> Vec<Root> {
        let mut roots = Vec::new();
        for (index, step) in &self.saved_plan.steps {
            if let Step::Replace { uid } = step {
                let object = &self.objects[*index];
                roots.push(Root::new(&object.key, uid, object.settings.propagation));
            }
        }
        for deletion in &self.saved_plan.deletions {
            roots.push(deletion.to_root());
        }
        roots
    }

    /// Returns whether the saved plan creates an object in the resource's namespace.
    fn creates_object_in_namespace(&self) -> bool {
        self.saved_plan.steps.iter().any(|(index, step)| {
            matches!(step, Step::Create) && self.objects[*index].key.namespace.as_ref() == Some(&self.namespace)
        })
    }

    /// Returns whether the resource's namespace is missing and trueup is to create it. trueup creates only the
    /// namespace that the options name, and only if no manifest declares it.
    pub async fn must_create_namespace(&self) -> Result<bool, Stop> {
        if self.options.namespace.is_none()
            || self
                .objects
                .iter()
                .any(|object| object.key.is_namespace_named(&self.namespace))
        {
            return Ok(false);
        }
        let path = format!("/api/v1/namespaces/{}", encode(&self.namespace));
        let reply = self.api.send(Method::GET, &path, JSON, None).await?;
        // OpenShift answers 403 to an ordinary user for any namespace that is not theirs, even one that does not exist.
        if reply.status == StatusCode::FORBIDDEN {
            return self.uses_project_requests().await;
        }
        Ok(is_not_found(&reply))
    }

    /// Returns the change that shows the creation of the resource's namespace.
    fn namespace_creation(&self) -> Change {
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        let id = Key::namespace(&self.namespace).to_string();
        Change::new(Action::Create, id, self.diff(None, &manifest), Digest::of(&manifest))
    }

    /// Returns the masked diff of an object. `before` is `None` for an object that is created.
    pub fn diff(&self, before: Option<&Json>, after: &Json) -> MaskedDiff {
        MaskedDiff::of_objects(before, Some(after), &self.cx.redactor)
    }
}

/// Fails if any object could not be planned.
fn require_all_planned(plans: &ObjectPlans) -> Result<(), Stop> {
    let failures = plans.values().filter_map(|plan| plan.as_ref().err()).cloned().collect();
    match summarize_failures(failures) {
        Some(stop) => Err(stop),
        None => Ok(()),
    }
}
