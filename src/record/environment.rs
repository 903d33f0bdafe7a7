use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::{Checkout, CommitId, Diagnostic, Digest, EnvId, Json, Timestamp, Value};
use crate::catalog::VersionId;
use crate::plan::{Change, FirstName, Inputs, Item, Outputs};
use crate::resolve::{Blueprint, Generation, Rules};
use crate::spec::Drift;

/// Ordered from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Success,
    #[default]
    Pending,
    InProgress,
    Waiting,
    Suspended,
    Held,
    Failed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Written only by the environment's own run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnvRecord {
    pub id: EnvId,
    pub stage: String,
    pub state: State,
    pub message: String,
    /// The commit and template versions that it last reached.
    pub commit: Option<CommitId>,
    pub version: Option<String>,
    pub uses: BTreeSet<VersionId>,
    /// The fingerprint that `state` is about.
    pub attempted: Option<Digest>,
    /// The commit that first asked for that.
    #[serde(default)]
    pub cause: Option<CommitId>,
    /// The fingerprint whose resources were all applied. Applying anything else clears it.
    pub reached: Option<Digest>,
    /// The `Generation::surroundings` that `state` is about, and the last in which every module was found current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempted_in: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached_in: Option<Digest>,
    pub has_succeeded: bool,
    /// The strictest under which anything was applied since the last success.
    pub applied_rules: Option<Rules>,
    pub newest_rules: Rules,
    pub drift: Drift,
    pub depends_on: BTreeSet<EnvId>,
    /// Boxed, since a map sets room aside for eleven.
    pub deployments: BTreeMap<DeploymentId, Box<Deployment>>,
    pub resources: Vec<ResourceRecord>,
    pub work: super::WorkRecord,
    /// When the rollback that `state` is about was ordered.
    #[serde(default)]
    pub rollback: Option<Timestamp>,
    /// It comes from a backup, and has not been in sync since.
    #[serde(default)]
    pub is_restored: bool,
    /// Its hooks, actions and safety settings, as they last passed the gate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Settings>,
}

/// By a name that a plan can show, such as `hooks of web`.
pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// The resource that it belongs to, if any.
    pub resource: Option<String>,
    pub digest: Digest,
    /// It has no sensitive value.
    pub shown: Json,
}

impl EnvRecord {
    pub fn new(id: &EnvId, stage: &str) -> Self {
        Self {
            id: id.clone(),
            stage: stage.to_owned(),
            state: State::Pending,
            message: String::new(),
            commit: None,
            version: None,
            uses: BTreeSet::new(),
            attempted: None,
            cause: None,
            reached: None,
            attempted_in: None,
            reached_in: None,
            has_succeeded: false,
            applied_rules: None,
            newest_rules: Rules::default(),
            drift: Drift::default(),
            depends_on: BTreeSet::new(),
            deployments: BTreeMap::new(),
            resources: Vec::new(),
            work: Default::default(),
            rollback: None,
            is_restored: false,
            settings: None,
        }
    }

    /// Whether it runs all that the blueprint asks for, as far as is known.
    pub fn has_reached(&self, blueprint: &Blueprint) -> bool {
        self.reached == Some(blueprint.fingerprint()) && !self.has_differences()
    }

    pub fn has_differences(&self) -> bool {
        self.deployments.values().any(|deployment| deployment.difference.is_some())
    }

    /// Whether a commit may have changed one of its modules, and no run has looked yet.
    pub fn awaits_replan(&self, generation: &Generation) -> bool {
        generation.surroundings(&self.id).is_some_and(|now| Some(now) != self.attempted_in)
    }

    /// Whether its modules are known to run what the generation's commits would make.
    pub fn modules_are_current(&self, generation: &Generation) -> bool {
        generation.surroundings(&self.id).is_none_or(|now| Some(now) == self.reached_in)
    }

    pub fn rules(&self) -> Rules {
        self.applied_rules.map_or(self.newest_rules, |applied| applied.stricter(self.newest_rules))
    }

    pub fn outputs(&self) -> BTreeMap<String, Outputs> {
        self.resources.iter().map(|resource| (resource.name.clone(), resource.outputs.clone())).collect()
    }

    /// Stops showing a plan as one that waits, since its approval is being acted on.
    pub fn withdraw_plan(&mut self, plan: Digest) {
        self.work.waiting.retain(|row| !row.plans.contains(&plan));
        let was_awaited = self.resources.iter().any(|row| row.plans.contains(&plan));
        for row in &mut self.resources {
            row.drift.plan.take_if(|awaited| *awaited == plan);
            if row.plans == [plan] {
                (row.state, row.message, row.waiting) = (State::InProgress, String::new(), Vec::new());
            }
            row.plans.retain(|awaited| *awaited != plan);
        }
        if was_awaited && self.resources.iter().all(|row| row.state < State::Waiting) {
            (self.state, self.message) = (State::InProgress, String::new());
        }
    }

