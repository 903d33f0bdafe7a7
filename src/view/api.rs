//! Defines the parts of a report that only the web page and the API use. Like the rest of the public JSON, they may gain
//! keys but must never lose one.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CommitView, Report};
use crate::base::text::plain;
use crate::base::{CommitId, Json, Timestamp};
use crate::model::plan::Choices;
use crate::model::record::{
    Approval, Attribution, Checkpoint, CommitState, EnvRecord, QueuedAction, ReviewRecord, State,
};
use crate::model::resolve::{ProjectsByFile, Routine, RoutineInput};
use crate::model::spec::{Role, ValueType, WorkType};

/// A stage, and the commit that its branch points at.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StageView {
    pub name: String,
    pub commit: Option<CommitId>,
}

/// A rollback that is in force.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RollbackView {
    #[serde(flatten)]
    pub attribution: Attribution,
    /// The run whose inputs the rollback returns to.
    pub run: String,
    pub commit: Option<CommitId>,
}

/// The inputs of a healthy run, which an environment can be rolled back to.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointView {
    pub run: String,
    pub commit: Option<CommitId>,
    pub version: Option<String>,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// Whether a rollback that names no run uses this checkpoint.
    pub is_default: bool,
    /// Whether the environment runs exactly these inputs now.
    #[serde(default)]
    pub is_running: bool,
    /// The commit that brought these inputs.
    pub cause: Option<CommitView>,
    #[serde(default)]
    pub images: BTreeSet<String>,
}

impl CheckpointView {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        Self {
            run: checkpoint.run.clone(),
            commit: checkpoint.commit.clone(),
            version: checkpoint.version.clone(),
            at: checkpoint.at,
            is_default: false,
            is_running: false,
            cause: CommitView::of_cause(checkpoint.cause.as_ref(), checkpoint.commit.as_ref()),
            images: checkpoint.images.clone(),
        }
    }
}

/// An approval that has not been used yet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalView {
    pub plan: String,
    pub by: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

impl ApprovalView {
    pub fn of(approval: &Approval) -> Self {
        Self {
            plan: approval.plan.short(),
            by: approval.by.clone(),
            at: approval.at,
        }
    }
}

/// An action that was asked for, and has not ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct QueuedActionView {
    /// The id by which the action's log can be asked for, in place of a run's id.
    pub id: String,
    pub action: String,
    pub resource: Option<String>,
    pub by: String,
    /// Whether the action is being carried out now.
    pub running: bool,
    /// Whether the action destroys the environment. Only the preview of a resume sets this key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub destroys: bool,
}

impl QueuedActionView {
    pub fn of(queued: QueuedAction, running: bool) -> Self {
        Self {
            id: queued.id,
            action: queued.action,
            resource: queued.resource,
            by: queued.by,
            running,
            destroys: false,
        }
    }
}

/// A value that an action has given to a variable.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ActionValueView {
    pub resource: String,
    pub variable: String,
    pub value: Json,
    pub action: String,
}

impl ActionValueView {
    pub fn all_of(record: &EnvRecord) -> Vec<Self> {
        let mut views = Vec::new();
        for (resource, values) in &record.work.action_values {
            for (variable, set) in values {
                views.push(Self {
                    resource: resource.clone(),
                    variable: variable.clone(),
                    value: set.value.masked(),
                    action: set.action.clone(),
                });
            }
        }
        views
    }
}

/// An action that can be run on an environment.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ActionView {
    pub name: String,
    pub description: Option<String>,
    pub r#type: WorkType,
    pub resource: Option<String>,
    pub inputs: Vec<InputView>,
}

impl ActionView {
    pub fn of(routine: &Routine) -> Self {
        Self {
            name: routine.name.clone(),
            description: routine.description.clone(),
            r#type: routine.kind,
            resource: routine.resource.clone(),
            inputs: routine.inputs.iter().map(InputView::of).collect(),
        }
    }
}

/// Returns the values that every restriction allows. Returns nothing for an input that takes a list of values, because
/// it cannot be offered as a single choice.
fn selectable_values(restrictions: &[Choices]) -> Vec<String> {
    match restrictions.first() {
        Some(first) if !first.allows_multiple => first
            .values
            .iter()
            .filter(|value| restrictions.iter().all(|restriction| restriction.allows(value)))
            .cloned()
            .collect(),
        _ => Vec::new(),
    }
}

