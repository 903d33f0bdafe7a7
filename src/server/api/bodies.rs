//! The JSON bodies of the API's `POST` routes. Every key is optional, except `action` in [`RunAction`].
//!
//! The names and doc comments in this file are published in `schemas/openapi.json`. After changing one, regenerate that
//! file with `UPDATE=1 cargo test`.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Reason {
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Approve {
    /// The digests of the plans to approve. An empty list means every waiting plan, and is refused if one of them
    /// deletes or replaces something.
    pub plans: Vec<String>,
    /// Whether an empty `plans` also approves deletes and replacements. A change that has `needsDigest` must still be
    /// approved by its plan's digest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub yes: bool,
    /// Whether to pass the promotion gate instead of approving plans. This requires `reason`.
    pub now: bool,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Reject {
    /// The digests of the plans to reject. An empty list means every waiting plan.
    pub plans: Vec<String>,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Rollback {
    /// The id of the run to roll back to. The default is the last healthy run before the current inputs.
    pub to: Option<String>,
    /// The stateful resources to roll back too.
    pub resources: BTreeSet<String>,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Forget {
    /// The resources to forget. An empty list means the whole environment.
    pub resources: BTreeSet<String>,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunAction {
    /// The name of the action or schedule.
    pub action: String,
    /// The resource that the action belongs to.
    pub resource: Option<String>,
    /// The values of the action's inputs, by name.
    #[serde(default)]
    pub values: BTreeMap<String, String>,
    /// Whether the built-in `deploy` keeps the values that other actions have set, instead of returning to Git's.
    #[serde(default, rename = "keepValues", skip_serializing_if = "std::ops::Not::not")]
    pub keep_values: bool,
    /// Whether to respond only after the action has run.
    #[serde(default)]
    pub wait: bool,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Reveal {
    /// The only resource whose outputs are returned. The default is every resource.
    pub resource: Option<String>,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Pull {
    /// The version of the state to return. The default is the newest.
    pub version: Option<u64>,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sync {
    /// The environments to sync. An empty list means all that the caller owns.
    pub environments: Vec<String>,
    /// Whether to approve the plans that this sync would otherwise wait on.
    pub yes: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Drift {
    /// The environments to check. An empty list means all that the caller owns.
    pub environments: Vec<String>,
    /// Whether to repair the drift that is found.
    pub repair: bool,
    /// The reason to record in the audit log with a repair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModuleOperation {
    /// The resource that is the module.
    pub resource: String,
    /// The address to replace, or the id of the lock to remove.
    pub target: String,
    /// Whether to respond only after the environment has been synced.
    #[serde(default)]
    pub wait: bool,
    /// The reason to record in the audit log.
    pub reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// A branch of the repository.
    pub branch: String,
    /// The commit that the branch must be at.
    pub commit: Option<String>,
    /// The stage's branch that it would be merged into. The default is the trunk.
    pub base: Option<String>,
    /// The environments to show. An empty list means all that the caller owns.
    #[serde(default)]
    pub environments: Vec<String>,
}
