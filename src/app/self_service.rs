//! Answers the requests for the catalog, and for changes to Git.
//!
//! Each change is made in memory and validated. It then becomes a pull request, or files to commit if there is no forge.

use std::collections::BTreeSet;

use serde_json::json;

use super::request::EnvironmentChange;
use super::{RequestScope, Requester, RequiredRole, run_blocking, select_by_name};
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, EnvId, RepoPath, Result, yaml};
use crate::feedback::review::{OwnPull, promotion_branch};
use crate::infra::git::Rewrite;
use crate::infra::store::Store;
use crate::model::config::Config;
use crate::model::resolve::{Generation, Wanted};
use crate::model::self_service::{Launch, TemplateCatalog, VersionChange};
use crate::repo::revise::{self, Editor, Storefront, first_new_error};
use crate::repo::{Base, Specs, Tracker};
use crate::view::markdown::request_text;
use crate::view::{FileEdit, ProposalView, ProposedFile, Report};

/// A change that somebody has asked for, before its edits are made.
struct Submission<'a> {
    /// The title of the pull request.
    title: String,
    /// The event in the audit log.
    event: &'static str,
    /// The environment that the change is about. For a template, the name is empty.
    subject: EnvId,
    kind: SubmissionKind,
    requester: &'a Requester,
}

#[derive(Clone, PartialEq)]
enum SubmissionKind {
    Launch,
    Promotion,
    /// Any other change to the spec with this name.
    Edit(String),
}

/// What a function that makes edits is given.
struct Workbench<'a> {
    specs: &'a Specs,
    config: &'a Config,
    store: &'a Store,
    editor: &'a mut Editor,
}

/// The edits for a submission, and what the specs are after them.
struct Prepared {
    base: Base,
    edits: Vec<FileEdit>,
    files: Vec<Rewrite>,
    /// The projects that have a spec in any of the files.
    projects_in_files: BTreeSet<String>,
    after: Generation,
    new_error: Option<Diagnostic>,
}

