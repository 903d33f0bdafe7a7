//! Defines the records of what has happened: runs, approvals and rejections, releases, and the audit log.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::State;
use crate::base::text::list;
use crate::base::{CommitId, Digest, EnvId, Json, Timestamp};
use crate::model::catalog::VersionId;
use crate::model::plan::{Action, Change};

/// A finished run. A run is recorded only if it changed something, ran a task, or ended differently from the run
/// before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    /// The id of the run, which is also the name of its log.
    pub id: String,
    pub env: EnvId,
    pub commit: Option<CommitId>,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub state: State,
    pub message: String,
    /// The action or schedule that the run carried out.
    pub action: Option<String>,
    /// The changes that were applied, by resource.
    pub changes: BTreeMap<String, Vec<Change>>,
    /// The approvals that the run used.
    pub approvals: Vec<Approval>,
    /// The id of the checkpoint with the run's inputs, if the run ended healthy.
    #[serde(default)]
    pub checkpoint: Option<Digest>,
    /// Whether all of the run's changes were repairs of drift.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repair: bool,
    /// The ids of the queued actions that the run carried out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orders: Vec<String>,
    /// The commit that brought the inputs which the run worked on. Later commits may have come before the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<CommitId>,
}

/// A person's approval of one plan. An approval is used once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub plan: Digest,
    pub by: String,
    pub at: Timestamp,
}

/// A person's rejection of one plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub plan: Digest,
    pub by: String,
    pub reason: Option<String>,
}

/// The content that an environment ran while it was healthy. Promotion compares releases between environments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    /// The digest of each template, source folder and source file, by a name that messages can show.
    pub parts: BTreeMap<String, Digest>,
    /// The values of the environment's variables, as written.
    pub values: BTreeMap<String, String>,
    /// The template versions in the release.
    pub uses: BTreeSet<VersionId>,
    pub healthy_from: Timestamp,
    /// When the environment next failed, whether on this release or on a later one.
    pub healthy_until: Option<Timestamp>,
    /// Whether the environment failed on this release itself.
    pub failed: bool,
    /// Whether the environment has lost its health on this release, and has not recovered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// When the environment last recovered on this release. The soak counts from then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovered_at: Option<Timestamp>,
    /// When a rollback last returned to this release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<Timestamp>,
    /// A digest of the `Inputs::revision` of the modules. It distinguishes releases whose known files are the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revisions: Option<Digest>,
    /// The most recent digests from `Generation::watched_modules` at which the environment was found to run this
    /// release.
    #[serde(default, rename = "seen_in", skip_serializing_if = "Vec::is_empty")]
    pub module_digests: Vec<Digest>,
}

/// The audit event for a renamed environment. Its `from` detail is the name under which earlier entries are recorded.
pub const RENAME_EVENT: &str = "rename";

/// One entry of the audit log. An entry never contains a secret. For an event that concerns the whole daemon, `project`
/// and `environment` are empty.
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
        Self {
            at,
            by: by.to_owned(),
            event: event.to_owned(),
            project: env.project.clone(),
            environment: env.name.clone(),
            details,
            reason: None,
        }
    }
}

/// How many items of each action an audit entry names.
pub const MAX_ITEMS_AUDITED: usize = 20;

/// Returns the audit details for a decision about a plan: its changes, the most dangerous first, or if it has none, why
/// it waited. The changes and the reason must be masked.
pub fn plan_audit_details(plan: Digest, resource: &str, changes: &[Change], reason: &str) -> Json {
    let mut ids_by_action: BTreeMap<Action, Vec<&String>> = BTreeMap::new();
    for change in changes {
        ids_by_action.entry(change.action).or_default().push(&change.id);
    }
    let parts: Vec<String> = ids_by_action
        .into_iter()
        .rev()
        .map(|(action, ids)| format!("{} {}", action.verb(), list(ids, MAX_ITEMS_AUDITED)))
        .collect();
    let what = if parts.is_empty() {
        reason.trim_start_matches("needs approval: ").to_owned()
    } else {
        parts.join("; ")
    };
    json!({"plan": plan.short(), "resource": resource, "what": what})
}
