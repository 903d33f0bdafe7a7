//! Defines the record of an environment: what it runs, and the status of the environment and each of its resources.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Deployment, DeploymentId, WorkRecord};
use crate::base::{CommitId, Diagnostic, Digest, EnvId, Json, RepoPath, Timestamp};
use crate::model::catalog::VersionId;
use crate::model::plan::{Change, Outputs};
use crate::model::resolve::{Blueprint, Generation, SafetySettings};
use crate::model::spec::Drift;

/// The name of the entry in `EnvRecord::resources` that shows changes to hooks, actions and safety settings.
pub const SETTINGS_ROW: &str = "(settings)";

/// The state of an environment, a resource or a run. The states are ordered from the best to the worst.
// In a record, `Suspended` means that a rollback has completed. A manual suspension is stored in `Controls`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Success,
    #[default]
    Pending,
    InProgress,
    Waiting,
    Suspended,
    Held,
    Failed,
}

impl State {
    /// Returns whether something went wrong that a person or a commit has to fix.
    pub fn is_error(self) -> bool {
        matches!(self, Self::Held | Self::Failed)
    }

    /// Returns whether work cannot continue by itself, because it waits, is suspended, or has an error.
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Waiting | Self::Suspended | Self::Held | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Success => "success",
            Self::Pending => "pending",
            Self::InProgress => "inprogress",
            Self::Waiting => "waiting",
            Self::Suspended => "suspended",
            Self::Held => "held",
            Self::Failed => "failed",
        })
    }
}

/// The stored state of one environment. Only the environment's own run writes it.
///
/// An environment has *reached* a blueprint when all of the blueprint's resources have been applied and are healthy.
///
/// The fields that are not serialised grow with the number of resources, so the store keeps them as separate parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnvRecord {
    pub id: EnvId,
    pub stage: String,
    pub state: State,
    pub message: String,
    /// The commit that the environment last reached, or was rolled back to.
    pub commit: Option<CommitId>,
    /// The version of the environment template at `commit`.
    pub version: Option<String>,
    /// All template versions that the environment used at `commit`.
    pub uses: BTreeSet<VersionId>,
    /// The fingerprint that the latest run worked towards. `state` is the result for this fingerprint.
    pub attempted: Option<Digest>,
    /// The first commit that declared the `attempted` fingerprint.
    #[serde(default, rename = "cause")]
    pub attempted_commit: Option<CommitId>,
    /// The commit that brought the inputs of the latest run.
    #[serde(default, rename = "brought_by", skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The commit that brought the inputs which the environment last reached, or was rolled back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached_cause: Option<Cause>,
    /// The fingerprint of the blueprint that has been applied in part, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applying: Option<Digest>,
    /// The failure that has not ended in a success yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// The fingerprint of the blueprint that the environment has reached. Applying anything else resets it to `None`.
    pub reached: Option<Digest>,
    /// The generation's digest of what the modules may read outside their inputs, as of the latest run.
    #[serde(default, rename = "attempted_in", skip_serializing_if = "Option::is_none")]
    pub attempted_modules_digest: Option<Digest>,
    /// The last value of `attempted_modules_digest` at which every module was found to be up to date.
    #[serde(default, rename = "reached_in", skip_serializing_if = "Option::is_none")]
    pub reached_modules_digest: Option<Digest>,
    /// Whether any run of the environment has ever succeeded.
    pub has_succeeded: bool,
    /// The strictest safety settings under which anything has been applied, from the last success onwards.
    #[serde(rename = "applied_rules")]
    pub applied_safety: Option<SafetySettings>,
    /// The safety settings that Git declared most recently.
    #[serde(rename = "newest_rules")]
    pub declared_safety: SafetySettings,
    /// The drift settings that are in force.
    pub drift: Drift,
    pub depends_on: BTreeSet<EnvId>,
    /// The environment's deployments, by id. They are large, so copies of a record share them.
    #[serde(default, skip_serializing)]
    pub deployments: BTreeMap<DeploymentId, Arc<Deployment>>,
    /// The status of each resource.
    #[serde(default, skip_serializing)]
    pub resources: Vec<ResourceRecord>,
    pub work: WorkRecord,
    /// If `state` is the result of a rollback, the time at which that rollback was requested.
    #[serde(default, rename = "rollback")]
    pub rollback_requested_at: Option<Timestamp>,
    /// Whether the record was restored from a backup, and the environment has not been found in sync since.
    #[serde(default)]
    pub is_restored: bool,
    /// The hooks, actions and safety settings that were last accepted.
    #[serde(default, skip_serializing)]
    pub settings: Option<Settings>,
}

