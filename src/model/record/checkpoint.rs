//! Defines checkpoints: the inputs of healthy runs, which a rollback can return to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Cause, DeploymentId};
use crate::base::{CommitId, Digest, Timestamp, Value};
use crate::model::catalog::VersionId;
use crate::model::plan::{Inputs, Outputs};

/// The inputs of all of an environment's resources after a run that ended healthy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    /// A keyed digest of the inputs.
    pub id: Digest,
    /// The id of the run that made the checkpoint.
    pub run: String,
    pub at: Timestamp,
    pub commit: Option<CommitId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The images that the environment ran, with secrets masked.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub images: BTreeSet<String>,
    /// The version of the environment template.
    pub version: Option<String>,
    /// All template versions that the environment used.
    pub uses: BTreeSet<VersionId>,
    /// The fingerprint of the blueprint that the run applied.
    pub fingerprint: Option<Digest>,
    /// The values that the config file's secrets had during the run. A rollback searches the inputs for these values,
    /// to replace them by the current ones.
    pub secrets: BTreeMap<String, Value>,
    pub resources: Vec<CheckpointResource>,
    /// Whether somebody rolled back from this checkpoint. A rollback uses an abandoned checkpoint only if asked by
    /// name.
    pub is_abandoned: bool,
}

/// One resource of a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointResource {
    pub deployment: DeploymentId,
    pub name: String,
    /// The version of the resource template.
    pub version: Option<String>,
    /// The names of the resources that must be applied before this resource.
    pub needs: BTreeSet<String>,
    pub inputs: Inputs,
    #[serde(default)]
    pub outputs: Outputs,
}