    pub fn awaited_plans(&self) -> impl Iterator<Item = &Digest> {
        self.resources.iter().chain(&self.work.waiting).flat_map(ResourceRecord::awaited_plans)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeploymentId(pub String);

/// A resource as one provider made it through one connection. When either changes, a new one replaces it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployment {
    pub name: String,
    /// Saved before the apply begins.
    pub inputs: Inputs,
    /// The apply of `inputs` ran to its end.
    pub complete: bool,
    pub healthy: bool,
    /// The digest of the items that `inputs` ask for.
    pub wants: Digest,
    /// The resources that it came after, and so goes before.
    pub needs: BTreeSet<String>,
    pub outputs: Outputs,
    /// A target can still show a value that was secret in earlier inputs.
    pub former_secrets: Vec<Value>,
    /// Values that were decrypted or generated for `inputs`.
    #[serde(default)]
    pub rendered_secrets: Vec<Value>,
    /// `inputs` were healthy at some time.
    #[serde(default)]
    pub was_healthy: bool,
    /// Until then, the last inputs that were.
    #[serde(default)]
    pub fallback: Option<Inputs>,
    /// Inputs that were rolled back, and why.
    #[serde(default)]
    pub rejected: Option<(Digest, Diagnostic)>,
    /// The changes of an apply that may outlive the run, while it lasts.
    pub applying: Vec<Change>,
    /// `None` unless it was renamed.
    #[serde(default)]
    pub first_name: Option<FirstName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference: Option<Difference>,
    /// The names that it had before. A revert that brings one back renames it again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_names: BTreeSet<String>,
    /// The items that another resource handed over to it. A rollback never deletes one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub received: BTreeSet<Item>,
    /// The items that its rolled-back inputs do not want, and that it keeps until somebody does.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub spare: BTreeSet<Item>,
    /// The keys of its items whose names came from a secret. `None` if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_names: Option<BTreeSet<String>>,
}

/// A change that planning a module again has found, and that is not applied yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// The `Inputs::surroundings` in which it was found.
    pub surroundings: Digest,
    /// The `Inputs::revision` that applies it.
    pub revision: Digest,
    /// Otherwise the plan failed, which may pass.
    pub is_planned: bool,
}

impl Difference {
    pub fn is_for(&self, inputs: &Inputs) -> bool {
        self.surroundings == inputs.surroundings() && inputs.checkout != Some(Checkout::WorkingFolder)
    }
}

impl Deployment {
    pub fn was_named(&self, name: &str) -> bool {
        self.former_names.contains(name) || self.first_name.as_ref().is_some_and(|first| first.resource == name)
    }

    /// The name of the resource, and every name that it had before.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let first = self.first_name.iter().map(|first| &first.resource);
        self.former_names.iter().chain(first).chain([&self.name]).cloned()
    }

    /// Those that it has now, and then the former ones, newest first and each once.
    pub fn secrets(&self) -> Vec<Value> {
        let outputs = self.outputs.values().flat_map(Value::secrets);
        let (own, mut seen) = (self.inputs.secrets(), BTreeSet::new());
        let all = own.iter().chain(&self.rendered_secrets).chain(outputs).chain(&self.former_secrets);
        all.filter(|secret| seen.insert(Digest::of(secret))).cloned().collect()
    }
}

/// How a resource stands. All text in it is already masked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ResourceRecord {
    pub name: String,
    pub version: Option<String>,
    pub state: State,
    pub message: String,
    pub error: Option<Diagnostic>,
    pub outputs: Outputs,
    /// The changes that wait, and the digests that would approve them.
    pub waiting: Vec<Change>,
    pub plans: Vec<Digest>,
    pub drift: DriftRecord,
    /// Objects, events and logs from the last wait for health.
    #[serde(default)]
    pub details: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lapse: Option<Lapse>,
}

/// An approval that was given for an earlier form of the plans that wait.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lapse {
    /// It is shown for as long as one of these waits.
    pub plans: Vec<Digest>,
    pub message: String,
}

impl ResourceRecord {
    pub fn awaited_plans(&self) -> impl Iterator<Item = &Digest> {
        self.plans.iter().chain(&self.drift.plan)
    }

    /// The changes of the plans that wait, a repair's included.
    pub fn awaited_changes(&self) -> Vec<Change> {
        let repair = if self.drift.plan.is_some() { &self.drift.changes[..] } else { &[] };
        [&self.waiting[..], repair].concat()
    }
}

/// What the last drift check left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DriftRecord {
    pub changes: Vec<Change>,
    /// The repair waits for this digest to be approved.
    pub plan: Option<Digest>,
    pub error: Option<Diagnostic>,
    /// By the id of a change.
    #[serde(default)]
    pub fights: BTreeMap<String, Fight>,
    /// A repair is held back until then.
    #[serde(default)]
    pub resumes: Option<Timestamp>,
    /// What `Inputs::dependencies` would have been when these changes were first seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Digest>,
}

/// Repairs of one item that followed each other closely.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fight {
    pub repairs: u32,
    pub last: Timestamp,
}
