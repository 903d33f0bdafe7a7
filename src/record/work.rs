//! What is kept about tasks, actions and schedules.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{DeploymentId, ResourceRecord};
use crate::base::{Digest, EnvId, Json, Timestamp, Value};
use crate::plan::{Outputs, Workflow};
use crate::resolve::{Blueprint, Node};

/// A part of an environment's record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkRecord {
    /// By deployment, or by the name of the row that shows them.
    pub journals: BTreeMap<String, TaskJournal>,
    /// The environment's own, as last bound, for a destroy.
    pub hooks: Option<Workflow>,
    /// The deployment digest for which they last ran to their end.
    pub hooked: Option<Digest>,
    /// Where the volumes of the environment's own tasks are.
    pub home: Option<DeploymentId>,
    /// Variables that an action has set, by resource and name.
    pub held: BTreeMap<String, BTreeMap<String, HeldValue>>,
    /// Resources that are to be deployed although nothing has changed, and who asked.
    pub forced: BTreeMap<String, String>,
    pub parked: Option<Parked>,
    pub deployed_at: Option<Timestamp>,
    pub schedules: BTreeMap<String, ScheduleRecord>,
    /// Actions that wait for an approval.
    pub waiting: Vec<ResourceRecord>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskJournal {
    pub attempt: Option<Attempt>,
    /// The outputs of tasks that run only once, by point and name.
    pub once: BTreeMap<String, Outputs>,
}

/// One deploy, destroy or action, over however many runs it takes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempt {
    pub goal: Digest,
    /// Random. Idempotency keys and approvals come from it.
    pub id: String,
    pub by: String,
    pub done: BTreeSet<String>,
    /// By task.
    pub outputs: BTreeMap<String, Outputs>,
    /// When each approval began to wait.
    pub asked: BTreeMap<String, Timestamp>,
    /// Approvals of plans that are kept while hooks come first.
    pub cleared: BTreeSet<Digest>,
    pub has_applied: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldValue {
    pub value: Value,
    /// What Git said of the variable. The value holds until that changes.
    pub over: Digest,
    pub action: String,
}

/// It is destroyed, although Git declares it, until it is deployed again or a commit changes what it deploys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parked {
    pub action: String,
    pub by: String,
    pub deployment: Digest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScheduleRecord {
    /// Its type and its times, and since when they have been so.
    pub written: Digest,
    pub since: Timestamp,
    /// Nothing up to then is still due.
    pub seen_until: Timestamp,
    /// The present opt-out's duration as written, and since when it counts.
    pub opt_out: Option<(Option<String>, Timestamp)>,
    pub opt_outs: u32,
}

/// A request to run an action or a schedule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub id: String,
    pub action: String,
    pub resource: Option<String>,
    pub values: Outputs,
    pub by: String,
    /// The built-in deploy is not to go back to Git's values.
    pub keeps_values: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub plan: Digest,
    pub by: String,
    pub reason: Option<String>,
}

/// A folder that no deployment has, and that a resource of this name will take when it is next made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shelved {
    pub deployment: DeploymentId,
    /// Only through this connection.
    pub connection: Option<String>,
}

/// The event whose `from` is the name under which the environment's earlier entries are.
pub const RENAMED: &str = "rename";

/// One line of the audit log. It holds no secret. What concerns the whole daemon has no project or environment.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct AuditEntry {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub by: String,
    pub event: String,
    pub project: String,
    pub environment: String,
    pub details: Json,
    pub reason: Option<String>,
}

impl AuditEntry {
    pub fn new(at: Timestamp, by: &str, event: &str, env: &EnvId, details: Json) -> Self {
        let (project, environment) = (env.project.clone(), env.name.clone());
        Self { at, by: by.to_owned(), event: event.to_owned(), project, environment, details, reason: None }
    }
}

impl HeldValue {
    pub fn written_in(node: &Node, name: &str) -> Digest {
        Digest::of(&node.variable(name).map(|bound| &bound.value))
    }
}

impl WorkRecord {
    pub fn is_parked(&self, blueprint: &Blueprint) -> bool {
        self.parked.as_ref().is_some_and(|parked| parked.deployment == blueprint.deployment_digest())
    }

    /// Lets go of each value whose variable Git has changed, or no longer allows to be set so.
    pub fn release_values(&mut self, blueprint: &Blueprint) {
        self.held.retain(|resource, values| {
            let Some(node) = blueprint.nodes.iter().find(|node| node.name == *resource) else { return false };
            values.retain(|name, held| {
                let mut limits = node.rules.get(name).into_iter().flat_map(|rules| &rules.limits);
                held.over == HeldValue::written_in(node, name)
                    && limits.all(|limit| limit.admit(&held.value.expose_text()))
            });
            !values.is_empty()
        });
    }

    pub fn given(&self, blueprint: &Blueprint) -> BTreeMap<String, Outputs> {
        let mut own = Self { held: self.held.clone(), ..Self::default() };
        own.release_values(blueprint);
        let values =
            |held: BTreeMap<String, HeldValue>| held.into_iter().map(|(name, held)| (name, held.value)).collect();
        own.held.into_iter().map(|(resource, held)| (resource, values(held))).collect()
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.journals.values().filter_map(|journal| journal.attempt.as_ref())
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let outputs = self.attempts().flat_map(|attempt| attempt.outputs.values());
        let outputs = outputs.chain(self.journals.values().flat_map(|journal| journal.once.values()));
        let held = self.held.values().flat_map(BTreeMap::values).map(|held| &held.value);
        outputs.flat_map(BTreeMap::values).chain(held).chain(self.hooks.iter().flat_map(|hooks| hooks.scope.values()))
    }
}
