//! Gives the commits in a report their authors, their subjects and their links.

use std::collections::BTreeSet;

use super::RequestScope;
use crate::base::{CommitId, RepoPath};
use crate::infra::blocking::without_stalling_others;
use crate::model::resolve::{Generation, Wanted};
use crate::view::{CommitView, EnvView, Report};

impl RequestScope<'_> {
    /// Describes each cause in a report, and lists the report's other commits in `commits`.
    pub(super) fn describe_commits(&self, report: &mut Report) {
        let config = &self.services.tools.config;
        let site = config.forge.as_ref().and_then(|forge| forge.site(config).ok());
        let url_prefix = site.map(|site| site.commit_url_prefix());
        let describe = |view: &mut CommitView, is_visible: bool| {
            if let Some(prefix) = url_prefix.as_ref().filter(|_| !view.external) {
                view.url = Some(format!("{prefix}{}", view.commit));
            }
            if is_visible
                && let Some(summary) = self
                    .services
                    .causes
                    .as_ref()
                    .and_then(|causes| causes.summary(&view.commit))
            {
                view.author = Some(summary.author);
                view.subject = Some(summary.subject);
            }
        };
        let mentioned = mentioned_commits(report);
        if mentioned.is_empty() && report.environments.is_empty() {
            return;
        }
        without_stalling_others(|| {
            let mut causes = BTreeSet::new();
            let of_runs = report.runs.iter_mut().flatten().filter_map(|run| run.cause.as_mut());
            for view in report.environments.iter_mut().flat_map(causes_in).chain(of_runs) {
                describe(view, !view.is_guess || self.includes_all_projects());
                causes.extend((!view.is_guess).then(|| view.commit.clone()));
            }
            for commit in mentioned {
                // A branch's head may be a commit to another project, whose subject is not for this caller.
                let is_visible = self.includes_all_projects() || causes.contains(&commit);
                let mut view = CommitView::bare(commit);
                describe(&mut view, is_visible);
                report.commits.push(view);
            }
        });
    }

    /// Returns the commit that brought the first error in an environment's specs, if it has one.
    pub(super) fn cause_of_spec_error(&self, generation: &Generation, view: &EnvView) -> Option<CommitView> {
        let Wanted::Invalid(errors) = &generation.envs.get(&view.id())?.wanted else {
            return None;
        };
        let file = RepoPath::parse(errors.first()?.file.as_ref()?).ok()?;
        let head = generation.commit(&view.stage)?;
        let causes = self.services.causes.as_ref()?;
        let commit = without_stalling_others(|| causes.newest_change_at(&file, head))?;
        // If the file is as it was at the last run, the error came with some other file, such as one that was removed.
        let record = self.store().env(&view.id());
        let last_run_at = record.as_ref().and_then(|record| record.attempted_commit.as_ref());
        let is_known = last_run_at.is_some_and(|last| causes.newest_change_at(&file, last).as_ref() == Some(&commit));
        (!is_known).then(|| CommitView::bare(commit))
    }
}

fn causes_in(env: &mut EnvView) -> impl Iterator<Item = &mut CommitView> {
    let of_checkpoints = env
        .checkpoints
        .iter_mut()
        .filter_map(|checkpoint| checkpoint.cause.as_mut());
    env.cause.iter_mut().chain(&mut env.last_healthy).chain(of_checkpoints)
}

fn mentioned_commits(report: &Report) -> BTreeSet<CommitId> {
    let of_stages = report.stages.iter().map(|stage| &stage.commit);
    let of_runs = report.runs.iter().flatten().map(|run| &run.commit);
    let of_environments = report.environments.iter().map(|env| &env.commit);
    let rollbacks = report.environments.iter().filter_map(|env| env.rollback.as_ref());
    let all = of_stages
        .chain(of_runs)
        .chain(of_environments)
        .chain(rollbacks.map(|rollback| &rollback.commit));
    all.flatten().cloned().collect()
}
