//! The first half of the tour: a sync, a frozen version, a plan, a rollout and the repair of drift.

use chrono::Utc;

use super::repository::{TRUNK, git_failed, push};
use super::{Demo, SITE_SOURCE, deployed_page, ensure, file_contains, replace_in_file};
use crate::app::Request;
use crate::app::checkout::Checkout;
use crate::base::{Code, Result, Timestamp};
use crate::cli::Exit;
use crate::infra::git::author::Author;
use crate::view::{self, Detail, Length, Report};

impl Demo<'_> {
    pub(super) async fn show_first_sync(&self, daemon_started: Timestamp) -> Result<()> {
        let repo = self.repo.display();
        self.print_heading(&format!("1. Sync {repo}: two environments, from one template"));
        let report = self.sync_and_report(daemon_started).await?;
        self.print(&view::environments_text(&report, Detail::Brief, Length::Short));
        Ok(())
    }

    pub(super) async fn show_refused_edit(&self) -> Result<()> {
        self.print_heading("2. Edit the site on a branch. Its version is frozen, so the edit alone is refused");
        Author::open(&self.repo)?.branch("winter-sale")?;
        replace_in_file(
            &self.repo.join(SITE_SOURCE),
            "Welcome to our shop.",
            "The winter sale is on.",
        )?;

        let plan = self.plan().await?;
        let is_refused = plan
            .diagnostics
            .iter()
            .any(|diagnostic| diagnostic.code == Code::VersionFrozen);
        ensure(is_refused, "the edit should have been refused")?;
        self.print(&view::diagnostics_text(&plan.diagnostics));
        Ok(())
    }

    pub(super) async fn show_bump_and_plan(&self) -> Result<()> {
        self.print_heading("3. trueup bump --changed, then trueup plan");
        let edits = self.bump().await?;
        self.print(&format!("{}\n", view::edits_text(&edits)));
        Author::open(&self.repo)?.commit("Announce the winter sale")?;

        let plan = self.plan().await?;
        ensure(
            Exit::from_errors(&plan) == Exit::Done,
            "the plan should have had no errors",
        )?;
        self.print(&view::plan_text(&plan, Length::Short));
        Ok(())
    }

    pub(super) async fn show_rollout(&self) -> Result<()> {
        self.print_heading("4. Merge it. v2 becomes active, and rolls out to staging and then production");
        let merged_at = Utc::now();
        Author::open(&self.repo)?.merge_into(TRUNK, "Merge winter-sale")?;
        push(&self.repo, TRUNK).map_err(git_failed)?;

        let report = self.sync_and_report(merged_at).await?;
        let is_rolled_out = report
            .environments
            .iter()
            .all(|env| env.version.as_deref() == Some("v2"));
        ensure(is_rolled_out, "v2 should have rolled out")?;
        let environments = view::environments_text(&report, Detail::Brief, Length::Short);
        let versions = self.daemon.app.answer(Request::Versions).await?;
        self.print(&format!("{environments}\n{}", view::versions_text(&versions)));
        Ok(())
    }

    pub(super) async fn show_drift_repair(&self) -> Result<()> {
        let page = deployed_page(&self.setup.files_root(), "staging");
        self.print_heading(&format!(
            "5. Damage {} by hand. The scheduled drift check repairs it",
            page.display()
        ));
        let damaged_at = Utc::now();
        let original = replace_in_file(&page, "The winter sale is on.", "Everything is free!")?;
        self.wait_until(|| file_contains(&page, &original), "the page was not repaired")
            .await?;

        let mut report = self.sync_and_report(damaged_at).await?;
        report.environments.retain(|env| env.name == "staging");
        self.print(&view::environments_text(&report, Detail::Diffs, Length::Short));
        Ok(())
    }

    async fn plan(&self) -> Result<Report> {
        let request = Request::Plan {
            checkout: Checkout::containing(&self.repo, None)?,
            envs: Vec::new(),
        };
        self.daemon.app.answer(request).await
    }
}
