//! The second half of the tour, which needs the stand-ins. It leaves the visitor something to try.
//!
//! The folder `later` has the files that these steps commit on top of the example repository.

use std::fs;
use std::time::Duration;

use chrono::Utc;

use super::repository::{TRUNK, git_failed, pull_trunk, push};
use super::{Demo, SITE_SOURCE, deployed_page, ensure, file_contains, replace_in_file};
use crate::app::Request;
use crate::base::{Diagnostic, Result, locked};
use crate::infra::git::author::Author;
use crate::model::record::State;
use crate::view::{self, Detail, Length, Report};

/// The path and the content of each file that the template's third version comes with.
const THIRD_VERSION: [(&str, &str); 7] = [
    ("templates/shop.yaml", include_str!("later/shop.yaml")),
    ("templates/site.yaml", include_str!("later/site.yaml")),
    ("templates/proxy.yaml", include_str!("later/proxy.yaml")),
    (SITE_SOURCE, include_str!("later/index.html")),
    ("environments/staging.yaml", include_str!("later/staging.yaml")),
    ("environments/production.yaml", include_str!("later/production.yaml")),
    ("environments/previews.yaml", include_str!("later/previews.yaml")),
];
const WHOLESALE: [(&str, &str); 1] = [("environments/wholesale.yaml", include_str!("later/wholesale.yaml"))];

impl Demo<'_> {
    pub(super) async fn show_third_version(&self) -> Result<()> {
        self.print_heading("6. Commit v3, which has a form and an image tag. The forge and the registry are stand-ins");
        let committed_at = Utc::now();
        self.stand_ins.registry.push("1.0.0");
        self.commit_to_trunk(&THIRD_VERSION, "Add a form, an image tag and previews")?;
        self.print_environments(&self.sync_and_report(committed_at).await?);
        Ok(())
    }

    pub(super) async fn show_pull_environment(&self) -> Result<()> {
        self.print_heading("7. Open a pull request on the stand-in forge. It gets an environment of its own");
        let (branch, title) = ("free-shipping", "Offer free shipping");
        let opened_at = Utc::now();
        Author::open(&self.repo)?.branch(branch)?;
        replace_in_file(
            &self.repo.join(SITE_SOURCE),
            "The winter sale is on.",
            "Shipping is free.",
        )?;
        self.bump().await?;
        Author::open(&self.repo)?.commit(title)?;
        push(&self.repo, branch).map_err(git_failed)?;
        let is_opened = locked(&self.stand_ins.forge).open_pull(branch, title).is_some();
        ensure(is_opened, "the pull request was not opened")?;

        let page = deployed_page(&self.setup.files_root(), "pr-1");
        let is_deployed = || file_contains(&page, "Shipping is free.");
        self.wait_until(is_deployed, "the pull request got no environment")
            .await?;
        let mut report = self.sync_and_report(opened_at).await?;
        report.environments.retain(|env| env.pull.is_some());
        self.print_environments(&report);
        Ok(())
    }

    pub(super) async fn show_followed_tag(&self) -> Result<()> {
        self.print_heading("8. Push shop:1.1.0 to the stand-in registry. trueup's pull request brings it to staging");
        let pushed_at = Utc::now();
        self.stand_ins.registry.push("1.1.0");

        let page = deployed_page(&self.setup.files_root(), "staging");
        let is_deployed = || {
            locked(&self.stand_ins.forge).merge_passed_pulls(Duration::ZERO);
            file_contains(&page, "shop:1.1.0")
        };
        self.wait_until(is_deployed, "the tag did not reach staging").await?;
        let mut report = self.sync_and_report(pushed_at).await?;
        report.environments.retain(|env| env.pull.is_none());
        self.print_environments(&report);
        Ok(())
    }

    pub(super) async fn show_waiting_approval(&self) -> Result<()> {
        self.print_heading("9. Declare an environment that has `approval: always`. Its plan waits for you");
        self.commit_to_trunk(&WHOLESALE, "Declare the wholesale shop")?;
        self.sync().await?;

        let mut report = self.daemon.app.answer(Request::status(Vec::new())).await?;
        // For a format such as JSON, this last report is the demo's result.
        if !self.is_text() {
            self.context.output.print(&report, String::new);
        }
        report.environments.retain(|env| env.state == State::Waiting);
        ensure(report.environments.len() == 1, "one plan should have been waiting")?;
        self.print_environments(&report);
        Ok(())
    }

    fn commit_to_trunk(&self, files: &[(&str, &str)], message: &str) -> Result<()> {
        pull_trunk(&self.repo).map_err(git_failed)?;
        for (path, content) in files {
            let file = self.repo.join(path);
            let content = content.replace("REGISTRY", &self.stand_ins.address.to_string());
            fs::write(&file, content).map_err(|error| Diagnostic::io("write", &file, error))?;
        }
        Author::open(&self.repo)?.commit(message)?;
        push(&self.repo, TRUNK).map_err(git_failed)
    }

    fn print_environments(&self, report: &Report) {
        self.print(&view::environments_text(report, Detail::Brief, Length::Short));
    }
}