impl RequestScope<'_> {
    /// Lists the templates that a project may use. The default is the first project that the caller owns.
    pub(super) async fn catalog(&self, project: Option<String>) -> Result<Report> {
        let mut candidates = [DEFAULT_PROJECT]
            .into_iter()
            .chain(self.permissions.project_roles.keys().map(String::as_str));
        let first_owned = candidates.find(|project| self.includes_project(project));
        let project = project.unwrap_or_else(|| first_owned.unwrap_or_default().to_owned());
        self.catalog_report(project, |storefront| storefront.catalog()).await
    }

    /// Shows the form of an environment's template, with the values that the environment has.
    pub(super) async fn inputs(&self, env_name: &str) -> Result<Report> {
        let id = self.first_member(env_name).await?;
        self.catalog_report(id.project.clone(), move |storefront| storefront.inputs_of(&id))
            .await
    }

    async fn catalog_report(
        &self,
        project: String,
        read: impl FnOnce(Storefront<'_>) -> Result<TemplateCatalog> + Send + 'static,
    ) -> Result<Report> {
        self.require_owner_of(&project)?;
        let tracker = self.app.tracker.clone();
        let read_catalog = move || read(storefront(&tracker.read_specs()?, &tracker.config(), &project));
        let mut catalog = run_blocking(self.shutdown(), read_catalog).await??;
        catalog.projects.retain(|project| self.includes_project(project));
        catalog.opens_pull_requests = self.app.background().reviewer.is_some();
        Ok(Report {
            catalog: Some(Box::new(catalog)),
            ..Report::default()
        })
    }

    pub(super) async fn launch(&self, launch: Launch, requester: &Requester) -> Result<Report> {
        let id = EnvId::new(launch.project.as_deref().unwrap_or(DEFAULT_PROJECT), &launch.name);
        let submission = Submission {
            title: format!("Launch {id}"),
            event: "request-launch",
            subject: id.clone(),
            kind: SubmissionKind::Launch,
            requester,
        };
        self.submit(submission, move |bench| {
            let storefront = storefront(bench.specs, bench.config, &id.project);
            let stage = storefront.stage_for(&launch)?;
            let spec_folder = RepoPath::parse(&bench.config.source.path)?;
            storefront.launch(&launch, &*bench.specs.tree(&stage)?, &spec_folder, bench.editor)?;
            Ok(stage)
        })
        .await
    }

    pub(super) async fn change_environment(
        &self,
        env_name: &str,
        change: EnvironmentChange,
        requester: &Requester,
    ) -> Result<Report> {
        let id = self.first_member(env_name).await?;
        let subject = id.declared();
        let edit = SubmissionKind::Edit(subject.name.clone());
        let (verb, event, kind) = match change {
            EnvironmentChange::Inputs(_) => ("Change", "request-change", edit),
            EnvironmentChange::Remove => ("Remove", "request-removal", edit),
            EnvironmentChange::Promote => ("Promote", "request-promotion", SubmissionKind::Promotion),
        };
        let submission = Submission {
            title: format!("{verb} {subject}"),
            event,
            subject,
            kind,
            requester,
        };
        self.submit(submission, move |bench| {
            let storefront = storefront(bench.specs, bench.config, &id.project);
            let generation = &bench.specs.intake.generation;
            match &change {
                EnvironmentChange::Inputs(change) => storefront.change_inputs(&id, change, bench.editor)?,
                EnvironmentChange::Remove => storefront.remove(&id, bench.editor)?,
                EnvironmentChange::Promote => {
                    let histories = bench
                        .store
                        .upstream_releases(generation.blueprint(&id).map(|blueprint| &**blueprint))?;
                    if revise::promote(&bench.specs.intake, &id, &histories, bench.editor)?.is_err() {
                        let error = Diagnostic::error(Code::Held, format!("`{id}` has errors"));
                        return Err(error.help("`trueup status` shows them"));
                    }
                }
            }
            Ok(generation
                .envs
                .get(&id)
                .map(|env| env.stage.clone())
                .unwrap_or_default())
        })
        .await
    }

    pub(super) async fn change_version(&self, change: VersionChange, requester: &Requester) -> Result<Report> {
        let submission = Submission {
            title: format!(
                "{:?} {} of {}",
                change.action,
                change.version,
                EnvId::new(&change.project, &change.name)
            ),
            event: "request-version-state",
            subject: EnvId::new(&change.project, ""),
            kind: SubmissionKind::Edit(format!("{}/{}", change.kind, change.name)),
            requester,
        };
        self.submit(submission, move |bench| {
            revise::set_version_state(&bench.specs.intake, &change, bench.editor)?;
            let trunk = bench.specs.intake.branches.last();
            Ok(trunk.map(|trunk| trunk.stage.clone()).unwrap_or_default())
        })
        .await
    }

    /// Makes and checks a change, and proposes it. `edit` returns the stage whose branch it has edited.
    async fn submit(
        &self,
        submission: Submission<'_>,
        edit: impl FnOnce(Workbench<'_>) -> Result<String> + Send + 'static,
    ) -> Result<Report> {
        let subject = &submission.subject;
        self.require_owner_of(&subject.project)?;
        let tracker = self.app.tracker.clone();
        let store = self.services.store.clone();
        let Some(prepared) = run_blocking(self.shutdown(), move || prepare(&tracker, &store, edit)).await?? else {
            let message = match submission.kind {
                SubmissionKind::Promotion => "there is no newer release that has passed, so nothing was proposed",
                _ => "Git has this already, so nothing was proposed",
            };
            return Ok(Report {
                edited: Some(Vec::new()),
                diagnostics: Diagnostic::notice(Code::Skipped, message).into(),
                ..Report::default()
            });
        };
        self.check_result(&prepared, &submission)?;

        let mut proposal = ProposalView {
            base: prepared.base.branch.clone(),
            environment: Some(subject.clone().into()).filter(|_| !subject.name.is_empty()),
            pull: None,
            files: Vec::new(),
        };
        match self.app.background().reviewer.clone() {
            Some(reviewer) => {
                let Requester { by, reason } = submission.requester;
                let pull = OwnPull {
                    base: prepared.base,
                    message: format!(
                        "{}\n\nAsked for by {}.",
                        submission.title,
                        by.replace(char::is_control, " ")
                    ),
                    body: request_text(by, reason.as_deref(), &prepared.edits),
                    title: submission.title.clone(),
                    files: prepared.files,
                };
                proposal.pull = Some(match &submission.kind {
                    SubmissionKind::Promotion => reviewer.open_or_update(&promotion_branch(subject), pull).await?,
                    SubmissionKind::Launch => reviewer.open_request(&subject.project, &subject.name, pull).await?,
                    SubmissionKind::Edit(name) => reviewer.open_request(&subject.project, name, pull).await?,
                });
            }
            None => proposal.files = self.offered_files(&prepared)?,
        }
        let pull_number = proposal.pull.as_ref().map(|pull| pull.number);
        let details = json!({"title": submission.title, "pull": pull_number});
        self.audit(submission.requester, submission.event, subject, details)?;
        Ok(Report {
            edited: Some(prepared.edits),
            proposal: Some(proposal),
            ..Report::default()
        })
    }

    fn check_result(&self, prepared: &Prepared, submission: &Submission<'_>) -> Result<()> {
        if let Some(error) = &prepared.new_error {
            let projects = error
                .file
                .as_ref()
                .and_then(|file| prepared.after.projects_by_file.get(file));
            if self.includes_file_of(projects) {
                return Err(error.clone().context("nothing was proposed"));
            }
            let message =
                "this would cause an error in a file that is not your project's alone, so nothing was proposed";
            return Err(Diagnostic::error(Code::Held, message).help("an admin who asks for the same can see it"));
        }
        if submission.kind == SubmissionKind::Launch {
            require_declared(&prepared.after, &submission.subject)?;
        }
        Ok(())
    }

    fn offered_files(&self, prepared: &Prepared) -> Result<Vec<ProposedFile>> {
        if !self.includes_file_of(Some(&prepared.projects_in_files)) {
            let message = "there is no forge to open a pull request on, and the file has another project's specs";
            return Err(Diagnostic::error(Code::Forbidden, message).help("edit the file by hand"));
        }
        let mut files = Vec::new();
        for file in &prepared.files {
            let content = file.new.as_deref().map(yaml::decode).transpose()?;
            files.push(ProposedFile {
                path: file.path.to_string(),
                content: content.map(String::from),
                replaces: file.old,
            });
        }
        Ok(files)
    }

    /// Returns the environment with this name, or its first copy. All copies come from the same spec.
    async fn first_member(&self, env_name: &str) -> Result<EnvId> {
        let ids = select_by_name(&*self.generation().await?, env_name)?;
        Ok(ids.into_iter().next().unwrap_or_else(|| env_name.to_owned().into()))
    }

    fn require_owner_of(&self, project: &str) -> Result<()> {
        if self.includes_project(project) {
            Ok(())
        } else {
            Err(self.permissions.forbidden(RequiredRole::Owner))
        }
    }
}

fn storefront<'a>(specs: &'a Specs, config: &'a Config, project: &'a str) -> Storefront<'a> {
    Storefront {
        loaded: &specs.intake,
        config: Some(config),
        project,
    }
}

