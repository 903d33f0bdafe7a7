//! The command `demo`, a guided tour of what trueup does.
//!
//! Nothing is mocked. The demo runs a real daemon on a real repository, and fails if any step goes wrong.

use std::fs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anstyle::Style;
use chrono::Utc;
use include_dir::{Dir, include_dir};
use tokio::time::Instant;

use super::args::Format;
use super::serve::Daemon;
use super::{Context, Exit};
use crate::app::checkout::Checkout;
use crate::app::{Options, Request, Setup};
use crate::base::{Code, Diagnostic, Result, Timestamp};
use crate::infra::git::author::Author;
use crate::infra::vault::{random, write_atomically};
use crate::model::record::State;
use crate::view::{self, Detail, Length, Report};

static EXAMPLE_REPO: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/examples-repo");

/// The file in the example repository that the demo edits.
const SITE_SOURCE: &str = "sources/site/index.html";
const CONFIG: &str = "source: {url: repo}\nstate: state\naccess:\n  tokens:\n    demo: {file: token, role: admin}\n";
const REPAIR_TIMEOUT: Duration = Duration::from_secs(60);
const REPAIR_POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Demo<'a> {
    context: &'a Context,
    setup: Setup,
    /// The working tree of the example repository.
    repo: PathBuf,
    daemon: Daemon,
}

/// Runs the demo in `folder`, or else in a temporary folder. Unless `exit_after_tour` is set, the daemon then keeps
/// running until it is interrupted.
pub async fn run(context: &Context, exit_after_tour: bool, folder: Option<PathBuf>) -> Result<Exit> {
    let temporary = tempfile::Builder::new()
        .prefix("trueup-demo-")
        .tempdir()
        .map_err(|error| Diagnostic::io("make a folder in", &std::env::temp_dir(), error))?;
    let folder = folder.unwrap_or_else(|| temporary.path().to_owned());
    if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
        let message = format!("{} is not empty", folder.display());
        return Err(Diagnostic::error(Code::NotEmpty, message).help("give `--dir` a new folder"));
    }
    let repo = folder.join("repo");
    create_example_repo(&repo)?;
    let token = hex::encode(random::<16>()?);
    let serves_page = !exit_after_tour;
    let setup = write_config(&folder, &token, serves_page)?;

    context.terminal.hide_log();
    let started = Utc::now();
    let demo = Demo {
        context,
        daemon: Daemon::start(&setup, &context.shutdown).await?,
        setup,
        repo,
    };
    let tour_result = demo.tour(started).await;
    if tour_result.is_ok() && serves_page {
        demo.print_next_steps(&token);
        context.terminal.show_log();
        context.shutdown.cancelled().await;
    }
    demo.daemon.stop().await;
    tour_result?;
    Ok(Exit::Done)
}

fn create_example_repo(repo: &Path) -> Result<()> {
    fs::create_dir_all(repo)
        .and_then(|()| EXAMPLE_REPO.extract(repo))
        .map_err(|error| Diagnostic::io("write", repo, error))?;
    Author::init(repo)?.commit("Declare the shop")?;
    Ok(())
}

/// Writes the demo's config file and its admin token into `folder`, and loads them.
fn write_config(folder: &Path, token: &str, serves_page: bool) -> Result<Setup> {
    write_atomically(&folder.join("token"), token.as_bytes())?;
    let mut config = CONFIG.to_owned();
    if serves_page {
        config += "listen: 127.0.0.1:0\n";
    }
    let config_file = folder.join("trueup.yaml");
    write_atomically(&config_file, config.as_bytes())?;
    let options = Options {
        config: Some(config_file),
        ..Options::default()
    };
    options.resolve_without_binding()
}

