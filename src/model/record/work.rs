//! Defines what is stored about an environment's tasks, actions and schedules.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{DeploymentId, ResourceRecord};
use crate::base::{Digest, Timestamp, Value};
use crate::model::plan::{Outputs, Workflow};
use crate::model::resolve::{Blueprint, Node};

/// The part of an environment's record that concerns tasks, actions and schedules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkRecord {
    /// The progress of tasks. A resource's journal is stored under its deployment id. The journal of the environment's
    /// hooks, or of an action, is stored under the name that the status shows for it, such as `(hooks)`.
    ///
    /// The store keeps each journal as a separate part of the environment's record.
    #[serde(skip_serializing)]
    pub journals: BTreeMap<String, TaskJournal>,
    /// The environment's own hooks as they were last evaluated. A destroy runs them after Git has dropped them.
    pub hooks: Option<Workflow>,
    /// The `Blueprint::deployment_digest` for which the environment's hooks last ran to their end.
    #[serde(rename = "hooked")]
    pub hooks_completed_for: Option<Digest>,
    /// The id of the folder that contains the volumes of the tasks that belong to no resource.
    #[serde(rename = "home")]
    pub task_folder: Option<DeploymentId>,
    /// The variables that actions have set, by resource and then by variable name.
    #[serde(rename = "held")]
    pub action_values: BTreeMap<String, BTreeMap<String, ActionValue>>,
    /// The resources that must be deployed again although nothing has changed, each with the user who asked.
    #[serde(rename = "forced")]
    pub forced_redeploys: BTreeMap<String, String>,
    /// The addresses that the next plan of a module replaces, by resource.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replacements: BTreeMap<String, Vec<String>>,
    #[serde(rename = "parked")]
    pub destroyed_by_action: Option<DestroyedByAction>,
    /// When the environment was last deployed. A time to live counts from this time.
    pub deployed_at: Option<Timestamp>,
    pub schedules: BTreeMap<String, ScheduleRecord>,
    /// The status of each action that waits for an approval.
    #[serde(rename = "waiting")]
    pub waiting_actions: Vec<ResourceRecord>,
}

impl WorkRecord {
    /// Returns whether an action destroyed the environment, and Git has not changed what it deploys since.
    pub fn is_destroyed_by_action(&self, blueprint: &Blueprint) -> bool {
        self.destroyed_by_action
            .as_ref()
            .is_some_and(|destroyed| destroyed.deployment_digest == blueprint.deployment_digest())
    }

    /// Removes each action value whose variable Git has changed, or whose value Git no longer allows.
    pub fn drop_outdated_action_values(&mut self, blueprint: &Blueprint) {
        self.action_values.retain(|resource, values| {
            let Some(node) = node_named(blueprint, resource) else {
                return false;
            };
            values.retain(|name, action_value| action_value.still_applies(node, name));
            !values.is_empty()
        });
    }

    /// Returns the action values that still apply under the blueprint, by resource and then by variable name.
    pub fn current_action_values(&self, blueprint: &Blueprint) -> BTreeMap<String, Outputs> {
        let mut values_by_resource = BTreeMap::new();
        for (resource, action_values) in &self.action_values {
            let Some(node) = node_named(blueprint, resource) else {
                continue;
            };
            let values: Outputs = action_values
                .iter()
                .filter(|(name, action_value)| action_value.still_applies(node, name))
                .map(|(name, action_value)| (name.clone(), action_value.value.clone()))
                .collect();
            if !values.is_empty() {
                values_by_resource.insert(resource.clone(), values);
            }
        }
        values_by_resource
    }

    /// Returns the attempts that have begun and are not closed yet.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.journals.values().filter_map(|journal| journal.attempt.as_ref())
    }

    /// Returns every stored value that could contain a secret.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let attempt_outputs = self.attempts().flat_map(|attempt| attempt.outputs.values());
        let once_outputs = self.journals.values().flat_map(|journal| journal.once_outputs.values());
        let action_values = self.action_values.values().flat_map(BTreeMap::values);
        let hook_values = self.hooks.iter().flat_map(|hooks| hooks.scope.values());
        attempt_outputs
            .chain(once_outputs)
            .flat_map(BTreeMap::values)
            .chain(action_values.map(|action_value| &action_value.value))
            .chain(hook_values)
    }
}

fn node_named<'b>(blueprint: &'b Blueprint, name: &str) -> Option<&'b Node> {
    blueprint.nodes.iter().find(|node| node.name == name)
}

/// The progress of one set of tasks. It lets a later run continue where an earlier run stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskJournal {
    pub attempt: Option<Attempt>,
    /// The outputs of the tasks that run only once, by hook point and task name.
    #[serde(rename = "once")]
    pub once_outputs: BTreeMap<String, Outputs>,
}