/// Makes the edits in memory, and loads the specs again with them. Returns `None` if nothing changes. Blocks.
fn prepare(
    tracker: &Tracker,
    store: &Store,
    edit: impl FnOnce(Workbench<'_>) -> Result<String>,
) -> Result<Option<Prepared>> {
    let specs = tracker.read_specs()?;
    let mut editor = Editor::new(std::sync::Arc::new(specs.mirror.clone()));
    let stage = edit(Workbench {
        specs: &specs,
        config: &tracker.config(),
        store,
        editor: &mut editor,
    })?;
    let (edits, files) = editor.finish();
    if files.is_empty() {
        return Ok(None);
    }
    let branches = specs.intake.branches.iter().filter(|branch| branch.stage == stage);
    let valid_specs = branches.flat_map(|branch| branch.specs.values());
    let projects_in_files = valid_specs
        .map(|declared| (&declared.spec.id, &declared.spec.origin.file))
        .chain(&specs.intake.files)
        .filter(|(_, path)| files.iter().any(|file| file.path == **path))
        .map(|(id, _)| id.owning_project().clone())
        .collect();
    let after = tracker.read_edited_specs(&specs, &stage, &files)?.generation;
    Ok(Some(Prepared {
        base: tracker.base_of(&specs, &stage)?,
        new_error: first_new_error(&specs.intake.generation, &after).cloned(),
        after,
        projects_in_files,
        edits,
        files,
    }))
}

/// Checks that a new Environment would be deployed.
pub(super) fn require_declared(generation: &Generation, id: &EnvId) -> Result<()> {
    let cause = match generation.envs.get(id).map(|env| &env.wanted) {
        Some(Wanted::Present(_)) => return Ok(()),
        Some(Wanted::Invalid(_)) => "an error in another spec would hold it",
        _ => "its file or its project would not be read",
    };
    Err(
        Diagnostic::error(Code::Held, format!("`{id}` was not made, since {cause}"))
            .help("run `trueup validate`, and check `.trueupignore` and the config file's `projects`"),
    )
}
