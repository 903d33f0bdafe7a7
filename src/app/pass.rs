//! Answers the requests that wait for runs: `sync`, `drift`, `run --wait` and `status --wait`.
//!
//! A pass gives some environments a job, and lasts until none of them can make any more progress.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{RequestScope, Requester, as_warning, interrupted, run_blocking, select};
use crate::base::text::list;
use crate::base::{Code, CommitId, Diagnostic, EnvId, Result, Timestamp};
use crate::infra::git::{Mirror, local_path};
use crate::model::record::{MAX_ITEMS_AUDITED, RunMode, State};
use crate::model::resolve::{Generation, Wanted};
use crate::rules::drift::DriftJob;
use crate::sync::Job;
use crate::view::Report;

/// How long one `Wait` request may last. A proxy would close a connection that stayed silent for much longer.
const MAX_WAIT: Duration = Duration::from_secs(20);

impl RequestScope<'_> {
    /// Fetches the repository, and reconciles the named environments.
    pub(super) async fn sync(&self, names: &[String], approve_all_by: Option<&Requester>) -> Result<Report> {
        if let Some(requester) = approve_all_by {
            self.audit_approve_all(names, requester).await?;
        }
        let job = Job {
            converge: true,
            drift: Some(DriftJob::Sync),
            approve_all: approve_all_by.is_some(),
        };
        self.run_pass(job, names, self.store().now()).await
    }

    /// Compares the named environments' targets with what was last applied.
    pub(super) async fn check_drift(&self, names: &[String], drift_job: DriftJob) -> Result<Report> {
        let job = Job {
            drift: Some(drift_job),
            ..Job::default()
        };
        self.run_pass(job, names, self.store().now()).await
    }

    /// Records who asked for a repair, in each of the named environments that is known to have drifted.
    pub(super) async fn audit_repair(&self, names: &[String], requester: &Requester) -> Result<()> {
        let generation = self.generation().await?;
        for record in select(&generation, names)?.iter().filter_map(|id| self.store().env(id)) {
            let drift = record.resources.iter().flat_map(|row| &row.drift.changes);
            let items = list(drift.map(|change| &change.id), MAX_ITEMS_AUDITED);
            let mode = self
                .store()
                .controls()
                .run_mode(&record.id, &generation.envs[&record.id]);
            if !items.is_empty() && mode != RunMode::Suspended {
                self.audit(requester, "repair", &record.id, json!({"items": items}))?;
            }
        }
        Ok(())
    }

    /// Runs one pass over the named environments. The report includes all that their runs applied since `started`.
    pub(super) async fn run_pass(&self, job: Job, names: &[String], started: Timestamp) -> Result<Report> {
        let generation = self.generation_for(job, names).await?;
        let envs = select(&generation, names)?;
        if !self.app.engine.run_and_wait(job, envs.clone()).await {
            return Err(interrupted());
        }

        self.settle_health(&envs).await?;

        // If a newer commit changed one of the environments during the pass, report against that commit.
        let newest = self.restrict(self.app.published_generation());
        let is_superseded = envs.iter().any(|id| has_changed(id, &generation, &newest));
        let mut report = self.report(if is_superseded { &newest } else { &generation }, &envs);
        self.add_runs_since(started, &mut report)?;
        self.explain_health(&mut report).await;

        if job.converge {
            if let Some(notice) = self.uncommitted_changes_notice().await? {
                report.add_diagnostics([notice]);
            }
            if !self.app.is_daemon {
                self.do_background_work(&mut report).await;
            }
        } else {
            self.keep_only_drift_diagnostics(job, &envs, &mut report);
            // A check that shutdown cut short must not be reported as having found no drift.
            if self.shutdown().is_cancelled() {
                return Err(interrupted());
            }
        }
        Ok(report)
    }

    /// Returns the generation that a pass runs under. A drift check is about what was already applied, so it does not
    /// fetch, and it activates no new template version.
    async fn generation_for(&self, job: Job, names: &[String]) -> Result<Arc<Generation>> {
        let generation = if job.converge {
            self.refresh_for(names).await?
        } else {
            let tracker = self.app.tracker.clone();
            run_blocking(self.shutdown(), move || tracker.publish_current()).await??
        };
        Ok(self.restrict(generation))
    }

    /// Fetches the repository. A daemon's refresh goes on without a slow external repository, so if the named
    /// environments read one, this method waits for it and refreshes again.
    async fn refresh_for(&self, names: &[String]) -> Result<Arc<Generation>> {
        let refresh = async || {
            let tracker = self.app.tracker.clone();
            run_blocking(self.shutdown(), move || tracker.refresh()).await
        };
        let generation = refresh().await?;
        let Some(fetches) = self.app.tracker.background_fetches.clone() else {
            return Ok(generation);
        };
        let envs = select(&generation, names).unwrap_or_default();
        let readers = generation.clone();
        let wait = move || {
            fetches.wait_for_outstanding(|url, commit| {
                let mut wanted = envs.iter().map(|id| &readers.envs[id].wanted);
                wanted.any(|wanted| reads_repository(wanted, url, commit))
            })
        };
        if run_blocking(self.shutdown(), wait).await? {
            return refresh().await;
        }
        Ok(generation)
    }

    /// Adds to the report the changes that were applied, and the actions that failed, since `started`.
    fn add_runs_since(&self, started: Timestamp, report: &mut Report) -> Result<()> {
        let mut failures = Vec::new();
        for view in &mut report.environments {
            for run in self.store().runs_since(&view.id(), started)?.iter().rev() {
                view.add_applied(&run.changes);
                let is_already_shown = view.message.ends_with(&run.message);
                if let Some(action) = &run.action
                    && run.state == State::Failed
                    && !is_already_shown
                {
                    let message = format!("`{}`, `{action}`: {}", run.env, run.message);
                    failures.push(Diagnostic::error(Code::ActionFailed, message));
                }
            }
        }
        report.add_diagnostics(failures);
        Ok(())
    }

    /// Replaces the report's diagnostics with those of the drift check itself. An error in a spec says nothing about
    /// drift, and must not fail the check.
    fn keep_only_drift_diagnostics(&self, job: Job, envs: &BTreeSet<EnvId>, report: &mut Report) {
        report.diagnostics.clear();
        if job.drift == Some(DriftJob::Repair) {
            for env in &report.environments {
                if env.drifted && env.suspension.is_some() {
                    let message = format!("`{}` is suspended, and so was not repaired", env.id());
                    let notice = Diagnostic::notice(Code::Suspended, message).help("`trueup resume` it first");
                    report.diagnostics.push(notice);
                }
            }
        }
        for record in envs.iter().filter_map(|id| self.store().env(id)) {
            let errors = record.resources.iter().filter_map(|resource| {
                let error = resource.drift.error.clone()?;
                Some(error.context(format!("`{}`, resource `{}`", record.id, resource.name)))
            });
            report.add_diagnostics(errors);
        }
    }

    /// Returns a notice if the repository is a local working tree with uncommitted changes. The notice names a path on
    /// the daemon's machine, so only an admin gets it.
    async fn uncommitted_changes_notice(&self) -> Result<Option<Diagnostic>> {
        let local_repository = if self.permissions.is_admin() {
            self.services.tools.config.source.url.as_deref().and_then(local_path)
        } else {
            None
        };
        let find_changes = move || local_repository.filter(|path| Mirror::has_uncommitted_changes(path));
        let Some(path) = run_blocking(self.shutdown(), find_changes).await? else {
            return Ok(None);
        };
        let message = format!("{} has uncommitted changes, which were not synced", path.display());
        let notice = Diagnostic::notice(Code::Uncommitted, message);
        Ok(Some(notice.help("commit them; `trueup plan` shows what they would do")))
    }

    /// Does once what a daemon does in the background: maintains the state folder and posts statuses. A failure becomes
    /// a warning in the report.
    async fn do_background_work(&self, report: &mut Report) {
        if let Err(error) = self.app.run_maintenance().await {
            report.add_diagnostics([as_warning(error)]);
        }
        if let Some(reporter) = &self.app.background().reporter
            && let Err(error) = reporter.flush().await
        {
            report.add_diagnostics([as_warning(error)]);
        }
    }

    /// Waits until the named environments have no run under way, or for `MAX_WAIT`. The report's `settled` says which.
    ///
    /// With `fetch_first`, a daemon fetches before waiting, so that a commit that was just pushed is included.
    pub(super) async fn wait(&self, names: &[String], fetch_first: bool) -> Result<Report> {
        // The fetch is outside the timeout. Giving up on it would mean reporting on the previous commit.
        if fetch_first && self.app.is_daemon {
            self.app.check_for_rewind().await?;
            self.refresh_for(names).await?;
        }
        let is_settled = match tokio::time::timeout(MAX_WAIT, self.wait_until_idle(names)).await {
            Ok(Ok(())) => true,
            Ok(Err(error)) => return Err(error),
            Err(_timed_out) => false,
        };
        let generation = self.generation().await?;
        let envs = select(&generation, names)?;
        if is_settled {
            self.settle_health(&envs).await?;
        }
        Ok(Report {
            settled: Some(is_settled),
            ..self.report(&generation, &envs)
        })
    }

    async fn wait_until_idle(&self, names: &[String]) -> Result<()> {
        // An environment can wait for one in a project that the requester cannot see.
        let whole_generation = self.app.load_generation().await?;
        let visible_generation = self.generation().await?;
        let envs = with_predecessors(&whole_generation, select(&visible_generation, names)?);
        if self.app.engine.wait_until_idle(envs).await {
            Ok(())
        } else {
            Err(interrupted())
        }
    }
}

