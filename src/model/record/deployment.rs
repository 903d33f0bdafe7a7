//! Defines the record of a deployment, and the claims that say which deployment owns an item.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::{Checkout, Diagnostic, Digest, EnvId, Value};
use crate::model::plan::{Change, Inputs, Item, ItemState, OriginalName, Outputs};

/// Identifies a deployment. The id stays the same when the resource or its environment is renamed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeploymentId(pub String);

/// A resource as applied by one provider through one connection. If the provider or the connection changes, a new
/// deployment replaces the old one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployment {
    /// The name of the resource.
    pub name: String,
    /// The inputs of the latest apply. They are saved before the apply begins.
    pub inputs: Inputs,
    /// Whether the apply of `inputs` ran to its end.
    pub complete: bool,
    /// Whether the deployment was healthy when it was last checked.
    pub healthy: bool,
    /// The digest of the list of items that `inputs` declare.
    #[serde(rename = "wants")]
    pub desired_items_digest: Digest,
    /// The names of the resources that were applied before this resource, and so must be removed after it.
    pub needs: BTreeSet<String>,
    pub outputs: Outputs,
    /// The secrets of earlier inputs. They must still be masked, because the target can still show them.
    pub former_secrets: Vec<Value>,
    /// The values that were decrypted or generated while `inputs` were rendered.
    #[serde(default)]
    pub rendered_secrets: Vec<Value>,
    /// Whether the deployment has ever been healthy with `inputs`.
    #[serde(default)]
    pub was_healthy: bool,
    /// The last healthy inputs, which `rollbackOnFailure` returns to. They are kept until `inputs` become healthy.
    #[serde(default)]
    pub fallback: Option<Inputs>,
    /// The digest of the inputs that `rollbackOnFailure` rolled back, and the error that caused the rollback.
    #[serde(default, rename = "rejected")]
    pub rolled_back_inputs: Option<(Digest, Diagnostic)>,
    /// The changes of an apply that is in progress and may outlive the daemon.
    pub applying: Vec<Change>,
    /// The names at the first apply, or `None` if neither the resource nor its environment has been renamed.
    #[serde(default, rename = "first_name")]
    pub original_name: Option<OriginalName>,
    #[serde(default, rename = "difference", skip_serializing_if = "Option::is_none")]
    pub module_change: Option<ModuleChange>,
    /// The resource's former names. If a revert brings one back, the resource is renamed again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_names: BTreeSet<String>,
    /// The items that another resource handed over to this deployment. A rollback never deletes them.
    #[serde(default, rename = "received", skip_serializing_if = "BTreeSet::is_empty")]
    pub received_items: BTreeSet<Item>,
    /// The items that the deployment does not declare after a rollback, but keeps until another resource takes them.
    #[serde(default, rename = "spare", skip_serializing_if = "BTreeSet::is_empty")]
    pub retained_items: BTreeSet<Item>,
    /// The keys of the items whose names were derived from a secret, or `None` if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_names: Option<BTreeSet<String>>,
}

impl Deployment {
    /// Returns whether the resource had this name before a rename.
    pub fn was_named(&self, name: &str) -> bool {
        self.former_names.contains(name)
            || self
                .original_name
                .as_ref()
                .is_some_and(|original| original.resource == name)
    }

    /// Returns all former names of the resource, followed by its current name.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let original_name = self.original_name.iter().map(|original| &original.resource);
        self.former_names
            .iter()
            .chain(original_name)
            .chain([&self.name])
            .cloned()
    }

    /// Returns the deployment's current secrets, followed by its former secrets from the newest to the oldest. Each
    /// secret appears once.
    pub fn secrets(&self) -> Vec<Value> {
        let input_secrets = self.inputs.secrets();
        let output_secrets = self.outputs.values().flat_map(Value::secrets);
        let mut seen_digests = BTreeSet::new();
        input_secrets
            .iter()
            .chain(&self.rendered_secrets)
            .chain(output_secrets)
            .chain(&self.former_secrets)
            .filter(|secret| seen_digests.insert(Digest::of(secret)))
            .cloned()
            .collect()
    }
}

/// A change to a module that has not been applied yet. It was found by planning the module again after something
/// outside its inputs had changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleChange {
    /// The `Inputs::external_digest` with which the change was found.
    #[serde(rename = "surroundings")]
    pub external_digest: Digest,
    /// The `Inputs::revision` with which the change will be applied.
    pub revision: Digest,
    /// Whether the plan succeeded. A failed plan is tried again, because the failure may be temporary.
    pub is_planned: bool,
}

impl ModuleChange {
    /// Returns whether everything outside `inputs` that the module can read is the same as when the change was found.
    /// That is never certain for a working folder, whose content has no digest.
    pub fn is_current_for(&self, inputs: &Inputs) -> bool {
        self.external_digest == inputs.external_digest() && inputs.checkout != Some(Checkout::WorkingFolder)
    }
}

/// A deployment id, with its folder, that is not in use. The next deployment of a resource with the same name takes the
/// id, and so finds any module state that was pushed ahead of time or left behind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReservedDeployment {
    pub deployment: DeploymentId,
    /// The only connection through which the id may be taken. `None` allows any connection.
    pub connection: Option<String>,
}

/// The deployment that owns an item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub env: EnvId,
    pub resource: String,
    pub deployment: DeploymentId,
}

/// The record of who owns an item.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub item: Item,
    pub owner: Owner,
    #[serde(rename = "owned")]
    pub state: ItemState,
}
