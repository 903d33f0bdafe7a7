//! Previews the merge of a pushed branch on request, as its pull request would be previewed. Nothing is stored or posted.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Reviewer;
use super::merge::ExternalAccess;
use super::planner::Planner;
use super::preview::{add_plans, preview_report};
use crate::base::{Code, CommitId, Diagnostic, EnvId, Result};
use crate::sync::Services;
use crate::view::PreviewReport;

pub struct BranchRequest<'a> {
    pub branch: &'a str,
    /// The commit that the branch must be at.
    pub commit: Option<&'a str>,
    /// The stage's branch to merge into, or `None` for the trunk.
    pub base: Option<&'a str>,
    /// Says which of the affected environments are planned.
    pub is_wanted: &'a (dyn Fn(&EnvId) -> bool + Sync),
}

impl Reviewer {
    /// Returns the preview, and the projects that the branch touches.
    ///
    /// Only somebody with write access can push a branch, so it is trusted like a writer's pull request. The refs under
    /// which a forge publishes outsiders' commits are no branches, and cannot be named.
    pub async fn plan_branch(
        self: &Arc<Self>,
        request: &BranchRequest<'_>,
    ) -> Result<(PreviewReport, BTreeSet<String>)> {
        let _permit = self.plan_permits.acquire().await;
        let stage = self.stage_of(request.base)?;
        let branch = request.branch.to_owned();
        let head = self
            .run_blocking(move |reviewer| reviewer.fetch_branch(&branch))
            .await?;
        if request.commit.is_some_and(|commit| commit != head.0) {
            let message = format!(
                "the pushed branch `{}` is at another commit, {}",
                request.branch,
                head.short()
            );
            return Err(Diagnostic::error(Code::PlanChanged, message).help("push or pull it first"));
        }
        self.mirror.check_signature(&head, &self.config().source.signers)?;

        let current = self.tracker.generations().borrow().clone();
        let merged_head = head.clone();
        let evaluate =
            move |reviewer: &Reviewer| reviewer.evaluate_merge(&current, &stage, &merged_head, ExternalAccess::Allowed);
        let mut merge = self.run_blocking(evaluate).await?;
        merge.impact.affected.retain(request.is_wanted);
        let planner = Planner::new(&self.store, &merge.impact, None, None);
        let services = Services::new(self.store.clone(), self.tools.clone());
        let checks = planner.check_offline(&services.tools, &mut merge.locator).await;
        merge.report.add_diagnostics(checks.diagnostics);
        let Some(envs) = planner
            .plan_all(&services, &mut merge.locator, &self.tools.shutdown)
            .await
        else {
            return Err(Diagnostic::error(Code::Interrupted, "the plan was cut short").help("try again"));
        };
        add_plans(&mut merge.report, &envs, &merge.impact.generation);
        merge
            .projects
            .extend(merge.report.environments.iter().map(|env| env.project.clone()));
        Ok((
            preview_report(&head, merge.report, &merge.impact.generation),
            merge.projects,
        ))
    }

    fn stage_of(&self, base: Option<&str>) -> Result<String> {
        let stages = self.tracker.stage_branches()?;
        match stages
            .into_iter()
            .rfind(|stage| base.is_none_or(|base| base == stage.branch))
        {
            Some(stage) => Ok(stage.stage),
            None => {
                let message = format!("`{}` is not the branch of a stage", base.unwrap_or_default());
                Err(Diagnostic::error(Code::InvalidValue, message).help("leave `--base` out to merge into the trunk"))
            }
        }
    }

    /// Fetches a branch of the repository, and returns its commit. Blocks.
    pub(super) fn fetch_branch(&self, branch: &str) -> Result<CommitId> {
        let name = format!("refs/heads/{branch}");
        let mut fetched = self
            .mirror
            .fetch(&self.tracker.remote()?, false, |_| vec![name.clone()])?;
        fetched.remove(&name).ok_or_else(|| {
            Diagnostic::error(Code::NotFound, format!("the repository has no branch `{branch}`")).help("push it first")
        })
    }
}
