//! Defines how a report shows an environment and its resources, and derives that from a record and from what Git declares.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ActionValueView, ActionView, ApprovalView, CheckpointView, CommitView, QueuedActionView, RollbackView, append_note,
};
use crate::base::text::list;
use crate::base::{Code, CommitId, Diagnostic, EnvId, Json, Timestamp};
use crate::model::plan::{Change, Health, LiveObject, Outputs};
use crate::model::record::{Attribution, DriftRecord, EnvRecord, LEFT_RUNNING, ResourceRecord, SETTINGS_ROW, State};
use crate::model::resolve::{Blueprint, Generation, Wanted, WantedEnv};

/// The message of an environment that no run has looked at since Git changed it.
pub(super) const QUEUED: &str = "queued";

/// How many drifted items a message names before it only counts the rest.
const MAX_ITEMS_NAMED: usize = 3;

/// The status of an environment or, in a plan, what would happen to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct EnvView {
    pub project: String,
    pub name: String,
    pub stage: String,
    pub state: State,
    /// The worst health among the resources whose health is followed. A plan does not have this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// Why the health is not `healthy`. The key is absent if the health is `unknown` only because it is not followed.
    #[serde(default, rename = "healthMessage", skip_serializing_if = "String::is_empty")]
    pub health_message: String,
    pub drifted: bool,
    /// Whether Git no longer declares the environment.
    pub removed: bool,
    /// The pull request whose unmerged code the environment runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull: Option<u64>,
    pub message: String,
    pub commit: Option<CommitId>,
    /// The version of the environment template that was last reached or, in a plan, the version that Git declares.
    pub version: Option<String>,
    pub resources: Vec<ResourceView>,
    /// The commit that brought the environment's present inputs, or the error in its specs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<CommitView>,
    /// Since when the environment has been failed or degraded.
    #[serde(default, rename = "failingSince", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub failing_since: Option<Timestamp>,
    /// The commit that brought the last inputs which became healthy. Only an environment in trouble has this key.
    #[serde(default, rename = "lastHealthy", skip_serializing_if = "Option::is_none")]
    pub last_healthy: Option<CommitView>,
    /// The error of the last run that failed, if the environment has not succeeded since and now waits.
    #[serde(default, rename = "lastError", skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// The id of the run whose log shows the failure.
    #[serde(default, rename = "failedRun", skip_serializing_if = "Option::is_none")]
    pub failed_run: Option<String>,
    /// The ids and the images of objects that a search has found. Only the result of a search has this key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Attribution>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<RollbackView>,
    /// The digest that `approve --now --plan` takes, if the environment waits at a promotion gate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<String>,
    /// The environments that this environment depends on. Only the API's answer for a single environment has this key.
    #[serde(default, rename = "dependsOn", skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// Whether the environment has no template, and so no form. Only the API's answer for a single environment has this key.
    #[serde(default, rename = "isInline", skip_serializing_if = "std::ops::Not::not")]
    pub is_inline: bool,
    /// Whether an EnvironmentSet makes the environment. Only the API's answer for a single environment has this key.
    #[serde(default, rename = "isFromSet", skip_serializing_if = "std::ops::Not::not")]
    pub is_from_set: bool,
    /// The actions that can be run. Only the API's answer for a single environment has this key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<ActionView>,
    /// Why no action can be run now. Only the API's answer for a single environment has this key.
    #[serde(default, rename = "actionsRefused", skip_serializing_if = "Option::is_none")]
    pub actions_refused: Option<String>,
    /// The actions that were asked for and have not ended. Only the API's answer for a single environment has this key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queued: Vec<QueuedActionView>,
    /// The values that actions have set in place of Git's. Only the API's answer for a single environment has this key.
    #[serde(default, rename = "actionValues", skip_serializing_if = "Vec::is_empty")]
    pub action_values: Vec<ActionValueView>,
    /// The checkpoints, newest first. Only the API's answer for a single environment has this key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checkpoints: Vec<CheckpointView>,
}

impl EnvView {
    pub fn id(&self) -> EnvId {
        EnvId::new(&self.project, &self.name)
    }

