//! The requests that the app answers, and the role that each one requires.
//!
//! A command sends a [`Request`] to the daemon's socket as JSON. The two may be different releases, so the serialized
//! names must not change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::access::RequiredRole;
use super::checkout::Checkout;
use crate::base::{Code, Diagnostic, EnvId, Json, Result, Timestamp};
use crate::model::record::ModuleOperation;
use crate::model::record::{Attribution, AuditEntry};
use crate::model::self_service::{InputChange, Launch, VersionChange};

const MAX_REASON_CHARS: usize = 1000;

/// Something that a command or an API call asks the app to show or do.
///
/// `env` and `envs` are names as the user typed them. An empty `envs` means every environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Shows the caller's name and roles.
    Me,
    /// Shows the state of environments.
    Status {
        envs: Vec<String>,
        /// Whether to leave out diffs, outputs and details.
        is_brief: bool,
    },
    /// Shows the state of environments once none of them is running. If that takes too long, the answer comes anyway,
    /// with `settled` set to false.
    Wait {
        envs: Vec<String>,
        #[serde(rename = "fetches")]
        fetch_first: bool,
    },
    /// Shows one environment with its dependencies, actions and checkpoints.
    Environment { env: String },
    /// Shows the state of the environments that have an object whose id or image contains each word of `text`.
    Search {
        text: String,
        envs: Vec<String>,
        is_brief: bool,
    },
    /// Lists the objects that an environment runs.
    Objects { env: String },
    /// Shows one object's YAML and events, and with `with_logs` the logs of its containers.
    Object { env: String, id: String, with_logs: bool },
    /// Lists template versions, and the environments that run them.
    Versions,
    /// Shows how far each release has been promoted.
    Releases,
    /// Lists the pull requests that are being followed, or shows one with its preview.
    #[serde(rename = "Pulls")]
    PullRequests { number: Option<u64> },
    /// Lists the runs that have ended, the newest first.
    Runs {
        env: Option<String>,
        /// The id of the only run to return.
        run: Option<String>,
        limit: Option<usize>,
        /// Whether to leave out diffs.
        is_brief: bool,
    },
    /// Returns the log of a run. Without `run`, that is the run under way, or else the last one.
    Logs {
        env: String,
        run: Option<String>,
        /// The number of the first line to return.
        #[serde(rename = "from")]
        from_line: usize,
        /// Whether to return an empty log, and not the last run's, while a queued action has yet to start.
        #[serde(rename = "awaits")]
        wait_for_queued_action: bool,
    },
    /// Shows an environment's outputs.
    Outputs {
        env: String,
        resource: Option<String>,
        /// If this is set, secrets are not masked, and the audit log records who saw them.
        #[serde(rename = "reveals")]
        reveal_to: Option<Requester>,
    },
    /// Returns the audit log, the oldest entry first.
    Audit {
        env: Option<String>,
        /// The words that each entry must contain.
        #[serde(default)]
        search: String,
        limit: Option<usize>,
    },
    /// Fetches the repository and reconciles environments.
    Sync {
        envs: Vec<String>,
        /// Who passed `--yes`, to approve the plans that this sync would otherwise wait on.
        #[serde(rename = "approves_all")]
        approve_all_by: Option<Requester>,
    },
    /// Checks environments for drift.
    Drift {
        envs: Vec<String>,
        repair: bool,
        #[serde(default)]
        requester: Option<Requester>,
    },
    /// Approves or rejects the plans that wait for approval, or passes a promotion gate.
    #[serde(rename = "Decide")]
    ApproveOrReject {
        env: String,
        /// Prefixes of the plans' digests. An empty list means every plan that waits.
        plans: Vec<String>,
        #[serde(rename = "ruling")]
        decision: ApprovalDecision,
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Queues an action.
    #[serde(rename = "Run")]
    RunAction {
        request: ActionRequest,
        /// Whether to sync the environment too, and answer once the action has run.
        #[serde(rename = "waits")]
        wait: bool,
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Stops applies and repairs for one environment, or for all if `env` is `None`.
    Suspend {
        env: Option<String>,
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Ends an environment's suspension or rollback, or the suspension of all if `env` is `None`.
    Resume {
        env: Option<String>,
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Goes back to the inputs of an earlier healthy run.
    Rollback {
        env: String,
        /// The id of the run to go back to. The default is the last healthy run before the current inputs.
        to: Option<String>,
        /// The stateful resources to roll back too.
        resources: BTreeSet<String>,
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Shows what `Rollback` would change. It is a request of its own, so that a daemon which does not know it refuses
    /// it rather than rolling back.
    PreviewRollback {
        env: String,
        to: Option<String>,
        resources: BTreeSet<String>,
    },
    /// Shows what an environment would apply after `Resume`.
    PreviewResume { env: String },
    /// Stops managing what Git no longer declares, without deleting it.
    Forget {
        env: String,
        /// The resources to forget. An empty set means the whole environment.
        resources: BTreeSet<String>,
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Reads or replaces the state of an OpenTofu or Terraform module.
    State {
        env: String,
        resource: String,
        request: StateRequest,
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Makes a backup. The answer names a file in the state folder's outbox, which the caller must remove.
    Backup {
        #[serde(rename = "asker")]
        requester: Requester,
    },
    /// Previews what a working tree would change.
    Plan { checkout: Checkout, envs: Vec<String> },
    /// Previews the merge of a pushed branch, as for a pull request. If `commit` is given, the branch must be at it.
    PlanBranch {
        branch: String,
        commit: Option<String>,
        base: Option<String>,
        envs: Vec<String>,
    },
    /// Writes the newest release that may be promoted into an Environment's file in a working tree.
    Promote { checkout: Checkout, env: String },
    /// Gives templates in a working tree new versions. An empty `templates` means every template that has changed.
    Bump { checkout: Checkout, templates: Vec<String> },
    /// Moves the images and charts that have `follow` to their newest versions, in a working tree.
    Update { checkout: Checkout, envs: Vec<String> },
    /// Lists the templates that a project may use, with their forms.
    Catalog { project: Option<String> },
    /// Shows the form of an environment's template, and the values that the environment has.
    Inputs { env: String },
    /// Proposes a new Environment.
    Launch { launch: Launch, requester: Requester },
    /// Proposes a change to an Environment's spec.
    ChangeEnvironment {
        env: String,
        change: EnvironmentChange,
        requester: Requester,
    },
    /// Proposes to activate, disable or enable a template's version.
    ChangeVersion {
        change: VersionChange,
        requester: Requester,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EnvironmentChange {
    Inputs(InputChange),
    Remove,
    /// Writes the newest release that may be promoted.
    Promote,
}

/// What a person has decided about an environment that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApprovalDecision {
    /// Approves plans. A plan that deletes or replaces something must be named by its digest.
    Approve,
    /// Approves every plan that waits, even a destructive one that was not named. This is `approve --yes`.
    ApproveWhateverWaits,
    /// Lets a release pass its promotion gate, and approves no plan. This is `approve --now`.
    #[serde(rename = "ApproveNow")]
    PassPromotionGate,
    Reject,
}

impl ApprovalDecision {
    /// Returns the decision that `approve` makes with the flags `--now` and `--yes`.
    pub fn from_approve_flags(now: bool, yes: bool) -> Self {
        if now {
            Self::PassPromotionGate
        } else if yes {
            Self::ApproveWhateverWaits
        } else {
            Self::Approve
        }
    }
}

/// Who made a request, and why, for the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Requester {
    /// The name of the user or the token.
    pub by: String,
    pub reason: Option<String>,
}

/// An action to run, as the user named it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionRequest {
    pub env: String,
    pub action: String,
    /// The resource that the action belongs to. It is needed only if the action's name is ambiguous.
    pub resource: Option<String>,
    /// The values of the action's inputs, by name.
    pub values: BTreeMap<String, String>,
    /// Whether the built-in `deploy` keeps the values that other actions have set.
    #[serde(default)]
    pub keep_values: bool,
    /// The work on the module `resource` that is asked for, in place of an action.
    #[serde(default)]
    pub operation: Option<ModuleOperation>,
}

impl ActionRequest {
    pub fn for_module(env: String, resource: String, operation: ModuleOperation) -> Self {
        Self {
            env,
            action: operation.name().to_owned(),
            resource: Some(resource),
            values: BTreeMap::new(),
            keep_values: false,
            operation: Some(operation),
        }
    }
}

/// What to do with the state of a module.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StateRequest {
    /// Lists the versions that are stored.
    Versions,
    /// Returns one version, by default the newest.
    Pull { version: Option<u64> },
    /// Stores a new version. Without `force`, it must continue the lineage and serial of the stored state.
    Push { state: String, force: bool },
}

impl Request {
    /// Returns a request for the full status of `envs`.
    pub fn status(envs: Vec<String>) -> Self {
        Self::Status { envs, is_brief: false }
    }

    /// Returns a request for every stored run of `env`, or of all environments.
    pub fn runs(env: Option<String>) -> Self {
        Self::Runs {
            env,
            run: None,
            limit: None,
            is_brief: false,
        }
    }

    /// Returns the role that the request requires, and the names of the environments that it requires an owner for.
    pub(super) fn required_role(&self) -> (RequiredRole, &[String]) {
        match self {
            Self::Me => (RequiredRole::None, &[]),
            Self::Status { .. }
            | Self::Wait { .. }
            | Self::Environment { .. }
            | Self::Search { .. }
            | Self::Objects { .. }
            | Self::Object { with_logs: false, .. }
            | Self::Versions
            | Self::Releases
            | Self::PullRequests { .. }
            | Self::Runs { .. }
            | Self::Logs { .. }
            | Self::Outputs { reveal_to: None, .. }
            | Self::State {
                request: StateRequest::Versions,
                ..
            }
            | Self::Audit { .. } => (RequiredRole::Reader, &[]),
            Self::Sync { envs, .. } | Self::Drift { envs, .. } | Self::PlanBranch { envs, .. } => {
                (RequiredRole::Owner, envs)
            }
            Self::Catalog { .. } | Self::Launch { .. } | Self::ChangeVersion { .. } => (RequiredRole::Owner, &[]),
            Self::Outputs { env, .. }
            | Self::Inputs { env }
            | Self::ChangeEnvironment { env, .. }
            | Self::ApproveOrReject { env, .. }
            | Self::RunAction {
                request: ActionRequest { env, .. },
                ..
            }
            | Self::Suspend { env: Some(env), .. }
            | Self::Resume { env: Some(env), .. }
            | Self::Object { env, .. }
            | Self::PreviewRollback { env, .. }
            | Self::PreviewResume { env }
            | Self::Rollback { env, .. }
            | Self::Forget { env, .. }
            | Self::State { env, .. } => (RequiredRole::Owner, std::slice::from_ref(env)),
            Self::Suspend { env: None, .. }
            | Self::Resume { env: None, .. }
            | Self::Backup { .. }
            | Self::Plan { .. }
            | Self::Promote { .. }
            | Self::Update { .. }
            | Self::Bump { .. } => (RequiredRole::Admin, &[]),
        }
    }

    /// Whether the request can lead to an apply. A daemon that only observes refuses such a request.
    pub(super) fn can_cause_apply(&self) -> bool {
        matches!(
            self,
            Self::Sync { .. }
                | Self::Drift { .. }
                | Self::ApproveOrReject { .. }
                | Self::RunAction { .. }
                | Self::Rollback { .. }
                | Self::Forget { .. }
        )
    }

    /// Whether the request stores what a person has decided. Its answer waits until that is on disk.
    pub(super) fn records_a_decision(&self) -> bool {
        matches!(
            self,
            Self::ApproveOrReject { .. }
                | Self::RunAction { .. }
                | Self::Suspend { .. }
                | Self::Resume { .. }
                | Self::Rollback { .. }
                | Self::Forget { .. }
                | Self::State {
                    request: StateRequest::Push { .. },
                    ..
                }
        )
    }

    /// Whether the request must wait until it is known that the state folder has not gone back in time.
    pub(super) fn needs_rewind_check(&self) -> bool {
        matches!(self, Self::Sync { .. } | Self::Drift { .. } | Self::RunAction { .. })
    }
}

impl Requester {
    /// Creates a requester. A blank reason counts as no reason, and one that is too long is an error.
    pub fn new(by: String, reason: Option<String>) -> Result<Self> {
        let reason = reason
            .map(|reason| reason.trim().to_owned())
            .filter(|reason| !reason.is_empty());
        if let Some(reason) = &reason
            && reason.chars().count() > MAX_REASON_CHARS
        {
            let message = format!("the reason has over {MAX_REASON_CHARS} characters");
            return Err(Diagnostic::error(Code::InvalidValue, message).help("shorten it, or give a link"));
        }
        Ok(Self { by, reason })
    }

    /// Returns an audit entry for an event in one environment.
    pub(super) fn audit_entry(&self, now: Timestamp, event: &str, id: &EnvId, details: Json) -> AuditEntry {
        AuditEntry {
            reason: self.reason.clone(),
            ..AuditEntry::new(now, &self.by, event, id, details)
        }
    }

    /// Returns an audit entry for an event that concerns the whole daemon.
    pub(super) fn global_audit_entry(&self, now: Timestamp, event: &str) -> AuditEntry {
        let no_env = EnvId::new("", "");
        self.audit_entry(now, event, &no_env, json!({}))
    }

    pub(super) fn attribution(&self, now: Timestamp) -> Attribution {
        Attribution {
            by: self.by.clone(),
            reason: self.reason.clone(),
            at: now,
        }
    }
}