impl EnvRecord {
    /// Returns the error of the last failed run, if a wait has taken its place in the environment's message.
    pub fn error_behind_wait(&self) -> Option<&str> {
        let failure = self
            .failure
            .as_ref()
            .filter(|_| matches!(self.state, State::Waiting | State::Held))?;
        Some(failure.message.as_str()).filter(|message| !message.is_empty())
    }

    pub fn new(id: &EnvId, stage: &str) -> Self {
        Self {
            id: id.clone(),
            stage: stage.to_owned(),
            state: State::Pending,
            message: String::new(),
            commit: None,
            version: None,
            uses: BTreeSet::new(),
            attempted: None,
            attempted_commit: None,
            cause: None,
            reached_cause: None,
            applying: None,
            failure: None,
            reached: None,
            attempted_modules_digest: None,
            reached_modules_digest: None,
            has_succeeded: false,
            applied_safety: None,
            declared_safety: SafetySettings::default(),
            drift: Drift::default(),
            depends_on: BTreeSet::new(),
            deployments: BTreeMap::new(),
            resources: Vec::new(),
            work: WorkRecord::default(),
            rollback_requested_at: None,
            is_restored: false,
            settings: None,
        }
    }

    pub fn deployment_mut(&mut self, id: &DeploymentId) -> Option<&mut Deployment> {
        self.deployments.get_mut(id).map(Arc::make_mut)
    }

    /// Returns whether the environment runs everything that the blueprint declares, as far as is known.
    pub fn has_reached(&self, blueprint: &Blueprint) -> bool {
        self.reached == Some(blueprint.fingerprint()) && !self.has_module_changes()
    }

    /// Returns whether any deployment has a `ModuleChange` that has not been applied yet.
    pub fn has_module_changes(&self) -> bool {
        self.deployments
            .values()
            .any(|deployment| deployment.module_change.is_some())
    }

    /// Returns whether a commit may have changed one of the environment's modules, and no run has checked that yet.
    pub fn awaits_replan(&self, generation: &Generation) -> bool {
        generation
            .watched_modules_digest(&self.id)
            .is_some_and(|digest| Some(digest) != self.attempted_modules_digest)
    }

    /// Returns whether the environment's modules are known to be up to date with the generation's commits.
    pub fn modules_are_current(&self, generation: &Generation) -> bool {
        generation
            .watched_modules_digest(&self.id)
            .is_none_or(|digest| Some(digest) == self.reached_modules_digest)
    }

    /// Returns the safety settings that are in force: the stricter of the applied settings and the declared settings.
    /// A commit therefore cannot relax the settings for its own changes.
    pub fn safety_settings(&self) -> SafetySettings {
        match self.applied_safety {
            Some(applied) => applied.stricter(self.declared_safety),
            None => self.declared_safety,
        }
    }

    /// Returns the outputs of each resource, by the resource's name.
    pub fn outputs(&self) -> BTreeMap<String, Outputs> {
        self.resources
            .iter()
            .map(|resource| (resource.name.clone(), resource.outputs.clone()))
            .collect()
    }

    /// Stops showing a plan as waiting, because a run is acting on its approval.
    pub fn stop_awaiting_plan(&mut self, plan: Digest) {
        self.work.waiting_actions.retain(|action| !action.plans.contains(&plan));
        let was_awaited = self.resources.iter().any(|resource| resource.plans.contains(&plan));
        for resource in &mut self.resources {
            if resource.drift.plan == Some(plan) {
                resource.drift.plan = None;
            }
            if resource.plans == [plan] {
                resource.state = State::InProgress;
                resource.message = String::new();
                resource.waiting_changes = Vec::new();
            }
            resource.plans.retain(|awaited| *awaited != plan);
        }
        if was_awaited && !self.resources.iter().any(|resource| resource.state.is_blocked()) {
            self.state = State::InProgress;
            self.message = String::new();
        }
    }

    /// Returns the row of the resource or the action that waits for a plan's approval.
    pub fn row_awaiting(&self, plan: Digest) -> Option<&ResourceRecord> {
        let mut rows = self.resources.iter().chain(&self.work.waiting_actions);
        rows.find(|row| row.awaited_plans().any(|awaited| *awaited == plan))
    }

