//! Answers the requests about pull requests and pushed branches, without the projects that are out of the caller's scope.

use std::collections::BTreeSet;

use super::{RequestScope, select};
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::feedback::review::{BranchRequest, requesting_project};
use crate::model::record::ReviewRecord;
use crate::view::{PreviewReport, PullView, Report};

impl RequestScope<'_> {
    /// Lists the open and the recently merged pull requests, the newest first. With `number`, shows one with its preview.
    pub(super) fn pull_requests(&self, number: Option<u64>) -> Result<Report> {
        let reviews: Vec<_> = self
            .store()
            .reviews()
            .into_values()
            .rev()
            .filter(|review| number.is_none_or(|number| review.number == number))
            .filter(|review| (!review.is_finished || review.merge.is_some()) && self.includes_review(review))
            .collect();
        let mut report = match (number, reviews.first()) {
            (None, _) => Report::default(),
            (Some(_), Some(review)) => self.preview_report(review)?,
            (Some(number), None) => {
                let message = format!("pull request {number} is not being followed");
                return Err(Diagnostic::error(Code::UnknownPull, message)
                    .help("a pull request is kept until it is closed, or for 30 days after its merge"));
            }
        };
        let views = reviews.iter().map(|review| {
            PullView::of(review, self.includes_all_of(&review.projects), |project| {
                self.includes_project(project)
            })
        });
        report.pulls = Some(views.collect());
        Ok(report)
    }

    /// Previews the merge of a pushed branch, for the environments that the caller owns.
    pub(super) async fn plan_branch(
        &self,
        branch: &str,
        commit: Option<&str>,
        base: Option<&str>,
        env_names: &[String],
    ) -> Result<Report> {
        let Some(reviewer) = self.app.background().reviewer.clone() else {
            let message = "only a daemon that previews pull requests can plan a branch";
            return Err(Diagnostic::error(Code::InvalidConfig, message)
                .help("give its config file a `forge`, or plan on its machine"));
        };
        let named = if env_names.is_empty() {
            None
        } else {
            Some(select(&*self.generation().await?, env_names)?)
        };
        let is_wanted = |id: &EnvId| self.includes_env(id) && named.as_ref().is_none_or(|named| named.contains(id));
        let request = BranchRequest {
            branch,
            commit,
            base,
            is_wanted: &is_wanted,
        };
        let (preview, projects) = Box::pin(reviewer.plan_branch(&request)).await?;
        Ok(self.visible_part(preview, &projects))
    }

    /// Whether the caller may see a pull request. A project's member sees those that touch that project, and
    /// those that its owners have asked for, which may change no environment.
    fn includes_review(&self, review: &ReviewRecord) -> bool {
        let mut changed_envs = review.comment.iter().flat_map(|comment| &comment.envs);
        self.includes_all_projects()
            || review.projects.iter().any(|project| self.includes_project(project))
            || requesting_project(&review.branch).is_some_and(|project| self.includes_project(project))
            || changed_envs.any(|id| self.includes_env(id))
    }

    fn includes_all_of(&self, projects: &BTreeSet<String>) -> bool {
        self.includes_all_projects()
            || (!projects.is_empty() && projects.iter().all(|project| self.includes_project(project)))
    }

    fn preview_report(&self, review: &ReviewRecord) -> Result<Report> {
        let preview = self.store().preview(review.number)?;
        if let Some(preview) = preview.filter(|preview| preview.head == review.head) {
            return Ok(self.visible_part(preview, &review.projects));
        }
        let help = if review.merge.is_some() {
            "it was merged before that was made"
        } else {
            "it is being made"
        };
        Ok(Report {
            diagnostics: Diagnostic::notice(Code::NotPlanned, "there is no preview of this commit")
                .help(help)
                .into(),
            ..Report::default()
        })
    }

    /// Returns what the caller may see of the preview of a change that touches `projects`.
    fn visible_part(&self, preview: PreviewReport, projects: &BTreeSet<String>) -> Report {
        let mut report = preview.report;
        report.environments.retain(|env| self.includes_project(&env.project));
        report
            .versions
            .retain(|version| self.includes_project(&version.project));
        for version in &mut report.versions {
            version
                .environments
                .retain(|name| self.includes_env(&EnvId::from(name.clone())));
        }
        let error_count = |report: &Report| {
            report
                .diagnostics
                .iter()
                .filter(|diagnostic| diagnostic.is_error())
                .count()
        };
        let all_errors = error_count(&report);
        report.diagnostics.retain(|diagnostic| match &diagnostic.file {
            Some(file) => self.includes_file_of(preview.projects_by_file.get(file)),
            None => self.includes_all_of(projects),
        });
        if error_count(&report) < all_errors {
            let message = "it has an error or a conflict in a file that is not your project's alone";
            report
                .add_diagnostics([Diagnostic::error(Code::Held, message).help("the pull request's comment shows it")]);
        }
        report
    }
}