/// One deploy, destroy or action, which may take several runs to finish.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// A digest of what is being attempted. An attempt with another goal replaces this attempt.
    pub goal: Digest,
    /// A random id. Idempotency keys and the digests of approval tasks are derived from it.
    pub id: String,
    /// Who started the attempt.
    pub by: String,
    /// The journal keys of the tasks that have finished.
    #[serde(rename = "done")]
    pub finished_tasks: BTreeSet<String>,
    /// The outputs of the finished tasks, by task name.
    pub outputs: BTreeMap<String, Outputs>,
    /// When each approval task began to wait, by journal key.
    #[serde(rename = "asked")]
    pub approval_requested_at: BTreeMap<String, Timestamp>,
    /// The approved plans whose approvals must be kept while the hooks before the apply are running.
    #[serde(rename = "cleared")]
    pub approved_plans: BTreeSet<Digest>,
    /// Whether the attempt has begun its apply.
    pub has_applied: bool,
}

/// A value that an action gave to a variable. It overrides the value in Git until Git changes that variable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionValue {
    pub value: Value,
    /// The digest of the value that Git declared for the variable when the action ran.
    #[serde(rename = "over")]
    pub declared_digest: Digest,
    /// The name of the action.
    pub action: String,
}

impl ActionValue {
    /// Returns the digest of the value that Git declares for the node's variable `name`.
    pub fn digest_of_declared(node: &Node, name: &str) -> Digest {
        Digest::of(&node.variable(name).map(|variable| &variable.value))
    }

    /// Returns whether Git has left the node's variable `name` unchanged, and still allows this value for it.
    fn still_applies(&self, node: &Node, name: &str) -> bool {
        if self.declared_digest != Self::digest_of_declared(node, name) {
            return false;
        }
        let Some(rules) = node.variable_rules.get(name) else {
            return true;
        };
        rules
            .limits
            .iter()
            .all(|choices| choices.allows(&self.value.expose_text()))
    }
}

/// Says that an action or a schedule destroyed an environment which Git still declares. The environment stays destroyed
/// until somebody deploys it again, or a commit changes what it deploys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DestroyedByAction {
    pub action: String,
    pub by: String,
    /// The `Blueprint::deployment_digest` at the time of the destroy.
    #[serde(rename = "deployment")]
    pub deployment_digest: Digest,
    /// Whether the action is the built-in one, which always waits for approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_built_in: bool,
}

/// The stored state of one schedule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScheduleRecord {
    /// A digest of the schedule's type and times.
    #[serde(rename = "written")]
    pub definition_digest: Digest,
    /// When the schedule got its current type and times.
    pub since: Timestamp,
    /// Every occurrence up to this time has been handled.
    #[serde(rename = "seen_until")]
    pub handled_until: Timestamp,
    /// The opt-out that Git currently declares.
    pub opt_out: Option<OptOutRecord>,
    /// How many opt-outs Git has declared so far.
    #[serde(rename = "opt_outs")]
    pub opt_out_count: u32,
    /// The time from which the schedule counts while its own stored time is in the future, because the clock was wrong
    /// then or is wrong now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted_at: Option<Timestamp>,
}

/// An environment's opt-out from a schedule. It is stored as an array of its two fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredOptOut", into = "StoredOptOut")]
pub struct OptOutRecord {
    /// The duration as written in the spec. `None` means that the opt-out has no end.
    pub duration: Option<String>,
    /// When the opt-out was first seen. The duration counts from this time.
    pub since: Timestamp,
}

type StoredOptOut = (Option<String>, Timestamp);

impl From<StoredOptOut> for OptOutRecord {
    fn from((duration, since): StoredOptOut) -> Self {
        Self { duration, since }
    }
}

impl From<OptOutRecord> for StoredOptOut {
    fn from(opt_out: OptOutRecord) -> Self {
        (opt_out.duration, opt_out.since)
    }
}

/// A request to run an action or a schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuedAction {
    pub id: String,
    pub action: String,
    /// The resource that the action is for, or `None` if it is for the whole environment.
    pub resource: Option<String>,
    /// The values that were given for the action's inputs.
    pub values: Outputs,
    pub by: String,
    /// Whether the built-in `deploy` action keeps the values that other actions have set, instead of returning to the
    /// values in Git.
    pub keeps_values: bool,
    /// The work on a module that is asked for. No spec declares such an action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<ModuleOperation>,
}

/// Work on a module that needs no commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModuleOperation {
    /// Replace the resource at this address.
    Replace(String),
    /// Remove the lock with this id from the module's backend.
    Unlock(String),
}

impl ModuleOperation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Replace(_) => "replace",
            Self::Unlock(_) => "unlock",
        }
    }
}
