//! Defines the records of what has been reported to others: commit statuses and alerts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::{CommitId, Digest, Timestamp};

/// The context of the commit status that covers all environments. Each environment's own context starts with it.
pub const SYNC_CONTEXT: &str = "trueup/sync";

/// The state of a commit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Verdict")]
pub enum CommitState {
    Pending,
    Success,
    Failure,
    /// The work was superseded before it finished, usually by a newer commit.
    Error,
}

/// A status as a forge shows it on a commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitStatus {
    #[serde(rename = "verdict")]
    pub state: CommitState,
    pub description: String,
}

/// One status of one commit, both as it should be and as it was last posted to the forge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusRecord {
    pub commit: CommitId,
    #[serde(default = "sync_context")]
    pub context: String,
    /// A branch or ref that contains the commit.
    #[serde(default)]
    pub branch: Option<String>,
    /// A pipeline that must have the status too, besides those of the commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<super::Pipeline>,
    pub since: Timestamp,
    pub desired: CommitStatus,
    pub posted: Option<CommitStatus>,
}

fn sync_context() -> String {
    SYNC_CONTEXT.into()
}

/// The alerts that one receiver was last sent. Each subject of an alert maps to the digests of its problems.
pub type SentAlerts = BTreeMap<String, BTreeSet<Digest>>;
