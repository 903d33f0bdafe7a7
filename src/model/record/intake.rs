//! Defines what intake remembers about earlier commits.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::{CommitId, Diagnostic, Digest, EnvId, RepoPath, Timestamp};
use crate::model::catalog::VersionId;
use crate::model::resolve::RemovalRisk;
use crate::model::spec::SpecId;

/// The commits that the repository's branches point at. They are stored apart from the `IntakeRecord`, which is large
/// and which most commits do not change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BranchHeads {
    /// The repository's default branch at the first start.
    pub default_branch: Option<String>,
    /// The head of each followed branch that exists.
    pub heads: BTreeMap<String, CommitId>,
    /// The last known head of each branch, including deleted branches. If a branch comes back with a different history,
    /// this shows that it was rewritten.
    pub last_heads: BTreeMap<String, CommitId>,
    pub fetch_error: Option<Diagnostic>,
    /// The heads of all branches, followed or not, when the state folder was created.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub first_heads: BTreeSet<CommitId>,
    /// For each branch, the newest commit that was signed with a listed key. Resetting a branch to an older commit does
    /// not move its entry back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub signed_heads: BTreeMap<String, CommitId>,
    /// The pull requests that have environments. They are stored, so that a start with no forge removes none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pulls: Vec<AdmittedPull>,
}

/// A pull request that one set's `pullRequests` generator gives, on one stage's branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdmittedPull {
    pub stage: String,
    pub set: SpecId,
    pub number: u64,
    pub branch: String,
    /// The newest of its commits that may be deployed.
    pub commit: CommitId,
    /// When that commit was admitted.
    pub since: Timestamp,
    /// Whether its time to live is over. It then has no environment until it gets a new commit.
    pub is_expired: bool,
}

/// What intake needs to know about the commits that it has read before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IntakeRecord {
    /// The files that contained specs, by stage.
    pub spec_files: BTreeMap<String, BTreeSet<RepoPath>>,
    pub envs: BTreeMap<EnvId, EnvIntakeRecord>,
    /// Whether the first pass is over, which means that every branch has been read completely at least once.
    pub past_first_pass: bool,
    /// A digest of the settings in the config file that decide which specs are read.
    #[serde(rename = "viewpoint", skip_serializing_if = "Option::is_none")]
    pub scope_digest: Option<Digest>,
    /// The commits in `BranchHeads::first_heads` that have been searched for Environments.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub searched_heads: BTreeSet<CommitId>,
    /// The Environments that may be older than the state folder. Each stays here until it has been read without errors.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub predating: BTreeSet<EnvId>,
}

/// What intake remembers about one Environment spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvIntakeRecord {
    /// The Environment's stage, or `None` until its spec has been read without errors.
    pub stage: Option<String>,
    /// The template versions that the Environment uses.
    pub uses: BTreeSet<VersionId>,
    /// Whether the Environment was found during the first pass, and so may be older than the state folder.
    pub first_pass: bool,
    /// Whether the last intake found the Environment on no branch.
    pub removed: bool,
    /// Why a removal of the Environment must wait for approval, regardless of its safety settings.
    #[serde(rename = "caution")]
    pub removal_risk: Option<RemovalRisk>,
    /// The environments that the spec declared at the last intake: its copies, or the Environment itself if it has
    /// none.
    pub members: BTreeSet<EnvId>,
    /// The members that were added after the first pass.
    #[serde(rename = "later")]
    pub later_members: BTreeSet<EnvId>,
    /// Why the removal of a former member must wait for approval.
    #[serde(rename = "leaving")]
    pub member_removal_risks: BTreeMap<EnvId, RemovalRisk>,
    /// The Environment's target at the last time that it had exactly one.
    pub target: Option<String>,
    /// The Targets and Overrides that the Environment last used.
    #[serde(rename = "relies")]
    pub targets_and_overrides: BTreeSet<SpecId>,
    /// The Environment's stateful resources that may be older than the state folder.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub predating: BTreeSet<String>,
    /// The Environment's former names, each with the last `content_digest` under that name. They allow a revert to be
    /// recognised as a rename back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub former_names: BTreeMap<String, Option<Digest>>,
    /// A digest of what the Environment last deployed, and where.
    #[serde(rename = "outline", skip_serializing_if = "Option::is_none")]
    pub content_digest: Option<Digest>,
    /// The pull request that a set has made the Environment for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull: Option<u64>,
}
