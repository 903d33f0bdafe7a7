//! Defines the report: the JSON that commands print and the API returns. It may gain keys but must never lose one.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pipelines::{PipelineView, PullLink};
use super::{AuditView, BackupView, CommitView, EnvView, MeView, PullView, StageView};
use crate::base::{BlobId, CommitId, Diagnostic, EnvId, Timestamp};
use crate::model::catalog::{Standing, VersionId};
use crate::model::import;
use crate::model::plan::{Change, ObjectDetails};
use crate::model::record::{Attribution, EnvRecord, RunRecord, State};
use crate::model::resolve::Generation;
use crate::model::self_service::TemplateCatalog;
use crate::model::spec::Kind;

/// The result of a command or an API request. The optional parts are present only where they apply.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub commit: Option<CommitId>,
    pub diagnostics: Vec<Diagnostic>,
    pub versions: Vec<VersionView>,
    pub environments: Vec<EnvView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<RunView>>,
    /// The files that the command wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Vec<FileEdit>>,
    /// The templates that a project may use, with their forms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<Box<TemplateCatalog>>,
    /// The pull request that the request has opened, or the files to commit if there is no forge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<ProposalView>,
    /// The objects of another tool that `import` has read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Vec<import::Entry>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<Vec<CheckView>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<Vec<AuditView>>,
    /// The state file of a module, which `state pull` prints unchanged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(default, rename = "stateVersions", skip_serializing_if = "Option::is_none")]
    pub state_versions: Option<Vec<StateVersionView>>,
    /// Whether the daemon only observes. If so, the environments are shown as in a plan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observing: bool,
    /// The stages, in the order of promotion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageView>,
    /// The suspension of all environments, if it is in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Attribution>,
    /// Whether all runs had finished when a wait ended. Only the result of a wait has this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipelines: Option<Vec<PipelineView>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulls: Option<Vec<PullView>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub me: Option<MeView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectDetails>,
    /// The ids of the actions that the request has queued. The log of each can be asked for by its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orders: Vec<String>,
    /// The commits that the report's stages, environments and runs mention.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<CommitView>,
}

impl Report {
    /// Creates a report with a generation's commit, diagnostics and template versions, and no environments yet.
    /// `records` say which environments run each version.
    pub fn of(generation: &Generation, records: &BTreeMap<EnvId, Arc<EnvRecord>>) -> Self {
        let mut envs_by_version: BTreeMap<&VersionId, Vec<String>> = BTreeMap::new();
        for record in records.values() {
            for version in &record.uses {
                envs_by_version.entry(version).or_default().push(record.id.to_string());
            }
        }
        let versions = generation.versions.iter().map(|(id, state)| VersionView {
            project: id.template.project.clone(),
            kind: id.template.kind,
            name: id.template.name.clone(),
            version: id.version.clone(),
            state: *state,
            activates: false,
            environments: envs_by_version.remove(id).unwrap_or_default(),
            activated: None,
            latest: false,
            behind: false,
            used_by_other_projects: false,
        });
        let mut report = Self {
            commit: generation.heads.last().and_then(|trunk| trunk.commit.clone()),
            versions: versions.collect(),
            ..Self::default()
        };
        report.add_diagnostics(generation.heads.iter().flat_map(|head| head.diagnostics.clone()));
        report
    }

    /// Counts the hooks that have failed in a preview, and would stop the apply.
    pub fn blocking_hook_count(&self) -> usize {
        let results = self.environments.iter().flat_map(EnvView::hook_results);
        results.filter(|(_, hook)| hook.blocks).count()
    }

    /// Adds diagnostics, and keeps the list sorted and free of duplicates.
    pub fn add_diagnostics(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        for mut diagnostic in diagnostics {
            // Users do not see the anchor, so it must not keep two diagnostics from counting as duplicates.
            diagnostic.anchor = None;
            self.diagnostics.push(diagnostic);
        }
        self.diagnostics.sort();
        self.diagnostics.dedup();
    }
}

/// A part of a run's log.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LogView {
    /// The id of the run, or null if the run has not begun yet.
    pub run: Option<String>,
    pub lines: Vec<String>,
    /// The number of the first line after `lines`, from which to continue reading.
    pub next: usize,
    /// Whether the run has ended.
    pub ended: bool,
}

/// A saved version of a module's state. A damaged version has no lineage or serial.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StateVersionView {
    pub version: u64,
    #[schemars(with = "Option<String>")]
    pub saved: Option<Timestamp>,
    pub lineage: Option<String>,
    pub serial: Option<u64>,
}

/// The result of one check of `trueup check`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CheckView {
    pub name: String,
    pub ok: bool,
    pub message: String,
}

/// A change that a command made to a file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "FileEdit")]
pub struct FileEdit {
    pub file: String,
    pub change: String,
}

/// A change to Git that somebody has asked for. It has either `pull` or `files`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProposalView {
    /// The branch that the change is for.
    pub base: String,
    /// The environment that the change is about, as `PROJECT/NAME`.
    pub environment: Option<String>,
    pub pull: Option<PullLink>,
    pub files: Vec<ProposedFile>,
}

/// A file to commit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProposedFile {
    pub path: String,
    /// The new content, or null if the file is to be deleted.
    pub content: Option<String>,
    /// Git's id for the content that the file has now, or null for a new file.
    #[schemars(with = "Option<String>")]
    pub replaces: Option<BlobId>,
}

/// A version of a template.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VersionView {
    pub project: String,
    #[schemars(with = "String")]
    pub kind: Kind,
    pub name: String,
    pub version: String,
    pub state: Standing,
    /// Whether a merge to the trunk would activate the version. Only a plan sets this key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub activates: bool,
    /// The environments that run the version.
    pub environments: Vec<String>,
    /// The time of the commit that activated the version. Only the list of versions has this key and the next three.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub activated: Option<Timestamp>,
    /// Whether this is the active version that the trunk declares or, if it declares none, the one activated last.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub latest: bool,
    /// Whether environments run this version although the latest was activated after it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub behind: bool,
    /// Whether environments that the caller may not see run the version.
    #[serde(default, rename = "usedByOtherProjects", skip_serializing_if = "std::ops::Not::not")]
    pub used_by_other_projects: bool,
}

/// A finished run of one environment.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    pub id: String,
    pub project: String,
    pub name: String,
    pub commit: Option<CommitId>,
    #[schemars(with = "String")]
    pub started: Timestamp,
    #[schemars(with = "String")]
    pub ended: Timestamp,
    pub state: State,
    pub message: String,
    pub action: Option<String>,
    /// The commit that brought the inputs which the run worked on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<CommitView>,
    /// Whether all of the run's changes were repairs of drift.
    #[serde(default)]
    pub repair: bool,
    pub approvers: Vec<String>,
    pub changes: BTreeMap<String, Vec<Change>>,
}

impl From<RunRecord> for RunView {
    fn from(run: RunRecord) -> Self {
        Self {
            id: run.id,
            project: run.env.project,
            name: run.env.name,
            commit: run.commit,
            started: run.started,
            ended: run.ended,
            state: run.state,
            message: run.message,
            action: run.action,
            cause: run.cause.map(CommitView::bare),
            repair: run.is_repair,
            approvers: run.approvals.into_iter().map(|approval| approval.by).collect(),
            changes: run.changes,
        }
    }
}