    /// Returns the digests of all plans, repairs and actions that wait for approval.
    pub fn awaited_plans(&self) -> impl Iterator<Item = &Digest> {
        self.resources
            .iter()
            .chain(&self.work.waiting_actions)
            .flat_map(ResourceRecord::awaited_plans)
    }
}

/// The commit that gave an environment a blueprint. Later commits that leave the blueprint as it is do not count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// The fingerprint of the blueprint.
    pub fingerprint: Digest,
    /// The commit, or `None` if it lies too far back to be found.
    pub commit: Option<CommitId>,
    /// Whether the commit is in another repository than the specs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_external: bool,
    /// Whether the commit is only the branch's head at the time, and so may be a commit to another project.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_guess: bool,
    /// The files with the blueprint's specs. They show which commit has taken one of those specs away.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub spec_files: BTreeSet<RepoPath>,
}

/// A series of failed runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The error of the newest failed run.
    #[serde(default)]
    pub message: String,
    /// When the first of the runs ended.
    pub since: Timestamp,
    /// The id of the newest recorded run that met the failure.
    pub run: String,
}

/// An environment's hooks, actions and safety settings, each under a name that a plan can show, such as `hooks of web`.
pub type Settings = BTreeMap<String, Setting>;

/// One group of hooks, one action, or one group of safety settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// The resource that the setting belongs to, or `None` if it belongs to the environment.
    pub resource: Option<String>,
    /// A digest of the whole setting, including the parts that `description` masks or leaves out.
    pub digest: Digest,
    /// The setting as a diff shows it. Sensitive values are masked.
    #[serde(rename = "shown")]
    pub description: Json,
}

/// The status of one resource. Secrets in its messages, changes and details are already masked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceRecord {
    pub name: String,
    /// The version of the resource template.
    pub version: Option<String>,
    pub state: State,
    pub message: String,
    pub error: Option<Diagnostic>,
    pub outputs: Outputs,
    /// The changes that wait to be applied.
    #[serde(rename = "waiting")]
    pub waiting_changes: Vec<Change>,
    /// The digests that must be approved for `waiting_changes` to be applied.
    pub plans: Vec<Digest>,
    pub drift: DriftRecord,
    /// The objects, events and logs from the last wait for health.
    #[serde(default)]
    pub details: Option<String>,
    #[serde(default, rename = "lapse", skip_serializing_if = "Option::is_none")]
    pub outdated_approval: Option<OutdatedApproval>,
}

impl ResourceRecord {
    /// Returns the digests of the plans that wait for approval, including the plan of a repair.
    pub fn awaited_plans(&self) -> impl Iterator<Item = &Digest> {
        self.plans.iter().chain(&self.drift.plan)
    }

    /// Returns the changes that wait with one of the row's plans.
    pub fn changes_of(&self, plan: Digest) -> &[Change] {
        if self.drift.plan == Some(plan) {
            &self.drift.changes
        } else {
            &self.waiting_changes
        }
    }

    /// Returns the changes of the plans that wait for approval, including the changes of a repair.
    pub fn awaited_changes(&self) -> Vec<Change> {
        let mut changes = self.waiting_changes.clone();
        if self.drift.plan.is_some() {
            changes.extend_from_slice(&self.drift.changes);
        }
        changes
    }
}

/// Explains that an approval was given for an earlier version of the plans that wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutdatedApproval {
    /// The plans that replaced the approved plan. The message is shown for as long as any of them waits.
    pub plans: Vec<Digest>,
    pub message: String,
}

/// The result of a resource's last drift check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriftRecord {
    /// The changes that would repair the drift.
    pub changes: Vec<Change>,
    /// The digest of the repair, if the repair waits for approval.
    pub plan: Option<Digest>,
    pub error: Option<Diagnostic>,
    /// The recent repairs of each item, by `Change::id`.
    #[serde(default, rename = "fights")]
    pub repair_loops: BTreeMap<String, RepairLoop>,
    /// When a repair that is paused because of a repair loop may be made.
    #[serde(default, rename = "resumes")]
    pub paused_until: Option<Timestamp>,
    /// The value that `Inputs::dependencies` would have had when this drift was first seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Digest>,
}

/// A series of repairs of one item in quick succession. It suggests that another controller keeps changing the item.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RepairLoop {
    pub repairs: u32,
    #[serde(rename = "last")]
    pub last_repair: Timestamp,
}