/// Returns whether an environment reads `commit`, or has no blueprint because `url` has not been fetched.
fn reads_repository(wanted: &Wanted, url: &str, commit: Option<&CommitId>) -> bool {
    match wanted {
        Wanted::Present(blueprint) => blueprint
            .managed()
            .flat_map(|(_, managed)| managed.external_commits())
            .any(|read| Some(read) == commit),
        // A later commit may also mend any other error, such as a folder that is missing.
        Wanted::Invalid(errors) => commit.is_some() || errors.iter().any(|error| error.message.contains(url)),
        Wanted::Kept | Wanted::Removed(_) => false,
    }
}

/// Whether the `newer` generation still has the environment, and declares something else for it than `older` does.
fn has_changed(id: &EnvId, older: &Generation, newer: &Generation) -> bool {
    newer.envs.contains_key(id)
        && (newer.fingerprint(id) != older.fingerprint(id)
            || newer.watched_modules_digest(id) != older.watched_modules_digest(id))
}

/// Returns `envs` and every environment that they may be waiting for, directly or not: dependencies, other copies in a
/// rollout, and earlier steps of a promotion. An environment is not done while one of those is still running.
fn with_predecessors(generation: &Generation, envs: BTreeSet<EnvId>) -> BTreeSet<EnvId> {
    let mut to_visit = Vec::from_iter(envs);
    let mut visited = BTreeSet::new();
    while let Some(id) = to_visit.pop() {
        if !visited.contains(&id)
            && let Some(blueprint) = generation.blueprint(&id)
        {
            let dependencies = blueprint.depends_on.iter().cloned();
            let copies = blueprint.rollout.copies.iter().cloned();
            let predecessors = dependencies.chain(copies).chain(blueprint.promoted_after());
            to_visit.extend(predecessors.filter(|predecessor| !visited.contains(predecessor)));
        }
        visited.insert(id);
    }
    visited
}
