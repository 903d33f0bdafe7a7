//! Defines a blueprint, which is a fully resolved environment, and its nodes, which are its resources.
//!
//! The digest of a blueprint's serde form is stored as its fingerprint. Adding, renaming or reordering a serialised
//! field here makes every environment look changed after an upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize, Serializer};

use super::Routine;
use crate::base::{CommitId, Digest, EnvId, Json, Origin};
use crate::model::catalog::{Declared, VersionId};
use crate::model::plan::{Choices, ResolvedOverride, ResolvedVariable, TaskSet};
use crate::model::source::{Capabilities, Source};
use crate::model::spec::{ApprovalMode, DeletionPolicy, Drift, Labels, Promotion, ProviderId, SpecId, ValueType};

/// How many items one run may prune without approval, unless the Environment sets `maxDeletes`.
pub const DEFAULT_MAX_DELETES: u32 = 20;

/// One environment, with variable precedence applied and its expressions still unevaluated.
#[derive(Debug, Serialize)]
pub struct Blueprint {
    pub id: EnvId,
    pub stage: String,
    /// The version of the environment template.
    pub version: Option<String>,
    /// The versions of the environment template and resource templates that the environment uses.
    #[serde(rename = "uses")]
    pub template_versions: BTreeSet<VersionId>,
    pub connection: String,
    /// The values that expressions read as `environment`, `target` and `trigger`.
    pub roots: BTreeMap<String, Json>,
    /// The resources. Each node comes after the nodes that it needs.
    pub nodes: Vec<Node>,
    /// The hooks of the environment as a whole, in a node that also has the variables that they read.
    pub hooks: Option<Box<Node>>,
    /// The actions and schedules of the environment and of its resources.
    pub routines: Vec<Routine>,
    /// The environments that must be healthy first, including any whose outputs this environment reads.
    pub depends_on: BTreeSet<EnvId>,
    pub promotion: Option<Promotion>,
    /// The environments in `promotion.after`, with an entry for each copy.
    #[serde(rename = "after")]
    pub(super) promoted_after: Vec<EnvId>,
    #[serde(rename = "rules")]
    pub safety_settings: SafetySettings,
    pub drift: Drift,
    /// The unevaluated value of each variable, which promotion compares between environments.
    pub values: BTreeMap<String, String>,
    /// The environment template and the resource templates that the blueprint was built from.
    #[serde(skip)]
    pub templates: Vec<Arc<Declared>>,
    /// The templates whose versions the Environment's own spec pins.
    #[serde(skip)]
    pub pinned_templates: BTreeSet<SpecId>,
    /// Whether the Environment, or a spec that it uses, has `follow`.
    #[serde(skip)]
    pub follows: bool,
    #[serde(skip)]
    pub rollout: Rollout,
    /// The Target and Override specs that the environment uses.
    #[serde(skip)]
    pub targets_and_overrides: BTreeSet<SpecId>,
    /// Where the Environment spec is written.
    #[serde(skip)]
    pub origin: Origin,
    /// Where the specs are written that the environment uses besides its templates, such as contexts and Overrides.
    #[serde(skip)]
    pub other_specs: Vec<Origin>,
    #[serde(skip)]
    pub(super) fingerprint: OnceLock<Digest>,
}

impl Blueprint {
    /// Returns a digest of every serialised field, including settings whose change deploys nothing.
    pub fn fingerprint(&self) -> Digest {
        *self.fingerprint.get_or_init(|| Digest::of(self))
    }

    /// Returns a digest that changes only when there is something to deploy, or when the hooks change.
    pub fn deployment_digest(&self) -> Digest {
        let mut nodes = Vec::new();
        for node in self.nodes.iter().chain(self.hooks.as_deref()) {
            // The digest is stored, so these tuples must keep their shape.
            let managed = node.managed().map(|managed| {
                (
                    (managed.provider, &managed.cluster),
                    &managed.options,
                    managed.source.digest(),
                    &managed.env,
                    &managed.files,
                    managed
                        .overrides
                        .iter()
                        .map(ResolvedOverride::digest)
                        .collect::<Vec<_>>(),
                )
            });
            let flow_digest = node.flow.as_ref().map(|flow| flow.digest());
            nodes.push((&node.name, &node.variables, managed, flow_digest));
        }
        Digest::of(&(&self.connection, &self.roots, nodes))
    }

    /// Returns the environments that must run a release before this environment does.
    pub fn promoted_after(&self) -> impl Iterator<Item = EnvId> {
        self.promoted_after.iter().cloned()
    }

    /// Returns the environments that this environment depends on or is promoted after.
    pub fn waits_for(&self) -> impl Iterator<Item = EnvId> {
        self.depends_on.iter().cloned().chain(self.promoted_after())
    }

    /// Returns the nodes that a provider applies.
    pub fn managed(&self) -> impl Iterator<Item = (&Node, &Managed)> {
        self.nodes.iter().filter_map(|node| Some((node, node.managed()?)))
    }
}

/// How a change moves through the copies of an Environment that has several targets.
#[derive(Debug, Default)]
pub struct Rollout {
    /// The copies, in the order in which they change. The list is empty for an Environment with a single target.
    pub copies: Arc<[EnvId]>,
    /// How many copies may change at the same time.
    pub max_parallel: usize,
}

/// The settings of an Environment that decide which changes wait for approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SafetySettings {
    pub approval: ApprovalMode,
    pub deletion: DeletionPolicy,
    pub max_deletes: u32,
}

impl Default for SafetySettings {
    fn default() -> Self {
        Self {
            approval: ApprovalMode::default(),
            deletion: DeletionPolicy::default(),
            max_deletes: DEFAULT_MAX_DELETES,
        }
    }
}

