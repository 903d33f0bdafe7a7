//! Defines a plan, and the changes that it is made of.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Item, MaskedDiff, Outputs};
use crate::base::{Diagnostic, Digest};

/// The changes that a provider proposes for one resource. A plan is approved as a whole or not at all.
#[derive(Clone, Debug)]
pub struct Plan {
    pub goal: Goal,
    pub changes: Vec<Change>,
    /// The outputs that the resource will have after the apply, as far as they are known.
    pub outputs: Outputs,
}

/// What a plan is meant to achieve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Goal {
    /// Make the target match the inputs.
    Converge,
    /// Make the items that are already owned match the inputs, and touch no other item.
    Repair,
    /// Delete these items.
    Remove(Vec<Item>),
}

// The variants are ordered from the mildest to the most dangerous. Doc comments on them would change the JSON schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Adopt,
    Update,
    Replace,
    Delete,
}

impl Action {
    /// Returns whether the action destroys the item that exists.
    pub fn is_destructive(self) -> bool {
        matches!(self, Self::Replace | Self::Delete)
    }

    /// Returns the action as a lower-case verb, for use in messages.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Adopt => "adopt",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
        }
    }
}

/// What a module's plan calls a change that only concerns its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Import,
    Move,
    Forget,
}

/// One action on one item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub action: Action,
    /// A more exact word for the action, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<ChangeKind>,
    pub id: String,
    pub diff: MaskedDiff,
    /// The fields that were changed outside Git. Only drift has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<FieldEdit>,
    /// The id of the item whose deletion also deletes this item. Only a cascading delete has it.
    #[serde(default, rename = "goesWith", skip_serializing_if = "Option::is_none")]
    pub deleted_with: Option<String>,
    /// Why this change needs an approval that names the plan's digest.
    #[serde(default, rename = "needsDigest", skip_serializing_if = "Option::is_none")]
    pub needs_digest: Option<String>,
    /// Why this change cannot be made, even with an approval.
    #[serde(skip)]
    pub refusal: Option<Diagnostic>,
    /// Whether this change destroys data, as the deletion of a volume does.
    #[serde(skip)]
    pub loses_data: bool,
    /// Whether this change modifies or deletes an item that somebody else made, or that another instance has marked.
    #[serde(skip)]
    pub takes_over: bool,
    /// Why this change waits for approval regardless of the safety settings.
    #[serde(skip)]
    pub approval_reason: Option<&'static str>,
    /// Why this change might create something that exists already. A person must inspect the target before approving.
    #[serde(skip)]
    pub duplicate_risk: Option<String>,
    /// A digest of what this change does. It covers secrets and leaves out volatile values. Because it covers secrets,
    /// it may be shown only as part of a keyed digest.
    #[serde(skip)]
    pub fingerprint: Digest,
}

impl Change {
    /// Returns what the change does, as a lower-case verb.
    pub fn verb(&self) -> &'static str {
        match self.kind {
            Some(ChangeKind::Import) => "import",
            Some(ChangeKind::Move) => "move",
            Some(ChangeKind::Forget) => "forget",
            None => self.action.verb(),
        }
    }

    pub fn new(action: Action, id: impl Into<String>, diff: MaskedDiff, fingerprint: Digest) -> Self {
        Self {
            action,
            kind: None,
            id: id.into(),
            diff,
            edits: Vec::new(),
            deleted_with: None,
            needs_digest: None,
            refusal: None,
            loses_data: false,
            takes_over: false,
            approval_reason: None,
            duplicate_risk: None,
            fingerprint,
        }
    }

    /// Removes the diff and the list of edited fields, which are the large parts of a change.
    pub fn clear_details(&mut self) {
        self.diff = MaskedDiff::default();
        self.edits = Vec::new();
    }

    /// Returns whether this change deletes an item directly. Cascading deletes do not count toward `maxDeletes`.
    pub fn is_prune(&self) -> bool {
        self.action == Action::Delete && self.deleted_with.is_none()
    }

    /// Returns the item's id, followed by the first edited field if there is one.
    pub fn summary(&self) -> String {
        match self.edits.first() {
            Some(edit) => format!("{} ({edit})", self.id),
            None => self.id.clone(),
        }
    }
}

/// Counts the changes of each action and verb that occurs. The result is ordered from the mildest action to the most
/// dangerous.
pub fn count_by_action<'c>(changes: impl Iterator<Item = &'c Change>) -> BTreeMap<(Action, &'static str), usize> {
    let mut counts = BTreeMap::new();
    for change in changes {
        *counts.entry((change.action, change.verb())).or_default() += 1;
    }
    counts
}

/// A field that was changed outside Git. Secrets in the names of the field and its manager are masked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Edit")]
pub struct FieldEdit {
    pub field: String,
    /// The field manager that made the change. There is none if the field was removed or reset.
    #[serde(rename = "by")]
    pub manager: Option<String>,
}

impl fmt::Display for FieldEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.manager {
            Some(manager) => write!(f, "{} was changed by {manager}", self.field),
            None => write!(f, "{} was removed or reset", self.field),
        }
    }
}
