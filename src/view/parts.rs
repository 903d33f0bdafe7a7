//! The parts of a report that the page and the API add. Like the rest, they may gain keys and never lose one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{CommitId, Timestamp};
use crate::record::{Checkpoint, Deed, ReviewRecord, Verdict};
use crate::resolve::Routine;
use crate::spec::{Role, WorkType};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StageView {
    pub name: String,
    pub commit: Option<CommitId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RollbackView {
    #[serde(flatten)]
    pub deed: Deed,
    /// The run whose inputs it goes back to.
    pub run: String,
    pub commit: Option<CommitId>,
}

/// Inputs that an environment can be rolled back to.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointView {
    pub run: String,
    pub commit: Option<CommitId>,
    pub version: Option<String>,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// A rollback that names no run takes this one.
    pub is_default: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ActionView {
    pub name: String,
    pub r#type: WorkType,
    pub resource: Option<String>,
    pub inputs: Vec<InputView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InputView {
    pub name: String,
    /// It has no default, and must be given.
    pub required: bool,
    pub sensitive: bool,
    /// With none, any value.
    pub choices: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PullView {
    pub number: u64,
    pub title: String,
    pub url: Option<String>,
    pub head: CommitId,
    pub base: String,
    pub merged: bool,
    pub statuses: Vec<StatusView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StatusView {
    pub context: String,
    pub verdict: Verdict,
    pub description: String,
}

/// Whoever asks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MeView {
    pub name: String,
    pub admin: bool,
    pub projects: BTreeMap<String, Role>,
    /// With a cookie, what every request that acts must send as `X-Trueup-CSRF`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csrf: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackupView {
    pub file: String,
    pub bytes: u64,
}

impl CheckpointView {
    pub fn of(checkpoint: &Checkpoint, is_default: bool) -> Self {
        let Checkpoint { run, commit, version, at, .. } = checkpoint;
        Self { run: run.clone(), commit: commit.clone(), version: version.clone(), at: *at, is_default }
    }
}

impl ActionView {
    pub fn of(routine: &Routine) -> Self {
        let inputs = routine.inputs.iter().map(|input| {
            let offered = input.limits.first().filter(|first| !input.sensitive && !first.several);
            let choices = offered.into_iter().flat_map(|first| &first.values);
            InputView {
                name: input.name.clone(),
                required: input.required && input.default.is_none(),
                sensitive: input.sensitive,
                choices: choices.filter(|one| input.limits.iter().all(|limit| limit.admit(one))).cloned().collect(),
            }
        });
        let (name, resource) = (routine.name.clone(), routine.resource.clone());
        Self { name, r#type: routine.kind, resource, inputs: inputs.collect() }
    }
}

impl PullView {
    /// A description speaks of every project, so it is only for those who see them all.
    pub fn of(review: &ReviewRecord, is_described: bool) -> Self {
        let statuses = review.statuses.iter().map(|(context, status)| StatusView {
            context: context.clone(),
            verdict: status.verdict,
            description: if is_described { status.description.clone() } else { String::new() },
        });
        Self {
            number: review.number,
            title: review.title.clone(),
            url: review.url.clone(),
            head: review.head.clone(),
            base: review.base.clone(),
            merged: review.merge.is_some(),
            statuses: statuses.collect(),
        }
    }
}