    /// Shows an environment's record in relation to what Git declares. A result for an older blueprint is never shown as
    /// a success. Suspensions and rollbacks are left out; `with_controls` adds them.
    pub fn of(id: &EnvId, declared: &WantedEnv, record: Option<&EnvRecord>, generation: &Generation) -> Self {
        let mut view = Self {
            project: id.project.clone(),
            name: id.name.clone(),
            stage: declared.stage.clone(),
            removed: matches!(declared.wanted, Wanted::Removed(_)),
            pull: declared.pull,
            ..Self::default()
        };
        if let Some(record) = record {
            view.copy_from_record(record);
        }

        let attempted = record.and_then(|record| record.attempted);
        match &declared.wanted {
            // An outage of Git must not hide a failure. The report's diagnostics have the outage.
            Wanted::Invalid(_) if generation.is_stale && view.state == State::Failed => {}
            Wanted::Invalid(errors) => view.mark_held(errors.first()),
            Wanted::Kept => view.message = "its own branch no longer declares it, so it stays as it is".into(),
            Wanted::Removed(_) if record.is_none() => {
                view.state = State::Success;
                view.message = "removed".into();
            }
            Wanted::Present(_) | Wanted::Removed(_) => {
                let is_result_outdated = attempted != declared.wanted.fingerprint()
                    || record.is_some_and(|record| record.awaits_replan(generation));
                if is_result_outdated {
                    view.mark_queued();
                } else if view.state == State::Success {
                    // The environment matches the newest commit, even if that commit did not change it.
                    view.commit = generation.commit(&declared.stage).cloned();
                }
            }
        }

        if let Wanted::Present(blueprint) = &declared.wanted {
            view.add_unrecorded_resources(blueprint, record);
        }
        view
    }

    fn copy_from_record(&mut self, record: &EnvRecord) {
        self.state = record.state;
        self.message = record.message.clone();
        self.commit = record.commit.clone();
        self.version = record.version.clone();
        self.resources = record
            .resources
            .iter()
            .chain(&record.work.waiting_actions)
            .map(ResourceView::of)
            .collect();
        self.drifted = self.resources.iter().any(|resource| resource.drifted);
        for resource in &mut self.resources {
            let Some(action_values) = record.work.action_values.get(&resource.name) else {
                continue;
            };
            for (variable, action_value) in action_values {
                let note = format!("`{variable}` is set by the action `{}`", action_value.action);
                append_note(&mut resource.message, &note);
            }
        }
    }

    /// Adds the resources that the blueprint declares and that have no status in the record.
    fn add_unrecorded_resources(&mut self, blueprint: &Blueprint, record: Option<&EnvRecord>) {
        let is_destroyed = record.is_some_and(|record| record.work.is_destroyed_by_action(blueprint));
        for node in &blueprint.nodes {
            if self.resources.iter().any(|resource| resource.name == node.name) {
                continue;
            }
            let resource = if is_destroyed {
                ResourceView::unrecorded(&node.name, State::Success, "destroyed")
            } else {
                ResourceView::unrecorded(&node.name, State::Pending, "")
            };
            self.resources.push(resource);
        }
    }

    /// Removes the outputs, details and diffs, which make a report of many environments large.
    pub fn clear_details(&mut self) {
        for resource in &mut self.resources {
            resource.outputs.clear();
            resource.details = None;
            for change in &mut resource.changes {
                change.clear_details();
            }
        }
    }

    pub(super) fn mark_queued(&mut self) {
        self.state = State::Pending;
        self.message = QUEUED.into();
    }

    /// Shows the environment as interrupted. Use this when its record says that a run is in progress, but none is.
    pub fn mark_interrupted(&mut self) {
        self.state = State::Pending;
        append_note(
            &mut self.message,
            "its last run was cut short; the next `trueup sync` or `serve` carries on",
        );
        for resource in &mut self.resources {
            if resource.state == State::InProgress {
                resource.state = State::Pending;
                resource.message.clear();
            }
        }
    }

    /// Shows the environment as held by an error.
    pub fn mark_held(&mut self, cause: Option<&Diagnostic>) {
        let is_only_waiting = cause.is_some_and(|cause| cause.code == Code::StillFetching);
        self.state = if is_only_waiting { State::Pending } else { State::Held };
        self.message = cause.map(Diagnostic::headline).unwrap_or_default();
    }

    /// Adds the changes that were applied to each resource, before that resource's waiting changes. A resource that was
    /// removed is added too, so that its deletes are shown.
    pub fn add_applied(&mut self, applied: &BTreeMap<String, Vec<Change>>) {
        for (name, changes) in applied {
            if !self.resources.iter().any(|resource| resource.name == *name) {
                let message = if name == SETTINGS_ROW {
                    ""
                } else if self.message == LEFT_RUNNING {
                    LEFT_RUNNING
                } else {
                    "removed"
                };
                self.resources
                    .push(ResourceView::unrecorded(name, State::Success, message));
            }
            for resource in self.resources.iter_mut().filter(|resource| resource.name == *name) {
                resource.changes.splice(0..0, changes.iter().cloned());
            }
        }
    }

    /// Returns the results of the hooks of all resources, each with its resource.
    pub fn hook_results(&self) -> impl Iterator<Item = (&ResourceView, &HookResultView)> {
        self.resources
            .iter()
            .flat_map(|resource| resource.hooks.iter().map(move |hook| (resource, hook)))
    }

    /// Returns the changes of all resources.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.resources.iter().flat_map(|resource| &resource.changes)
    }
}