impl Demo<'_> {
    async fn tour(&self, daemon_started: Timestamp) -> Result<()> {
        self.show_first_sync(daemon_started).await?;
        self.show_refused_edit().await?;
        self.show_bump_and_plan().await?;
        self.show_rollout().await?;
        self.show_drift_repair().await
    }

    async fn show_first_sync(&self, daemon_started: Timestamp) -> Result<()> {
        let repo = self.repo.display();
        self.print_heading(&format!("1. Sync {repo}: two environments, from one template"));
        let report = self.sync_and_report(daemon_started).await?;
        self.print(&view::environments_text(&report, Detail::Brief, Length::Short));
        Ok(())
    }

    async fn show_refused_edit(&self) -> Result<()> {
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

    async fn show_bump_and_plan(&self) -> Result<()> {
        self.print_heading("3. trueup bump --changed, then trueup plan");
        let bump = Request::Bump {
            checkout: Checkout::containing(&self.repo, None)?,
            templates: Vec::new(),
        };
        let edits = self.daemon.app.answer(bump).await?.edited.unwrap_or_default();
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

    async fn show_rollout(&self) -> Result<()> {
        self.print_heading("4. Merge it. v2 becomes active, and rolls out to staging and then production");
        let merged_at = Utc::now();
        Author::open(&self.repo)?.merge_into("main", "Merge winter-sale")?;

        let report = self.sync_and_report(merged_at).await?;
        let is_rolled_out = report
            .environments
            .iter()
            .all(|env| env.version.as_deref() == Some("v2"));
        ensure(is_rolled_out, "v2 should have rolled out")?;
        let environments = view::environments_text(&report, Detail::Brief, Length::Short);
        self.print(&format!("{environments}\n{}", view::versions_text(&report)));
        Ok(())
    }

    async fn show_drift_repair(&self) -> Result<()> {
        let deployed_page = self.setup.files_root().join("default/staging/site/index.html");
        self.print_heading(&format!(
            "5. Damage {} by hand. The scheduled drift check repairs it",
            deployed_page.display()
        ));
        let damaged_at = Utc::now();
        let original = replace_in_file(&deployed_page, "The winter sale is on.", "Everything is free!")?;
        self.wait_for_repair(&deployed_page, &original).await?;

        let mut report = self.sync_and_report(damaged_at).await?;
        // For a format such as JSON, this last report is the demo's result.
        if self.context.output.format != Format::Text {
            self.context.output.print(&report, String::new);
        }
        report.environments.retain(|env| env.name == "staging");
        self.print(&view::environments_text(&report, Detail::Diffs, Length::Short));
        Ok(())
    }

    async fn wait_for_repair(&self, file: &Path, original: &str) -> Result<()> {
        let deadline = Instant::now() + REPAIR_TIMEOUT;
        while !fs::read_to_string(file).is_ok_and(|text| text == original) {
            let can_keep_waiting = Instant::now() < deadline && !self.context.shutdown.is_cancelled();
            ensure(can_keep_waiting, "the page was not repaired")?;
            tokio::time::sleep(REPAIR_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Syncs, and fails unless every environment succeeds.
    ///
    /// The daemon may have applied a change before the sync began, so the report includes the changes of every run that
    /// ended after `since`.
    async fn sync_and_report(&self, since: Timestamp) -> Result<Report> {
        let app = &self.daemon.app;
        let sync = Request::Sync {
            envs: Vec::new(),
            approve_all_by: None,
        };
        app.answer(sync).await?;
        let mut report = app.answer(Request::status(Vec::new())).await?;
        let runs = app.answer(Request::runs(None)).await?.runs.unwrap_or_default();
        for run in runs.iter().filter(|run| run.ended >= since) {
            for env in report.environments.iter_mut().filter(|env| env.name == run.name) {
                env.add_applied(&run.changes);
            }
        }

        ensure(!report.environments.is_empty(), "nothing was synced")?;
        for env in &report.environments {
            ensure(env.state == State::Success, &env.message)?;
        }
        Ok(report)
    }

    async fn plan(&self) -> Result<Report> {
        let request = Request::Plan {
            checkout: Checkout::containing(&self.repo, None)?,
            envs: Vec::new(),
        };
        self.daemon.app.answer(request).await
    }

    /// Prints a link that signs in to the daemon's page, and some commands to try.
    fn print_next_steps(&self, token: &str) {
        let link = format!("{}/#/sign-in/{token}", self.daemon.url.as_deref().unwrap_or_default());
        self.print_heading("The daemon is still running. This link opens its page, and signs you in");
        self.print(&format!("  {link}\n"));
        self.open_in_browser(&link);

        self.print_heading("In another terminal, try:");
        let program = std::env::current_exe().unwrap_or_else(|_| "trueup".into());
        self.print(&format!(
            "  alias trueup={program:?}; export TRUEUP_STATE={:?}; cd {:?}\n  trueup status\n  \
             rm ../files/default/staging/proxy/nginx.conf    # it comes back\n  \
             $EDITOR environments/staging.yaml; trueup plan  # then commit, and watch here\n\nCtrl-C stops it.\n",
            self.setup.state, self.repo,
        ));
    }

    /// Opens the link in a browser, if there is a desktop.
    ///
    /// The link contains the token, and every user of the machine can read a program's arguments. So the browser is
    /// given a private file that redirects to the link.
    fn open_in_browser(&self, link: &str) {
        let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        if !has_desktop || !std::io::stdout().is_terminal() {
            return;
        }
        let redirect_file = self.setup.state.with_file_name("open.html");
        let redirect = format!("<meta http-equiv=refresh content='0;url={link}'>");
        if write_atomically(&redirect_file, redirect.as_bytes()).is_err() {
            return;
        }
        // The browser gets its own process group, so that Ctrl-C stops only the demo.
        let _ = tokio::process::Command::new("xdg-open")
            .arg(redirect_file)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
    }

    fn print_heading(&self, text: &str) {
        let style = Style::new().bold().underline();
        self.print(&format!("\n{style}{text}{style:#}\n\n"));
    }

    /// Prints part of the tour. In any format but text it goes to stderr, so that stdout has only the result.
    fn print(&self, text: &str) {
        if self.context.output.format == Format::Text {
            self.context.output.write_stdout(text)
        } else {
            self.context.output.write_stderr(text)
        }
    }
}

/// Replaces text in a file, and returns the file's previous contents.
fn replace_in_file(file: &Path, from: &str, to: &str) -> Result<String> {
    let edit_error = |error| Diagnostic::io("edit", file, error);
    let original = fs::read_to_string(file).map_err(edit_error)?;
    fs::write(file, original.replace(from, to)).map_err(edit_error)?;
    Ok(original)
}

/// Stops the demo with `failure_message` unless `condition` is true.
fn ensure(condition: bool, failure_message: &str) -> Result<()> {
    if condition {
        return Ok(());
    }
    Err(
        Diagnostic::error(Code::Demo, format!("the demo stopped: {failure_message}"))
            .help("run it with `--dir DIR` to keep its files"),
    )
}
