//! Defines a generation, which is everything that Git declares at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Blueprint, Managed};
use crate::base::{BlobId, Checkout, CommitId, Diagnostic, Digest, EnvId};
use crate::model::catalog::{Standing, VersionId};
use crate::model::spec::{Labels, Member, PullRequests, Spec, SpecId};

/// Everything that Git declares at one moment. A published generation never changes; a newer one replaces it.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    /// The head of each stage's branch, in stage order. The last head is the trunk's.
    pub heads: Vec<Head>,
    pub envs: BTreeMap<EnvId, WantedEnv>,
    /// The state of each template version.
    pub versions: BTreeMap<VersionId, Standing>,
    /// The commit at which each version froze.
    pub frozen_at: Arc<BTreeMap<VersionId, CommitId>>,
    /// The frozen versions that the trunk's files declare.
    pub latest_versions: Arc<BTreeSet<VersionId>>,
    pub policies: Vec<Arc<Spec>>,
    /// The sets that make an Environment for each pull request.
    pub pull_generators: Vec<PullGenerator>,
    /// The members of each Project, as the trunk declares them.
    pub members: BTreeMap<String, Vec<Member>>,
    /// The projects that use each file that has a diagnostic. They decide who may see the diagnostic.
    pub projects_by_file: ProjectsByFile,
    /// Whether the fetch failed. A stale generation is a copy of the previous one, with every environment invalid.
    pub is_stale: bool,
}

/// A `pullRequests` generator, and the stage's branch that has it.
#[derive(Clone, Debug)]
pub struct PullGenerator {
    pub stage: String,
    pub set: SpecId,
    /// The generator's key in the set's `each`.
    pub name: String,
    pub options: PullRequests,
    /// The set's `exclude`.
    pub exclusions: Vec<Labels>,
}

/// Maps a file's path to the names of the projects that use the file.
pub type ProjectsByFile = BTreeMap<String, BTreeSet<String>>;

/// What was read from one stage's branch.
#[derive(Clone, Debug)]
pub struct Head {
    pub stage: String,
    pub commit: Option<CommitId>,
    /// The Git tree that was read, or `None` for a working folder.
    pub tree: Option<BlobId>,
    /// Whether an error hides part of what the branch declares.
    pub is_incomplete: bool,
    /// Whether signatures are required and the branch has moved back to an older commit than it had before.
    pub is_rewound: bool,
    pub diagnostics: Vec<Diagnostic>,
}

/// The desired state of one environment, with what intake knows of its history.
#[derive(Clone, Debug)]
pub struct WantedEnv {
    pub stage: String,
    pub wanted: Wanted,
    /// Whether Git already declared the environment when the state folder was new. If so, an earlier state folder may
    /// have been lost, and what the environment would create may already exist.
    pub first_pass: bool,
    /// The stateful resources that Git may have declared before the state folder was created.
    pub preexisting_resources: BTreeSet<String>,
    /// The environment's former id, if it was renamed, has no record yet and takes over the record of that id.
    pub renamed_from: Option<EnvId>,
    /// The pull request whose unmerged code the environment runs.
    pub pull: Option<u64>,
}

/// What Git asks for an environment. An error is always `Invalid` and never `Removed`, so it deletes nothing.
#[derive(Clone, Debug)]
pub enum Wanted {
    Present(Arc<Blueprint>),
    /// The specs have errors, so the environment stays as it is.
    Invalid(Vec<Diagnostic>),
    /// The environment is gone from its own stage's branch, but another stage's branch still declares it.
    Kept,
    /// No branch declares the environment.
    Removed(Option<RemovalRisk>),
}

/// A reason for a removal to wait for approval, whatever the environment's safety settings say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemovalRisk {
    /// The environment disappeared when a branch's history was rewritten.
    HistoryRewritten,
    /// Many environments were removed at once.
    ManyRemoved,
    /// The environment's file is still in Git, but is excluded from the search for specs.
    Hidden,
    /// The environment's last spec had errors and never took effect. It may have asked for stricter safety settings.
    #[serde(rename = "LastHeld")]
    LastSpecInvalid,
    /// Another Environment lists this environment in `previousNames`, or may do so.
    MaybeRenamed,
}

impl Wanted {
    /// Returns a digest of the state that a run would work towards, or `None` if the environment must stay as it is.
    pub fn fingerprint(&self) -> Option<Digest> {
        match self {
            Self::Present(blueprint) => Some(blueprint.fingerprint()),
            Self::Removed(_) => Some(Digest::of_bytes(b"removed")),
            Self::Invalid(_) | Self::Kept => None,
        }
    }
}

impl Generation {
    /// Returns the generation to use while the repository cannot be read: a copy in which `cause` makes every
    /// environment invalid.
    pub fn stale(&self, cause: &Diagnostic) -> Self {
        let mut stale = self.clone();
        stale.is_stale = true;
        for environment in stale.envs.values_mut() {
            environment.wanted = Wanted::Invalid(vec![cause.clone()]);
        }
        match stale.heads.last_mut() {
            Some(trunk) => trunk.diagnostics.push(cause.clone()),
            None => stale.heads.push(Head {
                stage: String::new(),
                commit: None,
                tree: None,
                is_incomplete: true,
                is_rewound: false,
                diagnostics: vec![cause.clone()],
            }),
        }
        stale
    }