/// The status of a resource or, in a plan, what would happen to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ResourceView {
    pub name: String,
    pub version: Option<String>,
    pub state: State,
    /// What the resource's target says about it now. A plan does not have this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// Why the health is not `healthy`. The key is absent if the health is `unknown` only because it is not followed.
    #[serde(default, rename = "healthMessage", skip_serializing_if = "String::is_empty")]
    pub health_message: String,
    /// Whether the health sets no exit code, alert or gate, because the resource has `wait: false`.
    #[serde(default, rename = "healthIgnored", skip_serializing_if = "std::ops::Not::not")]
    pub health_ignored: bool,
    pub drifted: bool,
    /// Whether the last drift check failed, in which case `drifted` may be out of date.
    pub unchecked: bool,
    pub message: String,
    pub outputs: BTreeMap<String, Json>,
    pub changes: Vec<Change>,
    /// The digests that `approve --plan` takes.
    pub plans: Vec<String>,
    /// The approvals that have been given for `plans`. An approved plan waits only for the next sync, or for a resume.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<ApprovalView>,
    /// The results of the hooks that have judged the plan. Only the preview of a pull request has this key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookResultView>,
    /// The objects, events and container logs from the last wait for health.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<String>,
    /// The resource's objects. Only `objects` and `render` set this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<Objects>,
    /// The resource's variables. Only `render` sets this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variables: Option<Vec<VariableView>>,
    /// The resource's provider. Only the API's answer for a single environment has this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// The resources that are applied first. Only the API's answer for a single environment has this key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// Whether the provider is stateful. Only the API's answer for a single environment has this key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stateful: bool,
}

/// The result of a hook that has run in a preview.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HookResultView {
    pub name: String,
    /// Why the hook failed, or null if it passed.
    pub failure: Option<String>,
    /// Whether the failure would stop the apply.
    pub blocks: bool,
    /// What the hook printed, with secrets masked.
    pub output: String,
}

/// The objects that run, from `objects`, or the rendered objects and files, from `render`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Objects {
    Live(Vec<LiveObject>),
    Rendered(Vec<Json>),
}

impl ResourceView {
    pub fn of(record: &ResourceRecord) -> Self {
        Self {
            name: record.name.clone(),
            version: record.version.clone(),
            state: record.state,
            drifted: !record.drift.changes.is_empty(),
            unchecked: record.drift.error.is_some(),
            message: message_with_notes(record),
            outputs: masked_outputs(&record.outputs),
            changes: visible_changes(record),
            plans: record.awaited_plans().map(|plan| plan.short()).collect(),
            details: record.details.clone(),
            ..Self::default()
        }
    }

    /// Creates the view of a resource that has no record.
    fn unrecorded(name: &str, state: State, message: &str) -> Self {
        Self {
            name: name.to_owned(),
            state,
            message: message.to_owned(),
            ..Self::default()
        }
    }
}

/// Returns a resource's message, followed by any notes about its drift and about an outdated approval.
fn message_with_notes(record: &ResourceRecord) -> String {
    let mut message = record.message.clone();
    if let Some(note) = drift_note(&record.drift) {
        append_note(&mut message, &note);
    }
    if let Some(outdated) = &record.outdated_approval
        && record.awaited_plans().any(|plan| outdated.plans.contains(plan))
    {
        append_note(&mut message, &outdated.message);
    }
    message
}

/// Explains why drift has not been repaired, or returns `None` if nothing stands in the way.
fn drift_note(drift: &DriftRecord) -> Option<String> {
    if let Some(error) = &drift.error {
        return Some(format!("the drift check failed: {}", error.message));
    }
    if drift.plan.is_some() {
        return Some("the repair needs approval".to_owned());
    }
    let until = drift.paused_until?.format("%Y-%m-%d %H:%M:%S UTC");
    let items = list(drift.changes.iter().map(Change::summary), MAX_ITEMS_NAMED);
    Some(format!(
        "backing off until {until}, in a fight with another controller over {items}; \
         `drift.ignore` would leave it to them"
    ))
}

/// Returns the changes that wait or, if there are none, the drift. A repair that waits for approval is always included,
/// because `approve` would approve it too.
fn visible_changes(record: &ResourceRecord) -> Vec<Change> {
    if record.waiting_changes.is_empty() {
        return record.drift.changes.clone();
    }
    let mut changes = record.waiting_changes.clone();
    if record.drift.plan.is_some() {
        let repairs = record
            .drift
            .changes
            .iter()
            .filter(|change| !record.waiting_changes.contains(change));
        changes.extend(repairs.cloned());
    }
    changes
}

/// A variable of a resource, and where its value came from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VariableView {
    pub name: String,
    pub value: Json,
    /// The level of precedence that supplied the value.
    pub from: String,
}

/// Converts outputs to JSON, with their secrets masked.
pub fn masked_outputs(outputs: &Outputs) -> BTreeMap<String, Json> {
    outputs
        .iter()
        .map(|(name, value)| (name.clone(), value.masked()))
        .collect()
}