impl SafetySettings {
    /// Combines two sets of settings by taking the stricter value of each setting.
    pub fn stricter(self, other: Self) -> Self {
        Self {
            approval: self.approval.max(other.approval),
            deletion: self.deletion.max(other.deletion),
            max_deletes: self.max_deletes.min(other.max_deletes),
        }
    }
}

/// A resource in a blueprint. An environment's hooks and each routine also get a node, for what their tasks read.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    /// The name of the entry in `resources`, followed by `@WORKLOAD` for a dedicated resource.
    pub name: String,
    /// The workload that this instance of a dedicated resource belongs to.
    pub workload: Option<String>,
    /// The entry's `previousNames`, each followed by `@WORKLOAD` for a dedicated resource.
    pub previous_names: Vec<String>,
    pub body: NodeBody,
    /// The variables. Each comes after the variables that it reads.
    pub variables: Vec<ResolvedVariable>,
    /// The names of the nodes that must be healthy first.
    pub needs: BTreeSet<String>,
    /// Maps each `NAME` in a `resource.NAME` expression to a node's name. The two differ for a dedicated resource.
    #[serde(rename = "reads")]
    pub referenced_nodes: BTreeMap<String, String>,
    /// The names of the config file's secrets that the node's expressions read.
    pub secrets: BTreeSet<String>,
    /// The unevaluated status message for each state, such as `success`.
    pub messages: Labels,
    /// The version of the resource template.
    pub version: Option<String>,
    /// The node's hooks and other tasks, if it has any.
    pub flow: Option<Arc<TaskSet>>,
    /// The rules that apply when an action sets a variable. Variables without any rule are left out.
    #[serde(skip)]
    pub variable_rules: BTreeMap<String, VariableRules>,
}

/// What all the definitions of one variable require of a value that an action sets.
#[derive(Clone, Debug)]
pub struct VariableRules {
    /// The value must be allowed by every one of these lists.
    pub limits: Vec<Choices>,
    pub value_type: Option<ValueType>,
    pub sensitive: bool,
}

impl Node {
    /// Creates a static node with nothing but a name.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            workload: None,
            previous_names: Vec::new(),
            body: NodeBody::Static,
            variables: Vec::new(),
            needs: BTreeSet::new(),
            referenced_nodes: BTreeMap::new(),
            secrets: BTreeSet::new(),
            messages: Labels::new(),
            version: None,
            flow: None,
            variable_rules: BTreeMap::new(),
        }
    }

    /// Returns the name of the entry in `resources`, which is the node's name without `@WORKLOAD`.
    pub fn entry_name(&self) -> &str {
        self.name.split('@').next().unwrap_or_default()
    }

    pub fn variable(&self, name: &str) -> Option<&ResolvedVariable> {
        self.variables.iter().find(|variable| variable.name == name)
    }

    /// Returns the provider's settings, or `None` if no provider applies the node.
    pub fn managed(&self) -> Option<&Managed> {
        match &self.body {
            NodeBody::Managed(managed) => Some(managed),
            NodeBody::Static | NodeBody::Environment(_) => None,
        }
    }
}

/// Where a node's outputs come from.
#[derive(Clone, Debug, Serialize)]
pub enum NodeBody {
    /// A provider applies the node and reports its outputs.
    Managed(Managed),
    /// Nothing is applied, and the node's variables are its outputs.
    Static,
    /// Nothing is applied, and the node has the outputs of another environment.
    Environment(EnvId),
}

/// The part of a node that tells a provider what to apply.
#[derive(Clone, Debug, Serialize)]
pub struct Managed {
    pub provider: ProviderId,
    #[serde(skip)]
    pub capabilities: &'static Capabilities,
    /// The unevaluated `providerOptions`.
    pub options: Json,
    #[serde(serialize_with = "serialize_source_digest")]
    pub source: Arc<Source>,
    /// The environment variables for a module's program.
    pub env: Vec<ResolvedVariable>,
    /// The context files that are placed beside a module.
    pub files: Vec<ResolvedVariable>,
    #[serde(serialize_with = "serialize_override_digests")]
    pub overrides: Vec<ResolvedOverride<Json>>,
    /// The agent that runs the provider's program.
    pub agent: String,
    /// The resource whose cluster receives the objects, in place of the environment's target.
    pub cluster: Option<String>,
    /// Whether the source is a module that may read any file of its repository.
    #[serde(skip)]
    pub may_read_any_file: bool,
    /// The commit at which the template's version was frozen.
    #[serde(skip)]
    pub frozen_at: Option<CommitId>,
}

impl Managed {
    /// Returns whether the source, or that of an Override, is in an external repository.
    pub fn has_external_sources(&self) -> bool {
        let override_sources = self.overrides.iter().filter_map(|overlay| overlay.source.as_ref());
        override_sources
            .chain([&self.source])
            .any(|source| source.external_commit.is_some() || !source.remote_bases.is_empty())
    }

    /// Returns the commits of external repositories that the resource reads, including those of Git modules.
    pub fn external_commits(&self) -> impl Iterator<Item = &CommitId> {
        let override_sources = self.overrides.iter().filter_map(|overlay| overlay.source.as_ref());
        override_sources
            .chain([&self.source])
            .flat_map(|source| source.external_commits())
    }

    /// Returns whether the resource may read more from Git than the known files of its source.
    pub fn reads_beyond_known_files(&self) -> bool {
        self.may_read_any_file || !self.source.git_modules.is_empty()
    }
}

fn serialize_override_digests<S: Serializer>(
    overrides: &[ResolvedOverride<Json>],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(overrides.iter().map(ResolvedOverride::digest))
}

fn serialize_source_digest<S: Serializer>(source: &Arc<Source>, serializer: S) -> Result<S::Ok, S::Error> {
    source.digest().serialize(serializer)
}