/// An input of an action.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InputView {
    pub name: String,
    /// Whether a value must be given, because the input has no default.
    pub required: bool,
    pub sensitive: bool,
    /// The values to choose from. If the list is empty, the value is entered as text.
    pub choices: Vec<String>,
    pub description: Option<String>,
    /// The default as the spec writes it. A sensitive input has none here.
    pub default: Option<String>,
    /// How the text that is given is read.
    #[serde(default, rename = "valueType")]
    pub value_type: ValueType,
    /// Whether the spec allows no value but the default.
    #[serde(default)]
    pub fixed: bool,
}

impl InputView {
    fn of(input: &RoutineInput) -> Self {
        let is_secret = input.sensitive || input.default.as_ref().is_some_and(|default| default.sensitive);
        let default = input.default.as_ref().filter(|_| !is_secret);
        Self {
            name: input.name.clone(),
            required: input.required && input.default.is_none(),
            sensitive: input.sensitive,
            // Listing the choices of a sensitive input would reveal its value.
            choices: if input.sensitive {
                Vec::new()
            } else {
                selectable_values(&input.limits)
            },
            description: input.description.clone(),
            default: default.map(|default| plain(&default.value)),
            value_type: input.value_type,
            fixed: input.limits.iter().any(|choices| choices.values.is_empty()),
        }
    }
}

/// A pull request that trueup follows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PullView {
    pub number: u64,
    pub title: String,
    pub url: Option<String>,
    pub head: CommitId,
    pub base: String,
    pub merged: bool,
    /// The pull request's statuses. Those of a merged one are as they were at the merge.
    pub statuses: Vec<StatusView>,
    /// The result of the merge in each environment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<RolloutView>,
}

/// The result of a merge in one environment.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RolloutView {
    pub project: String,
    pub name: String,
    /// The state is null if a later commit took over.
    pub state: Option<State>,
    pub message: String,
    /// What was applied, in words.
    pub applied: String,
}

/// The preview of a pull request, as it is stored for the web page and the API.
#[derive(Serialize, Deserialize)]
pub struct PreviewReport {
    pub head: CommitId,
    pub report: Report,
    /// The projects that use each file that has a diagnostic, which decides who may see the diagnostic.
    pub projects_by_file: ProjectsByFile,
}

impl PullView {
    /// Describes a pull request to a user who may see the projects that `is_visible` accepts. A status's description can
    /// mention any project that the pull request touches, so it is included only if `sees_all_of_it`.
    pub fn of(review: &ReviewRecord, sees_all_of_it: bool, is_visible: impl Fn(&str) -> bool) -> Self {
        let results = review.merge.iter().flat_map(|merge| &merge.results);
        let results = results
            .filter(|(id, _)| is_visible(&id.project))
            .map(|(id, result)| RolloutView {
                project: id.project.clone(),
                name: id.name.clone(),
                state: result.state,
                message: result.message.clone(),
                applied: result.applied.clone(),
            });
        let statuses = review.merge.as_ref().map_or(&review.statuses, |merge| &merge.statuses);
        let statuses = statuses.iter().map(|(context, status)| StatusView {
            context: context.clone(),
            state: status.state,
            description: if sees_all_of_it {
                status.description.clone()
            } else {
                String::new()
            },
        });
        Self {
            number: review.number,
            title: review.title.clone(),
            url: review.url.clone(),
            head: review.head.clone(),
            base: review.base.clone(),
            merged: review.merge.is_some(),
            statuses: statuses.collect(),
            results: results.collect(),
        }
    }
}

/// A status of a pull request's head commit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StatusView {
    pub context: String,
    #[serde(rename = "verdict")]
    pub state: CommitState,
    pub description: String,
}

/// The user who made the request, and their roles.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MeView {
    pub name: String,
    pub admin: bool,
    pub projects: BTreeMap<String, Role>,
    /// The token that a session with a cookie must send as `X-Trueup-CSRF` in every request that changes something.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csrf: Option<String>,
    /// The story that the page shows in `trueup demo`. It is no part of the public API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub demo: Option<Json>,
}

/// A backup file that was written.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackupView {
    pub file: String,
    pub bytes: u64,
}