    /// Removes the environments and template versions of the projects that `includes_project` rejects. A version stays
    /// if a remaining environment uses it.
    ///
    /// A diagnostic stays if it makes a remaining environment invalid, or if `shows_diagnostic` returns true for the
    /// projects that use the diagnostic's file.
    pub fn restrict_to_projects(
        &mut self,
        includes_project: &dyn Fn(&str) -> bool,
        shows_diagnostic: &dyn Fn(Option<&BTreeSet<String>>) -> bool,
    ) {
        self.envs.retain(|id, _| includes_project(&id.project));
        self.pull_generators
            .retain(|generator| includes_project(&generator.set.project));

        let mut used_versions = BTreeSet::new();
        let mut environment_errors = BTreeSet::new();
        for environment in self.envs.values() {
            match &environment.wanted {
                Wanted::Present(blueprint) => used_versions.extend(&blueprint.template_versions),
                Wanted::Invalid(errors) => environment_errors.extend(errors),
                Wanted::Kept | Wanted::Removed(_) => {}
            }
        }

        self.versions
            .retain(|id, _| includes_project(&id.template.project) || used_versions.contains(id));
        let projects_of = |diagnostic: &Diagnostic| self.projects_by_file.get(diagnostic.file.as_ref()?);
        for head in &mut self.heads {
            head.diagnostics.retain(|diagnostic| {
                environment_errors.contains(diagnostic) || shows_diagnostic(projects_of(diagnostic))
            });
        }
    }

    /// Returns the commit that was read for a stage.
    pub fn commit(&self, stage: &str) -> Option<&CommitId> {
        self.head(stage)?.commit.as_ref()
    }

    /// Returns whether the stage's branch or the trunk, which every stage also reads, has moved back to an older
    /// signed commit.
    pub fn is_rewound(&self, stage: &str) -> bool {
        let is_rewound = |head: &Head| head.is_rewound;
        self.head(stage).is_some_and(is_rewound) || self.heads.last().is_some_and(is_rewound)
    }

    /// Returns the head of a stage's branch, or the trunk's head if there is no such stage.
    fn head(&self, stage: &str) -> Option<&Head> {
        self.heads.iter().find(|head| head.stage == stage).or(self.heads.last())
    }

    /// Returns the files that were read for a stage.
    pub fn stage_checkout(&self, stage: &str) -> Checkout {
        match self.head(stage).and_then(|head| head.tree) {
            Some(tree) => Checkout::Tree(tree),
            None => Checkout::WorkingFolder,
        }
    }

    /// Returns the files that a module's program must see. A module from another repository, or from a frozen version,
    /// sees the commit that it was read from. Any other module sees its stage's files.
    pub fn checkout(&self, stage: &str, managed: &Managed) -> Checkout {
        match managed.source.external_commit.as_ref().or(managed.frozen_at.as_ref()) {
            Some(commit) => Checkout::Commit(commit.clone()),
            None => self.stage_checkout(stage),
        }
    }

    /// Returns what the modules of an environment may read from Git beyond their known files.
    ///
    /// Each entry is a name and a digest of the current content. Two environments that read the same thing get the
    /// same name for it.
    pub fn watched_modules(&self, blueprint: &Blueprint) -> BTreeSet<(String, Digest)> {
        let mut watched = BTreeSet::new();
        for (_, managed) in blueprint.managed() {
            let source = &managed.source;
            if managed.may_read_any_file {
                let checkout = self.checkout(&blueprint.stage, managed);
                // The name is part of a stored digest, so its wording must not change.
                let name = match checkout {
                    Checkout::Commit(_) => format!("the commit of {}", source.dir),
                    Checkout::Tree(_) | Checkout::WorkingFolder => "the stage's files".to_owned(),
                };
                let digest = Digest::of(&(&name, checkout));
                watched.insert((name, digest));
            }
            for module in &source.git_modules {
                let name = format!("{} at {}", module.url, module.reference.as_deref().unwrap_or("HEAD"));
                watched.insert((name, Digest::of(module)));
            }
        }
        watched
    }

    /// Returns a digest that changes when an environment's modules must be planned again, even though its fingerprint
    /// may be unchanged. Returns `None` if the fingerprint covers everything that the modules read.
    pub fn watched_modules_digest(&self, id: &EnvId) -> Option<Digest> {
        let blueprint = self.blueprint(id)?;
        // What a frozen version reads changes only with the version, which the fingerprint covers.
        let can_change = |managed: &Managed| managed.frozen_at.is_none() && managed.reads_beyond_known_files();
        if !blueprint.managed().any(|(_, managed)| can_change(managed)) {
            return None;
        }
        Some(Digest::of(&self.watched_modules(blueprint)))
    }

    /// Returns an environment's blueprint, or `None` unless the environment is declared and valid.
    pub fn blueprint(&self, id: &EnvId) -> Option<&Arc<Blueprint>> {
        match &self.envs.get(id)?.wanted {
            Wanted::Present(blueprint) => Some(blueprint),
            _ => None,
        }
    }

    /// Returns an environment's [`Wanted::fingerprint`].
    pub fn fingerprint(&self, id: &EnvId) -> Option<Digest> {
        self.envs.get(id)?.wanted.fingerprint()
    }
}
